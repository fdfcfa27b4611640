"""Harrell's concordance, as counts of the pairs of rows that one site holds.

An event is compared with each row of its stratum that is at risk then, and has no event then.
"""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.survival.follow_up import FollowUp
from tersefed_core.tables.survival.risk_sets import RiskSets


def count_pairs(sets: RiskSets, rows: FollowUp, scores: Array, weights: Array) -> Array:
    """The weight of all pairs, and that of those in which the event has the higher score.

    A tie counts as half. `sets` must be on the site's own event times.
    """
    failing = sets.failing(weights)
    pairs = failing @ (sets.at_risk(weights) - failing)
    turns, later, firsts = 2 * sets.last + ~rows.events, weights, weights * rows.events
    ranks = np.unique(scores, return_inverse=True)[1]
    cells = rows.cells
    if sets.before is not None:  # an entry takes the row out of the earlier risk sets
        turns, later = np.append(turns, 2 * sets.before + 1), np.append(later, -later)
        firsts, ranks, cells = np.append(firsts, 0 * firsts), np.tile(ranks, 2), np.tile(cells, 2)
    met = turns < 2 * len(sets.times)
    turns, later, firsts, ranks, cells = (own[met] for own in (turns, later, firsts, ranks, cells))
    size = len(scores)
    # Later strata rank higher, and so never count as lower.
    lower, higher = (
        _inversions(turns, np.unique(cells * size + own, return_inverse=True)[1], firsts, later)
        for own in (ranks, size - 1 - ranks)
    )
    return np.array([pairs, (pairs + lower - higher) / 2])


def _inversions(turns: Array, ranks: Array, firsts: Array, later: Array) -> float:
    """Σ firstsᵢ·laterⱼ over the j with a later turn and a lower rank than i.

    A radix sort from the top bit meets each such pair once, at the bit in which they part.
    """
    size, total = int(ranks.max(initial=0)) + 1, 0.0
    order = np.argsort(turns * size + ranks)
    ranks, firsts, later = ranks[order].astype(np.int32), firsts[order], later[order]
    for bit in reversed(range((size - 1).bit_length())):
        high = ranks & 1 << bit > 0
        passed, leading = np.cumsum(later * ~high), firsts * high
        starts = np.flatnonzero(np.diff(ranks >> bit + 1, prepend=-1))
        ends = np.append(starts[1:], len(ranks)) - 1
        total += np.add.reduceat(leading, starts) @ passed[ends] - leading @ passed
        order = np.argsort(high, kind="stable")
        ranks, firsts, later = ranks[order], firsts[order], later[order]
    return float(total)
