"""What formulas and subsets may not do: run code, single rows out, or be read in two ways."""

import json

import numpy as np
import pandas as pd
import pytest

import tersefed
from tersefed import InputError
from tersefed_core.errors import DamagedError
from tersefed_core.job import parse_task
from tersefed_core.tasks.task import Site


def patients(seed=0, count=100):
    """Each age from 1 to `count` once, so a condition's rows are easy to count."""
    random = np.random.default_rng(seed)
    columns = {"age": random.permutation(count) + 1, "crp": random.lognormal(size=count).round(3)}
    columns |= {"ward": random.choice(["east", "west"], count), "y": random.normal(size=count)}
    return pd.DataFrame(columns)


def fit(sites=None, **keys):
    task = {"kind": "linear", "formula": "y ~ age"} | keys
    return tersefed.simulate({"task": task}, sites or [patients(0), patients(1)])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('system("touch made")', r"system\(\) cannot be used"),
        ('read.csv("site.csv")', r"read.csv\(\) cannot be used"),
        ('eval(parse(text = "1"))', r"eval\(\) cannot be used"),
        ('I(__import__("os"))', "cannot be read"),
        ("age[1]", "cannot be read"),
        ("I(age - mean(age))", "Centre a column with scale"),
        ("I(cumsum(age))", r"cumsum\(\) cannot be used"),
        ("log(ns(age, 3))", "must be a whole variable"),
        ("log(" * 40 + "age" + ")" * 40, "nested over 30 deep"),
        ("age + " * 2000 + "age", "over 10,000 characters"),
        ("I(age %in% 1:1e9)", "a list of up to 200"),
        ("log(age", "close every bracket"),
        ("I(age = 3)", "takes only x"),
        ("I(1 < age < 5)", "To compare twice"),
        ("log(aeg)", "age"),
        ("log(ward)", "holds categories"),
        ("log(age - 1)", "has no finite value"),
        ('I(age == "old")', "holds numbers"),
        ("as.numeric(ward)", "would turn categories into arbitrary numbers"),
    ],
)
@pytest.mark.parametrize("key", ["formula", "where"])
def test_an_expression_is_refused_with_its_cause(key, text, words):
    with pytest.raises(InputError, match=words):
        fit(**{key: f"y ~ {text}" if key == "formula" else text})


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ age^2", r"write I\(age\^2\)"),
        ("y ~ age - 1", "every model has an intercept"),
        ("y ~ (age | ward)", "the only random effect is an intercept"),
        ("cbind(y, age) ~ crp", "Give each group two rows"),
        ("y ~ (" + " + ".join(f"log(age + {n})" for n in range(40)) + ")^4", "over 2,000 terms"),
        ("y ~ I(age == 37)", "too few rows"),
        ("y ~ I(age > 30) + I(age > 31)", "with just one of"),
        ("y ~ cut(age, c(0, 50, 51, 100))", "too few rows"),
        ("y ~ pmax(age, 99)", "too few rows"),
        ("y ~ crp + offset(ifelse(age == 37, 1000, 0))", "too few rows"),
        ("I(y * (age == 37)) ~ crp", "too few rows"),
        ("y ~ I(age > 97) * ward", "so the term I\\(age > 97\\):ward would single them out"),
        ("y ~ ns(age, knots = c(40, 41))", "too few rows"),
    ],
)
def test_a_formula_is_refused_with_its_cause(formula, words):
    with pytest.raises(InputError, match=words):
        fit(formula=formula)


@pytest.mark.parametrize("keys", [{"formula": "y ~ log(crp)"}, {"where": "crp > 1"}])
def test_no_expression_reads_a_column_that_the_owner_excludes(tmp_path, keys):
    patients().to_csv(file := tmp_path / "site.csv", index=False)
    spec = parse_task({"kind": "linear", "formula": "y ~ age"} | keys)
    with pytest.raises(InputError, match="exclude"):
        spec.open(Site("a", file, exclude=("CRP",)), None)


def test_a_subset_that_is_nearly_the_whole_table_is_refused():
    with pytest.raises(InputError, match="differ from its whole table's"):
        fit(where="age > 9")
    assert "Rows: 180 used" in fit(where="age > 10").notes[0]
    assert "Rows: 200 used" in fit(where="age > 0").notes[0]


@pytest.mark.parametrize("lacking", ["y", "crp"])
def test_rows_that_the_job_cannot_use_do_not_hide_another(lacking):
    rows = patients()
    rows[lacking] = rows[lacking].mask(rows.age < 30)
    with pytest.raises(InputError, match="differ from its whole table's"):
        fit([rows, patients(1)], formula="y ~ crp", where="age > 30")


@pytest.fixture
def admit(tmp_path):
    """Opens a job at a site that has a state folder."""

    def admit(where, rows=None, **keys):
        (patients() if rows is None else rows).to_csv(tmp_path / "site.csv", index=False)
        spec = parse_task({"kind": "linear", "formula": "y ~ crp", "where": where} | keys)
        return spec.open(Site("a", tmp_path / "site.csv", state=tmp_path), None).rows

    return admit


@pytest.mark.parametrize(
    ("where", "keys"),
    [
        ("age > 41", {}),
        ("age > 31", {}),
        ("age > 40 & age != 77", {}),
        ("log(AGE) > log(43)", {}),
        ("age > 40", {"missing": {"age": [77]}}),
        ("age > 41", {"kind": "describe", "formula": None}),
    ],
)
def test_a_subset_near_an_earlier_one_is_refused(admit, where, keys):
    admit("age > 40")
    with pytest.raises(InputError, match="differ from an earlier job's"):
        admit(where, **keys)


def test_the_same_rows_or_quite_others_are_allowed(admit):
    wheres = ["age > 40", "age >= 41", "age > 50", "age > 30", "age > 40"]
    assert [*map(admit, wheres)] == [60, 60, 50, 70, 60]


def test_a_refused_subset_is_not_remembered(admit):
    admit("age > 40")
    with pytest.raises(InputError):
        admit("age > 45")
    assert admit("age > 50") == 50


def test_the_memory_holds_when_the_file_is_sorted_anew_and_grows(admit):
    admit("age > 40")
    later = pd.concat([patients(), patients(1, 20)]).sort_values("crp")
    with pytest.raises(InputError, match="differ from an earlier job's"):
        admit("age > 41", later)


def test_an_edited_memory_stops_every_subset(admit, tmp_path):
    admit("age > 40")
    stored = json.loads((path := tmp_path / "subsets.json").read_text())
    assert stored["format"] == 1
    path.write_text(json.dumps(stored | {"subsets": []}))
    with pytest.raises(DamagedError, match=r"subsets\.json"):
        admit("age > 41")


@pytest.mark.slow
def test_a_daemon_remembers_its_subsets_through_a_restart(hub, tmp_path):
    def start():
        return [hub.worker(n, None, data=tmp_path / f"{n}.csv") for n in range(2)]

    def run(where):
        job = {"task": {"kind": "linear", "formula": "y ~ crp", "where": where}}
        return hub.client.wait(hub.client.submit(job))

    for n in range(2):
        patients(n).to_csv(tmp_path / f"{n}.csv", index=False)
    workers = start()
    assert run("age > 40").status == "converged"
    for worker in workers:
        worker.stop()
        worker.ending.result()
    start()
    refused = run("age > 41")
    assert (refused.status, "an earlier job's" in refused.message) == ("failed", True)
    assert "age > 40" not in refused.message
    assert run("age > 60").status == "converged"
