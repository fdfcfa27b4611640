"""Each row's time at risk, and how many rows come and go at each time."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from tersefed_core.arrays import Array

_DIGITS = 11


class Move(IntEnum):
    """What a row does at a time."""

    EVENT = 0
    CENSORED = 1
    ENTRY = 2


MOVES = len(Move)


@dataclass(frozen=True)
class FollowUp:
    """A row is at risk after its entry, up to and including its time."""

    cells: Array
    """Its stratum, or for curves stratum × groups + group."""
    times: Array
    events: Array
    entries: Array | None = None

    def moves(self) -> tuple[Array, Array]:
        """The series and the time of each exit, and then of each entry."""
        exits = MOVES * self.cells + ~self.events
        if self.entries is None:
            return exits, self.times
        entries = MOVES * self.cells + Move.ENTRY
        return np.append(exits, entries), np.append(self.times, self.entries)

    def tally(self, events_only: bool = False) -> "Tally":
        if events_only:
            return Tally.of(MOVES * self.cells[self.events], self.times[self.events])
        return Tally.of(*self.moves())


@dataclass(frozen=True)
class Tally:
    """Counts of rows, in the order of their series and then of time."""

    series: Array
    """MOVES × cell + move."""
    times: Array
    rows: Array

    @classmethod
    def of(cls, series: Array, times: Array, rows: Array | None = None) -> Self:
        """From any order, with repeats."""
        order = np.argsort(times)
        order = order[np.argsort(series[order], kind="stable")]
        series, times = series[order], times[order]
        new = np.ones(len(order), bool)
        new[1:] = (series[1:] != series[:-1]) | (times[1:] != times[:-1])
        counts = np.bincount(np.cumsum(new) - 1, None if rows is None else rows[order])
        return cls(series[new], times[new], counts.astype(np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "Tally":
        return Tally(self.series[chosen], self.times[chosen], self.rows[chosen])

    @property
    def cells(self) -> Array:
        return self.series // MOVES

    def only(self, move: Move) -> "Tally":
        return self[self.series % MOVES == move]


def tidy_times(times: Array) -> Array:
    """To 11 digits, so that a difference's last bits do not break a tie."""
    octaves = np.floor(np.log10(np.where(times == 0, 1, abs(times))))
    scales = 10.0 ** np.clip(_DIGITS - 1 - octaves, 0, 22)
    return np.asarray(np.round(times * scales) / scales + 0.0)
