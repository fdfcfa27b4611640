"""Opening a state folder: for one coordinator only, and never as new once it has served."""

import sqlite3
from pathlib import Path

from filelock import FileLock, Timeout

from tersefed_core.errors import DamagedError, InputError
from tersefed_core.files import private_folder
from tersefed_proto.identity import IDENTITY_FILE, VIEWER_FILE, Identity
from tersefed_server.authority import AUTHORITY_FILE
from tersefed_server.callers import OWN_OPERATOR
from tersefed_server.database import DATABASE_FILE, open_database
from tersefed_server.run_files import RUNS

LOCK_FILE, RESTORING = "lock", "restoring"


def lock_folder(state: Path) -> FileLock:
    private_folder(state)
    path = state / IDENTITY_FILE
    if path.exists() and (name := Identity.load(path).name) != OWN_OPERATOR:
        raise InputError(
            f"{state} is the state folder of {name}. Give the coordinator a folder of its own "
            "with --state."
        )
    lock = FileLock(state / LOCK_FILE, mode=0o600)
    try:
        return lock.acquire(blocking=False)  # type: ignore[return-value]
    except Timeout:
        raise InputError(
            f"Another coordinator is using {state}. Stop it, or name another folder."
        ) from None


def open_whole(state: Path) -> sqlite3.Connection:
    """The database, unless a part of the folder is lost.

    A first start writes the database, the authority, its own callers and their identities, in that
    order. So each of these shows that all before it must be there.
    """
    check_files(state)
    database = open_database(state)
    try:
        check_database(state, database)
    except DamagedError:
        database.close()
        raise
    return database


def check_files(state: Path) -> None:
    if (state / RESTORING).exists():
        raise DamagedError(f"A restore into {state} was cut short. Empty it, and restore again.")
    file, has_authority = state / DATABASE_FILE, (state / AUTHORITY_FILE).exists()
    if (has_authority or _has_served(state)) and not (file.exists() and file.stat().st_size):
        raise _lost(state, f"{DATABASE_FILE} is missing or empty")
    if _has_served(state) and not has_authority:
        raise _lost(state, f"{AUTHORITY_FILE} is missing")


def check_database(state: Path, database: sqlite3.Connection) -> None:
    [has_callers] = database.execute("SELECT count(*) > 0 FROM callers").fetchone()
    if _has_served(state) and not has_callers:
        raise _lost(state, f"{DATABASE_FILE} is empty")
    if has_callers and not (state / AUTHORITY_FILE).exists():
        raise _lost(state, f"{AUTHORITY_FILE} is missing")


def check_authority(state: Path, pem: str) -> None:
    path = state / IDENTITY_FILE
    if path.exists() and Identity.load(path).authority != pem:
        raise _lost(state, f"{AUTHORITY_FILE} is not the one that {IDENTITY_FILE} trusts")


def _has_served(state: Path) -> bool:
    has_identity = any((state / name).exists() for name in (IDENTITY_FILE, VIEWER_FILE))
    return has_identity or any(state.glob(f"{RUNS}/*"))


def _lost(state: Path, what: str) -> DamagedError:
    return DamagedError(
        f"{state} has been a coordinator's state folder, but {what}. Put the file back, or "
        "restore a backup with `tersefed restore`. To start afresh, name a new folder: every "
        "site then needs a new token."
    )
