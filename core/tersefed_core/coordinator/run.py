"""The state machine of one run: events and the time in, instructions out.

    phase        waits for                       then
    GATHERING    the sites' summaries            AGREEING
    AGREEING     replies to the set-up's script  SOLVING, or CONCLUDING if the method is done
    SOLVING      replies to the method's rounds  CONCLUDING
    CONCLUDING   replies to the last report      ENDED

From AGREEING, SOLVING and CONCLUDING the run regroups, which is to go back to GATHERING, when a
needed member is left out, a summary or an owner's rules change, or a site loses a memory that
others rely on. Before CONCLUDING it also does so for a newcomer. A stop or a failure leads from any
phase to ENDED. `_enter` is the only way into a phase.

A paused run stays in GATHERING and asks for no summaries, so that other runs can use its sites.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Set
from enum import Enum, auto
from math import inf
from typing import Any

import numpy as np

from tersefed_core.coordinator.cards import Cards
from tersefed_core.coordinator.checkpoint import Checkpoint, RunState, Verdict
from tersefed_core.coordinator.deadlines import (
    FAIL,
    GO_ON,
    HURRY,
    LEAVE_OUT,
    REGROUP,
    WAIT,
    Clocks,
    Decision,
    decide,
    explain,
)
from tersefed_core.coordinator.epoch import Epoch
from tersefed_core.coordinator.exchange import Exchange
from tersefed_core.coordinator.footprint import Claim, NoRoomError
from tersefed_core.coordinator.instructions import Instruction, Outbox, Save
from tersefed_core.coordinator.membership import (
    ASIDE,
    LATE,
    MAX_DEATHS,
    MAX_ERRORS,
    READING,
    Membership,
)
from tersefed_core.coordinator.plan import check_job
from tersefed_core.coordinator.record import Outcome, Record, make_record
from tersefed_core.coordinator.requests import Needs, Replies, Requests
from tersefed_core.coordinator.setup import Agreed, Misfit, Setup
from tersefed_core.coordinator.sums import Sums
from tersefed_core.coordinator.traffic import Traffic
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError, TersefedError, brief, listing, printable
from tersefed_core.faults import OwnFaultError, is_own_fault
from tersefed_core.job import Job
from tersefed_core.protocol.keys import Card
from tersefed_core.protocol.messages import (
    Error,
    Kind,
    Lost,
    Message,
    Pack,
    payloads_of_document,
    size_limit,
)
from tersefed_core.protocol.opening import opening
from tersefed_core.tasks.agreement import Findings, Summary

log = logging.getLogger("tersefed.run")

SAVE_SECONDS = 2.0
"""The time between two checkpoints within an epoch."""
MAX_EPOCH_JUMP = 1 << 20
"""The most that one site's word may raise the count of epochs by."""
_ANSWERS = frozenset(Kind) - {Kind.OPEN, Kind.ERROR, Kind.LOST}
"""The kinds that the open request judges. The others are about the site itself."""


class Phase(Enum):
    """What a run is doing. The table above has the transitions."""

    GATHERING = auto()
    AGREEING = auto()
    SOLVING = auto()
    CONCLUDING = auto()
    ENDED = auto()


TRANSITIONS = {
    Phase.GATHERING: {Phase.AGREEING, Phase.ENDED},
    Phase.AGREEING: {Phase.SOLVING, Phase.CONCLUDING, Phase.GATHERING, Phase.ENDED},
    Phase.SOLVING: {Phase.CONCLUDING, Phase.GATHERING, Phase.ENDED},
    Phase.CONCLUDING: {Phase.GATHERING, Phase.ENDED},
    Phase.ENDED: set(),
}


class Run:
    """One job on its sites. After each event, a driver carries out what `drain` returns."""

    def __init__(
        self,
        number: int,
        job: Job,
        sites: Iterable[str],
        pack: Pack,
        init: Document | None = None,
        checkpoint: Document | None = None,
        durable: bool = True,
        uid: str = "",
        claim: Claim = lambda plan: None,
        alone: bool = False,
        submitter: str = "",
        had_init: bool = False,
    ) -> None:
        """A run that is not `durable` asks for no checkpoints to be saved.

        `uid` tells sites this run from any other of the same number, as after a restore. `alone`
        says that the federation has only one site, and `had_init` that the run began from a model
        which is no longer needed.
        """
        self.job, self._durable = job, durable
        self._sites = Membership(sites, job.sites.quorum)
        check_job(job, self._sites.names)
        saved = Checkpoint.from_document(job, checkpoint) if checkpoint else None
        self.traffic = saved.traffic if saved else Traffic.starting(self._sites.names)
        self._outbox = Outbox(number, self.traffic, pack)
        self._cards = Cards(self._outbox)
        self._sums = Sums(self._cards, self._sites, self._outbox)
        self._setup = Setup(job, init, self._outbox, self._sums, claim)
        asked = job.model_dump(mode="json", exclude_defaults=True)
        asked |= {"task": job.task.model_dump(mode="json", exclude_unset=True), "seed": job.seed}
        told = opening(asked, self._sites.names, uid, submitter, alone, had_init or bool(init))
        self._opening = pack(
            Message(Kind.OPEN, number, payloads=payloads_of_document(Document(told)))
        )
        self._closing = pack(Message(Kind.CLOSE, number))
        self._hurrying = pack(Message(Kind.HURRY, number, silent=True))

        self.phase = Phase.GATHERING
        self.paused = False
        self.outcome: Outcome | None = None
        self.wake_at: float | None = None
        """When to call `tick`, if nothing happens before."""
        self._state: RunState | None = saved.state if saved else None
        self._epochs = saved.epoch if saved else 0
        self._epoch: Epoch | None = None
        self._script: Requests[Any] | None = None
        self._exchange: Exchange | None = None
        self._clocks = Clocks()
        self._now: float | None = None
        self._saved_at = 0.0
        if saved:
            self._sites.restore(saved.state.plan.summaries, saved.left_out, saved.aside)
            text = f"Resumed from the checkpoint of round {self.traffic.rounds}."
            self._outbox.note("resumed", text)

    # What a driver tells it.

    def connect(self, site: str, now: float) -> None:
        self._handle(now, self._connect, site)

    def disconnect(self, site: str, now: float, worker: str = "") -> None:
        """`worker` names the process that was at the other end."""
        self._handle(now, self._disconnect, site, worker)

    def hold(self, site: str, reason: str, now: float) -> None:
        """The site is held back, as by its owner, and counts as offline. No `reason` ends that."""
        if reason != self._sites.holds.get(site, ""):
            self._handle(now, self._hold, site, reason)

    def receive(self, site: str, message: Message, size: int, now: float) -> None:
        self._handle(now, self._receive, site, message, size, now)

    def refuse(self, site: str, reason: str, now: float) -> None:
        """The transport could not make a message of what the site sent."""
        self._handle(now, self._refuse, site, reason)

    def expel(self, site: str, reason: str, now: float) -> None:
        """The site will never come back. `reason` is like "it was revoked"."""
        error = TersefedError(f"The run needs {site}, but {reason}.")
        self._handle(now, self._bar, site, reason, error)

    def excuse(self, site: str, reason: str, now: float) -> None:
        """The site is not coming, and no longer counts towards a quorum of all."""
        if site not in self._sites.out:
            self._handle(now, self._exclude, site, reason, True)

    def pause(self, now: float) -> None:
        """Lets go of the sites. `sites.max_wait` still counts for those that are offline."""
        self._handle(now, self._pause)

    def resume(self, now: float) -> None:
        self._handle(now, self._resume)

    def note(self, text: str) -> None:
        """Adds a sentence to the record's notes."""
        if self._state and text not in self._state.method.notes:
            self._state.method.notes.append(text)

    def stop(self, now: float) -> None:
        kept = " The best model so far is kept." if self._state else ""
        self._handle(now, self._cut_short, "stopped", f"An operator stopped the run.{kept}")

    def tick(self, now: float) -> None:
        self._handle(now, lambda: None)

    # What a driver asks of it.

    def drain(self) -> list[Instruction]:
        return self._outbox.drain()

    @property
    def size_limit(self) -> int:
        return size_limit(self._setup.model_size)

    @property
    def held(self) -> Set[str]:
        return self._sites.holds.keys()

    def uses(self, site: str) -> bool:
        """Whether one of its sites is not free for other runs."""
        return not (self.paused or site in self._sites.out or site in self._sites.holds)

    def waiting_for(self) -> list[str]:
        """The sites that hold the run up, each with what it is doing."""
        return self._sites.describe(self._decide(self._now or 0.0).sites)

    def is_stuck(self, absent: Set[str]) -> bool:
        """Whether it waits for some of the `absent` sites, and has no quorum without them."""
        short = len(absent - self._sites.out) > self._sites.spare
        return short and (self.paused or not absent.isdisjoint(self._decide(self._now or 0).sites))

    def model(self) -> Document | None:
        """What a stop would export now."""
        return self._state.export(with_findings=False) if self._state else None

    def checkpoint(self) -> Document | None:
        if self._state is None:
            return None
        reasons, aside = self._sites.reasons(), sorted(self._sites.having(ASIDE))
        return Checkpoint(self._epochs, self._state, self.traffic, reasons, aside).to_document()

    def record(self, now: float) -> Record:
        if self.outcome:
            return self.outcome.record
        if self.paused:
            offline = self._sites.away - self._sites.out - set(self._online())
            names = listing(self._sites.describe(offline))
            short = not self._has_quorum_online()
            return self._record("waiting", f"Waiting for {names}." if short else "")
        return self._record(*self._explain(self._decide(self._now or 0.0), now))

    # From phase to phase.

    @np.errstate(all="ignore")
    def _handle(self, now: float, event: Callable[..., None], *arguments: object) -> None:
        if self.outcome:
            return
        if self._now is not None and self.traffic.rounds:
            self.traffic.seconds += now - self._now
        self._now = now
        try:
            try:
                event(*arguments)
                self._advance(now)
            except NoRoomError:
                self._pause()
        except Exception as error:  # even a plug-in's fault ends its run, and not the coordinator
            self._cut_short("failed", self._diagnose(error), isinstance(error, InputError))

    def _advance(self, now: float) -> None:
        """Takes every step that can be taken now."""
        while not self.outcome:
            decision = self._decide(now)
            step, self._clocks, self.wake_at = decision.step, decision.clocks, decision.wake_at
            if step is WAIT or (step is FAIL and self.paused and self._has_quorum_online()):
                return
            if step is GO_ON:
                self._go_on(now)
            elif step is HURRY:
                self._hurry(now)
            elif step is LEAVE_OUT:
                self._leave_out(decision.sites)
            elif step is REGROUP:
                self._enter(Phase.GATHERING)
            else:
                self._cut_short(*self._explain(decision, now))

    def _has_quorum_online(self) -> bool:
        return len(self._online()) >= self._sites.quorum

    def _online(self) -> list[str]:
        return list(filter(self._sites.is_online, self._sites.names))

    def _decide(self, now: float) -> Decision:
        return decide(self.job.sites, self._sites, self._exchange, self._clocks, now)

    def _explain(self, decision: Decision, now: float) -> tuple[str, str]:
        return explain(decision, self.job.sites, self._sites, self._exchange, now)

    def _go_on(self, now: float) -> None:
        exchange = self._exchange
        if exchange is None:
            self._agree()
        elif exchange.next_turn(self._sites, now):
            for site in exchange.awaited:
                self._ask(site)
            self.traffic.rounds += bool(exchange.request.turn_size)
        else:
            self._resume_script(exchange.close(self._sites.away))
            eager = self._state is not None and self._state.plan.saves_every_round
            if self._epoch and (eager or now - self._saved_at >= SAVE_SECONDS):
                self._save(opens_epoch=False)

    def _hurry(self, now: float) -> None:
        assert self._exchange
        self._exchange.hurry(now)
        for site in self._exchange.awaited.keys() - self._sites.away:
            self._outbox.send(site, self._hurrying)

    def _leave_out(self, sites: Collection[str]) -> None:
        exchange = self._exchange
        needed = exchange is not None and exchange.request.needs is Needs.ALL
        self._outbox.note("late", f"Going on without {listing(self._sites.describe(sites))}.")
        self._sites.go_on_without(sites, restarts=needed)
        if needed:
            self._enter(Phase.GATHERING)
        elif exchange:
            exchange.stop_waiting()

    def _enter(self, phase: Phase, script: Requests[Any] | None = None) -> None:
        """Drops whatever the last phase was doing, and starts this one's script."""
        assert phase in TRANSITIONS[self.phase], (self.phase, phase)
        self.phase, self._script, self._exchange = phase, script, None
        self._clocks, self.wake_at = Clocks(self._clocks.pace), None
        if script:
            self._resume_script(None)
        else:
            self._epoch = None

    def _resume_script(self, replies: Replies | None) -> None:
        """Opens the script's next request, or takes its result into the next phase."""
        assert self._script
        self._exchange = None
        try:
            request = self._script.send(replies)  # type: ignore[arg-type]  # None starts it
        except StopIteration as done:
            result = done.value
        else:
            self._exchange = Exchange(request, self.job.seed)
            return
        if isinstance(result, Misfit):
            self._enter(Phase.GATHERING)
            self._exclude(result.site, result.reason)
        elif isinstance(result, Agreed):
            self._open_epoch(result)
        elif self.phase is Phase.SOLVING:
            self._conclude(result)
        else:
            self._end(result.status, result.message)

    def _agree(self) -> None:
        state, sites = self._state, self._sites
        # A method that tolerates absence keeps its absent members, unless they must be asked.
        for kept in (state.plan.summaries if state and state.plan.tolerates_absence else (), ()):
            self._enter(
                Phase.AGREEING, self._setup.agree(sites.choose(kept), state, sites.spare > 0)
            )
            asking = self._exchange if self.phase is Phase.AGREEING else None
            if asking is None or sites.away.isdisjoint(asking.request.members):
                return
            self._enter(Phase.GATHERING)

    def _open_epoch(self, agreed: Agreed) -> None:
        self._state, self._epochs = agreed.state, self._epochs + 1
        self._save(opens_epoch=True)
        self._epoch = Epoch(self._epochs, self.job, agreed.state, self._outbox, self._sums)
        if agreed.state.verdict:
            self._conclude(agreed.state.verdict)
        else:
            self._enter(Phase.SOLVING, self._epoch.solve(agreed.first_point))

    def _conclude(self, verdict: Verdict) -> None:
        assert self._state and self._epoch
        self._state.verdict = verdict
        self._enter(Phase.CONCLUDING, self._epoch.reports.conclude(verdict))

    def _save(self, opens_epoch: bool) -> None:
        self._saved_at = self._now or 0.0
        if self._durable and (checkpoint := self.checkpoint()):
            self._outbox.put(Save(checkpoint, opens_epoch))

    def _pause(self) -> None:
        if self.phase is not Phase.GATHERING:
            self._enter(Phase.GATHERING)
        for site in self._online():
            self._sites.connect(site)  # it owes its summary again
            self._outbox.send(site, self._closing)
        self.paused = True
        self._outbox.note("paused", "Paused. Other runs may use its sites meanwhile.")

    def _resume(self) -> None:
        self.paused = False
        self._outbox.note("resumed", "The pause is over.")
        for site in self._online():
            self._connect(site)

    # Hearing from sites.

    def _connect(self, site: str) -> None:
        self._sites.connect(site)
        if not self.paused:
            self._outbox.send(site, self._closing if site in self._sites.out else self._opening)

    def _disconnect(self, site: str, worker: str) -> None:
        asked = self._exchange is not None and site in self._exchange.awaited
        reading = self._sites.state(site) is READING and not self.paused
        self._sites.disconnect(site)
        self._outbox.note("left", f"{site} went offline.", site)
        if (asked or reading) and self._count_death(site, worker):
            reason = (
                f"its worker died {MAX_DEATHS} times at the same step. The step may be killing "
                "it, as by using all memory: see the site's log"
            )
            self._bar(site, reason, TersefedError(f"Site {site} cannot go on: {reason}."))

    def _hold(self, site: str, reason: str) -> None:
        if not reason:
            self._connect(site)
        elif site not in self._sites.out:
            self._sites.disconnect(site, reason)
            self._outbox.note("held", f"Waiting for {site} ({reason}).", site)

    def _count_death(self, site: str, worker: str) -> bool:
        state, updates = self._state, self.traffic.sites[site].updates
        exact = state is not None and state.plan.method.exact
        residual = (state.progress.best_residual if state and exact else None) or inf
        # An exact method spends a new epoch's first update on getting back to where it was.
        return self._sites.count_death(site, worker, updates, residual, enough=1 + exact)

    def _receive(self, site: str, message: Message, size: int, now: float) -> None:
        exchange, kind = self._exchange, message.kind
        codecs = self._state.plan.method.codecs if self._state else ()
        self.traffic.received(site, message, size, codecs)
        if site in self._sites.out or site in self._sites.holds:
            return
        try:
            if exchange and kind in _ANSWERS and exchange.expects(site, message):
                exchange.accept(site, message, now)
                self._sites.count_answer(site, in_epoch=self._epoch is not None)
            elif kind == Kind.OPEN:
                self._hear_summary(site, message)
            elif kind == Kind.ERROR:
                self._hear_error(site, message)
            elif exchange and exchange.expects(site, message):
                self._hear_lost(site, message)
            else:
                self._hear_late(site)
        except PacketError as error:
            self._refuse(site, str(error))

    def _hear_summary(self, site: str, message: Message) -> None:
        document = message.document()
        summary, card = Summary.from_document(document), Card.parse(document.fields.get("card"))
        # Even if a full disk lost a checkpoint, no epoch's number is used twice.
        self._epochs = max(self._epochs, min(message.epoch, self._epochs + MAX_EPOCH_JUMP))
        if summary.rows < 1:
            reason = "a site needs at least one row to have any weight."
            return self._bar(site, reason, InputError(f"{site}: {reason}"))
        try:
            self.job.task.check_summary(summary)
        except ValueError as error:
            raise PacketError(f"its summary is malformed ({brief(error)})") from None
        unsettles = self._file_card(site, card)
        if site in self._sites.out:
            return None
        if site in self._sites.away:
            self._outbox.note("joined", f"{site} joined.", site)
        if changed := self._sites.summarise(site, summary):
            text = f"The data at {site} changed, or its task did. The sites agree again."
            self._outbox.note("members", text, site)
        member = self._is_member(site)
        welcome = self.phase in (Phase.AGREEING, Phase.SOLVING) and not self._sites.is_flapping(
            site
        )
        if member and not (changed or unsettles):
            self._sites.take_back(site)
            if self._epoch:
                self._epoch.log.resume(site, message.epoch, message.round)
            self._ask(site)
        elif member or welcome:
            self._enter(Phase.GATHERING)
        return None

    def _file_card(self, site: str, card: Card) -> bool:
        """Returns whether the members have to agree again because of it."""
        before, sites = self._cards.file(site, card), self._sites
        if not card.consents or self.job.privacy.secure_aggregation is True:
            sites.need_two()
        sites.bind(site, card.vouchers.keys() & sites.names)
        self._part_partners()
        if before and self._exchange:
            self._exchange.lose_key(site)
        plan = self._state.plan if self._state and self._epoch else None
        if plan is None:
            return before is not None
        if not (card.key if plan.masked else card.consents):
            return True
        return before is not None and bool(before.vouchers or card.vouchers)

    def _part_partners(self) -> None:
        """Leaves out each site that has a partner which no sum of this run can hold."""
        sites = self._sites
        for site, reason in self._cards.without_partners(sites.names, sites.out):
            self._bar(site, reason, InputError(f"Site {site} cannot take part: {reason}."))

    def _hear_late(self, site: str) -> None:
        if self._sites.state(site) is LATE:
            self._outbox.note("late", f"{site} answered too late to count.", site)
            self._outbox.send(site, self._opening)

    def _hear_lost(self, site: str, message: Message) -> None:
        if self._sites.count_repeat(site) or self._epoch is None:
            raise PacketError("it loses its place again and again")
        if message.action == Lost.MEMORY:
            self._outbox.note("restarted", f"{site} lost its memory. A new epoch begins.", site)
            self._enter(Phase.GATHERING)
        else:
            self._epoch.log.forget(site)
            self._ask(site)

    def _hear_error(self, site: str, message: Message) -> None:
        text = printable(str(message.document().fields.get("text", ""))[:2000])
        in_opening = not (message.epoch or message.round)
        in_epoch = self._epoch is not None and message.epoch == self._epoch.log.epoch
        asked = self._exchange is not None and self._exchange.expects(site, message)
        if not (in_opening or in_epoch or asked):
            self._hear_late(site)
        elif message.action == Error.OWN_FAULT:
            raise OwnFaultError(f"{text} It showed at {site}.")
        elif message.action == Error.STANDS_ASIDE:
            self._exclude(site, text[:500] or "it stands aside", stands_aside=True)
        elif message.action == Error.BAD_INPUT:
            self._bar(site, text, InputError(f"Site {site}: {text}"))
        else:
            # A failed BEGIN or catch-up is followed by LOST, which asks again.
            self._fault(site, "error", text, retry=in_opening or asked)

    def _refuse(self, site: str, reason: str) -> None:
        self._fault(site, "rejected", f"Its reply was refused, as {reason}.", retry=True)

    def _fault(self, site: str, kind: str, text: str, retry: bool) -> None:
        sites = self._sites
        self._outbox.note(kind, f"{site}: {text}", site)
        if sites.count_error(site):
            reason = f"failed {MAX_ERRORS} times in a row. {text}"
            self._bar(site, f"it {reason}", TersefedError(f"Site {site} {reason}"))
        elif site not in sites.away:
            if retry:
                self._ask(site)
        elif sites.is_online(site) and (retry or sites.state(site) is LATE):
            self._outbox.send(site, self._opening)

    def _bar(self, site: str, reason: str, if_needed: TersefedError) -> None:
        if site not in self._sites.out:
            if not self._sites.spare:
                raise if_needed
            self._exclude(site, reason)

    def _exclude(self, site: str, reason: str, stands_aside: bool = False) -> None:
        if self._sites.is_online(site) and not self.paused:
            self._outbox.send(site, self._closing)
        self._sites.exclude(site, reason, stands_aside)
        self._outbox.note("members", f"{site} is left out: {reason.rstrip('.')}.", site)
        if self._sites.spare < 0:
            raise InputError(f"Too few sites are left to go on. {site}: {reason}")
        if self._is_member(site):
            self._enter(Phase.GATHERING)
        self._part_partners()

    def _is_member(self, site: str) -> bool:
        return self._exchange is not None and site in self._exchange.request.members

    def _ask(self, site: str) -> None:
        """Sends the open request, again if need be."""
        if self._exchange and site in self._exchange.awaited and site not in self._sites.away:
            for parcel in self._exchange.collector.parcels(site):
                self._outbox.send(site, parcel)
            if self._exchange.hurried:
                self._outbox.send(site, self._hurrying)

    # Ending.

    def _diagnose(self, error: Exception) -> str:
        if isinstance(error, OwnFaultError) or not isinstance(error, TersefedError):
            log.error("Run %s failed.", self._outbox.run, exc_info=error)
        if isinstance(error, TersefedError):
            return str(error)
        if is_own_fault(error):
            return str(OwnFaultError.at_coordinator(error))
        return f"{type(error).__name__} at the coordinator: {error}"

    def _cut_short(self, status: str, message: str, bad_input: bool = False) -> None:
        if self._state:
            self._state.findings = self._state.chosen_findings or Findings()
        self._end(status, message, bad_input)

    def _end(self, status: str, message: str, bad_input: bool = False) -> None:
        try:
            model = self._state.export() if self._state else None
        except Exception as error:
            status, message, model, self._state = "failed", self._diagnose(error), None, None
        self._enter(Phase.ENDED)
        for site in () if self.paused else self._online():
            self._outbox.send(site, self._closing)
        self._outbox.note("ended", f"{status}: {message}")
        self.outcome = Outcome(self._record(status, printable(message), bad_input), model)

    def _record(self, status: str, message: str, bad_input: bool = False) -> Record:
        job, reasons = self.job.as_dict(), self._sites.reasons()
        return make_record(status, message, job, self.traffic, self._state, reasons, bad_input)
