"""Makes a state folder from a backup, once all of the backup is known to be whole."""

import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from tersefed_core.errors import InputError, TersefedError, listing
from tersefed_core.files import sync_folder, writing_to
from tersefed_server import archive, audit
from tersefed_server.archive import Backup
from tersefed_server.callers import OWN_OPERATOR
from tersefed_server.database import open_database
from tersefed_server.folder import LOCK_FILE, RESTORING, lock_folder

_HARMLESS = (LOCK_FILE, RESTORING, "lost+found")


def restore(source: str | Path | IO[bytes], state: str | Path | None) -> Backup:
    """Unpacks a backup into a new or empty folder.

    Args:
        source: A file that `backup` wrote, or a stream of one.
        state: The folder for `serve`. With None, the backup is only verified.
    """
    with ExitStack() as stack:
        name, file = "The backup", source
        if isinstance(source, str | Path):
            try:
                name, file = str(source), stack.enter_context(Path(source).open("rb"))
            except OSError as error:
                raise InputError(f"Cannot read {source}: {error.strerror}.") from None
        assert not isinstance(file, str | Path)
        if state is None:
            return archive.read(file, name)
        stack.enter_context(lock_folder(state := Path(state)))
        if found := sorted(path.name for path in state.iterdir() if path.name not in _HARMLESS):
            raise InputError(
                f"{state} is not empty ({listing(found, 3)}), and a restore replaces nothing. "
                "Move it away, or name another folder."
            )
        with writing_to(state):
            return _unpack(file, name, state)


def _unpack(file: IO[bytes], name: str, state: Path) -> Backup:
    """`serve` refuses the folder for as long as the staging folder is in it."""
    staging = state / RESTORING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(0o700)
    try:
        made = archive.read(file, name, staging)
        _record(staging, made)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    owner = state.stat()
    for path in (*staging.rglob("*"), *state.glob(LOCK_FILE)):
        if path.stat().st_uid != owner.st_uid:  # root restores for the service's user
            os.chown(path, owner.st_uid, owner.st_gid)
        if path.is_dir():
            sync_folder(path)
    for path in list(staging.iterdir()):
        path.replace(state / path.name)
    staging.rmdir()
    sync_folder(state)
    return made


def _record(folder: Path, made: Backup) -> None:
    taken = datetime.fromtimestamp(made.time, UTC).isoformat(timespec="seconds")
    try:
        with closing(open_database(folder)) as database, database:
            audit.record(database, OWN_OPERATOR, "restore", "", f"from the backup of {taken}")
    except sqlite3.Error as error:
        raise TersefedError(
            f"Cannot open the restored database: {error}. Free some disk space, and restore again."
        ) from None
