"""On a full disk nothing is lost in silence, and an operator can still shut a site out."""

import asyncio
import errno
from contextlib import contextmanager

import pytest

import bowls
import tersefed
from hub import Gate, eventually
from tersefed_core.documents import Document
from tersefed_server import audit, driver
from tersefed_server.disk import RESERVE_BYTES, Disk
from tersefed_server.run_files import RunFiles

STEADY = bowls.job(method={"name": "descent-ascent", "step_size": 0.1})


@contextmanager
def full(hub):
    """The database takes no write meanwhile."""

    async def refuse(writes):
        hub.coordinator._database.execute(f"PRAGMA query_only = {writes}")

    asyncio.run_coroutine_threadsafe(refuse(True), hub.coordinator._loop).result()
    yield
    asyncio.run_coroutine_threadsafe(refuse(False), hub.coordinator._loop).result()


def test_a_revocation_is_in_force_at_once_and_saved_later(hub):
    worker = hub.worker(0)
    eventually(lambda: hub.site("s0")["online"])
    with full(hub):
        with pytest.raises(tersefed.TersefedError, match="s0 is shut out, but"):
            hub.client.revoke("s0")
        assert "revoked" in str(worker.ending.exception(60))
        assert hub.site("s0")["state"] == "revoked"
    hub.restart()
    assert hub.site("s0")["state"] == "revoked"
    assert hub.client.audit()[-1]["action"] == "revoke"


def test_an_export_works_and_its_entry_waits(hub):
    hub.worker(0)
    hub.client.wait(hub.client.submit(bowls.job()))
    with full(hub):
        assert hub.client.result(1).status == "converged"
        listed = hub.client.audit()
    assert [entry["action"] for entry in listed[-2:]] == ["export", "export"]
    assert hub.client.audit() == listed


@pytest.fixture
def only_the_reserve(hub, monkeypatch):
    """Once called, no model can be written, and an audit entry only where the reserve gives way."""

    def no_space(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def insert(database, entries, plain=audit._insert):
        is_full = (hub.state / "reserve").stat().st_size == RESERVE_BYTES
        (no_space if is_full else plain)(database, entries)

    def fill():
        monkeypatch.setattr(audit, "_insert", insert)
        monkeypatch.setattr(RunFiles, "save_model", no_space)

    return fill


def test_a_stop_and_an_export_outlast_a_restart(hub, only_the_reserve, monkeypatch):
    hub.worker(0)
    ended = hub.client.submit(bowls.job())
    endless = {"method": {"name": "descent-ascent", "step_size": 1e-9}, "stop": {"rounds": 10**9}}
    run = hub.client.submit(bowls.job(**endless))
    eventually(lambda: hub.record(run)["rounds"] > 5)
    only_the_reserve()
    hub.client.stop(run)
    assert "cannot be saved yet" in hub.record(run)["message"]
    Disk(hub.state).refill()
    hub.client.result(ended)
    hub.coordinator.close()
    monkeypatch.undo()
    hub.restart()
    assert [entry["action"] for entry in hub.client.audit()[-2:]] == ["stop", "export"]
    result = hub.client.result(run)
    assert result.status == "stopped"
    assert result.tensors["x"].any()


@pytest.mark.parametrize("room", [driver.MAX_UNSAVED, 10])
def test_the_curve_is_whole_or_says_that_it_is_not(hub, monkeypatch, room):
    monkeypatch.setattr(driver, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(driver, "MAX_UNSAVED", room)
    gate = Gate()
    hub.worker(0, gate.task)
    run = hub.client.submit(STEADY)
    assert gate.reached.wait(60)
    with full(hub):
        hub.coordinator._loop.call_soon_threadsafe(
            (own := hub.coordinator._service.scheduler.drivers[run]).tell, own.run.connect, "s0"
        )
        eventually(lambda: "cannot write" in hub.record(run)["message"])
        gate.opened.set()
        eventually(lambda: "cannot be saved yet" in hub.record(run)["message"])
    result = hub.client.wait(run)
    is_whole = [point["round"] for point in result.curve] == list(range(1, result.rounds + 1))
    assert is_whole == (room > 10)
    assert any("curve lacks" in note for note in result.record["notes"]) != is_whole


def test_the_reserve_makes_room_for_an_urgent_write(tmp_path):
    disk, reserve = Disk(tmp_path), tmp_path / "reserve"

    def write():
        if reserve.stat().st_size == RESERVE_BYTES:
            raise OSError(errno.ENOSPC, "No space left on device")
        return "written"

    for _ in range(2):
        disk.refill()
        assert reserve.stat().st_size == RESERVE_BYTES
        assert disk.urgently(write) == "written"


def test_a_result_that_cannot_be_written_leaves_the_old_one(tmp_path, monkeypatch):
    def no_space(document, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    result = tersefed.simulate(bowls.job(), task=bowls.Bowl, sites=2)
    result.save(tmp_path)
    monkeypatch.setattr(Document, "save", no_space)
    with pytest.raises(tersefed.TersefedError, match="No space left on device"):
        result.save(tmp_path, overwrite=True)
    assert tersefed.Result.load(tmp_path).model.equals(result.model)
