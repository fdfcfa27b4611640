"""The multiple of the last step that opens each step of a larger model."""

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from games import minimisation, quadratic, solve
from tersefed_core.methods.solvers import oracle

CURVATURES = np.geomspace(1, 1000, 2000)


class Wide(bowls.Bowl):
    def __init__(self, site):
        self.blocks = {"x": tersefed.Block(200)}
        self.centre = np.random.default_rng(site.index).standard_normal(200)

    def operator(self, z):
        return {"x": CURVATURES[:1000:5] * (z["x"] - self.centre)}

    def loss(self, z):
        return CURVATURES[:1000:5] @ (z["x"] - self.centre) ** 2 / 2


def test_it_saves_bytes_on_the_way_down(monkeypatch):
    root = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 400)))[0]
    matrix = root * CURVATURES[::5] @ root.T

    def bytes_a_round():
        task = minimisation(lambda x: (x @ matrix @ x / 2 - x.sum(), matrix @ x - 1), np.zeros(400))
        result = solve(task)
        np.testing.assert_allclose(matrix @ result.tensors["x"], 1, atol=1e-5)
        return result.record["bytes_down"] / result.rounds

    carried = bytes_a_round()
    monkeypatch.setattr(oracle, "_WORTH_A_CARRY", 10**9)
    assert carried < 0.95 * bytes_a_round()


def test_it_keeps_the_point_within_the_constraints():
    task = minimisation(quadratic(CURVATURES[:150]), np.zeros(150), within=tersefed.Box(None, 0.5))
    result = solve(task)
    assert result.status == "converged" and result.tensors["x"].max() <= 0.5
    np.testing.assert_allclose(result.tensors["x"], 0.5, atol=1e-5)


@pytest.mark.parametrize("name", ["lbfgs", "mixed-extragradient"])
@pytest.mark.parametrize("lost", ["site", "coordinator"])
def test_the_sites_still_hold_one_point_after_a_restart(name, lost):
    bench = Bench(bowls.job(method={"name": name}, stop={"tolerance": 1e-8}), task=Wide)
    bench.connect()
    bench.play_to_round(12)
    bench.restart_site("s01") if lost == "site" else bench.restart_coordinator()
    bench.connect()
    bench.play()
    centres = [np.random.default_rng(index).standard_normal(200) for index in range(3)]
    assert bench.record["status"] == "converged"
    np.testing.assert_allclose(bench.point, np.mean(centres, axis=0), atol=1e-6)
