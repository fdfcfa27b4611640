"""What the floor costs, and what it lets through.

    python benchmarks/floors.py clock [--studies 40]
    python benchmarks/floors.py cells

`clock` measures what a coarse clock costs in accuracy. `cells` plays a reader of Table 1 who runs
the withholding rule on every table with the same groups' sizes, and keeps those that give the same
ranges. It counts the tables in which that finds a small cell.
"""

import argparse
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd

from tables import heading, show
from tersefed import DataWarning, simulate
from tersefed_core.tables.describe.withholding import withhold_cells

SITES = 4
AUDITED = [(3, (30,)), (2, (20, 25)), (2, (6, 12)), (2, (10, 10, 12)), (3, (9, 12))]
"""Levels, and the sizes of the groups."""


def study(rows, seed):
    """The sites' frames. About 70% have the event."""
    random = np.random.default_rng(seed)
    arm, frailty = random.integers(2, size=rows), random.normal(0, 0.7, rows)
    event, end = (
        random.exponential(700 * np.exp(0.4 * arm + frailty)),
        random.uniform(200, 3000, rows),
    )
    columns = {"arm": arm, "time": np.ceil(np.minimum(event, end)), "status": (event <= end) * 1}
    return [pd.DataFrame(columns)[site::SITES] for site in range(SITES)]


def clock(studies):
    """The same studies with exact times and with clock = "auto". Gaps are in standard errors."""
    heading("Rows", "Hazard ratio: mean gap", "RMS gap", "Curve at its ticks: mean gap", "RMS gap")
    for rows in (200, 1000, 10_000):
        gaps = []
        for seed in range(studies):
            files, both = study(rows, seed), []
            for keys in ({}, {"clock": "auto"}):
                task = {"time": "time", "event": "status"} | keys
                cox = simulate({"task": task | {"kind": "cox", "features": ["arm"]}}, files)
                curve = simulate({"task": task | {"kind": "kaplan-meier"}}, files)
                both.append((cox.coefficient_table(), curve.table("survival")))
            (exact, steps), (coarse, ticks) = both
            at = np.searchsorted(steps["time"], ticks["time"], "right") - 1
            curve = (ticks["survival"] - steps["survival"][at]) / steps["standard_error"][at]
            effect = (coarse["coefficient"] - exact["coefficient"]) / exact["standard_error"]
            gaps.append([effect[0], effect[0] ** 2, np.nanmean(curve), np.nanmean(curve**2)])
        means = np.mean(gaps, axis=0) ** [1, 0.5, 1, 0.5]
        show(f"{rows:,}", *(f"{own:.2f}" for own in means))


def cells():
    heading("Levels", "Groups' rows", "Tables with a small cell", "One is found")
    for levels, sizes in AUDITED:
        columns = (
            [own for own in product(range(n + 1), repeat=levels) if sum(own) == n] for n in sizes
        )
        alike = defaultdict(list)
        for table in (np.transpose(own) for own in product(*columns)):
            *named, other = table.sum(axis=1)
            if min(named) < 5 or not other or not ((table > 0) & (table < 5)).any():
                continue
            if ranges := withhold_cells(table, 5, np.zeros(levels, bool)):
                alike[ranges.low.tobytes(), ranges.high.tobytes()].append(table)
        sets = [np.array(own) for own in alike.values()]
        found = [
            own for own in sets if ((own == own[0]).all(0) & (own[0] > 0) & (own[0] < 5)).any()
        ]
        tables = sum(map(len, sets))
        show(levels, sizes, f"{tables:,}", f"{sum(map(len, found)) / tables:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["clock", "cells"])
    parser.add_argument("--studies", type=int, default=40)
    options = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    if options.what == "clock":
        clock(options.studies)
    else:
        cells()
