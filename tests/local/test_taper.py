"""Periods that shorten over a run."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tersefed
from local_tasks import Softmax, simulate
from tersefed_core.methods.local.stagger import Rota
from tersefed_core.methods.local.taper import tapered_period


def periods(mean, rounds):
    found = []
    for done in range(rounds):
        found.append(tapered_period(mean * rounds - sum(found), done, rounds - done))
    return np.array(found)


def asked_of(task, **keys):
    """The steps that the first site is asked for in each round."""
    asked = []

    class Listening(task):
        def train(self, z, period):
            asked.extend([period.steps] * (self.index == 0))
            return super().train(z, period)

    assert simulate(Listening, 4, 12, **keys).status == "finished"
    return asked


class Counting(Softmax):
    takes_asked_steps = True


@pytest.mark.parametrize(("rounds", "offset"), [(5, 4), (100, 10), (1000, 100)])
def test_the_steps_follow_one_over_the_round(rounds, offset):
    wanted = np.diff(np.log(offset + np.arange(rounds + 1)))
    wanted *= 50 * rounds / wanted.sum()
    np.testing.assert_allclose(periods(50, rounds), wanted, atol=1.5)


@given(st.integers(1, 2000), st.integers(1, 150))
def test_every_round_has_a_step_and_no_step_is_lost(mean, rounds):
    found = periods(mean, rounds)
    assert found.sum() == mean * rounds
    assert 1 <= found.min() <= found.max() <= min(max(mean, 500), 4.5 * mean)


@pytest.mark.parametrize(
    ("task", "keys", "tapers"),
    [
        (Counting, {}, True),
        (Counting, {"total_steps": 240}, True),
        (Counting, {"period": 20}, False),
        (Counting, {"passes": 0.8}, False),
        (Counting, {"taper": False}, False),
        (Counting, {"name": "fedavg"}, False),
        (Softmax, {}, False),
        (Softmax, {"taper": True, "period": 20}, True),
    ],
)
def test_only_an_automatic_period_of_a_task_that_keeps_to_it_tapers(task, keys, tapers):
    steps = asked_of(task, **keys)
    assert (len(steps), sum(steps)) == (12, 12 * round(np.mean(steps)))
    assert steps[0] > 2 * steps[-1] if tapers else len(set(steps)) == 1


def test_a_job_with_too_few_rounds_for_its_steps_keeps_its_period():
    assert asked_of(Counting, taper=True, period=10, total_steps=1000) == [10] * 12


def test_sampled_sites_get_equal_periods():
    assert len(set(asked_of(Counting, fraction=0.75))) == 1


def test_the_model_is_good_sooner_and_ends_no_worse():
    job = {"task": {"kind": "custom"}, "stop": {"rounds": 40}, "report": {"every": 1}}
    tapered, equal = (
        tersefed.simulate(job | {"method": {"total_steps": 200}}, task=task, sites=4)
        for task in (Counting, Softmax)
    )
    assert tapered.curve[9]["test_loss"] < equal.curve[14]["test_loss"]
    assert tapered.metrics["test_loss"] < 1.02 * equal.metrics["test_loss"]


def test_under_masks_no_value_waits_for_over_eight_mean_periods(monkeypatch):
    cycles, advance = [], Rota.advance

    def recording(self, longest):
        advance(self, longest)
        cycles.append(self.cycle)

    monkeypatch.setattr(Rota, "advance", recording)
    simulate(Counting, 4, 60, total_steps=600)
    assert max(cycles) == 4
    assert max(cycles * periods(10, 60)) <= 80
