"""The site's log: lines of JSON, each signed and holding the hash of the line before it.

A chain cannot show that its last lines are gone, so a second file holds the signed end.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

from cryptography.exceptions import InvalidSignature
from filelock import FileLock

from tersefed_core.errors import InputError, too_new
from tersefed_core.files import replacing, sync_folder
from tersefed_core.masking.site_keys import KEY_FILE, own_key

LOG_FILE, END_FILE, LOG_FORMAT = "log.jsonl", "log-end.json", 1
Entry = dict[str, Any]
_LINE, _END = b"tersefed log line\0", b"tersefed log end\0"
"""What is signed starts with one of these, so that no signature serves another purpose."""
_BEFORE_SIGNATURE, _AFTER_SIGNATURE, _SIGNATURE_DIGITS = b',"signature":"', b'"}\n', 128
_END_BYTES = 400
"""Within one sector, which a disk writes whole or not at all."""
_LOCK_SECONDS = 60
_LOST_END = "lost end"


@dataclass(frozen=True)
class _End:
    entries: int = 0
    hash: str = ""
    size: int = 0

    def after(self, line: bytes, number: int) -> "_End":
        return _End(number, sha256(line).hexdigest(), self.size + len(line))

    @property
    def seal(self) -> str:
        return f"{self.entries}-{self.hash[:32]}" if self.entries else ""


@dataclass
class Reading:
    """A log as it was found."""

    entries: list[Entry] = field(default_factory=list)
    """Those that the site's key has signed."""
    faults: list[str] = field(default_factory=list)
    seals: list[str] = field(default_factory=list)
    """One for each entry. It vouches for that entry and all before it."""

    def check_seal(self, seal: str) -> None:
        if not re.fullmatch(r"\d+-[0-9a-f]{32}", seal := seal.strip().lower()):
            raise InputError(
                f"'{seal:.60}' is not a seal. Copy all that follows 'Seal' in the log."
            )
        if seal not in self.seals:
            self.faults.append(f"It does not begin with the log that had the seal {seal}.")


class SiteLog:
    """Any number of threads and processes may append to one."""

    def __init__(self, state: Path) -> None:
        self._path, self._end_path = state / LOG_FILE, state / END_FILE
        self._key = own_key(state)
        self.public = self._key.public_key()

    def append(self, event: str, **facts: object) -> int:
        """Returns the entry's number once it is on disk. Raises an OSError if it cannot be."""
        with FileLock(self._path.with_name(f".{LOG_FILE}.lock"), _LOCK_SECONDS, 0o600):
            end = self._stored_end()
            with open(self._path, "a+b", opener=_private) as file:
                if end is None and not file.seek(0, os.SEEK_END):
                    with replacing(self._end_path) as scratch:
                        scratch.write_bytes(self._end_record(end := _End()))
                elif end is None:
                    end = self._write(file, self._catch_up(file, _End()), _LOST_END, {})
                return self._write(file, self._catch_up(file, end), event, facts).entries

    def read(self) -> Reading:
        reading, last = Reading(), _End()
        end, hashes, is_linked = self._stored_end(), {""}, True
        for place, line in enumerate(self._lines(), 1):
            if (entry := self._verified(_LINE, line)) is None:
                # A write that a crash cut short lies beyond the end, and nothing left after it.
                if line.endswith(b"\n") or not end or end.hash not in hashes:
                    reading.faults.append(f"Line {place} was changed, or this site never wrote it.")
                is_linked = False
                continue
            if entry["previous"] != last.hash and (is_linked or entry["n"] != last.entries + 2):
                reading.faults.append(_gap(last.entries, entry["n"]))
            if entry["event"] == _LOST_END:
                reading.faults.append(
                    f"{END_FILE} was missing or changed before entry {entry['n']}, so entries may "
                    "have been cut off there."
                )
            last, is_linked = last.after(line, entry["n"]), True
            hashes.add(last.hash)
            reading.entries.append(entry)
            reading.seals.append(last.seal)
        if end is None and last.entries:
            reading.faults.append(f"{END_FILE} is missing or changed, so the end may be cut off.")
        elif end and end.hash not in hashes:
            reading.faults.append(
                f"The log reached entry {end.entries}, and no longer holds that entry."
            )
        return reading

    @property
    def seal(self) -> str:
        return (self._stored_end() or _End()).seal

    def _lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            yield from file

    def _catch_up(self, file: IO[bytes], end: _End) -> _End:
        """Goes on from the signed end whatever the file holds, so that no append hides a cut."""
        file.seek(end.size)
        for line in file.readlines():
            entry = self._verified(_LINE, line)
            if entry and entry["previous"] == end.hash:  # a crash came before its end was stored
                end = end.after(line, entry["n"])
            elif not line.endswith(b"\n") and file.tell() == end.size + len(line):
                file.truncate(end.size)
        if size := file.seek(0, os.SEEK_END):
            file.seek(size - 1)
            size += 0 if file.read(1) == b"\n" else file.write(b"\n")
        return _End(end.entries, end.hash, size)

    def _write(self, file: IO[bytes], end: _End, event: str, facts: dict[str, object]) -> _End:
        number = end.entries + 1
        head = {"n": number, "time": round(time.time(), 3), "event": event}
        line = self._signed(_LINE, head | facts | {"previous": end.hash})
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
        if not end.size:
            sync_folder(self._path.parent)
        end = end.after(line, number)
        # It need not be on disk yet: an end that lags behind is caught up with.
        with os.fdopen(_private(self._end_path, os.O_RDWR | os.O_CREAT), "r+b") as stored:
            stored.write(self._end_record(end))
        return end

    def _end_record(self, end: _End) -> bytes:
        return self._signed(_END, asdict(end)).rjust(_END_BYTES)

    def _stored_end(self) -> _End | None:
        with suppress(FileNotFoundError), self._end_path.open("rb") as file:
            if told := self._verified(_END, file.read(_END_BYTES).lstrip()):
                return _End(told["entries"], told["hash"], told["size"])
        return None

    def _signed(self, purpose: bytes, fields: dict[str, Any]) -> bytes:
        text = json.dumps({"format": LOG_FORMAT} | fields, separators=(",", ":")).encode()[:-1]
        signature = self._key.sign(purpose + text).hex().encode()
        return text + _BEFORE_SIGNATURE + signature + _AFTER_SIGNATURE

    def _verified(self, purpose: bytes, line: bytes) -> Entry | None:
        text, _, rest = line.rpartition(_BEFORE_SIGNATURE)
        try:
            signature = bytes.fromhex(rest[:_SIGNATURE_DIGITS].decode())
            self.public.verify(signature, purpose + text)
        except (InvalidSignature, ValueError):
            return None
        if rest != signature.hex().encode() + _AFTER_SIGNATURE:
            return None
        entry: Entry = json.loads(text + b"}")
        if entry["format"] > LOG_FORMAT:
            raise too_new(f"the site's {LOG_FILE}")
        return entry


def open_to_read(state: Path) -> SiteLog:
    """A new key would make every entry look forged, so none is made for a log that has some."""
    if (state / LOG_FILE).exists() and not (state / KEY_FILE).exists():
        raise InputError(
            f"{state / KEY_FILE} is gone, so the log cannot be checked. Put that file back from a "
            "copy of the state folder."
        )
    return SiteLog(state)


def _gap(last: int, number: int) -> str:
    if number == last + 2:
        return f"Entry {last + 1} is missing."
    if number > last + 2:
        return f"Entries {last + 1} to {number - 1} are missing."
    return f"Entry {number} does not follow from the line before it."


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)
