"""Live updates, and what they cost the coordinator."""

import asyncio
import json
import shutil
from contextlib import closing
from unittest.mock import create_autospec

import pytest

import bowls
from hub import Gate, eventually
from tersefed_client.remote import Remote
from tersefed_dashboard import mirror
from tersefed_dashboard.mirror import Mirror, Topic
from tersefed_dashboard.source import Source
from tersefed_dashboard.stream import follow
from watching import sent_events

STEADY = {"name": "descent-ascent", "step_size": 0.3}


def until(events, name, condition):
    return next(data for sent, data in events if sent == name and condition(data))


@pytest.mark.slow
def test_a_stream_follows_a_run_from_before_it_exists_to_its_end(hub, watcher):
    gate = Gate(at_call=12)
    hub.worker(0, gate.task)
    with watcher.open("/api/stream?run=1&part=events&part=metrics&part=curve") as response:
        events = sent_events(response)
        assert until(events, "1/curve", lambda _: True) is None
        run = hub.client.submit(bowls.job(method=STEADY, report={"every": 3}))
        early = until(events, "1/curve", lambda curve: curve and curve["round"])
        gate.opened.set()
        result = hub.client.wait(run)
        last = result.curve[-1]["round"]
        curve = until(events, "1/curve", lambda curve: curve["round"][-1] == last)
    assert early["round"][-1] < last
    assert curve["residual"] == [point["residual"] for point in result.curve]
    described = hub.client.describe(run)
    eventually(lambda: watcher.json("/api/runs/1/events") == described["events"])
    distances = [each["metrics"]["distance"] for each in described["measurements"]]
    assert watcher.json("/api/runs/1/metrics")["distance"]["value"] == distances


@pytest.mark.slow
def test_a_curve_that_a_crash_rewound_is_read_again(hub, watcher, tmp_path):
    early, late = Gate(at_call=2), Gate(at_call=10)
    hub.worker(0, early.task), hub.worker(1, late.task)
    run = hub.client.submit(bowls.job(method=STEADY))
    checkpoint = hub.state / "runs" / str(run) / "checkpoint.safetensors"
    assert early.reached.wait(60)
    shutil.copy(checkpoint, tmp_path / "old")
    early.opened.set()
    eventually(lambda: len(watcher.json("/api/runs/1/curve")["round"]) >= 8)
    undone = watcher.json("/api/runs/1/curve")["bytes_up"][7]

    hub.coordinator.close()
    shutil.copy(tmp_path / "old", checkpoint)
    hub.restart()
    late.opened.set()
    exported = [point["bytes_up"] for point in hub.client.wait(run).curve]
    assert exported[7] != undone
    eventually(lambda: watcher.status("/api/runs/1") == 200)
    eventually(lambda: watcher.json("/api/runs/1/curve")["bytes_up"] == exported)


@pytest.mark.slow
def test_fifty_viewers_cost_the_coordinator_what_one_does(history, monkeypatch):
    for name in ("describe", "curve"):
        original = getattr(Remote, name)
        monkeypatch.setattr(Remote, name, create_autospec(original, side_effect=original))

    async def watch(shared):
        topics = [Topic(part, 1) for part in ("record", "events", "curve")] * 50
        await asyncio.gather(*map(shared.read, topics))

    with closing(Source(history.hub.state, None)) as source:
        asyncio.run(watch(Mirror(source)))
    assert (Remote.describe.call_count, Remote.curve.call_count) == (1, 1)


@pytest.mark.slow
def test_a_stalled_viewer_gets_the_latest_and_no_backlog(hub):
    async def watch(shared):
        stalled = follow(shared, 1, {})
        assert b'"sites":[]' in await anext(stalled)
        for count in range(1, 3):
            hub.client.invite(f"s{count}")
            while len((await shared.status(1)).content["sites"]) < count:
                await asyncio.sleep(0.02)
        return await anext(each async for each in stalled if each.startswith(b"event: status"))

    with closing(Source(hub.state, None)) as source:
        event = asyncio.run(watch(Mirror(source)))
    assert len(json.loads(event.partition(b"data: ")[2])["sites"]) == 2


def test_the_least_recently_read_documents_are_dropped(history, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_TOPICS", 2)
    monkeypatch.setattr(mirror, "TICK_SECONDS", 1e9)

    async def watch(shared):
        first, second = await shared.status(1), await shared.status(2)
        await shared.status(1), await shared.status(3)
        assert await shared.status(1) is first
        assert await shared.status(2) is not second

    with closing(Source(history.hub.state, None)) as source:
        asyncio.run(watch(Mirror(source)))
