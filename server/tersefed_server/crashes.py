"""Finds the run that keeps taking the coordinator down, and blames no other.

A small file names the run whose code is executing, and its round. If the next start finds a name
there, the last coordinator died in that code. A kill from outside may land there too, but it will
hardly do so three times in the very same round.
"""

import logging
import sqlite3
import struct
from contextlib import suppress
from pathlib import Path

from tersefed_server.disk import WRITE_ERRORS

log = logging.getLogger("tersefed.coordinator")

MAX_CRASHES = 3
_MARK = struct.Struct("<QQ")
"""A run and a round. Run 0 is none."""


class Crashes:
    """The mark on disk, and the table of the marks that were found."""

    def __init__(self, database: sqlite3.Connection, state: Path) -> None:
        self._database = database
        path = state / "executing"
        path.touch(0o600)
        self._file = path.open("rb+", buffering=0)
        run, round = _MARK.unpack(self._file.read(_MARK.size).ljust(_MARK.size, b"\0"))
        if run:
            text = "Run %d was in round %d when the coordinator last died."
            log.warning(text, run, round, extra={"run": run})
            with suppress(*WRITE_ERRORS, OverflowError), database:
                database.execute("INSERT INTO crashes VALUES (?, ?)", (run, round))
        self.mark(0, 0)

    def close(self) -> None:
        self._file.close()

    def mark(self, run: int, round: int) -> None:
        """It needs no sync, as the system outlives a process that it kills."""
        with suppress(OSError):
            self._file.seek(0)
            self._file.write(_MARK.pack(run, round))

    def verdict(self, run: int) -> str | None:
        """Why the run must not be started again, if that is so."""
        query = "SELECT round FROM crashes WHERE run = ? GROUP BY round HAVING count(*) >= ?"
        for [round] in self._database.execute(query, (run, MAX_CRASHES)).fetchall():
            return (
                f"The coordinator died {MAX_CRASHES} times while it worked on this run's round "
                f"{round}, so the run is not started again. It may have used all memory: see the "
                "system's log, and make the model smaller or lower `serve --max-memory`."
            )
        return None
