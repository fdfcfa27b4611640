"""Counts the rows that a formula sets apart, before any sum over them. Both halves are here.

An indicator, an interval or a cell of an interaction with only a few rows would give those rows a
coefficient of their own. So each has no rows, or at least the highest floor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.notation.conditions import conditions_in, neighbours
from tersefed_core.tables.notation.syntax import label
from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.schema.schema import OTHER, Column, Fields
from tersefed_core.tables.settings import TableSettings

CELLS = "cells"
MAX_CELLS = 200_000
_FEW = "All sites together have too few rows (--min-count)"


class Request(Fields):
    selection: Selection
    columns: list[Column]
    pairs: list[str]
    """The columns of 0 and 1, or the like. Their two values count as levels."""
    interactions: list[tuple[str, ...]]

    def levels(self) -> dict[str, list[str]]:
        found = {own.name: [*own.known, OTHER] for own in self.columns if own.levels is not None}
        return found | {name: ["not 1", "1"] for name in self.pairs}

    def sizes(self) -> list[int]:
        levels = self.levels()
        sizes = [prod(len(levels.get(name, "_")) for name in term) for term in self.interactions]
        if sum(sizes) > MAX_CELLS:
            raise InputError(f"The interactions have over {MAX_CELLS:,} cells. Use fewer levels.")
        return sizes


@dataclass(frozen=True)
class Cells:
    request: Request
    conditions: Array
    """The rows in which each holds, and then those in which two neighbours differ."""
    cells: list[Array]
    """By interaction and cell: its rows, and those in which none of its numbers is 0."""


def take_cells(settings: TableSettings, request: Request, rows: int) -> Dialogue[Cells]:
    """The coordinator's half."""
    conditions, sizes = conditions_in(settings.expressions), request.sizes()
    ends = np.cumsum([len(conditions) + len(neighbours(conditions)), *(2 * n for n in sizes)])
    if not ends[-1]:
        return Cells(request, np.zeros(0), [])
    totals = yield Query(CELLS, {CELLS: count((int(ends[-1]),), rows)}, Document(request.dump()))
    first, *cells = np.split(totals.sums[CELLS].astype(int), ends[:-1])
    return Cells(request, first, [own.reshape(2, -1) for own in cells])


def require_floor(
    settings: TableSettings, found: Cells, terms: Sequence[tuple[str, ...]], rows: int, floor: int
) -> None:
    """`rows` are the training rows, and `terms` those that the model still has."""
    for size, words in zip(found.conditions, _divisions(settings), strict=True):
        for side, wording in zip((size, rows - size), words, strict=True):
            if 0 < side < floor:
                raise InputError(
                    f"{_FEW} {wording}. That would single them out. Choose wider groups."
                )
    levels, kept = found.request.levels(), set(map(frozenset, terms))
    for term, counts in zip(found.request.interactions, found.cells, strict=True):
        thin = np.argwhere((counts > 0) & (counts < floor))
        if len(thin) and frozenset(term) in kept:
            named = [[f"{name}={own}" for own in levels[name]] for name in term if name in levels]
            nonzero = [f"{name} not 0" for name in term if name not in levels and thin[0][0]]
            cell = " and ".join([*list(product(*named))[thin[0][1]], *nonzero])
            raise InputError(
                f"{_FEW} with {cell}, so the term {':'.join(term)} would single them out. Take it "
                "out, or merge levels with `recode` in [task.columns]."
            )


def tell_cells(table: LocalTable, given: Document) -> Reply:
    request = Request.model_validate(given.fields)
    train = table.select(request.selection).train
    conditions = conditions_in(table.settings.expressions)
    table.site.require_memory(len(conditions) * len(train) / 8, "The count of the conditions")
    true = [np.packbits(table.inputs.holds(own)[train]) for own in conditions]
    differ = (true[m] ^ true[n] for m, n in neighbours(conditions))
    counts = [np.array([np.bitwise_count(own).sum() for part in (true, differ) for own in part])]
    columns, levels = {own.name: own for own in request.columns}, request.levels()
    for term, size in zip(request.interactions, request.sizes(), strict=True):
        cells, nonzero = np.zeros(len(train), int), np.ones(len(train), bool)
        for name in term:
            values = table.values(name)
            if isinstance(values, Levels):
                other = len(levels[name]) - 1
                cells = cells * (other + 1) + values[train].translate(
                    columns[name].places(), other, other
                )
            elif values is not None and name in levels:
                cells = 2 * cells + (values[train] == 1)
            elif values is not None:
                nonzero &= values[train] != 0
        counts += [np.bincount(own, minlength=size) for own in (cells, cells[nonzero])]
    return {CELLS: np.concatenate(counts)}


def _divisions(settings: TableSettings) -> Iterator[tuple[str, str]]:
    """Words for the rows of each count, and for the other rows."""
    found = conditions_in(settings.expressions)
    conditions, homes = list(found), list(map(label, found.values()))
    for own, home in zip(conditions, homes, strict=True):
        yield f"with {own}, in {home}", f"without {own}, in {home}"
    for m, n in neighbours(conditions):
        places = " and ".join(dict.fromkeys([homes[m], homes[n]]))
        both = f"{conditions[m]} and {conditions[n]}, in {places}"
        yield f"with just one of {both}", f"with both or neither of {both}"
