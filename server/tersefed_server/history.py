"""What happened in each run: its curve, its measurements and its events."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any
from zlib import crc32

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.coordinator.instructions import Event, Measured, Row
from tersefed_core.coordinator.record import Record, finite
from tersefed_core.results import COLUMNS
from tersefed_proto.curves import pack_sites
from tersefed_proto.tersefed_pb2 import CurveBlock
from tersefed_server.database import LARGEST, damaged, is_sound

News = Row | Measured | Event
MAX_EVENTS = 2000
"""How many of its latest events each run keeps."""
_BLOCK_ROUNDS = 2000


class History:
    """The tables that grow with a run's rounds."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def append(self, run: int, sites: list[str], news: Sequence[News]) -> None:
        now, places = time.time(), {site: place for place, site in enumerate(sites)}
        rounds = [
            (*(getattr(row, column) for column in COLUMNS), pack_sites(row, places))
            for row in news
            if isinstance(row, Row)
        ]
        measured = [
            (run, each.round, json.dumps(finite(each.metrics)))
            for each in news
            if isinstance(each, Measured)
        ]
        events = [
            (run, now, event.round, event.kind, event.site, event.text)
            for event in news
            if isinstance(event, Event)
        ]
        with self._database as database:
            if rounds:
                sums = _checksums(np.array([row[:-1] for row in rounds], "<f8"), rounds, -1)
                sealed = [(run, *row, own) for row, own in zip(rounds, sums, strict=True)]
                database.executemany("REPLACE INTO rounds VALUES (?,?,?,?,?,?,?,?,?,?,?)", sealed)
                database.execute("UPDATE runs SET advanced = ? WHERE id = ?", (now, run))
            database.executemany("REPLACE INTO measurements VALUES (?,?,?,NULL)", measured)
            if events:
                database.executemany("INSERT INTO events VALUES (NULL,?,?,?,?,?,?,NULL)", events)
                database.execute(
                    "DELETE FROM events WHERE id IN "
                    "(SELECT id FROM events WHERE run = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                    (run, MAX_EVENTS),
                )

    def rewind(self, run: int, round: int) -> None:
        """Drops the curve after `round`, which a crash undid. The caller commits."""
        for table in ("rounds", "measurements"):
            self._database.execute(f"DELETE FROM {table} WHERE run = ? AND round > ?", (run, round))

    def delete(self, run: int) -> None:
        """The caller commits."""
        self.rewind(run, -1)
        self._database.execute("DELETE FROM events WHERE run = ?", (run,))

    def events(self, run: int, after: int) -> list[Record]:
        return self._events("run = ? AND id > ? ORDER BY id", run, min(after, LARGEST))

    def events_at(self, site: str, most: int) -> list[Record]:
        """The latest, over all runs."""
        return self._events("site = ? ORDER BY id DESC LIMIT ?", site, most)

    def _events(self, condition: str, *values: object) -> list[Record]:
        rows = self._database.execute(
            "SELECT id, run, time, round, kind, site, "
            f"iif({is_sound('events')}, text, 'This entry is damaged.') AS text "
            f"FROM events WHERE {condition}",
            values,
        )
        return [dict(row) for row in rows]

    def measurements(self, run: int, since: int) -> list[Record]:
        rows = self._database.execute(
            f"SELECT round, metrics, {is_sound('measurements')} FROM measurements "
            "WHERE run = ? AND round >= ? ORDER BY round",
            (run, min(since, LARGEST)),
        ).fetchall()
        if not all(sound for *_, sound in rows):
            raise damaged(f"Run {run}'s curve")
        return [{"round": round, "metrics": json.loads(text)} for round, text, _ in rows]

    def curve(self, run: int, after: int, with_sites: bool) -> Iterator[CurveBlock]:
        """Each block is one short query, so that a slow reader holds nothing up."""
        query = (
            f"SELECT {', '.join(COLUMNS)}, sites, checksum FROM rounds "
            "WHERE run = ? AND round > ? ORDER BY round LIMIT ?"
        )
        after = min(after, LARGEST)
        while rows := self._database.execute(query, (run, after, _BLOCK_ROUNDS)).fetchall():
            try:
                values = np.array([row[:-2] for row in rows], "<f8")
                sums = _checksums(values, rows, -2)
            except (TypeError, ValueError):
                raise damaged(f"Run {run}'s curve") from None
            # Rounds stored under the first version of the schema have none.
            if any(row[-1] not in (None, own) for row, own in zip(rows, sums, strict=True)):
                raise damaged(f"Run {run}'s curve")
            sites = b"".join(row[-2] for row in rows) if with_sites else b""
            yield CurveBlock(values=values.tobytes(), sites=sites)
            after = rows[-1]["round"]


def _checksums(values: Array, rows: Sequence[Any], sites_at: int) -> list[int]:
    """Rounds are too many for the database's own checksums, which take a call for each row."""
    as_stored = np.where(np.isnan(values), np.nan, values + 0.0)  # SQLite has no -0 and one NaN
    return [crc32(row[sites_at], crc32(own)) for own, row in zip(as_stored, rows, strict=True)]
