"""Worst-site weights and the sites' Hessians are independent parts of `lbfgs`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

import bowls
import tersefed
from tersefed_core.constraints import Simplex
from tersefed_core.tasks import custom
from tersefed_core.tasks.agreement import Curvature

PENALTY, SITES = 2.0, 3
SCALES = np.geomspace(1, 1e3, bowls.SIZE)


def loss_at(index, x):
    return bowls.CURVATURE @ (SCALES * x - bowls.centre(index)) ** 2 / 2


def worst_loss(x):
    losses = np.array([loss_at(index, x) for index in range(SITES)])
    weights = Simplex().project(losses / PENALTY)
    return weights @ losses - PENALTY / 2 * np.sum((weights - 1 / SITES) ** 2)


class Scaled(bowls.Bowl):
    def loss(self, z):
        return super().loss({"x": SCALES * z["x"]})

    def operator(self, z):
        return {"x": SCALES * super().operator({"x": SCALES * z["x"]})["x"]}

    def hessian(self, point, exact):
        return np.diag(bowls.CURVATURE * SCALES**2)


def solve(monkeypatch, curvature, masked):
    problem = custom.Problem
    with monkeypatch.context() as patch:
        extras = {"weight_penalty": PENALTY, "curvature": curvature}
        patch.setattr(custom, "Problem", lambda *a, **k: replace(problem(*a, **k), **extras))
        job = bowls.job(stop={"tolerance": 1e-9}, privacy={"secure_aggregation": masked})
        return tersefed.simulate(job, task=Scaled, sites=SITES)


@pytest.mark.parametrize(("masked", "most"), [(False, 0.5), (True, 1)])
def test_together_they_reach_the_same_optimum_in_fewer_rounds(monkeypatch, masked, most):
    best = minimize(lambda u: worst_loss(u / SCALES), np.zeros(bowls.SIZE), tol=1e-12)
    curvatures = None, Curvature(10**6, constant=True)
    plain, newton = (solve(monkeypatch, each, masked) for each in curvatures)
    for result in (plain, newton):
        assert result.status == "converged"
        assert result.record["loss"] == pytest.approx(best.fun)
        np.testing.assert_allclose(SCALES * result.tensors["x"], best.x, atol=1e-4)
    assert newton.rounds < most * plain.rounds
