"""Sums over the rows that are at risk at each event time, and over the times of each row."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.survival.follow_up import FollowUp, Tally

_SHORT = 16
"""Strata with so few times, such as matched sets, are summed side by side."""


class EventTimes:
    """The distinct times of events, by stratum and then in order."""

    def __init__(self, events: Tally) -> None:
        self.strata, self.times, self.counts = events.cells, events.times, events.rows
        self._distinct, ranks = np.unique(self.times, return_inverse=True)
        self._keys = self.strata * (len(self._distinct) + 1) + ranks + 1
        self.starts = np.flatnonzero(np.diff(self.strata, prepend=-1))
        self._lengths = np.diff(self.starts, append=len(self))

    def __len__(self) -> int:
        return len(self.times)

    def latest(self, strata: Array, times: Array) -> Array:
        """The place of the stratum's last event time up to each time, or one past all places."""
        order = np.argsort(times)  # searches in order stay in the cache
        strata, places = strata[order], np.empty(len(order), np.intp)
        ranks = np.searchsorted(self._distinct, times[order], "right")
        found = np.searchsorted(self._keys, strata * (len(self._distinct) + 1) + ranks, "right") - 1
        places[order] = np.where(np.append(self.strata, -1)[found] == strata, found, len(self))
        return places

    def add_up(self, values: Array, backwards: bool = False) -> Array:
        """Running sums in place. Each stratum starts afresh, so none costs another its digits."""
        long = self._lengths > _SHORT
        for start, length in zip(self.starts[long], self._lengths[long], strict=True):
            part = values[start : start + length][:: -1 if backwards else 1]
            np.cumsum(part, out=part)
        starts, lengths = self.starts[~long], self._lengths[~long]
        for rank in range(1, lengths.max(initial=0)):
            places = (starts + (lengths - 1 - rank if backwards else rank))[lengths > rank]
            values[places] += values[places + (1 if backwards else -1)]
        return values

    def bin(self, places: Array, values: Array) -> Array:
        return np.bincount(places, values, len(self) + 1)[:-1].astype(float, copy=False)


class RiskSets:
    """One site's rows, against its own event times or the pooled ones."""

    def __init__(self, times: EventTimes, rows: FollowUp) -> None:
        self.times, self.events = times, np.flatnonzero(rows.events)
        self.last = times.latest(rows.cells, rows.times)
        self.before = None if rows.entries is None else times.latest(rows.cells, rows.entries)
        self.at = self.last[self.events]
        """The place of each event's time."""

    def at_risk(self, values: Array) -> Array:
        """For each time, the sum of the values of the rows that are at risk then."""
        changes = self.times.bin(self.last, values)
        if self.before is not None:
            changes -= self.times.bin(self.before, values)
        return self.times.add_up(changes, backwards=True)

    def failing(self, values: Array) -> Array:
        """The same, of the rows that have the event then."""
        return self.times.bin(self.at, values[self.events])

    def while_at_risk(self, values: Array) -> Array:
        """For each row, the sum of the values of the times at which it is at risk."""
        totals = self.times.add_up(np.append(values, 0.0))
        sums: Array = totals[self.last]
        return sums if self.before is None else sums - totals[self.before]
