"""Terms: the features that one column gives, or in a formula several together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.schema.schema import MISSING, OTHER, Column

Slot = tuple[int | Array, Array]
"""Which of the term's features each row fills, and with what."""
Lookup = Callable[[str], Values | None]
"""Gives a column by its name, or None at a site where all of its values are missing."""


class Term(ABC):
    """Each feature is (value − centre) × factor."""

    names: list[str]
    slots: int
    """How many of its features one row can fill."""
    reference: int | None = None
    """The feature that the others are contrasted with, if it is one of them."""

    def __init__(self, column: Column, names: list[str]) -> None:
        self.column = column
        """Its name is the term's label, and its position the term's place in a listing."""
        self.names = names + [f"{column.name}={MISSING}"] * column.flag
        self.centres, self.factors = np.zeros(len(self.names)), np.ones(len(self.names))

    @abstractmethod
    def encode(self, values_of: Lookup, count: int) -> Iterator[Slot]:
        """Of `count` rows."""


class Number(Term):
    """The standardised value, with the mean for a missing one."""

    def __init__(self, column: Column) -> None:
        super().__init__(column, [column.name])
        self.slots = len(self.names)
        self.centres[0], self.factors[0] = column.origin, column.scale and 1 / column.scale

    def encode(self, values_of: Lookup, count: int) -> Iterator[Slot]:
        values = values_of(self.column.name)
        numbers = values if isinstance(values, np.ndarray) else np.full(count, np.nan)
        if self.column.clip:
            numbers = np.clip(numbers, *self.column.clip)
        missing = np.isnan(numbers)
        standard = (numbers - self.centres[0]) * self.factors[0]
        standard[missing] = (self.column.mean - self.centres[0]) * self.factors[0]
        yield 0, standard
        if self.column.flag:
            yield 1, missing


class Category(Term):
    """An indicator for each level that has a weight."""

    def __init__(self, column: Column) -> None:
        self.levels = column.levels or []
        indicated = self.levels + [OTHER] * column.other
        super().__init__(column, [f"{column.name}={level}" for level in indicated])
        self.slots = min(len(self.names), 1)
        if column.reference in self.levels:
            self.reference = self.levels.index(column.reference)

    def encode(self, values_of: Lookup, count: int) -> Iterator[Slot]:
        values = values_of(self.column.name)
        levels = values if isinstance(values, Levels) else Levels(np.full(count, -1), [])
        column, weighted = self.column, len(self.levels)
        places = levels.translate(
            {spelling: n if n < weighted else -1 for spelling, n in column.places().items()},
            unknown=weighted if column.other else -1,
            missing=len(self.names) - 1 if column.flag else -1,
        )
        if self.names:
            yield np.maximum(places, 0), places >= 0


def term_of(column: Column) -> Term:
    return Number(column) if column.levels is None else Category(column)
