"""`keeper PID BYTES` ends a process and its descendants: over that memory, or when stdin closes.

It is a process of its own, since no thread of the job runs while a C call holds the GIL, and none
of the daemon once that is killed. A cap on address space would need no watching, but CUDA reserves
far more than it uses, and Windows has no such cap.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

OVER_MEMORY = 3
"""The keeper's exit code, if that is why it ended the job."""
_FASTEST_GROWTH = 8e9
"""Bytes a second."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_SPAWN_SECONDS = 0.05
"""Until it runs its program, a spawned process has its parent's very memory, not even a copy."""
_SEARCH_SHARE = 0.01
"""Of one core. Looking for descendants reads the whole table of processes."""


def held(process: psutil.Process) -> int:
    """Resident bytes, less those of mapped files, which the system can take back at any time."""
    with suppress(OSError):  # only Linux tells them apart, and psutil adds shared memory to them
        status = Path(f"/proc/{process.pid}/status").read_bytes()
        if kilobytes := re.findall(rb"Rss(?:Anon|Shmem):\s*(\d+)", status):
            return 1024 * sum(map(int, kilobytes))
    return int(process.memory_info().rss)


def pause_within(room: int) -> float:
    """For how long a job with that much room left needs no watching."""
    return max(_SHORTEST_PAUSE, room / _FASTEST_GROWTH)


class _Family:
    """Remembers each descendant, as the system no longer says whose it is once its parent dies."""

    def __init__(self, pid: int) -> None:
        self.root, self.descendants = psutil.Process(pid), set[psutil.Process]()
        self._next_search, self._activity = 0.0, object()

    def room_below(self, limit: int) -> int:
        self._search_if_due()
        own, others = held(self.root), dict(_measured(self.descendants))
        # A fork shows all of its parent's pages. Telling them apart is slow, and seldom needed.
        for pause in (0, _SPAWN_SECONDS):
            if own <= limit < own + sum(others.values()):
                time.sleep(pause)
                others = {process: _unshared(process, size) for process, size in others.items()}
        return limit - own - sum(others.values())

    def kill(self) -> None:
        with suppress(psutil.Error):
            self.root.suspend()  # so that it starts no more
        for process in [self.root, *self.descendants]:
            with suppress(psutil.Error):
                self.descendants.update(process.children(recursive=True))
        for process in [*self.descendants, self.root]:
            with suppress(psutil.Error):
                process.kill()

    def _search_if_due(self) -> None:
        if time.monotonic() < self._next_search:
            return
        activity: object = self.root.cpu_times(), self.root.num_ctx_switches()
        if self.descendants or activity != self._activity:
            start, self._activity = time.process_time(), activity
            self.descendants = set(filter(psutil.Process.is_running, self.descendants))
            self.descendants.update(self.root.children(recursive=True))
            self._next_search = time.monotonic() + (time.process_time() - start) / _SEARCH_SHARE


def _measured(processes: Iterable[psutil.Process]) -> Iterable[tuple[psutil.Process, int]]:
    for process in processes:
        with suppress(psutil.Error):
            yield process, held(process)


def _unshared(process: psutil.Process, at_most: int) -> int:
    """Nothing, if it has ended since it was last measured."""
    with suppress(psutil.NoSuchProcess):
        with suppress(psutil.AccessDenied):
            return min(at_most, int(process.memory_full_info().uss))
        return min(at_most, held(process))
    return 0


def keep(pid: int, limit: int, told: threading.Event) -> int:
    with suppress(psutil.NoSuchProcess):
        family = _Family(pid)
        try:
            while family.root.status() != psutil.STATUS_ZOMBIE:
                if (room := family.room_below(limit)) < 0:
                    return OVER_MEMORY
                if told.wait(min(pause_within(room), _LONGEST_PAUSE)):
                    break
        finally:
            family.kill()
    return 0


def main() -> None:
    told = threading.Event()

    def listen() -> None:
        os.read(sys.stdin.fileno(), 1)
        told.set()

    threading.Thread(target=listen, daemon=True).start()
    sys.exit(keep(int(sys.argv[1]), int(sys.argv[2]), told))


if __name__ == "__main__":
    main()
