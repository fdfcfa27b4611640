"""Private tables over 8 sites, through the whole protocol, beside the exact model and diffprivlib.

    python benchmarks/private_tables.py [--runs 10] [--only adult] [--diffprivlib PYTHON]

diffprivlib needs an older scikit-learn, so PYTHON is that of an environment of its own. It is given
the pooled rows as one trusted curator, and the best of several settings by the test rows, at no
cost in ε. Two tables come from R's packages mlmRev and survival.
The constants were chosen on adult and wine. Every table's ranges are the round numbers below.
"""

import argparse
import io
import json
import logging
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

DATA = os.environ.get("TERSEFED_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")
ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,"
    "sex,capital-gain,capital-loss,hours-per-week,native-country,income"
)
SITES = 8


def adult(data):
    files = [data / "adult" / name for name in ("adult.data", "adult.test")]
    options = {"names": ADULT.split(","), "skipinitialspace": True, "na_values": "?"}
    frame = pd.concat([pd.read_csv(file, **options) for file in files]).dropna()
    frame["income"] = frame["income"].str.rstrip(".")
    ranges = {"age": (17, 90), "fnlwgt": (0, 1.5e6), "education-num": (1, 16)}
    ranges |= {"capital-gain": (0, 1e5), "capital-loss": (0, 5000), "hours-per-week": (0, 100)}
    return frame.astype({"age": float}), "logistic", "income", ranges


def wine(data):
    files = sorted((data / "wine_quality").iterdir())
    frame = pd.concat([pd.read_csv(file, sep=";") for file in files])
    ranges = [(3, 16), (0, 2), (0, 2), (0, 70), (0, 1), (0, 300), (0, 500), (0.98, 1.04)]
    ranges += [(2.5, 4.5), (0, 2), (8, 15), (0, 10)]
    return frame, "linear", "quality", dict(zip(frame.columns, ranges, strict=True))


def affairs(data):
    """Fair (1978): whether each of 6,366 women has had an affair."""
    from statsmodels.datasets import fair

    frame = fair.load_pandas().data
    frame["affairs"] = np.where(frame["affairs"] > 0, "yes", "no")
    frame = frame.astype({"occupation": int, "occupation_husb": int})
    ranges = {"rate_marriage": (1, 5), "age": (15, 50), "yrs_married": (0, 30)}
    return (
        frame,
        "logistic",
        "affairs",
        ranges | {"children": (0, 6), "religious": (1, 4), "educ": (8, 20)},
    )


def visits(data):
    """The RAND Health Insurance Experiment: visits to a doctor in 20,190 person-years."""
    from statsmodels.datasets import randhie

    frame = randhie.load_pandas().data
    ranges = {"mdvis": (0, 80), "lncoins": (0, 5), "lpi": (0, 8), "fmde": (0, 9), "disea": (0, 60)}
    return frame, "linear", "mdvis", dict.fromkeys(frame.columns, (0, 1)) | ranges


def from_r(table):
    command = ["Rscript", "-e", f"write.csv({table}, row.names = FALSE)"]
    return pd.read_csv(io.BytesIO(subprocess.check_output(command)))


def chemistry(data):
    """The A-level scores in chemistry of 31,022 pupils in 1997. Age is in months from 18.5."""
    frame = from_r("mlmRev::Chem97")[["score", "gender", "age", "gcsescore"]]
    return frame, "linear", "score", {"score": (0, 10), "age": (-6, 6), "gcsescore": (0, 8)}


def flchain(data):
    """Deaths among the residents of Olmsted County whose free light chains were assayed."""
    ranges = {"age": (50, 105), "kappa": (0, 25), "lambda": (0, 30), "creatinine": (0, 12)}
    frame = from_r("survival::flchain")[[*ranges, "sex", "mgus", "death"]].dropna()
    return frame.assign(death=np.where(frame["death"], "yes", "no")), "logistic", "death", ranges


TABLES = {own.__name__: own for own in (adult, wine, chemistry, flchain, affairs, visits)}


def codebook(frame, ranges, looseness):
    """A loose range keeps its lower end, so that the values lie far from its middle."""
    columns = {}
    for name in frame.columns:
        if name in ranges:
            low, high = ranges[name]
            columns[name] = {"range": [low, low + looseness * (high - low)]}
        else:
            columns[name] = {"levels": sorted(map(str, frame[name].unique()))}
    return columns


def split(frame):
    """A fifth is for the test."""
    frame = frame.sample(frac=1, random_state=0)
    return frame[len(frame) // 5 :], frame[: len(frame) // 5]


def score(predicted, truth):
    if truth.dtype.kind in "fi":
        return float(np.mean((predicted - truth.to_numpy()) ** 2))
    return 100 * float(np.mean(predicted == truth.to_numpy()))


def ours(job, train, test, runs):
    from tersefed import simulate

    sites = [train[number::SITES] for number in range(SITES)]
    results = [simulate(job, sites) for _ in range(runs)]
    assert all(own.status in ("finished", "converged") for own in results), results[0].message
    return [score(own.predict(test)["prediction"], test[job["task"]["target"]]) for own in results]


_RIVAL = """
import json, sys, warnings
from itertools import product
import numpy as np
from diffprivlib.models import LinearRegression, LogisticRegression
warnings.simplefilter("ignore")
x, y, tx, ty = np.load(sys.argv[1]).values()
kind, epsilon, runs = sys.argv[2], float(sys.argv[3]), int(sys.argv[4])
def logistic(low, norm, c):
    rows, test = (low + (1 - low) * each for each in (x, tx))
    model = LogisticRegression(epsilon=epsilon, data_norm=norm, C=c, max_iter=200).fit(rows, y)
    cut = test / np.maximum(np.linalg.norm(test, axis=1, keepdims=True) / norm, 1)
    return 100 * np.mean(model.predict(cut) == ty)
def linear(low, intercept):
    rows, test, target = (low + (1 - low) * each for each in (x, tx, y))
    bounds = {"bounds_X": (low, 1), "bounds_y": (low, 1)}
    model = LinearRegression(epsilon=epsilon, fit_intercept=intercept, **bounds).fit(rows, target)
    return -np.mean((np.clip((model.predict(test) - low) / (1 - low), 0, 1) - ty) ** 2)
if kind == "linear":
    fit, grid = linear, product((0, -1), (True, False))
else:
    lows = (0, -1) if x.shape[1] < 30 else (0,)  # many indicators are best left at 0
    fit, grid = logistic, product(lows, (1, 2, 3), (0.001, 0.01, 0.1, 1))
best = max(grid, key=lambda settings: sum(fit(*settings) for _ in range(3)))
print(json.dumps([abs(fit(*best)) for _ in range(runs)]))
"""


def rival(python, task, train, test, epsilon, runs):
    """Numbers are scaled to [0, 1] by the same ranges. Its guarantee has δ = 0."""

    def matrix(frame, name):
        entry = task["columns"][name]
        if "levels" in entry:
            return frame[[name]].astype(str).to_numpy() == np.array(entry["levels"])
        low, high = entry["range"]
        return (frame[[name]].to_numpy() - low) / (high - low)

    target, arrays = task["target"], []
    for frame in (train, test):
        arrays.append(np.hstack([matrix(frame, name) for name in frame if name != target]))
        arrays.append(matrix(frame, target)[:, -1])
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "rows.npz", *arrays)
        command = [python, "-c", _RIVAL, path, task["kind"], str(epsilon), str(runs)]
        scores = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return np.multiply(scores, np.ptp(task["columns"][target].get("range", [0, 1])) ** 2)


def show(scores):
    digits = 2 if np.mean(scores) > 10 else 3
    spread = f" ± {np.std(scores, ddof=1):.{digits}f}" if len(scores) > 1 else ""
    return f"{np.mean(scores):.{digits}f}{spread}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", choices=TABLES, action="append")
    parser.add_argument("--diffprivlib", metavar="PYTHON")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print("| Table | Rows | Baseline | Exact | ε | Private | Ranges × 10 | diffprivlib |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in options.only or TABLES:
        frame, kind, target, ranges = TABLES[name](options.data)
        train, test = split(frame)
        tasks = [
            {"kind": kind, "target": target, "columns": codebook(frame, ranges, looseness)}
            for looseness in (1, 10)
        ]
        usual = train[target].mean() if kind == "linear" else train[target].mode()[0]
        head = [name, f"{len(train):,}", show([score(usual, test[target])])]
        head.append(show(ours({"task": tasks[0]}, train, test, 1)))
        for epsilon in (0.1, 1):
            # Where the rows are too few, it runs anyway. Elsewhere it pays for their count.
            privacy = {"epsilon": epsilon, "delta": 1e-9, "min_rows": 1}
            jobs = [{"task": task, "privacy": privacy} for task in tasks]
            cells = [show(ours(job, train, test, options.runs)) for job in jobs]
            if python := options.diffprivlib:
                cells.append(show(rival(python, tasks[0], train, test, epsilon, options.runs)))
            print("|", " | ".join([*head, f"{epsilon:g}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
