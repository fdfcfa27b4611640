"""Room for incoming replies: memory up to a budget, and temporary files beyond it."""

import mmap
import tempfile
import weakref
from pathlib import Path

from tersefed_core.protocol.messages import Message
from tersefed_proto.frames import MemoryRoom, Room

MEMORY_BUDGET = 64 << 20
_SMALL = 1 << 16
_PAGE_OUT = getattr(mmap, "MADV_DONTNEED", None)  # Windows trims such pages by itself


class Spool:
    """Replies are summed in name order, so most of them wait for their turn."""

    def __init__(self, folder: Path, budget: int = MEMORY_BUDGET) -> None:
        self._folder, self._free = folder, budget

    def allocate(self, size: int) -> Room:
        if size > max(self._free, _SMALL):
            return FileRoom(size, self._folder)
        room = MemoryRoom(size)
        self._free -= size
        weakref.finalize(room.array, self._release, size)
        return room

    def _release(self, size: int) -> None:
        self._free += size


def page_out(message: Message) -> None:
    """Checking a spooled reply reads it all. This gives that memory back until its turn."""
    for _, data in message.payloads:
        if isinstance(data, memoryview) and isinstance(data.obj, mmap.mmap) and _PAGE_OUT:
            data.obj.madvise(_PAGE_OUT)


class FileRoom:
    """Filled through the file, so that its pages count as this process's only while read."""

    def __init__(self, size: int, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._size = size

    def append(self, piece: memoryview) -> None:
        while len(piece):
            piece = piece[self._file.write(piece) :]

    def close(self) -> memoryview:
        with self._file:
            return memoryview(mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_READ))
