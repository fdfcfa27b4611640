"""How much each site weighs in the model, where the job caps it."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tersefed_core.tasks.agreement import Problem, shares_by_rows


def capped(problem: Problem, rows: Mapping[str, int], max_share: float) -> Problem:
    """As if no site had more rows than give it `max_share`. Below 1/M, all weigh the same."""
    counts = np.array([*rows.values()], float)

    def largest_share(most: int) -> float:
        return most / float(np.minimum(counts, most).sum())

    candidates = range(min(rows.values()), max(rows.values()) + 1)
    most = candidates[max(bisect_right(candidates, max_share, key=largest_share) - 1, 0)]
    counted = {site: min(own, most) for site, own in rows.items()}
    return replace(problem, rows=counted, shares=shares_by_rows(counted))
