"""A job's process, from within. process.py is the daemon's end."""

import faulthandler
import gc
import json
import logging
import logging.handlers
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tersefed_client.jobs import pipe
from tersefed_client.jobs.pipe import Record
from tersefed_client.jobs.runner import serve
from tersefed_core.errors import InputError, PacketError
from tersefed_core.site.participant import Participant


def serve_daemon(load: Callable[[dict[str, Any]], Participant]) -> None:
    """`load` makes the participant from the daemon's orders."""
    # The pipes move off stdin and stdout, which the task and its libraries may use.
    down, up = os.fdopen(os.dup(0), "rb"), _Up(os.dup(1))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    faulthandler.enable()  # the site's log then shows where a crash happened
    records = (data for _, data in pipe.read(down))
    with suppress(BrokenPipeError):
        first = json.loads(next(records, b"") or sys.exit())
        logging.getLogger().addHandler(_Forwarder(up))
        logging.getLogger("tersefed").setLevel(first["level"])
        logging.captureWarnings(True)
        try:
            participant = load(first["orders"])
        except InputError as error:
            return up.write(Record.READY, f"{error} {error.detail}".strip().encode())
        participant.hurried = partial(os.access, first["flag"], os.F_OK)
        gc.collect()  # or the first job would wait for a search of all that has been loaded
        up.tell_sources()
        up.write(Record.READY)
        try:
            serve(participant, records, up.answer)
        except PacketError as error:
            up.write(Record.REFUSED, str(error).encode())
    return None


class _Up:
    """The pipe to the daemon. Any thread may log, but never in the middle of an answer."""

    def __init__(self, descriptor: int) -> None:
        self._pipe, self._lock = os.fdopen(descriptor, "wb"), threading.RLock()
        self._modules = set(sys.modules)

    def tell_sources(self) -> None:
        """A task may import a module at any time. What tersefed had loaded is not the owner's."""
        if len(sys.modules) != len(self._modules):
            loaded = sys.modules.copy()
            new = (loaded[name] for name in loaded.keys() - self._modules)
            files = [getattr(module, "__dict__", {}).get("__file__") for module in new]
            self._modules = set(loaded)
            self.write(Record.SOURCES, json.dumps([*filter(None, files)], default=str).encode())

    def write(self, kind: Record, data: bytes = b"") -> None:
        with self._lock:
            pipe.write(self._pipe, kind, data)

    def answer(self, frames: Iterable[bytes]) -> None:
        with self._lock:
            self.tell_sources()
            last = b""
            for frame in frames:
                if last:
                    pipe.write(self._pipe, Record.FRAME, last)
                last = frame
            pipe.write(self._pipe, Record.LAST, last)


class _Forwarder(logging.handlers.QueueHandler):
    """Hands records to the daemon, so that they go where and how its own do."""

    def __init__(self, up: _Up) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._up, self._pid = up, os.getpid()

    def enqueue(self, record: logging.LogRecord) -> None:
        if os.getpid() == self._pid:
            self._up.write(Record.LOG, json.dumps(vars(record), default=str).encode())
        else:  # a fork of the task's, whose writes would tear an answer
            print(record.message, file=sys.stderr)
