"""The [task] section of a job on tables."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, field_validator, model_validator

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.errors import InputError, suggest
from tersefed_core.tasks.agreement import Agreement, LocalData, Summary, TaskFactory, TaskSpec
from tersefed_core.tasks.tables.reading.spelling import fold
from tersefed_core.tasks.task import Site


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _values(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else _values(value)


Text = Annotated[str, BeforeValidator(_text)]
Values = Annotated[list[Text], BeforeValidator(_values)]
Names = Annotated[list[Text], BeforeValidator(_names)]
EVERY_COLUMN = "*"


class TableSpec(TaskSpec):
    target: Text | None = None
    """LIBSVM files need none."""
    objective: Literal["pooled", "worst-site", "auc"] = "pooled"
    l2: NonNegativeFloat | None = None
    weight_penalty: NonNegativeFloat | None = None
    site_intercepts: bool = False

    positive: Annotated[Values, Field(min_length=1)] | None = None
    positive_above: float | None = None

    header: Names | None = None
    sheet: Text | None = None
    decimal: Literal[".", ","] | None = None
    features: Annotated[Names, Field(min_length=1)] | None = None
    ignore: Names = Field(default_factory=list)
    categorical: Names = Field(default_factory=list)
    reference: dict[str, Text] = Field(default_factory=dict)
    missing: dict[str, Values] = Field(default_factory=dict)
    on_missing: Literal["mean", "indicator", "drop"] = "mean"

    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    holdout_rows: Literal["random", "last"] = "random"
    holdout_sites: Names = Field(default_factory=list)
    skip_small_sites: bool = False

    @field_validator("missing", mode="before")
    @classmethod
    def _codes_by_column(cls, codes: Any) -> Any:
        if codes in ("mean", "indicator", "drop"):
            raise ValueError(f'it lists missing-value codes. Write on_missing = "{codes}"')
        return codes if isinstance(codes, Mapping) else {EVERY_COLUMN: codes}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classes = self.positive is not None, self.positive_above is not None
        if self.kind == "linear" and (any(classes) or self.objective == "auc"):
            raise ValueError('positive, positive_above and "auc" need kind = "logistic"')
        if all(classes):
            raise ValueError("positive and positive_above are both given. Keep one")
        if self.weight_penalty is not None and self.objective != "worst-site":
            raise ValueError('weight_penalty needs objective = "worst-site"')
        if self.site_intercepts and self.objective == "auc":
            raise ValueError('"auc" has no intercept. Remove site_intercepts')
        if self.holdout_rows == "last" and not self.holdout:
            raise ValueError("holdout_rows needs a share to hold out, such as holdout = 0.2")
        if self.reference and self.l2 != 0:
            raise ValueError("only an unpenalised fit has reference levels. Set l2 = 0")
        if self.target and fold(self.target) in map(fold, [*(self.features or []), *self.ignore]):
            raise ValueError(f"'{self.target}' is the target. Take it out of features and ignore")
        return self

    @property
    def site_penalty(self) -> float:
        return 0.1 if self.weight_penalty is None else self.weight_penalty

    def uses(self, column: str) -> bool:
        """Whether the job wants `column` as a feature."""
        (wanted, unwanted), key = self._choice, fold(column)
        return key not in unwanted and (not wanted or key in wanted)

    @cached_property
    def _choice(self) -> tuple[set[str], set[str]]:
        return set(map(fold, self.features or ())), set(
            map(fold, [self.target or "", *self.ignore])
        )

    def missing_codes(self, column: str) -> list[str]:
        keys = (EVERY_COLUMN, fold(column))
        return [
            code for name, codes in self.missing.items() if fold(name) in keys for code in codes
        ]

    def check_sites(self, sites: list[str]) -> None:
        for site in self.holdout_sites:
            if site not in sites:
                raise InputError(
                    f"task.holdout_sites names no site '{site}'. {suggest(site, sites)}"
                )

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        from tersefed_core.tasks.tables.holding import hold

        return hold(self, site)

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        from tersefed_core.tasks.tables.agreement import TableAgreement

        yield from ()
        return TableAgreement(self, summaries, method)
