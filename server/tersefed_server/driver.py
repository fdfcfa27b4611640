"""Carries out one run's instructions: sends, saves and timers."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import cast

from tersefed_core.coordinator.instructions import Event, Save, Send
from tersefed_core.coordinator.record import Record
from tersefed_core.coordinator.run import Run
from tersefed_core.documents import Document
from tersefed_proto.frames import Parcel
from tersefed_server.crashes import Crashes
from tersefed_server.disk import WRITE_ERRORS
from tersefed_server.history import News
from tersefed_server.store import Entry, Store
from tersefed_server.streams import Stream

log = logging.getLogger("tersefed.coordinator")
_events = log.getChild("events")
_events.addHandler(logging.NullHandler())  # `run` shows them itself, so they need no last resort

FLUSH_SECONDS = 0.25
RETRY_SECONDS = 2.0
MAX_UNSAVED = 20_000
"""How many rounds and events wait in memory for a full disk. Later ones are lost, with a note."""
_BATCH = 500
_TROUBLE = ("late", "rejected", "error", "damaged")


def log_event(run: int, event: Event) -> None:
    level = logging.WARNING if event.kind in _TROUBLE else logging.INFO
    fields = {"run": run, "round": event.round, "event": event.kind}
    fields |= {"site": event.site} if event.site else {}
    if event.kind == "ended":
        fields["status"] = status = event.text.partition(":")[0]
        level = logging.ERROR if status in ("failed", "diverged") else level
    _events.log(level, "Run %d: %s", run, event.text, extra=fields)


class Driver:
    """The sockets, clock and disk of one `Run`."""

    def __init__(
        self,
        entry: Entry,
        run: Run,
        store: Store,
        streams: Mapping[str, Stream],
        crashes: Crashes,
        on_change: Callable[["Driver"], None],
    ) -> None:
        """`on_change` is called when the run pauses, and once it has ended and is saved."""
        self.entry, self.run = entry, run
        self._store, self._streams = store, streams
        self._crashes, self._on_change = crashes, on_change
        self._loop = asyncio.get_running_loop()
        self._news: list[News] = []
        self._timer: asyncio.TimerHandle | None = None
        self._wake_at: float | None = None
        self._flush_timer: asyncio.TimerHandle | None = None
        self._saver = ThreadPoolExecutor(1, "checkpoints")
        self._saving: Future[None] | None = None
        self._disk_trouble = ""
        self._ending = self._flush_failed = False

    def begin(self, fell_back: bool) -> None:
        """`fell_back` says that the run's latest checkpoint was damaged."""
        round = self.run.traffic.rounds
        with suppress(*WRITE_ERRORS):  # the first flush reports a full disk
            self._store.start(self.entry.id, round)
        if fell_back:
            text = f"A checkpoint was damaged, so the run went back to round {round}."
            self.run.note(text)
            self._note(Event(round, "damaged", text))

    def tell(self, event: Callable[..., None], *arguments: object) -> None:
        """Calls one of the run's event methods with the time, and does what follows from it."""
        if self._ending:
            return
        was_paused = self.run.paused
        self._crashes.mark(self.entry.id, self.run.traffic.rounds)
        try:
            event(*arguments, time.monotonic())
            self._carry_out()
        finally:
            self._crashes.mark(0, 0)
        if self.run.paused > was_paused:
            self._on_change(self)

    def _carry_out(self) -> None:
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

    def sites_in_use(self) -> set[str]:
        return set(filter(self.run.uses, self.entry.sites))

    def record(self) -> Record:
        record = dict(self.run.record(time.monotonic()))
        if self.run.outcome:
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

    def _note(self, news: News) -> None:
        if len(self._news) < MAX_UNSAVED or not self._flush_failed:
            self._news.append(news)
        else:
            self.run.note("The curve lacks some rounds, as the coordinator's disk was full.")
        if isinstance(news, Event):
            log_event(self.entry.id, news)
        if self._flush_timer is None:
            self._flush_timer = self._loop.call_later(FLUSH_SECONDS, self._flush)

    def _flush(self) -> bool:
        """Returns whether all news is saved. What is not is tried again."""
        if self._flush_timer:
            self._flush_timer.cancel()
        self._flush_timer = None
        try:
            while self._news:
                self._store.history.append(self.entry.id, self.entry.sites, self._news[:_BATCH])
                del self._news[:_BATCH]
        except WRITE_ERRORS as error:
            self._complain(error)
            if not self._ending:
                self._flush_timer = self._loop.call_later(RETRY_SECONDS, self._flush)
        if self._flush_failed and not self._news:
            self._disk_trouble = ""
        self._flush_failed = bool(self._news)
        return not self._news

    def _save(self, checkpoint: Document, wait: bool) -> None:
        """A checkpoint is never ahead of the curve, or a crash would leave a gap in that."""
        if (wait or not self._saving or self._saving.done()) and self._flush():
            self._saving = self._saver.submit(self._write, checkpoint)
            if wait:
                self._saving.result()

    def _write(self, checkpoint: Document) -> None:
        """A full disk costs the safety of this checkpoint, and not the run."""
        try:
            self._store.files.save_checkpoint(self.entry.id, self.entry.uid, checkpoint)
            self._disk_trouble = ""
        except WRITE_ERRORS as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if not self._disk_trouble:
            self._disk_trouble = (
                f"The coordinator cannot write to its disk ({error}). Free some space there."
            )
            log.error("Run %d: %s", self.entry.id, self._disk_trouble, extra={"run": self.entry.id})

    def _finish(self) -> None:
        assert self.run.outcome
        self._set_timer(None)
        self._saver.submit(lambda: None).result()  # no checkpoint may land after the result
        try:
            if self._flush():
                self._store.finish(self.entry, self.run.outcome)
                self._saver.shutdown()
                return self._on_change(self)
        except WRITE_ERRORS as error:
            self._complain(error)
        self._timer = self._loop.call_later(RETRY_SECONDS, self._finish)
        return None
