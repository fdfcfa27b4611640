"""Which terms the rows can tell apart.

A direction v of the coefficients is undetermined if Xv = 0 at every site. Each site decides that on
its own rows and not on XᵀX, which would square their condition, and with every row at one size, so
that a far one hides nothing. A term that any site determines is determined. For the others, the
sites add up their projections onto what they do determine: the sum is 0 only along the v sought.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.inference.sums import (
    SiteRows,
    from_triangle,
    symmetric,
    to_triangle,
    whole,
)

DETERMINED, PROJECTION = "determined", "projection"
_ROUNDING = 1e-12
"""Columns that agree to this share of their size are collinear. Files keep about 15 digits."""
_NOISE = 1e-15
_FEW = 16
_LEAST_PART, _SURE_PART = 1e-11, 1e-7
"""A smaller part in a direction of length 1 is rounding. How small depends on the others' gap."""


class Fault(IntEnum):
    """Why a term cannot be estimated. Model files hold these numbers."""

    NONE = 0
    NEVER_VARIES = 1
    COLLINEAR = 2
    SEPARATION = 3
    CONFOUNDED_WITH_SITE = 4
    NOT_RESOLVED = 5

    @property
    def note(self) -> str:
        return self.name.lower().replace("_", " ") if self else ""


@dataclass(frozen=True)
class Estimability:
    faults: Array
    """Of each feature and intercept."""
    null: Array
    """The undetermined directions, as columns."""
    doubtful: list[int] = field(default_factory=list)
    """Features that no site's rows determine, where it was not asked whether all together do."""


def determined_fields(design: Design, sites: int) -> dict[str, Sum]:
    return {"sites": count((design.size,), sites)}


def assess(
    design: Design, trainers: Collection[str], sums: Mapping[str, Array] | None = None
) -> Dialogue[Estimability]:
    """The coordinator's half. `sums` has the `determined_fields`, if a query has brought them."""
    faults, width = np.zeros(design.size, np.uint8), design.width
    if sums is None:
        query = Query(DETERMINED, determined_fields(design, len(trainers)))
        sums = yield from whole(query, trainers)
    undetermined = sums["sites"] == 0
    suspects = np.setdiff1d(np.flatnonzero(undetermined[:width]), design.references)
    if not len(suspects):
        return Estimability(faults, np.zeros((design.size, 0)))
    # A penalty settles them anyway, and the projection would cost as much as the fit.
    if design.schema.l2 and design.intercepts == 1 and len(suspects) > max(_FEW, width / 2):
        return Estimability(faults, np.zeros((design.size, 0)), suspects.tolist())
    places = np.append(suspects, np.arange(width, design.size))
    given = Document({"features": suspects.tolist()})
    triangle = symmetric(len(places), (2.0**-53, len(trainers)))
    sums = yield from whole(Query(PROJECTION, {"sum": triangle}, given), trainers)
    projections = from_triangle(sums["sum"])
    values, vectors = np.linalg.eigh(projections)
    null = np.zeros((design.size, np.count_nonzero(values < _ROUNDING * len(trainers))))
    null[places] = vectors[:, : null.shape[1]]
    least = min(_LEAST_PART / values[null.shape[1] :].min(initial=1), _SURE_PART)
    faults[undetermined & _involved(design, null, least)] = Fault.CONFOUNDED_WITH_SITE
    everywhere = _with_equal_intercepts(null, width)
    faults[undetermined & _involved(design, everywhere, least)] = Fault.COLLINEAR
    faults[places[projections.diagonal() < _ROUNDING]] = Fault.NEVER_VARIES
    return Estimability(faults, null)


def tell_determined(site: SiteRows) -> Reply:
    determined = np.zeros(site.design.size)
    features = np.setdiff1d(np.arange(site.design.width), site.design.references)
    if len(site.rows):
        values, vectors, _ = _decompose(site, features)
        # A term's variance, in its parts from the flat directions and from the others.
        parts, flat = (vectors / np.maximum(values, _NOISE)) ** 2, values < _ROUNDING
        determined[np.append(features, site.places[-1])] = parts @ flat < 100 * (parts @ ~flat)
    return {"sites": determined}


def tell_projection(site: SiteRows, given: Document) -> Reply:
    features = np.array(given.fields["features"], int)
    size = len(features) + site.design.intercepts
    projection = np.zeros((size, size))
    if len(site.rows):
        values, vectors, lengths = _decompose(site, features)
        null = vectors[:, values < _ROUNDING] / lengths[:, None]
        null[-1] += site.offsets[features] @ null[:-1]
        basis = np.linalg.qr(null, mode="complete")[0][:, null.shape[1] :]
        own = np.append(np.arange(len(features)), size - site.design.size + site.places[-1])
        projection[np.ix_(own, own)] = basis @ basis.T
    return {"sum": to_triangle(projection)}


def _decompose(site: SiteRows, features: Array) -> tuple[Array, Array, Array]:
    """The singular values and vectors of some uncentred features and the intercept.

    Each column is divided by its length first, and those are returned too. A file's numbers are
    rounded in proportion to their own size, and not to their distance from the mean.
    """
    rows, groups = site.rows, max(len(features) + 8, 256)
    if len(rows) <= 3 * groups:
        mixed = rows.dense() / site.sizes[:, None]
    else:
        # Random sums of the rows have the rows' own linear relations, and almost surely no other.
        draws = np.random.default_rng(0).standard_normal
        mixed = np.vstack(
            [rows.group_sums(draws(len(rows)) / site.sizes, groups + n) for n in range(3)]
        )
    mixed = mixed[:, np.append(features, -1)]
    centred = np.linalg.norm(mixed, axis=0)
    mixed[:, :-1] += mixed[:, -1:] * site.offsets[features]
    # Where a column is 0 at this site, uncentring leaves only the rounding of the centred one.
    lengths = np.maximum(np.linalg.norm(mixed, axis=0), centred)
    lengths[lengths == 0] = 1
    _, values, vectors = np.linalg.svd(np.linalg.qr(mixed / lengths, mode="r"))
    return np.pad(values, (0, len(vectors) - len(values))), vectors.T, lengths


def _involved(design: Design, null: Array, least: float) -> Array:
    """The terms that these directions change, where an intercept is that of uncentred features."""
    weights, offsets = null[: design.width], np.multiply(*design.standardisation)
    moved = np.linalg.norm(weights, axis=1) > least
    shifts = np.linalg.norm(null[design.width :] - offsets[moved] @ weights[moved], axis=1)
    return np.append(moved, shifts > least * (1 + abs(offsets[moved]).sum()))


def _with_equal_intercepts(null: Array, width: int) -> Array:
    """The directions that would be undetermined with one intercept for all sites too."""
    gaps = null[width:] - null[width:].mean(axis=0)
    values, vectors = np.linalg.eigh(gaps.T @ gaps)
    return np.asarray(null @ vectors[:, values < _ROUNDING])
