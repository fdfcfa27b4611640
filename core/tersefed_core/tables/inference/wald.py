"""The covariance from the Hessian at the optimum, its tests, and the terms that have no optimum."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.inference.estimability import Fault
from tersefed_core.tables.inference.likelihood import count_contrasts
from tersefed_core.tables.inference.newton import HELD_BY_THE_RIDGE, Fit

_SINGULAR, _NO_MEAT = 1e-11, 1e-13


def covariance_root(
    design: Design, fit: Fit, faults: Array, meat: Array | None = None
) -> tuple[Array, Array]:
    """R with RRᵀ the covariance in the data's own units, and the faults with separation among them.

    Both go by feature and intercept, and then by contrast. `meat` is in the fit's directions.
    """
    directions = np.split(fit.directions, count_contrasts(design.schema.outputs))
    endless = fit.ridge_shares > HELD_BY_THE_RIDGE
    loadings = np.stack([design.to_units(own[:, ~endless]) for own in directions], axis=1)
    bread = 1 / (1 - fit.ridge_shares[~endless])
    if meat is None:
        root = loadings * np.sqrt(bread)
    else:
        values, vectors = np.linalg.eigh(meat[np.ix_(~endless, ~endless)])
        values[values < _NO_MEAT * values.max(initial=0)] = 0  # as with few clusters
        root = (loadings * bread) @ (vectors * np.sqrt(values))
    separated = np.column_stack([_separated(design, own, endless) for own in directions])
    found = np.where(separated, Fault.SEPARATION, Fault.NONE)
    if not fit.settled:
        found[:] = Fault.NOT_RESOLVED
    return root, np.where(faults[:, None], faults[:, None], found).astype(np.uint8)


def joint_test(values: Array, root: Array, freedom: int | None) -> tuple[float, float]:
    """χ² = bᵀ(RRᵀ)⁻¹b, or with `freedom` F, and its p-value. NaN if RRᵀ is singular."""
    from scipy.special import chdtrc, fdtrc

    errors, size = np.linalg.norm(root, axis=1), len(values)
    if not (errors > 0).all() or root.shape[1] < size:
        return np.nan, np.nan
    vectors, lengths, _ = np.linalg.svd(root / errors[:, None], full_matrices=False)
    if lengths[-1] < _SINGULAR:
        return np.nan, np.nan
    square = float(np.square((values / errors) @ vectors / lengths).sum())
    if freedom is None:
        return square, float(chdtrc(size, square))
    return square / size, float(fdtrc(size, freedom, square / size))


def _separated(design: Design, directions: Array, endless: Array) -> Array:
    """The terms that have most of their variance from the endless directions."""

    def drifts(rows: Array) -> Array:
        return np.asarray(rows**2 @ endless > rows**2 @ ~endless)

    weights, offsets = directions[: design.width], np.multiply(*design.standardisation)
    features = drifts(weights)
    # Only those are uncentred, as another far from 0 would give an intercept a vast variance.
    return np.append(
        features, drifts(directions[design.width :] - offsets[features] @ weights[features])
    )


def wald_table(
    values: Array, errors: Array, freedom: int | None, ratio: str | None
) -> dict[str, Array]:
    """Tests and 95% intervals: by Student's t where the variance is estimated, or the normal."""
    from scipy.special import ndtr, ndtri, stdtr, stdtrit

    with np.errstate(all="ignore"):
        tail = -np.abs(values / errors)
        reach = errors * (ndtri(0.975) if freedom is None else stdtrit(freedom, 0.975))
        columns = {
            "coefficient": values,
            "standard_error": errors,
            "ci_low": values - reach,
            "ci_high": values + reach,
            "p_value": 2 * (ndtr(tail) if freedom is None else stdtr(freedom, tail)),
        }
        if ratio:
            columns[ratio] = np.exp(values + 0 * errors)
            columns[f"{ratio}_low"] = np.exp(columns["ci_low"])
            columns[f"{ratio}_high"] = np.exp(columns["ci_high"])
    return columns
