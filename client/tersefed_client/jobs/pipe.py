"""The records between a daemon and its job's process: a kind, a length and that many bytes."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import IO

_HEAD = struct.Struct("<BI")


class Record(IntEnum):
    ORDERS = 0
    """Down, first: JSON that says what to load."""
    FRAME = 1
    """Down, a frame of the stream. Up, one of an answer that goes on."""
    LAST = 2
    """The last frame of an answer, or nothing if there is no reply."""
    READY = 3
    """Nothing, or why the owner's code does not load."""
    LOG = 4
    """A log record, as JSON."""
    REFUSED = 5
    """Why the job takes no more of the stream."""
    SOURCES = 6
    """The files of the modules that it has loaded since it last told, as JSON."""


def write(pipe: IO[bytes], kind: Record, data: bytes = b"") -> None:
    pipe.write(_HEAD.pack(kind, len(data)))
    pipe.write(data)
    pipe.flush()


def read(pipe: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Every whole record, until the other end has gone."""
    while len(head := pipe.read(_HEAD.size)) == _HEAD.size:
        kind, size = _HEAD.unpack(head)
        if len(data := pipe.read(size)) < size:
            return
        yield kind, data
