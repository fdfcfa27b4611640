"""The restricted likelihood of a linear model, as lme4's lmer has it (Bates and others, 2015).

Let v be the intercepts' variance over the residual one, and r = y − Xβ. A group whose weights sum
to W, and whose mean row of [X r] is m, has k = W/(1 + vW). Then

    G = [X r]ᵀ V⁻¹ [X r] = (the scatter within groups) + Σ k mmᵀ,   and dk/dv = −k².

With s² the square of the last pivot of G, which is the least rᵀV⁻¹r over β, and f = n − p,

    −2 log L = Σ log(1 + vW) + log det(XᵀV⁻¹X) + f (1 + log(2π s²/f)) − Σ log w.

So the sites send G and the first sum, each with two derivatives in v.
"""

from math import log, pi

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.inference.sums import from_triangle, symmetric, to_triangle
from tersefed_core.tables.mixed.criterion import Criterion
from tersefed_core.tables.mixed.groups import Groups
from tersefed_core.tables.mixed.search import Estimate

REML = "reml"
_CONFOUNDED = 1e-9


class Scatter:
    """A site's half. It passes over the rows once, and then over the groups for each variance."""

    def __init__(self, groups: Groups) -> None:
        self._places, rows = groups.places, groups.rows
        weights = rows.weigh(np.ones(len(rows)))
        targets = rows.targets - groups.scores(np.zeros(groups.places[-1] + 1))[0]
        self._weights = groups.add(weights)
        self._means = np.column_stack([groups.add_rows(weights), groups.add(weights * targets)])
        self._means /= self._weights[:, None]
        # A triangular root of the scatter, as the scatter itself would square the condition.
        self._within = np.zeros((0, self._means.shape[1]))
        for part, block in groups.blocks():
            centred = np.column_stack([block.dense(), targets[part]])
            centred -= self._means[groups.codes[part]]
            centred *= np.sqrt(weights[part])[:, None]
            self._within = np.asarray(np.linalg.qr(np.vstack([self._within, centred]), mode="r"))

    def answer(self, point: Array, basis: Array, variance: float, unit: float) -> Reply:
        mix = np.zeros((len(self._places) + 1, basis.shape[1] + 1))
        mix[:-1] = np.column_stack([basis, -point])[self._places]
        mix[-1, -1] = 1
        within, means = self._within @ mix, self._means @ mix
        k = self._weights / (1 + variance * self._weights)
        rate = unit * k
        return {
            "logs": [np.log1p(variance * self._weights).sum(), rate.sum(), -rate @ rate],
            "gram": to_triangle(within.T @ within + (means.T * k) @ means),
            "slope": to_triangle((means.T * (-k * rate)) @ means),
            "curvature": to_triangle((means.T * (2 * k * rate**2)) @ means),
        }


class Reml(Criterion):
    """The coordinator's half. The value lacks Σ log w, and its X is in the basis."""

    def _estimate(self, coefficients: Array, variance: float) -> Dialogue[Estimate]:
        size, names = len(coefficients), ("gram", "slope", "curvature")
        fields = dict.fromkeys(names, symmetric(size + 1)) | {"logs": Sum((3,))}
        sums = yield from self._ask(REML, fields, coefficients, variance)
        (gram, slope, curvature), logs = (from_triangle(sums[n]) for n in names), sums["logs"]
        try:
            root = np.linalg.cholesky(gram)
        except np.linalg.LinAlgError:
            return Estimate.out_of_reach(coefficients, variance)
        inverse, pivots = np.linalg.inv(root), root.diagonal() ** 2
        slope, curvature = inverse @ slope @ inverse.T, inverse @ curvature @ inverse.T
        freedom = sum(self.rows.values()) - size
        dispersion = pivots[-1] / freedom
        value = logs[0] + np.log(pivots[:-1]).sum() + freedom * (1 + log(2 * pi * dispersion))
        between = logs[1] + np.trace(slope[:-1, :-1])
        if not variance and between < _CONFOUNDED * logs[1]:
            raise InputError(
                "The model's terms tell every group from the others, so nothing is left for "
                "task.random_intercept. Remove it, or terms that are constant within groups."
            )
        first = between + freedom * slope[-1, -1]
        second = logs[2] + np.trace(curvature[:-1, :-1]) - np.square(slope[:-1, :-1]).sum()
        second += freedom * (curvature[-1, -1] - 2 * slope[-1] @ slope[-1] + slope[-1, -1] ** 2)
        # The coefficients are at their best for this v, so their rows have no gradient.
        hessian = np.zeros_like(gram)
        hessian[:-1, :-1], hessian[-1, -1] = gram[:-1, :-1] / dispersion, (second + first) / 2
        return Estimate(
            coefficients + root[-1, :-1] @ inverse[:-1, :-1],
            variance,
            float(value) / 2,
            np.append(np.zeros(size), first / 2),
            hessian,
            float(dispersion),
        )
