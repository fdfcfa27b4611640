"""The local-step methods under masks: against their unmasked selves, closed forms, and faults."""

import numpy as np
import pytest

import bowls
import tersefed
from audit import AuditedBench
from local_tasks import Softmax, Valley, both
from tersefed import Block
from tersefed_core.codecs.codec import Space
from tersefed_core.codecs.grid import Grid
from tersefed_core.methods.local import stagger

NAMES = ["fedavg", "fedprox", "fedadam", "scaffold", "diloco", "adaptive", "lupa", "ada-lupa"]


def run(task, masks=True, sites=4, rounds=12, fraction=1.0, **method):
    job = bowls.job(method=method, stop={"rounds": rounds}, sites={"fraction": fraction})
    job["privacy"] = {"secure_aggregation": masks}
    result = tersefed.simulate(job, task=task, sites=sites)
    assert result.status == "finished"
    return result


def bits_up(result):
    """For each parameter, site and round, less the set-up."""
    answers = sum(site["rounds"] for site in result.sites.values())
    sent = sum(site["bytes_up"] for site in result.sites.values())
    return 8 * sent / answers / result.record["parameters"]


@pytest.mark.parametrize("fraction", [1, 0.5])
@pytest.mark.parametrize("name", NAMES)
def test_masks_do_not_change_what_a_method_computes(name, fraction):
    keys = {"name": name, "step_size": 0.1, "period": 4, "total_steps": 48, **both("none:64")}
    masked, plain = (run(Valley, masks, fraction=fraction, **keys) for masks in (True, False))
    assert masked.bytes != plain.bytes
    np.testing.assert_allclose(masked.tensors["x"], plain.tensors["x"], rtol=1e-9)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_shared_codec_keeps_its_saving_under_masks(bits):
    keys = {"name": "fedavg", "rounds": 30, "period": 5}
    result, exact = run(Softmax, codec_up=f"shared:{bits}", **keys), run(Softmax, False, **keys)
    assert bits < bits_up(result) < bits + 0.6
    assert result.record["notes"] == []
    assert result.metrics["test_loss"] == pytest.approx(exact.metrics["test_loss"], rel=0.01)


def test_with_no_masks_a_shared_codec_is_rotate():
    shared, rotate = (
        run(Valley, False, name="fedavg", step_size=0.1, codec_up=f"{name}:3").tensors["x"]
        for name in ("shared", "rotate")
    )
    assert np.array_equal(shared, rotate)


@pytest.mark.parametrize(
    "keys",
    [
        {"name": "fedavg", "codec_up": "rotate:4"},
        {"name": "fedavg", "codec_up": {"site-1": "shared:4"}},
        {"name": "scaffold", "codec_up": "shared:4"},
    ],
)
def test_a_saving_that_masks_undo_is_noted(keys):
    assert "saved no bytes" in run(Valley, step_size=0.1, **keys).record["notes"][0]


@pytest.mark.parametrize("cycle", stagger.CYCLES)
@pytest.mark.parametrize("first", [0, 5])
def test_a_cycle_covers_every_value(cycle, first):
    grid = Grid(Space(((101, 77), (77,), (), (50, 33)), "float32"))
    values, seen = np.arange(1, grid.space.size + 1, dtype="float32"), np.zeros(grid.space.size)
    for round in range(first, first + cycle):
        own = stagger.Slice(grid, cycle, round)
        own.put(own.take(values), seen)
        assert own.space.size < 1.4 * grid.space.size / cycle
    assert np.array_equal(seen, values)


class Drifting(tersefed.Task):
    """Each period adds a constant, so plain averaging ends at rounds × the sites' mean of those."""

    dtype, SIZE = "float32", 5000

    def __init__(self, site):
        self.rows, rng = 10 * (site.index + 1), np.random.default_rng(site.index)
        self.blocks = {name: Block(self.SIZE) for name in ("large", "small", "frozen", "late")}
        self.pace = 1 + rng.standard_normal(self.SIZE, np.float32)

    def train(self, z, period):
        z["large"] += 1e3 * self.pace
        z["small"] += 1e-6 * self.pace
        z["late"] += self.pace * (period.start >= 20)
        return z, 1.0


def test_what_is_delayed_arrives_whatever_a_tensors_size_and_whenever_it_starts():
    result = run(Drifting, rounds=40, period=1, momentum=0, anneal=0)
    paces = [Drifting(tersefed.Site("", index=index)).pace for index in range(4)]
    pace = np.average(paces, 0, range(1, 5))
    for name, total in {"large": 40e3, "small": 40e-6, "late": 20}.items():
        moved = result.tensors[name] / total
        assert np.linalg.norm(moved - pace) < 0.15 * np.linalg.norm(pace)
        assert moved @ pace / (pace @ pace) == pytest.approx(1, abs=0.04)
    assert not result.tensors["frozen"].any()
    assert bits_up(result) < 3


class OwnRows(tersefed.Task):
    """Each site has values that no other moves, and takes them to their minimum in one period."""

    def __init__(self, site):
        self.blocks, self.index = {"x": Block((8, 1000))}, site.index

    def train(self, z, period):
        z["x"][self.index] = 1
        return z, 0.0

    def loss(self, z):
        return float(np.sum((z["x"][self.index] - 1) ** 2))


def test_the_cycle_shortens_where_the_sites_stall(monkeypatch):
    keys = {"sites": 8, "rounds": 30, "period": 1, "momentum": 0, "anneal": 0}
    left = 1 - run(OwnRows, **keys).tensors["x"].mean()
    monkeypatch.setattr(stagger, "STALLED", 0)
    assert left < 0.5 * (1 - run(OwnRows, **keys).tensors["x"].mean())


class Buffered(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.index, self.rows = site.index, 10 + 7 * site.index
        self.blocks = {
            "w": Block(64),
            "count": Block((), statistic="int64"),
            "variance": Block(200, statistic="float32"),
            "mask": Block((200, 200), statistic="bool"),
            "uses": Block(100, statistic="int32"),
        }

    def first_point(self):
        first = {"variance": np.geomspace(1e-20, 1e6, 200), "mask": np.tri(200)}
        return self.layout.split(self.layout.zeros()) | first

    def train(self, z, period):
        assert z["variance"].min() >= 0
        z["w"] += 1
        z["count"] += period.steps
        z["variance"][:-1] *= np.arange(199) % 2 * 0.5
        z["variance"][-1] = 1e6 * self.index
        z["uses"] += np.arange(100) * (period.start >= 30)
        return z, 1.0


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_buffers_stay_exact_and_a_constant_one_hardly_travels(fraction):
    masked, plain = (run(Buffered, masks, 6, 20, fraction, period=3) for masks in (True, False))
    model = masked.tensors
    assert (model["count"], model["uses"].tolist()) == (60, list(range(0, 1000, 10)))
    assert np.array_equal(model["mask"], np.tri(200))
    assert model["variance"].min() >= 0
    np.testing.assert_allclose(model["variance"], plain.tensors["variance"], 1e-5, 1e-6)
    sent = masked.bytes - masked.record["bytes_setup"]
    assert sent < 20 * 6 * 5000 < 20 * 6 * model["mask"].size


@pytest.mark.parametrize("partners", [(), [("s00", "s01")]])
@pytest.mark.slow
def test_it_goes_on_through_a_late_site_and_restarts(partners):
    job = bowls.job(method={"period": 5}, stop={"rounds": 40}, sites={"quorum": 3, "deadline": 5})

    class Narrow(Softmax):
        width = 300

    bench = AuditedBench(job, 4, Narrow, consent=False, partners=partners)
    bench.connect()
    bench.play_to_round(7)
    for _ in range(3):
        bench.play(lambda: bench.run.traffic.rounds > 10, frozen=["s03"])
        bench.wait(5)
    bench.restart_site("s02")
    bench.connect()
    bench.play_to_round(20)
    bench.checkpoint = bench.run.checkpoint()
    bench.restart_coordinator()
    bench.connect()
    bench.play()
    assert (bench.record["status"], bench.faults) == ("finished", [])
    assert any(row.late for row in bench.rows)
    fedavg = run(Narrow, False, rounds=40, name="fedavg", period=5)
    assert bench.record["metrics"]["test_loss"] < 1.05 * fedavg.metrics["test_loss"]
