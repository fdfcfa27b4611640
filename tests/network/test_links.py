"""Links that break, go silent, idle or crawl. The heartbeat is sped up to keep these short."""

import threading

import numpy as np
import pytest

import bowls
import tersefed
from hub import Gate, eventually
from tersefed_client.connection import Connection
from tersefed_client.enrolment import enrol
from tersefed_core.codecs import self_test
from tersefed_proto import service
from tersefed_proto.heartbeat import Heartbeat
from tersefed_proto.tersefed_pb2 import Frame

TICK = 0.1
ADDING = {"name": "fedavg", "codec_up": "none", "codec_down": "none", "step_size": 1, "period": 1}


@pytest.fixture(autouse=True)
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(Heartbeat, "TICK_SECONDS", TICK)


def adding(size):
    class Adding(tersefed.Task):
        """Each step adds one to every value, so the model counts the updates that it took in."""

        def __init__(self, site):
            self.blocks, self.dtype = {"x": tersefed.Block(size)}, "float32"

        def operator(self, z):
            return {"x": np.full(size, -1.0)}

        def loss(self, z):
            return -z["x"].sum()

    return Adding


@pytest.mark.slow
def test_a_long_step_counts_behind_a_proxy_that_drops_idle_links(hub, relay):
    relay.idle_seconds, gate = 8 * TICK, Gate()
    hub.worker(0, gate.task, address=relay.address)
    run = hub.client.submit(bowls.job())
    assert gate.reached.wait(60)
    connections, sent = relay.connections, relay.bytes_up
    eventually(lambda: relay.bytes_up > sent + 20 * 36)  # twenty heartbeats, inside TLS
    gate.opened.set()
    assert hub.client.wait(run).status == "converged"
    assert relay.connections == connections
    assert not hub.events(run, "left")


@pytest.mark.slow
def test_a_silently_cut_worker_is_noticed_at_both_ends(hub, relay):
    hub.worker(0, address=relay.address)
    eventually(lambda: hub.site("s0")["online"])
    connections, relay.swallowing = relay.connections, True
    eventually(lambda: not hub.site("s0")["online"])
    eventually(lambda: relay.connections > connections)
    relay.swallowing = False
    assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"


def test_an_upload_that_is_cut_counts_exactly_once(hub, relay):
    relay.break_after_bytes_up = 3_000_000
    hub.worker(0, adding(500_000), address=relay.address)
    run = hub.client.submit(bowls.job(method=ADDING, stop={"rounds": 3}))
    result = hub.client.wait(run)
    assert len(hub.events(run, "left")) == 1
    assert (result.tensors["x"] == 3).all()


@pytest.mark.slow
def test_a_slow_transfer_is_never_cut(hub, relay):
    hub.worker(0, adding(330_000), address=relay.address)
    eventually(lambda: hub.site("s0")["online"])
    relay.bytes_per_second = 700_000  # so the last chunk alone takes twice the allowed silence
    run = hub.client.submit(bowls.job(method=ADDING, stop={"rounds": 1}))
    assert (hub.client.wait(run).tensors["x"] == 1).all()
    assert not hub.events(run, "left")


@pytest.mark.slow
def test_a_worker_restarted_twenty_times_works_each_time_and_is_listed_once(hub):
    for _ in range(20):
        worker = hub.worker(0)
        result = hub.client.wait(hub.client.submit(bowls.job(stop={"tolerance": 0.5})))
        assert result.status == "converged"
        worker.stop()
        worker.ending.result(60)
    assert [site["name"] for site in hub.client.status()["sites"]] == ["s0"]


def test_a_site_that_sends_rubbish_is_named_and_harms_nobody_else(hub, tmp_path):
    identity = enrol(tmp_path / "odd", hub.client.invite("odd"))
    hub.worker(0, allow_unmasked=True)
    run = hub.client.submit(bowls.job(sites={"quorum": 1}))
    done = threading.Event()

    def frames(rubbish):
        yield rubbish
        done.wait(60)

    oversized = Frame(run=run, payloads=[b"\0"], sizes=[1 << 50]).SerializeToString()
    for rubbish in (oversized, b"\xff\xff\xff", oversized):
        connection = Connection(identity)
        with pytest.raises(tersefed.TersefedError, match="was refused"), connection.explained():
            list(connection.call("Work", frames(rubbish), **{service.CODECS_KEY: self_test()}))
        connection.close()
    done.set()
    result = hub.client.wait(run)
    assert result.status == "converged"
    assert "over the limit" in result.record["left_out"]["odd"]
