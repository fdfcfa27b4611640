"""The two kinds of job on times to an event. Each end imports only its own side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NoReturn, Self

from pydantic import model_validator

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.codebook import Text
from tersefed_core.tables.spec import TableSpec
from tersefed_core.tables.survival.keys import SurvivalKeys
from tersefed_core.tasks.agreement import Agreement, LocalData, Summary, TaskFactory
from tersefed_core.tasks.task import Site, Task

if TYPE_CHECKING:
    from tersefed_core.tables.agreement import Settlement
    from tersefed_core.tables.design.design import Design
    from tersefed_core.tables.design.rows import Rows

_COARSEN = 'Coarsen the times with task.clock = "auto" (or a width, such as 30)'


class SurvivalSpec(SurvivalKeys, TableSpec):
    def private(self) -> NoReturn:
        raise InputError(f'kind = "{self.kind}" has no private method. Remove privacy.epsilon.')

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        from tersefed_core.tables.survival.site import with_survival

        return with_survival(super().open(site, factory))

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        from tersefed_core.tables.survival.agreement import SurvivalAgreement

        agreement = yield from super().agree(summaries, method)
        assert isinstance(agreement, SurvivalAgreement)
        yield from agreement.find_times()
        return agreement

    def restore(
        self, summaries: Mapping[str, Summary], saved: Document | None, method: str
    ) -> Agreement:
        from tersefed_core.tables.survival.agreement import SurvivalAgreement

        agreement = super().restore(summaries, saved, method)
        assert saved and isinstance(agreement, SurvivalAgreement)
        agreement.recall(saved)
        return agreement


class CoxSpec(SurvivalSpec):
    @model_validator(mode="after")
    def _needs_its_clock(self) -> Self:
        if self.clock and self.within_sites:
            raise ValueError('with strata = "site" no time leaves a site. Remove clock')
        return self

    def exposure(self) -> tuple[str, str] | None:
        if self.clock or self.within_sites:
            return None
        return (
            "one baseline hazard across sites needs summed risk sets, which show single patients",
            f'{_COARSEN}, or give each site its own baseline with task.strata = "site"',
        )

    def task(self, design: "Design", site: Site, parts: Mapping[str, "Rows"]) -> Task:
        from tersefed_core.tables.survival.cox_site import CoxTask

        return CoxTask(design, self, site, parts["train"])

    def agreement(self, settlement: "Settlement") -> Agreement:
        from tersefed_core.tables.survival.cox import CoxAgreement

        return CoxAgreement(self, settlement)


class KaplanMeierSpec(SurvivalSpec):
    by: Text | None = None

    unsupported: ClassVar[tuple[str, ...]] = (
        *SurvivalSpec.unsupported,
        *("formula", "features", "reference", "weights", "offset", "errors", "cluster"),
    )

    @model_validator(mode="after")
    def _has_groups_to_compare(self) -> Self:
        if self.strata and not self.by:
            raise ValueError("strata are for the log-rank test, which needs groups. Add by")
        if self.by in (self.time, self.event, self.entry or self.time, *self.strata):
            raise ValueError(f"'{self.by}' makes the groups, so it can have no other role")
        if self.on_missing not in (None, "drop"):
            raise ValueError("Kaplan-Meier curves do not fill in missing values. Remove on_missing")
        return self

    @property
    def groupings(self) -> dict[str, str]:
        return super().groupings | ({"by": self.by} if self.by else {})

    def exposure(self) -> tuple[str, str] | None:
        shown = "the exact steps of a Kaplan-Meier curve show single patients' times"
        return None if self.clock else (shown, _COARSEN)

    def task(self, design: "Design", site: Site, parts: Mapping[str, "Rows"]) -> Task:
        from tersefed_core.tables.survival.kaplan_meier import CurvesTask

        return CurvesTask(design, self, site, parts["train"])

    def agreement(self, settlement: "Settlement") -> Agreement:
        from tersefed_core.tables.survival.kaplan_meier import CurvesAgreement

        return CurvesAgreement(self, settlement)
