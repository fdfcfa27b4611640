"""From the sums to all that a result may show of each variable. No withheld figure leaves here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array
from tersefed_core.floor import Floor
from tersefed_core.tables.describe import sums
from tersefed_core.tables.describe.comparisons import (
    Comparison,
    compare_counts,
    compare_means,
    compare_ranges,
)
from tersefed_core.tables.describe.sums import Outline, Sample, Variable
from tersefed_core.tables.describe.withholding import Ranges, withhold_cells, withhold_groups
from tersefed_core.tables.schema.schema import MISSING, OTHER

MOST_CELLS = 1000
"""A larger cross-tab that has small cells gives only its overall column."""
STATISTICS = ("mean", "sd", "q1", "median", "q3")


@dataclass(frozen=True)
class Numbers:
    """A column for each group, if there are groups, and then the overall one."""

    name: str
    values: Array
    statistics: Array
    """The STATISTICS. They are NaN where they are withheld, or there is no value."""
    comparisons: list[Comparison] = field(default_factory=list)
    """One, or none if it is withheld."""


@dataclass(frozen=True)
class Counts:
    name: str
    levels: list[str]
    """MISSING comes last, if any row lacks a value. Empty if all is withheld."""
    ranges: Ranges
    """By level. Its last column is the overall one, which may be alone though there are groups."""
    is_flag: bool = False
    """Whether its values are 0 and 1."""
    comparisons: Sequence[Comparison] = ()
    """One for each table that fits the ranges, or none if it is withheld."""


@dataclass(frozen=True)
class Figures:
    sizes: Array
    """The rows of each group, and then of all."""
    variables: list[Numbers | Counts]


def pool_figures(
    outline: Outline, rows: int, floor: Floor, known_gaps: Collection[str]
) -> Dialogue[Figures]:
    """The categories in `known_gaps` lack values in just the rows that a number does."""
    tables = yield from sums.count_cells(outline, rows)
    sizes, grouped = tables[0].sum(axis=0), outline.groups is not None
    variables: list[Numbers | Counts] = []
    numbers: dict[int, Numbers] = {}
    samples: list[Sample] = []
    for place, (variable, table) in enumerate(zip(outline.variables, tables, strict=True)):
        name = variable.column.name
        if variable.levels:
            variables.append(_counts(variable, table, grouped, floor, name in known_gaps))
            continue
        values = np.append(table[0] if grouped else table[0, :0], table[0].sum())
        numbers[place] = Numbers(name, values, np.full((len(STATISTICS), len(values)), np.nan))
        variables.append(numbers[place])
        shown = np.flatnonzero((values[:-1] > 0) & ~withhold_groups(values[:-1], floor.min_count))
        samples += [
            Sample(variable=place, group=group, size=int(values[_column(group)]))
            for group in (*shown.tolist(), None)
        ]
    moments = yield from sums.pool_moments(outline, samples)
    for sample, own in zip(samples, moments, strict=True):
        numbers[sample.variable].statistics[:2, _column(sample.group)] = own
    # With the mean and the deviation, the quartiles of five values would give all five.
    large = [own for own in samples if own.size >= max(floor.min_rows, floor.min_count)]
    for sample, own in zip(large, (yield from sums.pool_quartiles(large)), strict=True):
        numbers[sample.variable].statistics[2:, _column(sample.group)] = own
    for number in numbers.values():
        values, (means, deviations) = number.values[:-1], number.statistics[:2, :-1]
        if not np.isnan(means[values > 0]).any():
            number.comparisons.append(compare_means(values, means, deviations))
    return Figures(np.append(sizes if grouped else sizes[:0], rows), variables)


def _column(group: int | None) -> int:
    return -1 if group is None else group


def _counts(
    variable: Variable, table: Array, grouped: bool, floor: Floor, known_gaps: bool
) -> Counts:
    name, least = variable.column.name, max(floor.min_count, 1)
    named = table[:-2].sum(axis=1) >= least
    table = np.vstack([table[:-2][named], table[:-2][~named].sum(axis=0) + table[-2], table[-1]])
    levels = np.array([*np.array(variable.levels, object)[named], OTHER, MISSING], object)
    held, public = table.sum(axis=1) > 0, np.arange(len(table)) == len(table) - 1
    has_gaps, levels, table, public = held[-1], levels[held], table[held], public[held] & known_gaps
    too_large = table.size > MOST_CELLS and ((table > 0) & (table < least)).any()
    ranges = withhold_cells(table.sum(axis=1)[:, None] if too_large else table, least, public)
    if ranges is None:
        return Counts(name, [], Ranges(table[:0, :1], table[:0, :1]))
    known, comparisons = len(table) - has_gaps, list[Comparison]()
    if grouped and table.shape[1] == 1:
        ranges, comparisons = ranges[:, [0, 0]], [Comparison()]
    elif ranges.low.shape[1] > 1 and ranges[:known].withheld.any():
        comparisons += compare_ranges(ranges, table.sum(axis=0), known)
    elif ranges.low.shape[1] > 1:
        comparisons.append(compare_counts(table[:known]))
    is_flag = bool(variable.codes) and list(levels[:known]) == ["0", "1"]
    return Counts(name, list(levels), ranges, is_flag, comparisons)
