"""`lbfgs` with the sites' Hessians, against closed forms and scikit-learn."""

import zlib

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file, load_breast_cancer
from sklearn.linear_model import LogisticRegression, Ridge

import tersefed
from bench import Bench
from tersefed_core.errors import PacketError
from tersefed_core.methods.solvers import hessians
from tersefed_core.methods.solvers.exact_hessians import Hessian
from tersefed_core.methods.solvers.factor_codec import FactorCodec
from tersefed_core.methods.solvers.whitened import Whitened

LOGISTIC = {"task": {"kind": "logistic"}}
SCALES = np.geomspace(1e-2, 1e3, 20)


def correlated(rows):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 20)) + 3 * rng.normal(size=(rows, 1))


def write_sites(folder, features, targets, count=3):
    """Sorted by the target, so that the sites disagree."""
    files = [folder / f"s{index:02}.svm" for index in range(count)]
    for file, rows in zip(files, np.array_split(np.argsort(targets), count), strict=True):
        dump_svmlight_file(features[rows], targets[rows], str(file), zero_based=False)
    return files


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Correlated columns of very different sizes: the files, and the pooled model."""
    features = correlated(1500)
    labels = features[:, 0] - features[:, 9] > np.random.default_rng(1).logistic(size=1500)
    pooled = LogisticRegression(solver="newton-cholesky", tol=1e-14).fit(features * SCALES, labels)
    files = write_sites(tmp_path_factory.mktemp("table"), features * SCALES, 1 * labels)
    return files, features * SCALES, pooled


def assert_pooled(tensors, table):
    _, features, pooled = table
    ours = expit(features @ tensors["weights"] + tensors["intercepts"])[:, 0]
    np.testing.assert_allclose(ours, pooled.predict_proba(features)[:, 1], atol=1e-4)


def test_the_codec_keeps_every_scale_and_every_flat_direction():
    features = correlated(200)
    features[:, 5] = features[:, 3] + features[:, 4]
    true, codec = (features * SCALES).T @ (features * SCALES), FactorCodec(20)
    payload = codec.encode(codec.triangle(true), 0)
    roots = np.sqrt(np.outer(true.diagonal(), true.diagonal()))
    decoded = codec.matrix(codec.decode(payload, 0)) / roots
    assert len(payload) < 2 * 20 + codec.space.size
    np.testing.assert_allclose(decoded, true / roots, atol=0.04)
    assert -1e-12 < np.linalg.eigvalsh(decoded)[0] < 1e-3


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        bytes(6) + b"not deflated",
        bytes(6) + zlib.compress(bytes(5)),
        bytes(6) + zlib.compress(bytes(10**6)),
        bytes(6) + zlib.compress(bytes(6))[:-2],
        b"\xff\x7f" * 3 + zlib.compress(bytes(6)),
    ],
    ids=["empty", "junk", "short", "long", "torn", "overflowing"],
)
def test_the_codec_refuses_a_misshapen_matrix(payload):
    FactorCodec(3).check(bytes(6) + zlib.compress(bytes(6)), 0)
    with pytest.raises(PacketError):
        FactorCodec(3).check(payload, 0)


def test_an_exact_hessian_gives_newtons_step_and_then_meets_the_secant_equation():
    features = correlated(200) * SCALES
    hessian, gradient = features.T @ features, features[0]
    inverse = Whitened(Hessian(hessian), terms=10**15)
    np.testing.assert_allclose(inverse.times(gradient), np.linalg.solve(hessian, gradient), 1e-6)
    inverse.learn(1 / SCALES, SCALES)
    np.testing.assert_allclose(inverse.times(SCALES), 1 / SCALES, 1e-6)


@pytest.mark.parametrize(
    ("job", "most"),
    [
        ({}, 25),
        ({"method": {"codec_up": "none", "codec_down": "none"}}, 25),
        ({"method": {"codec_up": "none:64"}}, 25),
        ({"sites": {"fraction": 0.6}}, 50),
    ],
    ids=["default", "uncompressed", "float64 up", "in turns"],
)
def test_a_badly_scaled_table_takes_few_rounds(table, job, most):
    result = tersefed.simulate(LOGISTIC | job, table[0])
    assert result.status == "converged" and result.rounds <= most
    assert_pooled(result.tensors, table)


@pytest.mark.parametrize("round", [1, 2, 7])
@pytest.mark.parametrize("lost", ["site", "coordinator"])
def test_a_restart_costs_few_rounds(table, round, lost):
    bench = Bench(LOGISTIC, task=None)
    for bench.data in table[0]:
        bench.restart_site(bench.data.stem)
    bench.connect()
    bench.play_to_round(round)
    if lost == "site":
        bench.restart_site(bench.data.stem)
    else:
        bench.restart_coordinator()
    bench.connect()
    bench.play()
    assert bench.record["status"] == "converged" and bench.record["rounds"] <= 30
    assert_pooled(bench.run.outcome.model.arrays, table)


def test_without_hessians_it_takes_many_more_rounds_and_bytes(table, monkeypatch):
    default = tersefed.simulate(LOGISTIC, table[0])
    monkeypatch.setattr(hessians, "ALLOWANCE", 0)
    plain = tersefed.simulate(LOGISTIC, table[0])
    assert plain.rounds > 4 * default.rounds and plain.bytes > 2 * default.bytes


def test_a_linear_model_is_ridge_regression(tmp_path):
    features = correlated(1500) * SCALES
    targets = features @ (1 / SCALES) + np.random.default_rng(1).normal(size=1500)
    result = tersefed.simulate(
        {"task": {"kind": "linear"}}, write_sites(tmp_path, features, targets)
    )
    assert result.status == "converged" and result.rounds <= 25
    ours = result.predict(tmp_path / "s00.svm")["prediction"]
    theirs = Ridge(alpha=1).fit(features, targets).predict(features[np.argsort(targets)[:500]])
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_start_at_which_the_loss_is_flat_and_wrong_still_converges(table, tmp_path):
    files, features, pooled = table
    flipped = write_sites(tmp_path, features / 1e3, 1 * ~pooled.predict(features))
    start = tersefed.simulate({"task": {"kind": "logistic", "l2": 1e-9}}, flipped)
    result = tersefed.simulate(LOGISTIC, files, init=start)
    assert result.status == "converged"
    assert_pooled(result.tensors, table)


def test_separable_classes_are_separated_though_their_hessians_mislead(tmp_path):
    features, labels = load_breast_cancer(return_X_y=True)
    files = write_sites(tmp_path, (features - features.mean(0)) / features.std(0), labels)
    result = tersefed.simulate({"task": {"kind": "logistic", "l2": 0}}, files)
    assert result.status == "converged" and result.rounds < 200
    assert result.metrics["train_accuracy"] == 1
