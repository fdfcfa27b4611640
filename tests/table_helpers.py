"""Small tables for tests, and ways to fit them and check the fit."""

import csv

import numpy as np
import pytest
import statsmodels.api as sm

import tersefed
from tersefed_core.aggregation.fields import Totals

HEART = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]
HEART += ["slope", "ca", "thal", "num"]
ADULT = ["age", "workclass", "fnlwgt", "education", "education-num", "marital-status"]
ADULT += ["occupation", "relationship", "race", "sex", "capital-gain", "capital-loss"]
ADULT += ["hours-per-week", "native-country", "income"]


def clinic(seed, count=120, labels=("no", "yes"), shift=0.0):
    """Rows as dicts of texts. `outcome` and `stay` depend on the other columns."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        age, dose = random.integers(20, 90), round(random.normal(5 + shift, 2), 2)
        ward = random.integers(3)
        risk = (age - 55) / 30 - (dose - 5) / 3 + (ward - 1) / 2
        label = np.argmax(risk * np.arange(len(labels)) + random.gumbel(size=len(labels)))
        rows.append(
            {
                "age": str(age),
                "dose": str(dose) if random.random() > 0.08 else "",
                "ward": ("east", "north", "south")[ward],
                "outcome": labels[label],
                "stay": str(round(10 + 3 * risk + random.normal(), 2)),
            }
        )
    return rows


def write(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_sites(folder, sites):
    folder.mkdir(exist_ok=True)
    return [write(folder / f"{'abcdefgh'[n]}.csv", rows) for n, rows in enumerate(sites)]


def task(**keys):
    """Predicts `outcome`, or with kind="linear" `stay`."""
    target, other = ("stay", "outcome") if keys.get("kind") == "linear" else ("outcome", "stay")
    return {"kind": "logistic", "target": target, "ignore": [other]} | keys


def fit(files, job=None, init=None, **keys):
    result = tersefed.simulate({"task": task(**keys)} | (job or {}), files, init=init)
    assert result.status == "converged", result.message
    return result


def agree(spec, opened, method="auto", heard=None):
    """The set-up with no run around it. `opened` has each site's local data by name.

    `heard` gets each query and its totals.
    """
    dialogue = spec.agree({site: own.summary for site, own in opened.items()}, method)
    totals = None
    try:
        while True:
            query = dialogue.send(totals)
            secret = b"sixteen bytes..." * query.keyed
            replies = {s: own.answer(query.topic, query.given, secret) for s, own in opened.items()}
            sums, per_site = {}, {}
            for name, field in query.fields.items():
                if isinstance(field, tersefed.Sum):
                    sums[name] = sum(np.asarray(reply[name], float) for reply in replies.values())
                else:
                    per_site[name] = {site: field.parse(own[name]) for site, own in replies.items()}
            totals = Totals(sums, per_site, list(opened))
            if heard is not None:
                heard.append((query, totals))
    except StopIteration as done:
        return done.value


def readable(heard):
    """What came by name, and the sums of names as text, divided by any few sites."""
    names = [totals.sums["texts"] for _, totals in heard if "texts" in totals.sums]
    texts = [
        (own // sites % 2**32).astype("<u4").tobytes() for own in names for sites in range(1, 9)
    ]
    return str([totals.per_site for _, totals in heard]) + b"".join(texts).decode("latin-1")


def table(**columns):
    """Rows as dicts, from columns."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def analyse(data, kind="linear", **keys):
    """The unpenalised fit of `y`."""
    return tersefed.simulate({"task": {"kind": kind, "target": "y", "l2": 0} | keys}, data)


def least_squares(y, *columns):
    return sm.OLS(np.asarray(y, float), sm.add_constant(np.column_stack(columns) * 1.0)).fit()


def assert_fit(result, theirs, terms, rel=1e-8):
    """The result has exactly these terms after the intercept, with statsmodels' figures."""
    ours = result.coefficient_table()
    assert (result.status, list(ours["term"])) == ("converged", ["(intercept)", *terms])
    assert ours["coefficient"] == pytest.approx(theirs.params, rel=rel, abs=1e-12)
    assert ours["standard_error"] == pytest.approx(theirs.bse, rel=max(rel, 1e-5))


def read(path, names=None, delimiter=","):
    with path.open(newline="") as file:
        rows = csv.DictReader(file, names, delimiter=delimiter, skipinitialspace=True)
        rows = [row for row in rows if None not in row.values()]
    return [{key: "" if cell == "?" else cell for key, cell in row.items()} for row in rows]


def column(sites, name):
    return np.array([row[name] for site in sites for row in site])


def predicted(result, files, prefix="p_"):
    """The columns that start with `prefix`, over all of the files' rows."""
    tables = [result.predict(file) for file in files]
    names = [name for name in tables[0] if name.startswith(prefix)]
    return np.vstack([np.column_stack([table[name] for name in names]) for table in tables])
