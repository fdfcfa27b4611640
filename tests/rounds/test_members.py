"""Waiting, quorums, deadlines, turns and recovery."""

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from tersefed_core.documents import Document
from tersefed_core.protocol.messages import Kind

FEDAVG = {"name": "fedavg", "period": 3, "step_size": 0.3}


def test_with_no_quorum_the_run_waits_and_names_who_is_missing():
    bench = Bench.started()
    bench.restart_site("s01")
    bench.play()
    bench.wait(1e6)
    assert (bench.record["status"], bench.run.wake_at) == ("waiting", None)
    assert bench.record["message"] == "Waiting for s01 (offline)."
    bench.connect("s01")
    bench.play()
    bench.assert_solved([0, 1, 2])


def test_max_wait_fails_the_run_and_keeps_the_model():
    bench = Bench.started(sites={"max_wait": 100})
    bench.cut("s02")
    bench.play()
    bench.wait(99)
    assert not bench.run.outcome
    bench.wait(1)
    assert bench.record["status"] == "failed"
    assert "s02 (offline)" in bench.record["message"]
    assert bench.point.any()


def test_a_long_step_is_no_wait_below_the_quorum():
    bench = Bench.started(sites={"max_wait": 1})
    bench.wait(1e6)
    bench.play()
    bench.assert_solved([0, 1, 2])


@pytest.mark.parametrize("name", ["lbfgs", "mixed-extragradient", "masha1", "masha2"])
def test_a_quorum_gives_exactly_the_model_of_those_who_stayed(name):
    bench = Bench.started(4, method={"name": name}, sites={"quorum": 3, "deadline": 7})
    bench.play(frozen=["s03"])
    assert bench.run.wake_at == bench.now + 7
    bench.wait(7)
    bench.play(frozen=["s03"])
    bench.assert_solved([0, 1, 2])
    assert bench.record["left_out"] == {"s03": "it missed the deadline"}
    assert list(bench.record["sites"]) == ["s00", "s01", "s02"]


def test_a_site_that_comes_back_is_taken_in_again():
    bench = Bench.started(sites={"quorum": 2})
    bench.cut("s02")
    bench.play()
    bench.wait(60)
    bench.play_to_round(5)
    bench.connect("s02")
    bench.play()
    bench.assert_solved([0, 1, 2])
    assert not bench.record["left_out"]


def test_a_site_that_keeps_missing_the_deadline_cannot_stall_the_run():
    bench = Bench(bowls.job(sites={"quorum": 2}))
    bench.connect()
    for _ in range(10):
        rounds = bench.run.traffic.rounds
        bench.play(until=lambda rounds=rounds: bench.run.traffic.rounds > rounds + 1)
        bench.play(frozen=["s02"])
        bench.wait(60)
    bench.assert_solved([0, 1])
    assert "s02" in bench.record["left_out"]


def test_local_steps_go_on_through_churn_in_one_epoch():
    bench = Bench.started(method=FEDAVG, sites={"quorum": 2}, stop={"rounds": 40})
    bench.restart_site("s00")
    bench.play()
    bench.wait(60)
    bench.play_to_round(15)
    bench.connect("s00")
    bench.play()
    assert bench.checkpoint.fields["epoch"] == 1
    assert any(row.absent == ("s00",) for row in bench.rows)
    np.testing.assert_allclose(bench.point, bowls.solution([0, 1, 2]), atol=1e-5)


def test_expelling_a_needed_site_fails_the_run_and_a_spare_one_does_not():
    needed, spare = Bench.started(), Bench.started(sites={"quorum": 2})
    for bench in (needed, spare):
        bench.tell(bench.run.expel, "s01", "it was revoked")
        bench.play()
    assert needed.record["status"] == "failed"
    assert needed.record["message"] == "The run needs s01, but it was revoked."
    spare.assert_solved([0, 2])
    assert spare.record["left_out"] == {"s01": "it was revoked"}


def test_data_that_changes_in_mid_run_is_noticed():
    bench = Bench.started()

    def other_data(site):
        task = bowls.Bowl(site)
        task.centre, task.rows = bowls.centre(7), bowls.rows(7)
        return task

    bench.task = other_data
    bench.restart_site("s02")
    bench.connect("s02")
    bench.play()
    assert any("data at s02 changed" in event.text for event in bench.events)
    bench.assert_solved([0, 1, 7])


def test_a_restarted_coordinator_goes_on_with_its_optimisers_state(tmp_path):
    job = {"method": FEDAVG | {"name": "fedadam"}, "stop": {"rounds": 12}}
    clean, bench = Bench.started(**job), Bench.started(round=5, **job)
    bench.now += 10
    bench.play_to_round(6)
    bench.checkpoint.save(tmp_path / "checkpoint")
    bench.checkpoint = Document.load(tmp_path / "checkpoint")
    bench.restart_coordinator()
    bench.connect()
    clean.play()
    bench.play()
    assert bench.record["rounds"] == 12
    np.testing.assert_allclose(bench.point, clean.point, rtol=1e-5)


def test_turns_give_the_model_and_the_bytes_of_full_participation():
    """With masks off, as their keys, and so their rounding, follow from the whole job."""
    job = bowls.job(privacy={"secure_aggregation": False})
    full = tersefed.simulate(job, task=bowls.Bowl, sites=6)
    turns = tersefed.simulate(job | {"sites": {"fraction": 0.34}}, task=bowls.Bowl, sites=6)
    assert turns.tensors["x"].tobytes() == full.tensors["x"].tobytes()
    assert turns.rounds == 3 * full.rounds
    assert turns.record["bytes_up"] == full.record["bytes_up"]
    assert turns.bytes - full.bytes == 6 * len('"sites":{"fraction":0.34},')  # each hears the job


def test_masked_turns_give_them_but_for_rounding():
    full = tersefed.simulate(bowls.job(), task=bowls.Bowl, sites=6)
    turns = tersefed.simulate(bowls.job(sites={"fraction": 0.34}), task=bowls.Bowl, sites=6)
    assert (turns.status, turns.record["privacy"]["fewest_in_a_sum"]) == ("converged", 6)
    assert turns.tensors["x"] == pytest.approx(full.tensors["x"], abs=1e-5)
    assert turns.rounds / 3 == pytest.approx(full.rounds, abs=1)  # rounding may cost a step
    assert turns.bytes == pytest.approx(full.bytes, rel=0.1)


def test_turns_ask_a_few_sites_at_a_time_and_not_always_the_same():
    bench = Bench(bowls.job(sites={"fraction": 0.34}), 6)
    bench.connect()
    groups = []
    for round in range(1, 13):
        bench.play_to_round(round)
        groups.append(tuple(bench.waiting_for()))
    assert {len(group) for group in groups} == {2}
    assert len(set(groups)) > 3


def test_a_site_that_missed_much_gets_one_snapshot_and_one_that_missed_little_the_broadcasts():
    class Wide(bowls.Bowl):
        def __init__(self, site):
            self.blocks = {"x": tersefed.Block(600)}

        def operator(self, z):
            return {"x": z["x"] - np.arange(600)}

        def loss(self, z):
            return 0.0

    method = FEDAVG | {"codec_down": "rotate:8"}
    job = bowls.job(method=method, sites={"quorum": 1}, stop={"rounds": 60})
    bench = Bench(job, 2, Wide)
    bench.connect()
    bench.play_to_round(2)

    def kinds_after_missing(rounds):
        bench.cut("s01")
        bench.play(until=lambda: bench.run.wake_at)
        bench.wait(60)
        bench.play_to_round(bench.run.traffic.rounds + rounds)
        bench.connect("s01")
        bench.hear("s01", bench.reply_of("s01"))
        bench.play(until=lambda: bench.links["s01"][0], frozen=["s01"])
        kinds = [message.kind for message in bench.links["s01"][0]]
        bench.play_to_round(bench.run.traffic.rounds + 1)
        return kinds

    assert kinds_after_missing(2)[-3:] == [Kind.ROUND] * 3
    assert kinds_after_missing(30) == [Kind.SNAPSHOT, Kind.ROUND]


def test_the_first_sites_own_first_point_is_everyones():
    seen = []

    class Restless(bowls.Bowl):
        def first_point(self):
            return {"x": self.centre + 1}

        def operator(self, z):
            seen.append(z["x"])
            return super().operator(z)

    result = tersefed.simulate(bowls.job(), task=Restless, sites=3)
    np.testing.assert_array_equal(seen[:3], [bowls.centre(0) + 1] * 3)
    assert result.status == "converged"


def test_a_start_at_the_answer_is_judged_against_the_first_point():
    first = tersefed.simulate(bowls.job(stop={"tolerance": 1e-9}), task=bowls.Bowl, sites=3)
    again = tersefed.simulate(bowls.job(), task=bowls.Bowl, sites=3, init=first)
    assert again.status == "converged"
    assert again.rounds < first.rounds / 2


def test_a_budget_that_runs_out_is_no_convergence():
    result = tersefed.simulate(bowls.job(stop={"rounds": 3}), task=bowls.Bowl, sites=3)
    assert (result.status, result.rounds) == ("unconverged", 3)
    best = bowls.solution([0, 1, 2])
    true = np.linalg.norm(bowls.CURVATURE * (result.tensors["x"] - best))
    assert true / np.linalg.norm(bowls.CURVATURE * best) <= result.residual
