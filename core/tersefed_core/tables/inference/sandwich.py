"""Robust and clustered errors: the covariance H⁻¹(Σ u_g u_gᵀ)H⁻¹, for the groups' scores u_g.

With DDᵀ = H⁻¹, the sites sum the meat M = Σ (Dᵀu_g)(Dᵀu_g)ᵀ, and the covariance is DMDᵀ. Columns
that nearly cancel then do so before the squaring. A group lies within one site, so M is a sum.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Reply, Sum, count
from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.inference.sums import from_triangle, symmetric, to_triangle
from tersefed_core.tables.settings import SITE

ONE_CLUSTER = (
    "Clustered errors need at least two clusters, and there is one. Name a column with more "
    'groups in task.cluster, or set task.errors = "robust" in its place.'
)
_FEW = 30


@dataclass(frozen=True)
class Sandwich:
    meat: Array
    """In the basis D, and with its correction for a small sample."""
    clusters: int | None
    notes: list[str]
    method: str
    """A sentence for a paper."""


def meat_fields(size: int) -> dict[str, Sum]:
    return {"meat": symmetric(size, (2.0**-150, 2.0**64)), "clusters": count()}


def tell_meat(blocks: Iterable[Array], clusters: Array | None, size: int) -> Reply:
    """At a site. The `blocks` hold Dᵀu for each row in turn, and `clusters` each row's code."""
    meat = np.zeros((size, size))
    if clusters is None:
        for scores in blocks:
            meat += scores.T @ scores
        return {"meat": to_triangle(meat), "clusters": 0}
    totals, start = np.zeros((size, clusters.max(initial=-1) + 1)), 0
    for scores in blocks:
        codes, start = clusters[start : start + len(scores)], start + len(scores)
        for total, column in zip(totals, scores.T, strict=True):
            np.add.at(total, codes, column)
    found = np.count_nonzero(np.bincount(clusters))
    return {"meat": to_triangle(totals @ totals.T), "clusters": found}


def read_meat(
    sums: Mapping[str, Array], cluster: str | None, rows: int, freedom: int | None
) -> Sandwich:
    """As R's sandwich::vcovCL by default: HC1 where a variance has `freedom`, and otherwise HC0."""
    meat, kind = from_triangle(sums["meat"]), "HC0" if freedom is None else "HC1"
    groups = int(sums["clusters"]) if cluster else rows
    if freedom is not None:
        meat *= (rows - bool(cluster)) / max(freedom, 1)
    if not cluster:
        return Sandwich(meat, None, [], f"Standard errors were robust (sandwich, {kind}).")
    by = "site" if cluster == SITE else f"'{cluster}'"
    notes = on_clusters(cluster, groups, " Consider task.random_intercept.")
    method = (
        f"Standard errors were clustered by {by} ({groups:,} clusters; sandwich, {kind}, with the "
        "factor G/(G − 1))."
    )
    return Sandwich(meat * groups / (groups - 1), groups, notes, method)


def on_clusters(cluster: str, groups: int, remedy: str = "") -> list[str]:
    """Notes for any model's clustered errors. `remedy` is what to do if the clusters are few."""
    if groups < 2:
        raise InputError(ONE_CLUSTER)
    within = (
        f"The {groups:,} clusters of '{cluster}' are taken to lie within sites: one value at two "
        "sites counts as two clusters. If a cluster has rows at several sites, the standard errors "
        "may be too small."
    )
    few = (
        f"There are only {groups} clusters. With fewer than {_FEW}, clustered standard errors tend "
        f"to be too small.{remedy}"
    )
    return [within] * (cluster != SITE) + [few] * (groups < _FEW)
