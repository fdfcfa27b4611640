"""What holds for every method that uses the gradient oracle."""

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from games import minimisation, quadratic, solve
from tersefed_core.methods.solvers.oracle import Oracle, OracleMethod

METHODS = ["lbfgs", "mixed-extragradient", "extragradient", "descent-ascent"]
CURVATURES, ZERO = np.geomspace(1, 4, 30), np.zeros(30)
TASK = minimisation(quadratic(CURVATURES), ZERO, discord=10)


def true_residual(result):
    return np.linalg.norm(CURVATURES * (result.tensors["x"] - 1)) / np.linalg.norm(CURVATURES)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    "codecs",
    [
        {"codec_up": "rotate:2", "codec_down": "rotate:2"},
        {"codec_up": "topk:0.3", "codec_down": "topk:0.3"},
        {"codec_up": {"site-1": "none", "site-2": "int8"}},
    ],
)
def test_the_reported_residual_bounds_the_true_one_with_any_codec(name, codecs):
    result = solve(TASK, {"name": name} | codecs, stop={"tolerance": 1e-4})
    assert result.status == "converged"
    assert true_residual(result) <= result.residual <= 1e-4


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("discord", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_first_point_that_is_the_solution_converges_at_once(name, discord, dtype):
    result = solve(minimisation(quadratic(CURVATURES), ZERO + 1, discord, dtype), {"name": name})
    assert result.status == "converged" and result.rounds < 10
    assert (result.tensors["x"] == 1).all()


@pytest.mark.parametrize("name", METHODS)
def test_going_past_the_solution_does_no_harm(name):
    task = minimisation(quadratic(CURVATURES[:2]), ZERO[:2])
    result = solve(task, {"name": name}, stop={"tolerance": 0, "rounds": 200})
    assert result.status == "finished"
    np.testing.assert_allclose(result.tensors["x"], 1, atol=1e-9)


@pytest.mark.parametrize("name", METHODS)
def test_a_nan_at_the_first_point_diverges_and_names_the_sites(name):
    result = solve(minimisation(lambda x: (0.0, x * np.nan), ZERO), {"name": name})
    assert result.status == "diverged" and "site-1" in result.message


@pytest.mark.parametrize("based", [False, True])
def test_the_error_bound_survives_a_huge_operator_on_the_way(based):
    evaluations = []

    def cubic(x):
        return 0.0, x**3 - 1

    @tersefed.register(f"detour-{based}")
    class Detour(OracleMethod):
        def lead(self, lead):
            oracle = Oracle(self, lead)
            start = yield from oracle.open()
            yield from oracle.evaluate(ZERO + np.pi * 1e6)
            for _ in range(20):
                evaluations.append(
                    (yield from oracle.evaluate(ZERO + 0.5, start if based else None))
                )

    codecs = {"codec_up": "rotate", "codec_down": "rotate"}
    solve(minimisation(cubic, ZERO), {"name": f"detour-{based}"} | codecs)
    assert len(evaluations) == 20
    for evaluation in evaluations:
        assert np.linalg.norm(evaluation.operator - cubic(evaluation.point)[1]) <= evaluation.error
    if based:
        assert evaluations[0].error < evaluations[0].residual


class Slow(bowls.Bowl):
    curvatures = np.geomspace(1, 300, 30)

    def __init__(self, site):
        self.blocks = {"x": tersefed.Block(30)}
        self.centre = np.random.default_rng(site.index).standard_normal(30)

    def operator(self, z):
        return {"x": self.curvatures * (z["x"] - self.centre)}

    def loss(self, z):
        return self.curvatures @ (z["x"] - self.centre) ** 2 / 2


@pytest.mark.parametrize("name", METHODS[:2])
def test_a_new_epoch_near_the_solution_costs_few_rounds(name):
    def play(interrupt_at=None):
        bench = Bench(bowls.job(method={"name": name}, stop={"tolerance": 1e-8}), task=Slow)
        bench.connect()
        if interrupt_at:
            bench.play_to_round(interrupt_at)
            bench.restart_site("s01")
            bench.connect()
        bench.play()
        assert bench.run.outcome.record["status"] == "converged"
        assert any(event.kind == "restarted" for event in bench.events) == bool(interrupt_at)
        return bench.run.traffic.rounds

    unbroken = play()
    assert play(unbroken - 6) <= unbroken + 12
