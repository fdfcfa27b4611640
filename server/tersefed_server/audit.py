"""The audit trail: who did what, and when. Nothing removes an entry."""

import logging
import sqlite3
import time
from contextlib import suppress
from typing import Literal

from tersefed_core.coordinator.record import Record
from tersefed_server.database import LARGEST, is_sound
from tersefed_server.disk import WRITE_ERRORS

log = logging.getLogger("tersefed.audit")

Action = Literal[
    "submit", "stop", "export", "delete", "invite", "join", "revoke", "backup", "restore"
]
_Entry = tuple[float, str, Action, str, str]
_PAGE = 5000


def record(
    database: sqlite3.Connection, who: str, action: Action, subject: str = "", detail: str = ""
) -> None:
    """Call it in the act's own transaction, so that neither is stored without the other."""
    _insert(database, [(time.time(), who, action, subject, detail)])


def _insert(database: sqlite3.Connection, entries: list[_Entry]) -> None:
    database.executemany(
        "INSERT INTO audit (time, who, action, subject, detail) VALUES (?,?,?,?,?)", entries
    )


class Audit:
    """Reads the trail, copies it to the log, and records the acts that have no transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._unsaved: list[_Entry] = []
        [self._logged] = database.execute("SELECT coalesce(max(id), 0) FROM audit").fetchone()

    def add(self, who: str, action: Action, subject: str, detail: str = "") -> None:
        """A full disk must not prevent the act, so the entry then waits in memory."""
        self._unsaved.append((time.time(), who, action, subject, detail))
        self.flush()
        if self._unsaved:
            log.warning(
                "%s: %s %s. This audit entry is not saved yet.",
                who,
                action,
                subject,
            )

    def flush(self) -> None:
        with suppress(*WRITE_ERRORS):
            self.save()

    def save(self) -> None:
        """Logs what is new, and stores the entries that wait. Raises if the disk is still full."""
        for entry in self._saved(self._logged, 0):
            self._logged = entry["id"]
            _log(entry)
        if self._unsaved:
            with self._database:
                _insert(self._database, self._unsaved)
            self._unsaved = []
            self.save()

    def last_revoked(self, name: str) -> float:
        """The time, or 0 if it never was."""
        query = "SELECT coalesce(max(time), 0) FROM audit WHERE action = 'revoke' AND subject = ?"
        return float(self._database.execute(query, (name,)).fetchone()[0])

    def entries(self, after: int, since: float) -> list[Record]:
        """The next page. Those that wait for the disk come last, numbered as they will be."""
        if page := self._saved(min(after, LARGEST), since):
            return page
        self.flush()
        return self._saved(min(after, LARGEST), since) or [
            dict(zip(("time", "who", "action", "subject", "detail"), entry, strict=True))
            | {"id": number, "damaged": False}
            for number, entry in enumerate(self._unsaved, self._logged + 1)
            if number > after and entry[0] >= since
        ]

    def _saved(self, after: int, since: float) -> list[Record]:
        rows = self._database.execute(
            f"SELECT id, time, who, action, subject, detail, NOT {is_sound('audit')} AS damaged "
            "FROM audit WHERE id > ? AND time >= ? ORDER BY id LIMIT ?",
            (after, since, _PAGE),
        )
        return [dict(row) | {"damaged": bool(row["damaged"])} for row in rows]


def _log(entry: Record) -> None:
    fields = {key: entry[key] for key in ("who", "action", "subject")}
    log.info("%s: %s.", entry["who"], f"{entry['action']} {entry['subject']}".strip(), extra=fields)
