"""The methods against plain transcriptions of the paper's listings, on the same random draws."""

from collections import Counter

import numpy as np
import pytest

from masha_tracing import SERVER, Game, iterations, trace
from tersefed_core.methods.masha import ceg
from tersefed_core.methods.masha.loop import Action

GAMMA, TAU = 0.05, 0.75


def algorithms_3_5_7(game, draws):
    """MASHA1. With a batch π it is VR-MASHA1, and with a subset of the devices PP-MASHA1."""
    z = w = game.start
    for devices, server in draws:
        yield z, w
        z_bar = TAU * z + (1 - TAU) * w
        z_half = z_bar - GAMMA * game.pooled(w)
        sent = [
            devices.compress(m, game.local(m, z_half, pi) - game.local(m, w, pi))
            for m, pi in devices.batches.items()
        ]
        z_next = z_half - GAMMA * server.compress(SERVER, np.mean(sent, axis=0))
        if server.action == Action.REFRESH:
            w = z
        z = z_next


def algorithms_4_6_8(game, draws):
    """MASHA2, VR-MASHA2 and PP-MASHA2."""
    z = w = game.start
    e_devices, e = np.zeros((game.sites, game.size)), np.zeros(game.size)
    for devices, server in draws:
        yield z, w
        z_bar = TAU * z + (1 - TAU) * w
        z_half = z_bar - GAMMA * game.pooled(w)
        sent = []
        for m, pi in devices.batches.items():
            owed = GAMMA * game.local(m, z_half, pi) - GAMMA * game.local(m, w, pi) + e_devices[m]
            sent.append(devices.compress(m, owed))
            e_devices[m] = owed - sent[-1]
        g = server.compress(SERVER, np.mean(sent, axis=0) + e)
        e = e + np.mean(sent, axis=0) - g
        if server.action == Action.REFRESH:
            w = z
        z = z_half - g


def algorithm_9(game, draws):
    """CEG."""

    def mean(round, point):
        return np.mean([round.compress(m, game.local(m, point)) for m in range(game.sites)], axis=0)

    z = game.start
    for first, second in draws:
        yield z
        z_half = z - GAMMA * mean(first, z)
        z = z - GAMMA * mean(second, z_half)


@pytest.mark.parametrize(
    ("name", "batches", "fraction"),
    [
        ("masha1", 1, 1),
        ("masha2", 1, 1),
        ("vr-masha1", 4, 1),
        ("vr-masha2", 4, 1),
        ("pp-masha1", 1, 0.5),
        ("pp-masha2", 1, 0.5),
        ("masha1", 2, 0.75),
        ("masha2", 2, 0.75),
    ],
)
def test_masha_follows_its_listing(name, batches, fraction):
    unbiased = name.endswith("1")
    game, codec = Game(twist=2), "randk" if unbiased else "topk"
    _, rounds = trace(
        game,
        name,
        fraction=fraction,
        rounds=60,
        batches=batches,
        step_size=GAMMA,
        refresh_probability=1 - TAU,
        codec_up={"default": f"{codec}:0.5", "site-2": f"{codec}:0.25", "site-3": "none"},
        codec_down=f"{codec}:0.75",
    )
    draws = iterations(rounds)
    expected = list((algorithms_3_5_7 if unbiased else algorithms_4_6_8)(game, draws))
    found = [(round.replica["z"], round.replica["point"]) for round, _ in draws]
    np.testing.assert_allclose(found, expected, atol=1e-6)  # the wire carries float32
    assert len(draws) > 40
    assert sum(server.action == Action.REFRESH for _, server in draws) > 3
    assert {len(round.batches) for round, _ in draws} == {4 * fraction}
    used = {m: round.draws[m][0] for round, _ in draws for m in round.batches}
    assert [used[m].q if unbiased else used[m].delta for m in range(4)] == [2, 4, 1, 2]


def test_ceg_follows_its_listing():
    game = Game(twist=2)
    _, rounds = trace(game, "ceg", rounds=70, step_size=GAMMA, codec_up="randk:0.5")
    coded = [round for round in rounds if round.action in (ceg.Action.WHOLE, ceg.Action.HALF)]
    draws = list(zip(coded[::2], coded[1::2], strict=False))
    found = [first.replica["point"] for first, _ in draws]
    np.testing.assert_allclose(found, list(algorithm_9(game, draws)), atol=1e-6)
    assert len(draws) > ceg.CHECK_EVERY


@pytest.mark.slow
def test_coins_batches_and_samples_are_fair():
    settings = {"fraction": 0.5, "batches": 4, "codec_up": "none", "codec_down": "none"}
    _, rounds = trace(Game(size=2), "masha1", rounds=900, step_size=GAMMA, **settings)
    draws = iterations(rounds)

    def assert_binomial(count, chance):
        assert abs(count - len(draws) * chance) < 4 * np.sqrt(len(draws) * chance * (1 - chance))

    assert_binomial(sum(server.action == Action.REFRESH for _, server in draws), 0.5 / 4)
    picks = Counter((m, *rows) for round, _ in draws for m, rows in round.batches.items())
    assert len(picks) == 16
    for count in picks.values():
        assert_binomial(count, 0.5 / 4)
    alike = sum(len({int(rows[0]) for rows in round.batches.values()}) == 1 for round, _ in draws)
    assert_binomial(alike, 1 / 4)
    assert all(len(round.batches) == 4 for round in rounds if round.action == Action.REFRESH)
