"""Few of many sites in each round."""

import numpy as np
import pytest

import tersefed
from bench import Bench
from local_tasks import Softmax
from tersefed_core.protocol.messages import Kind

pytestmark = pytest.mark.filterwarnings("ignore::tersefed.DataWarning")


def job(masks, fraction=0.1, rounds=60, **method):
    return {
        "task": {"kind": "custom"},
        "method": {"period": 5, **method},
        "sites": {"fraction": fraction},
        "stop": {"rounds": rounds},
        "privacy": {"secure_aggregation": masks},
    }


@pytest.mark.parametrize(("masks", "fewer"), [(False, 6), (True, 4)])
@pytest.mark.slow
def test_it_has_fedavgs_quality_in_fewer_bytes(masks, fewer):
    auto = tersefed.simulate(job(masks), task=Softmax, sites=40)
    plain = tersefed.simulate(job(False, name="fedavg"), task=Softmax, sites=40)
    assert (auto.record["method"], auto.status) == ("fleet", "finished")
    assert auto.record["privacy"]["secure_aggregation"] == masks
    assert auto.metrics["test_loss"] < 1.05 * plain.metrics["test_loss"]
    assert auto.bytes < plain.bytes / fewer


@pytest.mark.parametrize("masks", [False, True])
def test_a_site_gets_one_broadcast_however_long_it_was_away(masks):
    heard = []

    class Listening(Bench):
        def work(self, name):
            message = self.links[name][0][0]
            if message.kind in (Kind.ROUND, Kind.SNAPSHOT):
                heard.append((name, message))
            super().work(name)
            if message.kind == Kind.ROUND and self.run.traffic.rounds < 50:
                held = self.sites[name]._epoch.replica["point"]
                np.testing.assert_array_equal(held, self.run._stage.epoch._lead.replica["point"])

    bench = Listening(job(masks), 30, Softmax)
    bench.connect()
    bench.play_to_round(50)
    assert not any(message.silent or message.kind == Kind.SNAPSHOT for _, message in heard)
    rounds = [[message.round for name, message in heard if name == own] for own in bench.names]
    assert max(np.diff(own, prepend=0).max(initial=0) for own in rounds) > 20
    assert not any(site._epoch.memory.arrays for site in bench.sites.values() if site._epoch)


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.slow
def test_restarts_at_both_ends_cost_no_quality(masks):
    losses = []
    for restarts in (0, 2):
        bench = Bench(job(masks, 0.5), 12, Softmax)
        bench.connect()
        for round in (20, 40)[:restarts]:
            bench.play_to_round(round)
            bench.checkpoint = bench.run.checkpoint()
            bench.restart_coordinator()
            for name in bench.names[::2]:
                bench.restart_site(name)
            bench.connect()
        bench.play()
        assert bench.record["status"] == "finished"
        losses.append(bench.record["metrics"]["test_loss"])
    assert losses[1] < 1.05 * losses[0]


class Device(tersefed.Task):
    """A few rows of one linear model."""

    dtype, rows, batch_size = "float32", 20, 20
    TRUTH = np.random.default_rng(0).standard_normal(50)

    def __init__(self, site):
        self.blocks, self.index = {"w": tersefed.Block(50)}, site.index

    def _errors(self, w):
        x = np.random.default_rng([1, self.index]).standard_normal((self.rows, 50))
        return x, x @ (w - self.TRUTH)

    def loss(self, z):
        return float(np.mean(self._errors(z["w"])[1] ** 2) / 2)

    def train(self, z, period):
        for _ in period:
            x, errors = self._errors(z["w"])
            z["w"] -= 0.1 * x.T @ errors / self.rows
        return z, self.loss(z)


@pytest.mark.slow
def test_ten_thousand_sites_that_are_each_seen_about_once():
    result = tersefed.simulate(job(False, 0.01, 100, period=2), task=Device, sites=10_000)
    assert result.status == "finished"
    assert np.median([site["updates"] for site in result.sites.values()]) == 1
    assert np.linalg.norm(result.tensors["w"] - Device.TRUTH) < 0.05 * np.linalg.norm(Device.TRUTH)


@pytest.mark.slow
def test_the_coordinators_state_does_not_grow_with_the_sites():
    held = []
    for sites in (20, 200):
        bench = Bench(job(True, 4 / sites), sites, Device)
        bench.connect()
        bench.play_to_round(20)
        held.append(sum(array.nbytes for array in bench.run.checkpoint().arrays.values()))
        assert len(bench.run._stage.epoch.log._backlog) == 1
    assert abs(held[1] - held[0]) <= Device.TRUTH.size * 4
