import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import private_tables as study
from tersefed import Result, simulate
from tersefed_core.errors import InputError
from tersefed_core.job import Job
from tersefed_core.tables.draft import draft
from tersefed_core.tables.private.lines import read_lines
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.private.values import Values
from tersefed_core.tasks.task import Site

NAN = float("nan")


@pytest.mark.parametrize("form", ["logistic", "linear", "classes"])
def test_the_model_is_near_scikit_learns_on_the_pooled_rows(form, tmp_path):
    data = study.files(tmp_path, 3, 3000, form)
    simulate(study.job(form, epsilon=3, min_rows=None), data).save(tmp_path / "result")
    result, frame = Result.load(tmp_path / "result"), pd.concat(map(pd.read_csv, data.values()))
    x, y = pd.get_dummies(frame.iloc[:, :3], drop_first=True), frame["outcome"]
    predicted, record = result.predict(frame), result.record
    if form == "linear":
        exact = LinearRegression().fit(x, y)
        assert np.std(predicted["prediction"] - exact.predict(x)) < 0.08
        error = np.mean(abs(predicted["prediction"] - y))
        assert result.metrics["train_mean_absolute_error"] == pytest.approx(error, rel=0.05)
    else:
        exact = LogisticRegression(C=1e6, max_iter=1000).fit(x, y)
        chances = np.transpose([predicted[f"p_{label}"] for label in exact.classes_])
        assert np.mean(abs(chances - exact.predict_proba(x))) < 0.015
        right = np.mean(predicted["prediction"] == y)
        assert result.metrics["train_accuracy"] == pytest.approx(right, abs=0.02)
    if form != "classes":
        found = [result.coefficients()[term] for term in ("age", "dose", "ward=b")]
        assert found == pytest.approx(np.ravel(exact.coef_)[:3], rel=0.1)
    assert (result.status, record["privacy"]["epsilon"], record["privacy"]["delta"]) == (
        "finished",
        3,
        1e-9,
    )
    assert set(result.coefficient_table()) <= {"label", "term", "coefficient"}
    assert [(own["rows"], own["metrics"]) for own in result.sites.values()] == [(None, {})] * 3


@pytest.mark.parametrize(
    ("task", "label"),
    [
        ({}, "yes"),
        ({"positive": "no"}, "no"),
        ({"reference": {"ward": "b"}, "holdout": 0.3}, "yes"),
    ],
)
def test_one_file_is_split_and_read_as_the_job_says(task, label, tmp_path):
    file = study.write(tmp_path / "all.csv", [*study.lines(3000), "500,x,z,yes"])
    result = simulate(study.job(task=task, epsilon=5), file, sites=3)
    sign, found = 1 if label == "yes" else -1, result.coefficients()
    assert sign * found["dose"] == pytest.approx(-0.5, abs=0.1)
    assert ("ward=a" in found) == ("test_accuracy" in result.metrics) == ("holdout" in task)
    rows = pd.DataFrame({"age": [100, 900, 50, NAN], "dose": 5.0, "ward": "a"})
    chances = result.predict(rows)["p_yes"]
    assert chances[0] == chances[1] > 0.8 and chances[3] == pytest.approx(chances[2], abs=0.02)


def read(path, **task):
    own = Study.of(Job.load(study.job(task=task)).task)
    values = Values(read_lines(own, Site("north", path)), own, "north")
    return pytest.approx(values.numbers("dose"), nan_ok=True), values.levels("ward").tolist()


def test_cells_are_read_by_the_codebook(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        '\nAGE;mg;ward;outcome;\n1;1,250 mg;a;no\n1;99;"north;east";no\n1;trace; b ;no\n'
        "1;2.5;?;no\n1;;z;no\n1;2\n"
    )
    columns = study.job()["task"]["columns"] | {
        "dose": {"range": [0, 10], "name": "mg", "unit": "mg", "recode": {"trace": 0.1, "": 0}},
        "ward": [{"levels": [*"abc"]}, {"sites": "north", "recode": {"north;east": "c"}}],
    }
    found = read(path, columns=columns, missing={"dose": 99})
    assert found == ([1.25, NAN, 0.1, 2.5, 0], [0, 2, 1, -1, 3])


def test_a_typed_file_and_one_with_no_header_are_read_alike(tmp_path):
    frame = pd.DataFrame({"age": 1, "dose": [2.5, NAN], "ward": ["c", None], "outcome": "no"})
    frame.to_csv(tmp_path / "a.txt", sep="\t", header=False, index=False)
    frame.astype({"ward": "category"}).to_stata(tmp_path / "a.dta", write_index=False)
    assert read(tmp_path / "a.txt", header=study.HEADER) == ([2.5, NAN], [2, -1])
    assert read(tmp_path / "a.dta") == ([2.5, NAN], [2, -1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("task.features=age,weight", "'weight' needs its levels, or a range"),
        ("task.columns.age.range=[5,5]", "'age' needs its levels, or a range of some width"),
        ("task.target=cured", "list the 2 to 100 levels of 'cured'"),
        ("task.positive=maybe", "task.positive should be some of the levels"),
        ("task.ignore=agee", "task.ignore has 'agee'.*Did you mean 'age'"),
        ("task.missing.dosage=99", "task.missing has 'dosage'"),
        ("task.reference.unit=b", "task.reference has 'unit'"),
        ("task.reference.age=50", "'age', which is not a category"),
        ("task.where=age > 40", "cannot have task.where"),
        ("task.l2=0", "cannot have task.l2"),
        ("task.columns.height.range=[1,2]", "header lacks one of the job's columns"),
        ("method.name=lbfgs", "lbfgs adds no noise"),
        ("stop.rounds=5", "chooses its own rounds"),
        ("report.every=1", "no ε to spare"),
        ("sites.fraction=0.5", "every site must add its noise"),
        ("privacy.epsilon=0", "greater than or equal to 0.001"),
    ],
)
def test_a_job_that_cannot_be_private_is_refused(change, words, tmp_path, draws):
    with pytest.raises(InputError, match=words):
        simulate(Job.load(study.job(), [change]), study.files(tmp_path, 2))
    assert not draws


UNSUPPORTED = {
    "formula": "outcome ~ age",
    "where": "age > 40",
    "weights": "dose",
    "offset": "dose",
    "errors": "model",
    "cluster": "ward",
    "random_intercept": "ward",
    "site_estimates": True,
    "folds": 5,
    "l1": 0.1,
    "l1_ratio": 0.5,
    "site_intercepts": True,
    "objective": "auc",
    "holdout_sites": ["a"],
}


@pytest.mark.parametrize(
    "key", [*UNSUPPORTED, "kind=poisson", "kind=cox", "kind=kaplan-meier", "kind=describe"]
)
def test_no_key_or_kind_is_ignored_by_the_coordinator_or_by_a_site(key, tmp_path):
    job, (key, _, kind) = Job.load(study.job()), key.partition("=")
    spec = job.task.model_copy(update={key: kind or UNSUPPORTED[key]}).private()
    words = f'"{kind}" has no private method' if kind else f"cannot have task.{key}\\."
    with pytest.raises(InputError, match=words):
        spec.check_privacy(job.privacy)
    with pytest.raises(InputError, match=words):
        spec.open(Site("a", study.write(tmp_path / "a.csv", [])), None)


def test_the_owners_exclusion_holds(tmp_path):
    own, site = (
        Study.of(Job.load(study.job()).task),
        Site("a", study.write(tmp_path / "a.csv", []), exclude=("AGE",)),
    )
    with pytest.raises(InputError, match="excludes age"):
        read_lines(own, site)


def test_a_draft_is_a_codebook_that_warns_and_shows_no_rows_own_number(tmp_path):
    task = {"kind": "logistic", "target": "outcome"}
    sample = study.write(tmp_path / "dummy.csv", [*study.lines(50), '81.3,2.07,"a ""b""",no'])
    text = draft(Site("dummy", sample), Job.load({"task": task}).task)
    assert "never from secret rows" in text
    assert tomllib.loads(text)["task"]["columns"] == {
        "age": {"range": [20, 90]},
        "dose": {"range": [2, 8]},
        "ward": {"levels": ["a", 'a "b"', "b", "c"]},
        "outcome": {"levels": ["no", "yes"]},
    }


def test_a_flag_is_drafted_as_levels_which_match_however_it_is_written(tmp_path):
    sample = study.write(tmp_path / "dummy.csv", [f"{n},{n},{n % 2},{n % 2}" for n in range(20)])
    text = draft(
        Site("dummy", sample), Job.load({"task": {"kind": "linear", "target": "outcome"}}).task
    )
    columns = tomllib.loads(text)["task"]["columns"]
    assert (columns["ward"], columns["outcome"]) == ({"levels": ["0", "1"]}, {"range": [0, 1]})
    path = study.write(tmp_path / "a.csv", [f"1,1,{flag},0" for flag in ("1", "0", "1.0", "0.00")])
    assert read(path, kind="linear", columns=columns)[1] == [1, 0, 1, 0]
