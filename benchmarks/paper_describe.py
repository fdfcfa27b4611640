"""Table 1 of a million rows, against pandas and R on the pooled file.

    python benchmarks/paper_describe.py [--rows 100000 1000000]
    python benchmarks/paper_describe.py --audit

Each side has a process of its own. Its CPU time runs from the reading of the files to the last
test, and ours is that of four masked sites and the coordinator together. A trip is any request to
the sites, the set-up's too.

The audit plays a reader who runs the withholding rule on every table with the same groups' sizes,
and keeps those that give the same ranges. It counts the tables in which that finds a small cell.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

SITES = 4
NUMBERS = ["age", "bmi", "crp", "sbp", "stay", "score"]
CATEGORIES = ["sex", "smoker", "stage", "region"]
AUDITED = [(3, (30,)), (2, (20, 25)), (2, (6, 12)), (2, (10, 10, 12)), (3, (9, 12))]
"""Levels, and the sizes of the groups."""
IN_R = """
start <- proc.time()
d <- read.csv(commandArgs(TRUE)[1], na.strings = "", stringsAsFactors = TRUE)
figures <- function(v) c(sum(is.na(v)), mean(v, na.rm = TRUE), sd(v, na.rm = TRUE),
    quantile(v, 1:3 / 4, na.rm = TRUE))
p <- c(
    sapply(d[1:6], function(x) {
        lapply(c(split(x, d$arm), list(x)), figures)
        oneway.test(x ~ d$arm)$p.value
    }),
    sapply(d[7:10], function(x) chisq.test(table(x, d$arm))$p.value)
)
cat(sum((proc.time() - start)[1:2]), p)
"""


def write(folder, rows):
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.normal(62, 11, rows).round().astype(int),
            "bmi": random.lognormal(3.2, 0.2, rows).round(1),
            "crp": random.lognormal(1, 1.5, rows).round(2),
            "sbp": (random.normal(130, 18, rows) + 8 * (np.arange(rows) * SITES // rows)).round(),
            "stay": random.geometric(0.2, rows),
            "score": random.normal(size=rows),  # every digit, so no ties
            "sex": random.choice(["f", "m"], rows),
            "smoker": random.integers(2, size=rows),
            "stage": random.choice(["I", "II", "III", "IV"], rows),
            "region": random.choice([*"abcdefgh"], rows),
            "arm": random.choice(["control", "low", "high"], rows),
        }
    )
    for name in ("bmi", "crp", "stage"):
        frame.loc[random.random(rows) < 0.05, name] = None
    header, *lines = frame.to_csv(index=False).splitlines(keepends=True)
    (folder / "pooled.csv").write_text(header + "".join(lines))
    for site in range(SITES):
        own = lines[site * rows // SITES : (site + 1) * rows // SITES]
        (folder / f"site{site}.csv").write_text(header + "".join(own))


def ours(folder):
    import scipy.special  # noqa: F401

    import tersefed
    from tersefed_core.coordinator import run

    start = time.process_time()
    with patch.object(run, "Exchange", wraps=run.Exchange) as trips:
        job = {"task": {"kind": "describe", "by": "arm"}}
        result = tersefed.simulate(job, sorted(folder.glob("site*.csv")))
    assert result.status == "finished", result.message
    return start, result.table("group_tests")["p_value"], trips.call_count, result.bytes / SITES


def theirs(folder):
    import pandas as pd
    from scipy import stats

    start = time.process_time()
    frame = pd.read_csv(
        folder / "pooled.csv", dtype=dict.fromkeys([*CATEGORIES, "arm"], "category")
    )
    groups, p_values = frame.groupby("arm", observed=True), []
    for rows in (frame[NUMBERS], groups[NUMBERS]):
        rows.agg(["count", "mean", "std"]), rows.quantile([0.25, 0.5, 0.75])
    for name in NUMBERS:
        samples = (own.dropna().to_numpy() for _, own in groups[name])
        p_values.append(stats.f_oneway(*samples, equal_var=False).pvalue)
    for name in CATEGORIES:
        p_values.append(stats.chi2_contingency(groups[name].value_counts().unstack()).pvalue)
    return start, p_values, 0, 0


def measure(side, folder):
    return json.loads(subprocess.check_output([sys.executable, __file__, "--one", side, folder]))


def in_r(folder, p_values):
    if not shutil.which("Rscript"):
        return np.nan
    script = Path(folder, "table_one.R")
    script.write_text(IN_R)
    told = subprocess.check_output(["Rscript", script, Path(folder, "pooled.csv")])
    seconds, *own = map(float, told.split())
    np.testing.assert_allclose(p_values, own, rtol=1e-6)
    return seconds


def audit():
    from tersefed_core.tables.describe.withholding import withhold_cells

    print("| Levels | Groups' rows | Tables with a small cell | One is found |\n|--:|---|--:|--:|")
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
        print(f"| {levels} | {sizes} | {tables:,} | {sum(map(len, found)) / tables:.1%} |")


def compare(sizes):
    print("| Rows | CPU seconds | pandas | R | Peak MB | pandas | Trips | kB a site |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            # Apart, or each child would inherit this process's peak.
            subprocess.check_call([sys.executable, __file__, "--write", folder, str(rows)])
            (seconds, peak, trips, sent, p_values), other = (
                measure(side, folder) for side in ("ours", "theirs")
            )
            np.testing.assert_allclose(p_values, other[-1], rtol=1e-6)
            times = " | ".join(f"{own:.2f}" for own in (seconds, other[0], in_r(folder, p_values)))
            print(
                f"| {rows:,} | {times} | {peak:.0f} | {other[1]:.0f} | {trips} | {sent / 1e3:.0f} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--audit", action="store_true")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.audit:
        audit()
    elif options.write:
        write(Path(options.write[0]), int(options.write[1]))
    elif options.one:
        side, folder = options.one
        start, p_values, *cost = {"ours": ours, "theirs": theirs}[side](Path(folder))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps([time.process_time() - start, peak, *cost, list(p_values)]))
    else:
        compare(options.rows)


if __name__ == "__main__":
    main()
