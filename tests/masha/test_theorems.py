"""The paper's bounds, at its own steps, over so many rounds that standing still would fail."""

import numpy as np
import pytest
from numpy.linalg import norm

from masha_tracing import SERVER, Game, iterations, trace
from tersefed_core.methods.masha import ceg

SEEDS = range(4)


def slopes(game, batches):
    """L_m² on all rows, and its mean over the batches."""
    parts = np.array_split(np.arange(game.rows[0]), batches)
    return (
        np.array([game.lipschitz(m) ** 2 for m in range(game.sites)]),
        np.array([np.mean([game.lipschitz(m, p) ** 2 for p in parts]) for m in range(game.sites)]),
    )


def c_q(game, q_dev, q_serv, batches=1, b=None):
    whole, batched = slopes(game, batches)
    b = b or game.sites
    return np.sqrt(q_serv / (b * game.sites) * np.sum(q_dev * batched + (b - 1) * whole.mean()))


def assert_strongly_monotone_bound(game, name, gamma, shrinkage, fraction, seeds, **method):
    """E(‖ẑ − z*‖² + ‖w − z*‖²) ≤ (1 − μγ/2)^k · 2‖z⁰ − z*‖², until that factor is `shrinkage`."""
    rate, solution = 1 - game.mu * gamma / 2, game.solution
    count = int(np.log(shrinkage) / np.log(rate)) + 2
    budget = int(count * (1 + 1.25 * method["refresh_probability"])) + 20
    errors = []
    for seed in range(seeds):
        _, rounds = trace(
            game, name, fraction=fraction, seed=seed, rounds=budget, step_size="theory", **method
        )
        pending, distances = {}, []
        for round, following in iterations(rounds)[:count]:
            assert round.replica["step"][0] == pytest.approx(gamma)
            z_hat, w = round.replica["z"] - sum(pending.values()), round.replica["point"]
            distances.append(norm(z_hat - solution) ** 2 + norm(w - solution) ** 2)
            if name.endswith("2"):
                pending |= {m: round.errors[m] / len(round.batches) for m in round.batches}
                pending[SERVER] = following.errors[SERVER]
        errors.append(distances)
    bound = rate ** np.arange(count) * 2 * norm(game.start - solution) ** 2
    assert np.all(np.mean(errors, axis=0)[1:] <= bound[1:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "batches", "b"),
    [("masha1", 1, 4), ("vr-masha1", 4, 4), ("pp-masha1", 1, 2)],
    ids=["D.1", "F.2", "G.1"],
)
def test_unbiased_strongly_monotone(name, batches, b):
    game, chance = Game(twist=1), 0.25
    gamma = min(np.sqrt(chance) / (2 * c_q(game, 4, 2, batches, b)), chance / (2 * game.mu))
    method = {"codec_up": "randk:0.25", "codec_down": "randk:0.5", "batches": batches}
    assert_strongly_monotone_bound(
        game, name, gamma, 0.05, b / 4, 16, refresh_probability=chance, **method
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "batches", "b"),
    [("masha2", 1, 2), ("vr-masha2", 4, 2), ("pp-masha2", 1, 1)],
    ids=["E.1", "F.4", "G.3"],
)
def test_contractive_strongly_monotone(name, batches, b):
    game, chance, delta = Game(sites=2, size=4), 0.25, 4 / 3
    whole, batched = slopes(game, batches)
    typical, ratio = np.sqrt(batched.mean()), game.sites / b
    if ratio == 1:
        slope = 2 * np.sqrt(whole).mean() + 165 * delta**2 * typical
    else:
        slope = (30 * delta + 10 * delta * ratio + 165 * delta**2 * np.sqrt(ratio)) * typical
    gamma = min(chance / (8 * game.mu), np.sqrt(chance) / slope)
    method = {"codec_up": "topk:0.75", "codec_down": "topk:0.75", "batches": batches}
    assert_strongly_monotone_bound(
        game, name, gamma, 1 / 3, b / 2, 4, refresh_probability=chance, **method
    )


def rotation(kind=Game):
    """Each site turns every plane of coordinates at about unit speed. The solution is 0."""
    game = kind(sites=2, size=4, mu=0.0, rows=1)
    for matrices in game.matrices:
        matrices += np.kron(np.eye(2), [[0, 1], [-1, 0]])
    game.offsets -= game.offsets.mean(0)
    game.start = np.array([3.0, -3.0, 2.0, 3.5])
    return game


SPARSE = {"codec_up": "randk:0.5", "codec_down": "randk:0.75", "refresh_probability": 0.5}


@pytest.mark.slow
def test_d1_monotone():
    """On the ball about z* that reaches z⁰, Gap(z) = radius · ‖F(z)‖."""
    game, gaps, bounds = rotation(), [], []
    radius = norm(game.start)
    gamma = np.sqrt(0.5) / (2 * c_q(game, 2, 4 / 3) + 4 * np.sqrt(slopes(game, 1)[0].mean()))
    for seed in SEEDS:
        result, rounds = trace(
            game, "masha1", seed=seed, rounds=500, step_size="theory", average=True, **SPARSE
        )
        draws = iterations(rounds)
        assert draws[0][0].replica["step"][0] == pytest.approx(gamma)
        gaps.append(radius * norm(game.pooled(result.tensors["z"])))
        bounds.append((2 * (2 * radius) ** 2 + 6 * radius**2) / (gamma * len(draws)))
    assert np.mean(gaps) <= min(bounds)
    assert max(bounds) < radius * norm(game.pooled(game.start)) / 2


class Wavy(Game):
    """u + 3 sin u has the sign of u, so ⟨F(z), z − z*⟩ ≥ 0, but it falls around u = π."""

    def bend(self, z):
        return (z + 3 * np.sin(z)) / 16

    def lipschitz(self, m, batch=None):
        return super().lipschitz(m, batch) + 4 / 16


@pytest.mark.slow
def test_d1_non_monotone():
    game, count, means = rotation(Wavy), 1500, []
    near = game.start + 0.01 * np.eye(4)[0]
    assert (game.pooled(near) - game.pooled(game.start)) @ (near - game.start) < 0
    gamma = np.sqrt(0.5) / (2 * c_q(game, 2, 4 / 3))
    for seed in SEEDS:
        _, rounds = trace(game, "masha1", seed=seed, rounds=2400, step_size=gamma, **SPARSE)
        points = [round.replica["point"] for round, _ in iterations(rounds)]
        means.append(np.mean([norm(game.pooled(points[k])) ** 2 for k in range(count)]))
    bound = 16 * norm(game.start) ** 2 / (gamma**2 * count)
    assert np.mean(means) <= bound < norm(game.pooled(game.start)) ** 2 / 2


def ceg_errors(game, q, count):
    """Theorem H.1's step, and the mean of ‖z^k − z*‖² under it."""
    top = slopes(game, 1)[0].max()
    gamma = min(game.mu / (48 * top * (1 + q / game.sites)), 1 / (4 * game.mu))
    errors = []
    for seed in SEEDS:
        settings = {"step_size": "theory", "codec_up": f"randk:{1 / q}"}
        _, rounds = trace(game, "ceg", seed=seed, rounds=int(2.1 * count) + 5, **settings)
        points = [r.replica["point"] for r in rounds if r.action == ceg.Action.WHOLE]
        first = rounds[2]
        mean = np.mean([first.compress(m, game.local(m, game.start)) for m in range(2)], axis=0)
        np.testing.assert_allclose(rounds[3].replica["half"], game.start - gamma * mean, atol=1e-6)
        errors.append(norm(points[:count] - game.solution, axis=1) ** 2)
    return gamma, np.mean(errors, axis=0)


@pytest.mark.slow
def test_h1_where_every_operator_vanishes_at_the_solution():
    game = Game(sites=2, size=4)
    game.offsets = np.array([-game.matrix(m) @ np.ones(4) for m in range(2)])
    gamma, errors = ceg_errors(game, q=2, count=150)
    bound = (1 - game.mu * gamma / 2) ** np.arange(150) * 4
    assert np.all(errors[1:] <= bound[1:])
    assert bound[-1] < errors[0] / 2


@pytest.mark.slow
def test_h1_neighbourhood_is_of_order_gamma_and_not_gamma_squared():
    """The printed term is one iteration's noise. Summing the recursion divides it by μγ/2."""
    game, q = Game(sites=2, size=16), 4
    game.start = game.solution + 0.01
    gamma, errors = ceg_errors(game, q, count=500)
    noise = sum(norm(game.local(m, game.solution)) ** 2 for m in range(2))
    printed = 16 * q * gamma**2 / game.sites**2 * noise
    assert 2 * printed < errors[300:].mean() < printed / (game.mu * gamma / 2)
