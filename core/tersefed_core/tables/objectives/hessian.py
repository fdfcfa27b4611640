"""A site's exact Hessian, XᵀWX. It is a cross-tab of the rows, so it leaves only under masks."""

from itertools import combinations_with_replacement

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family

_BLOCK = 1 << 18
"""Values of X that are made dense at a time."""


def exact_hessian(rows: Rows, mix: Array, family: Family, scores: Array) -> Array:
    """Of the total loss, in the weights and then the intercepts, of which `mix` applies here.

    It is exact but for a direction that no step takes.
    """
    width, outputs = rows.features.shape[1], len(scores)
    products, length = np.zeros((width + 1, outputs, width + 1, outputs)), 1 + _BLOCK // (width + 1)
    for start in range(0, len(rows), length):
        block = rows[start : start + length]
        x = block.dense()
        variances = block.weigh(family.variances(scores[:, start : start + length]))
        for j, k in combinations_with_replacement(range(outputs), 2):
            # Between classes the weights are negative. A matrix times itself takes half the time.
            root = x * np.sqrt(abs(variances[j, k]))[:, None]
            products[:, j, :, k] += root.T @ root if j == k else -(root.T @ root)
            products[:, k, :, j] = products[:, j, :, k]
    if outputs > 1:
        # Raising every class's intercept alike changes nothing, and no gradient points that way.
        # Left flat, it would pass for an eigenvalue that only a much finer grid can show.
        products[-1, :, -1] += products[-1, :, -1].diagonal().min() / outputs
    places = np.minimum(np.arange(width + len(mix)), width)
    factors = np.append(np.ones(width), mix).repeat(outputs)
    hessian = products[places][:, :, places].reshape(len(factors), -1)
    return np.asarray(hessian * factors * factors[:, None])
