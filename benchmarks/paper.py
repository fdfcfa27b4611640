"""Each analysis of a paper on a million rows, against statsmodels, pandas or R on the pooled file.

    python benchmarks/paper.py [--rows 100000 1000000] [--only cox]

Each side has a process of its own. Its CPU time runs from the reading of the files to the last
figure, and ours is that of four masked sites and the coordinator together. A trip is any request to
the sites, the set-up's and the reports' too. It needs R, with data.table, glmnet and lme4.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tables import heading, show

SITES = 4
NUMBERS, CATEGORIES = [f"x{n}" for n in range(10)], ["region", "ward"]
FEATURES = NUMBERS + CATEGORIES
RIGHT, FEW = " + ".join(FEATURES), "x0 + x1 + x2 + arm"
WIDE = "ns(x0, 4) * arm + poly(x1, 3) + region * ward + log(stay) + " + " + ".join(NUMBERS[2:9])
"""50 coefficients."""

OURS = """
import scipy.special, tersefed
from unittest.mock import patch
from tersefed_core.coordinator import run
start = time.process_time()
with patch.object(run, "Exchange", wraps=run.Exchange) as trips:
    result = tersefed.simulate({{"task": {task}}}, sorted(folder.glob("site*.csv")))
assert result.status in ("converged", "finished"), result.message
print(json.dumps([time.process_time() - start, [*{figures}], trips.call_count]))
"""
PYTHON = """
import numpy as np, pandas as pd, statsmodels.api as sm
from scipy import stats
start = time.process_time()
d = pd.read_csv(folder / "pooled.csv", usecols={columns}, dtype={types})
matrix = lambda: sm.add_constant(pd.get_dummies(d[{features}], drop_first=True, dtype=float))
{code}
print(json.dumps([time.process_time() - start, [*figures], 0]))
"""
R = """
suppressMessages({{library(survival); library(splines); library(lme4); library(glmnet)}})
start <- proc.time()
d <- data.table::fread(file.path(commandArgs(TRUE), "pooled.csv"), select = c({columns}),
    nThread = 1, data.table = FALSE, stringsAsFactors = TRUE)
errors <- function(m) sqrt(diag(vcov(m)))
figures <- {{{code}}}
cat(jsonlite::toJSON(list(sum((proc.time() - start)[1:2]), I(unname(figures)), 0),
    digits = NA, auto_unbox = TRUE))
"""
TABLE_ONE = f"""
groups, figures = d.groupby("arm", observed=True), []
for rows in (d[{NUMBERS}], groups[{NUMBERS}]):
    rows.agg(["count", "mean", "std"]), rows.quantile([0.25, 0.5, 0.75])
for name in {NUMBERS}:
    figures.append(stats.ttest_ind(*(own.values for _, own in groups[name]), equal_var=False)[1])
for name in {CATEGORIES}:
    figures.append(stats.chi2_contingency(groups[name].value_counts().unstack()).pvalue)
"""
FOLDS = """
x, y, folds = matrix().values, d.event.values, np.arange(len(d)) % 10
whole, scores = sm.Logit(y, x).fit(disp=0), np.zeros(len(d))
for held in folds == np.arange(10)[:, None]:
    scores[held] = x[held] @ sm.Logit(y[~held], x[~held]).fit(whole.params, disp=0).params
sm.Logit(y, sm.add_constant(scores)).fit(disp=0)
figures = whole.bse
"""


@dataclass(frozen=True)
class Case:
    task: dict
    peer: str
    code: str
    """The peer's, with its fastest way to the same figures."""
    columns: list[str]
    figures: str = 'result.coefficient_table()["standard_error"]'


def glm(kind, target, code, *more, **keys):
    task = {"kind": kind, "formula": f"{target} ~ {RIGHT}"} | keys
    return Case(task, "statsmodels", code, [target, *more, *FEATURES])


def cox(time, formula="", **keys):
    """R is spared robust errors, whose time grows there with the square of the rows."""
    formula = f"Surv({time}, died) ~ {RIGHT}{formula}"
    code = f"errors(coxph({formula}, d))"
    task = {"kind": "cox", "formula": formula} | keys
    return Case(task, "coxph", code, [time, "died", "site", *FEATURES])


def curves(time, **keys):
    formula = f"Surv({time}, died) ~ arm"
    code = f"survfit({formula}, d); survdiff({formula}, d)$chisq"
    task, figures = {"kind": "kaplan-meier", "formula": formula} | keys, "log_rank"
    figures = f'result.table("{figures}")["chi_squared"]'
    return Case(task, "survfit", code, [time, "died", "arm"], figures)


def mixed(kind, target, family=None):
    formula = f"{target} ~ {FEW} + (1 | family)"
    call, control = ("glmer", f"{family}, ") if family else ("lmer", "")
    control += f'control = {call}Control(optimizer = "nloptwrap", calc.derivs = FALSE)'
    code, columns = f"errors({call}({formula}, d, {control}))", [target, "family", "arm"]
    return Case({"kind": kind, "formula": formula}, call, code, columns + NUMBERS[:3])


def lasso(kind, target, family):
    code = f'cv.glmnet(model.matrix(~ {RIGHT}, d)[, -1], d${target}, family = "{family}")$lambda[1]'
    task = {"kind": kind, "formula": f"{target} ~ {RIGHT}", "l1": "auto"}
    return Case(
        task, "cv.glmnet", code, [target, *FEATURES], 'result.table("penalty_path")["l1"][:1]'
    )


CASES = {
    "Table 1": Case(
        {"kind": "describe", "by": "arm", "features": FEATURES},
        "pandas",
        TABLE_ONE,
        ["arm", *FEATURES],
        'result.table("group_tests")["p_value"]',
    ),
    "Linear": glm("linear", "score", "figures = sm.OLS(d.score, matrix()).fit().bse"),
    "Linear, weighted and robust": glm(
        *("linear", "score", 'figures = sm.WLS(d.score, matrix(), d.w).fit(cov_type="HC1").bse'),
        "w",
        weights="w",
        errors="robust",
    ),
    "Logistic": glm("logistic", "event", "figures = sm.Logit(d.event, matrix()).fit(disp=0).bse"),
    "Logistic, clustered": glm(
        "logistic",
        "event",
        'keys = {"cov_type": "cluster", "cov_kwds": {"groups": d.family}}\n'
        "figures = sm.Logit(d.event, matrix()).fit(disp=0, **keys).bse",
        "family",
        cluster="family",
    ),
    "Poisson, with an offset": glm(
        "poisson",
        "visits",
        "figures = sm.Poisson(d.visits, matrix(), offset=d.exposure).fit(disp=0).bse",
        "exposure",
        offset="exposure",
    ),
    "Logistic, 50 terms with splines": Case(
        {"kind": "logistic", "formula": f"event ~ {WIDE}"},
        "glm",
        f"errors(glm(event ~ {WIDE}, binomial, d))",
        ["event", "arm", "stay", *FEATURES],
    ),
    "Cox, by site": cox("days", " + strata(site)"),
    "Cox, one baseline": cox("days"),
    "Cox, one baseline, no ties": cox("time"),
    "Cox, robust": cox("days", errors="robust"),
    "Cox, coarse clock": cox("days", clock="auto"),
    "Kaplan-Meier": curves("days"),
    "Kaplan-Meier, no ties": curves("time"),
    "Kaplan-Meier, coarse clock": curves("days", clock="auto"),
    "Linear, random intercept": mixed("linear", "score"),
    "Logistic, random intercept": mixed("logistic", "event", "binomial"),
    "Poisson, random intercept": mixed("poisson", "visits", "poisson"),
    "Logistic, 10 folds": glm("logistic", "event", FOLDS, folds=10),
    "Linear lasso, 10 folds": lasso("linear", "score", "gaussian"),
    "Logistic lasso, 10 folds": lasso("logistic", "event", "binomial"),
}


def write(folder, rows):
    import pandas as pd

    random = np.random.default_rng(0)
    x = (random.normal(size=(rows, 10)) + random.normal(size=(rows, 1))).round(3)
    region, ward, arm = (random.integers(levels, size=rows) for levels in (5, 6, 2))
    family, exposure = np.arange(rows) // 20, random.random(rows).round(3)
    risk = x @ np.linspace(-0.3, 0.3, 10) + region / 5 - ward / 9 - arm / 10
    risk += random.normal(0, 0.5, family[-1] + 1)[family]
    death, end = random.exponential(700 * np.exp(-risk)), random.uniform(200, 3000, rows)
    frame = pd.DataFrame(x, columns=NUMBERS).assign(
        region=np.array([*"abcde"])[region],
        ward=np.array([*"uvwxyz"])[ward],
        arm=np.array(["control", "drug"])[arm],
        stay=random.geometric(0.2, rows),
        exposure=exposure,
        w=random.uniform(0.5, 2, rows).round(2),
        family=family,
        score=(risk + random.normal(size=rows)).round(3),
        event=(risk + random.logistic(size=rows) > 2) * 1,
        visits=random.poisson(np.exp(risk + exposure - 1)),
        days=np.ceil(np.minimum(death, end)).astype(int),
        time=np.ceil(1e3 * np.minimum(death, end)) / 1e3,
        died=(death <= end) * 1,
        site=np.arange(rows) * SITES // rows,
    )
    frame.to_csv(folder / "pooled.csv", index=False)
    for site, own in frame.groupby("site"):
        own.drop(columns="site").to_csv(folder / f"site{site}.csv", index=False)


def commands(case, folder):
    """Ours, and the peer's."""
    start = "import json, sys, time, pathlib\nfolder = pathlib.Path(sys.argv[1])"
    yield [sys.executable, "-c", start + OURS.format(task=case.task, figures=case.figures), folder]
    if case.peer in ("pandas", "statsmodels"):
        types = dict.fromkeys([*CATEGORIES, "arm"], "category")
        code = PYTHON.format(columns=case.columns, types=types, features=FEATURES, code=case.code)
        yield [sys.executable, "-c", start + code, folder]
    else:
        script = Path(folder, "peer.R")
        script.write_text(R.format(columns=str(case.columns)[1:-1], code=case.code))
        yield ["Rscript", script, folder]


def measured(command):
    """CPU seconds, figures, trips and peak MB."""
    alone = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=alone)
    printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert not status, command[0]
    return *json.loads(printed), usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", default="")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write(Path(options.write), options.rows[0])
    costs = "Seconds", "Peer's", "Ratio", "Peak MB", "Peer's", "Trips", "Largest gap"
    heading("Analysis", "Rows", "Peer", *costs)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            # Apart, or each child would inherit this process's peak.
            subprocess.check_call([sys.executable, __file__, "--write", folder, f"--rows={rows}"])
            for name in (name for name in CASES if options.only.lower() in name.lower()):
                ours, theirs = map(measured, commands(CASES[name], folder))
                gap = abs(np.sort(ours[1]) / np.sort(theirs[1]) - 1).max()
                times = f"{ours[0]:.1f}", f"{theirs[0]:.1f}", f"{ours[0] / theirs[0]:.2f}"
                sizes = f"{ours[3]:.0f}", f"{theirs[3]:.0f}", ours[2], f"{gap:.0e}"
                show(name, f"{rows:,}", CASES[name].peer, *times, *sizes)
    return None


if __name__ == "__main__":
    main()
