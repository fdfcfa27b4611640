"""The state machine of one run: events and the time in, instructions out.

`Run` takes the steps that deadlines.py decides on, and runs each phase's script. stage.py has the
phases, and liaison.py all that is said to a site or heard from one.

A paused run stays in GATHERING and asks for no summaries, so that other runs can use its sites.
"""

import logging
from collections.abc import Callable, Iterable, Set
from typing import Any

import numpy as np

from tersefed_core.coordinator.cards import Cards
from tersefed_core.coordinator.checkpoint import Checkpoint, Verdict
from tersefed_core.coordinator.deadlines import (
    FAIL,
    GO_ON,
    HURRY,
    LEAVE_OUT,
    REGROUP,
    WAIT,
    Decision,
    decide,
    explain,
)
from tersefed_core.coordinator.epoch import Epoch
from tersefed_core.coordinator.exchange import Exchange
from tersefed_core.coordinator.footprint import Claim, NoRoomError
from tersefed_core.coordinator.instructions import Instruction, Outbox, Save
from tersefed_core.coordinator.liaison import Liaison
from tersefed_core.coordinator.membership import ASIDE, Membership
from tersefed_core.coordinator.plan import Plan, check_job
from tersefed_core.coordinator.record import Outcome, Record, make_record
from tersefed_core.coordinator.requests import Replies, Requests
from tersefed_core.coordinator.setup import Agreed, Misfit, Setup
from tersefed_core.coordinator.stage import Phase, Stage
from tersefed_core.coordinator.sums import Sums
from tersefed_core.coordinator.traffic import Traffic
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, TersefedError, listing, printable
from tersefed_core.faults import OwnFaultError, is_own_fault
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Message, Pack, size_limit
from tersefed_core.protocol.opening import opening
from tersefed_core.tasks.agreement import Findings

log = logging.getLogger("tersefed.run")

SAVE_SECONDS = 2.0
"""The time between two checkpoints within an epoch."""
_SAVED_A_SECOND = 2_500_000
"""Parameters. A larger model is saved less often, or saving would take much of each round."""
_LONGEST_PAUSE = 20.0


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
        self._sums = Sums(Cards(self._outbox), self._sites, self._outbox)
        self._setup = Setup(job, init, self._outbox, self._sums, claim)
        self._stage = Stage(saved.state, saved.epoch) if saved else Stage()
        had_init = had_init or bool(init)
        told = opening(job.as_asked(), self._sites.names, uid, submitter, alone, had_init)
        self._liaison = Liaison(job, Document(told), self._stage, self._sums)

        self.outcome: Outcome | None = None
        self.wake_at: float | None = None
        """When to call `tick`, if nothing happens before."""
        self._now: float | None = None
        self._saved_at = 0.0
        if saved:
            self._sites.restore(saved.state.plan.summaries, saved.left_out, saved.aside)
            text = f"Resumed from the checkpoint of round {self.traffic.rounds}."
            self._outbox.note("resumed", text)

    # What a driver tells it.

    def connect(self, site: str, now: float) -> None:
        self._handle(now, self._liaison.connect, site)

    def disconnect(self, site: str, now: float, worker: str = "") -> None:
        """`worker` names the process that was at the other end."""
        self._handle(now, self._liaison.disconnect, site, worker)

    def hold(self, site: str, reason: str, now: float) -> None:
        """The site is held back, as by its owner, and counts as offline. No `reason` ends that."""
        if reason != self._sites.holds.get(site, ""):
            self._handle(now, self._liaison.hold, site, reason)

    def receive(self, site: str, message: Message, size: int, now: float) -> None:
        self._handle(now, self._liaison.receive, site, message, size, now)

    def refuse(self, site: str, reason: str, now: float) -> None:
        """The transport could not make a message of what the site sent."""
        self._handle(now, self._liaison.refuse, site, reason)

    def expel(self, site: str, reason: str, now: float) -> None:
        """The site will never come back. `reason` is like "it was revoked"."""
        error = TersefedError(f"The run needs {site}, but {reason}.")
        self._handle(now, self._liaison.bar, site, reason, error)

    def excuse(self, site: str, reason: str, now: float) -> None:
        """The site is not coming, and no longer counts towards a quorum of all."""
        if site not in self._sites.out:
            self._handle(now, self._liaison.exclude, site, reason, True)

    def pause(self, now: float) -> None:
        """Lets go of the sites. `sites.max_wait` still counts for those that are offline."""
        self._handle(now, self._liaison.pause)

    def resume(self, now: float) -> None:
        self._handle(now, self._liaison.resume)

    def note(self, text: str) -> None:
        """Adds a sentence to the record's notes."""
        if self._stage.state:
            self._stage.state.method.note(text)

    def stop(self, now: float) -> None:
        kept = " The best model so far is kept." if self._stage.state else ""
        self._handle(now, self._cut_short, "stopped", f"An operator stopped the run.{kept}")

    def tick(self, now: float) -> None:
        self._handle(now, lambda: None)

    # What a driver asks of it.

    def drain(self) -> list[Instruction]:
        return self._outbox.drain()

    @property
    def phase(self) -> Phase:
        return self._stage.phase

    @property
    def paused(self) -> bool:
        return self._stage.paused

    @property
    def size_limit(self) -> int:
        return size_limit(self._setup.model_size)

    @property
    def held(self) -> Set[str]:
        return self._sites.holds.keys()

    def uses(self, site: str) -> bool:
        """Whether one of its sites is not free for other runs."""
        return not (self.paused or site in self._sites.out or site in self._sites.holds)

    def is_stuck(self, absent: Set[str]) -> bool:
        """Whether it waits for some of the `absent` sites, and has no quorum without them."""
        short = len(absent - self._sites.out) > self._sites.spare
        return short and (self.paused or not absent.isdisjoint(self._decide(self._now or 0).sites))

    def model(self) -> Document | None:
        """What a stop would export now."""
        return self._stage.state.export(with_findings=False) if self._stage.state else None

    def checkpoint(self) -> Document | None:
        if (state := self._stage.state) is None:
            return None
        reasons, aside = self._sites.reasons(), sorted(self._sites.having(ASIDE))
        return Checkpoint(self._stage.epochs, state, self.traffic, reasons, aside).to_document()

    def record(self, now: float) -> Record:
        if self.outcome:
            return self.outcome.record
        if self.paused:
            offline = self._sites.away - self._sites.out - set(self._sites.online())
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
                self.wake_at = None
                self._liaison.pause()
        except Exception as error:  # even a plug-in's fault ends its run, and not the coordinator
            self._cut_short("failed", self._diagnose(error), isinstance(error, InputError))

    def _advance(self, now: float) -> None:
        """Takes every step that can be taken now."""
        while not self.outcome:
            decision = self._decide(now)
            self._stage.clocks, self.wake_at = decision.clocks, decision.wake_at
            step = decision.step
            if step is WAIT or (step is FAIL and self.paused and self._has_quorum_online()):
                return
            if step is GO_ON:
                self._go_on(now)
            elif step is HURRY:
                self._liaison.hurry(now)
            elif step is LEAVE_OUT:
                self._liaison.leave_out(decision.sites)
            elif step is REGROUP:
                self._stage.regroup()
            else:
                self._cut_short(*self._explain(decision, now))

    def _has_quorum_online(self) -> bool:
        return len(self._sites.online()) >= self._sites.quorum

    def _decide(self, now: float) -> Decision:
        return decide(self.job.sites, self._sites, self._stage.exchange, self._stage.clocks, now)

    def _explain(self, decision: Decision, now: float) -> tuple[str, str]:
        return explain(decision, self.job.sites, self._sites, self._stage.exchange, now)

    def _go_on(self, now: float) -> None:
        exchange = self._stage.exchange
        if exchange is None:
            self._agree()
        elif exchange.next_turn(self._sites, now):
            for site in exchange.awaited:
                self._liaison.ask(site)
            self.traffic.rounds += bool(exchange.request.turn_size)
        else:
            self._resume_script(exchange.close(self._sites.away))
            state = self._stage.state
            if state and self._stage.epoch and now - self._saved_at >= _pause(state.plan):
                self._save(opens_epoch=False)

    def _start(self, phase: Phase, script: Requests[Any]) -> None:
        self._stage.enter(phase, script)
        self._resume_script(None)

    def _resume_script(self, replies: Replies | None) -> None:
        """Opens the script's next request, or takes its result into the next phase."""
        assert self._stage.script
        self._stage.exchange = None
        try:
            request = self._stage.script.send(replies)  # type: ignore[arg-type]  # None starts it
        except StopIteration as done:
            result = done.value
        else:
            self._stage.exchange = Exchange(request, self.job.seed)
            return
        if isinstance(result, Misfit):
            self._stage.regroup()
            self._liaison.exclude(result.site, result.reason)
        elif isinstance(result, Agreed):
            self._open_epoch(result)
        elif self._stage.phase is Phase.SOLVING:
            self._conclude(result)
        else:
            self._end(result.status, result.message)

    def _agree(self) -> None:
        state, sites = self._stage.state, self._sites
        # A method that tolerates absence keeps its absent members, unless they must be asked.
        for kept in (state.plan.summaries if state and state.plan.tolerates_absence else (), ()):
            self._start(
                Phase.AGREEING, self._setup.agree(sites.choose(kept), state, sites.spare > 0)
            )
            asking = self._stage.exchange if self._stage.phase is Phase.AGREEING else None
            if asking is None or sites.away.isdisjoint(asking.request.members):
                return
            self._stage.regroup()

    def _open_epoch(self, agreed: Agreed) -> None:
        stage = self._stage
        stage.state, stage.epochs = agreed.state, stage.epochs + 1
        self._save(opens_epoch=True)
        stage.epoch = Epoch(stage.epochs, self.job, agreed.state, self._outbox, self._sums)
        if agreed.state.verdict:
            self._conclude(agreed.state.verdict)
        else:
            self._start(Phase.SOLVING, stage.epoch.solve(agreed.first_point))

    def _conclude(self, verdict: Verdict) -> None:
        assert self._stage.state and self._stage.epoch
        self._stage.state.verdict = verdict
        self._start(Phase.CONCLUDING, self._stage.epoch.reports.conclude(verdict))

    def _save(self, opens_epoch: bool) -> None:
        self._saved_at = self._now or 0.0
        if self._durable and (checkpoint := self.checkpoint()):
            self._outbox.put(Save(checkpoint, opens_epoch))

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
        if self._stage.state:
            self._stage.state.findings = self._stage.state.chosen_findings or Findings()
        self._end(status, message, bad_input)

    def _end(self, status: str, message: str, bad_input: bool = False) -> None:
        try:
            model = self._stage.state.export() if self._stage.state else None
        except Exception as error:
            status, message, model, self._stage.state = "failed", self._diagnose(error), None, None
        self._stage.enter(Phase.ENDED)
        self.wake_at = None
        self._liaison.close()
        self._outbox.note("ended", f"{status}: {message}")
        self.outcome = Outcome(self._record(status, printable(message), bad_input), model)

    def _record(self, status: str, message: str, bad_input: bool = False) -> Record:
        job, reasons, state = self.job.as_dict(), self._sites.reasons(), self._stage.state
        return make_record(status, message, job, self.traffic, state, reasons, bad_input)


def _pause(plan: Plan) -> float:
    """The seconds from one checkpoint until the next is due."""
    if plan.saves_every_round:
        return 0.0
    return max(SAVE_SECONDS, min(plan.problem.layout.size / _SAVED_A_SECOND, _LONGEST_PAUSE))
