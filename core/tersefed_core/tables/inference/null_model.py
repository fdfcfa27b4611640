"""What needs no coefficients: the model of one intercept, and the likelihood's constant."""

from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Reply, Sum, count
from tersefed_core.arrays import Array
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family


@dataclass(frozen=True)
class NullModel:
    intercept: float
    """A start for Newton's method."""
    loss: float
    """NaN where it has no closed form."""
    constant: float
    """The part of the log-likelihood that no coefficient changes. NaN if there is no likelihood."""
    mass: float
    """The total of the rows' weights, or of their counts if that is more."""


def null_fields(family: Family, sites: int) -> dict[str, Sum]:
    size = max(len(family.schema.labels), 3)
    return {"null": Sum((size,)), "constant": Sum((2,)), "fractions": count(most=sites)}


def tell_null(family: Family, rows: Rows) -> Reply:
    weights = rows.weigh(np.ones(len(rows)))
    offsets = family.shift(rows.roles.get("offset", np.zeros(len(rows))))
    sums, constant = family.null_sums(offsets, rows.targets, weights), 0.0
    if whole := family.has_likelihood(rows.targets):
        constant = family.constant(rows.targets, weights)
    mass = weights.sum() if family.bound else weights @ np.maximum(rows.targets, 1)
    null = np.pad(sums, (0, max(3 - len(sums), 0)))
    return {"null": null, "constant": np.array([constant, mass]), "fractions": not whole}


def read_null(family: Family, sums: dict[str, Array], has_offset: bool) -> NullModel:
    intercept, loss = family.null_fit(sums["null"])
    constant, mass = sums["constant"].tolist()
    loss = np.nan if has_offset and family.labelled else loss
    return NullModel(intercept, loss, np.nan if sums["fractions"] else constant, mass)
