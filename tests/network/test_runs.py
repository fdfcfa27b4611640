"""Jobs on a coordinator that stays up, and on one that does not."""

import errno
import sqlite3

import numpy as np
import pytest

import bowls
import tersefed
from hub import Gate, eventually
from tersefed_core.documents import Document
from tersefed_core.files import replacing
from tersefed_server import driver
from tersefed_server.database import MIGRATIONS


def test_a_run_over_grpc_has_the_bits_and_the_bytes_of_a_simulation(hub):
    for index in range(3):
        hub.worker(index, join=hub.client.invite(f"site-{index + 1}"), allow_unmasked=True)
    job = bowls.job(privacy={"secure_aggregation": False})  # a daemon's masks never repeat
    real = hub.client.wait(hub.client.submit(job))
    simulated = tersefed.simulate(job, task=bowls.Bowl, sites=3)
    assert real.tensors["x"].tobytes() == simulated.tensors["x"].tobytes()
    assert real.sites == simulated.sites
    assert [p["residual"] for p in real.curve] == [p["residual"] for p in simulated.curve]


def test_jobs_queue_for_shared_sites_and_pass_each_other_on_separate_ones(hub):
    gate = Gate()
    hub.worker(0, gate.task, allow_unmasked=True)
    hub.worker(1, allow_unmasked=True)
    first = hub.client.submit(bowls.job(sites={"names": ["s0"]}))
    second = hub.client.submit(bowls.job(sites={"names": ["s0"]}))
    third = hub.client.submit(bowls.job(sites={"names": ["s1"]}))
    dropped = hub.client.submit(bowls.job())
    assert hub.client.wait(third).status == "converged"
    assert hub.record(second)["message"] == f"Queued behind run {first}, which uses s0."
    hub.client.stop(dropped)
    gate.opened.set()
    statuses = [hub.client.wait(run).status for run in (first, second, dropped)]
    assert statuses == ["converged", "converged", "stopped"]


@pytest.mark.slow
def test_twelve_sites_with_two_off_give_exactly_the_model_of_the_ten(hub):
    present = [index for index in range(12) if index not in (3, 7)]
    for index in present:
        hub.worker(index)
    for name in ("s3", "s7"):
        hub.client.invite(name)
    waiting = hub.client.submit(bowls.job())
    expected = "Waiting for s3 (offline), s7 (offline)."
    eventually(lambda: hub.client.status()["runs"][0]["message"] == expected)
    hub.client.stop(waiting)
    job = bowls.job(sites={"quorum": 10, "deadline": 0.2}, stop={"tolerance": 1e-9})
    result = hub.client.wait(hub.client.submit(job))
    np.testing.assert_allclose(result.tensors["x"], bowls.solution(present), atol=1e-7)
    assert result.record["left_out"] == {"s3": "it was offline", "s7": "it was offline"}


def test_a_restart_loses_no_run_no_queued_job_and_no_result(hub):
    hub.worker(0)
    done = hub.client.submit(bowls.job())
    before = hub.client.wait(done)
    gate = Gate(at_call=5)
    hub.worker(1, gate.task)
    running, queued = hub.client.submit(bowls.job()), hub.client.submit(bowls.job(), init=before)
    assert gate.reached.wait(60)
    hub.restart()
    gate.opened.set()
    for run in (running, queued):
        result = hub.client.wait(run)
        np.testing.assert_allclose(result.tensors["x"], bowls.solution([0, 1]), atol=1e-5)
    assert hub.events(running, "resumed")[0]["round"] >= 4
    after = hub.client.result(done)
    assert (after.record, after.curve) == (before.record, before.curve)


def test_stopping_keeps_the_best_model(hub):
    gate = Gate(at_call=5)
    hub.worker(0, gate.task)
    run = hub.client.submit(bowls.job())
    assert gate.reached.wait(60)
    with pytest.raises(tersefed.InputError, match="is running"):
        hub.client.result(run)
    hub.client.stop(run)
    gate.opened.set()
    result = hub.client.wait(run)
    assert result.status == "stopped"
    assert np.linalg.norm(result.tensors["x"] - bowls.centre(0)) < np.linalg.norm(bowls.centre(0))


def test_a_task_that_fails_kills_no_daemon_and_is_built_afresh_for_each_job(hub):
    def task(site):
        return bowls.Bowl(site) if 1 / site.params["divisor"] else None

    hub.worker(0, task)
    jobs = [{"task": {"kind": "custom", "params": {"divisor": divisor}}} for divisor in (0, 1)]
    broken, sound = (hub.client.wait(hub.client.submit(job)) for job in jobs)
    assert broken.status == "failed"
    assert "s0 failed 3 times in a row. ZeroDivisionError" in broken.message
    assert sound.status == "converged"


def test_a_bad_job_is_refused_at_once(hub):
    with pytest.raises(tersefed.InputError, match="has no sites"):
        hub.client.submit(bowls.job())
    hub.client.invite("north")
    with pytest.raises(tersefed.InputError, match="Did you mean 'north'"):
        hub.client.submit(bowls.job(sites={"names": ["nort"]}))
    with pytest.raises(tersefed.InputError, match="There is no run 5"):
        hub.client.stop(5)
    assert not hub.client.status()["runs"]


def test_a_full_disk_delays_the_result_and_loses_nothing(hub, monkeypatch):
    def full(document, path):
        path.write_bytes(b"half of a fi")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(driver, "RETRY_SECONDS", 0.05)
    gate = Gate()
    hub.worker(0, gate.task)
    run = hub.client.submit(bowls.job())
    assert gate.reached.wait(60)
    with monkeypatch.context() as patch:
        patch.setattr(Document, "save", full)
        gate.opened.set()
        eventually(lambda: "No space left" in hub.record(run)["message"])
        assert Document.load(hub.state / "runs/1/checkpoint.safetensors").fields["epoch"] == 1
    assert hub.client.wait(run).status == "converged"


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("ne")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_a_database_from_a_newer_version_is_left_alone(hub):
    hub.coordinator.close()
    database = sqlite3.connect(hub.state / "tersefed.db")
    assert database.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
    database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(tersefed.InputError, match="A newer tersefed"):
        hub.restart()


def test_a_site_given_up_before_a_job_is_submitted_is_not_passed_over(hub):
    hub.worker(0)
    hub.client.invite("s1")
    hub.coordinator.give_up_on("s1", "its worker ended")
    result = hub.client.wait(hub.client.submit(bowls.job()))
    assert result.message == "The run needs s1, but its worker ended."
