"""The coordinator's SQLite file, its schema, and the checksums of its rows."""

import sqlite3
from functools import partial
from pathlib import Path
from zlib import crc32

from tersefed_core.errors import DamagedError, too_new
from tersefed_core.files import file_checksum
from tersefed_server.run_files import RunFiles

DATABASE_FILE = "tersefed.db"
LARGEST = 2**63 - 1
"""SQLite takes no larger number."""

# One script for each version of the schema. Add to the list; never edit a released entry.
MIGRATIONS = [
    """
    CREATE TABLE callers (
        name TEXT PRIMARY KEY,
        role TEXT NOT NULL,
        secret_hash TEXT UNIQUE,
        token_hash TEXT UNIQUE,
        token_expires REAL,
        token_used INTEGER NOT NULL DEFAULT 0,
        revoked INTEGER NOT NULL DEFAULT 0,
        last_seen REAL
    );
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        job TEXT NOT NULL,
        sites TEXT NOT NULL,
        submitted REAL NOT NULL,
        started REAL,
        ended REAL,
        starts INTEGER NOT NULL DEFAULT 0,
        headline TEXT,
        record TEXT
    );
    CREATE TABLE rounds (
        run INTEGER NOT NULL,
        round INTEGER NOT NULL,
        seconds REAL,
        residual REAL,
        loss REAL,
        bytes_up INTEGER,
        bytes_down INTEGER,
        bytes_float32 INTEGER,
        operator_calls REAL,
        sites BLOB,
        PRIMARY KEY (run, round)
    );
    CREATE TABLE measurements (
        run INTEGER NOT NULL,
        round INTEGER NOT NULL,
        metrics TEXT NOT NULL,
        PRIMARY KEY (run, round)
    );
    CREATE TABLE events (
        id INTEGER PRIMARY KEY,
        run INTEGER NOT NULL,
        time REAL NOT NULL,
        round INTEGER NOT NULL,
        kind TEXT NOT NULL,
        site TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX events_by_run ON events (run, id);
    """,
    """
    ALTER TABLE callers ADD invited_by TEXT;
    ALTER TABLE callers ADD checksum INTEGER;
    ALTER TABLE runs ADD uid TEXT;
    ALTER TABLE runs ADD submitter TEXT;
    ALTER TABLE runs ADD advanced REAL;
    ALTER TABLE runs ADD init_checksum TEXT;
    ALTER TABLE runs ADD model_checksum TEXT;
    ALTER TABLE runs ADD checksum INTEGER;
    ALTER TABLE rounds ADD checksum INTEGER;
    ALTER TABLE measurements ADD checksum INTEGER;
    ALTER TABLE events ADD checksum INTEGER;
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE INDEX events_by_site ON events (site, id);
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY,
        time REAL NOT NULL,
        who TEXT NOT NULL,
        action TEXT NOT NULL,
        subject TEXT NOT NULL,
        detail TEXT NOT NULL,
        checksum INTEGER
    );
    CREATE TABLE crashes (run INTEGER NOT NULL, round INTEGER NOT NULL);
    CREATE TABLE deleted (run INTEGER PRIMARY KEY);
    UPDATE runs SET
        uid = lower(hex(randomblob(8))),
        init_checksum = iif(ended IS NULL, file_checksum(id, 'init.safetensors'), NULL),
        model_checksum = iif(ended IS NULL, NULL, file_checksum(id, 'model.safetensors'));
    """,
]
_FIRST_WITH_CHECKSUMS = 2

# The columns that each table's `checksum` covers. history.py checks the rounds by itself.
_CHECKED = {
    "callers": "name, role, secret_hash, token_hash, token_used, revoked",
    "runs": "id, uid, submitter, job, sites, record, init_checksum, model_checksum",
    "measurements": "run, round, metrics",
    "events": "run, round, kind, site, text",
    "audit": "id, who, action, subject, detail",
}


def is_sound(table: str) -> str:
    """An SQL condition: the row is as it was written."""
    return f"(checksum IS {_checksum_of(table)})"


def damaged(what: str) -> DamagedError:
    return DamagedError(
        f"{what} is damaged in the coordinator's database. Get it from a backup, with "
        "`tersefed restore`."
    )


def connect(path: Path) -> sqlite3.Connection:
    """To a database of any version, which stays as it is."""
    database = sqlite3.connect(path)
    database.row_factory = sqlite3.Row
    database.text_factory = partial(bytes.decode, errors="replace")  # damage is found by checksum
    database.create_function("checksum", -1, _checksum, deterministic=True)
    return database


def open_database(folder: Path, state: Path | None = None) -> sqlite3.Connection:
    """Checked and migrated. Each commit is on disk before it returns.

    `state` is where the runs' files are, if `folder` has only a copy of the database.
    """
    path = folder / DATABASE_FILE
    path.touch(0o600)
    database = connect(path)
    try:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise too_new(path)
        if database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        _migrate(database, version, RunFiles(state or folder))
        keep_checksums(database)
    except Exception as error:
        database.close()
        if type(error) is sqlite3.DatabaseError:  # its subclasses are for a full disk and the like
            raise DamagedError(
                f"{path} is damaged: {error}. Restore a backup with `tersefed restore`."
            ) from None
        raise
    return database


def settle(database: sqlite3.Connection) -> None:
    """Moves the write-ahead log into the file, unless a backup is reading.

    SQLite takes a damaged log for a shorter one, and would undo what follows in silence.
    """
    [patience] = database.execute("PRAGMA busy_timeout").fetchone()
    database.execute("PRAGMA busy_timeout = 0")
    try:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        database.execute(f"PRAGMA busy_timeout = {patience}")


def keep_checksums(database: sqlite3.Connection) -> None:
    """By triggers of this connection alone, so that any tool can still open the file."""
    database.execute("PRAGMA temp_store = MEMORY")
    for table, columns in _CHECKED.items():
        for name, event in (("inserted", "INSERT"), ("updated", f"UPDATE OF {columns}")):
            database.execute(
                f"CREATE TEMP TRIGGER {table}_{name} AFTER {event} ON {table} "
                f"BEGIN {_seal(table)} WHERE rowid = new.rowid; END"
            )


def _migrate(database: sqlite3.Connection, version: int, files: RunFiles) -> None:
    def checksum_if_any(run: int, name: str) -> str | None:
        return file_checksum(path) if (path := files.path(run, name)).exists() else None

    database.create_function("file_checksum", 2, checksum_if_any)
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        seals = ";".join(map(_seal, _CHECKED)) if number == _FIRST_WITH_CHECKSUMS else ""
        database.executescript(f"BEGIN; {script}; {seals}; PRAGMA user_version = {number}; COMMIT;")


def _seal(table: str) -> str:
    return f"UPDATE {table} SET checksum = {_checksum_of(table)}"


def _checksum_of(table: str) -> str:
    parts = (f"CAST({column} AS BLOB)" for column in _CHECKED[table].split(", "))
    return f"checksum({', '.join(parts)})"


def _checksum(*values: bytes | None) -> int:
    return crc32(b"\0".join(value or b"" for value in values))
