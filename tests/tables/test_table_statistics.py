"""Missing values, inference and evaluation, against statsmodels and scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import metrics

import tersefed
from pooled_reference import design
from table_helpers import clinic, column, fit, predicted, task, write, write_sites

SITES = [clinic(0, 200), clinic(1, 150, shift=1), clinic(2, 100)]
COMPLETE = [[row for row in site if row["dose"]] for site in SITES]


def figures(result, terms, label=None):
    table = result.coefficient_table()
    keys = list(zip(table.get("label", [None] * len(table["term"])), table["term"], strict=True))
    places = [keys.index((label, term)) for term in terms]
    return {name: values[places] for name, values in table.items()}


def assert_same(ours, theirs):
    assert ours["coefficient"] == pytest.approx(theirs.params, rel=1e-6)
    assert ours["standard_error"] == pytest.approx(theirs.bse, rel=1e-5)
    assert ours["p_value"] == pytest.approx(theirs.pvalues, rel=1e-3, abs=1e-9)
    intervals = np.column_stack([ours["ci_low"], ours["ci_high"]])
    assert intervals == pytest.approx(theirs.conf_int(), abs=1e-5)


def same_as(files, **keys):
    return pytest.approx(fit(files, **keys).coefficients(), abs=1e-6)


def raw(sites):
    matrix, names = design(sites, ["age", "dose"], ["ward"], standard=False, references=True)
    return sm.add_constant(matrix), ["(intercept)", *names]


def test_logistic_inference_equals_statsmodels(tmp_path):
    matrix, names = raw(COMPLETE)
    theirs = sm.Logit(column(COMPLETE, "outcome") == "yes", matrix).fit(disp=0)
    result = fit(write_sites(tmp_path, SITES), l2=0)
    assert list(result.coefficients()) == names
    assert_same(figures(result, names), theirs)
    assert figures(result, names)["odds_ratio"] == pytest.approx(np.exp(theirs.params))


def test_linear_inference_equals_statsmodels(tmp_path):
    matrix, names = raw(COMPLETE)
    theirs = sm.OLS(column(COMPLETE, "stay").astype(float), matrix).fit()
    assert_same(figures(fit(write_sites(tmp_path, SITES), kind="linear", l2=0), names), theirs)


def test_inference_on_many_classes_equals_statsmodels(tmp_path):
    sites = [clinic(seed, 200, labels="abc") for seed in (0, 1)]
    matrix, names = raw(sites)
    theirs = sm.MNLogit(column(sites, "outcome"), matrix).fit(disp=0)
    result = fit(write_sites(tmp_path, sites), l2=0, on_missing="mean")
    for place, label in enumerate("bc"):
        ours = figures(result, names, label)
        assert ours["coefficient"] == pytest.approx(theirs.params[:, place], rel=1e-6)
        assert ours["standard_error"] == pytest.approx(theirs.bse[:, place], rel=1e-5)


def test_codes_indicators_and_an_intercept_for_each_site(tmp_path):
    coded = [[row | {"dose": row["dose"] or "-99.0"} for row in site] for site in SITES]
    files, (matrix, names) = write_sites(tmp_path, coded), raw(SITES)
    homes = np.repeat(np.eye(3), list(map(len, SITES)), axis=0)
    matrix = np.column_stack([homes, matrix[:, 1:], column(SITES, "dose") == ""])
    names = [*(f"(intercept)={site}" for site in "abc"), *names[1:], "dose=(missing)"]
    theirs = sm.Logit(column(SITES, "outcome") == "yes", matrix).fit(disp=0)
    result = fit(files, l2=0, missing={"dose": -99}, on_missing="indicator", site_intercepts=True)
    assert_same(figures(result, names), theirs)
    assert result.predict(files[2], site="c")["p_yes"] == pytest.approx(theirs.predict()[-100:])


def test_incomplete_rows_can_be_dropped_and_are_counted(tmp_path):
    result = fit(write_sites(tmp_path, SITES), on_missing="drop")
    assert result.coefficients() == same_as(write_sites(tmp_path / "c", COMPLETE))
    sites = result.record["agreement"]["tables"][0]
    assert sites["columns"][-1] == "left out: incomplete"
    assert int(sites["rows"][0][-1]) == 200 - len(COMPLETE[0])


def test_a_penalised_fit_says_why_it_has_no_inference(tmp_path):
    result = fit(write_sites(tmp_path, SITES))
    assert list(result.coefficient_table()) == ["term", "coefficient"]
    assert "task.l2 = 0" in result.record["notes"][-1]


def test_an_unfinished_fit_has_no_inference(tmp_path):
    job = {"task": task(l2=0), "stop": {"rounds": 2}}
    result = tersefed.simulate(job, write_sites(tmp_path, SITES))
    assert list(result.coefficient_table()) == ["term", "coefficient"]
    assert "short of its optimum" in result.record["notes"][-1]


def test_collinear_columns_are_named_and_the_rest_stay_right(tmp_path):
    twins = [[row | {"months": str(12 * int(row["age"]))} for row in site] for site in SITES]
    result, (matrix, names) = fit(write_sites(tmp_path, twins), l2=0), raw(COMPLETE)
    assert "Collinear columns: age, months." in result.record["notes"][-1]
    assert np.isnan(figures(result, ["age", "months"])["standard_error"]).all()
    theirs = sm.Logit(column(COMPLETE, "outcome") == "yes", matrix).fit(disp=0)
    assert figures(result, names[2:])["standard_error"] == pytest.approx(theirs.bse[2:], rel=1e-5)


def test_a_category_that_separates_is_named_and_the_rest_stay_right(tmp_path):
    west = [row | {"ward": "west", "outcome": "yes", "dose": "5"} for row in clinic(3, 12)]
    result, (matrix, names) = fit(write_sites(tmp_path, [*SITES, west]), l2=0), raw(COMPLETE)
    assert "Separation: ward=west." in result.record["notes"][-1]
    assert figures(result, ["ward=west"])["note"] == ["separation"]
    theirs = sm.Logit(column(COMPLETE, "outcome") == "yes", matrix).fit(disp=0)
    assert figures(result, names)["standard_error"] == pytest.approx(theirs.bse, rel=1e-4)


def test_complete_separation_is_named(tmp_path):
    rows = [row | {"outcome": "yes" if int(row["age"]) > 50 else "no"} for row in SITES[0]]
    result = tersefed.simulate({"task": task(l2=0)}, write_sites(tmp_path, [rows]))
    assert result.record["notes"][-1].startswith("Separation: age")
    assert "no coefficient has an estimate" in result.message
    for name in ("coefficient", "standard_error"):
        assert np.isnan(result.coefficient_table()[name]).all()


def test_the_schema_flags_what_looks_wrong(tmp_path):
    sites = [
        [row | {"lab": str(n % 9)} for n, row in enumerate(SITES[0])],
        [row | {"lab": "0", "age": row["age"] + "00", "ward": row["ward"][0]} for row in SITES[1]],
        [row | {"lab": str(n) if n < 20 else ""} for n, row in enumerate(SITES[2])],
    ]
    wards = {"ward": {"levels": ["east", "north", "south", "e", "n", "s"]}}
    agreement = fit(write_sites(tmp_path, sites), columns=wards).record["agreement"]
    assert agreement["tables"][1]["rows"][-1] == ["lab", "number", "18%"]
    flags = dict(note.split(": ", 1) for note in agreement["notes"])
    assert flags["Constant at some sites only"].startswith("'lab' (b).")
    assert flags["Mostly missing"].startswith("'lab' (c).")
    assert flags["On very different scales between sites"].startswith("'age' (b).")
    assert flags["With no value in common between two sites"].startswith("'ward' (a, b).")
    assert fit(write_sites(tmp_path, COMPLETE)).record["agreement"]["notes"] == []


def judged(result, rows, path):
    truth = column([rows], "outcome") == "yes"
    chances = result.predict(write(path, rows))["p_yes"]
    return {
        "test_log_loss": metrics.log_loss(truth, chances),
        "test_accuracy": metrics.accuracy_score(truth, chances > 0.5),
        "test_recall": metrics.recall_score(truth, chances > 0.5),
        "test_auc": metrics.roc_auc_score(truth, chances),
    }


def test_the_last_rows_are_held_out_and_judged(tmp_path):
    result = fit(write_sites(tmp_path, SITES), holdout=0.4, holdout_rows="last")
    train = [site[: len(site) * 6 // 10] for site in SITES]
    test = [site[len(site) * 6 // 10 :] for site in SITES]
    assert result.coefficients() == same_as(write_sites(tmp_path / "train", train))
    for own, rows in zip(result.sites.values(), test, strict=True):
        expected = judged(result, rows, tmp_path / "test.csv")
        assert {name: own["metrics"][name] for name in expected} == pytest.approx(expected)
    expected = judged(result, [row for site in test for row in site], tmp_path / "test.csv")
    assert result.metrics["test_auc"] == pytest.approx(expected.pop("test_auc"), abs=1e-3)
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    prior, truth = np.mean(column(train, "outcome") == "yes"), column(test, "outcome") == "yes"
    baseline = metrics.log_loss(truth, np.full(len(truth), prior))
    assert result.metrics["baseline_test_log_loss"] == pytest.approx(baseline)
    assert "The positive class is 'yes'." in result.record["notes"]


def test_a_whole_site_is_held_out(tmp_path):
    files = write_sites(tmp_path, SITES)
    result = fit(files, kind="linear", holdout_sites=["c"])
    assert result.coefficients() == same_as(files[:2], kind="linear")
    truth = column(SITES[2:], "stay").astype(float)
    guesses = predicted(result, files[2:], "prediction")
    assert result.metrics["test_r2"] == pytest.approx(metrics.r2_score(truth, guesses))
    error = metrics.root_mean_squared_error(truth, guesses)
    assert result.metrics["test_rmse"] == pytest.approx(error)
    assert not any("train" in name for name in result.sites["c"]["metrics"])


def test_random_rows_are_held_out_by_the_seed(tmp_path):
    files = write_sites(tmp_path, SITES)
    one, again, other = (fit(files, {"seed": seed}, holdout=0.2) for seed in (0, 0, 1))
    assert [site["rows"] for site in one.sites.values()] == [160, 120, 80]
    assert one.metrics == again.metrics
    assert abs(one.metrics["test_log_loss"] - other.metrics["test_log_loss"]) > 1e-3
