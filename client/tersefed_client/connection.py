"""A TLS channel to the coordinator, and gRPC's failures in plain words."""

import ipaddress
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import grpc

from tersefed_core.errors import InputError, TersefedError
from tersefed_proto import service
from tersefed_proto.identity import Identity, split_address

_FINAL = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.ABORTED,
)
_HEALTH, _HANDSHAKE_SECONDS = "/grpc.health.v1.Health/Check", 20.0


class UnreachableError(TersefedError):
    """Trying again may help."""


class Connection:
    """One caller's channel, which sends its secret and the protocol with every call."""

    def __init__(self, identity: Identity, size_limit: int = service.MAX_ANSWER_BYTES) -> None:
        self.identity = identity
        host = split_address(identity.address)[0]
        options = [*service.CLIENT_OPTIONS, ("grpc.max_receive_message_length", size_limit)]
        if _is_near(host):
            options.append(("grpc.enable_http_proxy", 0))
        credentials = grpc.ssl_channel_credentials(identity.authority.encode())
        # gRPC verifies the name that it sends. A router needs the host's, but the certificate has
        # that only if the coordinator advertises it. No handshake may name an IP address.
        names = [service.SERVER_NAME] if _as_ip(host) else [host, service.SERVER_NAME]
        self._channels = [
            grpc.secure_channel(
                f"dns:///{identity.address}",
                credentials,
                [*options, ("grpc.default_authority", name)],
            )
            for name in names
        ]
        self._chosen: grpc.Channel | None = None

    def call(self, name: str, request: Any, timeout: float | None = None, **metadata: str) -> Any:
        """Use it, and any stream that it returns, inside `explained`."""
        call = service.CALLS[name]
        stub = getattr(self._channel(timeout), call.shape)(
            call.path, service.serialiser(call.request), service.parser(call.response)
        )
        metadata |= {"authorization": f"Bearer {self.identity.secret}"}
        metadata |= {service.PROTOCOL_KEY: service.PROTOCOL}
        return stub(request, timeout=timeout, metadata=list(metadata.items()))

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            failure = cast(grpc.Call, error)
            if failure.code() == grpc.StatusCode.UNAVAILABLE:
                self._chosen = None  # it may come back with another certificate
            raise self._explain(failure.code(), failure.details() or "") from None

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def _channel(self, timeout: float | None) -> grpc.Channel:
        """The first whose handshake works. A call cannot try that itself, as it may be a stream."""
        if chosen := self._channels[0] if len(self._channels) == 1 else self._chosen:
            return chosen
        failures = []
        for channel in self._channels:
            try:
                check: Any = channel.unary_unary(_HEALTH)
                check(b"", timeout=timeout or _HANDSHAKE_SECONDS)
            except grpc.RpcError as error:
                if (code := cast(grpc.Call, error).code()) == grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise
                if code == grpc.StatusCode.UNAVAILABLE:
                    failures.append(error)
                    continue
            self._chosen = channel
            return channel
        raise failures[0]

    def _explain(self, code: grpc.StatusCode, details: str) -> TersefedError:
        address = self.identity.address
        if code == grpc.StatusCode.INVALID_ARGUMENT:
            return InputError(details)
        if code in _FINAL:
            return TersefedError(details)
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return UnreachableError(details)
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return TersefedError(
                f"The server at {address} does not speak this protocol. "
                "Install the same version of tersefed on both ends."
            )
        if "not yet valid" in details or "has expired" in details:
            return UnreachableError(
                f"The certificate at {address} is not valid at this time. Check both clocks: this "
                "machine's and the coordinator's."
            )
        if "CERTIFICATE_VERIFY_FAILED" in details:
            return UnreachableError(
                f"The server at {address} has a certificate from another authority, so it is not "
                "the coordinator that invited you. Nothing was sent to it. If this goes on, "
                "check the address and any proxy, or ask for a new token."
            )
        if "is not in peer certificate" in details or "Hostname Verification" in details:
            return UnreachableError(
                f"The coordinator's certificate does not name {address}, and the proxy or router "
                "in front of it needs that name. Give that name to `tersefed serve --advertise`."
            )
        cause = details.rpartition("last error: ")[2].rpartition("remote host: ")[2]
        cause = cause.removeprefix("UNKNOWN: ").rstrip(".")
        return UnreachableError(f"No answer from the coordinator at {address} ({cause}).")


def pauses(longest: float = 3.0) -> Iterator[float]:
    """Growing waits between attempts, jittered so that many callers do not return at once."""
    pause = 0.1
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, longest)


def _is_near(host: str) -> bool:
    """Loopback, or a bare name such as a compose service's. No web proxy can reach those."""
    return ip.is_loopback if (ip := _as_ip(host)) else "." not in host


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
