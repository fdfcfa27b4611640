"""The area under the ROC curve over several sites, from summed counts. Both halves are here.

All sites count each class's scores in the same bins, which are too wide to give a row's score. That
orders the pairs of rows in different bins. Each site adds what the bins miss of its own pairs.
Where that leaves much open, one more number follows: the pairs across sites within a bin, taking
the other row to lie anywhere in it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isqrt, sqrt

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum, count
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError

BINS, WITHIN_BINS = "bins", "within bins"
SCORE_SUMS = ("scores", "squared_scores")
_MOST_BINS = 128
_CLOSE_ENOUGH = 4e-4
_WIDTH = 2.5
"""The bins are equally likely under a heavy-tailed law, of about the scores' own spread."""

Scored = Mapping[str, tuple[Array, Array]]
"""By part, the scores and the targets."""
Grid = tuple[int, float, float]
"""The number of bins, their centre and their spread."""


@dataclass(frozen=True)
class Ranking:
    area: float
    counts: Array
    """By class, and then by bin from the lowest scores up."""
    scores: Array
    """In the middle of each bin."""


def sum_scores(scores: Array) -> dict[str, float]:
    """On a scale that one extreme score cannot stretch."""
    tamed = np.arcsinh(scores[0])
    return dict(zip(SCORE_SUMS, (float(tamed.sum()), float(tamed @ tamed)), strict=True))


def pooled_ranking(
    sums: Mapping[str, Mapping[str, float]], floor: int, point: Vector
) -> Dialogue[dict[str, Ranking]]:
    """By part. Each has the `rows` and the SCORE_SUMS of all sites."""
    if not sums:
        return {}
    grids = {part: grid_for(own, floor) for part, own in sums.items()}
    rows = max(own["rows"] for own in sums.values())
    fields = {part: count((2, grid[0]), rows) for part, grid in grids.items()}
    pairs = Sum((len(grids),), (2.0**-10, rows**2))
    first = yield Query(BINS, fields | {"pairs": pairs}, Document(grids), point)
    counts = {part: first.sums[part] for part in grids}
    found = first.sums["pairs"] + [_binned_pairs(own) for own in counts.values()]
    if len(first.sites) > 1 and max(map(_likely_error, counts.values())) > _CLOSE_ENOUGH:
        told = {part: own.astype(np.min_scalar_type(int(rows))) for part, own in counts.items()}
        second = yield Query(WITHIN_BINS, {"pairs": pairs}, Document(grids, told), point)
        found += second.sums["pairs"] if second.sites == first.sites else 0
    return {
        part: Ranking(float(np.clip(ordered / total, 0, 1)), own, _middles(*grids[part]))
        for (part, own), ordered in zip(counts.items(), found, strict=True)
        if (total := own.sum(axis=1).prod())
    }


def tell_bins(parts: Scored, given: Document) -> Reply:
    reply, pairs = {}, []
    for part, grid in given.fields.items():
        scores, targets = parts[part]
        reply[part] = counts = _bin(scores, targets, *grid)[0]
        pairs.append(ordered_pairs(scores, targets) - _binned_pairs(counts))
    return reply | {"pairs": np.array(pairs)}


def tell_within_bins(parts: Scored, given: Document) -> Reply:
    pairs = []
    for part, grid in given.fields.items():
        scores, targets = parts[part]
        counts, bins, offsets = _bin(scores, targets, *grid)
        opposite = (given.arrays[part] - counts)[1 - targets, bins]
        pairs.append((2 * targets - 1) * offsets @ opposite)
    return {"pairs": np.array(pairs)}


def ordered_pairs(scores: Array, targets: Array) -> float:
    """How often a positive row outscores a negative one. A tie counts half."""
    negatives, positives = (np.sort(scores[0, targets == label]) for label in (0, 1))
    below = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    return float(sum(places.sum() for places in below) / 2)


def grid_for(sums: Mapping[str, float], floor: int) -> Grid:
    """From the `rows` and the SCORE_SUMS. A bin has `floor` rows in the mean."""
    rows = int(sums["rows"])
    mean, square = (sums[name] / rows for name in SCORE_SUMS)
    spread = sqrt(max(square - mean**2, 0)) or 1.0
    bins = max(min(rows // max(floor, 1), 2 * isqrt(rows), _MOST_BINS), 1)
    return bins, float(f"{mean:.6g}"), float(f"{spread:.2g}")


def place_scores(scores: Array, size: int, centre: float, spread: float) -> tuple[Array, Array]:
    """Each row's bin, and how far above that bin's middle the row lies."""
    if not 0 < size <= _MOST_BINS:
        raise PacketError("it asks for the scores in too many bins")
    gaps = np.arcsinh(scores[0]) - centre
    places = size * (1 + gaps / np.sqrt(_WIDTH * spread**2 + gaps**2)) / 2
    bins = np.clip(places.astype(int), 0, size - 1)
    return bins, places - bins - 0.5


def _middles(size: int, centre: float, spread: float) -> Array:
    shares = (2 * np.arange(size) + 1) / size - 1
    return np.asarray(np.sinh(centre + spread * shares * np.sqrt(_WIDTH / (1 - shares**2))))


def _bin(
    scores: Array, targets: Array, size: int, centre: float, spread: float
) -> tuple[Array, Array, Array]:
    """Each class's counts, and then what `place_scores` gives."""
    bins, offsets = place_scores(scores, size, centre, spread)
    counts = np.bincount(targets * size + bins, minlength=2 * size).reshape(2, size)
    return counts, bins, offsets


def _binned_pairs(counts: Array) -> float:
    negatives, positives = counts
    return float(positives @ (np.cumsum(negatives) - negatives / 2))


def _likely_error(counts: Array) -> float:
    """If the rows of each bin are in a random order, by the variance of Mann and Whitney's U."""
    variance = counts.prod(axis=0) @ (counts.sum(axis=0) + 1) / 12
    return float(sqrt(variance) / max(counts.sum(axis=1).prod(), 1))
