"""The lasso on a quadratic: the least ½xᵀAx + bᵀx + Σ λ_j |x_j|, for a positive definite A.

With the signs of x fixed the penalty is linear, and one linear system gives the answer. So this
searches the signs: an active-set method. From a near start it takes a solve or two,
however correlated the columns are, and its zeros are exact.
"""

import numpy as np

from tersefed_core.arrays import Array

_SLACK = 1 + 1e-11
"""A slope must pass its λ by more than rounding to bring a zero into play."""


def solve_lasso(a: Array, b: Array, penalties: Array, start: Array) -> Array:
    def objective(x: Array) -> float:
        return float(x @ (a @ x / 2 + b) + penalties @ abs(x))

    x, signs, free = start, np.sign(start), penalties == 0
    for _ in range(50 + 10 * len(x)):
        active, best = np.flatnonzero(free | (signs != 0)), np.zeros(len(x))
        best[active] = np.linalg.solve(a[active][:, active], -(b + penalties * signs)[active])
        crossed = ~free & (best * signs < 0)
        if not crossed.any():
            x, slopes = best, a @ best + b
            entering = (signs == 0) & ~free & (abs(slopes) > _SLACK * penalties)
            if not entering.any():
                break
            signs = np.where(entering, -np.sign(slopes), np.sign(x))
        elif (unwilling := crossed & (x == 0)).any():
            signs[unwilling] = 0
        elif objective(cut := np.where(crossed, 0, best)) < objective(x):
            x, signs = cut, np.sign(cut)
        else:
            # As far as the first coefficient that reaches zero.
            shares = np.full(len(x), np.inf)
            shares[crossed] = x[crossed] / (x - best)[crossed]
            x = np.where(shares == shares.min(), 0, x + shares.min() * (best - x))
            signs = np.sign(x)
    return x


def violations(point: Array, gradient: Array, penalties: Array) -> Array:
    """By how much each coefficient misses the optimality conditions.

    They are g_j + λ_j sign(x_j) = 0 where x_j is not 0, and |g_j| ≤ λ_j where it is.
    """
    at_zero = np.maximum(abs(gradient) - penalties, 0)
    return np.asarray(np.where(point == 0, at_zero, abs(gradient + penalties * np.sign(point))))
