"""Linear, logistic and Poisson models on a million rows, against statsmodels on the pooled file.

    python benchmarks/paper_glm.py [--rows 100000 1000000] [--only poisson]

Each fit has a process of its own. Its CPU time runs from the reading of the files to the standard
errors, and ours is that of four masked sites and the coordinator together. A trip is any request
to the sites, the set-up's and the reports' too.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

SITES = 4
FEATURES = [*(f"x{n}" for n in range(10)), "region", "ward"]
MODELS = {
    "linear": {"kind": "linear", "target": "score"},
    "logistic": {"kind": "logistic", "target": "event"},
    "poisson": {"kind": "poisson", "target": "visits", "offset": "exposure"},
    "weighted, robust": {"kind": "linear", "target": "score", "weights": "w", "errors": "robust"},
    "clustered": {"kind": "logistic", "target": "event", "cluster": "family"},
}


def write(folder, rows):
    random = np.random.default_rng(0)
    x = (random.normal(size=(rows, 10)) + random.normal(size=(rows, 1))).round(3)
    region, ward = random.integers(5, size=rows), random.integers(6, size=rows)
    risk, exposure = x @ np.linspace(-0.3, 0.3, 10) + region / 5 - ward / 9, random.random(rows)
    frame = pd.DataFrame(x, columns=FEATURES[:10]).assign(
        region=np.array([*"abcde"])[region],
        ward=np.array([*"uvwxyz"])[ward],
        exposure=exposure.round(3),
        w=random.uniform(0.5, 2, rows).round(2),
        family=np.arange(rows) // 5,
        score=(risk + random.normal(size=rows)).round(3),
        event=(risk + random.logistic(size=rows) > 2) * 1,
        visits=random.poisson(np.exp(risk + exposure - 1)),
    )
    header, *lines = frame.to_csv(index=False).splitlines(keepends=True)
    (folder / "pooled.csv").write_text(header + "".join(lines))
    for site in range(SITES):
        own = lines[site * rows // SITES : (site + 1) * rows // SITES]
        (folder / f"site{site}.csv").write_text(header + "".join(own))


def ours(folder, task):
    import scipy.special  # noqa: F401

    import tersefed
    from tersefed_core.coordinator import run

    start = time.process_time()
    with patch.object(run, "Exchange", wraps=run.Exchange) as trips:
        job = {"task": task | {"features": FEATURES, "l2": 0}}
        result = tersefed.simulate(job, sorted(folder.glob("site*.csv")))
    assert result.status == "converged", result.message
    return start, result.coefficient_table()["standard_error"], trips.call_count


def theirs(folder, task):
    """By its own classes for these models, which are faster than its GLM and its formulas."""
    import statsmodels.api as sm

    start = time.process_time()
    roles = [task[key] for key in ("target", "offset", "weights", "cluster") if key in task]
    frame = pd.read_csv(folder / "pooled.csv", usecols=FEATURES + roles)
    x = sm.add_constant(pd.get_dummies(frame[FEATURES], drop_first=True, dtype=float))
    y, keys = frame[task["target"]], {}
    if "errors" in task:
        keys = {"cov_type": "HC1"}
    if "cluster" in task:
        keys = {"cov_type": "cluster", "cov_kwds": {"groups": frame["family"]}}
    if task["kind"] == "linear":
        fit = (sm.WLS(y, x, frame["w"]) if "weights" in task else sm.OLS(y, x)).fit(**keys)
    elif task["kind"] == "logistic":
        fit = sm.Logit(y, x).fit(disp=0, **keys)
    else:
        fit = sm.Poisson(y, x, offset=frame["exposure"]).fit(disp=0)
    return start, fit.bse, 0


def measure(side, folder, model):
    command = [sys.executable, __file__, "--one", side, str(folder), model]
    return json.loads(subprocess.check_output(command))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write(Path(options.write[0]), int(options.write[1]))
    if options.one:
        side, folder, model = options.one
        start, errors, trips = {"ours": ours, "theirs": theirs}[side](Path(folder), MODELS[model])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return print(json.dumps([time.process_time() - start, peak, trips, list(errors)]))
    print("| Model | Rows | CPU seconds | statsmodels | Ratio | Peak MB | statsmodels | Trips |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            # Apart, or each child would inherit this process's peak.
            subprocess.check_call([sys.executable, __file__, "--write", folder, str(rows)])
            for model in options.only:
                own, other = (measure(side, folder, model) for side in ("ours", "theirs"))
                # Its clustered errors have a further factor of (n − 1)/(n − k).
                np.testing.assert_allclose(own[3], other[3], rtol=20 / rows)
                cells = f"{own[0]:.1f}", f"{other[0]:.1f}", f"{own[0] / other[0]:.2f}"
                cells += f"{own[1]:.0f}", f"{other[1]:.0f}", str(own[2])
                print(f"| {model} | {rows:,} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
