"""Poisson models, weights and sites' own fits: hard cases, bad input, floors and round trips."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import tersefed
from table_helpers import analyse, assert_fit
from tersefed_core.coordinator.exchange import Exchange
from tersefed_core.tables import agreement
from tersefed_core.tables.agreement import TableAgreement

COUNT = 600
RANDOM = np.random.default_rng(1)
X, Z, NOISE = RANDOM.normal(size=(3, COUNT))
W, YEARS = RANDOM.uniform(0.2, 3, size=(2, COUNT))
GROUP = RANDOM.choice(list("abc"), COUNT)
COUNTS = RANDOM.poisson(YEARS * np.exp(X / 2))
EVENT = (X + RANDOM.logistic(size=COUNT) > 0) * 1
MATRIX = sm.add_constant(np.column_stack([X, Z]))
STANDARD = (MATRIX[:, 1:] - MATRIX[:, 1:].mean(axis=0)) / MATRIX[:, 1:].std(axis=0)


def sites(**columns):
    """Of unlike sizes."""
    frame = pd.DataFrame(columns)
    return {"a": frame[:100], "b": frame[100:300], "c": frame[300:]}


def poisson(y, matrix=MATRIX, **keys):
    return sm.GLM(y, matrix, sm.families.Poisson(), **keys).fit(tol=1e-13, tol_criterion="params")


def notes(result):
    return " ".join(result.record["notes"])


@pytest.fixture
def trips(monkeypatch):
    """Every request of a run, the set-up's and the repeats among them."""
    seen, begin = [], Exchange.__init__
    monkeypatch.setattr(Exchange, "__init__", lambda *own: seen.append(begin(*own)))
    return seen


RARE = np.arange(COUNT) % 40 == 0
HARD = {
    "a vast exposure": (COUNTS, Z, np.log(YEARS) + 25),
    "a tiny exposure": (COUNTS, Z, np.log(YEARS) - 25),
    "exposures far apart": (RANDOM.poisson(np.exp(4 * NOISE)), Z, 4 * NOISE),
    "vast counts": (RANDOM.poisson(1e9 * np.exp(X)), Z, 0 * Z),
    "a rare level with a high rate": (RANDOM.poisson(0.3 + 300 * RARE), RARE * 1.0, 0 * Z),
    "events that are 0 or 1": (EVENT, Z, 0 * Z),
}


@pytest.mark.parametrize(("y", "z", "offset"), HARD.values(), ids=HARD)
def test_a_poisson_fit_is_exact_within_thirty_trips(trips, y, z, offset):
    result = analyse(sites(x=X, z=z, o=offset, y=y), "poisson", offset="o")
    theirs = poisson(y, sm.add_constant(np.column_stack([X, z])), offset=offset)
    assert_fit(result, theirs, ["x", "z"], rel=1e-6)
    assert result.coefficient_table()["rate_ratio"] == pytest.approx(np.exp(theirs.params))
    assert len(trips) <= 30


@pytest.mark.parametrize("kind", ["linear", "logistic", "poisson"])
def test_fifty_terms_with_everything_take_under_thirty_trips(trips, kind):
    random = np.random.default_rng(2)
    x = random.normal(size=(3000, 50)) + random.normal(size=(3000, 1))
    y = (x[:, :10].sum(axis=1) / 5 + random.logistic(size=3000) > 3) * 1
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y, w=random.uniform(1, 2, 3000))
    keys = {"weights": "w", "errors": "robust", "site_estimates": True}
    result = analyse([frame[:1500], frame[1500:]], kind, **keys)
    assert (result.status, result.record["method"]) == ("converged", "direct")
    assert len(trips) <= 24


def test_a_level_with_no_events_is_separation_and_spoils_no_other():
    kept = GROUP != "c"
    result = analyse(sites(x=X, g=GROUP, y=COUNTS * kept), "poisson", errors="robust")
    ours = pd.DataFrame(result.coefficient_table()).set_index("term")
    matrix = sm.add_constant(np.column_stack([X, GROUP == "b"]))[kept]
    theirs = sm.GLM(COUNTS[kept], matrix, sm.families.Poisson()).fit(cov_type="HC0", tol=1e-13)
    assert list(ours["note"]) == ["", "", "", "separation"]
    assert list(ours["standard_error"][:3]) == pytest.approx(theirs.bse, rel=1e-6)
    assert list(result.table("joint_tests")["note"]) == ["separation"]
    assert np.isnan(result.table("covariance")["g=c"]).all()


def test_negative_counts_are_refused():
    with pytest.raises(tersefed.InputError, match="'y' has negative values"):
        analyse(sites(x=X, y=COUNTS - 1), "poisson")


def test_counts_that_are_not_whole_have_estimates_and_no_likelihood():
    result = analyse(sites(x=X, z=Z, y=COUNTS / YEARS), "poisson")
    assert_fit(result, poisson(COUNTS / YEARS), ["x", "z"])
    assert "not always a whole number" in notes(result)
    assert "aic" not in result.metrics


def test_overdispersion_is_noted_where_it_misleads():
    y = RANDOM.poisson(3 * np.exp(X / 2 + NOISE))
    result, theirs = analyse(sites(x=X, z=Z, y=y), "poisson"), poisson(y)
    assert f"vary {theirs.pearson_chi2 / theirs.df_resid:.3g} times" in notes(result)
    assert "Overdispersion" not in notes(analyse(sites(x=X, y=y), "poisson", errors="robust"))
    sound = analyse(sites(x=X, o=np.log(YEARS), y=COUNTS), "poisson", offset="o")
    assert "Overdispersion" not in notes(sound)


@pytest.mark.parametrize("method", ["auto", "lbfgs"])
def test_a_penalised_poisson_fit_equals_scikit_learns(method):
    task = {"kind": "poisson", "target": "y", "weights": "w", "offset": "o", "l2": 0.3}
    data = sites(x=X, z=Z, w=W, o=np.log(YEARS) + 15, y=COUNTS)
    result = tersefed.simulate({"task": task, "method": {"name": method}}, data)
    theirs = PoissonRegressor(alpha=0.3 * COUNT / (W @ YEARS), solver="newton-cholesky", tol=1e-13)
    theirs.fit(STANDARD, COUNTS / YEARS, W * YEARS)
    assert result.status == "converged"
    assert result.tensors["weights"][:, 0] == pytest.approx(theirs.coef_, rel=1e-7)
    assert result.tensors["intercepts"][0, 0] + 15 == pytest.approx(theirs.intercept_, rel=1e-6)


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("y", [X + NOISE, EVENT, GROUP], ids=["linear", "two", "many"])
def test_a_penalised_weighted_fit_equals_scikit_learns(y, masked):
    """The sites' weights are far from in proportion to their rows."""
    w, linear = W * np.where(np.arange(COUNT) < 100, 20, 1), y.dtype == float
    task = {"kind": "linear" if linear else "logistic", "target": "y", "weights": "w", "l2": 0.5}
    job = {"task": task, "privacy": {"secure_aggregation": masked}}
    result = tersefed.simulate(job, sites(x=X, z=Z, w=w, y=y))
    if linear:
        theirs = Ridge(0.5 * COUNT).fit(STANDARD, y / y.std(), w)
        rmse = np.average((theirs.predict(STANDARD) * y.std() - y) ** 2, weights=w) ** 0.5
        assert result.metrics["train_rmse"] == pytest.approx(rmse)
    else:
        theirs = LogisticRegression(C=2 / COUNT, solver="newton-cg", tol=1e-12).fit(STANDARD, y, w)
        assert result.metrics["train_accuracy"] == pytest.approx(theirs.score(STANDARD, y, w))
    assert result.tensors["weights"].T.ravel() == pytest.approx(theirs.coef_.ravel(), abs=1e-6)


def test_whole_weights_on_many_classes_are_repeated_rows():
    w = RANDOM.integers(0, 4, COUNT)
    result = analyse(sites(x=X, z=Z, w=w, y=GROUP), "logistic", weights="w")
    theirs = sm.MNLogit(GROUP.repeat(w), MATRIX.repeat(w, axis=0)).fit(disp=0, tol=1e-13)
    ours = result.coefficient_table()
    assert ours["standard_error"] == pytest.approx(theirs.bse.T.ravel(), rel=1e-6)
    assert result.metrics["log_likelihood"] == pytest.approx(theirs.llf)
    test = theirs.wald_test(np.eye(6)[[1, 4]], scalar=True)
    assert result.table("joint_tests")["chi_squared"][0] == pytest.approx(test.statistic)


def test_robust_errors_of_many_classes_equal_statsmodels():
    result = analyse(sites(x=X, z=Z, y=GROUP), "logistic", errors="robust")
    theirs = sm.MNLogit(GROUP, MATRIX).fit(disp=0, tol=1e-13, cov_type="HC0")
    errors = result.coefficient_table()["standard_error"]
    assert errors == pytest.approx(theirs.bse.T.ravel(), rel=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_size_of_the_weights_leaves_a_linear_fit_and_its_freedom_alone(scale):
    w, y = W * scale * ~RARE, X + NOISE
    result = analyse(sites(x=X, z=Z, w=w, y=y), weights="w")
    theirs = sm.WLS(y[~RARE], MATRIX[~RARE], W[~RARE]).fit()
    assert_fit(result, theirs, ["x", "z"])
    assert result.coefficient_table()["p_value"] == pytest.approx(theirs.pvalues)


def test_a_large_model_gets_the_same_from_the_solver(monkeypatch):
    monkeypatch.setattr(agreement, "SMALL_MODEL", 2)
    result = analyse(sites(x=X, z=Z, w=W, y=COUNTS), "poisson", weights="w")
    assert result.record["method"] == "lbfgs"
    assert_fit(result, poisson(COUNTS, var_weights=W), ["x", "z"])


@pytest.mark.parametrize(
    ("keys", "y", "remedy"),
    [
        ({"offset": "w"}, GROUP, "An offset needs a single score"),
        ({"weights": "w"}, COUNTS / COUNTS.max(), "two rows"),
    ],
)
def test_what_has_no_meaning_is_refused(keys, y, remedy):
    with pytest.raises(tersefed.InputError, match=remedy):
        analyse(sites(x=X, w=W, y=y), "logistic", **keys)


def test_one_cluster_is_refused():
    with pytest.raises(tersefed.InputError, match="at least two clusters"):
        analyse([sites(x=X, y=Z)["c"]], cluster="site")


def given(result):
    table = pd.DataFrame(result.table("site_estimates")).dropna()
    return {site: list(own["term"]) for site, own in table.groupby("site")}


def test_a_site_withholds_what_rests_on_few_rows_or_none():
    rows = np.arange(COUNT)
    level = np.where(rows < 100, np.where(rows < 4, "c", "a"), GROUP)
    level[50:100] = "b"
    level[100:300] = np.where(rows[100:300] < 104, "a", np.where(EVENT[100:300], "b", "c"))
    far = np.where(rows == 400, 1e4, Z)
    data = sites(x=X, g=level, far=far, beds=np.where(rows < 100, 7, W), y=NOISE)
    result = analyse(data, site_estimates=True, site_intercepts=True)
    assert given(result) == {
        "a": ["x", "g=b", "far"],
        "b": ["x", "far", "beds"],
        "c": ["x", "g=b", "g=c", "beds"],
    }
    assert list(result.table("heterogeneity")["sites"]) == [3, 2, 1, 2, 2]
    assert "a (2), b (2)" in notes(result)


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_a_site_with_few_events_gives_no_estimate(kind):
    y = np.where(np.arange(COUNT) < 100, np.arange(COUNT) < 4, EVENT)
    assert given(analyse(sites(x=X, y=y), kind, site_estimates=True)) == {"b": ["x"], "c": ["x"]}


def test_a_site_refuses_to_give_estimates_that_the_job_did_not_ask_for(monkeypatch):
    def conclude(self, point, spare_rounds):
        faults = np.zeros((self.design.size, 1))
        yield from agreement.compare_sites(self.design, self._family, faults, self.rows)

    monkeypatch.setattr(TableAgreement, "conclude", conclude)
    result = analyse(sites(x=X, y=NOISE))
    assert (result.status, "which the job does not" in result.message) == ("failed", True)


def test_a_site_that_has_a_trait_of_its_own_needs_errors_by_site(public_data):
    files = sorted((public_data.parent / "cases/tables/clustered").glob("*.csv"))
    if not files:
        pytest.skip("It needs the cases beside the public data.")
    errors = analyse(files, cluster="site").coefficient_table()["standard_error"]
    assert errors[1] == pytest.approx(1.3973, abs=5e-5)
