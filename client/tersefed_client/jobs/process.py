"""A job in a process of its own, as the daemon sees it. inside.py is the other end."""

import json
import logging
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import psutil

from tersefed_client.jobs import keeper, pipe
from tersefed_client.jobs.pipe import Record
from tersefed_client.jobs.runner import Death, Runner
from tersefed_core.errors import InputError
from tersefed_core.memory import show_size

_FITS_ANY_PIPE = 4000
_PIPE_BYTES = 1 << 18
"""A large message crosses in half the time that it takes through Linux's usual 64 KiB."""
_MOST_AHEAD, _STALL_SECONDS = 2 << 20, 0.2
_LEFTOVER = 64 << 20
"""The most that a job may leave in a process that serves the next, as the libraries it loaded."""
_EXIT_SECONDS = 2.0


def _start(module: str, *arguments: object, stdout: int | None = None) -> subprocess.Popen[bytes]:
    """In a group of its own, which keeps Ctrl-C for the daemon. A session would escape `nice`."""
    start: Callable[..., subprocess.Popen[Any]] = partial(
        subprocess.Popen,
        [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=stdout,
        process_group=0,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # that, on Windows
    )
    with suppress(PermissionError):  # Linux limits the pipes of one user
        return start(pipesize=_PIPE_BYTES if stdout else -1)
    return start()


class ProcessRunner(Runner):
    """Runs `module`, which calls `inside.serve_daemon`."""

    def __init__(
        self,
        module: str,
        orders: Mapping[str, Any],
        max_memory: int,
        folder: Path,
        has_own_code: bool,
        on_death: Callable[[Runner, Death], None],
    ) -> None:
        super().__init__(on_death)
        self._max_memory, self._flag = max_memory, folder / "hurry"
        self._has_own_code, self._started_at = has_own_code, time.time()
        self._sources: list[str] = []
        self._show_hurry(False)
        self._process = _start(module, stdout=subprocess.PIPE)
        self._keeper = _start(keeper.__name__, self._process.pid, max_memory)
        self._down = cast(IO[bytes], self._process.stdin)
        self._waiting: queue.SimpleQueue[tuple[Record, bytes] | None] = queue.SimpleQueue()
        self._queued = self._written = self._held_when_ready = 0
        self._progress, self._stalled_at = threading.Condition(), -1
        self._death: Death | None = None
        self._load_error = ""
        self._ready, self._gone = threading.Event(), threading.Event()
        first = {"level": logging.getLogger("tersefed").getEffectiveLevel(), "orders": orders}
        first["flag"] = self._flag
        self._enqueue(Record.ORDERS, json.dumps(first, default=str).encode())
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        for work in (self._write, self._mind):
            threading.Thread(target=work, daemon=True).start()

    def _put(self, frame: bytes, idle: bool) -> None:
        if idle and self._queued == self._written and len(frame) <= _FITS_ANY_PIPE:
            with suppress(OSError, ValueError):  # it has died, as `_mind` will tell
                pipe.write(self._down, Record.FRAME, frame)
        elif self._queued - self._written > self._max_memory:
            self._death = Death(over_memory=True)
            self._tell_keeper()
        else:
            self._enqueue(Record.FRAME, frame)
            self._keep_pace()

    def _show_hurry(self, hurried: bool) -> None:
        """As a file, since a job at work reads no pipe, and Windows has no signal for it."""
        with suppress(OSError):
            self._flag.touch() if hurried else self._flag.unlink()

    def _keep_pace(self) -> None:
        """Holds the stream back while the job takes a large message, but never for a busy job."""
        with self._progress:
            if self._written != self._stalled_at and not self._progress.wait_for(
                lambda: self._queued - self._written <= _MOST_AHEAD, _STALL_SECONDS
            ):
                self._stalled_at = self._written

    def wait_until_ready(self) -> None:
        self._ready.wait()
        if self._load_error:
            raise InputError(self._load_error)
        if self._death and self._death.over_memory:
            raise InputError(
                f"--max-memory is {show_size(self._max_memory)}, and a job's process needs more "
                "than that before any job. Raise it."
            )
        if self._death:
            raise InputError(
                f"A job's process {self._death.how} as it loaded. Check --task and --plugin."
            )

    def is_clean(self) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            grown = keeper.held(process) - self._held_when_ready
            return grown < _LEFTOVER and not process.children()
        return False

    def is_stale(self) -> bool:
        """One that is still loading has not said which files it has read."""
        return self._has_own_code and (
            not self._ready.is_set() or any(map(self._has_changed, self._sources))
        )

    def _has_changed(self, file: str) -> bool:
        with suppress(OSError):
            status = Path(file).stat()  # a copy may keep an old mtime, but not the ctime
            return max(status.st_mtime, status.st_ctime) >= self._started_at
        return False

    def retire(self, wait: bool = False) -> None:
        self._waiting.put(None)
        timer = threading.Timer(_EXIT_SECONDS, self._tell_keeper)
        timer.daemon = True
        timer.start()
        if wait:
            self._gone.wait(_EXIT_SECONDS)

    def kill(self) -> None:
        self._tell_keeper()
        self._gone.wait(_EXIT_SECONDS)

    def _tell_keeper(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()

    def _enqueue(self, kind: Record, data: bytes) -> None:
        self._queued += len(data) + 1
        self._waiting.put((kind, data))

    def _write(self) -> None:
        with suppress(OSError), self._down:
            for kind, data in iter(self._waiting.get, None):
                pipe.write(self._down, kind, data)
                with self._progress:
                    self._written += len(data) + 1
                    self._progress.notify()

    def _read(self) -> None:
        with suppress(EOFError), cast(IO[bytes], self._process.stdout) as up:
            records = pipe.read(up)
            for kind, data in records:
                if kind == Record.LAST:
                    self._answer([data] if data else ())
                elif kind == Record.FRAME:
                    self._answer(_whole_answer(data, records))
                elif kind == Record.LOG:
                    record = logging.makeLogRecord(json.loads(data))
                    logging.getLogger(record.name).handle(record)
                elif kind == Record.SOURCES:
                    self._sources += json.loads(data)
                elif kind == Record.REFUSED:
                    self._death = Death(f"refused a message, as {data.decode()}")
                else:
                    self._hear_ready(data.decode())
        self._tell_keeper()

    def _hear_ready(self, error: str) -> None:
        self._load_error = error
        with suppress(psutil.Error):
            self._held_when_ready = keeper.held(psutil.Process(self._process.pid))
        self._ready.set()

    def _mind(self) -> None:
        """The keeper ends when the job's process has, or just after it has ended it."""
        verdict = self._keeper.wait()
        self._process.kill()  # in case it was the keeper that somebody killed
        code = self._process.wait()
        self._gone.set()
        self._tell_keeper()
        self._waiting.put(None)
        self._reader.join(0.5)  # for its last words
        if verdict == keeper.OVER_MEMORY:
            self._death = Death(over_memory=True)
        elif self._load_error:
            self._death = Death("could not load the site's code", detail=self._load_error)
        self._death = self._death or Death(f"ended with {_ending(code)}")
        self._ready.set()
        self._on_death(self, self._death)


def _whole_answer(first: bytes, records: Iterator[tuple[int, bytes]]) -> Iterator[bytes]:
    yield first
    for kind, data in records:
        yield data
        if kind == Record.LAST:
            return
    raise EOFError


def _ending(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"
