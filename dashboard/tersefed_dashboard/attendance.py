"""Who answered in which rounds, and how fast, in memory that does not grow with the rounds."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.coordinator.record import Record
from tersefed_dashboard.thinning import bucket_starts, bucket_width
from tersefed_proto.curves import ABSENT, LATE

STRIP_BUCKETS = 200
SLOW_FACTOR, SLOW_MARGIN = 2.0, 0.05
"""Slow is this many times the median site's seconds, and this many seconds more."""

# Ranks around the seconds of an answer, so that a bucket's maximum is the worst thing in it.
_UNASKED, _ABSENT, _LATE = -1.0, 1e6, 2e6


class Attendance:
    """Each site's slowest answer in each bucket of rounds, and its counts over all of them."""

    def __init__(self, sites: int, first: int) -> None:
        self._first = first
        self.width = 1
        self.rounds: Array = np.empty(0)
        """The first round of each bucket."""
        self._worst: Array = np.empty((0, sites), np.float32)
        self._counts = {name: np.zeros(sites, int) for name in ("answered", "late", "absent")}
        self._total, self._longest = np.zeros(sites), np.zeros(sites)

    def extend(self, rounds: Array, packed: Array) -> None:
        """`packed` is a curve's `sites`."""
        codes = packed.astype(np.float32)
        marks = {"answered": codes >= 0, "late": codes == LATE, "absent": codes == ABSENT}
        for name, mark in marks.items():
            self._counts[name] += mark.sum(axis=0, dtype=np.int32)
        seconds = np.fmax(codes, 0)
        self._total += seconds.sum(axis=0)
        self._longest = np.maximum(self._longest, seconds.max(axis=0))

        ranks = np.fmax(codes, _UNASKED)
        ranks[marks["absent"]], ranks[marks["late"]] = _ABSENT, _LATE
        rounds = np.concatenate([self.rounds, rounds])
        self.width = bucket_width(rounds[-1] - self._first + 1, STRIP_BUCKETS)
        starts = bucket_starts(rounds, self._first, self.width)
        self.rounds = rounds[starts]
        self._worst = np.maximum.reduceat(np.concatenate([self._worst, ranks]), starts)

    def summaries(self) -> list[Record]:
        """One for each site. Its strip has a letter for each bucket."""
        worst, answered = self._worst, self._counts["answered"]
        means = np.where(answered > 0, self._total / np.maximum(answered, 1), np.nan)
        seconds = np.where((worst > _UNASKED) & (worst < _ABSENT), worst, np.nan)
        cases = [worst == _LATE, worst == _ABSENT, _slow(seconds), worst > _UNASKED]
        letters = np.select(cases, list(b"lxsa"), ord(".")).astype(np.uint8)
        straggles = _slow(means[np.newaxis])[0]
        return [
            {name: int(counts[site]) for name, counts in self._counts.items()}
            | {
                "mean_seconds": float(means[site]),
                "longest_seconds": float(self._longest[site]) if answered[site] else None,
                "straggler": bool(straggles[site]),
                "strip": letters[:, site].tobytes().decode(),
            }
            for site in range(len(means))
        ]


def _slow(seconds: Array) -> Array:
    """Against each row's lower median, so that of two sites one can be slow. NaN is no answer."""
    middle = np.maximum(np.isfinite(seconds).sum(axis=1, keepdims=True) - 1, 0) // 2
    median = np.take_along_axis(np.sort(seconds, axis=1), middle, axis=1)
    slow: Array = seconds > np.maximum(SLOW_FACTOR * median, median + SLOW_MARGIN)
    return slow
