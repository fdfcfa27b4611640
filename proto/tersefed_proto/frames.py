"""Messages to frames and back. A large message is one head frame, then chunks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from google.protobuf.message import DecodeError

from tersefed_core.errors import PacketError
from tersefed_core.protocol.messages import Kind, Message, Payload
from tersefed_proto.tersefed_pb2 import Frame

FIRST_CHUNK_BYTES = 1 << 16
CHUNK_BYTES = 1 << 20
MAX_PAYLOADS = 16
MAX_SCALARS = 1 << 16
MAX_FRAME_BYTES = 2 * CHUNK_BYTES

HEARTBEAT = b""

_KINDS = tuple(Kind)
_BYTES = [bytes([number]) for number in range(256)]


@dataclass(slots=True)
class Parcel:
    """A message serialised once, for any number of sites."""

    message: Message
    head: bytes
    size: int
    chunked: bool

    def frames(self) -> Iterable[bytes]:
        return self._in_chunks() if self.chunked else (self.head,)

    def _in_chunks(self) -> Iterator[bytes]:
        yield self.head
        for _, data in self.message.payloads:
            for start, length in _spans(len(data)):
                yield _chunk_prefix(length) + memoryview(data)[start : start + length]


def pack(message: Message) -> Parcel:
    sizes = [len(data) for _, data in message.payloads]
    chunked = sum(sizes) > FIRST_CHUNK_BYTES
    head = Frame(
        kind=message.kind,  # type: ignore[arg-type]  # the two enums have the same numbers
        run=message.run,
        epoch=message.epoch,
        round=message.round,
        payloads=[_BYTES[codec] + (b"" if chunked else data) for codec, data in message.payloads],
        scalars=message.scalars,
        ticket=message.ticket,
    )
    if chunked or message.action or message.since or message.silent:
        head.action, head.since, head.silent = message.action, message.since, message.silent
        head.sizes.extend(sizes if chunked else ())
    data = head.SerializeToString()
    size = len(data)
    if chunked:
        lengths = [length for each in sizes for _, length in _spans(each)]
        size += sum(len(_chunk_prefix(length)) + length for length in lengths)
    return Parcel(message, data, size, chunked)


def _spans(size: int) -> Iterator[tuple[int, int]]:
    """Chunks start small and grow, so that the receiver learns the pace of a slow link in time."""
    start, length = 0, FIRST_CHUNK_BYTES
    while start < size:
        yield start, min(length, size - start)
        start, length = start + length, min(4 * length, CHUNK_BYTES)


def _chunk_prefix(length: int) -> bytes:
    """The tag and the length of `Frame.chunk`. Writing them here saves copying the chunk twice."""
    prefix = [Frame.CHUNK_FIELD_NUMBER << 3 | 2]
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length])


class Room(Protocol):
    """Where one large payload is put together."""

    def append(self, piece: memoryview) -> None: ...

    def close(self) -> memoryview: ...


class MemoryRoom:
    """A `Room` in memory."""

    def __init__(self, size: int) -> None:
        self.array, self._filled = np.empty(size, np.uint8), 0

    def append(self, piece: memoryview) -> None:
        self.array.data[self._filled : self._filled + len(piece)] = piece
        self._filled += len(piece)

    def close(self) -> memoryview:
        return self.array.data


class Assembler:
    """Turns one stream's frames into messages. After a PacketError the stream is of no use."""

    def __init__(self, allocate: Callable[[int], Room] = MemoryRoom) -> None:
        self._allocate = allocate
        self._head = Message(Kind.ROUND, 0)
        self._rooms: list[Room] = []
        self._due: deque[tuple[Room, int]] = deque()
        self._size = 0

    @property
    def midway(self) -> bool:
        return bool(self._due)

    @property
    def head(self) -> Message:
        """The message that is midway, without its payloads."""
        return self._head

    def feed(self, data: bytes, limit: int) -> tuple[Message, int] | None:
        """The message that `data` completes, if any, and the size of all its frames."""
        if self._due:
            self._size += len(data)
            self._read_chunk(memoryview(data))
        elif data == HEARTBEAT:
            return None
        else:
            message, sizes = _parse_head(data)
            if not sizes:
                return message, len(data)
            self._head, self._size = message, len(data)
            self._make_room(sizes, limit)
        return None if self._due else (self._filled(), self._size)

    def _make_room(self, sizes: list[int], limit: int) -> None:
        if [len(data) for _, data in self._head.payloads] != [0] * len(sizes):
            raise PacketError("its sizes do not match its payloads")
        if sum(sizes) > limit:
            raise PacketError(f"it declares {sum(sizes):,} bytes, over the limit of {limit:,}")
        self._rooms = [self._allocate(size) for size in sizes]
        for room, size in zip(self._rooms, sizes, strict=True):
            self._due.extend((room, length) for _, length in _spans(size))

    def _read_chunk(self, data: memoryview) -> None:
        room, length = self._due.popleft()
        prefix = _chunk_prefix(length)
        if len(data) != len(prefix) + length or data[: len(prefix)] != prefix:
            raise PacketError("it is torn: a chunk is missing or of the wrong size")
        room.append(data[len(prefix) :])

    def _filled(self) -> Message:
        parts, self._rooms = zip(self._head.payloads, self._rooms, strict=True), []
        return replace(self._head, payloads=[(codec, room.close()) for (codec, _), room in parts])


def _parse_head(data: bytes) -> tuple[Message, list[int]]:
    """The message, and the sizes of its payloads if they are still to come."""
    try:
        head = Frame.FromString(data)
    except DecodeError:
        raise PacketError("it is not a frame") from None
    kind, parts, scalars = head.kind, head.payloads, head.scalars
    if not 0 <= kind < len(_KINDS) or head.chunk:
        raise PacketError("it is of no known kind")
    if len(parts) > MAX_PAYLOADS or len(scalars) > MAX_SCALARS:
        raise PacketError("it has too many parts")
    try:
        # Slicing protobuf's lists is quicker than iterating over them.
        payloads: list[Payload] = [(part[0], part[1:]) for part in parts[:]]
    except IndexError:
        raise PacketError("a payload names no codec") from None
    message = Message(
        _KINDS[kind],
        head.run,
        head.epoch,
        head.round,
        head.action,
        payloads,
        scalars[:],
        head.since,
        head.silent,
        head.ticket,
    )
    return message, head.sizes[:]
