"""Damage to anything stored is noticed, and never used."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import numpy as np
import pytest

import bowls
import tersefed
from hub import Gate
from tersefed_core.coordinator import run as run_module
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError
from tersefed_core.results import load_model, save_model

STEADY = bowls.job(method={"name": "descent-ascent", "step_size": 0.3})


def flip(path, place=-3):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


def edit(state, statement):
    with closing(sqlite3.connect(state / "tersefed.db")) as database, database:
        assert database.execute(statement).rowcount


def test_no_flipped_bit_or_cut_in_a_model_changes_what_is_read(tmp_path):
    model = Document({"kind": "custom", "scale": 2.5}, {"a": np.arange(3.0), "b": np.ones(2, "i1")})
    save_model(model, path := tmp_path / "model")
    whole = path.read_bytes()
    flips = [
        whole[:place] + bytes([whole[place] ^ 1 << place % 7]) + whole[place + 1 :]
        for place in range(len(whole))
    ]
    for data in [*flips, *(whole[:size] for size in range(len(whole)))]:
        path.write_bytes(data)
        with suppress(tersefed.InputError):
            read = load_model(path)  # only where the checksum's own name was hit
            assert read.fields.items() >= model.fields.items()
            assert Document(model.fields, read.arrays).equals(model)
            assert b"checksum" not in data
    path.write_bytes(whole)
    assert load_model(path).equals(model)


def test_a_flipped_format_is_damage_and_no_newer_version(tmp_path):
    Document({"format": 2}).save(path := tmp_path / "checkpoint")
    flip(path, path.read_bytes().index(b": 2") + 2)
    with pytest.raises(DamagedError):
        Document.load(path, newest=2)
    Document({"format": 3}).save(path)
    with pytest.raises(tersefed.InputError, match="A newer tersefed"):
        Document.load(path, newest=2)


@pytest.fixture
def result(tmp_path):
    tersefed.simulate(STEADY, task=bowls.Bowl, sites=2).save(tmp_path / "result")
    return tmp_path / "result"


@pytest.mark.parametrize("name", ["model.safetensors", "metrics.csv", "result.json"])
def test_a_result_folder_with_one_digit_changed_is_refused(result, name):
    path = result / name
    flip(path, path.read_bytes().rindex(b"2"))
    with pytest.raises(DamagedError, match=f"{name} is damaged"):
        tersefed.Result.load(result)


def test_a_result_has_one_mode_and_sums_that_other_tools_read(result):
    (result / ".writing-killed").mkdir()
    tersefed.Result.load(result).save(result, overwrite=True)
    (plain := result.parent / "plain").touch()
    assert {path.stat().st_mode for path in result.iterdir()} == {plain.stat().st_mode}
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=result, check=True)


@pytest.fixture
def interrupted(hub, monkeypatch):
    """A stopped coordinator, whose run 1 has two checkpoints. Gives its folder."""
    monkeypatch.setattr(run_module, "SAVE_SECONDS", 0)
    gate = Gate(at_call=8)
    hub.worker(0, gate.task)
    hub.client.submit(STEADY)
    assert gate.reached.wait(60)
    hub.coordinator.close()
    gate.opened.set()
    return hub.state / "runs/1"


@pytest.mark.parametrize("names", [["checkpoint"], ["checkpoint", "previous"]])
def test_a_run_goes_back_to_the_last_sound_checkpoint(hub, interrupted, names):
    rounds = Document.load(interrupted / "previous.safetensors").fields["traffic"]["rounds"]
    for name in names:
        flip(interrupted / f"{name}.safetensors")
    (interrupted / ".tmp-of-a-kill").write_bytes(b"half a checkpoint")
    hub.restart()
    result = hub.client.wait(1)
    np.testing.assert_allclose(result.tensors["x"], bowls.centre(0), atol=1e-4)
    assert [point["round"] for point in result.curve] == list(range(1, result.rounds + 1))
    [event] = hub.events(1, "damaged")
    assert event["round"] == (rounds if len(names) == 1 else 0)
    assert os.listdir(interrupted) == ["model.safetensors"]  # noqa: PTH208


def test_another_runs_checkpoint_is_not_adopted(hub, interrupted):
    checkpoint = Document.load(path := interrupted / "checkpoint.safetensors")
    Document(checkpoint.fields | {"uid": "another"}, checkpoint.arrays).save(path)
    hub.restart()
    hub.client.wait(1)
    assert hub.events(1, "damaged")


@pytest.mark.parametrize("harm", [flip, os.remove])
def test_a_lost_model_to_start_from_fails_only_its_own_run(hub, result, harm):
    token = hub.client.invite("s0")
    first, second = hub.client.submit(STEADY, init=result), hub.client.submit(STEADY)
    hub.coordinator.close()
    harm(hub.state / "runs/1/init.safetensors")
    hub.restart()
    hub.worker(0, join=token)
    assert "model to start from is" in hub.client.wait(first).message
    assert hub.client.wait(second).status == "converged"


def test_a_job_that_is_not_as_submitted_is_not_run(hub):
    token = hub.client.invite("s0")
    first, second = hub.client.submit(STEADY), hub.client.submit(STEADY)
    hub.coordinator.close()
    edit(hub.state, "UPDATE runs SET job = replace(job, '0.3', '0.2') WHERE id = 1")
    hub.restart()
    hub.worker(0, join=token)
    assert "entry is damaged" in hub.client.wait(first).message
    assert hub.client.wait(second).status == "converged"


HARMS = {
    "model": lambda state: flip(state / "runs/1/model.safetensors"),
    "no model": lambda state: (state / "runs/1/model.safetensors").unlink(),
    "another's model": lambda state: shutil.copy(
        state / "runs/2/model.safetensors", state / "runs/1"
    ),
    "record": lambda state: edit(
        state, "UPDATE runs SET record = replace(record, '1', '2') WHERE id = 1"
    ),
    "curve": lambda state: edit(state, "UPDATE rounds SET loss = 1 WHERE run = 1 AND round = 2"),
    "metrics": lambda state: edit(state, "UPDATE measurements SET metrics = '{}' WHERE run = 1"),
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_a_damaged_run_is_neither_exported_nor_backed_up(hub, harm, tmp_path):
    hub.worker(0)
    for rounds in (5, 6):
        hub.client.wait(hub.client.submit(STEADY | {"stop": {"rounds": rounds}}))
    harm(hub.state)
    with pytest.raises(tersefed.TersefedError, match="Run 1's"):
        hub.client.result(1)
    with pytest.raises(DamagedError, match="Run 1's"):
        tersefed.backup(hub.state, tmp_path / "hub.tar")
    assert not list(tmp_path.glob("*hub.tar*"))
    assert hub.client.result(2).rounds == 6
    assert hub.client.delete(1) == [1]
    assert tersefed.backup(hub.state, tmp_path / "hub.tar").runs == 1


def zero_a_page(path):
    with path.open("rb+") as file:
        file.seek(4096)
        file.write(bytes(4096))


def replace_authority(state):
    tersefed.Coordinator(state.parent / "other", "127.0.0.1:0").start().close()
    shutil.copy(state.parent / "other/authority.pem", state)


def empty_database(state):
    (state / "tersefed.db").unlink()
    with closing(sqlite3.connect(state / "tersefed.db")) as database:
        database.execute("VACUUM")


LOSSES = {
    "no database": lambda state: (state / "tersefed.db").unlink(),
    "no bytes": lambda state: (state / "tersefed.db").write_bytes(b""),
    "no tables": empty_database,
    "a page": lambda state: zero_a_page(state / "tersefed.db"),
    "a revocation": lambda state: edit(state, "UPDATE callers SET revoked = 0"),
    "no authority": lambda state: (state / "authority.pem").unlink(),
    "empty authority": lambda state: (state / "authority.pem").write_bytes(b""),
    "its key": lambda state: flip(state / "authority.pem", 100),
    "another authority": replace_authority,
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_a_folder_that_has_served_never_starts_as_new(hub, lose, tmp_path):
    hub.client.invite("gone")
    hub.client.revoke("gone")
    hub.coordinator.close()
    shutil.copytree(hub.state, tmp_path / "kept")
    lose(hub.state)
    for _ in range(2):  # the first refusal must not make the folder look sound
        with pytest.raises(DamagedError):
            hub.restart()
    for name in ("tersefed.db", "authority.pem"):
        shutil.copy(tmp_path / "kept" / name, hub.state)
    hub.restart()
    assert hub.site("gone")["state"] == "revoked"


def test_a_first_start_that_found_its_port_taken_can_be_repeated(hub, tmp_path):
    with pytest.raises(tersefed.InputError, match="Cannot listen"):
        tersefed.Coordinator(tmp_path / "new", hub.address).start()
    with tersefed.Coordinator(tmp_path / "new", "127.0.0.1:0") as coordinator:
        assert coordinator.address != hub.address


def test_an_older_database_overwrites_no_model(hub, tmp_path):
    hub.worker(0)
    hub.client.wait(hub.client.submit(STEADY))
    hub.coordinator.close()
    shutil.copy(hub.state / "tersefed.db", tmp_path)
    hub.restart()
    hub.client.wait(hub.client.submit(STEADY))
    hub.coordinator.close()
    model = (hub.state / "runs/2/model.safetensors").read_bytes()
    shutil.copy(tmp_path / "tersefed.db", hub.state)
    hub.restart()
    assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"
    assert (hub.state / "runs/2/model.safetensors").read_bytes() == model


def test_a_lost_log_undoes_nothing_older_than_a_tick(hub, tmp_path):
    hub.client.invite("gone")
    hub.client.revoke("gone")
    hub.coordinator._loop.call_soon_threadsafe(hub.coordinator._tick)
    hub.client.status()
    shutil.copytree(hub.state, tmp_path / "copy", ignore=shutil.ignore_patterns("*-wal", "*-shm"))
    with (
        tersefed.Coordinator(tmp_path / "copy", "127.0.0.1:0"),
        tersefed.Client(tmp_path / "copy") as client,
    ):
        assert [site["state"] for site in client.status()["sites"]] == ["revoked"]
