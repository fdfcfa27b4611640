"""Natural cubic splines and orthogonal polynomials, with the columns that R's ns and poly give."""

from collections.abc import Sequence

import numpy as np

from tersefed_core.arrays import Array

_ORDER = 4
_DISTINCT = 1e-11
"""A power that the lower ones explain to this share of its square is lost in rounding."""


def natural_spline(x: Array, knots: Sequence[float]) -> Array:
    """The first and the last knot are the boundary, beyond which it is linear.

    Of the cubic B-splines but the first, it takes the sums whose second derivative is 0 at both
    ends. Two Householder reflections choose among those, as in R.
    """
    from scipy.interpolate import BSpline

    ends = np.array([knots[0], knots[-1]])
    padded = np.sort(np.append(knots, np.tile(ends, _ORDER - 1)))
    weights = np.eye(len(padded) - _ORDER)[:, 1:]
    for end in ends:
        curvature = BSpline(padded, weights, _ORDER - 1)(end, 2)
        normal = curvature / np.linalg.norm(curvature) * (-1 if curvature[0] < 0 else 1)
        normal[0] += 1
        weights = (weights - np.outer(weights @ normal, normal / normal[0]))[:, 1:]
    spline, within = BSpline(padded, weights, _ORDER - 1), np.clip(x, *ends)
    values: Array = spline(within)
    beyond = np.flatnonzero(x != within)
    values[beyond] += spline(within[beyond], 1) * (x - within)[beyond, None]
    return values


def recurrence(powers: Array) -> tuple[Array, Array] | None:
    """The centres a and norms b of `orthogonal`, from Σx⁰ … Σx²ᵈ (Golub and Welsch, 1969).

    None if the numbers have too few different values for degree d.
    """
    degrees = np.arange(len(powers) // 2 + 1)
    hankel = powers[degrees[:, None] + degrees]
    try:
        factor = np.linalg.cholesky(hankel)
    except np.linalg.LinAlgError:
        return None
    lengths = factor.diagonal()
    if (lengths**2 < _DISTINCT * hankel.diagonal()).any():
        return None
    centres = np.diff(factor.diagonal(-1) / lengths[:-1], prepend=0)
    return centres, lengths / np.append(1, lengths[:-1])


def orthogonal(x: Array, centres: Sequence[float], norms: Sequence[float]) -> Array:
    """p₁ … p_d, where p₀ = 1/b₀ and b_{k+1} p_{k+1} = (x − a_k) p_k − b_k p_{k−1}."""
    p = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for k, centre in enumerate(centres):
        p.append(((x - centre) * p[-1] - norms[k] * p[-2]) / norms[k + 1])
    return np.column_stack(p[2:])
