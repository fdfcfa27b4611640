"""Folds, calibration and the lasso, against R and scikit-learn on the pooled rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import tersefed
from tersefed import InputError, simulator
from tersefed_core.tables.validation import task as validation

FAMILIES = {"linear": "gaussian", "logistic": "binomial", "poisson": "poisson"}
TIGHT = "control = glm.control(epsilon = 1e-14, maxit = 100)"
EXACT = "thresh = 1e-16, maxit = 1e7"


def study(kind, rows=600, width=8, seed=0):
    """Three of its correlated columns matter, and the columns' units differ."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    risk = x[:, :3] @ [0.7, -0.5, 0.3]
    y = {
        "linear": 40 + 9 * (risk + random.normal(size=rows)),
        "logistic": (risk + random.logistic(size=rows) > 0.5) * 1,
        "poisson": random.poisson(np.exp(risk / 2 + 0.5)),
    }[kind]
    frame = pd.DataFrame(x * np.geomspace(0.1, 100, width) + 3).add_prefix("x")
    return frame.assign(y=y)


def sites_of(frame, shares=(0.5, 0.8)):
    cuts = [0, *(int(share * len(frame)) for share in shares), len(frame)]
    return {f"s{n}": frame[cuts[n] : cuts[n + 1]] for n in range(len(cuts) - 1)}


def fit(frame, kind, job=None, shares=(0.5, 0.8), **keys):
    task = {"kind": kind, "target": "y"} | keys
    result = tersefed.simulate({"task": task} | (job or {}), sites_of(frame, shares))
    assert job or result.status == "converged", result.message
    return result


@pytest.fixture
def dealt(monkeypatch):
    """Gives each pooled row's fold, as the sites last dealt them."""
    by_site, assign = {}, validation.assign

    def watching(dealing, settings, site, rows):
        by_site[site.name] = assign(dealing, settings, site, rows)
        return by_site[site.name]

    monkeypatch.setattr(validation, "assign", watching)
    return lambda: np.concatenate([by_site[site] for site in sorted(by_site)])


@pytest.fixture
def in_r(r, tmp_path):
    """Runs code with the frame as `d`, its features as `x`, and each row's `fold`."""

    def in_r(frame, code, folds=0):
        frame.assign(fold=folds + 1).to_csv(tmp_path / "pooled.csv", index=False)
        return r(
            f"""d <- read.csv("{tmp_path / "pooled.csv"}"); fold <- d$fold; d$fold <- NULL
            x <- as.matrix(d[grep("^x", names(d))]); {code}"""
        )

    return in_r


def held_out_scores(kind, formula="y ~ ."):
    return f"""s <- numeric(nrow(d))
        for (k in unique(fold)) {{
            m <- glm({formula}, {FAMILIES[kind]}, d[fold != k, ], {TIGHT})
            s[fold == k] <- predict(m, d[fold == k, ])
        }}"""


@pytest.mark.parametrize("folds", [5, "site"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_held_out_figures_and_calibration_equal_rs_refits(in_r, dealt, kind, folds):
    frame, family = study(kind), FAMILIES[kind]
    result = fit(frame, kind, l2=0, folds=folds)
    theirs = in_r(
        frame,
        f"""{held_out_scores(kind)}
        list(s = s, deviance = {family}()$dev.resids(d$y, {family}()$linkinv(s), 1),
             slope = coef(glm(d$y ~ s, {family}, {TIGHT}))[[2]],
             intercept = coef(glm(d$y ~ offset(s), {family}, {TIGHT}))[[1]],
             whole = unname(coef(glm(y ~ ., {family}, d, {TIGHT}))))""",
        dealt(),
    )
    name, of = {
        "linear": ("rmse", np.sqrt),
        "logistic": ("log_loss", lambda deviance: deviance / 2),
        "poisson": ("mean_deviance", lambda deviance: deviance),
    }[kind]
    deviances, ours = pd.Series(theirs["deviance"]), result.metrics
    by_fold = of(np.append(deviances.groupby(dealt()).mean(), deviances.mean()))
    assert result.table("validation")[name].astype(float) == pytest.approx(by_fold, rel=1e-6)
    assert ours[f"cv_{name}"] == pytest.approx(by_fold[-1], rel=1e-7)
    assert ours["cv_calibration_slope"] == pytest.approx(theirs["slope"], rel=1e-6)
    assert ours["cv_calibration_intercept"] == pytest.approx(theirs["intercept"], abs=1e-6)
    assert result.coefficient_table()["coefficient"] == pytest.approx(theirs["whole"], rel=1e-6)
    assert result.record["privacy"]["secure_aggregation"]
    if kind == "logistic":
        chances = 1 / (1 + np.exp(-np.array(theirs["s"])))
        assert ours["cv_auc"] == pytest.approx(roc_auc_score(frame.y, chances), abs=2e-3)
        assert ours["cv_brier"] == pytest.approx(((chances - frame.y) ** 2).mean(), rel=1e-6)
        assert ours["cv_observed_over_expected"] == pytest.approx(frame.y.mean() / chances.mean())


def test_folds_of_a_formula_with_an_offset_equal_rs_refits(in_r, dealt):
    frame, formula = study("poisson").assign(days=np.arange(600) % 7 + 1), "y ~ x0 * x1 + I(x2^2)"
    formula += " + offset(log(days))"
    result = fit(frame, "poisson", formula=formula, folds=4)
    code = f"{held_out_scores('poisson', formula)}; mean(poisson()$dev.resids(d$y, exp(s), 1))"
    assert result.metrics["cv_mean_deviance"] == pytest.approx(in_r(frame, code, dealt()))


@pytest.mark.parametrize("classes", [2, 3])
def test_folds_of_the_default_ridge_model_equal_scikit_learns_refits(dealt, classes):
    frame = study("linear")
    frame["y"] = pd.qcut(frame.y, classes, labels=[*"abc"][:classes]).astype(str)
    result, x = fit(frame, "logistic", folds=5), frame.drop(columns="y")
    x, chances = (x - x.mean()) / x.std(ddof=0), np.zeros((len(x), classes))
    for held in dealt() == np.arange(5)[:, None]:
        model = LogisticRegression(C=len(x) / (~held).sum(), solver="newton-cg", tol=1e-12)
        chances[held] = model.fit(x[~held], frame.y[~held]).predict_proba(x[held])
    assert result.metrics["cv_log_loss"] == pytest.approx(log_loss(frame.y, chances), rel=1e-7)


def test_a_fold_takes_whole_blocks_from_every_site_and_the_seed_deals_them(dealt):
    deals = []
    for seed in (0, 1):
        fit(study("linear"), "linear", {"seed": seed}, folds=5)
        deals.append(dealt())
        assert (np.ptp(dealt().reshape(-1, 10), axis=1) == 0).all()
        assert np.bincount(dealt()).tolist() == [120] * 5
        assert all(len({*own}) == 5 for own in np.split(dealt(), [300, 480]))
    assert (deals[0] != deals[1]).mean() > 0.5


@pytest.mark.parametrize("ratio", [1, 0.4])
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_given_penalty_gives_glmnets_coefficients(in_r, kind, ratio):
    frame, l1 = study(kind).assign(w=np.arange(600) % 3 + 0.5), 0.5 if kind == "linear" else 0.03
    ours = fit(frame, kind, l1=l1, l1_ratio=ratio, weights="w").coefficient_table()
    theirs = in_r(
        frame,
        f"""as.vector(coef(glmnet::glmnet(x, d$y, "{FAMILIES[kind]}", weights = d$w,
            alpha = {ratio}, lambda = {l1 / ratio}, {EXACT})))""",
    )
    assert ours["coefficient"] == pytest.approx(theirs, rel=1e-5, abs=0)
    assert 0 < np.count_nonzero(ours["coefficient"] == 0) < 8
    assert "standard_error" not in ours


@pytest.mark.parametrize(("rows", "width"), [(600, 8), (150, 400)])
def test_l1_with_l2_gives_scikit_learns_elastic_net(rows, width):
    frame = study("linear", rows, width)
    ours, x = fit(frame, "linear", l1=0.8, l2=0.2).coefficient_table(), frame.drop(columns="y")
    theirs = ElasticNet(alpha=1.0, l1_ratio=0.8, tol=1e-14, max_iter=100_000)
    theirs.fit(x / x.std(ddof=0), frame.y)
    expected = [theirs.intercept_, *theirs.coef_ / x.std(ddof=0)]
    assert ours["coefficient"] == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("kind", "rows", "width", "keys"),
    [
        ("linear", 600, 8, {}),
        ("linear", 600, 8, {"l1_ratio": 0.5}),
        ("logistic", 600, 8, {}),
        ("logistic", 2400, 8, {"folds": "site"}),
        ("poisson", 600, 8, {"folds": 5}),
        ("logistic", 200, 250, {"folds": 4}),
    ],
)
@pytest.mark.slow
def test_the_chosen_penalty_is_cv_glmnets(in_r, dealt, kind, rows, width, keys):
    frame, ratio = study(kind, rows, width), keys.get("l1_ratio", 1)
    result = fit(frame, kind, l1="auto", **keys)
    path = pd.DataFrame(result.table("penalty_path"))
    theirs = in_r(
        frame,
        f"""own <- glmnet::glmnet(x, d$y, "{FAMILIES[kind]}", alpha = {ratio})$lambda[1:5]
        m <- glmnet::cv.glmnet(x, d$y, family = "{FAMILIES[kind]}", alpha = {ratio}, {EXACT},
            foldid = fold, lambda = c({", ".join(map(str, path.l1 / ratio))}))
        list(own = own, loss = m$cvm, error = m$cvsd, best = m$lambda.min,
             b = as.vector(coef(m, s = "lambda.min")))""",
        dealt(),
    )
    assert list(path.l1[:5] / ratio) == pytest.approx(theirs["own"], rel=1e-5)
    # Far past the least loss glmnet clips its probabilities.
    near = slice(path.chosen.argmax() + 5)
    assert list(path.loss[near]) == pytest.approx(theirs["loss"][near], rel=1e-5)
    assert list(path.standard_error[near]) == pytest.approx(theirs["error"][near], rel=1e-3)
    assert result.metrics["l1"] / ratio == pytest.approx(theirs["best"])
    assert result.coefficient_table()["coefficient"] == pytest.approx(theirs["b"], rel=1e-4, abs=0)


def test_a_lasso_predicts_with_its_coefficients():
    frame = study("linear")
    result = fit(frame, "linear", l1=0.5)
    intercept, *weights = result.coefficient_table()["coefficient"]
    expected = intercept + frame.drop(columns="y").to_numpy() @ weights
    assert result.predict(frame)["prediction"] == pytest.approx(expected)


def test_a_level_that_only_the_left_out_site_has_is_named():
    frame = study("linear").assign(ward=np.where(np.arange(600) > 560, "new", "old"))
    result = fit(frame, "linear", l2=0, folds="site")
    assert any("Without s2, some term has no finite estimate" in note for note in result.notes)


def test_a_budget_that_runs_out_is_not_called_converged():
    result = fit(study("logistic"), "logistic", {"stop": {"rounds": 4}}, l1="auto")
    assert (result.status, result.rounds) == ("unconverged", 4)
    assert "Raise stop.rounds" in result.message


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"folds": 70}, "Set task.folds = 60"),
        ({"folds": "site", "shares": ()}, "needs 2 to 200 training sites"),
        ({"l1_ratio": 0.5}, "needs a penalty"),
        ({"l1": 0.1, "l1_ratio": 0.5, "l2": 1}, "Keep one of the two"),
        ({"l1": 0.1, "errors": "robust"}, "needs a fit with no penalty"),
        ({"folds": 5, "objective": "worst-site"}, 'needs objective = "pooled"'),
        ({"l1": 0.1, "y": ["a", "b", "c"] * 200}, "l1 needs two classes"),
        ({"folds": "site", "y": [0, 1] * 150 + [0] * 300}, "Without s0, the target 'y' has the"),
        ({"folds": 5, "job": {"privacy": {"epsilon": 1.0}}}, "folds"),
        ({"l1": 0.1, "job": {"method": {"name": "lbfgs"}}}, "method.name"),
        ({"folds": 5, "kind": "cox", "time": "x0", "event": "y", "target": None}, "folds"),
        ({"l1": 0.1, "kind": "cox", "time": "x0", "event": "y", "target": None}, "l1"),
        ({"folds": 5, "kind": "describe", "target": None}, "folds"),
    ],
)
def test_refused(keys, words):
    frame, keys = study("logistic"), {"kind": "logistic"} | keys
    with pytest.raises(InputError, match=words):
        fit(frame.assign(y=keys.pop("y", frame.y)), **keys)


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"folds": 10}, None),
        ({"l1": "auto", "shares": [0.92]}, None),
        ({"folds": 10, "shares": [0.92]}, "Set task.folds = 4"),
        ({"folds": "site"}, "shows each site's own gradients"),
    ],
)
def test_a_fold_that_one_site_has_to_itself_needs_consent(monkeypatch, keys, refusal):
    monkeypatch.setattr(simulator, "ONE_OWNER", replace(simulator.ONE_OWNER, allow_unmasked=False))
    if refusal:
        with pytest.raises(InputError, match=refusal):
            fit(study("logistic"), "logistic", **keys)
    else:
        assert "cv_auc" in fit(study("logistic"), "logistic", **keys).metrics
