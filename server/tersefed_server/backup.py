"""Copies a state folder as it stood at one moment, while its coordinator may be running.

Checkpoints are copied before the database, so that no run is ahead of its curve. Models never
change, and the copy of the database holds their checksums. Nothing damaged goes into a backup.
"""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from tersefed_core.errors import DamagedError, InputError, TersefedError
from tersefed_core.files import replacing, writing_to
from tersefed_core.results import MODEL
from tersefed_proto.identity import IDENTITY_FILE, VIEWER_FILE, Identity
from tersefed_server import archive, audit
from tersefed_server.archive import Backup
from tersefed_server.authority import AUTHORITY_FILE, Authority
from tersefed_server.callers import OWN_OPERATOR, Callers
from tersefed_server.database import DATABASE_FILE, connect, keep_checksums, open_database
from tersefed_server.folder import check_authority, check_database, check_files
from tersefed_server.run_files import (
    CHECKPOINTS,
    INIT,
    RUNS,
    RunFiles,
    damaged_model,
    load_checkpoint,
)
from tersefed_server.store import Store

_ATTEMPTS = 10
_SMALL_FILES = (AUTHORITY_FILE, IDENTITY_FILE, VIEWER_FILE)
_DASHBOARDS = ("dashboard.token", "dashboard.crt", "dashboard.key")


class _MovedOnError(TersefedError):
    """A file that the copy of the database names is gone, and with good reason."""

    def __init__(self) -> None:
        super().__init__("A run ended or was deleted while it was being copied. Try again.")


def backup(state: str | Path, out: str | Path | IO[bytes], overwrite: bool = False) -> Backup:
    """Writes a verified backup of a coordinator, which may be running.

    Args:
        state: The coordinator's own folder.
        out: The file to write, which appears only once it is whole and read back; or a stream.
        overwrite: Replace a file that is there.
    """
    state = Path(state)
    _check_folder(state)
    try:
        if isinstance(out, str | Path):
            with writing_to(out):
                made = _to_file(state, Path(out), overwrite)
        else:
            with tempfile.TemporaryDirectory() as staging, writing_to("the stream"):
                made = _write(state, Path(staging), out)
    except sqlite3.Error as error:
        if type(error) is sqlite3.DatabaseError:
            raise DamagedError(
                f"{state / DATABASE_FILE} is damaged: {error}. Restore an earlier backup with "
                "`tersefed restore`."
            ) from None
        raise TersefedError(
            f"Cannot copy the database: {error}. Free some disk space, and try again."
        ) from None
    # A full disk or a read-only mount must not cost the backup, nor must an older schema.
    with suppress(sqlite3.Error), closing(connect(state / DATABASE_FILE)) as database:
        keep_checksums(database)
        with database:
            audit.record(database, OWN_OPERATOR, "backup", "", f"{made.runs} runs")
    return made


def _check_folder(state: Path) -> None:
    if Identity.load(state / IDENTITY_FILE).name != OWN_OPERATOR:
        raise InputError(
            f"{state} is not a coordinator's own folder. A backup includes the coordinator's "
            "private key, so make it on the coordinator's machine, from the state folder of "
            "`tersefed serve`."
        )
    check_files(state)
    check_authority(state, Authority(state).pem)


def _to_file(state: Path, out: Path, overwrite: bool) -> Backup:
    # The backup is renamed into place, which would replace a pipe or a device such as /dev/stdout.
    if (out.exists() and not out.is_file()) or not out.parent.is_dir():
        raise InputError(
            f"Cannot write {out}. Name a plain file in a folder that exists, or - for stdout."
        )
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Name another file, or add --overwrite.")
    for _ in range(_ATTEMPTS):
        with suppress(_MovedOnError), _staging(out) as staging, replacing(out) as scratch:
            with scratch.open("wb") as file:
                _write(state, staging, file)
            with scratch.open("rb") as file:
                return archive.read(file, out)
    raise _MovedOnError


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """Beside the backup, where there is room. The next one clears what a kill leaves."""
    folder = out.with_name(f".{out.name}.staging")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _write(state: Path, staging: Path, file: IO[bytes]) -> Backup:
    for name in CHECKPOINTS:
        for path in state.glob(f"{RUNS}/*/{name}"):
            (copy := staging / path.relative_to(state)).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(path, copy)
    taken, writer = time.time(), archive.Writer(file)
    with (
        closing(connect(state / DATABASE_FILE)) as live,
        closing(connect(staging / DATABASE_FILE)) as snapshot,
    ):
        live.backup(snapshot)
    # Before it is migrated, so that a backup taken for an upgrade still suits the older version.
    writer.add(DATABASE_FILE, staging / DATABASE_FILE)
    with closing(open_database(staging, state)) as database:
        check_database(state, database)
        Callers(database).verify()
        store = Store(database, state)
        rows = [_verified_row(store, run) for run in store.numbers()]
    # Unfinished runs first, as their files are the ones that may go.
    for run, uid, name, checksum in sorted(rows, key=lambda row: row[2] == MODEL):
        if checksum:
            _add_model(writer, state, run, name, checksum)
        for path in RunFiles(staging).checkpoints(run) if name == INIT else ():
            with suppress(DamagedError):  # the run would pass it over too
                load_checkpoint(path, uid)
                writer.add(f"{RUNS}/{run}/{path.name}", path)
    for name in (*_SMALL_FILES, *_DASHBOARDS):
        if (state / name).exists():
            writer.add(name, state / name)
    return writer.close(taken, len(rows))


def _verified_row(store: Store, run: int) -> tuple[int, str, str, str | None]:
    """The run, its uid, and the name and checksum of the one model that it needs."""
    row = store.row(run)
    store.history.measurements(run, 0)
    for _ in store.history.curve(run, 0, with_sites=False):
        pass
    if row["ended"]:
        return run, row["uid"], MODEL, row["model_checksum"]
    return run, row["uid"], INIT, row["init_checksum"]


def _add_model(writer: archive.Writer, state: Path, run: int, name: str, checksum: str) -> None:
    files = RunFiles(state)
    with suppress(FileNotFoundError):
        if writer.add(f"{RUNS}/{run}/{name}", files.path(run, name)) == checksum:
            return
    with closing(connect(state / DATABASE_FILE)) as live:
        now = live.execute("SELECT ended FROM runs WHERE id = ?", (run,)).fetchone()
    if now is None or (name == INIT and now["ended"]):
        raise _MovedOnError
    raise damaged_model(run, name, files.path(run, name).exists())
