"""The sums behind Table 1. Both halves of the queries are here.

| Query | Gives |
|---|---|
| `codes` | In the set-up: which columns of numbers are only codes, such as 0 and 1 |
| `cells` | By group, each category's levels, and each number's values and missing values |
| `totals`, `gaps` | The means, and then the squares about them, of the samples that are shown |
| `quantiles` | Their quartiles (schema/quantiles.py) |
"""

from collections.abc import Sequence
from functools import cached_property
from math import frexp

import numpy as np
from pydantic import Field, NonNegativeInt

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum, count
from tersefed_core.arrays import Array, Vector, halved
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.schema.quantiles import (
    QUANTILES,
    pooled_quantiles,
    sorted_keys,
    tell_quantiles,
)
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.schema.schema import Column, Fields
from tersefed_core.tasks.task import Task

BY = "by"
CODES, CELLS, TOTALS, GAPS = "codes", "cells", "totals", "gaps"
_CODINGS = ([0, 1, 2], [1, 2, 3], [-1, 0, 1])
"""The mean and deviation of three such values would give the count of each."""
_ROUNDING = 4 * np.finfo(float).eps
_MASKS_ROUNDING = 1e-12
"""A deviation that is so small beside its column's is the rounding of the masked sums."""


class Variable(Fields):
    column: Column
    codes: list[int] = Field(default_factory=list)
    """Of numbers that are described as a category, the values that they can have."""

    @property
    def levels(self) -> list[str]:
        """In order. A number has none."""
        return [*map(str, self.codes)] or self.column.levels or []


class Outline(Fields):
    """What the sites are told."""

    selection: Selection = Selection()
    groups: Column | None = None
    variables: list[Variable]

    @property
    def width(self) -> int:
        return len(self.groups.known) if self.groups else 1


class Sample(Fields):
    """One variable's values in one group, or in all."""

    variable: NonNegativeInt
    group: NonNegativeInt | None = None
    size: int
    """At all sites together."""


class _Request(Fields):
    samples: list[Sample]


def find_codes(selection: Selection, columns: Sequence[Column]) -> Dialogue[list[Variable]]:
    """The coordinator's half, as are the next three."""
    variables = [Variable(column=column) for column in columns]
    if not (numbers := [own for own in variables if not own.levels]):
        return variables
    given = Document(Outline(selection=selection, variables=numbers).dump())
    totals = yield Query(CODES, {CODES: count((len(numbers), len(_CODINGS)), 2**16)}, given)
    for number, strays in zip(numbers, totals.sums[CODES], strict=True):
        if not strays.all():
            coded = Variable(column=number.column, codes=_CODINGS[strays.argmin()])
            variables[variables.index(number)] = coded
    return variables


def count_cells(outline: Outline, rows: int) -> Dialogue[list[Array]]:
    """For each variable, by group: its levels, any other value, and missing values."""
    ends = np.cumsum([len(own.levels) + 2 for own in outline.variables])
    fields = {CELLS: count((int(ends[-1]), outline.width), rows)}
    totals = yield Query(CELLS, fields, is_round=True)
    return np.split(np.rint(totals.sums[CELLS]).astype(np.int64), ends[:-1])


def pool_moments(outline: Outline, samples: list[Sample]) -> Dialogue[Array]:
    """Each sample's mean and standard deviation."""
    if not samples:
        return np.zeros((0, 2))
    columns = (outline.variables[own.variable].column for own in samples)
    octaves = np.array([frexp(own.scale or own.mean)[1] for own in columns], np.int16)
    sizes, fields = np.array([own.size for own in samples]), _Request(samples=samples).dump()
    given = Document(fields, {"octaves": octaves})
    totals = yield Query(TOTALS, {TOTALS: Sum((len(samples),))}, given, is_round=True)
    centres = totals.sums[TOTALS] / sizes
    given = Document(fields, {"octaves": octaves, "centres": centres})
    totals = yield Query(GAPS, {GAPS: Sum((len(samples), 2))}, given, is_round=True)
    shifts, squares = totals.sums[GAPS].T / sizes
    means = centres + shifts
    deviations = np.sqrt(np.maximum(squares - shifts**2, 0) * sizes / np.maximum(sizes - 1, 1))
    deviations[deviations <= _ROUNDING * abs(means) + _MASKS_ROUNDING] = 0
    means[abs(means) < _MASKS_ROUNDING**2] = 0
    deviations[sizes < 2] = np.nan
    return np.column_stack([np.ldexp(means, octaves), np.ldexp(deviations, octaves)])


def pool_quartiles(samples: list[Sample]) -> Dialogue[list[Array]]:
    like = Query(QUANTILES, {}, Document(_Request(samples=samples).dump()), is_round=True)
    return pooled_quantiles([(0.25, 0.5, 0.75)] * len(samples), like)


def tell_codes(table: LocalTable, given: Document) -> Reply:
    """A site's half, as is the task."""
    task = DescribeTask(table, False, given)
    strays = []
    for place in range(len(task.outline.variables)):
        numbers = task.numbers(place)
        fits = not len(numbers) or -1 <= numbers.min() <= numbers.max() <= 3
        strays.append([not (fits and np.isin(numbers, own).all()) for own in _CODINGS])
    return {CODES: np.array(strays, int)}


class DescribeTask(Task):
    """It has no parameters, and only reports."""

    def __init__(self, table: LocalTable, by_site: bool, terms: Document) -> None:
        self.outline, self._table = Outline.model_validate(terms.fields), table
        self._used = table.select(self.outline.selection).train
        self.blocks, self.rows, self._by_site = {}, len(self._used), by_site
        self._sorted: dict[tuple[int, int | None], Array] = {}

    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        if topic == CELLS:
            cells = self.outline.width * sum(len(v.levels) + 2 for v in self.outline.variables)
            self._table.site.require_memory(32 * cells, f"A table of {cells:,} cells")
            return {CELLS: np.vstack([*map(self._cells, self.outline.variables)])}
        if topic not in (TOTALS, GAPS, QUANTILES):
            raise PacketError("it is no query of a description that this version knows")
        samples, floor = _Request.model_validate(given.fields).samples, self._table.floor
        if topic == QUANTILES:
            return tell_quantiles(lambda place: self._keys(samples[place]), given)
        scaled = (
            halved(self._values(sample, floor.min_count), octave)
            for sample, octave in zip(samples, given.arrays["octaves"], strict=True)
        )
        if topic == TOTALS:
            return {TOTALS: np.array([own.sum() for own in scaled])}
        gaps = (own - centre for own, centre in zip(scaled, given.arrays["centres"], strict=True))
        return {GAPS: np.array([[own.sum(), own @ own] for own in gaps])}

    def numbers(self, variable: int, group: int | None = None) -> Array:
        """Those that are not missing."""
        values = self._table.values(self.outline.variables[variable].column.name)
        if not isinstance(values, np.ndarray):
            return np.zeros(0)
        numbers = values[
            self._table.as_index(self._used if group is None else self._members[group])
        ]
        return numbers[~gaps] if (gaps := np.isnan(numbers)).any() else numbers

    @cached_property
    def _groups(self) -> Array:
        if self.outline.groups is None:
            return np.zeros(self.rows, int)
        groups: Array = self._table.groups(BY, self.outline.groups)[self._used]
        if groups.min() < 0:
            raise PacketError("its groups are not those of the rows that it selects")
        return groups

    @cached_property
    def _members(self) -> list[Array]:
        ends = np.cumsum(np.bincount(self._groups, minlength=self.outline.width))
        return np.split(self._used[np.argsort(self._groups, kind="stable")], ends[:-1])

    def _keys(self, sample: Sample) -> Array:
        """Kept, as the search for quantiles takes several trips."""
        if (name := (sample.variable, sample.group)) not in self._sorted:
            least = max(self._table.floor.min_rows, self._table.floor.min_count)
            self._sorted[name] = sorted_keys(self._values(sample, least))
        return self._sorted[name]

    def _values(self, sample: Sample, least: int) -> Array:
        """Only where the group is the site can it check the size for itself."""
        if sample.variable >= len(self.outline.variables) or (
            (sample.group or 0) >= self.outline.width
        ):
            raise PacketError("it asks about a variable or a group that the job does not have")
        numbers = self.numbers(sample.variable, sample.group)
        is_own = sample.group is not None and self._by_site
        if sample.size < least or (is_own and 0 < len(numbers) < least):
            raise PacketError("it asks about fewer values than the floor allows")
        return numbers

    def _cells(self, variable: Variable) -> Array:
        values, other = self._table.values(variable.column.name), len(variable.levels)
        if isinstance(values, Levels):
            places = values.translate(variable.column.places(), unknown=other, missing=other + 1)
        elif values is not None:
            places = other + np.isnan(values)
            for place, code in enumerate(variable.codes):
                places[values == code] = place
        else:
            places = np.full(len(self._table), other + 1)
        width = self.outline.width
        cells = places[self._table.as_index(self._used)].astype(np.int64) * width + self._groups
        return np.bincount(cells, minlength=(other + 2) * width).reshape(-1, width)
