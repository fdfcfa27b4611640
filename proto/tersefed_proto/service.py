"""The gRPC service as both ends see it: its calls, its metadata and its channel options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from tersefed_proto.frames import MAX_FRAME_BYTES
from tersefed_proto.tersefed_pb2 import DESCRIPTOR, Frame

PROTOCOL = "2"
PROTOCOL_KEY = "tersefed-protocol"
DAEMON_KEY = "tersefed-daemon"
"""A random name that a worker process keeps for its life."""
CODECS_KEY = "tersefed-codecs"
"""A digest of seeded decodes. Two ends that differ here would drift apart unnoticed."""
SERVER_NAME = "coordinator.tersefed.invalid"
"""The authority signs for one coordinator only, so callers may verify this name at any address."""
MAX_ANSWER_BYTES = 256 << 20

_SERVICE = DESCRIPTOR.services_by_name["Coordinator"]
SERVICE_NAME: str = _SERVICE.full_name

_COMMON_OPTIONS = [
    # Left to grow by itself, each stream's window would buffer most of a large model.
    ("grpc.http2.bdp_probe", 0),
    # Each socket's read buffer would grow to several megabytes, and be no faster for it.
    ("grpc.experimental.tcp_max_read_buffer_size", 1 << 18),
    ("grpc.experimental.tcp_max_read_chunk_size", 1 << 18),
    # Pings are only a last resort for calls that have no heartbeat; see heartbeat.py.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 3_600_000),
    ("grpc.http2.ping_timeout_ms", 3_600_000),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_COMMON_OPTIONS,
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.http2.lookahead_bytes", 2 << 20),
    ("grpc.max_concurrent_streams", 100),
    ("grpc.so_reuseport", 0),
]
CLIENT_OPTIONS = [
    *_COMMON_OPTIONS,
    ("grpc.http2.lookahead_bytes", 16 << 20),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
]


@dataclass(frozen=True)
class Call:
    """One method of the service, with what gRPC needs in order to make or serve it."""

    path: str
    shape: str
    """As gRPC spells it: unary_unary, unary_stream, stream_unary or stream_stream."""
    request: Any
    response: Any
    """Message classes. None for frames, which pass as bytes: they are serialised only once."""


def serialiser(message: Any) -> Callable[[Any], bytes] | None:
    return message.SerializeToString if message else None


def parser(message: Any) -> Callable[[bytes], Any] | None:
    return message.FromString if message else None


def _call(method: Any) -> Call:
    ends = (method.client_streaming, method.server_streaming)
    request, response = (
        None if kind == Frame.DESCRIPTOR else GetMessageClass(kind)
        for kind in (method.input_type, method.output_type)
    )
    shape = "_".join("stream" if streams else "unary" for streams in ends)
    return Call(f"/{SERVICE_NAME}/{method.name}", shape, request, response)


CALLS = {method.name: _call(method) for method in _SERVICE.methods}
