"""Runs as they are stored: accepted, started, finished, listed and deleted."""

import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tersefed_core.coordinator.record import Outcome, Record, headline, make_record
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError, no_such_run
from tersefed_core.files import file_checksum
from tersefed_core.job import Job
from tersefed_core.protocol.opening import UID_LENGTH
from tersefed_core.results import load_model
from tersefed_server import audit
from tersefed_server.database import LARGEST, damaged, is_sound
from tersefed_server.disk import WRITE_ERRORS
from tersefed_server.history import History
from tersefed_server.run_files import INIT, SPENT, RunFiles, load_checkpoint

_FACTS = ("id", "uid", "submitter", "submitted", "started", "ended")
_SELECT = f"SELECT *, {is_sound('runs')} AS sound FROM runs"
_UNREADABLE = headline(make_record("failed", str(damaged("This run's entry")), {}))


@dataclass(frozen=True)
class Entry:
    """An accepted job."""

    id: int
    uid: str
    """Random, so that it never repeats. An id can, after a restore."""
    job: dict[str, Any]
    sites: list[str]
    had_begun: bool = False
    """Under an earlier start of the coordinator."""

    @cached_property
    def members(self) -> frozenset[str]:
        return frozenset(self.sites)


class Store:
    """The table of runs, kept in step with their files and their history."""

    def __init__(self, database: sqlite3.Connection, state: Path) -> None:
        self._database = database
        self.files, self.history = RunFiles(state), History(database)

    # A run's life.

    def accept(self, job: dict[str, Any], sites: list[str], init: Path | None, who: str) -> Entry:
        uid, checksum = secrets.token_hex(UID_LENGTH // 2), init and file_checksum(init)
        query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'runs'"
        [number] = self._database.execute(query).fetchone()
        while self.files.path(number).exists():  # whatever lies there is another run's
            number += 1
        try:
            with self._database as database:
                database.execute(
                    "INSERT INTO runs (id, uid, job, sites, submitted, submitter, init_checksum) "
                    "VALUES (?,?,?,?,?,?,?)",
                    (number, uid, json.dumps(job), json.dumps(sites), time.time(), who, checksum),
                )
                audit.record(database, who, "submit", f"run {number}", job.get("name", "job"))
                self.files.create(number, init)
        except WRITE_ERRORS:
            self.files.delete(number)
            raise
        return Entry(number, uid, job, sites)

    def unfinished(self) -> list[Entry]:
        """A damaged one has no job and no sites, and fails as soon as it is loaded."""
        rows = self._database.execute(f"{_SELECT} WHERE ended IS NULL ORDER BY id")
        return [_entry(row) if row["sound"] else Entry(row["id"], "", {}, []) for row in rows]

    def stopped(self) -> list[int]:
        """The runs that were stopped, but whose result a full disk did not take."""
        query = (
            "SELECT id FROM runs WHERE ended IS NULL AND "
            "'run ' || id IN (SELECT subject FROM audit WHERE action = 'stop')"
        )
        return [run for [run] in self._database.execute(query)]

    def job(self, run: int) -> Job:
        return Job.stored(json.loads(self.row(run)["job"]))

    def checkpoint(self, entry: Entry) -> tuple[Document | None, bool]:
        """Its latest sound checkpoint, and whether a later one was damaged."""
        fell_back = False
        for path in self.files.checkpoints(entry.id):
            try:
                return load_checkpoint(path, entry.uid), fell_back
            except DamagedError:
                fell_back = True
                self.files.set_aside(path)
        return None, fell_back

    def init(self, run: int) -> Document | None:
        """The model that it was given to start from."""
        checksum = self.row(run)["init_checksum"]
        return load_model(self.files.verified(run, INIT, checksum)) if checksum else None

    def start(self, run: int, round: int) -> None:
        """Notes that the run goes on from `round`."""
        with self._database:
            self._database.execute(
                "UPDATE runs SET started = coalesce(started, ?), starts = starts + 1 WHERE id = ?",
                (time.time(), run),
            )
            self.history.rewind(run, round)

    def finish(self, entry: Entry, outcome: Outcome) -> None:
        """The model is on disk before the run counts as ended, and the checkpoint goes last."""
        record, run = outcome.record, entry.id
        checksum = self.files.save_model(run, outcome.model) if outcome.model else None
        texts = map(json.dumps, (entry.job, entry.sites, headline(record), record))
        with self._database:
            self._database.execute(
                "UPDATE runs SET job = ?, sites = ?, headline = ?, record = ?, model_checksum = ?, "
                "init_checksum = NULL, ended = ? WHERE id = ?",
                (*texts, checksum, time.time(), run),
            )
            if outcome.model:
                self.history.rewind(run, record["rounds"])
        # With no model, a checkpoint that could not be used may be all that is left of the work.
        self.files.drop(run, *(SPENT if outcome.model else [INIT]))

    def delete(self, run: int, who: str) -> None:
        """The run is gone once this returns, though only `purge` frees its space."""
        with self._database as database:
            query = "SELECT headline FROM runs WHERE id = ?"
            if row := database.execute(query, (run,)).fetchone():
                database.execute("DELETE FROM runs WHERE id = ?", (run,))
                database.execute("INSERT INTO deleted VALUES (?)", (run,))
                audit.record(database, who, "delete", f"run {run}", _headline(row)["name"])

    def purge(self) -> None:
        """Files go first, as on a full disk that makes room for the rest."""
        runs = [run for [run] in self._database.execute("SELECT run FROM deleted")]
        with suppress(*WRITE_ERRORS):
            for run in runs:
                self.files.delete(run)
            for run in runs:
                with self._database as database:
                    self.history.delete(run)
                    for table in ("crashes", "deleted"):
                        database.execute(f"DELETE FROM {table} WHERE run = ?", (run,))

    def sweep(self) -> None:
        rows = self._database.execute("SELECT id FROM runs WHERE model_checksum IS NOT NULL")
        self.files.sweep(set(self.numbers()), {run for [run] in rows})
        self.purge()

    # Questions.

    def row(self, run: int) -> Any:
        row = self._database.execute(f"{_SELECT} WHERE id = ?", (min(run, LARGEST),)).fetchone()
        if row is None:
            raise no_such_run(run)
        if not row["sound"]:
            raise damaged(f"Run {run}'s entry")
        return row

    def numbers(self, ended_before: float | None = None) -> list[int]:
        query = "SELECT id FROM runs WHERE ?1 IS NULL OR ended < ?1 ORDER BY id"
        return [run for [run] in self._database.execute(query, (ended_before,))]

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM runs").fetchone()[0])

    def headlines(self, ended_runs: int) -> list[Record]:
        """Oldest first. An unfinished run has no part of its record yet."""
        columns = f"SELECT {', '.join(_FACTS)}, advanced, headline FROM runs"
        rows = self._database.execute(
            f"SELECT * FROM ({columns} WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT ?) "
            f"UNION ALL {columns} WHERE ended IS NULL ORDER BY id",
            (ended_runs or -1,),
        )
        return [_facts(row) | (_headline(row) if row["ended"] else {}) for row in rows]

    def describe(self, run: int) -> Record:
        """`record` is None while the run is unfinished."""
        return _description(self.row(run))

    def latest_at(self, site: str, most: int) -> Sequence[Record]:
        """The descriptions of the last runs that include a site and have begun."""
        query = f"{_SELECT} WHERE started AND instr(sites, ?) ORDER BY id DESC LIMIT ?"
        rows = self._database.execute(query, (json.dumps(site), most))
        runs = [_description(row) for row in rows if row["sound"]]
        return [run for run in runs if site in run["site_names"]]


def _entry(row: sqlite3.Row) -> Entry:
    job, sites = json.loads(row["job"]), json.loads(row["sites"])
    return Entry(row["id"], row["uid"], job, sites, had_begun=bool(row["started"]))


def _facts(row: sqlite3.Row) -> Record:
    """`waiting_since` is as yet the time of the last headway, whatever the run is doing."""
    since = None if row["ended"] else row["advanced"] or row["submitted"]
    return {key: row[key] for key in _FACTS} | {"waiting_since": since}


def _description(row: sqlite3.Row) -> Record:
    return _facts(row) | {
        "starts": row["starts"],
        "site_names": json.loads(row["sites"]),
        "record": json.loads(row["record"] or "null"),
    }


def _headline(row: sqlite3.Row) -> Record:
    """One damaged run must not hide the others."""
    with suppress(ValueError, TypeError):
        if (stored := dict(json.loads(row["headline"]))).keys() >= {"name", "status", "message"}:
            return _UNREADABLE | stored
    return _UNREADABLE
