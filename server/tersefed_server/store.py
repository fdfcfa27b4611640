"""Runs on disk: their rows in SQLite, and their tensors in one folder each."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from tersefed_core.coordinator.instructions import Event, Measured, Row
from tersefed_core.coordinator.record import Outcome, Record, finite, headline
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.files import private_folder, replacing
from tersefed_core.results import COLUMNS, MODEL, load_model, save_model
from tersefed_proto.curves import pack_sites
from tersefed_proto.tersefed_pb2 import CurveBlock

MAX_EVENTS = 2000
"""How many of its latest events each run keeps."""
_BLOCK_ROUNDS = 2000
_CHECKPOINT, _INIT = "checkpoint.safetensors", "init.safetensors"

WRITE_ERRORS = (OSError, sqlite3.Error, SafetensorError)


@dataclass(frozen=True)
class Entry:
    """An accepted job."""

    id: int
    job: dict[str, Any]
    sites: list[str]


class Store:
    """Reads and writes jobs, checkpoints, curves, events and results."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder = database, folder / "runs"
        private_folder(self._folder)

    def accept(self, job: dict[str, Any], sites: list[str], init: Path | None) -> Entry:
        with self._database:
            number = self._database.execute(
                "INSERT INTO runs (job, sites, submitted) VALUES (?, ?, ?)",
                (json.dumps(job), json.dumps(sites), time.time()),
            ).lastrowid
            assert number is not None
            private_folder(self._folder / str(number))
            self._path(number, _INIT).unlink(missing_ok=True)  # of a job that a crash cut short
            if init:
                with replacing(self._path(number, _INIT)) as scratch:
                    init.replace(scratch)
        return Entry(number, job, sites)

    def unfinished(self) -> list[Entry]:
        rows = self._database.execute("SELECT * FROM runs WHERE ended IS NULL ORDER BY id")
        return [Entry(row["id"], json.loads(row["job"]), json.loads(row["sites"])) for row in rows]

    def init(self, run: int) -> Document | None:
        path = self._path(run, _INIT)
        return load_model(path) if path.exists() else None

    def checkpoint(self, run: int) -> Document | None:
        path = self._path(run, _CHECKPOINT)
        return Document.load(path) if path.exists() else None

    def save_checkpoint(self, run: int, checkpoint: Document) -> None:
        """Touches no database, so any thread may call it."""
        with replacing(self._path(run, _CHECKPOINT)) as scratch:
            checkpoint.save(scratch)

    def start(self, run: int, round: int) -> None:
        """Notes that the run goes on from `round`, and drops the curve that a crash undid."""
        with self._database:
            self._database.execute(
                "UPDATE runs SET started = coalesce(started, ?), starts = starts + 1 WHERE id = ?",
                (time.time(), run),
            )
            for table in ("rounds", "measurements"):
                self._database.execute(
                    f"DELETE FROM {table} WHERE run = ? AND round > ?", (run, round)
                )

    def append(self, entry: Entry, news: Sequence[Row | Measured | Event]) -> None:
        run, places = entry.id, {site: place for place, site in enumerate(entry.sites)}
        rounds = [
            (run, *(getattr(row, column) for column in COLUMNS), pack_sites(row, places))
            for row in news
            if isinstance(row, Row)
        ]
        measured = [
            (run, each.round, json.dumps(finite(each.metrics)))
            for each in news
            if isinstance(each, Measured)
        ]
        events = [
            (run, time.time(), event.round, event.kind, event.site, event.text)
            for event in news
            if isinstance(event, Event)
        ]
        with self._database as database:
            database.executemany("REPLACE INTO rounds VALUES (?,?,?,?,?,?,?,?,?,?)", rounds)
            database.executemany("REPLACE INTO measurements VALUES (?,?,?)", measured)
            if events:
                database.executemany("INSERT INTO events VALUES (NULL,?,?,?,?,?,?)", events)
                database.execute(
                    "DELETE FROM events WHERE id IN "
                    "(SELECT id FROM events WHERE run = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                    (run, MAX_EVENTS),
                )

    def finish(self, run: int, outcome: Outcome) -> None:
        """The model is on disk before the run counts as ended, and the checkpoint goes last."""
        if outcome.model:
            with replacing(self.model_path(run)) as scratch:
                save_model(outcome.model, scratch)
        with self._database:
            self._database.execute(
                "UPDATE runs SET ended = ?, headline = ?, record = ? WHERE id = ?",
                (
                    time.time(),
                    json.dumps(headline(outcome.record)),
                    json.dumps(outcome.record),
                    run,
                ),
            )
        self._path(run, _INIT).unlink(missing_ok=True)
        # With no model, a checkpoint that could not be read may be all that is left of the work.
        if outcome.model:
            self._path(run, _CHECKPOINT).unlink(missing_ok=True)

    def model_path(self, run: int) -> Path:
        return self._path(run, MODEL)

    def headlines(self, ended_runs: int) -> list[Record]:
        """Oldest first. An unfinished run has only its id and times."""
        columns = "SELECT id, submitted, started, ended, headline FROM runs"
        rows = self._database.execute(
            f"SELECT * FROM ({columns} WHERE ended IS NOT NULL ORDER BY id DESC LIMIT ?) "
            f"UNION ALL {columns} WHERE ended IS NULL ORDER BY id",
            (ended_runs or -1,),
        )
        return [_times(row) | json.loads(row["headline"] or "{}") for row in rows]

    def describe(self, run: int, after_event: int = 0, measured_since: int = 0) -> Record:
        """`record` is None while the run is unfinished."""
        row = self._run(run)
        events = self._database.execute(
            "SELECT id, time, round, kind, site, text FROM events "
            "WHERE run = ? AND id > ? ORDER BY id",
            (run, min(after_event, 2**63 - 1)),
        )
        measured = self._database.execute(
            "SELECT round, metrics FROM measurements WHERE run = ? AND round >= ? ORDER BY round",
            (run, min(measured_since, 2**63 - 1)),
        )
        return _times(row) | {
            "starts": row["starts"],
            "site_names": json.loads(row["sites"]),
            "record": json.loads(row["record"] or "null"),
            "events": [dict(event) for event in events],
            "measurements": [{"round": r, "metrics": json.loads(text)} for r, text in measured],
        }

    def curve(self, run: int, after: int, with_sites: bool) -> Iterator[CurveBlock]:
        """Each block is one short query, so that a slow reader holds nothing up."""
        self._run(run)
        columns = ", ".join([*COLUMNS, "sites" if with_sites else "x''"])
        query = f"SELECT {columns} FROM rounds WHERE run = ? AND round > ? ORDER BY round LIMIT ?"
        while rows := self._database.execute(query, (run, after, _BLOCK_ROUNDS)).fetchall():
            values = np.array([row[:-1] for row in rows], "<f8")
            yield CurveBlock(values=values.tobytes(), sites=b"".join(row[-1] for row in rows))
            after = rows[-1]["round"]

    def _run(self, run: int) -> Any:
        query = "SELECT * FROM runs WHERE id = ?"
        row = self._database.execute(query, (min(run, 2**63 - 1),)).fetchone()
        if row is None:
            raise InputError(f"There is no run {run}. `tersefed status` lists the runs.")
        return row

    def _path(self, run: int, name: str) -> Path:
        return self._folder / str(run) / name


def _times(row: sqlite3.Row) -> Record:
    return {key: row[key] for key in ("id", "submitted", "started", "ended")}
