"""The keys of [task] in a job on tables."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from tersefed_core.sections import Section
from tersefed_core.tables.codebook import Entry, NameList, Text, Texts, entry_at
from tersefed_core.tables.spelling import Names

EVERY_COLUMN = "*"
SITE = "site"
"""In place of a column that groups rows, it always means the site."""
_PREDICTIVE = ("linear", "logistic")
"""The kinds that have a penalty unless a job shows that it is about the coefficients."""
_INFERENCE = ("errors", "cluster", "random_intercept", "site_estimates")
_ANALYSIS = ("formula", "offset", "weights", *_INFERENCE)


class TableSettings(Section):
    kind: str
    target: Text | None = None
    """LIBSVM files need none."""
    objective: Literal["pooled", "worst-site", "auc"] = "pooled"
    l2: NonNegativeFloat | None = None
    weight_penalty: NonNegativeFloat | None = None
    site_intercepts: bool = False

    formula: str | None = None
    where: str | None = None
    offset: str | None = None
    weights: Text | None = None

    errors: Literal["model", "robust"] | None = None
    cluster: Text | None = None
    random_intercept: Text | None = None
    site_estimates: bool = False

    folds: Annotated[int, Field(ge=2, le=100)] | Literal["site"] | None = None
    l1: PositiveFloat | Literal["auto"] | None = None
    l1_ratio: Annotated[float, Field(gt=0, le=1)] | None = None

    positive: Annotated[Texts, Field(min_length=1)] | None = None
    positive_above: float | None = None

    header: NameList | None = None
    sheet: Text | None = None
    decimal: Literal[".", ","] | None = None
    zero_based: bool | NameList = False
    """The sites whose LIBSVM indices start at 0, or true for all."""

    features: Annotated[NameList, Field(min_length=1)] | None = None
    ignore: NameList = Field(default_factory=list)
    categorical: NameList = Field(default_factory=list)
    reference: dict[str, Text] = Field(default_factory=dict)
    columns: dict[str, list[Entry]] = Field(default_factory=dict)
    missing: dict[str, Texts] = Field(default_factory=dict)
    on_missing: Literal["mean", "indicator", "drop"] | None = None

    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    holdout_rows: Literal["random", "last"] = "random"
    holdout_sites: NameList = Field(default_factory=list)
    skip_small_sites: bool = False

    @field_validator("missing", mode="before")
    @classmethod
    def _codes_by_column(cls, codes: Any) -> Any:
        if codes in ("mean", "indicator", "drop"):
            raise ValueError(f'it lists missing-value codes. Write on_missing = "{codes}"')
        return codes if isinstance(codes, Mapping) else {EVERY_COLUMN: codes}

    @field_validator("columns", mode="before")
    @classmethod
    def _entries_by_column(cls, columns: Any) -> Any:
        """Parses each entry by itself, so that an error names its column."""
        example = 'should be like ward = { levels = ["north", "south"] }'
        if not isinstance(columns, Mapping):
            raise ValueError(example)
        parsed = {}
        for name, given in columns.items():
            entries = given if isinstance(given, list) else [given]
            if not all(isinstance(entry, Mapping | Entry) for entry in entries):
                raise ValueError(f"'{name}' {example}")
            parsed[name] = [Entry.parse(entry, f"task.columns.{name}") for entry in entries]
        return parsed

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classes = self.positive is not None, self.positive_above is not None
        if (any(classes) and not self.labelled) or (
            self.objective == "auc" and self.kind != "logistic"
        ):
            raise ValueError('positive, positive_above and "auc" need kind = "logistic"')
        if all(classes):
            raise ValueError("positive and positive_above are both given. Keep one")
        if self.weight_penalty is not None and self.objective != "worst-site":
            raise ValueError('weight_penalty needs objective = "worst-site"')
        if self.site_intercepts and self.objective == "auc":
            raise ValueError('"auc" has no intercept. Remove site_intercepts')
        if self.holdout_rows == "last" and not self.holdout:
            raise ValueError("holdout_rows needs a share to hold out, such as holdout = 0.2")
        for name, entries in self.columns.items():
            if any(e.levels for e in entries) and any(e.is_quantity for e in entries):
                raise ValueError(f"'{name}' has levels, and a range or a unit. Keep one")
        self._check_analysis()
        if self.l2 is None and self.l1 is None and self.is_analysis:
            vars(self)["l2"] = 0.0  # a default, so it is not among the keys that are set
        return self

    def _check_analysis(self) -> None:
        if self.cluster and self.errors == "model":
            raise ValueError('cluster gives robust errors. Remove it, or errors = "model"')
        if self.l1_ratio is not None and self.l1 is None:
            raise ValueError('l1_ratio needs a penalty to share out, such as l1 = "auto"')
        for key in self._given("offset", "weights", *_INFERENCE, "folds", "l1"):
            if self.objective != "pooled":
                raise ValueError(f'{key} needs objective = "pooled". Remove one of the two')
        for key in self._given(*_INFERENCE):
            if self.l1 or self.l2:
                penalty = "l1" if self.l1 else "l2"
                raise ValueError(f"{key} needs a fit with no penalty. Remove it, or {penalty}")
        for role, source in self.quantities.items():
            if source == SITE:
                raise ValueError(f'"{SITE}" means the site, and {role} needs a column of numbers')
        if self.target and not self.has_target:
            raise ValueError(f'kind = "{self.kind}" has no target. Remove it')

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key)]

    @property
    def is_analysis(self) -> bool:
        """Whether the job is about estimates rather than predictions."""
        return self.kind not in _PREDICTIVE or bool(self._given(*_ANALYSIS))

    @property
    def has_target(self) -> bool:
        """Without one, every row counts."""
        return self.kind != "describe"

    @property
    def outcome(self) -> str | None:
        """The column that is read as the target."""
        return self.target

    @property
    def labelled(self) -> bool:
        """Whether the target holds labels."""
        return self.kind in ("logistic", "cox", "kaplan-meier")

    @property
    def needs_both_classes(self) -> bool:
        """In a study of survival, everybody may have the event."""
        return self.kind == "logistic"

    @property
    def scales_target(self) -> bool:
        """Whether a target of numbers is standardised. Counts keep their own units."""
        return self.kind == "linear"

    @property
    def has_features(self) -> bool:
        return self.kind != "kaplan-meier"

    @property
    def quantities(self) -> dict[str, str]:
        """By role, the columns or expressions that give a row a number which is no feature."""
        roles = {"weights": self.weights, "offset": self.offset}
        return {role: source for role, source in roles.items() if source}

    @property
    def groupings(self) -> dict[str, str]:
        """By role, the columns that put the rows into groups, or SITE."""
        roles = {"cluster": self.cluster, "random_intercept": self.random_intercept}
        return {role: source for role, source in roles.items() if source}

    @property
    def shared_groupings(self) -> tuple[str, ...]:
        """The roles whose groups mean the same at every site, so that their names are agreed."""
        return ()

    @property
    def roles(self) -> dict[str, str]:
        """The quantities and the groupings that are read from the file."""
        return {
            role: own for role, own in (self.quantities | self.groupings).items() if own != SITE
        }

    @property
    def weighs_references(self) -> bool:
        """A ridge penalty treats a category's levels alike. The lasso needs contrasts."""
        return self.l2 != 0 and not self.l1

    @property
    def site_penalty(self) -> float:
        return 0.1 if self.weight_penalty is None else self.weight_penalty

    @property
    def missing_rule(self) -> Literal["mean", "indicator", "drop"]:
        """Filled-in values bias standard errors, so a fit that has those takes complete cases."""
        return self.on_missing or ("drop" if self.l2 == 0 and self.has_target else "mean")

    def counts_from_zero(self, site: str | None) -> bool:
        return self.zero_based if isinstance(self.zero_based, bool) else site in self.zero_based

    def entries(self, column: str, names: Names) -> list[Entry]:
        """The codebook's entries for `column`, which is one of `names`."""
        return [e for key, own in self.columns.items() if names.means(key, column) for e in own]

    def entry_of(self, column: str, names: Names, site: str | None = None) -> Entry:
        return entry_at(site, self.entries(column, names))

    entry = entry_of

    def missing_codes(self, column: str, names: Names) -> list[str]:
        own = (key for key in self.missing if key == EVERY_COLUMN or names.means(key, column))
        return [code for key in own for code in self.missing[key]]

    def named_columns(self) -> dict[str, list[str]]:
        """By key, the columns that a job names and that not every site must have."""
        keys = ("ignore", "categorical", "missing", "reference", "columns")
        return {key: [name for name in getattr(self, key) if name != EVERY_COLUMN] for key in keys}

    def named_sites(self) -> dict[str, list[str]]:
        named = {"holdout_sites": self.holdout_sites}
        if isinstance(self.zero_based, list):
            named["zero_based"] = self.zero_based
        for name, entries in self.columns.items():
            named[f"columns.{name}.sites"] = [site for e in entries for site in e.sites or ()]
        return named
