"""The commands of docs/operator/, against real daemons."""

import json
import shutil
import signal
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest

import bowls
from fleet import SUDDEN_DEATH, paced_job
from hub import eventually
from shell import COMMAND, tersefed
from tersefed import Client, Result
from tersefed.threads import THREAD_VARIABLES

TASK = ["--task", f"{bowls.__file__}:Bowl"]
ENDLESS = ["--set", "task.params.pause=0.05", "--set", "method.step_size=1e-4"]


@pytest.fixture
def job(tmp_path):
    text = '[task]\nkind = "custom"\n[method]\nname = "descent-ascent"\nstep_size = 0.1\n'
    (tmp_path / "job.toml").write_text(text)
    return "job.toml"


def test_from_a_token_to_a_result(fleet, job):
    token = tersefed("invite", "north", "--state", "hub").stdout
    assert token.split() == [token.removesuffix("\n")]
    fleet.coordinator.terminate()
    fleet.coordinator.ends(0)

    Path("token").write_text(token)
    worker = fleet.start(
        "worker", *TASK, TERSEFED_STATE="north", TERSEFED_JOIN_FILE="token", TERSEFED_PART="3/4"
    )
    worker.says("Trying again")
    fleet.serve()
    assert tersefed("submit", job, "--state", "hub", "--wait", "--out", "result").stdout == "1\n"
    np.testing.assert_allclose(Result.load("result").tensors["x"], bowls.solution([2]), atol=1e-4)

    status = json.loads(tersefed("status", "--json", TERSEFED_STATE="hub").stdout)
    assert [(site["name"], site["state"]) for site in status["sites"]] == [("north", "online")]
    assert [(run["id"], run["status"]) for run in status["runs"]] == [(1, "converged")]
    worker.terminate()
    worker.ends(0)
    assert token.strip() not in worker.output + fleet.coordinator.output


@pytest.mark.slow
def test_a_worker_starts_again_after_its_token_file_is_deleted(fleet):
    Path("token").write_text(fleet.client.invite("north"))
    command = ["worker", *TASK, "--state", "north", "--join-file"]
    assert "Cannot read the token in tokn" in tersefed(*command, "tokn", code=2).stderr
    tersefed("join", "--state", "north", "--join-file", "token")
    Path("token").unlink()
    fleet.start(*command, "token").says("north is connected")


@pytest.mark.slow
def test_the_coordinator_takes_more_connections_than_its_soft_limit(fleet):
    resource = pytest.importorskip("resource")
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    lowered = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (24, limits[1]))
    arguments = [COMMAND, "serve", "--state", "hub", "--listen", fleet.address]
    with ExitStack() as stack:
        serving = stack.enter_context(Popen(arguments, stderr=PIPE, preexec_fn=lowered))
        stack.callback(serving.kill)
        assert b"The coordinator is at" in serving.stderr.readline()
        host, port = fleet.address.split(":")
        for _ in range(30):
            stack.enter_context(socket.create_connection((host, port)))
        assert stack.enter_context(Client("hub")).status()["sites"] == []


@pytest.mark.slow
def test_a_worker_with_its_own_task_has_no_threads_that_spin(fleet, monkeypatch):
    for name in [*THREAD_VARIABLES, "OMP_WAIT_POLICY"]:
        monkeypatch.delenv(name, raising=False)
    Path("nosy.py").write_text(
        "import os, threadpoolctl\n"
        "[blas] = threadpoolctl.threadpool_info()\n"
        "print('threads:', blas['num_threads'], os.getenv('OMP_WAIT_POLICY'), flush=True)"
    )
    fleet.bowl(0, "--plugin", "nosy.py").says("threads: 1 PASSIVE")


def test_a_health_file_that_cannot_be_written_is_refused_at_the_start(fleet):
    worker = fleet.bowl(0, "--health-file", "absent/health")
    worker.ends(2)
    assert "--health-file" in worker.output


@pytest.mark.slow
def test_an_operator_and_a_viewer_work_from_their_own_folders(fleet, job):
    for name, role in [("ada", "operator"), ("vic", "viewer")]:
        token = tersefed("invite", name, "--role", role, "--state", "hub").stdout
        assert f"{name} ({role})" in tersefed("join", token, "--state", name).stderr
    assert "already used" in tersefed("join", token, "--state", "other", code=1).stderr
    workers = [fleet.bowl(0), fleet.bowl(1)]

    assert "role is viewer" in tersefed("submit", job, "--state", "vic", code=1).stderr
    assert tersefed("submit", job, "--state", "ada", *ENDLESS).stdout == "1\n"
    fleet.advances(1)
    assert "--wait" in tersefed("export", 1, "--state", "vic", "--out", "one", code=2).stderr
    workers[1].kill()
    eventually(lambda: fleet.record(1)["status"] == "waiting")
    assert "Run 1: Waiting for s1 (offline)." in tersefed("status", "--state", "vic").stdout

    tersefed("stop", 1, "--state", "ada")
    tersefed("export", 1, "--state", "vic", "--out", "one", code=3)
    assert Result.load("one").status == "stopped"
    assert Result.load("one").tensors["x"].any()
    assert "already ended" in tersefed("stop", 1, "--state", "ada", code=2).stderr
    assert "no run 9" in tersefed("export", 9, "--state", "ada", "--out", "nine", code=2).stderr
    tersefed("revoke", "vic", "--state", "ada")
    assert "revoked" in tersefed("status", "--state", "vic", code=1).stderr


@pytest.mark.slow
def test_revoking_a_needed_site_ends_its_worker_and_its_run(fleet, job):
    worker = fleet.bowl(0)
    waiter = fleet.start("submit", job, "--state", "hub", "--wait", *ENDLESS)
    worker.says("Run 1 opens")
    fleet.advances(1)
    tersefed("revoke", "s0", "--state", "hub")
    worker.ends(1)
    waiter.ends(1)
    assert "revoked" in worker.output
    assert "needs s0, but it was revoked" in waiter.output


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_submit_waits_through_a_restart(fleet, job, ending):
    worker, _ = fleet.bowl(0), fleet.bowl(1)
    pace = ["--set", "task.params.pause=0.02"]
    waiter = fleet.start("submit", job, "--state", "hub", "--out", "result", *pace)
    worker.says("Run 1 opens")
    fleet.advances(1)
    reached = fleet.record(1)["rounds"]
    fleet.coordinator.send_signal(ending)
    fleet.coordinator.ends(0 if ending == signal.SIGTERM else -ending)
    waiter.says("No answer from the coordinator")
    fleet.serve()
    waiter.ends(0)

    [resumed] = [e for e in fleet.client.describe(1)["events"] if e["kind"] == "resumed"]
    assert resumed["round"] >= reached or ending == signal.SIGKILL
    result = Result.load("result")
    np.testing.assert_allclose(result.tensors["x"], bowls.solution([0, 1]), atol=1e-4)


@pytest.mark.slow
def test_only_a_command_that_was_told_to_wait_outlasts_an_outage(fleet, job):
    fleet.bowl(0)
    run = fleet.client.submit(paced_job())
    fleet.coordinator.kill()
    patient = fleet.start("export", run, "--state", "hub", "--wait", "--out", "result")
    patient.says("No answer from the coordinator")
    for hasty in [fleet.start(*words, "--state", "hub") for words in (["status"], ["submit", job])]:
        hasty.ends(1)
        assert f"No answer from the coordinator at {fleet.address}" in hasty.output
    fleet.serve()
    patient.ends(0)
    assert len(fleet.client.status()["runs"]) == 1


@pytest.mark.slow
def test_a_submission_that_gets_no_answer_says_that_it_may_have_landed(fleet, job):
    fleet.client.invite("north")
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    fleet.serve("--plugin", SUDDEN_DEATH, KILL_AT="Store.accept 1 1000")
    assert "may have accepted the job" in tersefed("submit", job, "--state", "hub", code=1).stderr
    fleet.serve()
    assert fleet.record(1)["message"] == "Waiting for north (offline)."


@pytest.mark.slow
def test_a_signal_ends_the_wait_and_not_the_run(fleet, job):
    fleet.bowl(0)
    waiter = fleet.start("submit", job, "--state", "hub", "--wait", *ENDLESS)
    waiter.says("parameters")
    waiter.terminate()
    waiter.ends(130)
    assert "Run 1 goes on" in waiter.output
    fleet.advances(1)


@pytest.mark.slow
def test_sigterm_ends_a_worker_in_a_long_step_and_its_health_file_goes(fleet):
    worker = fleet.bowl(0, "--health-file", "health")
    run = fleet.client.submit(paced_job(pause=3600))
    eventually(lambda: fleet.record(run)["status"] == "running")
    touched = Path("health").stat().st_mtime
    eventually(lambda: Path("health").stat().st_mtime > touched)
    worker.terminate()
    worker.ends(0)
    assert not Path("health").exists()


@pytest.mark.slow
def test_a_second_daemon_says_why_one_of_the_two_ends(fleet):
    assert "Another coordinator" in tersefed("serve", "--state", "hub", code=2).stderr
    taken = tersefed("serve", "--state", "other", "--listen", fleet.address, code=2)
    assert "--listen" in taken.stderr
    older = fleet.bowl(0)
    older.says("is connected")
    newer = fleet.bowl(0)
    older.ends(1)
    assert "A newer worker" in older.output
    assert newer.poll() is None


@pytest.mark.slow
def test_a_backup_goes_on_at_another_address(fleet):
    workers = [fleet.bowl(0), fleet.bowl(1)]
    ended, run = fleet.client.submit(paced_job()), fleet.client.submit(paced_job(pause=0.02))
    model = fleet.client.wait(ended).tensors["x"]
    fleet.advances(run)
    fleet.coordinator.terminate()
    fleet.coordinator.ends(0)
    shutil.copytree("hub", "backup")

    fleet.serve()  # the workers get ahead of the backup
    fleet.advances(run)
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    shutil.rmtree("hub")
    shutil.move("backup", "hub")
    fleet.address = "127.0.0.1:0"
    fleet.serve()
    fleet.coordinator.says("It last listened on")
    moved = fleet.client.status()["address"]
    for index, worker in enumerate(workers):
        worker.terminate()
        worker.wait()
        fleet.bowl(index, "--address", moved)

    answer = fleet.client.wait(run).tensors["x"]
    np.testing.assert_allclose(answer, bowls.solution([0, 1]), atol=1e-4)
    np.testing.assert_array_equal(fleet.client.result(ended).tensors["x"], model)
