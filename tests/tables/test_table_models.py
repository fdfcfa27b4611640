"""The federation gives the pooled model."""

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import tersefed
from pooled_reference import design, pooled_chances, worst_site_chances
from table_helpers import agree, clinic, column, fit, predicted, task, write_sites
from tersefed_core.job import parse_task
from tersefed_core.tasks.task import Site

FEATURES = ["age", "dose"], ["ward"]


@pytest.fixture
def sites():
    return [clinic(0), clinic(1, 60, shift=2), clinic(2, 200)]


def build(files, method="auto", **keys):
    spec = parse_task(task(**keys))
    holdings = {file.stem: spec.open(Site(file.stem, file), None) for file in files}
    agreement = agree(spec, holdings, method)
    return agreement, [own.build(agreement.terms) for own in holdings.values()]


@pytest.mark.parametrize("l2", [None, 0.05])
def test_logistic_equals_scikit_learn(tmp_path, sites, l2):
    files, matrix = write_sites(tmp_path, sites), design(sites, *FEATURES)[0]
    expected = pooled_chances(matrix, column(sites, "outcome"), 1 / (l2 * 380) if l2 else 1)
    assert predicted(fit(files, l2=l2), files) == pytest.approx(expected, abs=1e-6)


def test_linear_equals_ridge_in_the_datas_own_units(tmp_path, sites):
    files, matrix = write_sites(tmp_path, sites), design(sites, *FEATURES)[0]
    expected = Ridge(alpha=1).fit(matrix, column(sites, "stay").astype(float)).predict(matrix)
    result = fit(files, kind="linear")
    assert predicted(result, files, "prediction")[:, 0] == pytest.approx(expected, abs=1e-6)
    raw, names = design(sites, *FEATURES, standard=False, references=True)
    named = result.coefficients()
    assert list(named) == ["(intercept)", *names]
    assert raw @ [named[n] for n in names] + named["(intercept)"] == pytest.approx(expected)


def test_sites_with_different_labels_train_one_model(tmp_path):
    sites = [clinic(0, labels="ab"), clinic(1, labels="bc"), clinic(2, 40, labels="c")]
    files = write_sites(tmp_path, sites)
    result = fit(files)
    assert list(result.predict(files[2])) == ["prediction", "p_a", "p_b", "p_c"]
    expected = pooled_chances(design(sites, *FEATURES)[0], column(sites, "outcome"))
    assert predicted(result, files) == pytest.approx(expected, abs=1e-6)
    assert list(result.coefficients()["age"]) == ["a", "b", "c"]


def test_rare_and_missing_categories_have_entries_of_their_own(tmp_path, sites):
    for row, ward in zip(sites[0], ["attic"] * 3 + [""] * 2 + ["west"] * 2, strict=False):
        row["ward"] = ward
    for row in sites[1][:6]:
        row["ward"] = "west"
    files, (matrix, names) = write_sites(tmp_path, sites), design(sites, *FEATURES)
    result = fit(files)
    assert {"ward=west", "ward=(other)", "ward=(missing)"} < set(names)
    assert {*result.coefficients()} == {"(intercept)", *names} - {"ward=east"}
    assert "count as \"(other)\": 'ward' (3 rows)" in " ".join(result.notes)
    expected = pooled_chances(matrix, column(sites, "outcome"))
    assert predicted(result, files) == pytest.approx(expected, abs=1e-6)


def test_many_categories_stay_sparse(tmp_path):
    sites = [clinic(seed, 1500) for seed in (0, 1)]
    for site in sites:
        for number, row in enumerate(site):
            row["ward"] = f"w{number % 150}"
    files = write_sites(tmp_path, sites)
    assert not isinstance(build(files)[1][0].parts["train"].features, np.ndarray)
    expected = pooled_chances(design(sites, *FEATURES)[0], column(sites, "outcome"))
    assert predicted(fit(files), files) == pytest.approx(expected, abs=1e-5)


def test_a_constant_column_gets_no_weight(tmp_path, sites):
    files = write_sites(tmp_path, [[row | {"k": "0.1"} for row in site] for site in sites])
    found = fit(files).coefficient_table()
    assert [found[key][-1] for key in ("term", "coefficient", "note")] == ["k", 0, "never varies"]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_sites_may_stop_at_different_indices(tmp_path, zero_based):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(300, 12)) * (random.random((300, 12)) < 0.2)
    matrix[:100, -2:] = 0
    labels = np.where(matrix[:, :4].sum(axis=1) + random.normal(size=300) > 0, 1, -1)
    files = [tmp_path / "a", tmp_path / "b.txt"]
    for file, rows in zip(files, (slice(100), slice(100, None)), strict=True):
        dump_svmlight_file(matrix[rows], labels[rows], str(file), zero_based=zero_based)
    result = tersefed.simulate({"task": {"kind": "logistic"}}, files)
    assert predicted(result, files) == pytest.approx(pooled_chances(matrix, labels), abs=1e-6)
    assert list(result.predict(files[0])) == ["prediction", "p_-1", "p_1"]


@pytest.mark.parametrize(
    "keys",
    [{"target": "stay", "positive_above": 10}, {"target": "ward", "positive": ["East", "south"]}],
)
def test_a_target_becomes_yes_or_no(tmp_path, sites, keys):
    files = write_sites(tmp_path, sites)
    result = fit(files, features=["age", "dose"], ignore=[], **keys)
    truth = column(sites, keys["target"])
    truth = truth != "north" if "positive" in keys else truth.astype(float) > 10
    expected = pooled_chances(design(sites, ["age", "dose"])[0], truth)[:, 1]
    assert predicted(result, files, "p_yes")[:, 0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "mixed-extragradient"])
def test_worst_site_equals_a_pooled_solver(tmp_path, sites, method):
    files, homes = write_sites(tmp_path, sites), np.repeat(range(3), list(map(len, sites)))
    result = fit(files, {"method": {"name": method}}, objective="worst-site")
    assert ("site_weights" in result.tensors) == (method != "auto")
    expected = worst_site_chances(design(sites, *FEATURES)[0], column(sites, "outcome"), homes)
    assert predicted(result, files) == pytest.approx(expected, abs=1e-5)


def test_worst_site_with_no_penalty_is_the_limit_of_a_small_one(tmp_path, sites):
    files, homes = write_sites(tmp_path, sites), np.repeat(range(3), list(map(len, sites)))
    result = fit(files, objective="worst-site", weight_penalty=0)
    matrix = design(sites, *FEATURES)[0]
    expected = worst_site_chances(matrix, column(sites, "outcome"), homes, penalty=1e-4)
    assert predicted(result, files) == pytest.approx(expected, abs=1e-3)


def test_auc_equals_its_closed_form(tmp_path, sites):
    files, matrix = write_sites(tmp_path, sites), design(sites, *FEATURES)[0]
    positive = column(sites, "outcome") == "yes"
    gaps = (matrix[positive][:, None] - matrix[~positive]).reshape(-1, matrix.shape[1])
    # The game's value is p(1 − p) times the mean of (1 − wᵀ(x₊ − x₋))² over all pairs.
    ridge = 1 / 380 / (2 * positive.mean() * (1 - positive.mean()))
    weights = np.linalg.solve(gaps.T @ gaps / len(gaps) + ridge * np.eye(5), gaps.mean(axis=0))
    result = fit(files, objective="auc")
    assert list(result.predict(files[0])) == ["score"]
    scores = predicted(result, files, "score")[:, 0]
    assert scores == pytest.approx(matrix @ weights, abs=1e-4)
    assert result.metrics["train_auc"] == pytest.approx(roc_auc_score(positive, scores), abs=2e-3)


@pytest.mark.parametrize("keys", [{}, {"kind": "linear"}, {"objective": "auc"}])
def test_equal_batches_average_to_the_operator(tmp_path, sites, keys):
    agreement, [own, *_] = build(write_sites(tmp_path, sites), **keys)
    point = np.random.default_rng(0).normal(size=agreement.problem.layout.size)
    parts = [own.loss_and_operator(point, batch)[1] for batch in np.split(np.arange(own.rows), 4)]
    assert np.mean(parts, axis=0) == pytest.approx(own.loss_and_operator(point)[1])


def test_lipschitz_is_the_top_eigenvalue(tmp_path, sites):
    _, [own, *_] = build(write_sites(tmp_path, sites))
    matrix = np.column_stack([design(sites, *FEATURES)[0][:120], np.ones(120)])
    for batch in (None, np.arange(30)):
        rows = matrix if batch is None else matrix[batch]
        expected = np.linalg.eigvalsh(rows.T @ rows / len(rows))[-1] / 4 + 1 / 380 + 0.05 / 3
        assert own.lipschitz(batch) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("labels", ["ab", "abc"])
def test_huge_scores_give_a_finite_loss(tmp_path, labels):
    agreement, [own] = build(write_sites(tmp_path, [clinic(0, labels=labels)]))
    loss, gradient = own.loss_and_operator(1e4 * np.cos(np.arange(agreement.problem.layout.size)))
    assert np.isfinite([loss, *gradient]).all()


@pytest.mark.parametrize("before", [{}, {"l2": 0}, {"kind": "linear"}, {"site_intercepts": True}])
@pytest.mark.parametrize("after", [{}, {"l2": 0, "reference": {"ward": "south"}}])
def test_a_model_keeps_its_predictions_under_another_schema(tmp_path, sites, before, after):
    newcomer = [row | {"ward": "west"} for row in clinic(5, 30, shift=4)]
    complete = [row for row in sites[0] if row["dose"]]
    *files, probe = write_sites(tmp_path, [*sites, newcomer, complete])
    old = fit(files[:2], **before)
    agreement, _ = build(files, **{"kind": before.get("kind", "logistic")} | after)
    moved = tersefed.Result({}, agreement.export(agreement.adopt(old.model)))
    prefix = "prediction" if "kind" in before else "p_"
    assert predicted(moved, [probe], prefix) == pytest.approx(predicted(old, [probe], prefix))


def test_a_new_label_leaves_the_old_odds(tmp_path):
    complete = [
        [r for r in clinic(n, labels=own) if r["dose"]] for n, own in enumerate(["bc", "a"])
    ]
    files = write_sites(tmp_path, complete)
    old, (agreement, _) = fit(files[:1]), build(files)
    new = tersefed.Result({}, agreement.export(agreement.adopt(old.model))).predict(files[0])
    assert new["p_c"] / (new["p_b"] + new["p_c"]) == pytest.approx(old.predict(files[0])["p_c"])


def test_a_run_starts_from_an_earlier_result(tmp_path, sites):
    files = write_sites(tmp_path, sites)
    first = fit(files)
    assert fit(files, init=first).rounds <= 4 < first.rounds
    with pytest.raises(tersefed.InputError, match="start from is logistic"):
        fit(files, init=first, kind="linear")
