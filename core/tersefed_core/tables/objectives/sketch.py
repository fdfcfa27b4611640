"""A site's Hessian, estimated from sums of rows so that no entry is a count of a few rows.

The Hessian of the total loss is Σ a_i a_iᵀ, with a_i = x_i √ℓ''(s_i). Each a_i gets a random sign
and is added into a group of at least `--min-count` rows. The products of different rows have mean
zero, so the groups' sums b_g give Σ b_g b_gᵀ, which is unbiased and keeps every collinearity.
"""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family

_MOST_GROUPS = 1 << 14


def count_groups(rows: int, min_count: int) -> int:
    return min(rows // max(min_count, 1), _MOST_GROUPS)


def sketched_hessian(
    rows: Rows, mix: Array, family: Family, scores: Array, min_count: int
) -> Array:
    """Of the total loss, in the weights and then the intercepts, of which `mix` applies here."""
    # The same rows always get the same signs and groups, so repeats cannot average them away.
    signs = 1.0 - 2.0 * np.random.default_rng(0).integers(2, size=scores.shape)
    roots, groups = family.root(scores, signs), count_groups(len(rows), min_count)
    if rows.prior_weights is not None:
        roots = roots * np.sqrt(rows.prior_weights)
    width, outputs = rows.features.shape[1], len(scores)
    sums = np.zeros((groups, width + len(mix), outputs))
    for output, root in enumerate(roots if groups else ()):
        own = rows.group_sums(root, groups)
        sums[:, :width, output], sums[:, width:, output] = own[:, :-1], own[:, -1:] * mix
    # A feature that too few rows have counts as one typical row's, whether any row has it or not.
    rare = np.append(rows.features.astype(bool).sum(axis=0) < min_count, np.zeros(len(mix), bool))
    sums[:, rare] = 0
    flat = sums.reshape(groups, len(rare) * outputs)
    hessian: Array = flat.T @ flat + np.diag(np.kron(rare, np.mean(roots**2, axis=1)))
    return hessian
