"""What stands between a worker and its coordinator may answer for it, or route by name."""

import logging
import socket
from contextlib import closing

import pytest

import bowls
import tersefed
from hub import Hub, Relay, eventually
from tersefed_client.connection import UnreachableError
from tersefed_client.enrolment import enrol


class Router(Relay):
    """Sends a connection to `named` if its TLS hello has that name, as nginx's ssl_preread does."""

    def __init__(self, name, named, others):
        self._name, self._named = name.encode(), named
        super().__init__(others)

    def route(self, near):
        return self._named if self._name in near.recv(1 << 14, socket.MSG_PEEK) else self.target


@pytest.fixture
def stranger(tmp_path):
    with closing(Hub(tmp_path / "stranger")) as other:
        yield other


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("enrolled", [False, True])
@pytest.mark.slow
def test_a_worker_outlasts_a_foreign_certificate(hub, stranger, tmp_path, caplog, host, enrolled):
    caplog.set_level(logging.INFO, "tersefed.worker")
    if enrolled:
        enrol(tmp_path / "site", hub.client.invite("s0"))
    with closing(Relay(stranger.address)) as proxy:
        address = proxy.address.replace("127.0.0.1", host)
        worker = hub.worker(0, state=tmp_path / "site", address=address)
        eventually(lambda: proxy.connections > 4)
        assert caplog.text.count("another authority") == 1
        assert not worker.ending.done()
        proxy.target = hub.address
        assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"


def test_the_handshake_names_the_real_host(hub, stranger):
    with closing(Router("localhost", hub.address, stranger.address)) as router:
        hub.worker(0, address=router.address.replace("127.0.0.1", "localhost"))
        assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"


def test_a_name_that_the_certificate_lacks_works_unless_a_router_needs_it(
    tmp_path, stranger, monkeypatch
):
    from tersefed_proto import certificates

    spell = certificates.host_name
    monkeypatch.setattr(certificates, "host_name", lambda host: spell(host.replace("local", "no")))
    with tersefed.Coordinator(tmp_path / "hub", "127.0.0.1:0") as coordinator:
        with tersefed.Client(tmp_path / "hub") as client:
            token = client.invite("north")
        with (
            closing(Router("localhost", coordinator.address, stranger.address)) as router,
            pytest.raises(UnreachableError, match="--advertise"),
        ):
            enrol(tmp_path / "north", token, router.address.replace("127.0.0.1", "localhost"))
        by_name = coordinator.address.replace("127.0.0.1", "localhost")
        assert enrol(tmp_path / "north", token, by_name).name == "north"
