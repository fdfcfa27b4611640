"""A NumPy task that trains by itself, holds statistics or keeps frozen weights."""

import numpy as np
import pytest

import tersefed
from local_tasks import Valley, both, simulate
from tersefed import Block
from tersefed_core.errors import PacketError
from tersefed_core.layout import Layout
from tersefed_core.methods.local.diloco import RATIO
from tersefed_core.methods.local.statistics import ChangedTensors


class InPlace(Valley):
    def train(self, z, period):
        for _ in range(period.steps):
            z["x"] -= 0.1 * period.correct("x", z["x"], self.operator(z)["x"])
        return z, self.loss(z)


class Functional(Valley):
    def train(self, z, period):
        for _ in range(period.steps):
            z = {"x": z["x"] - 0.1 * self.operator(z)["x"]}
        return z, self.loss(z)


@pytest.mark.parametrize(
    ("task", "name"), [(Functional, "fedavg"), (InPlace, "fedprox"), (InPlace, "scaffold")]
)
def test_own_sgd_equals_the_built_in_one(task, name):
    own = simulate(task, rounds=6, name=name, period=3)
    built_in = simulate(Valley, rounds=6, name=name, period=3, step_size=0.1)
    np.testing.assert_allclose(own.tensors["x"], built_in.tensors["x"], rtol=1e-6)


def test_a_correction_that_is_never_applied_is_an_error():
    with pytest.raises(tersefed.InputError, match=r"period\.correct"):
        simulate(Functional, name="scaffold")


@pytest.mark.parametrize(
    ("fraction", "keep", "kept"), [(1, None, 4), (0.5, None, 0), (1, False, 0)]
)
def test_the_optimisers_state_is_kept_only_where_it_stays_fresh(fraction, keep, kept):
    seen = []

    class Counting(Valley):
        def train(self, z, period):
            seen.append(period.memory.get("periods", 0))
            period.memory["periods"] = seen[-1] + 1
            return z, 1.0

    simulate(Counting, 4, 5, fraction, name="fedavg", keep_optimizer=keep)
    assert max(seen) == kept


@pytest.mark.parametrize(
    ("shapes", "rounds", "codec"),
    [
        ([(256, 512), (256,)], 60, "lowrank"),
        ([(8, 384), (384, 8)] * 6, 60, "sparse"),
        ([(100_000,)], 60, "sparse"),
        ([(10, 10)], 60, "rotate"),
        ([(256, 512)], 3, "rotate"),
    ],
)
def test_diloco_fits_its_codec_to_the_model_and_the_budget(shapes, rounds, codec, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # a lone site would get every core

    class Shaped(tersefed.Task):
        dtype = "float32"

        def __init__(self, site):
            self.blocks = {str(index): Block(shape) for index, shape in enumerate(shapes)}

        def train(self, z, period):
            rng = np.random.default_rng(period.seed)
            return {n: v + rng.standard_normal(v.shape, np.float32) for n, v in z.items()}, 1.0

    result = simulate(Shaped, 1, rounds, name="diloco")
    method = result.record["job"]["method"]
    assert method["codec_up"].partition(":")[0] == codec
    if codec != "rotate":
        assert 50 < 8 * rounds * result.record["parameters"] / result.bytes < 1.2 * RATIO


class WithStatistics(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.index, self.rows = site.index, 10 + 7 * site.index
        self.blocks = {
            "count": Block((), statistic="int64"),
            "w": Block(64),
            "variance": Block(50, statistic="float32"),
            "nothing": Block((0, 3), statistic="float32"),
            "flags": Block(3, statistic="bool"),
            "table": Block(5000, statistic="int32"),
        }

    def first_point(self):
        zeros = self.layout.split(self.layout.zeros())
        return zeros | {"variance": np.linspace(0.1, 7, 50), "table": np.arange(5000)}

    def train(self, z, period):
        assert z["variance"].min() >= 0
        z["w"] += 1
        z["count"] += period.steps
        z["variance"][:] = 0
        z["variance"][0] = self.index
        z["flags"][:] = [True, self.index == 0, self.index > 0]
        return z, 1.0


@pytest.mark.parametrize("name", ["adaptive", "diloco", "fedadam"])
def test_statistics_are_averaged_exactly_and_keep_their_shapes_and_types(name):
    result = simulate(WithStatistics, 7, 20, name=name, period=3, **both("rotate:1"))
    model = result.tensors
    assert result.status == "finished"
    assert (model["count"].shape, model["count"].dtype, model["count"]) == ((), np.int64, 60)
    assert (model["nothing"].shape, model["flags"].dtype) == ((0, 3), bool)
    assert model["flags"].tolist() == [True, False, True]
    assert model["table"].dtype == np.int32
    assert np.array_equal(model["table"], np.arange(5000))
    assert model["variance"][0] == pytest.approx(np.average(range(7), weights=range(10, 53, 7)))
    assert not model["variance"][1:].any()
    # The table never changes, so it never travels in a round.
    assert result.bytes - result.record["bytes_setup"] < 20 * 7 * 2 * 400


def test_a_method_that_cannot_average_statistics_refuses_them():
    with pytest.raises(tersefed.InputError, match=r"cannot carry .* \(count"):
        simulate(WithStatistics, name="masha1")


def test_malformed_statistics_are_refused():
    codec = ChangedTensors(Layout({n: Block(3, statistic="float32") for n in "ab"}, "float32"))
    good = codec.encode(np.array([0, 0, 0, 1, 2, 3.0]), 0)
    assert codec.decode(good, 0).tolist() == [0, 0, 0, 1, 2, 3]
    for bad in (b"", good[:-4], good[:5], good + bytes(4), good[:-4] + b"\xff" * 4):
        with pytest.raises(PacketError):
            codec.check(bad, 0)


def test_the_first_model_goes_only_to_sites_that_built_another():
    class Random(InPlace):
        SHAPE = (100, 100)

        def __init__(self, site):
            super().__init__(site)
            self.first = np.random.standard_normal(self.SHAPE) + (site.index == 2)  # noqa: NPY002

        def first_point(self):
            return {"x": self.first}

    sites = simulate(Random, rounds=2, period=1, **both("rotate:1")).sites.values()
    assert [site["bytes_up"] > 80_000 for site in sites] == [True, False, False]
    assert [site["bytes_down"] > 80_000 for site in sites] == [False, False, True]
