"""A site's file changes under a worker that stays up."""

import signal
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from hub import eventually

pytestmark = pytest.mark.slow

JOB = {"task": {"kind": "linear", "target": "y", "l2": 0.1}}
GRADUAL = JOB | {"method": {"name": "descent-ascent", "step_size": 0.01}}


def write_table(name, seed):
    """Every seed gives the same shape, so only the content tells two tables apart."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(40, 2))
    rows = np.column_stack([features, features @ rng.normal(size=2) + rng.normal(size=40)])
    np.savetxt(f"{name}.csv", rows, delimiter=",", header="a,b,y", comments="")
    return rows


def assert_pooled(result, *tables):
    rows = np.vstack(tables)
    features, spread = rows[:, :2], rows[:, :2].std(axis=0)
    expected = Ridge(alpha=0.1 * len(rows)).fit(features / spread, rows[:, 2]).coef_ / spread
    assert result.status == "converged"
    np.testing.assert_allclose([result.coefficients()[name] for name in "ab"], expected, atol=1e-6)


def start(fleet, name):
    return fleet.worker(name, "--data", f"{name}.csv")


def test_each_job_reads_the_file_afresh(fleet):
    first = write_table("north", 1)
    start(fleet, "north")
    assert_pooled(fleet.client.wait(fleet.client.submit(JOB)), first)

    Path("north.csv").unlink()
    failed = fleet.client.wait(fleet.client.submit(JOB))
    assert failed.status == "failed"
    assert "Site north" in failed.message

    second = write_table("north", 2)
    assert_pooled(fleet.client.wait(fleet.client.submit(JOB)), second)


def test_a_run_starts_again_from_its_init_after_the_coordinator_has_restarted(fleet):
    write_table("north", 1)
    worker = start(fleet, "north")
    init = fleet.client.wait(fleet.client.submit({"task": JOB["task"] | {"l2": 1.0}}))
    still = {"method": {"name": "descent-ascent", "step_size": 1e-12}, "stop": {"rounds": 10**9}}
    run = fleet.client.submit(JOB | still, init=init)
    fleet.advances(run)
    for process in (worker, fleet.coordinator):
        process.kill()
        process.wait()
    write_table("north", 2)
    fleet.serve()
    start(fleet, "north")
    eventually(lambda: "started again" in str(fleet.record(run)["notes"]))
    fleet.advances(run)
    fleet.client.stop(run)
    assert fleet.client.wait(run).coefficients() == pytest.approx(init.coefficients(), rel=1e-3)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_run_never_mixes_two_versions_of_a_file(fleet, restarted):
    old, south = write_table("north", 1), write_table("south", 3)
    worker, brake = start(fleet, "north"), start(fleet, "south")
    run = fleet.client.submit(GRADUAL)
    fleet.advances(run)
    brake.send_signal(signal.SIGSTOP)
    assert fleet.record(run)["status"] == "running"

    new = write_table("north", 2)
    if restarted:
        worker.kill()
        eventually(lambda: not fleet.client.status()["sites"][0]["online"])
        start(fleet, "north")
    brake.send_signal(signal.SIGCONT)

    assert_pooled(fleet.client.wait(run), new if restarted else old, south)
    events = [event["text"] for event in fleet.client.describe(run)["events"]]
    assert any("The data at north changed" in text for text in events) == restarted
    if not restarted:
        worker.says("north.csv changed during run 1")
