"""Fisher's exact test of a table of any size: the chance of a table that is no likelier.

With the margins fixed, a table's chance is in proportion to 1 / Π cell!. The cells are filled one
at a time. After each column, the part-filled tables that have the same future and the same weight
so far are merged.
"""

import numpy as np
from scipy.special import gammaln

from tersefed_core.arrays import Array

DRAWS, ROOM = 100_000, 4_000_000
_TIE = 1e-7
"""Tables whose chances differ by less are equally likely, as in R."""


def exact(table: Array, most: int = ROOM) -> float | None:
    """None if the part-filled tables would take over `most` numbers."""
    table = table.T if len(table) > table.shape[1] else table
    left = np.sort(table.sum(axis=1))[None, :]
    weights, copies = np.zeros(1), np.zeros(1)  # both as logarithms
    for total in np.sort(table.sum(axis=0))[:-1]:
        unplaced = np.full(len(left), total)
        for row in range(left.shape[1]):
            low = np.maximum(unplaced - left[:, row + 1 :].sum(axis=1), 0)
            choices = np.minimum(unplaced, left[:, row]) - low + 1
            if choices.sum() * left.shape[1] > most:
                return None
            parents, cells = branch(low, choices)
            left, unplaced, copies = left[parents], unplaced[parents] - cells, copies[parents]
            left[:, row] -= cells
            weights = weights[parents] - gammaln(cells + 1)
        left, weights, copies = _merged(np.sort(left, axis=1), weights, copies)
    weights = weights - gammaln(left + 1).sum(axis=1)
    chances = np.exp(weights + copies - (weights + copies).max())
    return min(float(chances[weights <= _weight(table) + _TIE].sum() / chances.sum()), 1.0)


def simulated(table: Array) -> float:
    """From random tables with the same margins. The seed is fixed, so that runs repeat."""
    random, weights = np.random.default_rng(0), np.zeros(DRAWS)
    table = table.T if len(table) > table.shape[1] else table
    left = np.repeat(table.sum(axis=1)[:, None], DRAWS, axis=1)
    for total in table.sum(axis=0):
        unplaced, later = np.full(DRAWS, total), left.sum(axis=0)
        for own in left:
            later -= own
            cells = random.hypergeometric(own, later, unplaced)
            own -= cells
            unplaced -= cells
            weights -= gammaln(cells + 1)
    return float((np.count_nonzero(weights <= _weight(table) + _TIE) + 1) / (DRAWS + 1))


def branch(low: Array, choices: Array) -> tuple[Array, Array]:
    """Each of so many whole numbers from each `low` up: whose it is, and the number."""
    parents = np.repeat(np.arange(len(low)), choices)
    return parents, np.arange(len(parents)) + (low - np.cumsum(choices) + choices)[parents]


def _weight(table: Array) -> float:
    return -float(gammaln(table + 1).sum())


def _merged(left: Array, weights: Array, copies: Array) -> tuple[Array, Array, Array]:
    keys = np.vstack([np.round(weights, 9), left.T])
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.append(True, np.diff(keys[:, order]).any(axis=0)))
    first = order[starts]
    return left[first], weights[first], np.logaddexp.reduceat(copies[order], starts)
