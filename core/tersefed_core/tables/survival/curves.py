"""A Kaplan-Meier curve with Greenwood's band on the log scale, as R's survfit gives it."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.survival.follow_up import MOVES, Move, Tally

_Z = NormalDist().inv_cdf(0.975)
_NEAR = np.finfo(float).eps ** 0.5


def at_risk(tally: Tally, times: Array) -> Array:
    """Those who leave at each time or later, less those who enter then or later."""
    order = np.argsort(tally.times, kind="stable")
    changes = np.where(tally.series % MOVES == Move.ENTRY, -tally.rows, tally.rows)[order]
    later = np.append(np.cumsum(changes[::-1])[::-1], 0)
    return np.asarray(later[np.searchsorted(tally.times[order], times)])


@dataclass(frozen=True)
class Curve:
    """A row for each time at which anybody leaves."""

    time: Array
    at_risk: Array
    events: Array
    censored: Array
    survival: Array
    standard_error: Array
    ci_low: Array
    ci_high: Array

    @classmethod
    def of(cls, tally: Tally) -> Self:
        exits = tally[tally.series % MOVES != Move.ENTRY]
        times, places = np.unique(exits.times, return_inverse=True)
        events, censored = (
            np.bincount(places, exits.rows * (exits.series % MOVES == move)).astype(np.int64)
            for move in (Move.EVENT, Move.CENSORED)
        )
        held = at_risk(tally, times)
        with np.errstate(all="ignore"):
            survival = np.cumprod(1 - events / np.maximum(held, 1))
            error = np.sqrt(np.cumsum(np.where(events > 0, events / held / (held - events), 0)))
            error[np.isinf(error)] = np.nan
            band = survival * np.exp(-_Z * error), np.minimum(survival * np.exp(_Z * error), 1)
        return cls(times, held, events, censored, survival, survival * error, *band)

    def medians(self) -> list[float]:
        """Where the curve and the two edges of its band fall to a half."""
        return [_median(self.time, own) for own in (self.survival, self.ci_low, self.ci_high)]

    def thinned(self, most: int) -> "Curve":
        """At most about so many of its rows. Each counts all who left since the one before."""
        if len(self.time) <= most:
            return self
        marks = np.linspace(0, 1, most // 2)
        by_rank = (marks * (len(self.time) - 1)).astype(int)
        by_time = np.searchsorted(self.time, marks * self.time[-1]).clip(max=len(self.time) - 1)
        kept = np.union1d(by_rank, by_time)
        columns = {name: own[kept] for name, own in vars(self).items()}
        for name in ("events", "censored"):
            columns[name] = np.diff(np.cumsum(getattr(self, name))[kept], prepend=0)
        return Curve(**columns)


def _median(times: Array, curve: Array) -> float:
    """A curve that rests on a half has its median in the middle of that stretch."""
    if not len(below := np.flatnonzero(curve < 0.5 + _NEAR)):
        return np.nan
    first, lower = below[0], below[curve[below] < curve[below[0]]]
    rests = abs(curve[first] - 0.5) < _NEAR and len(lower)
    return float((times[first] + times[lower[0]]) / 2 if rests else times[first])
