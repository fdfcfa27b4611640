"""Nothing that waits holds up a job that could run."""

import resource

import numpy as np
import pytest

import bowls
import tersefed
from hub import Gate, eventually
from tersefed_core.coordinator import footprint
from tersefed_proto.heartbeat import Heartbeat
from tersefed_server import connections

ONLY_FIRST = bowls.job(sites={"names": ["s0"]})


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(connections, "GRACE_SECONDS", 0.05)


def assert_solved(hub, run, sites):
    result = hub.client.wait(run)
    np.testing.assert_allclose(result.tensors["x"], bowls.solution(sites), atol=1e-3)
    return result


def test_later_jobs_pass_those_that_wait_and_these_keep_their_order(hub):
    hub.worker(0, allow_unmasked=True)
    token = hub.client.invite("s1")
    first, second = hub.client.submit(bowls.job()), hub.client.submit(bowls.job())
    assert_solved(hub, hub.client.submit(ONLY_FIRST), [0])
    assert hub.record(first)["message"] == "Waiting for s1 (offline)."
    assert hub.client.describe(first)["waiting_since"] == hub.client.describe(first)["submitted"]
    assert hub.record(second)["message"].endswith("It also needs s1 (offline).")
    hub.worker(1, join=token, allow_unmasked=True)
    for run in (first, second):
        assert_solved(hub, run, [0, 1])
    assert hub.client.describe(first)["ended"] <= hub.client.describe(second)["started"]


@pytest.fixture
def halted(hub):
    """Starts a job on s0 and s1, and takes s1's worker away in the middle of it."""

    def start(**sections):
        gate = Gate()
        hub.worker(0, allow_unmasked=True)
        leaving = hub.worker(1, gate.task, allow_unmasked=True)
        run = hub.client.submit(bowls.job(**sections))
        assert gate.reached.wait(60)
        leaving.stop()
        gate.opened.set()
        return run

    return start


@pytest.mark.parametrize("method", ["lbfgs", "masha1", "fedavg"])
def test_a_run_that_loses_a_site_lends_the_others_and_then_goes_on(hub, halted, method):
    run = halted(method={"name": method})
    assert_solved(hub, hub.client.submit(ONLY_FIRST), [0])
    eventually(lambda: hub.events(run, "paused"))
    hub.worker(1, allow_unmasked=True)
    assert assert_solved(hub, run, [0, 1]).record["left_out"] == {}


def test_a_paused_run_waits_for_its_sites_to_be_free_and_can_be_stopped(hub, halted):
    run = halted()
    endless = {"method": {"name": "descent-ascent", "step_size": 1e-9}, "stop": {"rounds": 10**9}}
    other = hub.client.submit(ONLY_FIRST | endless)
    eventually(lambda: hub.record(other)["rounds"])
    hub.worker(1, allow_unmasked=True)
    message = f"Paused behind run {other}, which uses s0."
    eventually(lambda: hub.record(run)["message"] == message)
    hub.client.stop(run)
    assert hub.client.wait(run).model
    rounds = hub.record(other)["rounds"]
    eventually(lambda: hub.record(other)["rounds"] > rounds + 5)


def test_a_run_that_had_passed_another_keeps_its_model_through_a_restart_and_a_stop(hub):
    worker = hub.worker(0, allow_unmasked=True)
    hub.client.invite("s1")
    hub.client.submit(bowls.job())
    endless = {"method": {"name": "descent-ascent", "step_size": 1e-9}, "stop": {"rounds": 10**9}}
    run = hub.client.submit(ONLY_FIRST | endless)
    eventually(lambda: hub.record(run)["rounds"] > 5)
    worker.stop()
    hub.restart()
    assert hub.record(run)["rounds"] > 5
    hub.client.stop(run)
    assert hub.client.wait(run).tensors["x"].any()


@pytest.mark.slow
def test_a_paused_run_still_gives_up_after_max_wait(hub, halted):
    run = halted(sites={"max_wait": 1.5})
    assert_solved(hub, hub.client.submit(ONLY_FIRST), [0])
    assert "waited 1.5 s for" in hub.client.wait(run).message


@pytest.mark.slow
def test_an_expired_invitation_holds_up_no_job_that_does_not_name_it(hub, monkeypatch):
    monkeypatch.setattr(Heartbeat, "TICK_SECONDS", 0.5)
    hub.restart()
    hub.worker(0, allow_unmasked=True)
    hub.client.invite("never", expires=1)
    before = hub.client.submit(bowls.job())
    left_out = assert_solved(hub, before, [0]).record["left_out"]
    assert left_out == {"never": "its invitation expired unused"}
    assert hub.site("never")["state"] == "expired"
    named = hub.client.submit(bowls.job(sites={"names": ["s0", "never"]}))
    assert assert_solved(hub, hub.client.submit(bowls.job()), [0]).record["left_out"] == {}
    assert hub.record(named)["message"] == "Waiting for never (offline)."


def test_runs_that_fit_only_one_at_a_time_take_turns(hub, monkeypatch):
    monkeypatch.setattr(footprint, "footprint", lambda plan: hub.coordinator.max_memory * 2 // 3)
    gate = Gate()
    hub.worker(0, gate.task, allow_unmasked=True)
    hub.worker(1, allow_unmasked=True)
    first = hub.client.submit(ONLY_FIRST)
    assert gate.reached.wait(60)
    second = hub.client.submit(bowls.job(sites={"names": ["s1"]}))
    eventually(lambda: f"memory, held by run {first}" in hub.record(second)["message"])
    gate.opened.set()
    assert_solved(hub, first, [0])
    assert_solved(hub, second, [1])


@pytest.mark.parametrize(
    ("labels", "index", "objective"),
    [(2, 60_000_000, "pooled"), (2, 60_000_000, "worst-site"), (1000, 250_000, "pooled")],
)
def test_a_model_too_large_for_the_coordinator_is_refused_before_it_is_allocated(
    hub, tmp_path, labels, index, objective
):
    lines = [f"{row % labels} 1:{row} {index}:1" for row in range(max(60, 6 * labels))]
    (tmp_path / "wide.svm").write_text("\n".join(lines))
    hub.coordinator.close()
    hub.coordinator = tersefed.Coordinator(hub.state, hub.address, max_memory="1GB").start()
    hub.worker(0, task=None, data=tmp_path / "wide.svm", allow_unmasked=True)
    job = {"task": {"kind": "logistic", "objective": objective}, "method": {"name": "masha1"}}
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = hub.client.wait(hub.client.submit(job))
    assert (result.status, result.record["bad_input"]) == ("failed", True)
    assert "runs may use 1 GB" in result.message
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 300_000
