"""The keys that both kinds of job have."""

from typing import ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from tersefed_core.tables.codebook import Text, Texts
from tersefed_core.tables.settings import SITE, TableSettings


class SurvivalKeys(TableSettings):
    time: Text
    event: Text
    entry: Text | None = None
    strata: Texts = Field(default_factory=list)
    clock: PositiveFloat | Literal["auto"] | None = None

    unsupported: ClassVar[tuple[str, ...]] = (
        *("l2", "l1", "folds", "site_intercepts", "random_intercept", "site_estimates"),
        *("holdout", "holdout_sites", "zero_based"),
    )

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.target:
            raise ValueError(f'kind = "{self.kind}" has time and event in place of a target')
        for key in [*self._given(*self.unsupported), *["objective"] * (self.objective != "pooled")]:
            raise ValueError(f'kind = "{self.kind}" does not support {key}. Remove it')
        sources = [self.time, self.event, *filter(None, [self.entry]), *self.strata]
        if twice := [own for own in sources if sources.count(own) > 1]:
            raise ValueError(f"'{twice[0]}' is named twice among time, event, entry and strata")
        return self

    @property
    def outcome(self) -> str:
        return self.event

    @property
    def quantities(self) -> dict[str, str]:
        entry = {"entry": self.entry} if self.entry else {}
        return super().quantities | {"time": self.time} | entry

    @property
    def strata_columns(self) -> dict[str, str]:
        """By role."""
        columns = [own for own in self.strata if own != SITE]
        return {f"strata[{n + 1}]" if n else "strata": own for n, own in enumerate(columns)}

    @property
    def groupings(self) -> dict[str, str]:
        return super().groupings | self.strata_columns

    @property
    def shared_groupings(self) -> tuple[str, ...]:
        by = ["by"] * ("by" in self.groupings)
        return (*([] if self.within_sites else self.strata_columns), *by)

    @property
    def within_sites(self) -> bool:
        """Whether each stratum lies at one site."""
        return SITE in self.strata

    @property
    def pools_times(self) -> bool:
        """Whether anything leaves a site time by time."""
        return self.kind != "cox" or not self.within_sites
