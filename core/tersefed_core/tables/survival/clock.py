"""A coarse clock: intervals that each hold at least the floor of a cell's events.

Time is cut into slots of one width, which pair up into ever longer spans. The coordinator learns
which spans are crowded (crowds.py), and each crowded span with no such half ends an interval. An
event moves to the end of its interval, which is a tick. Censored rows and entries are gathered
likewise, as the difference of two risk sets would show them too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, floor, log10
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError, PacketError
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tables.survival.follow_up import MOVES, FollowUp, Move, Tally, tidy_times

_MOST_DEPTH, _USUAL_DEPTH, _LEAST_DEPTH = 13, 10, 7
_REACH = 8
"""The slots cover so many deviations on each side of the mean time."""


def round_step(least: float) -> float:
    """The first of ..., 1, 2, 5, 10, ... that is at least so large."""
    steps = (float(f"{digit}e{floor(log10(least))}") for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= least)


class Slots(Fields):
    width: PositiveFloat
    first: Annotated[int, Field(ge=0, lt=2**53)] = 0
    """How many widths lie before them."""
    depth: Annotated[int, Field(ge=0, le=_MOST_DEPTH)]

    @classmethod
    def around(cls, mean: float, deviation: float, width: float | None, steps: float) -> Self:
        """With no `width`, it is one that suits a clock of at most so many `steps`."""
        reach = _REACH * (deviation or mean or 1.0)
        low, high = max(mean - reach, 0), mean + reach
        if width is None:
            depth = min(max(int(4 * steps).bit_length(), _LEAST_DEPTH), _USUAL_DEPTH)
            width = round_step((high - low) / (2**depth - 2))
        first = floor(low / width)
        if (depth := (ceil(high / width) - first - 1).bit_length()) > _MOST_DEPTH:
            least = round_step((high - low) / (2**_MOST_DEPTH - 2))
            raise InputError(f'task.clock is too fine for these times. Use {least:g}, or "auto".')
        return cls(width=width, first=first, depth=depth)

    @property
    def count(self) -> int:
        return 1 << self.depth

    def ends(self, slots: Array) -> Array:
        """Slot −1 ends where they begin, and the one past the last never does."""
        ends = tidy_times((self.first + 1 + slots) * self.width)
        return np.where(slots < self.count, ends, np.inf)

    def keys(self, rows: FollowUp) -> Array:
        """Of the rows' moves, by series and then slot. An end itself goes to the earlier exits."""
        (series, times), ends = rows.moves(), self.ends(np.arange(self.count))
        exits, entries = np.split(times, [len(rows.times)])
        slots = np.append(np.searchsorted(ends, exits), np.searchsorted(ends, entries, "right"))
        return np.asarray(series * (self.count + 1) + slots)

    def span_counts(self, rows: FollowUp, cells: int) -> Array:
        """By cell, move and span. Span 0 is the whole, and n has the halves 2n + 1 and 2n + 2."""
        counts = np.bincount(self.keys(rows), minlength=MOVES * cells * (self.count + 1))
        counts = counts.reshape(cells, MOVES, -1)[:, : MOVES - (rows.entries is None), :-1]
        levels = (counts.reshape(*counts.shape[:2], 1 << n, -1) for n in range(self.depth + 1))
        return np.concatenate([level.sum(axis=-1) for level in levels], axis=-1)

    def shortest(self, crowded: Array) -> tuple[Array, Array]:
        """The first and the last slot of each crowded span that has no crowded half."""
        divisible = np.pad(crowded[1::2] | crowded[2::2], (0, self.count))
        spans = np.flatnonzero(crowded & ~divisible) + 1
        levels = np.frexp(spans)[1] - 1
        lengths = self.count >> levels
        firsts = (spans - (1 << levels)) * lengths
        order = np.argsort(firsts)
        return firsts[order], (firsts + lengths - 1)[order]


@dataclass(frozen=True)
class Clock:
    """Intervals that leave no slot of any series out."""

    slots: Slots
    lasts: Array
    """The key of each one's last slot, in order."""
    becomes: Array
    """The slot to whose end its rows move."""

    @cached_property
    def series(self) -> Array:
        return self.lasts // (self.slots.count + 1)

    @property
    def is_last(self) -> Array:
        """Whether an interval has no end."""
        return np.asarray(self.lasts % (self.slots.count + 1) == self.slots.count)

    def intervals(self, rows: FollowUp) -> Array:
        """Of the rows' moves."""
        keys = self.slots.keys(rows)
        places = np.searchsorted(self.lasts, keys)
        if (np.append(self.series, -1)[places] != keys // (self.slots.count + 1)).any():
            raise PacketError("its clock has no interval for some times")
        return places

    def coarsen(self, rows: FollowUp) -> FollowUp:
        times = self.slots.ends(self.becomes)[self.intervals(rows)]
        exits, entries = np.split(times, [len(rows.times)])
        return replace(rows, times=exits, entries=None if rows.entries is None else entries)

    def thin(self, counts: Array, floor: int, is_model: bool) -> Array:
        """The intervals whose `counts` of rows are too low for what would leave about them."""
        cells, moves = np.divmod(self.series, MOVES)
        if is_model:  # nothing is summed in a stratum with no event
            shown = np.isin(cells, cells[(moves == Move.EVENT) & (counts > 0)])
        else:  # those left over get no time
            shown = ~(self.is_last & np.isin(self.becomes, (-1, self.slots.count)))
        return np.asarray(shown & (counts > 0) & (counts < floor))

    def tally(self, counts: Array) -> Tally:
        used = counts > 0
        return Tally.of(self.series[used], self.slots.ends(self.becomes[used]), counts[used])


def wind(slots: Slots, crowded: Array, groups: int | None) -> tuple[Clock, list[Array]]:
    """The clock for the `crowded` spans, and for each stratum the ticks that its groups share.

    With no `groups` it is for a model, in which the last interval has no end. A curve ends at its
    last tick, and what comes later is only counted.
    """
    lasts, becomes, shared = [], [], []
    for stratum, cells in enumerate(crowded.reshape(-1, groups or 1, *crowded.shape[1:])):
        events = cells[cells[:, Move.EVENT, 0], Move.EVENT]
        common = slots.shortest(events.all(axis=0) & events.any(axis=0))[1]
        shared.append(slots.ends(common))
        for cell, own in enumerate(cells, stratum * len(cells)):
            ticks = slots.shortest(own[Move.EVENT])[1]
            if len(ticks):
                ticks[np.searchsorted(ticks, common, "right") - 1] = common
            for move, (ends, moved) in enumerate(_intervals(slots, own, ticks, common, not groups)):
                lasts.append((MOVES * cell + move) * (slots.count + 1) + ends)
                becomes.append(moved)
    return Clock(slots, np.concatenate(lasts), np.concatenate(becomes)), shared


def _intervals(
    slots: Slots, crowded: Array, ticks: Array, common: Array, is_model: bool
) -> Iterator[tuple[Array, Array]]:
    """For each move of one cell, the intervals' last slots and what they become."""
    never, delayed = slots.count, len(crowded) == MOVES
    ends = np.append(ticks[:-1] if is_model else ticks, never)
    yield ends, ends
    stops = next(own for own in (ticks, common, ends) if len(own))
    firsts, lasts = slots.shortest(crowded[Move.CENSORED])
    if delayed:  # none may leave before it has entered
        nearest = np.minimum(np.searchsorted(stops, lasts), len(stops) - 1)
    else:
        nearest = np.searchsorted(stops[:-1] + stops[1:], firsts + lasts - 1, "right")
        lasts = np.maximum(lasts, np.append((lasts[:-1] + firsts[1:] - 1) // 2, stops[-1] - 1))
    last = len(stops) - 1
    early = nearest < last
    lasts, nearest = lasts[early], nearest[early]
    if is_model and early.all() and early.any():  # the rest may be too few to stand alone
        lasts, nearest, last = lasts[:-1], nearest[:-1], last if delayed else nearest[-1]
    yield np.append(lasts, never), np.append(stops[:-1], never)[np.append(nearest, last)]
    if delayed:
        starts = slots.shortest(crowded[Move.ENTRY])[0][1:] - 1
        yield np.append(starts, never), np.append(-1, starts)
