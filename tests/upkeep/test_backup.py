"""Backups of a running coordinator, and going on from them."""

import io
import os
import shutil
import stat
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bowls
import tersefed
from fleet import PacedBowl, paced_job
from hub import Gate, eventually
from shell import tersefed as command
from tersefed_client.enrolment import enrol
from tersefed_core.errors import DamagedError
from tersefed_server import archive


def roll_back(hub, file):
    hub.coordinator.close()
    shutil.rmtree(hub.state)
    tersefed.restore(file, hub.state)
    hub.restart()


@pytest.mark.slow
def test_ended_running_and_queued_runs_go_on_from_the_commands_backup(hub, tmp_path):
    hub.worker(0)
    before = hub.client.wait(hub.client.submit(bowls.job()))
    gate = Gate(at_call=4)
    hub.worker(1, gate.task)
    hub.client.submit(bowls.job())
    hub.client.submit(bowls.job(), init=before)
    assert gate.reached.wait(60)
    file = tmp_path / "hub.tar"
    assert "verified: 3 runs" in command("backup", "--state", hub.state, "--out", file).stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    hub.coordinator.close()
    gate.opened.set()
    assert "not empty" in command("restore", file, "--state", hub.state, code=2).stderr
    shutil.rmtree(hub.state)
    command("restore", file, "--state", hub.state)
    hub.restart()
    after = hub.client.result(1)
    assert (after.record, after.curve) == (before.record, before.curve)
    assert after.model.equals(before.model)
    for run in (2, 3):
        point = hub.client.wait(run).tensors["x"]
        np.testing.assert_allclose(point, bowls.solution([0, 1]), atol=1e-5)
    assert "restore" in [entry["action"] for entry in hub.client.audit()]


def test_a_number_used_again_is_another_run_to_the_worker_and_to_one_who_waits(hub, tmp_path):
    shifts = [0]

    def task(site):
        """Reads its data as it is built, and the job says nothing of them."""
        bowl = PacedBowl(site)
        bowl.centre, bowl.pause = bowl.centre + shifts[-1], 0.05 * (shifts[-1] == 0)
        return bowl

    hub.worker(0, task)
    eventually(lambda: hub.site("s0")["online"])
    tersefed.backup(hub.state, tmp_path / "hub.tar")
    assert hub.client.submit(paced_job(1e-4)) == 1
    eventually(lambda: hub.record(1)["rounds"])
    shifts.append(100)

    def restore_once(_):
        if len(shifts) == 2:
            shifts.append(100)
            roll_back(hub, tmp_path / "hub.tar")
            assert hub.client.submit(paced_job(0.5)) == 1

    with pytest.raises(tersefed.TersefedError, match="another job has its number"):
        hub.client.wait(1, restore_once)
    np.testing.assert_allclose(hub.client.wait(1).tensors["x"], bowls.centre(0) + 100, atol=1e-2)


def test_backups_taken_while_runs_come_and_go_all_restore(hub, tmp_path):
    hub.worker(0)
    start = hub.client.wait(hub.client.submit(bowls.job()))

    def churn():
        for _ in range(8):
            hub.client.wait(run := hub.client.submit(paced_job(0.3), init=start))
            hub.client.delete(run - 1)

    with ThreadPoolExecutor() as pool:
        churning, files = pool.submit(churn), []
        while not churning.done() and len(files) < 8:
            tersefed.backup(hub.state, file := tmp_path / f"{len(files)}.tar")
            files.append(file)
        churning.result()
    for file in files:
        roll_back(hub, file)
        for run in hub.client.status()["runs"]:
            if run["ended"]:
                assert hub.client.result(run["id"]).status == "converged"
            else:
                assert (
                    hub.state / f"runs/{run['id']}/init.safetensors"
                ).exists() or hub.client.wait(run["id"]).status == "converged"


def test_a_run_deleted_in_the_middle_of_a_backup_starts_it_again(hub, tmp_path, monkeypatch):
    hub.worker(0)
    hub.client.wait(hub.client.submit(bowls.job()))
    add, runs = archive.Writer.add, [1]

    def add_after_deleting(*arguments):
        if runs:
            hub.client.delete(runs.pop())
        return add(*arguments)

    monkeypatch.setattr(archive.Writer, "add", add_after_deleting)
    assert tersefed.backup(hub.state, tmp_path / "hub.tar").runs == 0


def test_a_damaged_or_cut_backup_restores_nothing(hub, tmp_path):
    hub.worker(0)
    hub.client.wait(hub.client.submit(bowls.job()))
    tersefed.backup(hub.state, stream := io.BytesIO())
    whole = stream.getvalue()
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        starts = [member.offset_data for member in tar]
    flipped = [whole[:at] + b"\xff" + whole[at + 1 :] for at in starts]
    for data in [*flipped, *(whole[: at + 9] for at in starts), b"", b"no tar file"]:
        with pytest.raises(DamagedError):
            tersefed.restore(io.BytesIO(data), tmp_path / "new")
        assert [path.name for path in (tmp_path / "new").iterdir()] in ([], ["lock"])
    assert tersefed.restore(io.BytesIO(whole), None).runs == 1


@pytest.mark.parametrize("name", ["../out.side", "runs/../../out.side"])
def test_a_backup_writes_nowhere_but_in_its_folder(tmp_path, name):
    (tmp_path / "payload").write_text("text")
    writer = archive.Writer(stream := io.BytesIO())
    writer.add(name, tmp_path / "payload")
    writer.close(0, 0)
    with pytest.raises(DamagedError):
        tersefed.restore(io.BytesIO(stream.getvalue()), tmp_path / "new")
    assert not list(tmp_path.rglob("out.side"))


def test_mistakes_are_explained(hub, tmp_path):
    enrol(tmp_path / "ada", hub.client.invite("ada", "operator"))
    with pytest.raises(tersefed.InputError, match="not a coordinator's own folder"):
        tersefed.backup(tmp_path / "ada", tmp_path / "hub.tar")
    tersefed.backup(hub.state, tmp_path / "hub.tar")
    with pytest.raises(tersefed.InputError, match="--overwrite"):
        tersefed.backup(hub.state, tmp_path / "hub.tar")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(tersefed.InputError, match="Name a plain file"):
        tersefed.backup(hub.state, tmp_path / "pipe", overwrite=True)
    with pytest.raises(tersefed.InputError, match="Another coordinator is using"):
        tersefed.restore(tmp_path / "hub.tar", hub.state)
