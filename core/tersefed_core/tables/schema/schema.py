"""What the sites agree on. A model file holds it too."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tersefed_core.arrays import Array
from tersefed_core.tables.formula.bases import natural_spline, orthogonal
from tersefed_core.tables.notation.functions import MAX_DEGREE, MAX_KNOTS

VERSION = 2
NO, YES = "no", "yes"
OTHER, MISSING = "(other)", "(missing)"


class Fields(BaseModel):
    """A document's fields, checked wherever they arrive."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def dump(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Basis(Fields):
    """How one number becomes several: a spline, orthogonal polynomials, or plain powers."""

    knots: list[float] = Field(default_factory=list, max_length=MAX_KNOTS + 1)
    """With the boundary at both ends."""
    centres: list[float] = Field(default_factory=list, max_length=MAX_DEGREE)
    norms: list[float] = Field(default_factory=list)
    """Both of the polynomials' recurrence."""
    powers: Annotated[int, Field(ge=0, le=MAX_DEGREE)] = 0
    means: list[float] = Field(default_factory=list)
    deviations: list[float] = Field(default_factory=list)
    """Both of each feature, roughly."""

    def features(self, numbers: Array) -> Array:
        if self.knots:
            return natural_spline(numbers, self.knots)
        if self.powers:
            return np.vander(numbers, self.powers + 1, increasing=True)[:, 1:]
        return orthogonal(numbers, self.centres, self.norms)


class ModelTerm(Fields):
    """Of a formula."""

    variables: list[str]
    """Names of the schema's columns."""
    whole: list[str] = Field(default_factory=list)
    """The categories that have a feature for their reference level too."""


class Column(Fields):
    name: str
    position: int = 0
    """In the first site's file. The model's order is by name, so no file's order changes it."""
    mean: float = 0.0
    centre: float | None = None
    """What is subtracted, where that is not the mean."""
    scale: float = 1.0
    """0 for a constant, which then gets no weight."""
    clip: tuple[float, float] | None = None
    """The range that a private fit cut its numbers to, as a prediction then must."""
    levels: list[str] | None = None
    """The levels of a category that have a weight. None for a number."""
    reference: str | None = None
    """The level that the others are contrasted with. It has a weight only under a penalty."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """The level of each other spelling that a site reported."""
    codes: dict[str, str] = Field(default_factory=dict)
    """The level of each code that labelled files store."""
    percent: bool = False
    """Whether its numbers were percentages, and so count in hundredths."""
    other: bool = False
    """Whether the levels that no site reported have a weight."""
    flag: bool = False
    """Whether a missing value has a weight."""
    basis: Basis | None = None

    @property
    def origin(self) -> float:
        return self.mean if self.centre is None else self.centre

    @property
    def known(self) -> list[str]:
        """Every level: those with a weight, and then the reference if it has none."""
        levels = self.levels or []
        return levels if self.reference in (None, *levels) else [*levels, str(self.reference)]

    def places(self) -> dict[str, int]:
        """Each spelling's place in `known`."""
        places = {level: place for place, level in enumerate(self.known)}
        others = self.codes | self.aliases
        return places | {spelling: places[level] for spelling, level in others.items()}


class Schema(Fields):
    version: Annotated[int, Field(ge=1)] = 1
    target: Column
    """Its levels are the labels that the sites report."""
    labels: list[str] = Field(default_factory=list)
    """The model's classes, if it has any. Of two, the second is the positive one."""
    positive: list[str] | None = None
    """If set, these levels of the target are the positive class, and all others the negative."""
    prior: list[float] = Field(default_factory=list)
    """Each class's share of the training rows."""
    columns: list[Column] = Field(default_factory=list)
    terms: list[ModelTerm] | None = None
    """With no formula, each column is a term."""
    inputs: list[Column] = Field(default_factory=list)
    """The columns that the job's expressions are made from, for reading them as the sites did."""
    groups: dict[str, Column] = Field(default_factory=dict)
    """By role, the levels of each grouping that the sites share. A row's code is its place."""
    indices: tuple[int, int] | None = None
    """For LIBSVM, in place of columns: the first index, and one past the last."""
    l2: float = 0.0
    form: Literal["loss", "worst-site", "auc"] = "loss"
    """A loss to minimise, or one of the two games."""
    sites: dict[str, float] = Field(default_factory=dict)
    """The training sites' shares, where each has an intercept or a weight of its own."""
    site_intercepts: bool = False

    @property
    def outputs(self) -> int:
        """How many scores a row gets."""
        return len(self.labels) if len(self.labels) > 2 else 1
