"""The objective of each fit, from the job's penalties, and the fits at one penalty."""

from collections.abc import Sequence
from math import isqrt, sqrt

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.validation.folds import NO_FOLD
from tersefed_core.tables.validation.newton import Fit, Goal, Objective, solve
from tersefed_core.tables.validation.oracle import Oracle

MOST_TERMS = 2000
"""In one Hessian."""
_KEPT = 1 << 25
"""The values of the Hessians that are held at once, one for each fold."""
_NARROW, _NARROW_IF_TALL, _TALL = 100, 400, 200
"""Up to so many terms, a Hessian has them all. A tall table has so many rows for each."""
_RIDGE = 1e-11
"""In a fold with no penalty. It decides what the rows leave open, and stops a separated term."""
_HELD_BY_THE_RIDGE = 1e3 * _RIDGE
_VIOLATION = 1e-10


class Models:
    def __init__(self, oracle: Oracle, settings: TableSettings) -> None:
        self.oracle, self._settings, size = oracle, settings, oracle.design.size
        self.folds = [*range(oracle.dealing.folds)] if oracle.dealing.folds > 1 else []
        self.rows = int(oracle.moments.total("rows"))
        self.tall = self.rows >= _TALL * size and not oracle.family.quadratic
        """Whether the Hessian of all rows is near enough to a fold's to serve for it."""
        self.wide = size > (_NARROW_IF_TALL if self.rows >= _TALL * size else _NARROW)
        self.most_terms = min(MOST_TERMS, isqrt(_KEPT // (1 + len(self.folds) * (not self.tall))))
        self._deviations = {f: oracle.moments.deviations(f) for f in (NO_FOLD, *self.folds)}
        self._free = {fold: self._free_places(fold) for fold in self._deviations}

    def share(self, fold: int) -> float:
        """Of all rows' weight, that outside the fold."""
        return float(
            self.oracle.moments.total("weight", fold) / self.oracle.moments.total("weight")
        )

    def l2_for(self, l1: float, fold: int = NO_FOLD) -> float:
        """As in glmnet, a linear model's is divided by the target's deviation, to have no unit."""
        oracle, ratio = self.oracle, self._settings.l1_ratio
        if ratio is None:
            return oracle.design.schema.l2
        spread = oracle.moments.gap_deviation(fold) if oracle.family.quadratic else 1.0
        return l1 * (1 - ratio) / ratio / ((spread or 1.0) * oracle.design.schema.target.scale)

    def lasso(self, fold: int, l1: float) -> Objective:
        """mean loss + l1‖w‖₁ + (l2/2)‖w‖², on features that the fit's own rows standardise."""
        share, design = self.share(fold), self.oracle.design
        scales = self._column(np.where(self._deviations[fold] > 0, self._deviations[fold], 1))
        penalties = share * l1 / design.schema.target.scale * scales
        ridge = share * self.l2_for(l1, fold) * scales**2
        return Objective(fold, penalties, ridge, self._free[fold], self.most_terms, self.wide)

    def plain(self, fold: int) -> Objective:
        """The job's own, where it has no l1."""
        moments, design = self.oracle.moments, self.oracle.design
        l2 = design.schema.l2 * float(moments.total("rows", fold) / moments.total("weight"))
        ridge = self._column(np.full(design.width, l2))
        if fold != NO_FOLD:
            sizes = self._column(self._deviations[NO_FOLD] ** 2).clip(min=1)
            ridge = np.maximum(ridge, _RIDGE * self.oracle.unit * sizes)
        return Objective(fold, 0 * ridge, ridge, self._free[fold], design.size)

    def largest_penalty(self, gradient: Array) -> float:
        """The least l1 that keeps every weight at 0, from the gradient there."""
        deviations, design = self._deviations[NO_FOLD], self.oracle.design
        slopes = abs(gradient[: design.width, 0])[deviations > 0] / deviations[deviations > 0]
        return float(slopes.max(initial=0)) * design.schema.target.scale

    def without_features(self, fold: int) -> Array:
        oracle = self.oracle
        point = np.zeros((oracle.design.size, 1))
        point[oracle.design.width :] = oracle.moments.intercept(oracle.family, fold)
        return point

    def finish(
        self, objectives: Sequence[Objective], starts: Sequence[Array]
    ) -> Dialogue[list[Fit]]:
        """Exact fits. That to all rows is confirmed by the optimality conditions."""
        fits = [
            Fit(own, own.confine(start), exported=own.left_out == NO_FOLD)
            for own, start in zip(objectives, starts, strict=True)
        ]
        unit, largest = self.oracle.unit, float(self._deviations[NO_FOLD].max(initial=1))
        goal = Goal(1e-10 * unit, True, 1e-5 * unit, _VIOLATION * max(unit, sqrt(unit)) * largest)
        yield from solve(self.oracle, fits, goal, self._close)
        return fits

    def _close(self, fit: Fit) -> None:
        """Looks whether an unpenalised fit's rows leave anything open, and frees its Hessian."""
        design, free = self.oracle.design, fit.objective.free
        if not (design.schema.l2 or self._settings.l1):
            places = np.isin(np.arange(design.size), free).repeat(design.schema.outputs)
            values = np.linalg.eigvalsh(fit.hessian.matrix[places][:, places])
            # Of many classes, one's weights are redundant.
            redundant = np.count_nonzero(free < design.width) * (design.schema.outputs > 1)
            fit.is_open = bool((values < _HELD_BY_THE_RIDGE * self.oracle.unit).sum() > redundant)
        fit.is_open |= len(free) + len(self.oracle.absent(fit.objective.left_out)) < len(
            self._free[NO_FOLD]
        )
        fit.forget()

    def _free_places(self, fold: int) -> Array:
        design = self.oracle.design
        intercepts = np.setdiff1d(np.arange(design.width, design.size), self.oracle.absent(fold))
        return np.append(np.flatnonzero(self._deviations[fold]), intercepts).astype(int)

    def _column(self, of_features: Array) -> Array:
        return np.pad(of_features, (0, self.oracle.design.intercepts))[:, None]
