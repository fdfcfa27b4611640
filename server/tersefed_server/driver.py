"""Carries out one run's instructions: sends, saves and timers."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import cast

from tersefed_core.coordinator.instructions import Event, Measured, Row, Save, Send
from tersefed_core.coordinator.record import Record
from tersefed_core.coordinator.run import Run
from tersefed_core.documents import Document
from tersefed_proto.frames import Parcel
from tersefed_server.store import WRITE_ERRORS, Entry, Store
from tersefed_server.streams import Stream

log = logging.getLogger("tersefed.coordinator")

FLUSH_SECONDS = 0.25
RETRY_SECONDS = 2.0


class Driver:
    """The sockets, clock and disk of one `Run`."""

    def __init__(
        self,
        entry: Entry,
        run: Run,
        store: Store,
        streams: Mapping[str, Stream],
        on_end: Callable[[Entry], None],
    ) -> None:
        self.entry, self.run = entry, run
        self._store, self._streams, self._on_end = store, streams, on_end
        self._loop = asyncio.get_running_loop()
        self._news: list[Row | Measured | Event] = []
        self._timer: asyncio.TimerHandle | None = None
        self._wake_at: float | None = None
        self._flush_timer: asyncio.TimerHandle | None = None
        self._saver = ThreadPoolExecutor(1, "checkpoints")
        self._saving: Future[None] | None = None
        self._disk_trouble = ""
        self._ending = False

    def tell(self, event: Callable[..., None], *arguments: object) -> None:
        """Calls one of the run's event methods with the time, and does what follows from it."""
        if self._ending:
            return
        event(*arguments, time.monotonic())
        for output in self.run.drain():
            if isinstance(output, Send):
                if stream := self._streams.get(output.site):
                    stream.size_limit = self.run.size_limit
                    stream.send(cast(Parcel, output.parcel))
            elif isinstance(output, Save):
                self._save(output.checkpoint, wait=output.opens_epoch)
            else:
                self._note(output)
        if self.run.outcome:
            self._ending = True
            self._finish()
        elif self.run.wake_at != self._wake_at:
            self._set_timer(self.run.wake_at)

    def record(self) -> Record:
        record = dict(self.run.record(time.monotonic()))
        if self._ending:
            record["status"], record["message"] = "waiting", "The result cannot be saved yet."
        record["message"] = f"{record['message']} {self._disk_trouble}".strip()
        return record

    def suspend(self) -> None:
        """Saves all that there is, for a coordinator that is shutting down."""
        self._ending = True
        self._set_timer(None)
        if checkpoint := self.run.checkpoint():
            self._save(checkpoint, wait=True)
        self._flush()
        self._saver.shutdown()

    def _set_timer(self, wake_at: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._wake_at = wake_at
        if wake_at is not None:
            self._timer = self._loop.call_later(wake_at - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._wake_at = None
        self.tell(self.run.tick)

    def _note(self, news: Row | Measured | Event) -> None:
        self._news.append(news)
        if isinstance(news, Event):
            log.info("Run %d: %s", self.entry.id, news.text)
        if self._flush_timer is None:
            self._flush_timer = self._loop.call_later(FLUSH_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        news, self._news, self._flush_timer = self._news, [], None
        try:
            self._store.append(self.entry, news)
        except WRITE_ERRORS as error:
            self._complain(error)

    def _save(self, checkpoint: Document, wait: bool) -> None:
        if not wait and self._saving and not self._saving.done():
            return
        self._flush()
        self._saving = self._saver.submit(self._write, checkpoint)
        if wait:
            self._saving.result()

    def _write(self, checkpoint: Document) -> None:
        """A full disk costs the safety of this checkpoint, and not the run."""
        try:
            self._store.save_checkpoint(self.entry.id, checkpoint)
            self._disk_trouble = ""
        except WRITE_ERRORS as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if not self._disk_trouble:
            self._disk_trouble = f"The coordinator cannot write to its disk ({error}). Free space."
            log.error("Run %d: %s", self.entry.id, self._disk_trouble)

    def _finish(self) -> None:
        assert self.run.outcome
        self._set_timer(None)
        self._saver.submit(lambda: None).result()  # no checkpoint may land after the result
        self._flush()
        try:
            self._store.finish(self.entry.id, self.run.outcome)
        except WRITE_ERRORS as error:
            self._complain(error)
            self._timer = self._loop.call_later(RETRY_SECONDS, self._finish)
            return
        self._saver.shutdown()
        self._on_end(self.entry)
