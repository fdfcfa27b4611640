"""Which figures a result withholds, so that the rest do not give them back.

A cross-tab's small cells are withheld with others that cover them (complementary suppression). The
tables that fit all that is shown differ by flows round cycles of withheld cells, in the graph whose
nodes are the rows and the columns. So a small cell is covered by pushing it to each end of 1 to
floor - 1 along the cheapest paths, and withholding the cells on them.

The overall column is settled first and by itself, so it is alike in all jobs on the same rows.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tersefed_core.arrays import Array

_Cell = tuple[int, int]
_VAST = 2**53
_ALREADY_WITHHELD = 2.0**-12
"""The cost of such a cell. Any other costs 1 to 2, and a large one least, as a range serves it."""


@dataclass(frozen=True)
class Ranges:
    """Each count's least and greatest value, as far as all that is shown tells."""

    low: Array
    high: Array

    def __getitem__(self, places: object) -> "Ranges":
        return Ranges(self.low[places], self.high[places])  # type: ignore[call-overload]

    @property
    def withheld(self) -> Array:
        withheld: Array = self.low < self.high
        return withheld


class _Told(IntEnum):
    """What the ranges tell of a line's withheld cells. They tell less where they have to."""

    SMALL_OR_NOT = 0
    NOT_ZERO = 1
    NOTHING = 2


def withhold_cells(counts: Array, floor: int, public: Array) -> Ranges | None:
    """For `counts` by level and group, whose groups' sizes and `public` levels are known anyway.

    The last column is the overall one. It comes alone for one group, and where the groups' small
    cells cannot be covered. None says that even its own cannot.
    """
    overall = counts.sum(axis=1, keepdims=True)
    alone = _Network(overall, floor, public)
    if not alone.cover(loosely=True):
        return None
    if counts.shape[1] > 1:
        network = _Network(counts, floor, public, alone.withheld[:, -1])
        while not network.cover():
            if not network.tell_less():
                return alone.ranges()[:, -1:]
        return network.ranges()
    return alone.ranges()[:, -1:]


def withhold_groups(values: Array, floor: int) -> Array:
    """Which groups get no mean. With the overall one, the rest give only their joint mean."""
    withheld: Array = (values > 0) & (values < floor)
    for group in np.argsort(values, kind="stable"):
        if 0 < values[withheld].sum() < floor and values[group]:
            withheld[group] = True
    return withheld


class _Network:
    def __init__(self, counts: Array, floor: int, public: Array, overall: Array | None = None):
        """`overall` says which cells of that column are withheld, if that is settled."""
        self._counts = np.column_stack([counts, counts.sum(axis=1)]).astype(np.int64)
        self._floor, shape = floor, self._counts.shape
        self._signs = np.append(np.ones(shape[1] - 1, int), -1)  # each row then sums to 0
        self._free = np.broadcast_to(~public[:, None], shape).copy()
        self._small = self._free & (self._counts > 0) & (self._counts < floor)
        self._at_risk = self._small.copy()
        if overall is not None:
            self._free[:, -1] = self._at_risk[:, -1] = overall
        self._rows, self._columns = np.zeros(shape[0], int), np.zeros(shape[1], int)
        self._costs = 1 + 1 / np.maximum(np.frexp(self._counts)[1], 1)
        self._failed: list[_Cell] = []
        self.withheld = self._at_risk.copy()

    def cover(self, loosely: bool = False) -> bool:
        """Whether every cell can move: one that is told to be small, over all small values."""
        self.withheld, self._failed = self._at_risk.copy(), []
        self._set_bounds()
        for row, column in np.argwhere(self._at_risk).tolist():
            cell = row, column
            up, down = self._wanted(cell)
            moved = self._push(cell, 1, up, self._free), self._push(cell, -1, down, self._free)
            if not any(moved) and not self._small[cell]:
                moved = 0, self._push(cell, -1, 1, self._free)
            in_full = self._small[cell] and self._told[cell] == _Told.SMALL_OR_NOT
            in_full &= not (loosely or (self._signs[column] < 0 and self._rows[row]))
            if not any(moved) or (in_full and moved != (up, down)):
                self._failed.append(cell)
        return not self._failed

    def tell_less(self) -> bool:
        """Of the lines that hold the failed cells fast. False if there is no less to tell."""
        rows, columns = (np.zeros(len(own), bool) for own in (self._rows, self._columns))
        for row, column in self._failed:
            by_row = self._rows[row] < _Told.NOTHING and self._is_tight((row, column), True)
            by_column = self._columns[column] < _Told.NOTHING and self._is_tight((row, column))
            if self._signs[column] < 0 and not by_row:
                rows[row] = columns[:] = True
            else:
                rows[row] |= by_row or not by_column
                columns[column] |= by_column or not by_row
        rows &= self._rows < _Told.NOTHING
        columns &= self._columns < _Told.NOTHING
        self._rows += rows
        self._columns += columns
        return bool(rows.any() or columns.any())

    def ranges(self) -> Ranges:
        low, high = self._counts.copy(), self._counts.copy()
        for row, column in np.argwhere(self.withheld).tolist():
            low[row, column] -= self._push((row, column), -1, _VAST, self.withheld)
            high[row, column] += self._push((row, column), 1, _VAST, self.withheld)
        return Ranges(low, high)

    def _set_bounds(self) -> None:
        """What a reader would know of each cell, if it were withheld."""
        counts, floor = self._counts, self._floor
        self._told = told = np.maximum(self._rows[:, None], self._columns)
        told[:, -1] = _Told.SMALL_OR_NOT  # a level's name tells that it reaches the floor
        marked = told == _Told.SMALL_OR_NOT
        self._low = np.where(marked & (counts >= floor), floor, told < _Told.NOTHING)
        self._high = np.where(marked & (counts < floor), floor - 1, _VAST)
        zeros = (counts == 0) & (told < _Told.NOTHING)
        self._low[zeros] = self._high[zeros] = 0

    def _wanted(self, cell: _Cell) -> tuple[int, int]:
        """How far it should be able to rise and to fall."""
        count = int(self._counts[cell])
        return (self._floor - 1 - count, count - 1) if self._small[cell] else (1, 0)

    def _is_tight(self, cell: _Cell, by_row: bool = False) -> bool:
        """Whether the other cells of its column, or of its row, leave it too little room."""
        others = np.zeros_like(self._free)
        others[(cell[0], ...) if by_row else (..., cell[1])] = True
        others[cell] = False
        rises, falls = self._room(others & self._free)
        room = (float(own.sum(dtype=float)) for own in (falls, rises)[:: self._signs[cell[1]]])
        return any(has < wants for has, wants in zip(room, self._wanted(cell), strict=True))

    def _room(self, usable: Array) -> tuple[Array, Array]:
        """How far each signed count can rise, and fall."""
        up, down = (self._high - self._counts) * usable, (self._counts - self._low) * usable
        return np.where(self._signs > 0, up, down), np.where(self._signs > 0, down, up)

    def _push(self, cell: _Cell, way: int, most: int, usable: Array) -> int:
        """How far the cell moves, up to `most`. The cells that move with it are withheld."""
        rises, falls = self._room(usable)
        way *= self._signs[cell[1]]
        if way < 0:
            rises, falls = falls, rises
        most, moved = min(most, int(rises[cell])), 0
        rises[cell] = falls[cell] = 0
        while moved < most:
            costs = np.where(self.withheld, _ALREADY_WITHHELD, self._costs)
            path = _cheapest(np.where(rises, costs, np.inf), np.where(falls, costs, np.inf), cell)
            if not path:
                break
            steps = [(own, *((falls, rises), (rises, falls))[n % 2]) for n, own in enumerate(path)]
            flow = min(most - moved, *(int(room[own]) for own, room, _ in steps))
            for own, room, back in steps:
                room[own] -= flow
                back[own] += flow
                self.withheld[own] = True
            moved += flow
        return moved


def _cheapest(rises: Array, falls: Array, cell: _Cell) -> list[_Cell]:
    """Cells that fall and rise in turn, from the cell's row to its column (Bellman and Ford)."""
    rows, columns = np.full(len(rises), np.inf), np.full(rises.shape[1], np.inf)
    columns[cell[1]] = 0
    while not np.array_equal(nearer := (falls + columns).min(axis=1), rows):
        rows = nearer
        columns = np.minimum(columns, (rises + rows[:, None]).min(axis=0))
    row, path = cell[0], []
    while np.isfinite(rows[row]):
        column = int((falls[row] + columns).argmin())
        path.append((row, column))
        if column == cell[1]:
            break
        row = int((rises[:, column] + rows).argmin())
        path.append((row, column))
    return path
