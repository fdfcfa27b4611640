import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import tersefed
from games import game, minimisation, quadratic, solve
from tersefed_core.methods.solvers import inverse_hessian

MILD, ZERO = np.geomspace(1, 100, 20), np.zeros(20)
UNCOMPRESSED = {"codec_up": "none", "codec_down": "none"}


def barrier(x):
    """NaN wherever a value is negative."""
    return (20 * x - np.log(x)).sum(), 20 - 1 / x


def steep(x):
    return (np.exp(80 * x) - 800 * x).sum(), 80 * np.exp(80 * x) - 800


def cancelling(x):
    """A quadratic that is zero at its least, as the difference of large terms."""
    return MILD @ x**2 / 2 - 1e3 * MILD @ x + 5e5 * MILD.sum(), MILD * (x - 1e3)


def nearly_linear(x):
    return np.hypot(1, x - 1e4).sum(), (x - 1e4) / np.hypot(1, x - 1e4)


LOSSES = {
    "non-convex": (lambda x: (rosen(x), rosen_der(x)), np.array([-1.2, 1]), 1.0, 1.0),
    "badly scaled": (quadratic(np.geomspace(1, 1e6, 20)), ZERO, 1.0, 1.0),
    "tiny": (quadratic(1e-12 * MILD, 1e-9), ZERO, 1e-21, 1e-9),
    "huge": (quadratic(1e12 * MILD, 1e9), ZERO, 1.0, 1e9),
    "one value": (quadratic(MILD[:1]), ZERO[:1], 1.0, 1.0),
    "NaN beyond a wall": (barrier, np.linspace(0.1, 0.5, 5), 1.0, 0.05),
    "steep": (steep, ZERO[:3], 1.0, np.log(10) / 80),
    "nearly linear": (nearly_linear, ZERO[:3], 1.0, 1e4),
    "cancelling": (cancelling, ZERO + 999, 1.0, 1e3),
    "all offset": (lambda x: (1e20, MILD * (x - 1)), ZERO, 1.0, 1.0),
    "sites far apart": (quadratic(MILD), ZERO, 1e6, 1.0),
}


@pytest.mark.parametrize("name", LOSSES)
def test_it_finds_the_minimum_with_no_settings(name):
    function, start, discord, least = LOSSES[name]
    result = solve(minimisation(function, start, discord), stop={"tolerance": 1e-8})
    assert (result.status, result.record["method"]) == ("converged", "lbfgs")
    assert result.rounds < 300
    left, first = (np.linalg.norm(function(x)[1]) for x in (result.tensors["x"], start))
    assert left <= result.residual * first * (1 + 1e-3) <= 1.01e-8 * first
    np.testing.assert_allclose(result.tensors["x"], least, rtol=2e-2)


def test_float32():
    result = solve(minimisation(quadratic(MILD), ZERO, dtype="float32"))
    assert (result.status, result.tensors["x"].dtype) == ("converged", np.float32)
    np.testing.assert_allclose(result.tensors["x"], 1, atol=2e-2)


@pytest.mark.parametrize(("masked", "saving"), [(False, 4), (True, 3)])
def test_compression_saves_bytes_and_costs_few_rounds(masked, saving):
    task = minimisation(quadratic(np.geomspace(1, 100, 400)), np.zeros(400))
    coded, plain = solve(task, privacy={"secure_aggregation": masked}), solve(task, UNCOMPRESSED)
    assert coded.status == plain.status == "converged"
    assert coded.rounds < 1.5 * plain.rounds and saving * coded.bytes < plain.bytes


def test_a_tolerance_beyond_rounding_ends_soon_and_says_so():
    task = minimisation(quadratic(MILD, np.pi), ZERO, dtype="float32")
    result = solve(task, stop={"tolerance": 1e-14})
    assert result.status == "unconverged" and "rounding" in result.message
    assert result.rounds < 300 and result.residual < 1e-6


def test_an_operator_with_the_wrong_sign_ends_soon_and_says_so():
    result = solve(minimisation(lambda x: (MILD @ x**2 / 2, -MILD * x), ZERO + 1))
    assert result.status == "unconverged" and "not its gradient" in result.message
    assert result.rounds < 300


@pytest.mark.parametrize("function", [lambda x: (x.sum(), x * 0 + 1), lambda x: (-x @ x, -2 * x)])
def test_a_loss_with_no_minimum_diverges(function):
    result = solve(minimisation(function, np.ones(4)))
    assert result.status == "diverged" and np.isfinite(result.tensors["x"]).all()


def test_turns_reach_the_same_model():
    task = minimisation(quadratic(MILD), ZERO)
    keys = {"count": 4, "privacy": {"secure_aggregation": False}}  # masks round by their keys
    whole, halves = solve(task, **keys), solve(task, **keys, sites={"fraction": 0.5})
    assert halves.rounds == 2 * whole.rounds
    np.testing.assert_array_equal(halves.tensors["x"], whole.tensors["x"])


@pytest.mark.parametrize(
    ("task", "method", "message"),
    [
        (game(np.eye(2), lambda z: z), {}, "mixed-extragradient"),
        (minimisation(quadratic(MILD), ZERO, within=tersefed.Ball()), {}, "constraints"),
        (minimisation(quadratic(MILD), ZERO), {"step_size": 0.1}, "Remove method.step_size"),
    ],
)
def test_what_does_not_suit_it_is_refused(task, method, message):
    with pytest.raises(tersefed.InputError, match=message):
        solve(task, {"name": "lbfgs"} | method)


@pytest.mark.parametrize(("budget", "kept"), [(1 << 28, 9), (2 * 12 * 4, 4)])
def test_the_history_is_bfgs_on_the_pairs_that_fit_its_budget(monkeypatch, budget, kept):
    monkeypatch.setattr(inverse_hessian, "HISTORY_BYTES", budget)
    rng, history = np.random.default_rng(0), inverse_hessian.InverseHessian(12)
    pairs = [(s, MILD[:12] * s + 0.1 * rng.normal(size=12)) for s in rng.normal(size=(9, 12))]
    for s, y in pairs:
        history.learn(s, y)
    dense = np.diag(history._first_guess())
    for s, y in pairs[-kept:]:
        across = np.eye(12) - np.outer(s, y) / (s @ y)
        dense = across @ dense @ across.T + np.outer(s, s) / (s @ y)
    np.testing.assert_allclose([history.times(unit) for unit in np.eye(12)], dense, atol=1e-5)


@pytest.mark.parametrize(("size", "pairs"), [(10**5, 335), (10**6, 100), (10**7, 13)])
def test_a_large_model_keeps_100_pairs_where_a_gibibyte_holds_them(size, pairs):
    assert inverse_hessian._room(size) == (pairs, np.float32)
