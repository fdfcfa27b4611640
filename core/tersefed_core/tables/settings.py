"""The keys of [task] in a job on tables."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from tersefed_core.sections import Section, plain
from tersefed_core.tables.codebook import Entry, NameList, Text, Texts, entry_at
from tersefed_core.tables.notation.conditions import conditions_in
from tersefed_core.tables.notation.functions import POOLED, columns_in
from tersefed_core.tables.notation.keys import implied_keys, read_expression
from tersefed_core.tables.notation.model import Formula, read_formula
from tersefed_core.tables.notation.syntax import Call, Name, Node, label
from tersefed_core.tables.spelling import Names

EVERY_COLUMN = "*"
SITE = "site"
"""In place of a column that groups rows, it always means the site."""
TARGET_ROLE = "target"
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
            raise ValueError(
                'it lists the codes that mean "missing". To choose how missing values are '
                f'handled, write on_missing = "{codes}"'
            )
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

    @field_validator("formula")
    @classmethod
    def _readable_formula(cls, text: str | None) -> str | None:
        if text is not None:
            implied_keys(read_formula(text))
        return text

    @field_validator("where")
    @classmethod
    def _readable_condition(cls, text: str | None) -> str | None:
        if text is not None:
            read_expression(text)
        return text

    @model_validator(mode="before")
    @classmethod
    def _with_implied_keys(cls, values: Any) -> Any:
        """A formula's left side, offset(), strata(), cluster() and (1 | g) stand for keys."""
        written = {plain(str(key)): key for key in values} if isinstance(values, Mapping) else {}
        if "formula" not in written or not isinstance(text := values[written["formula"]], str):
            return values
        try:
            implied = implied_keys(formula := read_formula(text))
        except ValueError as error:
            raise ValueError(f"the formula {text!r:.60} is refused, as {error}") from None
        values = dict(values)
        if values.get("kind") == "kaplan-meier":
            if formula.right[1:] or not all(isinstance(own, Name) for own in formula.right):
                raise ValueError("a curve's formula is like Surv(time, event) ~ arm, or ~ 1")
            implied |= {"by": label(formula.right[0])} if formula.right else {}
            del values[written["formula"]]
        for key, value in implied.items():
            if key not in cls.model_fields:
                raise ValueError('Surv() and strata() in a formula need kind = "cox"')
            if values.get(written.get(key)) not in (None, value, [value], []):
                raise ValueError(f"the formula and task.{key} disagree. Keep one")
            values[written.get(key, key)] = value
        return values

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
                raise ValueError(f"'{name}' has levels, and also a range or a unit. Keep one kind")
        self._check_analysis()
        self._check_formula()
        if self.l2 is None and self.l1 is None and self.is_analysis:
            vars(self)["l2"] = 0.0  # a default, so it is not among the keys that are set
        return self

    def _check_analysis(self) -> None:
        if self.cluster and self.errors == "model":
            raise ValueError(
                'cluster always gives robust errors. Remove either cluster or errors = "model"'
            )
        if self.l1_ratio is not None and self.l1 is None:
            raise ValueError('l1_ratio needs a penalty l1, such as l1 = "auto"')
        for key in self._given("offset", "weights", *_INFERENCE, "folds", "l1"):
            if self.objective != "pooled":
                raise ValueError(f'{key} needs objective = "pooled". Remove one of the two')
        for key in self._given(*_INFERENCE):
            if self.l1 or self.l2:
                penalty = "l1" if self.l1 else "l2"
                raise ValueError(
                    f"{key} needs a fit with no penalty. Remove either {key} or {penalty}"
                )
        for role, source in self.quantities.items():
            if source == SITE:
                raise ValueError(f'"{SITE}" means the site, and {role} needs a column of numbers')
        if self.target and not self.has_target:
            raise ValueError(f'kind = "{self.kind}" has no target. Remove task.target')

    def _check_formula(self) -> None:
        conditions_in(self.expressions)
        if (formula := self.model) is None:
            return
        if not formula.intercept and self.kind != "cox":
            raise ValueError("every model has an intercept. Take - 1 or 0 out of the formula")
        if self.features and not formula.has_dot:
            raise ValueError("the formula names the features. Remove features")
        if not self.has_target:
            pooled = any(call.function in POOLED for call in self.derived.values())
            if pooled or any(term[1:] for term in formula.terms(["one", "other"])):
                raise ValueError(
                    "this kind of job fits no model, so its formula takes no :, *, ns(), poly() "
                    "or scale(). Take that term out"
                )
        elif self.on_missing not in (None, "drop"):
            raise ValueError(
                "a formula uses only complete rows. Remove on_missing, or fill a value in as in "
                "ifelse(is.na(x), 0, x) + is.na(x)"
            )

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key)]

    @property
    def model(self) -> Formula | None:
        return None if self.formula is None else read_formula(self.formula)

    @property
    def condition(self) -> Node | None:
        return None if self.where is None else read_expression(self.where)

    @property
    def derived(self) -> dict[str, Call]:
        """By label, the formula's variables that are not just columns."""
        variables = self.model.variables if self.model else {}
        return {name: own for name, own in variables.items() if isinstance(own, Call)}

    @property
    def written(self) -> list[str]:
        """The columns as a formula spells them."""
        if not (model := self.model):
            return []
        return columns_in(*filter(None, [model.response]), *model.variables.values())

    @property
    def computable(self) -> dict[str, str]:
        """By role, the keys whose text may be an expression, where no column has that name."""
        roles = {role: own for role, own in self.quantities.items() if role != "weights"}
        in_formula = self.outcome and (self.formula or self.outcome != self.target)
        return roles | ({TARGET_ROLE: str(self.outcome)} if in_formula else {})

    @property
    def expressions(self) -> list[Node]:
        """All that a site may compute for each row, but for `where`."""
        found: list[Node] = list(self.derived.values())
        for source in self.computable.values():
            with suppress(ValueError):  # then it can only be a column's name
                found.append(read_expression(source))
        return found

    def sources(self, variable: str) -> list[str]:
        """The columns that a variable is made from."""
        return columns_in(self.derived.get(variable, Name(variable)))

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
        complete = self.has_target and (self.l2 == 0 or self.formula)
        return self.on_missing or ("drop" if complete else "mean")

    def to_fields(self) -> dict[str, Any]:
        """How a model file names the task that made it."""
        return {"kind": self.kind, "task": self.model_dump(mode="json", exclude_defaults=True)}

    def counts_from_zero(self, site: str | None) -> bool:
        return self.zero_based if isinstance(self.zero_based, bool) else site in self.zero_based

    def entries(self, column: str, names: Names) -> list[Entry]:
        """The codebook's entries for `column`, which is one of `names`."""
        return [e for key, own in self.columns.items() if names.means(key, column) for e in own]

    def entry_of(self, column: str, names: Names, site: str | None = None) -> Entry:
        return entry_at(site, self.entries(column, names))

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
