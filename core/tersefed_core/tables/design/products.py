"""A formula's interactions, splines and polynomials."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.design.terms import Lookup, Slot, Term
from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.schema.schema import OTHER, Column

MAX_FEATURES = 10_000


class Product(Term):
    """Every product of one feature from each variable. As in R, the first one varies fastest."""

    def __init__(self, variables: list[Column], whole: list[str], position: int) -> None:
        """The categories in `whole` have a feature for their reference too."""
        self._parts = parts = [
            _Numbers(own) if own.levels is None else _Levels(own, own.name in whole)
            for own in variables
        ]
        name = ":".join(own.name for own in variables)
        if prod(len(part.names) for part in parts) > MAX_FEATURES:
            raise InputError(f"{name} has over {MAX_FEATURES:,} coefficients. Use fewer levels.")
        names = [":".join(own[::-1]) for own in product(*(part.names for part in parts[::-1]))]
        # With every cell, the last is the intercept less the others. R gives it no estimate.
        width = len(names) - (len(whole) == len(parts))
        super().__init__(Column(name=name, position=position), names[:width])
        numbers = [part for part in parts if isinstance(part, _Numbers)]
        self.slots = prod(len(part.names) for part in numbers)
        # The moments that the products would have if the variables were independent.
        means = reduce(np.kron, (part.means for part in parts[::-1]))[:width]
        squares = reduce(np.kron, (part.means**2 + part.variances for part in parts[::-1]))[:width]
        if len(numbers) == len(parts):
            self.centres, squares = means, squares - means**2
        self.factors = 1 / np.sqrt(np.where(squares > 0, squares, 1))

    def encode(self, values_of: Lookup, count: int) -> Iterator[Slot]:
        strides = np.cumprod([1, *(len(part.names) for part in self._parts)]).tolist()
        choices = [list(part.encode(values_of(part.name), count)) for part in self._parts]
        for chosen in product(*choices):
            places = sum(own * stride for (own, _), stride in zip(chosen, strides, strict=False))
            values = reduce(np.multiply, (own for _, own in chosen))
            if not isinstance(places, int):
                values, places = values * (places < len(self.names)), places % len(self.names)
            yield places, (values - self.centres[places]) * self.factors[places]


class _Numbers:
    def __init__(self, column: Column) -> None:
        self._column, self.name, basis = column, column.name, column.basis
        self.means = np.array(basis.means if basis else [column.mean])
        self.variances = np.square(basis.deviations if basis else [column.scale])
        width = len(self.means)
        self.names = [f"{self.name}{n + 1}" for n in range(width)] if width > 1 else [self.name]

    def encode(self, values: Values | None, count: int) -> Iterator[Slot]:
        column = self._column
        numbers = values if isinstance(values, np.ndarray) else np.full(count, np.nan)
        numbers = np.where(np.isnan(numbers), column.mean, numbers)
        yield from enumerate(column.basis.features(numbers).T if column.basis else [numbers])


class _Levels:
    def __init__(self, column: Column, whole: bool) -> None:
        self._column, self.name = column, column.name
        first = sorted(column.known, key=lambda level: level != column.reference)
        self._levels = first[not whole :]
        self.names = [f"{self.name}={own}" for own in self._levels + [OTHER] * column.other]
        self.means, self.variances = np.ones(len(self.names)), np.zeros(len(self.names))

    def encode(self, values: Values | None, count: int) -> Iterator[Slot]:
        column, own = self._column, {level: place for place, level in enumerate(self._levels)}
        levels = values if isinstance(values, Levels) else Levels(np.full(count, -1), [])
        known = column.known
        places: Array = levels.translate(
            {spelling: own.get(known[n], -1) for spelling, n in column.places().items()},
            unknown=len(own) if column.other else own.get(str(column.reference), -1),
            missing=own.get(str(column.reference), -1),
        )
        yield np.maximum(places, 0), places >= 0
