"""The area under the ROC curve over several sites, from groups of scores and never one row's."""

from collections.abc import Mapping, Sequence
from math import erf

import numpy as np

from tersefed_core.arrays import Array, Tensors

CLASSES = ("negatives", "positives")
MOST_GROUPS = 32
"""A site describes each class's scores by at most this many runs of neighbours."""
_POOLED_GROUPS = 512


def describe_scores(scores: Array, targets: Array, min_count: int) -> Tensors:
    """At a site: the groups of each class that reaches the floor, and its own ordered pairs."""
    negatives, positives = (np.sort(scores[targets == label]) for label in (0, 1))
    told = {
        name: _merge(_singles(own), min(MOST_GROUPS, len(own) // min_count)).astype(np.float32)
        for name, own in zip(CLASSES, (negatives, positives), strict=True)
        if len(own) >= min_count
    }
    if len(told) == len(CLASSES):
        below = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
        told["pairs"] = np.array([sum(places.sum() for places in below) / 2])
    return told


def check_scores(told: Mapping[str, Array]) -> None:
    """Raises ValueError unless `describe_scores` could have made it."""
    groups = [told[name] for name in CLASSES if name in told]
    shaped = all(
        own.ndim == 2 and len(own) == 3 and 0 < own.shape[1] <= MOST_GROUPS for own in groups
    )
    paired = "pairs" not in told or (len(groups) == 2 and told["pairs"].shape == (1,))
    if not (
        shaped and paired and all((own[0] >= 1).all() and (own[2] >= 0).all() for own in groups)
    ):
        raise ValueError("its groups of scores are misshapen")


def count_scored(told: Mapping[str, Array]) -> float:
    return sum(float(told[name][0].sum(dtype=float)) for name in CLASSES if name in told)


def auc(sites: Sequence[Mapping[str, Array]]) -> float | None:
    """Pairs of rows within a site are counted exactly, and those across sites from the groups."""
    classes = []
    for name in CLASSES:
        if not (own := [site[name].astype(float) for site in sites if name in site]):
            return None
        groups = np.concatenate(own, axis=1)
        classes.append(_merge(groups[:, np.argsort(groups[1], kind="stable")], _POOLED_GROUPS))
    pairs = _ordered_pairs(*classes)
    for site in (site for site in sites if "pairs" in site):
        pairs += site["pairs"][0] - _ordered_pairs(*(site[name].astype(float) for name in CLASSES))
    return float(np.clip(pairs / (classes[0][0].sum() * classes[1][0].sum()), 0, 1))


def _singles(scores: Array) -> Array:
    """Groups are three rows: their counts, their mean scores and their variances."""
    # The same order on a bounded scale, so that one extreme score cannot widen its whole group.
    return np.stack([np.ones_like(scores), np.tanh(scores / 4), np.zeros_like(scores)])


def _merge(groups: Array, most: int) -> Array:
    """Joins neighbours, in runs of nearly equal length."""
    counts, means, variances = groups
    if len(counts) <= most:
        return groups
    starts = np.arange(most) * len(counts) // most
    totals = np.add.reduceat(counts, starts)
    centres = np.add.reduceat(counts * means, starts) / totals
    offsets = means - np.repeat(centres, np.diff(starts, append=len(counts)))
    spreads = np.add.reduceat(counts * (variances + offsets**2), starts) / totals
    return np.stack([totals, centres, spreads])


def _ordered_pairs(negatives: Array, positives: Array) -> float:
    """How many positives outscore a negative, if each group's scores are normal."""
    gaps = positives[1][:, None] - negatives[1]
    gaps /= np.sqrt(2 * (positives[2][:, None] + negatives[2]) + 1e-18)
    chances, near = np.sign(gaps), np.abs(gaps) < 5
    chances[near] = list(map(erf, gaps[near]))
    return float(positives[0] @ (1 + chances) @ negatives[0]) / 2
