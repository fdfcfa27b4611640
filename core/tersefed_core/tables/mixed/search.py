"""Newton's method in the coefficients and the variance v ≥ 0, from the fit that has v = 0.

A group's own estimate has the variance v + c, where c is the noise of a typical group. In
t = log(v + c) the criterion of G equal groups is (G/2)(t + S exp(−t)): convex, and with a slope at
the boundary, so that a variance of zero is found exactly. Steps in t are those that minimise that
form, as Newton's own are slow from below and overshoot from above.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import copysign, exp, expm1, inf, log1p
from typing import Self

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array

_SETTLED = 1e-12
"""In squared standard errors, the longest last step."""
_SURE = 1e-5
"""A step this short needs no check by the value, whose last digits are rounding."""
_LONGEST, _SHORTEST = 3.0, 1e-6
_VAST = 1e13
_NEAR_ZERO = 0.05
_FLATTEST = 1e-14


@dataclass(frozen=True)
class Estimate:
    """Minus the log-likelihood at one point, with its derivatives: in a basis, and last in t."""

    coefficients: Array
    """In the basis, from the fit that has v = 0."""
    variance: float
    """v. In a linear model it is relative to the residual variance, which is then `dispersion`."""
    value: float
    gradient: Array
    hessian: Array
    dispersion: float = 1.0

    @classmethod
    def out_of_reach(cls, coefficients: Array, variance: float) -> Self:
        """Where 16 digits do not give the criterion."""
        size = len(coefficients) + 1
        return cls(coefficients, variance, inf, np.zeros(size), np.zeros((size, size)))

    def covariance_root(self) -> Array:
        """R, with RRᵀ the coefficients' covariance. A variance at its bound is taken as known."""
        size = len(self.coefficients)
        whitener = _whiten(self.hessian if self.variance else self.hessian[:size, :size])
        return np.asarray(np.linalg.qr(whitener[:size].T, mode="r")).T


Evaluate = Callable[[Array, float], Dialogue[Estimate]]


def minimise(
    evaluate: Evaluate, plain: Estimate, noise: float, start: float, rounds: int
) -> Dialogue[tuple[Estimate, bool]]:
    """The best estimate, and whether it is the optimum. `plain` is that at v = 0."""
    best, trial, length = None, (plain.coefficients, start), 1.0
    promise, restarted = inf, False
    for _ in range(rounds):
        found = yield from evaluate(*trial)
        if best is None or found.value <= best.value + (promise < _SURE):
            best, length = found, 1.0
        else:
            length /= 4
        if best.variance > _VAST * noise or best.value == inf or length < _SHORTEST:
            break
        step, promise = _step(best, noise)
        at_bound = _moved(best.variance, noise, step[-1]) == 0
        if promise < _SETTLED or (at_bound and best.variance < _NEAR_ZERO * noise):
            # The criterion can have a second minimum, at the bound or next to it.
            if plain.value <= best.value + _SETTLED and plain.gradient[-1] >= -_SETTLED:
                return plain, True
            if promise < _SETTLED and (restarted or best.value <= plain.value + _SURE):
                return best, bool(np.linalg.eigvalsh(best.hessian)[0] > 0)
            if plain.value < best.value:
                best, length, restarted = plain, 1.0, True
                step, promise = _step(best, noise)
        variance = _moved(best.variance, noise, length * step[-1]) or best.variance / 4
        trial = best.coefficients + length * step[:-1], variance
    return best or plain, False


def _step(at: Estimate, noise: float) -> tuple[Array, float]:
    """A step that keeps to the bound, and the squared length of Newton's in standard errors."""
    whitener = _whiten(at.hessian[:-1, :-1])
    gradient, cross = at.gradient[:-1] @ whitener, at.hessian[-1, :-1] @ whitener
    # Both are those of the profile, in which the coefficients follow t.
    slope, curvature = at.gradient[-1] - cross @ gradient, at.hessian[-1, -1] - cross @ cross
    move, promise = copysign(_LONGEST, -slope), inf
    if curvature > 0:
        promise = gradient @ gradient + slope**2 / curvature
        move = -log1p(np.clip(slope / curvature, expm1(-_LONGEST), expm1(_LONGEST)))
    move = max(move, -log1p(at.variance / noise) - _FLATTEST)
    return np.append(-whitener @ (gradient + cross * move), move), float(promise)


def _moved(variance: float, noise: float, move: float) -> float:
    return max(variance * exp(move) + noise * expm1(move), 0.0)


def _whiten(matrix: Array) -> Array:
    """W with WᵀAW = I. Far from the optimum A may have a negative curvature, whose sign is lost."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors / np.sqrt(np.maximum(abs(values), _FLATTEST)))
