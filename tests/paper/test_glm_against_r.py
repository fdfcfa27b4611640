"""Weights, offsets, robust errors, tests and criteria, against R on the pooled rows."""

import numpy as np
import pandas as pd
import pytest

import tersefed

TIGHT = "control = glm.control(epsilon = 1e-15, maxit = 100)"
INSURANCE = "transform(MASS::Insurance, Group = paste0('g', +unclass(Group)), " + (
    "Age = paste0('a', +unclass(Age)), exposure = log(Holders))"
)
WOMEN = "transform(mlmRev::Contraception, livch = paste0('k', +unclass(livch)), w = 1 + abs(age))"
PUPILS = "transform(mlmRev::Exam, w = exp(schavg), vr = paste0('v', +unclass(vr)))"
HERDS = """with(lme4::cbpp, data.frame(
    herd, period = paste0('p', period), ill = rep(1:0, each = 56),
    w = c(incidence, size - incidence)
))"""
CLAIMS = {"kind": "poisson", "target": "Claims", "features": ["Group", "Age"], "offset": "exposure"}
USE = {"kind": "logistic", "target": "use", "features": ["livch", "age", "urban"], "l2": 0}
SCORE = {"kind": "linear", "target": "normexam", "features": ["vr", "standLRT", "sex"], "l2": 0}
ILL = {"kind": "logistic", "target": "ill", "features": ["period"], "weights": "w"}


def glm(formula, family, more=""):
    return f"glm({formula}, {family}, d, {more}{TIGHT})"


CASES = {
    "claims": (
        (INSURANCE, "District", 4, CLAIMS),
        glm("Claims ~ Group + Age + offset(exposure)", "poisson"),
    ),
    "weighted claims": (
        (INSURANCE, "District", 4, CLAIMS | {"weights": "Holders"}),
        glm("Claims ~ Group + Age + offset(exposure)", "poisson", "weights = Holders, "),
    ),
    "use": ((WOMEN, "district", 6, USE), glm("use ~ livch + age + urban", "binomial")),
    "use with an offset": (
        (WOMEN, "district", 6, USE | {"offset": "age", "features": ["livch", "urban"]}),
        glm("use ~ livch + urban + offset(age)", "binomial", "mustart = 0 * age + 0.5, "),
    ),
    "score": ((PUPILS, "school", 5, SCORE), "lm(normexam ~ vr + standLRT + sex, d)"),
    "weighted score": (
        (PUPILS, "school", 5, SCORE | {"weights": "w", "offset": "schavg"}),
        "lm(normexam ~ vr + standLRT + sex + offset(schavg), d, weights = w)",
    ),
    "herds": (
        (HERDS, "herd", 3, ILL),
        f"glm(ill ~ period, binomial, d <- d[d$w > 0, ], weights = w, {TIGHT})",
    ),
}


@pytest.fixture(scope="module")
def frames(r):
    return {data: r.frame(data) for data in (INSURANCE, WOMEN, PUPILS, HERDS)}


@pytest.fixture
def run(frames):
    """Each site has some of the real centres, whole."""

    def run(data, centre, sites, task, **keys):
        frame = frames[data]
        parts = {f"s{n}": own for n, own in frame.groupby(frame[centre] % sites)}
        result = tersefed.simulate({"task": task | keys}, parts)
        assert result.status == "converged", result.message
        assert result.record["privacy"]["secure_aggregation"]
        return result

    return run


def figures(r, data, model, covariance="vcov(m)"):
    return r(f"d <- {data}; m <- {model}; list(b = unname(coef(m)), v = unname({covariance}))")


def assert_same(result, theirs):
    ours, covariance = result.coefficient_table(), np.array(theirs["v"])
    order = np.argsort(ours["coefficient"])[np.argsort(np.argsort(theirs["b"]))]
    errors = np.sqrt(covariance.diagonal())
    assert ours["coefficient"][order] == pytest.approx(theirs["b"], rel=1e-6)
    assert ours["standard_error"][order] == pytest.approx(errors, rel=1e-6)
    matrix = pd.DataFrame(result.table("covariance")).set_index("term")
    assert list(matrix.index) == list(matrix) == list(ours["term"])
    gaps = matrix.to_numpy()[np.ix_(order, order)] - covariance
    assert abs(gaps / errors / errors[:, None]).max() < 1e-6


@pytest.mark.parametrize(("job", "model"), CASES.values(), ids=CASES)
def test_estimates_errors_and_criteria_equal_rs(r, run, job, model):
    result = run(*job)
    assert_same(result, figures(r, job[0], model))
    theirs = r(
        f"""d <- {job[0]}; m <- {model}
        list(log_likelihood = c(logLik(m)), aic = AIC(m), bic = BIC(m), deviance = deviance(m),
             residual_df = df.residual(m))"""
    )
    ours = dict(zip(*result.table("fit").values(), strict=True))
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-8)
    assert result.metrics["aic"] == ours["aic"]
    if job[3]["kind"] == "logistic" and "offset" in job[3]:
        assert "null_deviance" not in ours
    else:
        model = model.replace("lm(normexam", "glm(normexam").replace(", d", ", data = d", 1)
        null = r(f"d <- {job[0]}; ({model})$null.deviance")
        assert ours["null_deviance"] == pytest.approx(null, rel=1e-8)


@pytest.mark.parametrize("name", ["weighted claims", "use", "weighted score", "herds"])
@pytest.mark.parametrize("errors", ["robust", "site", "centre"])
def test_robust_and_clustered_errors_equal_sandwichs(r, run, name, errors):
    (data, centre, sites, task), model = CASES[name]
    kind = "HC1" if task["kind"] == "linear" else "HC0"
    keys, covariance = {
        "robust": ({"errors": "robust"}, f"vcovHC(m, '{kind}')"),
        "site": ({"cluster": "site"}, f"vcovCL(m, as.integer(paste(d${centre})) %% {sites})"),
        "centre": ({"cluster": centre}, f"vcovCL(m, paste(d${centre}))"),
    }[errors]
    result = run(data, centre, sites, task, **keys)
    assert_same(result, figures(r, data, model, f"sandwich::{covariance}"))
    notes = " ".join(result.record["notes"])
    assert ("lie within sites" in notes) == (errors == "centre")
    few = errors == "site" or (errors == "centre" and name in ("weighted claims", "herds"))
    assert ("There are only" in notes) == few


def test_events_and_trials_as_two_rows_give_the_binomial_fit(r, run):
    model = glm("cbind(incidence, size - incidence) ~ period", "binomial")
    assert_same(run(HERDS, "herd", 3, ILL), figures(r, "lme4::cbpp", model))


@pytest.mark.parametrize(
    ("name", "term", "keys", "covariance"),
    [
        ("claims", "Age", {}, "vcov(m)"),
        ("use", "livch", {"errors": "robust"}, "sandwich::sandwich(m)"),
        ("weighted score", "vr", {}, "vcov(m)"),
    ],
)
def test_joint_tests_equal_cars(r, run, name, term, keys, covariance):
    job, model = CASES[name]
    *_, statistic, p_value = r(
        f"""d <- {job[0]}; m <- {model}
        h <- car::linearHypothesis(m, car::matchCoefs(m, '^{term}'), vcov. = {covariance})
        unname(unlist(h[2, ]))"""
    )
    ours = pd.DataFrame(run(*job, **keys).table("joint_tests")).set_index("term").loc[term]
    assert ours.iloc[1] == pytest.approx(statistic, rel=1e-6)
    assert ours["p_value"] == pytest.approx(p_value, rel=1e-4)


def test_too_few_clusters_give_no_joint_test(run):
    tests = run(WOMEN, "district", 3, USE, cluster="site").table("joint_tests")
    assert (list(tests["note"]), np.isnan(tests["p_value"]).all()) == (
        ["singular covariance"],
        True,
    )


@pytest.mark.parametrize(
    ("name", "keys", "covariance"),
    [
        ("use", {"features": ["livch", "age"]}, "vcov(m)"),
        ("weighted score", {"errors": "robust"}, "sandwich::vcovHC(m, 'HC1')"),
    ],
)
def test_sites_own_estimates_equal_rs_and_their_heterogeneity_metafors(
    r, run, name, keys, covariance
):
    (data, centre, sites, task), model = CASES[name]
    model, term = model.replace(" + urban", ""), "age" if name == "use" else "standLRT"
    theirs = r(
        f"""all <- {data}
        own <- sapply(split(all, as.integer(paste(all${centre})) %% {sites}), function(d) {{
            m <- {model}; c(coef(m)['{term}'], sqrt(diag({covariance}))['{term}'])
        }})
        h <- metafor::rma(own[1, ], sei = own[2, ], method = 'DL')
        list(own = unname(own), spread = c(h$QE, h$QEp, h$I2 / 100, h$tau2))"""
    )
    result = run(data, centre, sites, task, site_estimates=True, **keys)
    ours = pd.DataFrame(result.table("site_estimates")).query("term == @term")
    np.testing.assert_allclose(ours[["coefficient", "standard_error"]].T, theirs["own"], 1e-6)
    spread = pd.DataFrame(result.table("heterogeneity")).set_index("term").loc[term]
    assert list(spread) == pytest.approx([sites, *theirs["spread"]], rel=1e-5)
