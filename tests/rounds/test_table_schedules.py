"""Seeded storms over table tasks. Each must end at the model of the members that it names."""

import random
from functools import cache

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import tersefed
from bench import Bench
from weather import calm, storm

NAMES = ["s00", "s01", "s02"]
TASKS = [
    {"kind": "logistic"},
    {"kind": "logistic", "l2": 0},
    {"kind": "logistic", "objective": "worst-site", "l2": 0.05},
    {"kind": "logistic", "site_intercepts": True},
    {"kind": "linear", "l2": 0},
    {"kind": "logistic", "holdout": 0.2},
]


@cache
def table(index, rows):
    """Each version of each site has its own scale, and a ward that no other has."""
    rng = np.random.default_rng(rows)
    age, dose = (
        rng.normal(50 + 5 * index, 10, rows).round(1),
        rng.gamma(2, rows / 200, rows).round(2),
    )
    ward = rng.choice(["north", "south", f"annex{chr(97 + rows // 10 % 26)}"], rows)
    ill = rng.random(rows) < expit((age - 55) / 10 - dose / 3 + (ward == "south") + index / 2)
    return age, dose, ward, ill.astype(int)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """By site and rows: the file that it starts with, and one that it may change to."""
    files = {}
    for index, name in enumerate(NAMES):
        for rows in (200 + 10 * index, 300 + 10 * index):
            lines = [",".join(map(str, row)) for row in zip(*table(index, rows), strict=True)]
            files[name, rows] = tmp_path_factory.mktemp("site") / f"{name}.csv"
            files[name, rows].write_text("\n".join(["age,dose,ward,ill", *lines]))
    return files


@cache
def without_faults(task, *files):
    return tersefed.simulate({"task": TASKS[task] | {"target": "ill"}}, files)


def scores(result, file):
    site = file.stem if result.record["job"]["task"]["site_intercepts"] else None
    columns = result.predict(file, site=site)
    return np.asarray(columns.get("p_1", columns["prediction"]), float)


def unpenalised_scores(members):
    """By scikit-learn, on the pooled rows."""
    parts = [table(NAMES.index(name), rows) for name, rows in members]
    age, dose, ward, ill = map(np.concatenate, zip(*parts, strict=True))
    features = np.c_[age, dose, ward[:, None] == np.unique(ward)[1:]]
    model = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12).fit(features, ill)
    return model.predict_proba(features)[:, 1]


def check_schedule(seed, files):
    rng, task = random.Random(seed), seed % len(TASKS)
    sites = {"deadline": 10, "quorum": rng.choice([2, 2, 3]), "fraction": rng.choice([1, 1, 0.5])}
    job = {"task": TASKS[task] | {"target": "ill"}, "sites": sites}
    job["report"] = {"every": rng.choice([0, 3])}
    data = {name: files[name, 200 + 10 * index] for index, name in enumerate(NAMES)}
    bench = Bench(job, len(NAMES), None, data)
    bench.connect()
    for _ in range(rng.randint(1, 20)):
        storm(bench, rng, 15)
        if rng.random() < 0.1:
            name = rng.choice(NAMES)
            data[name] = files[name, 300 + 10 * NAMES.index(name)]
            bench.restart_site(name)
    calm(bench, dead=rng.sample(NAMES, rng.randint(0, len(NAMES) - sites["quorum"])))

    record = bench.record
    assert record["status"] == "converged", record["message"]
    assert record["sites"].keys() | record["left_out"].keys() == set(NAMES)
    assert len(record["sites"]) >= sites["quorum"]
    # A site's rows tell which of its files the run ended on.
    members = [
        (name, (300 if site["rows"] >= 230 else 200) + 10 * NAMES.index(name))
        for name, site in record["sites"].items()
    ]
    used = [files[member] for member in members]
    result = tersefed.Result(record, bench.run.outcome.model, [])
    ours = np.concatenate([scores(result, file) for file in used])
    clean = np.concatenate([scores(without_faults(task, *used), file) for file in used])
    np.testing.assert_allclose(ours, clean, atol=1e-5)
    if TASKS[task] == {"kind": "logistic", "l2": 0}:
        np.testing.assert_allclose(ours, unpenalised_scores(members), atol=1e-5)


def test_faults_never_change_a_tables_model(files):
    for seed in range(18):
        check_schedule(seed, files)


@pytest.mark.slow
@pytest.mark.parametrize("first", [18, 69])
def test_a_hundred_more_schedules(first, files):
    for seed in range(first, first + 51):
        check_schedule(seed, files)
