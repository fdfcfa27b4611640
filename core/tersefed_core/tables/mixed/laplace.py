"""Laplace's approximation to the likelihood, as lme4's glmer has it, with exact derivatives.

Write ℓk for the k-th derivative of a row's weighted loss at the score xβ + b, and Ak for its sum
over a group. The group's mode b solves b + v A1 = 0, and with D = 1 + v A2 it adds

    A0 + b²/2v + ½ log D

to minus the log-likelihood. In the parameters (β, v), whose last unit vector is e, a row's score
moves by z = (x − v Σ ℓ2 x / D, a / D), where a = b/v = −A1. With s = Σ ℓ2 z, t = Σ ℓ3 z and
D' = v t + A2 e, the group's gradient and Hessian are

    (Σ ℓ1 x, −a²/2) + D'/2D,
    Σ (ℓ2 + (v/2D)(ℓ4 − ℓ3 v A3/D)) zzᵀ + v ssᵀ − D'D'ᵀ/2D² + euᵀ + ueᵀ,

with u = (t − s v A3/D)/2D. They hold at v = 0 too. As z is centred before it is squared, a group
of a million rows loses no digits.
"""

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.tables.inference.sums import from_triangle, symmetric, to_triangle
from tersefed_core.tables.mixed.criterion import Criterion
from tersefed_core.tables.mixed.groups import Groups
from tersefed_core.tables.mixed.search import Estimate

LAPLACE = "laplace"
_MOST_STEPS = 200
_FOUND = 1e-7
"""Newton's step to a mode. What is left after one this short is rounding."""


def tell_laplace(groups: Groups, point: Array, basis: Array, v: float, unit: float) -> Reply:
    """A site's half."""
    rows, basis, scores = groups.rows, basis[groups.places], groups.scores(point)
    b, found = _modes(groups, scores, v)
    scores += b[groups.codes]
    loss, l1, l2, l3, l4 = _derivatives(groups, scores)
    m2, m3 = groups.add_rows(l2), groups.add_rows(l3)
    a2, a3 = m2[:, -1], m3[:, -1]
    d = 1 + v * a2
    a = (a2 * b - groups.add(l1)) / d  # b/v in a large group, and −A1 in a small one
    shrink, drift = v / d, unit * a / d

    s = np.column_stack([m2 @ basis / d[:, None], a2 * drift])
    moves = np.column_stack([-v * s[:, :-1], drift])
    t = a3[:, None] * moves
    t[:, :-1] += m3 @ basis
    u = (unit / (2 * d)) @ (t - (shrink * a3)[:, None] * s)
    log_d = shrink[:, None] * t
    log_d[:, -1] += unit * a2 / d

    pull = np.append(rows.pull_back(l1[None]), l1.sum()) @ basis
    # This is 0 at the exact modes, and takes out the first order of their error.
    pull -= (b + v * groups.add(l1)) @ s[:, :-1]
    gradient = np.append(pull, -unit * (a @ a) / 2) + log_d.sum(axis=0) / 2

    hessian = v * s.T @ s - log_d.T @ log_d / 2
    hessian[-1] += u
    hessian[:, -1] += u
    factors = l2 + shrink[groups.codes] / 2 * (l4 - l3 * (shrink * a3)[groups.codes])
    for part, block in groups.blocks():
        z = moves[groups.codes[part]]
        z[:, :-1] += block.dense() @ basis
        hessian += (z.T * factors[part]) @ z

    value = loss + (a @ b + np.log1p(v * a2).sum()) / 2
    return {"value": [value, not found], "gradient": gradient, "hessian": to_triangle(hessian)}


def _derivatives(groups: Groups, scores: Array) -> tuple[float, Array, Array, Array, Array]:
    """The total loss, and each row's ℓ1 to ℓ4: the target's cumulants, as the link is canonical."""
    rows, family = groups.rows, groups.family
    variances = family.variances(scores)[0, 0]
    l2 = l3 = l4 = rows.weigh(variances)
    if family.labelled:
        l3, l4 = -l2 * np.tanh(scores[0] / 2), l2 * (1 - 6 * variances)
    loss, l1 = family.loss(scores, rows.targets, rows.prior_weights)
    return loss, l1[0], l2, l3, l4


def _modes(groups: Groups, scores: Array, v: float) -> tuple[Array, bool]:
    """The roots of b + v A1, which rises, by Newton's steps that stay within their brackets."""
    rows, family, b = groups.rows, groups.family, np.zeros(len(groups))
    low, high = np.full_like(b, -np.inf), np.full_like(b, np.inf)
    last = np.full_like(b, np.inf)
    for _ in range(_MOST_STEPS):
        own = scores + b[groups.codes]
        slope = 1 + v * groups.add(rows.weigh(family.variances(own)[0, 0]))
        gap = b + v * groups.add(family.loss(own, rows.targets, rows.prior_weights)[1][0])
        step = np.clip(-gap / slope, -1 - abs(b), 1 + abs(b))
        if abs(step).max() < _FOUND:
            return b + step, True
        low, high = np.where(gap < 0, b, low), np.where(gap > 0, b, high)
        wild = (b + step < low) | (b + step > high) | (abs(step) > abs(last) * 0.9)
        wild &= np.isfinite(high - low) & (abs(step) >= _FOUND)
        step[wild] = (low[wild] + high[wild]) / 2 - b[wild]
        b, last = b + step, step
    return b, False


class Laplace(Criterion):
    """The coordinator's half. The value lacks the log-likelihood's constant."""

    def _estimate(self, coefficients: Array, variance: float) -> Dialogue[Estimate]:
        size = len(coefficients) + 1
        fields = {"value": Sum((2,)), "gradient": Sum((size,)), "hessian": symmetric(size)}
        sums = yield from self._ask(LAPLACE, fields, coefficients, variance)
        value, sites_without_modes = sums["value"].tolist()
        if round(sites_without_modes):
            return Estimate.out_of_reach(coefficients, variance)
        gradient, hessian = sums["gradient"], from_triangle(sums["hessian"])
        hessian[-1, -1] += gradient[-1]  # from v to t = log(v + c)
        return Estimate(coefficients, variance, value, gradient, hessian)
