"""Enrolment, roles, revocation and certificates."""

import logging
import shutil
import socket
import ssl
import stat
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc

import bowls
import tersefed
from hub import Gate, Hub, eventually
from tersefed_client import connection as connection_module
from tersefed_client.connection import Connection, UnreachableError
from tersefed_client.enrolment import enrol
from tersefed_proto import service
from tersefed_proto.identity import Identity
from tersefed_server import coordinator as coordinator_module
from tersefed_server.authority import Authority

ALLOWED = {
    "site": {"Work", "Status", "Describe", "Curve", "Model"},
    "viewer": {"Status", "Describe", "Site", "Curve", "Model"},
    "operator": set(service.CALLS) - {"Work", "Enrol"},
}


def refused_calls(identity):
    """Makes every call with an empty request, and returns those turned away at the door."""
    refused = set()
    with closing(Connection(identity)) as connection:
        for name, call in service.CALLS.items():
            request = iter([]) if call.shape.startswith("stream") else call.request()
            try:
                answer = connection.call(name, request, timeout=20)
                if call.shape.endswith("stream"):
                    list(answer)
            except grpc.RpcError as error:
                if error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
                    refused.add(name)
    return refused


@pytest.mark.parametrize("role", ALLOWED)
def test_each_role_has_its_own_calls_and_none_once_revoked(hub, tmp_path, role):
    identity = enrol(tmp_path / "caller", hub.client.invite("caller", role))
    assert set(service.CALLS) - refused_calls(identity) == ALLOWED[role]
    hub.client.revoke("caller")
    assert refused_calls(identity) == set(service.CALLS)


def test_no_secret_or_a_mere_token_opens_nothing(hub):
    invitation = Identity.from_token(hub.client.invite("boss", "operator"))
    assert refused_calls(replace(invitation, secret="")) == set(service.CALLS)
    assert refused_calls(invitation) == set(service.CALLS) - {"Enrol"}


def test_a_token_enrols_one_worker_however_often_it_asks(hub, tmp_path):
    token = hub.client.invite("north")
    identity = enrol(tmp_path / "one", token)
    assert enrol(tmp_path / "one", f' "{token[:60]}\n{token[60:]}"\n') == identity
    with pytest.raises(tersefed.TersefedError, match="already used"):
        enrol(tmp_path / "two", token)


def test_a_lost_reply_to_enrolment_does_no_harm(hub, tmp_path, monkeypatch):
    token, call = hub.client.invite("north"), Connection.call

    def call_and_lose_the_reply(*arguments, **options):
        call(*arguments, **options)
        raise UnreachableError

    with monkeypatch.context() as patch, pytest.raises(UnreachableError):
        patch.setattr(Connection, "call", call_and_lose_the_reply)
        enrol(tmp_path / "north", token)
    assert "Work" not in refused_calls(enrol(tmp_path / "north", token))


def test_expired_and_cut_off_tokens_are_explained(hub, tmp_path):
    with pytest.raises(tersefed.TersefedError, match="expired"):
        enrol(tmp_path / "late", hub.client.invite("late", expires=1e-9))
    with pytest.raises(tersefed.InputError, match="not a whole join token"):
        enrol(tmp_path / "cut", hub.client.invite("cut")[:-4])


def test_a_token_for_another_name_leaves_an_identity_alone(hub, tmp_path):
    identity = enrol(tmp_path / "north", hub.client.invite("north"))
    with pytest.raises(tersefed.InputError, match="holds the identity of north"):
        enrol(tmp_path / "north", hub.client.invite("south"))
    assert Identity.load(tmp_path / "north" / "identity.json") == identity


def test_a_new_token_moves_a_site_to_a_new_machine(hub, tmp_path):
    old = hub.worker(0)
    eventually(lambda: hub.site("s0")["online"])
    hub.worker(0, state=tmp_path / "new machine")
    with pytest.raises(tersefed.TersefedError, match="newer worker enrolled"):
        old.ending.result(60)
    assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"


def test_of_two_daemons_with_one_identity_the_newer_wins(hub, tmp_path):
    older = hub.worker(0)
    eventually(lambda: hub.site("s0")["online"])
    shutil.copytree(tmp_path / "s0", tmp_path / "copy")
    newer = hub.worker(0, state=tmp_path / "copy")
    with pytest.raises(tersefed.TersefedError, match="A newer worker connected"):
        older.ending.result(60)
    with pytest.raises(tersefed.TersefedError, match="A newer worker connected"):
        older.run()  # as after a partition, in which it never heard
    assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"
    assert not newer.ending.done()


def test_revoking_cuts_a_live_stream_and_fails_the_run_that_needs_it(hub):
    gate = Gate()
    revoked = hub.worker(0)
    hub.worker(1, gate.task)
    run = hub.client.submit(bowls.job())
    assert gate.reached.wait(60)
    hub.client.revoke("s0")
    gate.opened.set()
    with pytest.raises(tersefed.TersefedError, match="revoked"):
        revoked.ending.result(60)
    result = hub.client.wait(run)
    assert (result.status, result.message) == ("failed", "The run needs s0, but it was revoked.")
    assert list(hub.client.wait(hub.client.submit(bowls.job())).sites) == ["s1"]


def test_secrets_are_hashed_or_private_and_never_logged(hub, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "tersefed")
    token = hub.client.invite("s0")
    hub.worker(0, join=token)
    hub.client.wait(hub.client.submit(bowls.job()))
    own = Identity.load(tmp_path / "s0" / "identity.json").secret
    stored = b"".join(path.read_bytes() for path in hub.state.rglob("*") if path.is_file())
    for secret in (token, Identity.from_token(token).secret, own):
        assert secret.encode() not in stored
        assert secret not in caplog.text
    for path in [*hub.state.rglob("*"), *(tmp_path / "s0").rglob("*")]:
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.0.0.2"])
def test_any_name_or_address_of_the_coordinator_works(tmp_path, host):
    listen = "127.0.0.2:0" if host == "127.0.0.2" else "127.0.0.1:0"
    with (
        tersefed.Coordinator(tmp_path / "hub", listen, "hub.example.org") as coordinator,
        tersefed.Client(tmp_path / "hub") as client,
    ):
        token = client.invite("north")
        assert Identity.from_token(token).address == coordinator.address
        port = coordinator.address.removeprefix("hub.example.org:")
        assert enrol(tmp_path / "north", token, f"{host}:{port}").name == "north"


def test_another_protocol_stops_a_worker_with_the_cause(hub, monkeypatch):
    token = hub.client.invite("s0")
    older = type("service", (), {**vars(service), "PROTOCOL": "1"})
    monkeypatch.setattr(connection_module, "service", older)
    with pytest.raises(tersefed.TersefedError, match=r"speaks protocol 2.*Upgrade tersefed"):
        hub.worker(0, join=token).ending.result(60)


def served_certificate(address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    host, port = address.split(":")
    with context.wrap_socket(socket.create_connection((host, int(port)))) as link:
        return x509.load_der_x509_certificate(link.getpeercert(binary_form=True))


def test_the_certificate_renews_while_serving_and_nobody_enrols_again(tmp_path, monkeypatch):
    age = timedelta(days=80)
    monkeypatch.setattr(
        coordinator_module,
        "Authority",
        lambda folder: Authority(folder, lambda: datetime.now(UTC) - age),
    )
    with closing(Hub(tmp_path)) as hub:
        enrol(tmp_path / "s0", hub.client.invite("s0"))
        before = served_certificate(hub.address).not_valid_after_utc
        age = timedelta()
        assert served_certificate(hub.address).not_valid_after_utc - before > timedelta(days=79)
        hub.worker(0)
        eventually(lambda: hub.site("s0")["online"])


def test_health_is_served_over_tls_and_nothing_without_it(hub):
    authority = Identity.load(hub.state / "identity.json").authority.encode()
    request = health_pb2.HealthCheckRequest()
    with grpc.secure_channel(hub.address, grpc.ssl_channel_credentials(authority)) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=20)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    with grpc.insecure_channel(hub.address) as channel, pytest.raises(grpc.RpcError):
        health_pb2_grpc.HealthStub(channel).Check(request, timeout=20)


def test_a_second_coordinator_on_the_folder_or_the_port_refuses(hub, tmp_path):
    with pytest.raises(tersefed.InputError, match="Another coordinator is using"):
        tersefed.Coordinator(hub.state, "127.0.0.1:0").start()
    with pytest.raises(tersefed.InputError, match="the port is in use"):
        tersefed.Coordinator(tmp_path / "second", hub.address).start()
    assert hub.client.status()["address"] == hub.address
