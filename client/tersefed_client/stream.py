"""A worker's two-way stream, with a thread that keeps its heartbeat going."""

import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tersefed_client.connection import Connection
from tersefed_core.codecs import self_test
from tersefed_proto import service
from tersefed_proto.frames import HEARTBEAT
from tersefed_proto.heartbeat import Heartbeat

_FRAMES_AHEAD = 2
"""How far a large message may run ahead of the link. The rest waits where it was made."""


class Stream:
    def __init__(self, connection: Connection, daemon: str, health_file: Path | None) -> None:
        self.heartbeat = Heartbeat()
        self.restarting = False
        """Whether this end closed it, with no fault in the link."""
        self._health_file, self._accepted = health_file, False
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._taken = threading.Event()
        self._sending, self._closed = threading.Lock(), threading.Event()
        metadata: dict[str, Any] = {service.DAEMON_KEY: daemon, service.CODECS_KEY: self_test()}
        self.frames = connection.call("Work", self._outgoing(), **metadata)
        threading.Thread(target=self._beat, daemon=True).start()

    def send(self, frames: Iterable[bytes]) -> None:
        """One message, from any thread. A closed stream takes its frames too, and drops them."""
        with self._sending:
            try:
                for frame in frames:
                    self._wait_for_room()
                    if not self._closed.is_set():
                        self._outbox.put(frame)
            except BaseException:
                self.restart()  # nothing can follow half a message
                raise

    def give_up_sending(self) -> None:
        """On a slow link, the rest of a large message would keep the next job waiting."""
        if self._sending.locked():
            self.restart()

    def restart(self) -> None:
        self.restarting = True
        self.close()

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._taken.set()
        self.frames.cancel()
        self._outbox.put(None)
        if self._health_file:
            with suppress(OSError):
                self._health_file.unlink()

    def show_health(self) -> None:
        self._accepted = True
        if self._health_file:
            with suppress(OSError):  # a full disk must not stop the heartbeat
                self._health_file.touch()

    def _wait_for_room(self) -> None:
        def is_full() -> bool:
            return self._outbox.qsize() >= _FRAMES_AHEAD and not self._closed.is_set()

        while is_full():
            self._taken.clear()
            if is_full():
                self._taken.wait()

    def _outgoing(self) -> Iterator[bytes]:
        for frame in iter(self._outbox.get, None):
            if not self._taken.is_set():
                self._taken.set()
            yield frame

    def _beat(self) -> None:
        while not self._closed.wait(Heartbeat.TICK_SECONDS):
            if not self.heartbeat.tick():
                return self.close()
            if self._outbox.empty() and self._sending.acquire(blocking=False):
                self._outbox.put(HEARTBEAT)
                self._sending.release()
            if self._accepted and self.frames.is_active():
                self.show_health()
        return None
