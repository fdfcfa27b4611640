"""Writing a file so that a crash leaves the old one or the new one, and only its owner reads it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tersefed_core.errors import InputError, TersefedError


def private_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a state folder: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write to {folder}. Change its owner, or name another folder.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` once it is written and on disk."""
    scratch = path.with_name(f".{path.name}.writing")
    try:
        scratch.unlink(missing_ok=True)
        scratch.touch(0o600)
        yield scratch
        sync_file(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows cannot open a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def file_checksum(path: Path) -> str:
    """As `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Explains a write that fails, as on a full disk."""
    try:
        yield
    except OSError as error:
        raise TersefedError(
            f"Cannot write to {place}: {error.strerror or error}. Free some disk space, or write "
            "somewhere else."
        ) from None
