"""The default for networks, against uncompressed FedAvg on tasks that pull it different ways."""

from functools import cache

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from local_tasks import Softmax, Valley, both, simulate
from tersefed_core.codecs.grid import Grid


class Stiff(Valley):
    """Each site reaches its own minimum in every period, so any error is asked for again."""

    SHAPE = (60, 70)

    def train(self, z, period):
        return {"x": self.c}, self.loss(z)

    def metrics(self, z):
        return {"test_loss": self.loss(z)}


class Overshooting(Stiff):
    """Each period goes almost twice too far, which leaves no room for momentum."""

    def train(self, z, period):
        return {"x": z["x"] + 1.8 * (self.c - z["x"])}, self.loss(z)


class Noiseless(tersefed.Task):
    """A loss that falls by orders of magnitude, so that a small error is a large share of it."""

    def __init__(self, site):
        self.blocks, self.h = {"x": tersefed.Block((100, 50))}, np.geomspace(1, 0.02, 50)
        self.c = np.random.default_rng(0).standard_normal((100, 50))

    def train(self, z, period):
        return {"x": z["x"] + self.h * (self.c - z["x"])}, self.loss(z)

    def loss(self, z):
        return float(np.sum(self.h * (z["x"] - self.c) ** 2))

    def metrics(self, z):
        return {"test_loss": self.loss(z)}


class WithoutLoss(Softmax):
    has_loss = False


@cache
def fedavg(task, sites, rounds, fraction):
    return simulate(task, sites, rounds, fraction, name="fedavg", period=5)


@pytest.mark.parametrize(
    ("task", "sites", "rounds", "fraction", "fewer"),
    [
        (Softmax, 4, 60, 1, 25),
        (Softmax, 4, 5, 1, 4),
        (Softmax, 1, 1, 1, 1),
        (Softmax, 10, 40, 0.2, 4),
        (WithoutLoss, 4, 60, 1, 20),
        (Stiff, 3, 40, 1, 3),
        (Overshooting, 3, 40, 1, 3),
        (Noiseless, 2, 60, 1, 10),
    ],
)
def test_it_matches_fedavg_in_fewer_bytes(task, sites, rounds, fraction, fewer):
    auto, plain = (
        simulate(task, sites, rounds, fraction, period=5),
        fedavg(task, sites, rounds, fraction),
    )
    chosen = "adaptive" if fraction == 1 else "fleet"
    assert (auto.record["method"], auto.status, auto.rounds) == (chosen, "finished", rounds)
    assert auto.metrics["test_loss"] < 1.05 * plain.metrics["test_loss"]
    assert auto.bytes < plain.bytes / fewer


def test_with_nothing_left_to_adapt_it_is_fedavg():
    plain = simulate(Softmax, 4, 5, period=5, momentum=0, anneal=0, **both("none"))
    np.testing.assert_array_equal(plain.tensors["w"], fedavg(Softmax, 4, 5, 1).tensors["w"])


@pytest.mark.parametrize(
    "keys", [{"codec_down": "rotate:4"}, {"codec_up": {"site-1": "int8"}}, both("rotate:4")]
)
def test_a_named_codec_replaces_the_grid_only_where_it_is_named(keys):
    result = simulate(Softmax, 4, 60, period=5, **keys)
    assert result.metrics["test_loss"] < 1.05 * fedavg(Softmax, 4, 60, 1).metrics["test_loss"]
    first, second = (result.sites[name] for name in ("site-1", "site-2"))
    four_bits = 60 * 5000 / 2
    assert (first["bytes_down"] > four_bits) == ("codec_down" in keys)
    assert (first["bytes_up"] > four_bits) == ("codec_up" in keys)
    assert (second["bytes_up"] > four_bits) == (len(keys) == 2)


def test_the_sites_share_one_grid_that_differs_by_tensor_and_round(monkeypatch):
    class Uneven(Noiseless):
        def __init__(self, site):
            super().__init__(site)
            self.blocks["y"], self.pace = tersefed.Block((100, 50)), 1 + site.index

        def train(self, z, period):
            moved, loss = super().train(z, period)
            return moved | {"y": 1e-4 * self.pace * moved["x"]}, loss

    grids, encode_on = [], Grid.encode_on

    def recording(self, spacings, vector):
        grids.append(self.spacings(payload := encode_on(self, spacings, vector)))
        return payload

    monkeypatch.setattr(Grid, "encode_on", recording)
    job = bowls.job(stop={"rounds": 20}, privacy={"secure_aggregation": False})
    tersefed.simulate(job, task=Uneven, sites=2)
    first, second, _ = np.reshape(grids, (20, 3, 2))[1:].transpose(1, 0, 2)
    assert np.array_equal(first, second)
    assert (first[:, 0] > 100 * first[:, 1]).all()
    assert first[0, 0] > 5 * first[-1, 0]


def test_it_falls_back_where_only_its_momentum_diverges():
    class Cliff(Stiff):
        """Past the sites' common minimum lies a NaN, which FedAvg never reaches."""

        def train(self, z, period):
            moved = z["x"] + 0.3 * (3 - z["x"])
            return {"x": moved if z["x"].mean() < 3.05 else moved * np.nan}, self.loss(z)

    result = simulate(Cliff, 3, 40, momentum=0.8)
    assert result.status == "finished"
    assert "went back to its best model" in result.record["notes"][0]
    np.testing.assert_allclose(result.tensors["x"], 3, atol=1e-3)


@pytest.mark.parametrize(("rounds", "falls_back"), [(2, False), (10, True)])
def test_a_spike_in_the_loss_is_waited_out_unless_it_lasts(rounds, falls_back):
    class Spiking(Stiff):
        start = 0

        def train(self, z, period):
            self.start = period.start
            return super().train(z, period)

        def loss(self, z):
            return super().loss(z) * (1000 if 3 <= self.start < 3 + rounds else 1)

    result = simulate(Spiking, 2, 30, period=1)
    assert (result.status, bool(result.record["notes"])) == ("finished", falls_back)


@pytest.mark.parametrize(
    ("name", "masks", "sites_too"),
    [("auto", False, True), ("auto", True, False), ("auto", True, True), ("diloco", False, False)],
)
@pytest.mark.slow
def test_a_restart_costs_little_quality(name, masks, sites_too):
    job = bowls.job(method={"name": name, "period": 5}, stop={"rounds": 60})
    job["privacy"] = {"secure_aggregation": masks}
    calm, shaken = (Bench(job, 4, Softmax) for _ in range(2))
    shaken.connect()
    shaken.play_to_round(10)
    shaken.checkpoint = shaken.run.checkpoint()
    shaken.restart_coordinator()
    for site in shaken.names * sites_too:
        shaken.restart_site(site)
    for bench in (calm, shaken):
        bench.connect()
        bench.play()
    assert name == "diloco" or "took all 300 local steps" in shaken.record["message"]
    calm, shaken = (bench.record["metrics"]["test_loss"] for bench in (calm, shaken))
    # Under masks, sites that restart lose the moves of up to a cycle.
    assert shaken < (1.08 if masks and sites_too else 1.03) * calm
