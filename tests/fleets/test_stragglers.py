"""Sites that are too slow for a round send the steps that they have taken."""

import time

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from tersefed_core.protocol.messages import Kind


class Walker(bowls.Bowl):
    """Gradient descent of its own. With `pause`, each step of the last site takes that long."""

    rate = 0.02

    def __init__(self, site):
        super().__init__(site)
        self.pause, self.steps = site.params.get("pause", 0) * (site.index == 2), 0

    def train(self, z, period):
        self.steps = 0
        for _ in period:
            time.sleep(self.pause)
            z["x"] -= self.rate * self.operator(z)["x"]
            self.steps += 1
        return z, self.loss(z)


def job(masks=False, rounds=40, period=20, **sites):
    return bowls.job(
        method={"name": "fedavg", "period": period},
        sites=sites,
        stop={"rounds": rounds},
        privacy={"secure_aggregation": masks},
    )


def started(job, task=Walker, **options):
    bench = Bench(job, 3, task, **options)
    bench.connect()
    bench.play_to_round(1)
    return bench


def is_hurried(bench, name="s02"):
    return any(message.kind == Kind.HURRY for message in bench.links[name][0])


def play_with_a_slow_site(bench, steps):
    """The last site has time for so many steps in each round."""
    site = bench.sites["s02"]
    while not bench.run.outcome:
        bench.play(frozen=["s02"])
        bench.wait(5)
        site.hurried = lambda: is_hurried(bench) and site._epoch.task.steps >= steps
        while bench.links["s02"][0]:
            bench.work("s02")
        while bench.links["s02"][1]:
            bench.hear("s02")


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("sites", [{"deadline": 10}, {"deadline": 10, "quorum": 2}])
@pytest.mark.parametrize("rate", [0.002, 0.02, 0.3])
@pytest.mark.slow
def test_the_model_does_not_lean_to_the_fast_sites(masks, sites, rate):
    """Against the fixed point of the bare changes, in closed form."""
    rounds = 150 if rate < 0.01 else 40
    bench = started(job(masks, rounds, **sites), type("Own", (Walker,), {"rate": rate}))
    play_with_a_slow_site(bench, steps=2)
    record, best = bench.record, bowls.solution(range(3))
    assert record["status"] == "finished"
    pulls = [
        bowls.rows(i) * (1 - (1 - rate * bowls.CURVATURE) ** n) for i, n in enumerate([20, 20, 2])
    ]
    leaning = np.average([bowls.centre(index) for index in range(3)], 0, pulls)
    assert np.linalg.norm(bench.point - best) < np.linalg.norm(leaning - best) / 5
    assert record["local_steps"] == rounds * (20 + 20 + 2)
    assert record["sites"]["s02"]["hurried"] == record["sites"]["s02"]["updates"] == rounds
    assert f"s02 ({rounds}×)" in record["notes"][-1]


def test_with_no_deadline_and_no_quorum_nobody_is_hurried():
    bench = started(job())
    bench.play(frozen=["s02"])
    bench.wait(1e6)
    assert not is_hurried(bench)


def test_a_site_is_hurried_at_half_the_deadline_and_left_out_at_its_end():
    bench = started(job(deadline=10, quorum=2))
    bench.play(frozen=["s02"])
    assert (bench.run.wake_at, is_hurried(bench)) == (5, False)
    bench.wait(5)
    assert (bench.run.wake_at, is_hurried(bench), bench.run.traffic.rounds) == (10, True, 1)
    bench.wait(5)
    assert bench.run.traffic.rounds == 2


def test_a_site_with_partners_takes_all_of_its_steps():
    bench = started(job(True, rounds=3, deadline=10), partners=[("s01", "s02")])
    play_with_a_slow_site(bench, steps=2)
    assert bench.record["local_steps"] == 3 * 3 * 20


@pytest.mark.parametrize("task", [Walker, f"{__file__}:Walker"], ids=["thread", "process"])
@pytest.mark.slow
def test_a_daemon_cuts_a_period_short(hub, task):
    """The slow site's whole period would take over a quarter of an hour."""
    for index in range(3):
        hub.worker(index, task)
    asked = job(True, rounds=4, period=1000, deadline=0.2)
    result = hub.client.wait(
        hub.client.submit(asked | {"task": {"kind": "custom", "params": {"pause": 1}}})
    )
    assert result.sites["s2"]["hurried"] == result.sites["s2"]["updates"] == 4
    assert result.record["local_steps"] < 4 * 2100


class Counting(Walker):
    batch_size = 10

    def train(self, z, period):
        self.seen.append((self.rows, period.steps, period.passes, period.round, period.rounds))
        return super().train(z, period)


def test_a_period_in_passes_gives_each_site_its_own_steps_and_the_round():
    Counting.seen = []
    asked = bowls.job(method={"passes": 2}, stop={"rounds": 5})
    result = tersefed.simulate(asked, task=Counting, sites=3)
    expected = [(rows, rows // 5, 2, round, 5) for rows in (10, 20, 30) for round in range(1, 6)]
    assert sorted(Counting.seen) == expected
    assert result.record["local_steps"] == 5 * (2 + 4 + 6)
    assert result.record["operator_calls"] == pytest.approx(5 * 2)


def test_a_deadline_of_zero_leaves_time_to_open_the_masks():
    bench = Bench(job(True, rounds=5, deadline=0, quorum=2), 4, Walker)
    bench.connect()
    bench.play(until=lambda: len(bench.events) > 100)
    assert bench.record["status"] == "finished"
    assert not [event for event in bench.events if event.kind == "late" and event.round]
