"""The two clocks, where only some of the sites are asked or at hand."""

import pytest

import bowls
import tersefed
from bench import Bench
from tersefed import simulator
from tersefed_core.protocol.messages import Kind

FEDAVG = {"name": "fedavg", "period": 3, "step_size": 0.3}


def play_slowly(bench, step, stuck=()):
    """Every site takes `step` seconds over each round."""
    due = {}
    for _ in range(5000):
        for name, (down, _) in bench.links.items():
            while down and name not in stuck and not bench.run.outcome:
                asked = down[0].kind == Kind.ROUND and not down[0].silent
                if asked and bench.now < due.setdefault(name, bench.now + step):
                    break
                due.pop(name, None)
                bench.work(name)
        for name, (_, up) in bench.links.items():
            while up:
                bench.hear(name)
        if bench.run.outcome:
            return
        bench.wait(step / 4)
    pytest.fail("the run never ends")


@pytest.mark.parametrize("deadline", [0, 60])
def test_steps_longer_than_the_deadline_do_not_stall_a_sampled_run(deadline):
    sites = {"fraction": 0.25, "quorum": 2, "deadline": deadline}
    bench = Bench(bowls.job(method=FEDAVG, sites=sites, stop={"rounds": 10}), 8)
    bench.connect()
    play_slowly(bench, step=100)
    assert bench.record["status"] == "finished"


def test_sites_that_take_turns_are_not_late_when_all_are_as_slow():
    bench = Bench(bowls.job(sites={"fraction": 0.34, "quorum": 2}), 6)
    bench.connect()
    play_slowly(bench, step=100)
    bench.assert_solved(range(6))


def test_a_stuck_site_that_is_asked_alone_is_still_left_out():
    bench = Bench.started(sites={"fraction": 0.34, "quorum": 2})
    play_slowly(bench, step=10, stuck=["s01"])
    bench.assert_solved([0, 2])


def test_reading_data_is_no_wait_below_the_quorum():
    bench = Bench(bowls.job(sites={"max_wait": 1}))
    bench.connect()
    bench.wait(1e6)
    assert bench.run.wake_at is None
    bench.play()
    bench.assert_solved([0, 1, 2])


def test_max_wait_ends_the_wait_for_a_worker_that_keeps_dying_over_its_data():
    bench = Bench(bowls.job(sites={"max_wait": 100}))
    for _ in range(5):
        bench.connect()
        bench.play(frozen=["s01"])
        bench.wait(30)
        bench.restart_site("s01")
    assert "waited 100 s for s01" in bench.record["message"]


def test_a_site_whose_late_answer_is_an_error_is_asked_back():
    bench = Bench.started(sites={"quorum": 2})
    bench.play(frozen=["s02"])
    bench.wait(60)
    task = bench.sites["s02"]._epoch.task
    task.operator = None
    error = bench.reply_of("s02")
    del task.operator
    assert error.kind == Kind.ERROR
    bench.hear("s02", error)
    bench.play()
    bench.assert_solved([0, 1, 2])


def test_a_latecomer_makes_up_the_quorum_for_the_last_report():
    bench = Bench(bowls.job(method=FEDAVG, sites={"quorum": 2}, stop={"rounds": 3}))
    bench.connect("s00", "s01")
    bench.play()
    bench.wait(60)
    bench.play_to_round(3)
    for name in ("s00", "s01"):
        bench.hear(name, bench.reply_of(name))
    bench.cut("s01")
    bench.connect("s02")
    bench.play()
    bench.wait(60)
    bench.play()
    assert bench.record["status"] == "finished"
    assert bench.record["left_out"] == {"s02": "it never sent an update"}


def test_held_out_sites_alone_wait_for_one_that_trains(tmp_path):
    job = {
        "task": {"kind": "linear", "target": "y", "holdout_sites": ["s01"]},
        "method": FEDAVG,
        "sites": {"quorum": 1, "deadline": 5, "max_wait": 100},
    }
    table = tmp_path / "table.csv"
    table.write_text("x,y\n" + "".join(f"{row % 7},{row % 5}\n" for row in range(40)))
    bench = Bench(job, 2, None, data=table)
    bench.connect()
    bench.play_to_round(2)
    bench.cut("s00")
    for _ in range(30):
        bench.wait(5)
    assert bench.record["message"].startswith("The run waited 100 s for s00 (offline)")


def test_no_site_is_late_in_a_simulation_for_waiting_on_the_others(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(simulator.time, "perf_counter", lambda: clock[0])

    class Slow(bowls.Bowl):
        def operator(self, z):
            clock[0] += 40
            return super().operator(z)

    result = tersefed.simulate(bowls.job(sites={"quorum": 1}), task=Slow, sites=5)
    assert [site["rounds"] for site in result.sites.values()] == [result.rounds] * 5
    assert result.record["seconds"] >= 200 * result.rounds
