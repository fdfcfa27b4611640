"""The way in: a job on tables as a kind of task. Each end imports only its own side."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, suggest
from tersefed_core.privacy.settings import Privacy
from tersefed_core.tables.codebook import entry_at
from tersefed_core.tables.mixed import keys as mixed_keys
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.validation import keys as validation_keys
from tersefed_core.tasks.agreement import Agreement, LocalData, Summary, TaskFactory, TaskSpec
from tersefed_core.tasks.task import Site, Task

if TYPE_CHECKING:
    from tersefed_core.tables.agreement import Settlement
    from tersefed_core.tables.design.design import Design
    from tersefed_core.tables.design.rows import Rows


class TableSpec(TableSettings, TaskSpec):
    @property
    def _is_regression(self) -> bool:
        return self.kind in ("linear", "logistic", "poisson")

    @property
    def _is_validated(self) -> bool:
        return self._is_regression and bool(self.folds or self.l1)

    @model_validator(mode="after")
    def _suits_its_analysis(self) -> Self:
        if self._is_regression and self.random_intercept:
            mixed_keys.check_keys(self)
        elif self._is_validated:
            validation_keys.check_keys(self)
        return self

    def check_sites(self, sites: list[str]) -> None:
        for key, named in self.named_sites().items():
            for site in named:
                if site not in sites:
                    raise InputError(f"task.{key} names no site '{site}'. {suggest(site, sites)}")

    def private(self) -> "PrivateTableSpec":
        return PrivateTableSpec.model_construct(self.model_fields_set, **dict(self))

    def for_splitting(self) -> TableSettings:
        """How to read one file in order to deal its rows to sites."""
        return self

    def exposure(self) -> tuple[str, str] | None:
        if self.objective == "worst-site":
            return 'objective = "worst-site" shows each site\'s loss and more', "Use another one"
        if self.site_estimates:
            return "site_estimates shows each site's own fit", "Remove task.site_estimates"
        return validation_keys.exposure(self)

    def treatment(self, site: str) -> object:
        return [
            site in self.holdout_sites,
            self.counts_from_zero(site),
            [entry_at(site, entries) for entries in self.columns.values()],
        ]

    def trainers(self, sites: Iterable[str]) -> list[str]:
        return [site for site in sites if site not in self.holdout_sites]

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        from tersefed_core.tables.local_data import open_table

        return open_table(self, site, self.task)

    def task(self, design: "Design", site: Site, parts: Mapping[str, "Rows"]) -> Task:
        """A site's half of the analysis, on its "train" and "test" rows."""
        if self.random_intercept:
            from tersefed_core.tables.mixed.task import MixedTask

            return MixedTask(design, self, site, parts)
        if self._is_validated:
            from tersefed_core.tables.validation.task import ValidationTask

            return ValidationTask(design, self, site, parts)
        from tersefed_core.tables.objectives.objectives import make_task

        return make_task(design, self, site, parts)

    def agreement(self, settlement: "Settlement") -> Agreement:
        """The coordinator's half."""
        if self.random_intercept:
            from tersefed_core.tables.mixed.agreement import MixedAgreement

            return MixedAgreement(self, settlement)
        if self._is_validated:
            from tersefed_core.tables.validation.agreement import ValidationAgreement

            return ValidationAgreement(self, settlement)
        from tersefed_core.tables.agreement import TableAgreement

        return TableAgreement(self, settlement)

    def check_summary(self, summary: Summary) -> None:
        from tersefed_core.tables.schema.negotiation import read_profile

        read_profile(summary.document)

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        from tersefed_core.tables.agreement import settle
        from tersefed_core.tables.schema.negotiation import negotiate, read_profile

        profiles = {site: read_profile(summary.document) for site, summary in summaries.items()}
        negotiated = yield from negotiate(self, profiles)
        return self.agreement(settle(self, negotiated, method))

    def restore(
        self, summaries: Mapping[str, Summary], saved: Document | None, method: str
    ) -> Agreement:
        from tersefed_core.tables.agreement import Settlement, settle
        from tersefed_core.tables.first_checkpoint import renegotiate

        if saved is None:
            return self.agreement(settle(self, renegotiate(self, summaries), method))
        return self.agreement(Settlement.model_validate(saved.fields))


class PrivateTableSpec(TableSpec):
    """The same keys in a private job. The sites say nothing of their files."""

    def for_splitting(self) -> TableSettings:
        """Values beyond the codebook are no fault here, so only the target is read."""
        study = Study.of(self)
        entries = self.entries(study.target, study.names)
        loose = [entry.model_copy(update={"range": None, "levels": None}) for entry in entries]
        ignore = [name for name in study.names.names if name != study.target]
        changes: dict[str, object] = {"features": None, "ignore": ignore}
        changes |= {"categorical": [], "reference": {}, "columns": {study.target: loose}}
        return self.model_copy(update=changes)

    def check_privacy(self, privacy: Privacy) -> None:
        study = Study.of(self)
        if privacy.rows and privacy.rows < study.rows_needed(privacy):
            raise InputError(
                f"The job's {privacy.rows:,} rows are too few, so nothing was spent. "
                + study.shortage(privacy)
            )

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        from tersefed_core.tables.private.rows import open_rows

        return open_rows(Study.of(self), site)

    def check_summary(self, summary: Summary) -> None:
        """It is empty."""

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        yield from ()
        return self.restore(summaries, None, method)

    def restore(
        self, summaries: Mapping[str, Summary], saved: Document | None, method: str
    ) -> Agreement:
        from tersefed_core.tables.private.agreement import PrivateAgreement

        return PrivateAgreement(self, Study.of(self), summaries)
