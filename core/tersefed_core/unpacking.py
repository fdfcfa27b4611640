"""Limits on what a small file may grow into, applied before that is held."""

import bz2
import gzip
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path
from typing import IO, Any

from tersefed_core.errors import InputError
from tersefed_core.memory import show_size

PACKED: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open}
MAX_LINE = 1 << 24
MAX_RATIO = 200
"""Tables pack 3 to 20 times. Only one that is nearly all the same comes near this."""
_ANY_RATIO_UP_TO = 32_000_000
_BLOCK = 1 << 18


@contextmanager
def open_limited(path: Path, memory: int) -> Iterator[IO[bytes]]:
    """A text file's bytes, unpacked if its name says so. `memory` is what the job may hold."""
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if unpack := PACKED.get(path.suffix.lower()):
            blocks = _unpacked(path, file, stack.enter_context(unpack(file)), memory)
        else:
            blocks = _blocks(file)
        yield io.BufferedReader(_Joined(_with_short_lines(blocks)), _BLOCK)


def most_by_ratio(size: int) -> int:
    return max(MAX_RATIO * size, _ANY_RATIO_UP_TO)


def exceeds(blocks: Iterable[bytes], limit: int) -> bool:
    return any((limit := limit - len(block)) < 0 for block in blocks)


def unzipped(archive: zipfile.ZipFile) -> Iterator[bytes]:
    """All that its members really hold. Not every reader stops at the size that one declares."""
    for member in map(copy, archive.infolist()):
        member.file_size = 1 << 62
        with archive.open(member) as file:
            yield from _blocks(file)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK), b"")


def _unpacked(path: Path, packed: IO[bytes], file: IO[bytes], memory: int) -> Iterator[bytes]:
    """Once it is on course for the limit, it is measured: far quicker than reading its rows."""
    size, done, measured = path.stat().st_size, 0, False
    by_ratio = most_by_ratio(size)
    limit = min(by_ratio, 4 * memory)
    for block in _blocks(file):
        done += len(block)
        if not measured and done * size > limit * packed.tell():
            with path.open("rb") as again, PACKED[path.suffix.lower()](again) as whole:
                if exceeds(_with_short_lines(_blocks(whole)), limit):
                    why = f"{MAX_RATIO} times its size"
                    if limit < by_ratio:
                        why = "4 times the memory that a job may hold"
                    raise InputError(
                        f"The file unpacks to over {show_size(limit)}. The limit is {why}. "
                        "If it really is a table of that size, unpack it first."
                    )
            measured = True
        yield block


def _with_short_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    line = 0
    for block in blocks:
        end = max(block.rfind(b"\n"), block.rfind(b"\r"))
        line = line + len(block) if end < 0 else len(block) - end - 1
        if line > MAX_LINE:
            raise InputError(
                f"The file has a line of over {MAX_LINE >> 20} MiB, which is the limit. A table "
                "has one row on each line."
            )
        yield block


class _Joined(io.RawIOBase):
    """Blocks as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._rest or memoryview(next(self._blocks, b""))
        part, self._rest = block[: len(buffer)], block[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)
