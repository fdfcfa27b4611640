"""Tables: the quality of the objectives on public data, and the cost of large files.

    python benchmarks/tables.py quality
    python benchmarks/tables.py speed [--scale 0.1] [--only long]

Each speed case runs in a process of its own, from the start of Python to the last output. The
scikit-learn side reads the same files with pandas, and needs it installed.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[2] / "shared" / "data"
HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,"
    "sex,capital-gain,capital-loss,hours-per-week,native-country,income"
)
HEART_TASK = {"kind": "logistic", "target": "num", "positive_above": 0, "header": HEART}
ADULT_TASK = {"kind": "logistic", "target": "income", "header": ADULT}
SYNTHETIC_TASK = {"kind": "logistic", "target": "y"}
SKEWED = {"sites": 8, "skew": 0.5}
SPEED_CASES = ["commands", "adult", "wide", "long", "news20"]
FIGURES = ["Seconds", "CPU seconds", "Peak MB"]


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    show(*cells)
    show(*["---"] * len(cells))


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def quality(data, folder):
    from sklearn.datasets import load_digits

    from tersefed import simulate

    heart = sorted((data / "heart_disease").iterdir())
    heading("Heart, FLamby's split", "Test rows", "Test accuracy", "Rounds")
    flamby(heart, folder)

    digits = write(
        folder / "digits.csv",
        [*(f"x{n}" for n in range(64)), "digit"],
        np.column_stack(load_digits(return_X_y=True)),
    )
    heading("Data", "Objective", "Worst site's loss", "Worst accuracy", "Accuracy", "Rounds")
    for name, task, files, split in [
        ("heart, 4 hospitals", HEART_TASK, heart, {}),
        ("digits, 8 skewed sites", {"kind": "logistic", "target": "digit"}, digits, SKEWED),
        ("adult, 8 skewed sites", ADULT_TASK, data / "adult" / "adult.data", SKEWED),
    ]:
        for objective in ("pooled", "worst-site"):
            result = simulate({"task": task | {"objective": objective}}, files, **split)
            sites = [site["metrics"] for site in result.sites.values()]
            loss = max(site["train_log_loss"] for site in sites)
            accuracy = min(site["train_accuracy"] for site in sites)
            figures = (f"{x:.4f}" for x in (loss, accuracy, result.metrics["train_accuracy"]))
            show(name, objective, *figures, rounds(result))

    heading("w8a, 8 even sites, 20% held out", "Train AUC", "Test AUC", "Rounds")
    for objective in ("pooled", "auc"):
        task = {"kind": "logistic", "objective": objective, "holdout": 0.2}
        result = simulate({"task": task}, data / "libsvm" / "w8a", sites=8)
        figures = (f"{result.metrics[f'{part}_auc']:.4f}" for part in ("train", "test"))
        show(objective, *figures, rounds(result))


def rounds(result):
    return f"{result.rounds:,}" + ("" if result.status == "converged" else f" ({result.status})")


def flamby(files, folder):
    """FLamby drops slope, ca, thal and then incomplete rows, and splits each hospital."""
    from sklearn.model_selection import train_test_split

    from tersefed import simulate

    names = [*HEART.split(",")[:10], "num"]
    trains, tests = [], []
    for file in files:
        rows = [row[:10] + row[-1:] for row in csv.reader(file.read_text().splitlines())]
        rows = [row for row in rows if "?" not in row]
        strata = None if "switzerland" in file.name else [row[-1] != "0" for row in rows]
        train, test = train_test_split(
            rows, train_size=0.66, test_size=1.0 - 0.66, random_state=43, stratify=strata
        )
        trains.append(write(folder / f"{file.stem}.csv", names, train))
        tests += test
    # One hospital's part has too few healthy patients to show that its grades start at 0.
    keys = {"categorical": ["cp", "restecg"], "columns": {"num": {"levels": [*"01234"]}}}
    result = simulate({"task": HEART_TASK | keys}, trains)
    guesses = result.predict(write(folder / "test.csv", names, tests))["prediction"]
    accuracy = np.mean((guesses == "yes") == [row[-1] != "0" for row in tests])
    show("tersefed, default settings", len(tests), f"{accuracy:.3f}", rounds(result))


def synthetic(folder, name, rows, numbers, categories, sites, suffix="csv"):
    """Files of correlated numbers, categories of 8 levels, and a label that depends on both."""
    files = [folder / f"{name}-{site}.{suffix}" for site in range(sites)]
    # In a process of its own, as a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(draw, files, rows // sites, numbers, categories).result()
    return files


def draw(files, rows, numbers, categories):
    import duckdb

    random = np.random.default_rng(0)
    weights = random.normal(size=numbers) / numbers**0.5
    for path in files:
        x = random.normal(size=(numbers, rows)) + random.normal(size=rows) / 2
        kinds = random.integers(8, size=(categories, rows))
        y = weights @ x + (kinds - 3.5).sum(axis=0) / 4 > random.logistic(size=rows)
        columns = {f"x{n}": column for n, column in enumerate(x.round(3))}
        columns |= {f"c{n}": column for n, column in enumerate(kinds)} | {"y": y.astype(int)}
        database = duckdb.connect()
        database.register("drawn", columns)
        cells = (f"'kind' || {name} AS {name}" if name[0] == "c" else name for name in columns)
        table = database.sql(f"SELECT {', '.join(cells)} FROM drawn")
        if path.suffix == ".xlsx":
            write_workbook(path, [table.columns, *table.fetchall()])
        elif path.suffix == ".parquet":
            table.write_parquet(str(path))
        else:
            table.write_csv(str(path))


def write_workbook(path, rows):
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(path)


def measure(*arguments):
    """Wall seconds, CPU seconds and peak megabytes of a Python process, or its largest child."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with child.stderr:
        errors = child.stderr.read().decode()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(errors)
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 1024
    return f"{seconds:.1f}", f"{usage.ru_utime + usage.ru_stime:.1f}", f"{peak:,.0f}"


def job_file(folder, task):
    path = folder / "job.toml"
    path.write_text("[task]\n" + "".join(f"{key} = {value!r}\n" for key, value in task.items()))
    return path


def training(command, folder, task, files, *options):
    data = [part for file in files for part in ("--data", file)]
    out = ["--out", folder / "result", "--overwrite"]
    return ["-m", "tersefed", command, job_file(folder, task), *data, *out, *options]


def commands(folder, scale):
    """Each command on a table of 12 features, at a usual size and at ten times that."""
    task, result, figures = SYNTHETIC_TASK, folder / "result", defaultdict(list)
    for rows in (round(scale * 100_000), round(scale * 1_000_000)):
        [text], [packed], [parquet] = (
            synthetic(folder, "one", rows, 10, 2, 1, suffix)
            for suffix in ("csv", "csv.gz", "parquet")
        )
        sheet = synthetic(folder, "one", rows // 20, 10, 2, 1, "xlsx")
        parts = synthetic(folder, "part", rows, 10, 2, 4)
        for name, arguments in {
            "check": ["-m", "tersefed", "check", text],
            "run, 4 files": training("run", folder, task, parts),
            "simulate --sites 8": training("simulate", folder, task, [text], "--sites", 8),
            "simulate --split-by": training("simulate", folder, task, [text], "--split-by", "c0"),
            "simulate, gzip": training("simulate", folder, task, [packed]),
            "simulate, Parquet": training("simulate", folder, task, [parquet]),
            "simulate, xlsx": training("simulate", folder, task, sheet),
            "simulate": training("simulate", folder, task, [text]),
            "predict": ["-m", "tersefed", "predict", result, text],
            "Result.predict": ["-c", PREDICT, result, text],
        }.items():
            count = rows // 20 if "xlsx" in name else rows
            figures[name] += [f"{count:,}", *measure(*arguments)]
    heading("Command", *["Rows", *FIGURES] * 2)
    for name, cells in figures.items():
        show(name, *cells)


def speed(data, folder, scale, only):
    long, wide, task = round(scale * 5_000_000), round(scale * 8_000), SYNTHETIC_TASK
    cases = {
        "adult": ("adult", ADULT_TASK, lambda: sorted((data / "adult").iterdir())),
        "wide": (f"{wide:,} × 5,000", task, lambda: synthetic(folder, "wide", wide, 5000, 0, 4)),
        "long": (f"{long:,} × 12", task, lambda: synthetic(folder, "long", long, 10, 2, 4)),
    }
    if "commands" in only:
        commands(folder, scale)
    if only != ["commands"]:
        heading("Case", "Program", *FIGURES)
    for key in filter(cases.get, only):
        name, task, make = cases[key]
        files = make()
        show(name, "tersefed simulate", *measure(*training("simulate", folder, task, files)))
        # On 5,000 columns Newton is several times slower than L-BFGS.
        for solver in ["lbfgs"] if key == "wide" else ["lbfgs", "newton-cholesky"]:
            theirs = measure("-c", SCIKIT_LEARN, solver, task.get("header", ""), *files)
            show(name, f"pandas and scikit-learn, {solver}", *theirs)
    if "news20" in only:
        files = [data / "libsvm" / "news20.bz2"]
        arguments = training("run", folder, {"kind": "logistic"}, files, "--sites", 4)
        show("news20", "tersefed run", *measure(*arguments))


PREDICT = "import sys, tersefed; tersefed.Result.load(sys.argv[1]).predict(sys.argv[2])"
SCIKIT_LEARN = """
import sys, pandas
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

solver, header, *files = sys.argv[1:]
names = header.split(",") if header else None
table = pandas.concat(
    pandas.read_csv(file, names=names, skipinitialspace=True, comment="|") for file in files
)
labels = table.pop(table.columns[-1])
labels = labels.str.rstrip(".") if header else labels
numbers = list(table.select_dtypes("number"))
encode = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder())
model = LogisticRegression(solver=solver, tol=1e-8, max_iter=10_000)
model.fit(encode.fit_transform(table), labels)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "speed"])
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--only", action="append", choices=SPEED_CASES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.part == "quality":
            quality(options.data, Path(name))
        else:
            speed(options.data, Path(name), options.scale, options.only or SPEED_CASES)


if __name__ == "__main__":
    main()
