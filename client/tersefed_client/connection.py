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


class UnreachableError(TersefedError):
    """Trying again may help."""


class Connection:
    """One caller's channel, which sends its secret and the protocol with every call."""

    def __init__(self, identity: Identity, size_limit: int = service.MAX_ANSWER_BYTES) -> None:
        self.identity = identity
        options = [*service.CLIENT_OPTIONS, ("grpc.max_receive_message_length", size_limit)]
        if _is_near(split_address(identity.address)[0]):
            options.append(("grpc.enable_http_proxy", 0))
        credentials = grpc.ssl_channel_credentials(identity.authority.encode())
        self._channel = grpc.secure_channel(f"dns:///{identity.address}", credentials, options)

    def call(self, name: str, request: Any, timeout: float | None = None, **metadata: str) -> Any:
        """Use it, and any stream that it returns, inside `explained`."""
        call = service.CALLS[name]
        stub = getattr(self._channel, call.shape)(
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
            raise self._explain(failure.code(), failure.details() or "") from None

    def close(self) -> None:
        self._channel.close()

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
                f"The certificate at {address} is not valid at this time. Check both clocks."
            )
        if "CERTIFICATE_VERIFY_FAILED" in details:
            return TersefedError(
                f"The server at {address} has a certificate from another authority, so it is not "
                "this identity's coordinator. Check the address, or ask for a new token."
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
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return "." not in host
