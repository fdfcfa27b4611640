"""Each fold's sums of the features and the target, and of their squares. Both halves are here."""

from collections.abc import Collection
from dataclasses import dataclass
from math import log

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import whole
from tersefed_core.tables.validation.folds import NO_FOLD, Dealing

MOMENTS = "moments"
_UNWEIGHTED = "rows", "plain", "plain_squares"
_WEIGHTED = "weight", "target", "squares", "offset", "gap_squares", "exposure"
_ROUNDING = 1e-13
"""A variance under this share of the mean square is none."""


@dataclass(frozen=True)
class Moments:
    sums: dict[str, Array]
    """By name, and then by fold."""

    def total(self, name: str, left_out: int = NO_FOLD) -> Array:
        own = self.sums[name]
        total: Array = (own if left_out == NO_FOLD else np.delete(own, left_out, 0)).sum(axis=0)
        return total

    def mean(self, name: str, left_out: int = NO_FOLD) -> Array:
        return np.asarray(self.total(name, left_out) / self.total("weight", left_out))

    def deviations(self, left_out: int = NO_FOLD) -> Array:
        """Of the features."""
        return _deviation(self.mean("features", left_out), self.mean("feature_squares", left_out))

    def target_deviation(self, left_out: int = NO_FOLD) -> float:
        return float(_deviation(self.mean("target", left_out), self.mean("squares", left_out)))

    def gap_deviation(self, left_out: int = NO_FOLD) -> float:
        """Of the target less the offset."""
        gap = self.mean("target", left_out) - self.mean("offset", left_out)
        return float(_deviation(gap, self.mean("gap_squares", left_out)))

    def intercept(self, family: Family, left_out: int) -> float:
        """Of the model with no features. With an offset, a logistic model's is only near it."""
        mean, offset = (float(self.mean(name, left_out)) for name in ("target", "offset"))
        if family.quadratic:
            return mean - offset
        if family.labelled:
            return log(mean / (1 - mean)) - offset
        return log(mean / self.mean("exposure", left_out))

    def imbalance(self) -> float:
        """How far the folds' mean targets lie apart: χ² if the rows were dealt one by one."""
        rows, sums, squares = (self.sums[name] for name in _UNWEIGHTED)
        mean = sums.sum() / rows.sum()
        variance = float(_deviation(mean, squares.sum() / rows.sum())) ** 2
        return float(rows @ (sums / rows - mean) ** 2 / variance) if variance else 0.0


def pool_moments(
    dealing: Dealing, width: int, trainers: Collection[str], is_round: bool
) -> Dialogue[Moments]:
    fields = {name: Sum((dealing.folds,)) for name in (*_UNWEIGHTED, *_WEIGHTED)}
    fields |= dict.fromkeys(("features", "feature_squares"), Sum((dealing.folds, width)))
    query = Query(MOMENTS, fields, Document({"dealing": dealing.dump()}), is_round=is_round)
    return Moments((yield from whole(query, trainers)))


def tell_moments(family: Family, rows: Rows, folds: Array, count: int) -> Reply:
    y, ones = rows.targets.astype(float), np.ones(len(rows))
    offsets = family.shift(rows.roles.get("offset", 0 * ones))
    exposures = 0 * ones if family.quadratic or family.labelled else np.exp(offsets)
    weighted = map(rows.weigh, (ones, y, y**2, offsets, (y - offsets) ** 2, exposures))
    named = zip((*_UNWEIGHTED, *_WEIGHTED), (ones, y, y**2, *weighted), strict=True)
    reply: dict[str, Array] = {name: np.bincount(folds, own, count) for name, own in named}
    sums, start = np.zeros((2, rows.features.shape[1], count)), 0
    for block in rows.blocks:
        own, start = folds[start : start + len(block)], start + len(block)
        members = block.weigh(1.0 * (own == np.arange(count)[:, None]))
        sums += [block.pull_back(members), (block.features**2).T @ members.T]
    return reply | {"features": sums[0].T, "feature_squares": sums[1].T}


def _deviation(mean: Array, square: Array) -> Array:
    variance = square - mean**2
    return np.sqrt(np.where(variance > _ROUNDING * square, variance, 0))
