"""A backup's format: a plain tar file of a state folder, whose last member lists every checksum."""

import hashlib
import io
import json
import re
import tarfile
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tersefed_core.errors import DamagedError, too_new
from tersefed_core.files import sync_file

BACKUP_FORMAT = 1
_MANIFEST = "manifest.json"
_MEMBER = re.compile(r"[a-z]+\.[a-z]+|runs/[0-9]+/[a-z]+\.safetensors")
_CHUNK_BYTES = 1 << 20
_MAX_MANIFEST_BYTES = 1 << 28


@dataclass(frozen=True)
class Backup:
    """What a backup holds."""

    time: float
    """When the database was copied, in Unix seconds."""
    runs: int
    bytes: int


class Writer:
    """Until `close` has written the manifest, no reader takes the file for a backup."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._checksums, self._bytes = file, dict[str, str](), 0

    def add(self, name: str, path: Path) -> str:
        """Returns the checksum of the bytes that went in."""
        with path.open("rb") as source:
            self._checksums[name] = self._write(name, source, path.stat().st_size)
        return self._checksums[name]

    def close(self, taken: float, runs: int) -> Backup:
        backup = Backup(taken, runs, self._bytes)
        facts = {"format": BACKUP_FORMAT, "time": taken, "runs": runs, "files": self._checksums}
        text = json.dumps(facts, indent=1).encode()
        self._write(_MANIFEST, io.BytesIO(text), len(text))
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))
        self._file.flush()
        return backup

    def _write(self, name: str, source: IO[bytes], size: int) -> str:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, int(time.time())
        self._file.write(member.tobuf())
        checksum = _copy(source, self._file)
        self._file.write(bytes(-size % tarfile.BLOCKSIZE))
        self._bytes += size
        return checksum


def read(file: IO[bytes], name: object, folder: Path | None = None) -> Backup:
    """Checks every file against the manifest, and unpacks them into `folder` if one is given."""
    checksums, size = dict[str, str](), 0
    try:
        with tarfile.open(fileobj=file, mode="r|*", bufsize=_CHUNK_BYTES) as archive:
            for member in archive:
                if not (member.isfile() and _MEMBER.fullmatch(member.name)):
                    break
                source = archive.extractfile(member)
                assert source
                if member.name == _MANIFEST:
                    manifest = json.loads(source.read(_MAX_MANIFEST_BYTES))
                    return _checked(manifest, checksums, size, name)
                checksums[member.name] = _unpack(source, folder and folder / member.name)
                size += member.size
    except (tarfile.TarError, zlib.error, EOFError, ValueError, KeyError, TypeError):
        pass
    raise DamagedError(
        f"{name} is cut short or damaged, or `tersefed backup` did not write it. Use another "
        "backup."
    )


def _checked(manifest: Mapping[str, object], found: object, size: int, name: object) -> Backup:
    if int(manifest["format"]) > BACKUP_FORMAT:  # type: ignore[call-overload]
        raise too_new(name)
    if manifest["files"] != found:
        raise DamagedError(f"{name} is damaged: its checksums do not match. Use another backup.")
    return Backup(float(str(manifest["time"])), int(str(manifest["runs"])), size)


def _unpack(source: IO[bytes], path: Path | None) -> str:
    if path is None:
        return _copy(source, None)
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(0o700, exist_ok=True)
    path.touch(0o600)
    with path.open("wb") as file:
        checksum = _copy(source, file)
    sync_file(path)
    return checksum


def _copy(source: IO[bytes], target: IO[bytes] | None) -> str:
    digest = hashlib.sha256()
    while data := source.read(_CHUNK_BYTES):
        digest.update(data)
        if target:
            target.write(data)
    return digest.hexdigest()
