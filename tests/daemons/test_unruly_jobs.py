"""No job can keep a site, take its daemon down or use more of it than its owner allows."""

import json
import signal
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

import unruly
from fleet import Fleet
from hub import eventually

pytestmark = pytest.mark.slow

TASK = f"{unruly.__file__}:Unruly"
WIDE = """
import pathlib, numpy, tersefed

class Wide(tersefed.Task):
    blocks, dtype = {"x": tersefed.Block(2_000_000)}, "float32"

    def __init__(self, site):
        pass

    def operator(self, z):
        if z["x"][0] > 5:
            pathlib.Path("begun").touch()
        return {"x": numpy.full(2_000_000, -1.0)}
"""


def family(worker):
    return psutil.Process(worker.pid).children(recursive=True)


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            living += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return living


def megabytes(worker):
    total = 0
    for process in [psutil.Process(worker.pid), *family(worker)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def finish(fleet, **params):
    return fleet.client.wait(fleet.client.submit(unruly.job(**params)))


def begin(fleet, mark="begun", **params):
    """Returns once the task is at its deed."""
    (fleet.folder / mark).unlink(missing_ok=True)
    run = fleet.client.submit(unruly.job(**params))
    eventually((fleet.folder / mark).exists)
    return run


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One daemon has to live through all of the tests that use it."""
    folder = tmp_path_factory.mktemp("unruly")
    with pytest.MonkeyPatch.context() as patch, closing(Fleet(folder)) as fleet:
        patch.chdir(folder)
        fleet.serve()
        fleet.north = fleet.worker("north", "--task", TASK, "--max-memory", "300MB")
        patch.undo()
        yield fleet


@pytest.mark.parametrize(
    ("when", "deed"), [("step", "spin"), ("step", "one C call"), ("build", "one C call")]
)
def test_a_stop_frees_the_site_whatever_its_task_does(site, when, deed):
    run = begin(site, **{when: deed})
    queued = site.client.submit(unruly.job())
    site.client.stop(run)
    assert site.client.wait(queued).status == "converged"
    assert not psutil.pid_exists(int((site.folder / "begun").read_text()))


def test_a_stop_ends_the_tasks_own_children(site):
    run = begin(site, "child-started", step="a child and a C call")
    before = family(site.north)
    site.client.stop(run)
    eventually(lambda: not alive(before))


def test_an_idle_worker_holds_no_jobs_memory(site):
    assert finish(site, step="keep 200 MB").status == "converged"
    eventually(lambda: not psutil.pid_exists(int((site.folder / "begun").read_text())))
    assert megabytes(site.north) < 200


@pytest.mark.parametrize(
    ("when", "deed"),
    [
        ("build", "hoard"),
        ("step", "hoard in one C call"),
        ("step", "hoard in a child"),
        ("step", "hoard shared memory"),
    ],
)
def test_a_job_over_the_owners_memory_is_ended_by_name(site, when, deed):
    result = finish(site, **{when: deed})
    assert result.status == "failed"
    assert result.message.startswith("Site north: The job passed the 300 MB")
    assert finish(site).status == "converged"


def test_a_model_that_cannot_fit_is_refused_before_it_is_allocated(site):
    message = finish(site, size=10**11).message
    assert "north: A model of 100,000,000,000 parameters needs at least 2.4 TB" in message


@pytest.mark.parametrize("deed", ["reserve", "map a file"])
def test_address_space_that_holds_no_memory_of_its_own_does_not_count(site, deed):
    assert finish(site, build=deed).status == "converged"


@pytest.mark.parametrize(
    ("when", "deed", "cause"), [("step", "abort", "SIGABRT"), ("build", "exit", "exit code 0")]
)
def test_a_run_that_takes_its_process_down_three_times_fails_by_name(site, when, deed, cause):
    result = finish(site, **{when: deed})
    assert result.status == "failed"
    assert all(word in result.message for word in ("north", "down 3 times", cause))
    assert finish(site).status == "converged"


def test_a_run_outlasts_two_crashes(site):
    result = finish(site, step="crash twice")
    assert result.status == "converged"
    assert (result.tensors["x"] == finish(site).tensors["x"]).all()


def test_a_task_may_print_log_and_read_stdin(site):
    assert finish(site, step="chatter").status == "converged"
    assert all(text in site.north.output for text in ("to stdout", "from C", "to the log"))


def test_the_daemon_outlives_the_killing_of_its_idle_processes(site):
    for word in ("children.job", "jobs.keeper"):
        assert finish(site).status == "converged"
        before = family(site.north)
        for process in before:
            with suppress(psutil.NoSuchProcess):
                if word in " ".join(process.cmdline()):
                    process.kill()
        eventually(lambda: not alive(before))  # noqa: B023
    assert finish(site).status == "converged"


@pytest.mark.parametrize("how", ["revoked", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_daemon(fleet, how):
    worker = fleet.worker("north", "--task", TASK)
    begin(fleet, "child-started", step="a child and a C call")
    before = family(worker)
    assert len(before) == 3
    if how == "revoked":
        fleet.client.revoke("north")
    else:
        worker.send_signal(getattr(signal, how))
    worker.ends({"revoked": 1, "SIGTERM": 0, "SIGKILL": -9}[how])
    eventually(lambda: not alive(before))


def test_a_revoked_worker_can_stay_up_idle_and_unhealthy(fleet):
    worker = fleet.worker("north", "--task", TASK, "--stay-up", "--health-file", "up", "--log-json")
    begin(fleet, step="one C call")
    fleet.client.revoke("north")
    worker.says("The worker stays idle")
    assert "revoked" in json.loads(worker.output.splitlines()[-1])["message"]
    assert worker.poll() is None
    assert not alive(family(worker))
    assert not Path("up").exists()
    worker.terminate()
    worker.ends(0)


def test_a_run_that_ended_while_the_link_was_down_frees_the_site(fleet):
    worker = fleet.worker("north", "--task", TASK)
    run = begin(fleet, step="one C call")
    worker.send_signal(signal.SIGSTOP)
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    fleet.serve()
    fleet.client.stop(run)
    worker.send_signal(signal.SIGCONT)
    eventually(lambda: not psutil.pid_exists(int(Path("begun").read_text())))


def test_a_data_loaders_subprocesses_work_and_are_not_counted_twice(fleet):
    pytest.importorskip("torch")
    fleet.worker("north", "--task", f"{unruly.__file__}:loading", "--max-memory", "1GB")
    result = fleet.client.wait(fleet.client.submit(unruly.job() | {"stop": {"rounds": 20}}))
    assert result.status == "finished", result.message


@pytest.mark.parametrize(
    ("size", "words"), [("512", "Give a unit"), ("a lot", "needs a size"), ("5MB", "Raise it")]
)
def test_a_limit_that_cannot_work_is_refused_at_the_start(fleet, size, words):
    worker = fleet.worker("north", "--task", TASK, "--max-memory", size)
    worker.ends(2)
    assert words in worker.output


def test_a_large_model_passes_through_and_a_period_of_any_length_can_be_stopped(fleet):
    Path("wide.py").write_text(WIDE)
    fleet.worker("north", "--task", "wide.py:Wide", "--max-memory", "300MB")
    method = {"name": "fedavg", "codec_up": "none", "codec_down": "none", "step_size": 1}
    run = fleet.client.submit(unruly.job() | {"method": method | {"period": 10**9}})
    eventually(Path("begun").exists)
    fleet.client.stop(run)
    assert fleet.client.wait(run).status == "stopped"
    job = unruly.job() | {"method": method | {"period": 1}, "stop": {"rounds": 3}}
    assert (fleet.client.wait(fleet.client.submit(job)).tensors["x"] == 3).all()
