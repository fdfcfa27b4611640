"""Random intercepts against lme4 on the pooled rows, which are split by their real centres."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import tersefed
from tersefed_core.site.participant import Participant

# At its defaults glmer itself is further from its optimum than the tolerance here.
LMER = """lmer({formula}, d, {more} control = lmerControl(
    optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11), calc.derivs = FALSE))"""
GLMER = """glmer({formula}, d, {family}, {more} control = glmerControl(
    optimizer = "bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10)))"""
FIGURES = """
library(lme4)
d <- read.csv("{path}", stringsAsFactors = TRUE)
m <- suppressWarnings({call})
list(beta = as.list(fixef(m)), covariance = unname(as.matrix(vcov(m))),
     variances = I(as.data.frame(VarCorr(m))$vcov), groups = unname(ngrps(m)),
     log_likelihood = as.numeric(logLik(m)), aic = AIC(m), bic = BIC(m),
     predicted = unname(predict(m, d, re.form = NA, type = "response")))
"""
FAMILIES = {"logistic": "binomial", "poisson": "poisson"}


@pytest.fixture
def lme4(r, tmp_path):
    def fit(rows, kind, formula, more=""):
        rows.to_csv(path := tmp_path / "pooled.csv", index=False)
        call = (GLMER if kind in FAMILIES else LMER).format(
            formula=formula, family=FAMILIES.get(kind), more=more and f"{more},"
        )
        return r(FIGURES.format(path=path, call=call))

    return fit


def federate(rows, homes, kind, target, features, group, **keys):
    sites = {f"s{home}": own for home, own in rows.groupby(np.asarray(homes))}
    task = {"kind": kind, "target": target, "features": features, "random_intercept": group}
    task = {key: own for key, own in (task | keys).items() if own is not None}
    replies, handle = Counter(), Participant.handle

    def counted(participant, message):
        replies[participant] += bool(reply := handle(participant, message))
        return reply

    with patch.object(Participant, "handle", counted):
        result = tersefed.simulate({"task": task}, sites, min_rows=2, min_count=1)
    print(f"{max(replies.values())} round trips", end=" ")
    assert result.status == "converged", result.message
    assert result.record["privacy"]["secure_aggregation"]
    assert max(replies.values()) <= 45
    return result


def statistics(result):
    return dict(zip(*result.table("fit").values(), strict=True))


def assert_equal(result, theirs, marked=(), likelihood=True):
    """Estimates and errors to 1e-3 of an error. `marked` terms are not compared."""
    table = pd.DataFrame(result.coefficient_table()).set_index("term")
    assert set(table.index[table.note != ""]) == set(marked)
    ours = table[table.note == ""]
    names = [term.replace("=", "").replace("(intercept)", "(Intercept)") for term in ours.index]
    assert marked or sorted(names) == sorted(theirs["beta"])
    places = [list(theirs["beta"]).index(name) for name in names]
    covariance = np.array(theirs["covariance"])[np.ix_(places, places)]
    errors = np.sqrt(covariance.diagonal())
    gaps = (ours.coefficient - [theirs["beta"][name] for name in names]) / errors
    print(f"{abs(gaps).max():.0e} {abs(ours.standard_error / errors - 1).max():.0e}")
    assert abs(gaps).max() < 1e-3
    assert ours.standard_error.tolist() == pytest.approx(errors, rel=1e-3)
    own = pd.DataFrame(result.table("covariance")).set_index("term").loc[ours.index, ours.index]
    assert abs((own.to_numpy(float) - covariance) / np.outer(errors, errors)).max() < 2e-3
    variances = result.table("random_effects")["variance"]
    assert variances == pytest.approx(theirs["variances"], rel=1e-4, abs=1e-9)
    for name in ("log_likelihood", "aic", "bic", "groups") * likelihood:
        assert statistics(result)[name] == pytest.approx(theirs[name], abs=1e-4)


def made_up(kind, sizes, deviation, seed=0):
    """`x` differs within groups and between them, and `z` only between."""
    random, groups = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    z, b = random.normal(size=(2, len(sizes)))[:, groups]
    x, w = 40 + 10 * random.normal(size=len(groups)) + 5 * z, random.integers(1, 5, len(groups))
    o = random.normal(size=len(groups)) / 4
    scores = (x - 40) / 20 + z / 3 + o + deviation * b
    y = {
        "linear": lambda: 100 + 7 * (scores + random.normal(size=len(groups))),
        "logistic": lambda: random.binomial(1, 1 / (1 + np.exp(-scores))),
        "poisson": lambda: random.poisson(np.exp(scores)),
    }[kind]()
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "o": o, "g": groups})


@pytest.mark.parametrize("by_site", [pytest.param(True, marks=pytest.mark.slow), False])
def test_exam(r, lme4, by_site):
    rows, features = r.frame("mlmRev::Exam"), ["standLRT", "sex", "schgend"]
    homes, group = (rows.school, "site") if by_site else (rows.school % 4, "school")
    result = federate(rows, homes, "linear", "normexam", features, group)
    theirs = lme4(rows, "linear", "normexam ~ standLRT + sex + schgend + (1 | school)")
    assert_equal(result, theirs)
    assert statistics(result)["icc"] == pytest.approx(
        theirs["variances"][0] / sum(theirs["variances"])
    )
    predicted = result.predict(rows[features])["prediction"]
    assert predicted == pytest.approx(theirs["predicted"], abs=1e-6)


@pytest.mark.parametrize("by_site", [pytest.param(True, marks=pytest.mark.slow), False])
@pytest.mark.slow
def test_contraception(r, lme4, by_site):
    rows, features = r.frame("mlmRev::Contraception"), ["age", "urban", "livch"]
    homes, group = (rows.district, "site") if by_site else (rows.district % 3, "district")
    result = federate(rows, homes, "logistic", "use", features, group, categorical=["livch"])
    theirs = lme4(rows, "logistic", "use ~ age + urban + livch + (1 | district)")
    assert_equal(result, theirs)
    variance, ours = theirs["variances"][0], statistics(result)
    assert ours["icc"] == pytest.approx(variance / (variance + np.pi**2 / 3), rel=1e-4)
    plain = r("logLik(glm(use ~ age + urban + livch, binomial, mlmRev::Contraception))[1]")
    test = 2 * (theirs["log_likelihood"] - plain)
    tail, odds = r(
        f"c(pchisq({test}, 1, lower.tail = FALSE), exp(sqrt(2 * {variance}) * qnorm(0.75)))"
    )
    assert ours["random_intercept_chi_squared"] == pytest.approx(test)
    assert ours["random_intercept_p_value"] == pytest.approx(tail / 2, rel=1e-4, abs=0)
    assert ours["median_odds_ratio"] == pytest.approx(odds, rel=1e-4)
    assert result.predict(rows[features])["p_Y"] == pytest.approx(theirs["predicted"], abs=1e-5)
    joint = result.table("joint_tests")
    places = [n for n, name in enumerate(theirs["beta"]) if name.startswith("livch")]
    values = np.array([*theirs["beta"].values()])[places]
    wald = values @ np.linalg.solve(np.array(theirs["covariance"])[np.ix_(places, places)], values)
    assert (joint["term"][0], joint["chi_squared"][0]) == ("livch", pytest.approx(wald, rel=1e-3))


@pytest.mark.parametrize("by_site", [True, False])
def test_cbpp(r, lme4, by_site):
    """As a row for each animal, and as two weighted rows for each count."""
    herds = r.frame("transform(lme4::cbpp, period = paste0('p', period))")
    theirs = lme4(herds, "logistic", "cbind(incidence, size - incidence) ~ period + (1 | herd)")
    ill, well = (
        herds.assign(y=1, n=herds.incidence),
        herds.assign(y=0, n=herds["size"] - herds.incidence),
    )
    rows = pd.concat([ill, well], ignore_index=True)
    if by_site:
        rows = rows.loc[rows.index.repeat(rows.n)]
        result = federate(rows, rows.herd, "logistic", "y", ["period"], "site")
    else:
        result = federate(rows, rows.herd % 3, "logistic", "y", ["period"], "herd", weights="n")
    assert_equal(result, theirs, likelihood=False)
    ways = r("with(lme4::cbpp, sum(lchoose(size, incidence)))")
    assert statistics(result)["log_likelihood"] + ways == pytest.approx(theirs["log_likelihood"])


@pytest.mark.parametrize("group", ["BROOD", "INDEX"])
def test_grouseticks(r, lme4, group):
    """Broods lie within locations. INDEX gives every chick an intercept of its own."""
    rows = r.frame("transform(lme4::grouseticks, YEAR = paste0('y', YEAR))")
    # R's finite differences need the column scaled.
    scaled = rows.assign(HEIGHT=rows.HEIGHT / 100 - 4.6)
    result = federate(scaled, rows.LOCATION % 3, "poisson", "TICKS", ["YEAR", "HEIGHT"], group)
    theirs = lme4(scaled, "poisson", f"TICKS ~ YEAR + HEIGHT + (1 | {group})")
    assert_equal(result, theirs)
    variance, own = theirs["variances"][0], np.log1p(1 / rows.TICKS.mean())
    assert statistics(result)["icc"] == pytest.approx(variance / (variance + own), rel=1e-4)


def test_a_formula_in_lme4s_notation(r, lme4):
    # With poly()'s tiny columns, the differences that give lme4 its errors are 1% off.
    formula = "use ~ scale(age) * urban + I(age^2/100) + (1 | district)"
    rows = r.frame("mlmRev::Contraception")
    result = federate(rows, rows.district % 5, "logistic", None, None, None, formula=formula)
    assert_equal(result, lme4(rows, "logistic", formula))


def test_insurance(r, lme4):
    rows = r.frame("transform(MASS::Insurance, Age = letters[Age], Group = letters[Group])")
    rows["exposure"] = np.log(rows.Holders)
    keys = "poisson", "Claims", ["Age", "Group"], "site"
    result = federate(rows, rows.District, *keys, offset="exposure")
    assert_equal(
        result, lme4(rows, "poisson", "Claims ~ Age + Group + offset(exposure) + (1 | District)")
    )
    assert any(note.startswith("With 4 groups") for note in result.notes)


@pytest.mark.parametrize("kind", ["linear", "logistic", "poisson"])
def test_weights_offsets_and_groups_of_every_size(lme4, kind):
    rows = made_up(kind, [1] * 25 + [2, 3, 5] * 8 + [400], deviation=0.8)
    rows["x"] = rows.x / 10 - 4
    result = federate(rows, rows.g % 3, kind, "y", ["x", "z"], "g", weights="w", offset="o")
    assert_equal(result, lme4(rows, kind, "y ~ x + z + offset(o) + (1 | g)", "weights = w"))
    assert any("50 groups by 'g', 25 of them with one row" in note for note in result.notes)


@pytest.mark.parametrize("kind", ["linear", "logistic", "poisson"])
def test_a_variance_of_zero(lme4, kind):
    one = made_up(kind, [60], deviation=0)
    rows = pd.concat([one.assign(g=n, x=one.x / 10 - 4 + n / 100) for n in range(12)])
    result = federate(rows, rows.g % 2, kind, "y", ["x"], "g")
    assert_equal(result, lme4(rows, kind, "y ~ x + (1 | g)"))
    assert result.table("random_effects")["variance"][0] == 0
    assert any(note.startswith("Singular fit") for note in result.notes)


def test_a_variance_a_million_times_the_residual(lme4):
    rows = made_up("linear", [30] * 12, deviation=1000)
    result = federate(rows, rows.g % 2, "linear", "y", ["x", "z"], "g")
    assert_equal(result, lme4(rows, "linear", "y ~ x + z + (1 | g)"))


@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_collinear_terms_are_marked(lme4, kind):
    rows = made_up(kind, [12] * 20, deviation=1).assign(x=lambda own: own.x / 10 - 4)
    result = federate(rows.assign(copy=rows.z), rows.g % 2, kind, "y", ["x", "z", "copy"], "g")
    assert_equal(result, lme4(rows, kind, "y ~ x + z + (1 | g)"), marked=["z", "copy"])


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_beside_a_separated_term_the_fit_is_that_of_the_open_rows(lme4, kind):
    rows = made_up(kind, [15] * 20, deviation=1.5).assign(x=lambda own: own.x / 10 - 4)
    rows["sure"] = ((rows.y == 0) & (rows.index % 4 == 0)) * 1
    result = federate(rows, rows.g % 2, kind, "y", ["x", "sure"], "g")
    theirs = lme4(rows[rows.sure == 0], kind, "y ~ x + (1 | g)")
    assert_equal(result, theirs, marked=["sure"], likelihood=False)
    assert any(note.startswith("Separation: sure.") for note in result.notes)


def test_a_value_at_two_sites_makes_two_groups_beside_the_sites_own_intercepts(lme4):
    rows = made_up("linear", [8] * 30, deviation=1)
    rows = rows.assign(home=rows.g % 2, ward=rows.g // 2)
    result = federate(rows, rows.home, "linear", "y", ["x"], "ward", site_intercepts=True)
    rows["(Intercept)"] = rows.home.map("s{}".format)
    theirs = lme4(rows, "linear", "y ~ 0 + X.Intercept. + x + (1 | g)")
    theirs["beta"] = {
        n.replace("X.Intercept.", "(Intercept)"): b for n, b in theirs["beta"].items()
    }
    assert_equal(result, theirs)


def test_held_out_rows_are_not_in_the_fit(lme4):
    rows = made_up("linear", [10] * 30, deviation=1)
    homes = rows.g % 3
    keys = {"holdout": 0.2, "holdout_rows": "last", "holdout_sites": ["s2"]}
    result = federate(rows, homes, "linear", "y", ["x", "z"], "g", **keys)
    trained = (homes < 2) & (rows.groupby(homes).cumcount() < 80)
    assert_equal(result, lme4(rows[trained], "linear", "y ~ x + z + (1 | g)"))
    errors = result.predict(rows[~trained])["prediction"] - rows.y[~trained]
    assert result.metrics["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert any("population level" in note for note in result.notes)
