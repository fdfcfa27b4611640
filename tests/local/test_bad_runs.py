"""A run is judged by the shared model, and one that goes wrong says so and says why."""

import numpy as np
import pytest

import bowls
from bench import Bench
from local_tasks import Softmax, Valley, simulate, valleys


class Flattering(Valley):
    """Training reports a loss of zero, whatever the shared model's is."""

    def train(self, z, period):
        return {"x": z["x"] + 0.9 * (self.c - z["x"])}, 0.0

    def metrics(self, z):
        return {"loss": self.loss(z)}


class Spoiling(Flattering):
    """From step 20 on, training goes uphill."""

    def train(self, z, period):
        if period.start < 20:
            return super().train(z, period)
        return {"x": z["x"] + 0.15}, 1e3


@pytest.mark.parametrize("name", ["auto", "fedavg"])
def test_the_reported_loss_is_the_shared_models(name):
    result = simulate(Flattering, rounds=6, name=name)
    assert result.record["loss"] == pytest.approx(result.metrics["loss"])
    tasks, shares = valleys()
    first = shares @ [task.loss({"x": 0.0}) for task in tasks]
    assert result.curve[0]["loss"] == pytest.approx(first)
    assert result.record["notes"] == []


@pytest.mark.parametrize("fraction", [1, 0.5])
@pytest.mark.parametrize(("name", "held"), [("auto", "earlier"), ("fedavg", "last")])
def test_a_model_that_ends_worse_than_it_was_is_not_exported_silently(name, held, fraction):
    result = simulate(Spoiling, 6, 35, fraction, name=name, period=1)
    good = simulate(Flattering, 6, 20, fraction, name="fedavg").metrics["loss"]
    [note] = result.record["notes"]
    assert result.status == "finished"
    assert f"holds the {held} one" in note
    assert "the learning rate of the task's optimiser" in note
    assert result.record["loss"] == pytest.approx(result.metrics["loss"])
    # With a sample, which round looks best is partly luck. The last model has 4 times this loss.
    assert (result.metrics["loss"] < 1.5 * good) == (held == "earlier")


def test_a_task_with_no_loss_is_judged_by_its_trainings():
    class Unmeasured(Spoiling):
        has_loss = False

        def train(self, z, period):
            return super().train(z, period)[0], self.loss(z)

    result = simulate(Unmeasured, rounds=35, period=1)
    assert "holds the earlier one" in result.record["notes"][0]
    assert result.metrics["loss"] < 1.2 * simulate(Flattering, rounds=20).metrics["loss"]


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_makes_no_note(seed):
    assert simulate(Softmax, 10, 40, 0.2, seed, period=5).record["notes"] == []


def test_a_run_that_learns_nothing_says_so():
    class Frozen(Softmax):
        rate = 0.0

    [note] = simulate(Frozen, rounds=3, period=2).record["notes"]
    assert "did not lower the loss" in note


def test_a_stopped_run_keeps_its_best_model_across_a_restart():
    bench = Bench(bowls.job(method={"period": 1}, stop={"rounds": 60}), task=Spoiling)
    bench.connect()
    bench.play_to_round(30)
    bench.checkpoint = bench.run.checkpoint()
    bench.restart_coordinator()
    bench.connect()
    bench.play_to_round(35)
    bench.tell(bench.run.stop)
    np.testing.assert_allclose(bench.point, simulate(Flattering, rounds=20).tensors["x"], atol=0.3)


def test_a_diverged_run_keeps_the_point_of_least_loss():
    result = simulate(Flattering, rounds=40, name="fedavg", momentum=0.9, outer_step=1.7)
    assert result.status == "diverged"
    assert "Lower method.momentum" in result.message
    assert result.metrics["loss"] == pytest.approx(
        min(p["loss"] for p in result.curve if p["loss"])
    )


class TooFast(Valley):
    def train(self, z, period):
        for _ in range(period.steps):
            z["x"] -= 30 * self.operator(z)["x"]
        return z, self.loss(z)


class WithAHole(Softmax):
    def __init__(self, site):
        super().__init__(site)
        if site.index == 1:
            self.x[7, 0] = np.nan


@pytest.mark.parametrize("name", ["auto", "fedavg", "diloco"])
@pytest.mark.parametrize(
    ("task", "period", "words"),
    [
        (TooFast, 1, "Lower the learning rate of the task's optimiser"),
        (TooFast, 300, "Lower the learning rate of the task's optimiser"),
        (WithAHole, 5, "the data or the loss, and not the learning rate: site-2 got a NaN"),
    ],
)
def test_advice_fits_the_cause(task, period, words, name):
    result = simulate(task, rounds=20, name=name, period=period)
    assert result.status == "diverged"
    assert words in result.message
    assert not any(tensor.any() for tensor in result.tensors.values())
