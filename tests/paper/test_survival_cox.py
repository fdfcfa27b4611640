"""Cox's model against R's coxph on the pooled rows, with the rows at their own centres."""

import numpy as np
import pandas as pd
import pytest

import tersefed
from survival_cases import (
    assert_like_r,
    cgd_sites,
    counting_trips,
    coxph,
    fit,
    in_r,
    job,
    lung_sites,
    made_up,
    overheard,
    refusal,
    statistics,
    write_sites,
)

TERMS = {"features": ["age", "sex", "ph.ecog", "wt.loss"]}
RIGHT = "age + sex + ph.ecog + wt.loss"
EITHER = pytest.mark.parametrize(
    ("keys", "more"), [({}, ""), ({"strata": "site"}, "+ strata(site)")]
)


@pytest.fixture(scope="module")
def lung(r, tmp_path_factory):
    return lung_sites(r, tmp_path_factory.mktemp("lung"))


@pytest.fixture(scope="module")
def cgd(r, tmp_path_factory):
    return cgd_sites(r, tmp_path_factory.mktemp("cgd"))


def marks(result):
    table = result.coefficient_table()
    assert np.isnan(table["coefficient"][table["note"] != ""]).all()
    return {term: note for term, note in zip(table["term"], table["note"], strict=True) if note}


def assert_term(result, term, theirs):
    ours, place = (
        pd.DataFrame(result.coefficient_table()).set_index("term"),
        theirs["terms"].index(term),
    )
    for name in ("coefficient", "standard_error"):
        assert ours[name][term] == pytest.approx(theirs[name][place], rel=1e-6)


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({}, ""),
        ({"strata": "site"}, "+ strata(site)"),
        ({"cluster": "site"}, ", cluster = site"),
        ({"weights": "count"}, ", weights = count"),
        ({"weights": "share", "offset": "shift"}, "+ offset(shift), weights = share"),
        ({"weights": "share", "errors": "model"}, ", weights = share, robust = FALSE"),
        ({"strata": "band", "errors": "robust"}, "+ strata(band), robust = TRUE"),
        ({"strata": ["site", "band"], "weights": "share"}, "+ strata(site, band), weights = share"),
    ],
)
def test_lung(r, lung, keys, more):
    with counting_trips() as trips:
        result = fit(lung, **TERMS, **keys)
    assert trips() <= 30
    assert_like_r(result, theirs := coxph(r, lung, f"Surv(time, status) ~ {RIGHT} {more}"))
    assert result.record["parameters"] == len(theirs["terms"])
    assert result.record["privacy"]["secure_aggregation"]
    assert result.record["privacy"]["exceptions"] == ("site" not in keys.get("strata", ""))
    assert any("where 'status' is 2" in note for note in result.notes)


@EITHER
def test_recurrent_events_with_delayed_entry_and_clusters(r, cgd, keys, more):
    terms = ["treat", "age", "inherit", "steroids"]
    result = fit(cgd, entry="start", cluster="id", features=terms, **keys)
    formula = f"Surv(start, time, status) ~ {' + '.join(terms)} {more}"
    assert_like_r(result, coxph(r, cgd, f"{formula}, cluster = id"))
    assert statistics(result)["clusters"] == 128


def test_concordance_and_predictions_with_one_baseline(r, lung):
    result = fit(lung, features=["age", "wt.loss", "band"])
    theirs = in_r(
        r,
        lung,
        """d <- na.omit(d[c("time", "status", "age", "wt.loss", "band", "site")])
        d$lp <- predict(coxph(Surv(time, status) ~ age + wt.loss + band, d), reference = "sample")
        list(d$lp, concordance(Surv(time, status) ~ lp + strata(site), d, reverse = TRUE)[[1]])""",
    )
    assert statistics(result)["concordance_within_sites"] == pytest.approx(theirs[1], rel=1e-10)
    ours = result.predict(lung.frame[["age", "wt.loss", "band"]].dropna())
    assert ours["linear_predictor"] == pytest.approx(theirs[0], abs=1e-7)
    assert ours["relative_risk"] == pytest.approx(np.exp(theirs[0]), rel=1e-7)


def test_a_formula_a_subset_and_a_joint_test(r, lung, tmp_path):
    formula = "log(age) * sex + factor(ph.ecog)"
    files = write_sites(lung.frame.assign(site=lung.frame.index % 2), tmp_path / "halves")
    result = fit(files, formula=formula, where="ph.ecog < 3 & age > 55")
    rows = write_sites(lung.frame.query("`ph.ecog` < 3 and age > 55"), tmp_path)
    theirs = coxph(r, rows, f"Surv(time, status) ~ {formula}")
    ours = result.coefficient_table()
    for name in ("coefficient", "standard_error"):
        assert sorted(ours[name]) == pytest.approx(sorted(theirs[name]), rel=1e-6)
    values, matrix = np.array(theirs["coefficient"])[2:4], np.array(theirs["vcov"])[2:4, 2:4]
    wald = values @ np.linalg.solve(matrix, values)
    assert result.table("joint_tests")["chi_squared"] == pytest.approx([wald], rel=1e-6)


@pytest.mark.slow
def test_many_times_are_exact_and_cost_no_square_of_the_terms(r, tmp_path):
    """Over 2,048 event times, so the steps take blocks of them, and the sums a narrow window."""
    frame, names = made_up(4500, digits=2), [f"n{n}" for n in range(17)]
    frame[names] = np.random.default_rng(1).normal(size=(len(frame), len(names))).round(3)
    frame["w"], frame["start"] = 1 + frame.index % 4 / 3, frame["time"] * (frame.index % 3) / 4
    sites = write_sites(frame, tmp_path)
    with overheard() as heard, counting_trips() as trips:
        result = fit(sites, weights="w", entry="start")
    terms = " + ".join(["x", "z", "arm", *names])
    assert_like_r(
        result, coxph(r, sites, f"Surv(start, time, status) ~ {terms}, weights = w, id = x")
    )
    times = frame["time"][frame["status"] == 1].nunique()
    assert times > 2048 and trips() <= 30
    assert max(own.size for _, totals in heard for own in totals.sums.values()) == 20 * times


def test_matched_sets(r, tmp_path):
    frame = made_up(600, digits=-2)
    frame["set"] = frame.groupby("site").cumcount() // 3
    sites = write_sites(frame, tmp_path)
    theirs = coxph(r, sites, "Surv(time, status) ~ x + z + arm + strata(site, set)")
    assert_like_r(fit(sites, strata=["site", "set"]), theirs)


@EITHER
def test_terms_with_no_estimate_are_marked_and_the_rest_are_right(r, tmp_path, keys, more):
    frame = made_up(300, digits=0)
    frame["twice"] = 2 * frame["z"] + 1
    frame["spared"] = ((frame["status"] == 0) & (frame.index % 3 == 0)) * 1
    frame["doomed"] = ((frame["time"] < 12) & (frame["status"] == 1)) * 1
    sites = write_sites(frame, tmp_path)
    result = fit(sites, **keys)
    assert marks(result) == dict.fromkeys(["z", "twice"], "collinear") | dict.fromkeys(
        ["spared", "doomed"], "separation"
    )
    assert any(note.startswith("Monotone likelihood: ") for note in result.notes)
    formula = f"Surv(time, status) ~ x + z + arm + strata(doomed) {more}, subset = spared == 0"
    assert_term(result, "x", coxph(r, sites, formula))


def test_what_differs_only_between_strata(r, tmp_path):
    frame = made_up(200)
    frame["beds"] = frame["site"].map({"p": 120, "q": 310, "s": 75})
    sites = write_sites(frame, tmp_path)
    result = fit(sites, strata="site")
    assert marks(result) == {"beds": "confounded with site"}
    assert_term(result, "x", coxph(r, sites, "Surv(time, status) ~ x + z + arm + strata(site)"))
    assert marks(fit(sites, strata="site", features=["beds"])) == {"beds": "confounded with site"}


@EITHER
@pytest.mark.slow
def test_a_term_that_orders_every_event_gets_no_figure(tmp_path, keys, more):
    frame = made_up(90).assign(x=lambda own: -own["time"])
    result = tersefed.simulate(job(**keys), write_sites(frame, tmp_path).files)
    assert result.status == "unconverged" and "monotone likelihood" in result.message
    assert np.isnan(result.coefficient_table()["hazard_ratio"]).all()


def test_a_short_budget_is_no_fit(lung):
    result = tersefed.simulate(job(**TERMS) | {"stop": {"rounds": 6}}, lung.files)
    assert result.status == "unconverged" and result.rounds <= 6
    assert set(marks(result).values()) == {"not resolved"}


@pytest.mark.parametrize(
    ("labels", "censored", "keys", "event"),
    [
        (("no", "yes"), 60, {}, "yes"),
        (("0", "1"), 0, {}, "1"),
        (("1", "0"), 60, {"positive": 0}, "0"),
        (("alive", "dead"), 2, {"positive": "dead"}, "dead"),
    ],
)
def test_the_event_column(r, tmp_path, labels, censored, keys, event):
    frame = made_up(150).assign(died=lambda own: (own.index >= censored) * 1)
    frame["status"] = np.array(labels)[frame["died"]]
    sites = write_sites(frame, tmp_path)
    result = fit(sites, features=["x"], strata="site", **keys)
    assert_like_r(result, coxph(r, sites, "Surv(time, died) ~ x + strata(site)"))
    assert any(f"{150 - censored}, where 'status' is {event}." in note for note in result.notes)


def test_rows_that_end_before_they_enter_are_counted(r, tmp_path):
    frame = made_up(150, digits=0).assign(start=lambda own: own["time"] // 2)
    frame.loc[:6, "start"] = frame["time"]
    sites = write_sites(frame, tmp_path)
    result = fit(sites, entry="start")
    assert_like_r(result, coxph(r, sites, "Surv(start, time, status) ~ x + z + arm"))
    assert "143 used, 7 left out" in result.notes[0]


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        ("cox", {"target": "status"}, "in place of a target"),
        ("cox", {"l2": 0.1}, "does not support l2"),
        ("cox", {"holdout": 0.2}, "does not support holdout"),
        ("cox", {"folds": 5}, "does not support folds"),
        ("cox", {"random_intercept": "site"}, "does not support random_intercept"),
        ("cox", {"strata": "site", "clock": 30}, "Remove clock"),
        ("cox", {"entry": "time"}, "named twice"),
        ("cox", {"clock": 0.001}, "too fine"),
        ("cox", {"by": "sex"}, "unknown key"),
        ("cox", {"time": "shift"}, "negative"),
        ("kaplan-meier", {"weights": "count"}, "does not support weights"),
        ("kaplan-meier", {"strata": "site"}, "needs groups"),
        ("kaplan-meier", {"strata": "site", "by": "site"}, "no other role"),
    ],
)
def test_refusals(lung, kind, keys, words):
    assert words in refusal(job(kind, **keys), lung.files)


@pytest.mark.parametrize("kind", ["cox", "kaplan-meier"])
def test_there_is_no_private_form(lung, kind):
    assert "no private method" in refusal(job(kind) | {"privacy": {"epsilon": 1}}, lung.files)
