from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

import tersefed
from games import game, joined, minimisation, quadratic, random_matrix, rotation, solve
from tersefed import Ball, Box, Simplex
from tersefed_core.methods.solvers import anderson
from tersefed_core.methods.solvers.anderson import Mix

A = random_matrix(8, seed=3)
GOAL = np.random.default_rng(4).standard_normal(16)
SCALES = np.r_[np.geomspace(1, 1e4, 8), np.ones(8)]


def rooted(force, matrix=A):
    """A pull with this force that makes GOAL the solution."""
    return lambda z: force(z) - force(GOAL) - rotation(matrix) @ GOAL


FREE = {
    "merely monotone": game(A, rooted(lambda z: 0 * z)),
    "cubic": game(A, rooted(lambda z: z**3)),
    "saturating, from afar": game(A, rooted(lambda z: np.tanh(z) + z / 20), start=30.0),
    "steep": game(A, rooted(lambda z: np.sinh(2 * z)), start=3.0),
    "NaN beyond a wall": game(A, rooted(lambda z: np.arctanh(z / 3)), start=2.9),
    "badly scaled": game(A, rooted(lambda z: SCALES * z / 10)),
}


@pytest.mark.parametrize("name", FREE)
def test_it_solves_a_free_game_with_no_settings(name):
    result = solve(FREE[name], stop={"tolerance": 1e-9, "rounds": 600})
    assert (result.status, result.record["method"]) == ("converged", "mixed-extragradient")
    np.testing.assert_allclose(joined(result), GOAL, atol=1e-4)


def test_float32():
    result = solve(game(A, rooted(lambda z: z / 2), dtype="float32"))
    assert (result.status, result.tensors["x"].dtype) == ("converged", np.float32)
    np.testing.assert_allclose(joined(result), GOAL, atol=2e-3)


@pytest.mark.parametrize(
    ("within", "is_inside", "support"),
    [
        (Box(-0.5, 0.5), lambda v: abs(v).max() <= 0.5, lambda f: abs(f).sum() / 2),
        (Ball(2), lambda v: v @ v <= 4 + 1e-12, lambda f: 2 * np.linalg.norm(f)),
    ],
)
def test_a_constrained_game_ends_with_no_duality_gap(within, is_inside, support):
    result = solve(game(A, lambda z: GOAL, (within, within)))
    z = joined(result)
    force = rotation(A) @ z + GOAL
    assert result.status == "converged" and is_inside(z[:8]) and is_inside(z[8:])
    assert force @ z + support(force[:8]) + support(force[8:]) < 1e-4


@pytest.mark.parametrize(
    "payoff", [random_matrix(3, 3, 1), random_matrix(10, 14, 2), np.array([[1.0, 2], [3, 4]])]
)
def test_a_matrix_game_has_the_value_of_its_linear_programme(payoff):
    rows, columns = payoff.shape
    result = solve(game(payoff, lambda z: 0, (Simplex(), Simplex())))
    programme = linprog(
        np.r_[np.zeros(rows), 1],
        np.c_[payoff.T, -np.ones(columns)],
        np.zeros(columns),
        [np.r_[np.ones(rows), 0]],
        [1],
        [(0, None)] * rows + [(None, None)],
    )
    assert result.status == "converged"
    assert (result.tensors["x"] @ payoff).max() == pytest.approx(programme.fun, abs=1e-5)
    assert (payoff @ result.tensors["y"]).min() == pytest.approx(programme.fun, abs=1e-5)


def test_a_loss_in_a_box():
    task = minimisation(quadratic(SCALES**0.25, GOAL), 0 * GOAL, within=Box(0, 1))
    np.testing.assert_allclose(solve(task).tensors["x"], GOAL.clip(0, 1), atol=1e-4)


def test_it_does_not_climb_to_a_maximum_of_a_loss():
    task = minimisation(lambda x: (-x @ x / 2, -x), np.array([0.02, -0.01]), within=Box(-1, 1))
    np.testing.assert_allclose(solve(task).tensors["x"], [1, -1], atol=1e-5)


def test_plain_steps_carry_it_when_every_mix_is_wrong(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(anderson.Anderson, "best", lambda _: Mix(*rng.normal(size=(2, 16)), 1.0))
    result = solve(game(A, rooted(lambda z: z / 2)))
    assert result.status == "converged"
    np.testing.assert_allclose(joined(result), GOAL, atol=1e-4)


def test_it_beats_extragradient_in_rounds_and_bytes():
    matrix = random_matrix(60)
    task = game(matrix, lambda z: z / 10 + 1)
    mixed, plain = solve(task), solve(task, {"name": "extragradient"})
    assert mixed.status == plain.status == "converged"
    assert 2 * mixed.rounds < plain.rounds and 10 * mixed.bytes < plain.bytes


@pytest.mark.slow
def test_a_game_with_no_solution_ends_early_with_its_best_point():
    result = solve(game(random_matrix(3, 2), lambda z: np.ones(5)))
    assert result.status in ("unconverged", "diverged") and result.rounds < 1500
    assert result.residual <= 1


def test_the_example_finds_an_equilibrium():
    example = Path(__file__).parents[2] / "examples" / "custom_game.py"
    result = tersefed.simulate({"task": {"kind": "custom"}}, task=f"{example}:Patrol", sites=3)
    assert result.status == "converged"
    for mixed_strategy in result.tensors.values():
        assert mixed_strategy.min() >= 0 and mixed_strategy.sum() == pytest.approx(1)
