"""The log-rank test. Its sums add up over strata, and so over sites that are strata."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.survival.follow_up import MOVES, Move, Tally
from tersefed_core.tables.survival.risk_sets import EventTimes


def log_rank_sums(tally: Tally, groups: int) -> dict[str, Array]:
    """By group, the events that equal hazards would give, and the covariance of the excess."""
    (strata, group), moves = np.divmod(tally.cells, groups), tally.series % MOVES
    events = moves == Move.EVENT
    times = EventTimes(Tally.of(MOVES * strata[events], tally.times[events], tally.rows[events]))
    places = times.latest(strata, tally.times)
    changes = np.where(moves == Move.ENTRY, -tally.rows, tally.rows)
    binned = (times.bin(places[group == own], changes[group == own]) for own in range(groups))
    held = np.array([times.add_up(own, backwards=True) for own in binned])
    total, failing = held.sum(axis=0), times.counts
    shares = held / total
    spread = shares * (failing * (total - failing) / np.maximum(total - 1, 1))
    variance = np.diag(spread.sum(axis=1)) - spread @ shares.T
    return {"expected": shares @ failing, "variance": variance}


def log_rank_test(observed: Array, expected: Array, variance: Array) -> tuple[float, int, float]:
    """χ², its degrees of freedom and p. Groups that never meet in a risk set add none."""
    from scipy.special import chdtrc

    values, vectors = np.linalg.eigh(variance)
    kept = values > 1e-10 * max(values[-1], 1)
    if not kept.any():
        return np.nan, 0, np.nan
    statistic = float(((observed - expected) @ vectors[:, kept]) ** 2 @ (1 / values[kept]))
    return statistic, int(kept.sum()), float(chdtrc(kept.sum(), statistic))
