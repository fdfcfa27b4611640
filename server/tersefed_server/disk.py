"""Getting by on a full disk: a little space is held back for the writes that cannot wait."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

WRITE_ERRORS = (OSError, sqlite3.Error)
RESERVE_BYTES = 2 << 20
_PORTION_BYTES = 192 << 10
"""Enough for one small transaction. Whatever is left of it, others may take at once."""


class Disk:
    """The disk of one state folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reserve = folder, folder / "reserve"

    def usage(self) -> dict[str, int]:
        usage = shutil.disk_usage(self._folder)
        return {"free_bytes": usage.free, "total_bytes": usage.total}

    def urgently(self, write: Callable[[], T]) -> T:
        """If `write` fails, gives up a portion of the reserve and calls it once more."""
        try:
            return write()
        except WRITE_ERRORS:
            if not (held := self._held()):
                raise
            os.truncate(self._reserve, max(held - _PORTION_BYTES, 0))
            return write()

    def refill(self) -> None:
        """Takes the reserve, or what is missing of it, if the disk can well spare that."""
        missing = RESERVE_BYTES - self._held()
        with suppress(OSError):
            if missing > 0 and self.usage()["free_bytes"] > 2 * RESERVE_BYTES:
                self._reserve.touch(0o600)
                with self._reserve.open("ab") as file:
                    file.write(os.urandom(missing))  # zeros would take no space if compressed

    def _held(self) -> int:
        return self._reserve.stat().st_size if self._reserve.exists() else 0
