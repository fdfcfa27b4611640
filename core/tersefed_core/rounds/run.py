"""The coordinator's side of one run: events and the time in, instructions out."""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import InputError, PacketError, TersefedError, listing, printable
from tersefed_core.job import Job
from tersefed_core.rounds.attendance import attendance_notes, sites_left_out
from tersefed_core.rounds.conductor import Conductor
from tersefed_core.rounds.course import Checkpoint
from tersefed_core.rounds.epoch import Epoch
from tersefed_core.rounds.ledger import Account, Ledger
from tersefed_core.rounds.messages import (
    Error,
    Kind,
    Lost,
    Message,
    Open,
    Pack,
    float32_excess,
    size_limit,
)
from tersefed_core.rounds.outbox import Outbox
from tersefed_core.rounds.outputs import Output
from tersefed_core.rounds.plan import check_job
from tersefed_core.rounds.record import Outcome, Record, make_record
from tersefed_core.rounds.roster import MAX_ERRORS, MAX_REPEATS, MAX_STRIKES, Roster
from tersefed_core.rounds.summaries import same_summary, summary_from_document
from tersefed_core.tasks.agreement import Findings, Summary

log = logging.getLogger("tersefed.run")

SLOW_SECONDS = 5.0
"""After this long in one round, the status names the sites that are still working."""


class Run:
    def __init__(
        self,
        number: int,
        job: Job,
        sites: Iterable[str],
        pack: Pack,
        init: Document | None = None,
        checkpoint: Document | None = None,
        durable: bool = True,
    ) -> None:
        """A run that is not `durable` asks for no checkpoints to be saved."""
        self.job, self._roster = job, Roster(sites, job.sites.quorum)
        check_job(job, list(self._roster.seats))
        saved = Checkpoint.from_document(job, checkpoint) if checkpoint else None
        self.ledger = saved.ledger if saved else Ledger({s: Account() for s in self._roster.seats})
        self._outbox = Outbox(number, job, self._roster, self.ledger, pack)
        self._conductor = Conductor(job, self._roster, self._outbox, init, durable)
        self.outcome: Outcome | None = None
        self._now: float | None = None
        if saved:
            self._resume(saved)

    # What a driver tells it.

    def connect(self, site: str, now: float) -> None:
        self._handle(now, self._connect, site)

    def disconnect(self, site: str, now: float) -> None:
        self._handle(now, self._disconnect, site)

    def receive(self, site: str, message: Message, size: int, now: float) -> None:
        self._handle(now, self._receive, site, message, size, now)

    def refuse(self, site: str, reason: str, now: float) -> None:
        """The transport could not make a message of what the site sent."""
        self._handle(now, self._refuse, site, reason)

    def expel(self, site: str, reason: str, now: float) -> None:
        """The site will never come back. `reason` is like "it was revoked"."""
        error = TersefedError(f"The run needs {site}, but {reason}.")
        self._handle(now, self._bar, site, reason, error)

    def stop(self, now: float) -> None:
        kept = " The best model so far is kept." if self._conductor.course else ""
        self._handle(now, self._cut_short, "stopped", f"An operator stopped the run.{kept}")

    def tick(self, now: float) -> None:
        self._handle(now, lambda: None)

    # What a driver asks of it.

    def drain(self) -> list[Output]:
        return self._outbox.drain()

    @property
    def wake_at(self) -> float | None:
        """When to call `tick`, if nothing happens before."""
        return None if self.outcome else self._conductor.patience.wake_at

    @property
    def size_limit(self) -> int:
        return size_limit(self._conductor.model_size)

    def waiting_for(self) -> list[str]:
        return self._conductor.waiting_for()

    def checkpoint(self) -> Document | None:
        return self._conductor.checkpoint()

    def record(self, now: float) -> Record:
        if self.outcome:
            return self.outcome.record
        epoch, deadline = self._conductor.epoch, self._conductor.patience.deadline
        working = epoch and epoch.invited and self._roster.away.isdisjoint(epoch.awaited)
        if epoch and working and now - min(epoch.awaited.values(), default=now) < SLOW_SECONDS:
            return self._record("running", "")
        message = f"Waiting for {listing(self.waiting_for())}."
        if deadline is not None:
            message += f" The run goes on without them in {max(deadline - now, 0):.0f} s."
        return self._record("running" if working else "waiting", message)

    # Hearing from sites.

    def _handle(self, now: float, event: Callable[..., None], *arguments: object) -> None:
        if self.outcome:
            return
        if self._now is not None and self.ledger.rounds:
            self.ledger.seconds += now - self._now
        self._now = now
        try:
            with np.errstate(all="ignore"):
                event(*arguments)
                if not self.outcome and (verdict := self._conductor.advance(now)):
                    self._end(verdict.status, verdict.message)
        except TersefedError as error:
            self._cut_short("failed", str(error), isinstance(error, InputError))
        except Exception as error:  # a plug-in's fault must end its run, and not the coordinator
            log.exception("Run %s failed.", self._outbox.run)
            self._cut_short("failed", f"{type(error).__name__} at the coordinator: {error}")

    def _connect(self, site: str) -> None:
        seat = self._roster.seats[site]
        seat.online, seat.repeats = True, 0
        self._roster.away.add(site)
        if not seat.barred:
            self._outbox.open(site)

    def _disconnect(self, site: str) -> None:
        seat, epoch = self._roster.seats[site], self._conductor.epoch
        seat.online = False
        seat.drops += bool(epoch and site in epoch.awaited and site not in self._roster.away)
        self._roster.away.add(site)
        text = f"{site} went offline."
        if seat.drops >= MAX_ERRORS:
            text += (
                f" That is {seat.drops} times with no answer in between. The step may be killing "
                "its worker, as by using all memory: see the site's log."
            )
        self._outbox.note("left", text, site)

    def _receive(self, site: str, message: Message, size: int, now: float) -> None:
        course, epoch = self._conductor.course, self._conductor.epoch
        seat = self._roster.seats[site]
        self.ledger.received(site, message, size)
        self.ledger.saved_up += float32_excess(message, course.plan.method.codecs if course else ())
        if seat.barred:
            return
        try:
            if message.kind == Kind.OPEN:
                self._hear_summary(site, message)
            elif message.kind == Kind.ERROR:
                self._hear_error(site, message)
            elif epoch is None or not epoch.expects(site, message):
                self._hear_late(site)
            elif message.kind != Kind.LOST:
                epoch.accept(site, message, now)
                seat.errors = seat.repeats = seat.drops = 0
            else:
                self._hear_lost(site, message, epoch)
        except PacketError as error:
            self._refuse(site, str(error))

    def _hear_late(self, site: str) -> None:
        if self._roster.seats[site].left_out and site in self._roster.away:
            self._outbox.note("late", f"{site} answered too late to count.", site)
            self._outbox.open(site)

    def _hear_lost(self, site: str, message: Message, epoch: Epoch) -> None:
        seat = self._roster.seats[site]
        seat.repeats += 1
        if seat.repeats > MAX_REPEATS:
            raise PacketError("it loses its place again and again")
        if message.action == Lost.MEMORY:
            self._outbox.note("restarted", f"{site} lost its memory. A new epoch begins.", site)
            self._conductor.regroup()
        else:
            epoch.feed.forget(site)
            epoch.ask(site)

    def _hear_summary(self, site: str, message: Message) -> None:
        conductor, document = self._conductor, message.document()
        point = document.arrays.pop("first_point", None)
        summary = summary_from_document(document)
        if message.action == Open.WITH_FIRST_POINT:
            if point is None or fingerprint(point) != summary.first_point:
                raise PacketError("its first point is not the one that it announced")
            if not np.isfinite(point).all():
                raise PacketError("its first point is not finite")
            conductor.first_points = {summary.first_point: point}
        elif site in self._roster.away and not summary.skipped:
            self._outbox.note("joined", f"{site} joined with {summary.rows:,} rows.", site)
        # Even if a full disk lost a checkpoint, no epoch's number is used twice.
        conductor.epochs = max(conductor.epochs, min(message.epoch, conductor.epochs + (1 << 20)))
        if summary.skipped:
            self._roster.skip(site, summary.skipped)
            self._drop(site, summary.skipped)
        elif summary.rows < 1:
            reason = "a site needs at least one row to have any weight."
            self._bar(site, reason, InputError(f"{site}: {reason}"))
        else:
            self._admit(site, summary, message)

    def _admit(self, site: str, summary: Summary, message: Message) -> None:
        epoch, seat = self._conductor.epoch, self._roster.seats[site]
        changed = seat.summary is not None and not same_summary(seat.summary, summary)
        seat.summary = summary
        self._roster.away.discard(site)
        if changed:
            text = f"The data at {site} changed, or its task did. The sites agree again."
            self._outbox.note("members", text, site)
        if epoch is None:
            return
        member = site in epoch.plan.summaries
        if member and not changed:
            seat.left_out = ""
            epoch.feed.resume(site, message.epoch, message.round)
            epoch.ask(site)
        elif member or not (epoch.call.verdict or seat.strikes >= MAX_STRIKES):
            self._conductor.regroup()

    def _hear_error(self, site: str, message: Message) -> None:
        epoch = self._conductor.epoch
        text = printable(str(message.document().fields.get("text", ""))[:2000])
        if message.epoch and not (epoch and message.epoch == epoch.feed.epoch):
            self._hear_late(site)
        elif message.action == Error.BAD_INPUT:
            self._bar(site, text, InputError(f"Site {site}: {text}"))
        else:
            # A failed BEGIN or catch-up is followed by LOST, which asks again.
            retry = not message.epoch or bool(epoch and epoch.expects(site, message))
            self._fault(site, "error", text, retry)

    def _refuse(self, site: str, reason: str) -> None:
        self._fault(site, "rejected", f"Its reply was refused, as {reason}.", retry=True)

    def _fault(self, site: str, kind: str, text: str, retry: bool) -> None:
        seat = self._roster.seats[site]
        seat.errors += 1
        self._outbox.note(kind, f"{site}: {text}", site)
        if seat.errors >= MAX_ERRORS:
            reason = f"failed {MAX_ERRORS} times in a row. {text}"
            self._bar(site, f"it {reason}", TersefedError(f"Site {site} {reason}"))
        elif site in self._roster.away and (retry or seat.left_out):
            self._outbox.open(site)
        elif retry and self._conductor.epoch:
            self._conductor.epoch.ask(site)

    def _bar(self, site: str, reason: str, if_needed: TersefedError) -> None:
        if not self._roster.seats[site].barred:
            if not self._roster.spare:
                raise if_needed
            self._roster.bar(site, reason)
            self._drop(site, reason)

    def _drop(self, site: str, reason: str) -> None:
        self._outbox.note("members", f"{site} is left out: {reason.rstrip('.')}.", site)
        if self._roster.spare < 0:
            raise InputError(f"Too few sites are left to go on. {site}: {reason}")
        if self._conductor.epoch and site in self._conductor.epoch.plan.summaries:
            self._conductor.regroup()

    # Beginning again, and ending.

    def _resume(self, saved: Checkpoint) -> None:
        self._conductor.epochs, self._conductor.course = saved.epoch, saved.course
        for site, summary in saved.course.plan.summaries.items():
            self._roster.seats[site].summary = summary
        for site, reason in saved.left_out.items():
            self._roster.seats[site].left_out = reason
        for site in saved.skipped:
            self._roster.skip(site, saved.left_out[site])
        self._outbox.note("resumed", f"Resumed from the checkpoint of round {self.ledger.rounds}.")

    def _cut_short(self, status: str, message: str, bad_input: bool = False) -> None:
        if course := self._conductor.course:
            course.findings = Findings()  # they were taken at another point than the exported one
        self._end(status, message, bad_input)

    def _end(self, status: str, message: str, bad_input: bool = False) -> None:
        course, message = self._conductor.course, printable(message)
        if course:
            course.findings.notes.extend(attendance_notes(course.plan, self.ledger, status))
        self._conductor.regroup()
        self._outbox.close()
        self._outbox.note("ended", f"{status}: {message}")
        model = course.export() if course else None
        self.outcome = Outcome(self._record(status, message, bad_input), model)

    def _record(self, status: str, message: str, bad_input: bool = False) -> Record:
        course = self._conductor.course
        left_out = self._roster.left_out()
        if course:
            ended = status not in ("running", "waiting")
            left_out = sites_left_out(course.plan, self.ledger, left_out, ended)
        job = self.job.as_dict()
        return make_record(status, message, job, self.ledger, course, left_out, bad_input)
