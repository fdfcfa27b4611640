"""Each method against a plain transcription of its listing, then under codecs and faults."""

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from local_tasks import Valley, both, simulate, valley_error, valleys
from tersefed_core.methods.local import feedback

NAMES = ["fedavg", "fedprox", "fedadam", "scaffold", "diloco", "adaptive", "lupa", "ada-lupa"]
STEP, PERIOD, ROUNDS = 0.1, 4, 12
PLAIN = {"step_size": STEP, "period": PERIOD, "rounds": ROUNDS, **both("none:64")}


def local_model(task, x, extra=lambda y: 0):
    y = x
    for _ in range(PERIOD):
        y = y - STEP * (task.h * (y - task.c) + extra(y))
    return y


def mean_change(x, extra=lambda y: 0):
    tasks, shares = valleys()
    return np.average([local_model(task, x, extra) for task in tasks], 0, shares) - x


def check(x, **method):
    result = simulate(Valley, **PLAIN, **method)
    assert (result.status, result.rounds) == ("finished", ROUNDS)
    np.testing.assert_allclose(result.tensors["x"], x, rtol=1e-11)


@pytest.mark.parametrize("mu", [0, 0.7])
def test_fedavg_and_fedprox(mu):
    x = np.zeros(Valley.SHAPE)
    for _ in range(ROUNDS):
        x = x + mean_change(x, lambda y, x=x: mu * (y - x))
    check(x, **({"name": "fedprox", "proximal": mu} if mu else {"name": "fedavg"}))


def test_fedadam():
    x, m, v = np.zeros(Valley.SHAPE), 0, 1e-6
    for _ in range(ROUNDS):
        change = mean_change(x)
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        x = x + 0.3 * m / (np.sqrt(v) + 1e-3)
    check(x, name="fedadam", outer_step=0.3)


def test_diloco():
    x, v = np.zeros(Valley.SHAPE), 0
    for done in range(ROUNDS):
        change = mean_change(x)
        v = 0.9 * v + change
        x = x + 0.7 * min(2 * (1 - done / ROUNDS), 1) * (change + 0.9 * v)
    check(x, name="diloco", momentum=0.9, anneal=0.5)


def test_scaffold():
    tasks, shares = valleys()
    x, controls = np.zeros(Valley.SHAPE), np.zeros((3, *Valley.SHAPE))
    for _ in range(ROUNDS):
        shifts = np.average(controls, 0, shares) - controls
        models = [local_model(t, x, lambda y, s=s: s) for t, s in zip(tasks, shifts, strict=True)]
        controls = (x - models) / (PERIOD * STEP) - shifts
        x = np.average(models, 0, shares)
    check(x, name="scaffold")


@pytest.mark.parametrize(("codec", "fraction"), [("none", 1), ("rotate:4", 1), ("rotate:4", 0.4)])
def test_scaffold_reaches_the_pooled_minimum_where_fedavg_drifts(codec, fraction):
    keys = {"step_size": 0.1, "period": 10, **both(codec)}
    errors = {
        name: valley_error(simulate(Valley, 5, 120, fraction, name=name, **keys), 5)
        for name in ("scaffold", "fedavg")
    }
    assert errors["scaffold"] < 1e-6 < 0.01 < errors["fedavg"]


@pytest.mark.parametrize("name", NAMES)
def test_each_works_with_no_step_on_sampled_sites_through_a_codec(name):
    keys = {"outer_step": 0.1} if name == "fedadam" else {}
    result = simulate(Valley, 4, 80, 0.5, name=name, total_steps=400, **both("rotate:4"), **keys)
    assert result.status == "finished"
    assert valley_error(result, 4) < 0.2
    assert max(site["rounds"] for site in result.sites.values()) < result.rounds


@pytest.mark.parametrize("codec", ["topk:0.05", "sparse:0.1", "lowrank:1", "rotate:1"])
@pytest.mark.parametrize("direction", ["codec_up", "codec_down"])
def test_error_feedback_does_not_wind_up_when_sites_converge_in_one_period(codec, direction):
    keys = {"name": "fedavg", "step_size": 0.5, "period": 8, direction: codec}
    assert valley_error(simulate(Valley, rounds=120, **keys)) < 0.3


def test_a_sample_of_a_long_broadcast_is_enough_to_stop_the_wind_up(monkeypatch):
    class Wide(Valley):
        SHAPE = (40, 50)

    monkeypatch.setattr(feedback, "_WATCHED", 400)
    keys = {"name": "fedavg", "step_size": 0.5, "period": 8, "codec_down": "topk:0.1"}
    losses = [point["loss"] for point in simulate(Wide, rounds=60, **keys).curve]
    exact = simulate(Wide, rounds=60, **keys | {"codec_down": "none"}).curve[-1]["loss"]
    assert losses[-1] - exact < 0.01 * (losses[0] - exact)


def test_error_feedback_delivers_what_a_packet_leaves_out():
    class Slope(tersefed.Task):
        def __init__(self, site):
            self.blocks = {"x": tersefed.Block(20)}

        def operator(self, z):
            return {"x": -np.linspace(1, 2, 20)}

    keys = {"name": "fedavg", "step_size": 1.0, "period": 1, **both("topk:0.25")}
    moved = simulate(Slope, rounds=100, **keys).tensors["x"]
    np.testing.assert_allclose(moved, 100 * np.linspace(1, 2, 20), atol=12)


def test_no_whole_model_travels_in_a_compressed_run():
    class Wide(Valley):
        SHAPE = (100, 200)

    result = simulate(Wide, rounds=5, name="fedavg", step_size=0.1, **both("sparse:0.05"))
    assert max(site["bytes_down"] + site["bytes_up"] for site in result.sites.values()) < 12_000


@pytest.mark.parametrize("name", ["fedadam", "diloco", "ada-lupa"])
def test_a_restarted_coordinator_goes_on_with_its_moments_and_its_steps(name):
    method = {"name": name, "total_steps": 400, "period": 5, **both("none:64")}
    calm, shaken = (Bench(bowls.job(method=method), task=Valley) for _ in range(2))
    shaken.connect()
    shaken.play_to_round(8)
    shaken.checkpoint = shaken.run.checkpoint()
    shaken.restart_coordinator()
    for bench in (calm, shaken):
        bench.connect()
        bench.play()
    assert shaken.record["status"] == "finished"
    # Only the estimate of L differs, as it is taken at another point.
    np.testing.assert_allclose(shaken.point, calm.point, rtol=1e-7)


def test_a_late_site_is_not_waited_for_and_the_mean_is_over_the_others():
    method = {"name": "fedavg", "step_size": 0.5, "period": 5}
    bench = Bench(bowls.job(method=method, sites={"quorum": 2, "deadline": 5}, stop={"rounds": 20}))
    bench.connect()
    bench.play_to_round(3)
    while not bench.run.outcome:
        bench.play(frozen=["s02"])
        bench.wait(5)
    np.testing.assert_allclose(bench.point, bowls.solution([0, 1]), atol=1e-6)


def test_constraints_hold_under_momentum_and_a_codec():
    class Boxed(Valley):
        def __init__(self, site):
            super().__init__(site)
            self.blocks = {"x": tersefed.Block(self.SHAPE, within=tersefed.Box(0.0, 1.0))}
            self.c = np.full(self.SHAPE, 3.0)

        def operator(self, z):
            assert 0 <= z["x"].min() <= z["x"].max() <= 1
            return super().operator(z)

    x = simulate(Boxed, rounds=30, name="diloco", step_size=0.1, **both("rotate:2")).tensors["x"]
    assert 0.99 < x.min() <= x.max() <= 1


@pytest.mark.parametrize("rounds", [8, 50])
def test_a_step_that_is_too_long_ends_as_diverged_and_keeps_an_early_point(rounds):
    result = simulate(Valley, rounds=rounds, name="fedavg", step_size=1.3, period=2)
    assert result.status == "diverged"
    assert "step_size" in result.message
    assert valley_error(result) < 3


def test_a_wild_row_shortens_the_automatic_step(tmp_path):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_normal(2000), rng.normal(0, 0.001, 2000)])
    x[0, 1] = 100
    y = x[:, 0] + rng.normal(0, 0.1, 2000)
    np.savetxt(
        tmp_path / "t.csv", np.column_stack([x, y]), "%.5f", ",", header="a,b,y", comments=""
    )
    job = {"task": {"kind": "linear", "target": "y"}, "method": {"name": "fedavg", "batch": 16}}
    result = tersefed.simulate(job, tmp_path / "t.csv", sites=2)
    assert result.metrics["train_rmse"] < 0.11


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"name": "lupa", "step_size": "theory"}, "method.monotonicity"),
        ({"name": "ada-lupa", "rule": "loss", "growth": 1}, "growth belongs"),
        ({"name": "fedavg", "momentum": 1}, "momentum"),
        ({"name": "fedavg", "proximal": 1}, "unknown key"),
    ],
)
def test_mistakes_are_named(method, words):
    with pytest.raises(tersefed.InputError, match=words):
        simulate(Valley, **method)


def test_a_game_is_refused():
    class Game(tersefed.Task):
        def __init__(self, site):
            self.blocks = {"x": tersefed.Block(1), "y": tersefed.Block(1, maximise=True)}

    with pytest.raises(tersefed.InputError, match="needs a loss to minimise"):
        simulate(Game, name="fedavg")


@pytest.mark.parametrize("wire", ["<f4", "<f8"])
def test_a_codec_of_ones_own_may_decode_to_a_view_of_its_payload(wire):
    @tersefed.register(f"view{wire[-1]}")
    class View(tersefed.Codec):
        forms = ("contractive",)

        def encode(self, vector, seed):
            return vector.astype(wire).tobytes()

        def decode(self, payload, seed):
            return np.frombuffer(payload, wire)

    found = simulate(Valley, name="fedavg", **PLAIN | both(f"view{wire[-1]}")).tensors["x"]
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, simulate(Valley, name="fedavg", **PLAIN).tensors["x"], 1e-5)
