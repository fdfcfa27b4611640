"""What a model with a random intercept refuses, what it says, and what its sums show."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tersefed
from tersefed import InputError, simulator
from tersefed_core.tables.inference.sums import from_triangle
from tersefed_core.tables.mixed.criterion import Criterion
from tersefed_core.tables.report.model import Model


def visits(sizes, seed=0):
    random, groups = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x, noise = random.normal(size=(2, len(groups)))
    y = x + noise + random.normal(size=len(sizes))[groups]
    return pd.DataFrame({"y": y, "x": x, "patient": groups, "w": random.uniform(1, 2, len(x))})


ROWS = visits([4] * 20)


def fit(rows=ROWS, job=None, **keys):
    task = {"kind": "linear", "target": "y", "features": ["x"], "random_intercept": "patient"}
    sites = {f"s{home}": own for home, own in rows.groupby(rows.patient % 2)}
    return tersefed.simulate({"task": task | keys} | (job or {}), sites)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"l2": 0.1}, "random_intercept needs a fit with no penalty"),
        ({"l1": "auto"}, "random_intercept needs a fit with no penalty"),
        ({"folds": 5}, "does not go with folds"),
        ({"errors": "robust"}, "does not go with errors"),
        ({"cluster": "site"}, "does not go with cluster"),
        ({"site_estimates": True}, "does not go with site_estimates"),
        ({"objective": "worst-site"}, 'needs objective = "pooled"'),
        ({"random_intercept": "site", "site_intercepts": True}, "both give each site an intercept"),
        ({"random_intercept": "patent"}, "patient"),
        ({"job": {"privacy": {"epsilon": 1.0}}}, "random_intercept"),
        ({"job": {"method": {"name": "lbfgs"}}}, "method.name"),
        ({"random_intercept": "site", "holdout_sites": ["s1"]}, "all rows in one group"),
        ({"rows": visits([1] * 40)}, "Every group by 'patient' has one row"),
        ({"rows": ROWS.assign(y=ROWS.index % 3), "kind": "logistic"}, "needs two classes"),
        ({"rows": ROWS.assign(y=ROWS.x * 2 + 1)}, "predict the target exactly"),
        (
            {"rows": ROWS.assign(x=ROWS.patient % 2), "random_intercept": "site"},
            "tell every group from the others",
        ),
    ],
)
def test_refused(keys, words):
    with pytest.raises(InputError, match=words):
        fit(**keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"job": {"stop": {"rounds": 1}}},
        {"job": {"stop": {"rounds": 4}}},
        {"rows": ROWS.assign(y=np.sin(ROWS.patient))},
    ],
)
def test_a_fit_that_did_not_settle_gives_no_figures(keys):
    result = fit(**keys)
    assert result.status == "unconverged"
    assert result.rounds <= keys.get("job", {}).get("stop", {}).get("rounds", 60)
    assert np.isnan(result.coefficient_table()["coefficient"]).all()
    assert "random_effects" not in result.tables


def test_separated_classes_have_no_estimates():
    result = fit(ROWS.assign(y=(ROWS.x > 0) * 1), kind="logistic")
    assert set(result.coefficient_table()["note"]) == {"separation"}
    assert "random_effects" not in result.tables


def test_groups_of_one_class_each_are_warned_of():
    result = fit(ROWS.assign(y=(ROWS.patient % 4 < 2) * 1), kind="logistic")
    assert any("approximation is poor" in note for note in result.notes)


def test_vast_groups_give_the_mean_and_variance_of_their_own_intercepts():
    """Each group stands for a thousand million trials, so its log-odds is as good as known."""
    odds = np.random.default_rng(0).normal(-1, 0.7, 24)
    chances, patients = 1 / (1 + np.exp(-odds)), np.arange(len(odds))
    rows = pd.concat(
        pd.DataFrame({"y": y, "x": x, "patient": patients, "w": 5e8 * share})
        for y, share in ((1, chances), (0, 1 - chances))
        for x in (-1, 1)
    )
    result = fit(rows, kind="logistic", weights="w")
    table = result.coefficient_table()
    assert table["coefficient"] == pytest.approx([odds.mean(), 0], abs=1e-6)
    assert table["standard_error"][0] == pytest.approx(odds.std() / len(odds) ** 0.5, rel=1e-5)
    assert result.table("random_effects")["variance"][0] == pytest.approx(odds.var(), rel=1e-5)


def test_the_sums_of_a_linear_model_show_the_one_row_that_is_alone_in_its_group(monkeypatch):
    """With groups of two sizes, the two derivatives of one round split into the sizes' sums."""
    heard, ask = [], Criterion._ask

    def listening(criterion, topic, fields, coefficients, variance):
        sums = yield from ask(criterion, topic, fields, coefficients, variance)
        heard.append((criterion, sums))
        return sums

    monkeypatch.setattr(Criterion, "_ask", listening)
    rows = visits([2] * 30 + [1])
    centre, factor = Model.from_document(fit(rows).model).design.standardisation
    criterion, sums = heard[0]
    # At a variance of 0 they are −(B₁ + 4B₂) and 2(B₁ + 8B₂), in their units.
    unit = criterion.census.noise
    alone = from_triangle(-2 * sums["slope"] / unit - sums["curvature"] / (2 * unit**2))
    inverse = np.linalg.inv(criterion.basis)
    standard = (inverse.T @ alone[:-1, :-1] @ inverse)[0, -1]
    assert centre + standard / factor == pytest.approx([rows.x.iloc[-1]])


@pytest.mark.parametrize(
    ("singles", "keys", "refusal"),
    [
        (9, {}, "alone in their group, as all sites have under 10"),
        (30, {"weights": "w"}, "alone in their group, as weights tell them apart"),
        (10, {}, None),
        (0, {"weights": "w"}, None),
        (1, {"kind": "logistic", "positive_above": 0}, None),
    ],
)
def test_so_such_rows_need_their_owners_consent(monkeypatch, singles, keys, refusal):
    monkeypatch.setattr(simulator, "ONE_OWNER", replace(simulator.ONE_OWNER, allow_unmasked=False))
    rows = visits([4] * 30 + [1] * singles)
    if refusal:
        with pytest.raises(InputError, match=refusal):
            fit(rows, **keys)
    else:
        assert fit(rows, **keys).status == "converged"


def test_what_a_site_sends_does_not_grow_with_its_groups():
    few, many = (fit(visits([size] * (2400 // size))) for size in (200, 2))
    for_a_round = [own.record["bytes_up"] / own.rounds for own in (few, many)]
    assert for_a_round[1] == pytest.approx(for_a_round[0], rel=0.3)
