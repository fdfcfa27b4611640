"""Terms that are collinear or separated, however they are scaled, and digits on hard problems."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import tersefed
from table_helpers import analyse, assert_fit, least_squares
from tersefed_core.tables.inference import conclusion
from tersefed_core.tables.objectives.objectives import TableTask

COUNT = 300
RANDOM = np.random.default_rng(0)
X, Z, NOISE = RANDOM.normal(size=(3, COUNT))
GROUP = RANDOM.choice(list("abc"), COUNT)
EVENT = (X - Z / 2 + RANDOM.logistic(size=COUNT) > 0) * 1


def sites(count=3, **columns):
    frame = pd.DataFrame(columns)
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]


def terms(result):
    return pd.DataFrame(result.coefficient_table()).set_index("term")


def marked(result):
    found = terms(result)
    return found["note"][found["note"] != ""].to_dict() if "note" in found else {}


def logit(y, *columns):
    return sm.Logit(y, sm.add_constant(np.column_stack(columns) * 1.0)).fit(disp=0, tol=1e-13)


def assert_term(result, term, theirs, place, rel=1e-6):
    ours = terms(result).loc[term]
    assert ours["coefficient"] == pytest.approx(theirs.params[place], rel=rel)
    assert ours["standard_error"] == pytest.approx(theirs.bse[place], rel=max(rel, 1e-5))


def exact_least_squares(y, *columns):
    """Coefficients and errors by Gauss and Jordan, in fractions."""
    rows = np.vectorize(Fraction)(np.column_stack([np.ones(len(y)), *columns, y]).astype(object))
    size, gram = len(columns) + 1, rows.T @ rows
    work = np.hstack([gram[:size], np.eye(size, dtype=int).astype(object)])
    for pivot in range(size):
        work[pivot] /= work[pivot, pivot]
        for other in set(range(size)) - {pivot}:
            work[other] -= work[other, pivot] * work[pivot]
    dispersion = (gram[-1, -1] - gram[-1, :size] @ work[:, size]) / (len(y) - size)
    variances = dispersion * work[:, size + 1 :].diagonal()
    return work[:, size].astype(float), np.sqrt(variances.astype(float))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "Longley", "Filip", *(f"Wampler{n}" for n in range(1, 6))]
)
def test_nist_has_statsmodels_digits_less_one(public_data, name):
    lines = (public_data / "nist" / f"{name}.dat").read_text().splitlines()
    certified = np.array(
        [own.split()[1:] for own in lines[:60] if re.match(r"\s*B\d+ +[-\d]", own)], float
    )
    y, *columns = np.loadtxt(lines[60:]).T
    columns = (
        columns if columns[1:] else [columns[0] ** power for power in range(1, len(certified))]
    )
    result = analyse(
        sites(1 + (len(y) >= 20), **{f"x{n}": own for n, own in enumerate(columns)}, y=y)
    )
    ours, theirs = terms(result), least_squares(y, *columns)

    def digits(values, truth):
        return -np.log10(max(abs(values - truth) / np.where(truth, abs(truth), 1)) + 1e-15)

    assert (result.status, result.rounds <= 200) == ("converged", True)
    pairs = [(ours["coefficient"], theirs.params), (ours["standard_error"], theirs.bse)]
    found = [[digits(own, certified[:, n]) for own in pair] for n, pair in enumerate(pairs)]
    print(f"\n| {name} | {result.rounds} |", *(f"{own:.1f} |" for own in np.ravel(found)))
    assert all(own > max(others - 1, 5) for own, others in found)


YEAR = RANDOM.integers(1995, 2025, COUNT) * 1.0
FAR = np.arange(COUNT) == 7
HARD = {
    "raw powers of a year": [YEAR, YEAR**2, YEAR**3],
    "tiny and huge": [X * 1e-14, Z * 1e14],
    "far from zero": [X + 1e9, Z],
    "nearly equal": [X, X + 1e-8 * Z],
    "one far row": [np.where(FAR, 1e13, X), Z],
    "one row far in two columns": [np.where(FAR, 1e10, X), np.where(FAR, 1e10, Z)],
}


@pytest.mark.parametrize("columns", HARD.values(), ids=HARD)
def test_what_is_only_hard_is_not_called_collinear(columns):
    named, y = {f"x{n}": own for n, own in enumerate(columns)}, X + NOISE
    result = analyse(sites(**named, treated=EVENT, y=y))
    coefficients, errors = exact_least_squares(y, *columns, EVENT)
    assert (result.status, marked(result)) == ("converged", {})
    assert terms(result)["coefficient"].to_numpy() == pytest.approx(coefficients, rel=1e-5)
    assert terms(result)["standard_error"].to_numpy() == pytest.approx(errors, rel=1e-5)
    assert marked(analyse(sites(**named, y=y), l2=0.01)) == {}


def test_a_logistic_fit_on_raw_powers_equals_that_on_centred_ones():
    result = analyse(sites(a=YEAR, b=YEAR**2, c=YEAR**3, x=X, y=EVENT), "logistic")
    theirs = logit(EVENT, X, *(((YEAR - 2010) / 10) ** power for power in (1, 2, 3)))
    assert_term(result, "x", theirs, 1)
    assert marked(result) == {}


COLLINEAR = {
    "a multiple": ({"u": Z, "v": 1e9 * Z}, {"u", "v"}, [Z]),
    "with a shift": ({"u": Z, "v": 1.8 * Z + 32}, {"u", "v", "(intercept)"}, [Z]),
    "a small part of a sum": (
        {"u": Z, "v": 1e-5 * NOISE, "w": Z + 1e-5 * NOISE},
        {*"uvw"},
        [Z, NOISE],
    ),
    "beside a far row": (
        {"u": HARD["one far row"][0] + Z, "v": 3 * (HARD["one far row"][0] + Z)},
        {*"uv"},
        [(HARD["one far row"][0] + Z) / 1e12],
    ),
    "a shift beside a far row": (
        {"u": np.where(FAR, 1e8, Z.round(2)), "v": 3 * np.where(FAR, 1e8, Z.round(2)) + 1},
        {"u", "v", "(intercept)"},
        [np.where(FAR, 1e8, Z.round(2)) / 1e7],
    ),
    "a level's own copy": (
        {"g": GROUP, "v": (GROUP == "c") * 1},
        {"g=c", "v"},
        [GROUP == "b", GROUP == "c"],
    ),
    "beside raw powers": (
        {"a": YEAR, "b": YEAR**2, "c": YEAR**3, "u": Z, "v": -Z},
        {"u", "v"},
        [Z, *(((YEAR - 2010) / 10) ** power for power in (1, 2, 3))],
    ),
}


@pytest.mark.parametrize(("columns", "names", "basis"), COLLINEAR.values(), ids=COLLINEAR)
def test_collinear_terms_are_marked_and_spoil_no_other(columns, names, basis):
    y = X + RANDOM.normal(size=COUNT)
    result = analyse(sites(x=X, **columns, y=y))
    assert marked(result) == dict.fromkeys(names, "collinear")
    assert terms(result)["coefficient"][list(names)].isna().all()
    assert_term(result, "x", least_squares(y, X, *basis), 1)
    assert marked(analyse(sites(x=X, **columns, y=y), l2=0.01)) == dict.fromkeys(names, "collinear")


def test_what_each_site_alone_cannot_estimate_all_together_may():
    hospital = np.repeat([3.0, 5.0, 11.0], COUNT // 3)
    result = analyse(sites(x=X, beds=hospital, ward=np.where(hospital > 4, GROUP, "a"), y=NOISE))
    wards = [(level == GROUP) & (hospital > 4) for level in "bc"]
    assert_fit(result, least_squares(NOISE, X, hospital, *wards), ["x", "beds", "ward=b", "ward=c"])


def test_sites_with_fewer_rows_than_terms_give_the_pooled_fit():
    columns = RANDOM.normal(size=(14, COUNT))
    result = analyse(sites(30, **{f"x{n:02}": own for n, own in enumerate(columns)}, y=NOISE))
    assert_fit(result, least_squares(NOISE, *columns), [f"x{n:02}" for n in range(14)])


@pytest.mark.parametrize("l2", [0, None])
@pytest.mark.parametrize("values", [[0, 0, 1], [120.0, 450.5, 800.0], ["no", "yes", "yes"]])
def test_a_sites_own_trait_cannot_be_estimated_beside_its_intercept(l2, values):
    trait = np.repeat(values, COUNT // 3)
    result = analyse(sites(trait=trait, x=X, y=NOISE), l2=l2, site_intercepts=True)
    found = terms(result).filter(like="trait", axis=0)
    assert list(found["note"]) == ["confounded with site"]
    assert found["coefficient"].isna().all()
    assert "x" not in marked(result)
    if l2 == 0:
        homes = np.repeat(np.eye(3), COUNT // 3, axis=0)
        assert_term(result, "x", least_squares(NOISE, X, homes[:, 1:]), 1)


@pytest.mark.parametrize("distance", [1e3, 1e6, 1e9, 1e14])
def test_one_far_row_on_its_own_side_is_no_separation(distance):
    result = analyse(
        sites(x=np.where(FAR, distance, X), z=Z, y=np.where(FAR, 1, EVENT)), "logistic"
    )
    assert_fit(result, logit(EVENT[~FAR], X[~FAR], Z[~FAR]), ["x", "z"], rel=1e-7)


@pytest.mark.parametrize("distance", [1e3, 1e9])
def test_one_far_row_on_the_other_side_holds_its_coefficient_at_the_optimum(distance):
    x, y = np.where(FAR, distance, X), np.where(FAR, 0, EVENT)
    result = analyse(sites(x=x, z=Z, y=y), "logistic")
    matrix, found = np.column_stack([np.ones(COUNT), x, Z]), terms(result)
    chances = 1 / (1 + np.exp(-matrix @ found["coefficient"].to_numpy()))
    assert marked(result) == {}
    assert matrix.T @ (chances - y) == pytest.approx(0, abs=1e-6)
    covariance = np.linalg.inv((matrix.T * chances * (1 - chances)) @ matrix)
    assert found["standard_error"].to_numpy() == pytest.approx(np.sqrt(covariance.diagonal()), 1e-4)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_term_that_separates_some_rows_is_marked_at_any_scale(scale):
    exposed = GROUP == "c"
    result = analyse(sites(x=X, dose=exposed * abs(Z) * scale, y=EVENT | exposed), "logistic")
    assert (result.status, marked(result)) == ("converged", {"dose": "separation"})
    assert_term(result, "x", logit(EVENT[~exposed], X[~exposed]), 1)


def test_a_far_row_and_a_separated_term_spoil_no_other():
    exposed, x = (GROUP == "c") & ~FAR, np.where(FAR, 1e9, X)
    result = analyse(sites(x=x, z=Z, exposed=exposed * 1, y=EVENT | exposed | FAR), "logistic")
    kept = ~exposed & ~FAR
    assert marked(result) == {"exposed": "separation"}
    assert_term(result, "x", logit(EVENT[kept], X[kept], Z[kept]), 1)


def test_a_site_with_no_events_has_a_separated_intercept_wherever_a_column_lies():
    y = EVENT * (np.arange(COUNT) < 200)
    result = analyse(sites(x=X + 1e6, y=y), "logistic", site_intercepts=True)
    assert marked(result) == {"(intercept)=site-3": "separation"}


def test_a_reference_level_that_separates_takes_its_contrasts_with_it():
    kept = GROUP != "a"
    result = analyse(sites(x=X, g=GROUP, y=EVENT * kept), "logistic")
    assert marked(result) == dict.fromkeys(["(intercept)", "g=b", "g=c"], "separation")
    assert_term(result, "x", logit(EVENT[kept], X[kept], GROUP[kept] == "c"), 1)


def test_separation_by_a_sum_of_columns_leaves_no_term():
    result = analyse(sites(x=X, z=Z, other=NOISE, y=(X + Z > 0.3) * 1), "logistic")
    assert ("classes are separated" in result.message, result.rounds <= 200) == (True, True)
    assert set(marked(result).values()) == {"separation"}
    assert np.isnan(list(result.coefficients().values())).all()


def test_a_strong_effect_is_no_separation():
    y = (12 * X + RANDOM.logistic(size=COUNT) > 0) * 1
    assert_fit(analyse(sites(x=X, z=Z, y=y), "logistic"), logit(y, X, Z), ["x", "z"])


def test_a_class_that_one_level_never_has_is_separation_for_that_class_alone():
    y = RANDOM.choice(list("pqr"), COUNT)
    y[(GROUP == "c") & (y == "r")] = "q"
    found = pd.DataFrame(analyse(sites(x=X, g=GROUP, y=y), "logistic").coefficient_table())
    flagged = found["note"] != ""
    assert found[flagged][["label", "term"]].to_numpy().tolist() == [["r", "g=c"]]
    matrix = sm.add_constant(np.column_stack([X, GROUP == "b", GROUP == "c"]) * 1.0)
    theirs = sm.MNLogit(y, matrix).fit(disp=0, maxiter=20, warn_convergence=False)
    for ours, own in (("coefficient", theirs.params), ("standard_error", theirs.bse)):
        assert found[ours][~flagged].to_numpy() == pytest.approx(own.T.ravel()[~flagged], rel=1e-5)


def test_a_penalised_fit_lists_contrasts():
    result = analyse(sites(g=GROUP, y=EVENT), "logistic", l2=None, reference={"g": "b"})
    theirs = LogisticRegression(tol=1e-12).fit(GROUP[:, None] == list("abc"), EVENT)
    (a, b, c), base = theirs.coef_[0], theirs.intercept_[0]
    expected = {"(intercept)": base + b, "g=a": a - b, "g=c": c - b}
    assert result.coefficients() == pytest.approx(expected, abs=1e-5)


def test_another_method_keeps_its_model_and_gets_exact_inference():
    job = {"task": {"kind": "logistic", "target": "y", "l2": 0}, "stop": {"tolerance": 1e-4}}
    result = tersefed.simulate(job | {"method": {"name": "extragradient"}}, sites(x=X, y=EVENT))
    assert_fit(result, logit(EVENT, X), ["x"])
    assert result.residual > 1e-7


def test_a_site_that_only_tests_has_no_say_in_the_errors():
    parts = dict(zip("abc", sites(x=X, y=EVENT), strict=True))
    assert_fit(analyse(parts, "logistic", holdout_sites="c"), logit(EVENT[:200], X[:200]), ["x"])


def test_a_bug_in_inference_fails_the_run_and_blames_no_site(monkeypatch):
    monkeypatch.setattr(conclusion, "summarise", lambda design, *rest, **keys: design.no_such_thing)
    result = analyse(sites(x=X, y=NOISE))
    assert result.status == "failed"
    assert "AttributeError" in result.message
    assert "site-" not in result.message
    assert "malformed" not in result.message


@pytest.mark.parametrize("topic", ["metrics", "hessian"])
def test_a_misshapen_report_is_refused_by_its_sites_name(monkeypatch, topic):
    honest = TableTask.report

    def report(task, point, asked, given):
        reply = dict(honest(task, point, asked, given))
        if (asked, task.site.name) == (topic, "site-2"):
            reply |= (
                {"own": type(given)({"parts": 1})}
                if topic == "metrics"
                else {"matrix": np.zeros(2)}
            )
        return reply

    monkeypatch.setattr(TableTask, "report", report)
    result = analyse(sites(x=X, y=NOISE))
    assert (result.status, "site-2" in result.message) == ("failed", True)


@pytest.mark.parametrize("seed", range(12))
def test_a_target_that_is_a_threshold_on_a_feature_is_named_separation(seed):
    random = np.random.default_rng(seed)
    x, w = random.normal(size=(2, 400)).round(2)
    frame = pd.DataFrame({"x": x, "w": w, "g": random.choice([*"abc"], 400), "y": (x > 0) * 1})
    result = analyse([frame[:200], frame[200:]], "logistic")
    assert (result.status, marked(result)["x"]) == ("converged", "separation")


@pytest.mark.parametrize("seed", range(6))
def test_the_rows_on_a_threshold_estimate_the_other_terms(seed):
    random = np.random.default_rng(seed)
    age, w = random.integers(40, 60, 600), random.normal(size=600)
    y = np.where(on := age == 50, random.integers(2, size=600), age > 50)
    result = analyse(sites(age=age, w=w, y=y), "logistic")
    assert marked(result)["age"] == "separation"
    assert_term(result, "w", logit(y[on], w[on]), 1, rel=1e-4)
