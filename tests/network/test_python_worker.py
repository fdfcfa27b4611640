"""A worker in Python. A task that is a function runs in a thread, which a stop leaves behind."""

import re
import threading
from pathlib import Path

import pytest

import shell
import unruly
from hub import eventually
from tersefed_client.jobs import process


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tersefed.plugins._registered", {})  # other tests' would force a thread
    yield
    unruly.HOARD.clear()


def test_a_stop_frees_the_site_and_ends_the_step(hub, monkeypatch):
    ended = threading.Event()

    def spin():
        try:
            unruly.spin()
        finally:
            ended.set()

    monkeypatch.setitem(unruly.DEEDS, "spin", spin)
    hub.worker(0, unruly.Unruly)
    run = hub.client.submit(unruly.job(step="spin"))
    eventually(Path("begun").exists)
    hub.client.stop(run)
    assert hub.client.wait(hub.client.submit(unruly.job())).status == "converged"
    assert ended.wait(60)


@pytest.mark.slow
def test_a_step_that_cannot_be_interrupted_is_left_behind(hub, monkeypatch):
    never = threading.Event()
    monkeypatch.setitem(unruly.DEEDS, "block", never.wait)
    hub.worker(0, unruly.Unruly)
    run = hub.client.submit(unruly.job(step="block"))
    eventually(Path("begun").exists)
    hub.client.stop(run)
    assert hub.client.wait(hub.client.submit(unruly.job())).status == "converged"
    never.set()


@pytest.mark.parametrize("task", [unruly.Unruly, f"{unruly.__file__}:Unruly"])
@pytest.mark.slow
def test_max_memory_binds_a_worker_in_python(hub, task):
    hub.worker(0, task, max_memory="200MB")
    failed = hub.client.wait(hub.client.submit(unruly.job(step="hoard")))
    assert failed.message.startswith("Site s0: The job passed the 200 MB")
    assert hub.client.wait(hub.client.submit(unruly.job())).status == "converged"


@pytest.mark.slow
def test_a_machine_that_can_start_no_process_fails_the_run_and_not_the_worker(hub, monkeypatch):
    def refuse(*arguments, **options):
        raise BlockingIOError

    hub.worker(0, f"{unruly.__file__}:Unruly")
    eventually(lambda: hub.site("s0")["online"])
    with monkeypatch.context() as patch:
        patch.setattr(process, "_start", refuse)
        failed = hub.client.wait(hub.client.submit(unruly.job(step="exit")))
    assert "cannot start a process" in failed.message
    assert hub.client.wait(hub.client.submit(unruly.job())).status == "converged"


def test_a_stored_job_with_control_characters_in_its_name_still_runs(hub, monkeypatch):
    token = hub.client.invite("s0")
    with monkeypatch.context() as release:
        release.setattr("tersefed_core.job._CONTROL", re.compile("(?!)"))
        run = hub.client.submit(unruly.job() | {"name": "a\x1b[2J\nb"})
    hub.restart()
    hub.worker(0, join=token)
    result = hub.client.wait(run)
    assert (result.status, result.record["name"]) == ("converged", "a [2J b")
    assert "\x1b" not in shell.tersefed("status", "--state", hub.state).stdout
