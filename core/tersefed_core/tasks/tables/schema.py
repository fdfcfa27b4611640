"""What the sites agree on: how each row becomes numbers, and what the model's entries mean."""

from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from tersefed_core.arrays import Array
from tersefed_core.constraints import Simplex
from tersefed_core.layout import Block, Layout
from tersefed_core.tasks.tables.agreeing.profile import Fields

NO, YES = "no", "yes"
OTHER, MISSING = "(other)", "(missing)"


class Column(Fields):
    name: str
    position: int = 0
    """In the first site's file. The model's order is by name, so no file's order changes it."""
    mean: float = 0.0
    scale: float = 1.0
    """0 for a constant, which then gets no weight."""
    levels: list[str] | None = None
    """A category's one-hot entries. None for a number."""
    reference: str | None = None
    """The category that has no entry."""
    other: bool = False
    """Whether there is an entry for the categories that no site reported."""
    flag: bool = False
    """Whether there is an entry for a missing value."""

    @property
    def entries(self) -> list[str | None]:
        """What each of its features indicates. None is the number itself."""
        own: list[str | None] = [None] if self.levels is None else [*self.levels]
        return own + [OTHER] * self.other + [MISSING] * self.flag


class Schema(Fields):
    target: Column
    labels: list[str] = Field(default_factory=list)
    """Empty for a linear model. Of two, the second is the positive class."""
    positive: list[str] | None = None
    """If set, these values of the target are the positive class, and all others the negative."""
    prior: list[float] = Field(default_factory=list)
    """Each label's share of the training rows."""
    columns: list[Column] = Field(default_factory=list)
    indices: tuple[int, int] | None = None
    """For LIBSVM, in place of columns: the first index, and one past the last."""
    l2: float
    form: Literal["loss", "worst-site", "auc"] = "loss"
    """A loss to minimise, or one of the two games."""
    sites: dict[str, float] = Field(default_factory=dict)
    """The training sites' shares, where each has an intercept or a weight of its own."""
    site_intercepts: bool = False

    @cached_property
    def width(self) -> int:
        if self.indices:
            return self.indices[1] - self.indices[0]
        return sum(len(column.entries) for column in self.columns)

    @property
    def outputs(self) -> int:
        return len(self.labels) if len(self.labels) > 2 else 1

    @property
    def intercepts(self) -> int:
        return len(self.sites) if self.site_intercepts else 1

    @cached_property
    def layout(self) -> Layout:
        blocks = {"weights": Block((self.width, self.outputs))}
        if self.form == "auc":
            return Layout(blocks | {"class_scores": Block(2), "alpha": Block(1, maximise=True)})
        blocks["intercepts"] = Block((self.intercepts, self.outputs))
        if self.form == "worst-site":
            blocks["site_weights"] = Block(len(self.sites), maximise=True, within=Simplex())
        return Layout(blocks)

    def intercept_mix(self, site: str | None) -> Array:
        """How much of each intercept applies at a site. One that did not train gets their mean."""
        if not self.site_intercepts:
            return np.ones(1)
        if site in self.sites:
            return np.array([float(name == site) for name in self.sites])
        return np.array(list(self.sites.values()))

    def standardisation(self) -> tuple[Array, Array]:
        """Each feature is (value − centre) × factor."""
        centres, factors, place = np.zeros(self.width), np.ones(self.width), 0
        for column in self.columns:
            if column.levels is None:
                centres[place], factors[place] = column.mean, column.scale and 1 / column.scale
            place += len(column.entries)
        return centres, factors
