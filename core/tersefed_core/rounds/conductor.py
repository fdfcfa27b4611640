"""Takes a run from epoch to epoch.

It gathers the members, agrees on their problem and opens an epoch. Whenever the members change, or
a sum that it holds goes stale, it gathers again and opens the next one from the saved state.
"""

import json
import logging
from dataclasses import replace

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import TersefedError, listing
from tersefed_core.job import Job
from tersefed_core.methods.ends import Lead
from tersefed_core.rounds.course import Checkpoint, Course
from tersefed_core.rounds.epoch import Epoch
from tersefed_core.rounds.feed import Feed
from tersefed_core.rounds.messages import Open
from tersefed_core.rounds.outbox import Outbox
from tersefed_core.rounds.outputs import Measured, Save
from tersefed_core.rounds.patience import Patience
from tersefed_core.rounds.plan import MALFORMED, Plan, make_plan
from tersefed_core.rounds.roster import MAX_REPEATS, Roster
from tersefed_core.rounds.script import Verdict, conclude, conduct
from tersefed_core.tasks.agreement import Findings, Summary

log = logging.getLogger("tersefed.run")

SAVE_SECONDS = 2.0
MAX_METRICS_BYTES = 1 << 16
"""Of the pooled metrics as JSON. Every list of runs holds them."""


class Conductor:
    def __init__(
        self, job: Job, roster: Roster, outbox: Outbox, init: Document | None, durable: bool
    ) -> None:
        self._durable = durable
        self._job, self._roster, self._outbox, self._init = job, roster, outbox, init
        self.patience = Patience(job.sites)
        self.course: Course | None = None
        self.epoch: Epoch | None = None
        self.epochs = 0
        self.model_size = 0
        self.first_points: dict[str, Vector] = {}
        """Fetched from a site, by fingerprint."""
        self._saved_at = 0.0

    def advance(self, now: float) -> Verdict | None:
        """Takes every step that can be taken now. Returns the verdict when the run is over."""
        while self.epoch or self._gather(now):
            epoch = self.epoch
            assert epoch
            if epoch.awaited and self._is_routine(epoch):
                self.patience.reset()
                break
            if (epoch.awaited or not epoch.invited) and self._has_stand_ins(epoch):
                self.regroup()
                continue
            if not epoch.invited:
                if epoch.plan.tolerates_absence and self._cannot_invite(epoch, now):
                    break
                epoch.invite()
            if epoch.awaited:
                if not self._go_on_without(epoch, now):
                    break
                continue
            self.patience.reset()
            if epoch.answers:
                self.patience.pace = max(epoch.answers.values())
            if not epoch.next_turn(now) and (verdict := self._close_request(epoch, now)):
                return verdict
        return None

    def regroup(self) -> None:
        self.epoch = None
        self.patience.reset()

    def waiting_for(self) -> list[str]:
        """The sites that hold the run up, each with what it is doing."""
        roster = self._roster
        if self.epoch and self.epoch.invited:
            awaited = set(self.epoch.awaited)
            short = self.epoch.standing() + len(awaited) < roster.quorum
        else:
            awaited = set(roster.expected())
            short = roster.present < roster.quorum or bool(self.epoch)
        absent = {site for site in roster.away if short and not roster.seats[site].barred}
        return roster.describe(awaited | absent)

    def checkpoint(self) -> Document | None:
        if self.course is None:
            return None
        roster, ledger = self._roster, self._outbox.ledger
        saved = Checkpoint(self.epochs, self.course, ledger, roster.left_out(), [*roster.skipped])
        return saved.to_document()

    # Waiting.

    def _is_routine(self, epoch: Epoch) -> bool:
        """Whether all are at hand and the quorum has yet to answer, which is the usual wait."""
        roster, members = self._roster, len(epoch.plan.summaries)
        return not roster.away and members - len(epoch.awaited) < roster.quorum <= members

    def _short_of_quorum(self, count: int, now: float) -> bool:
        roster = self._roster
        if count >= roster.quorum:
            return False
        if roster.present >= roster.quorum:
            self.patience.reset()  # they are only working
        elif self.patience.exhausted(now) and roster.coming < roster.quorum:
            raise self._waited_in_vain()
        return True

    def _cannot_invite(self, epoch: Epoch, now: float) -> bool:
        if self._short_of_quorum(epoch.standing(), now):
            return True
        if (lacking := epoch.lacks_trainers()) and self.patience.exhausted(now):
            raise self._waited_in_vain()
        return lacking

    def _waited_in_vain(self) -> TersefedError:
        return TersefedError(
            f"The run waited {self._job.sites.max_wait:g} s for {listing(self.waiting_for())}. "
            "Start their workers, or set sites.quorum to go on without them."
        )

    def _go_on_without(self, epoch: Epoch, now: float) -> bool:
        """Stops waiting for the awaited sites, if the job allows it by now."""
        if self._short_of_quorum(epoch.standing(), now):
            return False
        if not self.patience.overdue(now, epoch.is_early()):
            return False
        self._leave_out(list(epoch.awaited), strike=not epoch.tolerates_absence)
        if epoch.tolerates_absence:
            epoch.give_up()
        else:
            self.regroup()
        return True

    def _has_stand_ins(self, epoch: Epoch) -> bool:
        """Whether only sites that were kept out can make up the quorum."""
        roster, members = self._roster, epoch.plan.summaries
        at_hand = len(members) - sum(site in members for site in roster.away)
        return at_hand < roster.quorum <= roster.present

    def _leave_out(self, sites: list[str], strike: bool) -> None:
        self._outbox.note("late", f"Going on without {listing(self._roster.describe(sites))}.")
        self._roster.leave_out(sites, strike)
        self.patience.reset()

    # Opening an epoch.

    def _gather(self, now: float) -> bool:
        roster, course = self._roster, self.course
        if self._short_of_quorum(roster.present, now):
            return False
        if missing := roster.expected():
            if not self.patience.overdue(now):
                return False
            self._leave_out(missing, strike=False)
        self.patience.reset()
        kept = course.plan.summaries if course and course.plan.tolerates_absence else ()
        members = roster.choose_members(kept)
        plan = self._plan_for(members)
        if plan is None:
            return self._gather(now)
        self.model_size = plan.problem.layout.size
        measured = course and course.plan is plan and course.progress.reference is not None
        first_point = None
        if not (course or self._init) or (plan.method.exact and not measured):
            first_point = self._first_point(plan)
            if first_point is None:
                return False
        if course is None or course.plan is not plan:
            course = self.course = self._course_for(plan, first_point)
            why = f", as {plan.reason}" if plan.reason else ""
            text = f"The sites agree: {listing(members)}. Method: {plan.method.settings.name}{why}."
            self._outbox.note("agreed", text)
        self._open_epoch(course, first_point, now)
        return True

    def _plan_for(self, members: dict[str, Summary]) -> Plan | None:
        """None if it has barred a newcomer that does not fit the run under way."""
        course = self.course
        newcomers = course.newcomers(members) if course else []
        if course and not newcomers and len(members) == len(course.plan.summaries):
            return course.plan
        try:
            return make_plan(self._job, members)
        except TersefedError:
            if self._roster.spare and len(newcomers) < len(members):
                for site in newcomers:
                    others = set(newcomers) - {site}
                    try:
                        make_plan(self._job, {s: members[s] for s in members if s not in others})
                    except TersefedError as error:
                        self._roster.bar(site, str(error))
                        self._outbox.note("members", f"{site} is left out: {error}", site)
                        return None
            raise

    def _first_point(self, plan: Plan) -> Vector | None:
        """None while it is being fetched from the first site by name."""
        if plan.agreement.first_point is not None:
            return plan.agreement.first_point
        layout = plan.problem.layout
        site, summary = next(iter(plan.summaries.items()))
        if (point := self.first_points.get(summary.first_point)) is not None:
            if (point.shape, point.dtype.name) != ((layout.size,), layout.dtype):
                raise TersefedError(f"The first point from {site} does not fit its own layout.")
            return point
        if summary.first_point == fingerprint(layout.zeros()):
            return layout.zeros()
        seat = self._roster.seats[site]
        seat.repeats += 1
        if seat.repeats > MAX_REPEATS:
            raise TersefedError(f"{site} does not send its first point. Check its worker.")
        self._roster.away.add(site)
        self._outbox.open(site, Open.WITH_FIRST_POINT)
        return None

    def _course_for(self, plan: Plan, first_point: Vector | None) -> Course:
        if self.course:
            return self.course.carried_to(plan)
        if self._init:
            adopted = plan.problem.layout.project(plan.agreement.adopt(self._init))
            return Course.starting(plan, adopted)
        assert first_point is not None
        return Course.starting(plan, first_point)

    def _open_epoch(self, course: Course, first_point: Vector | None, now: float) -> None:
        self.epochs += 1
        self.first_points, self._init = {}, None
        self._save(now, opens_epoch=True)
        plan, state, outbox = course.plan, course.state, self._outbox
        lead = Lead(
            plan.problem,
            state,
            course.progress,
            {"point": state.point},
            plan.sample,
            plan.tolerance,
            plan.rounds,
            plan.method.codecs,
            (self._job.seed, self.epochs, 0, ""),
        )
        if course.verdict:
            script = conclude(plan, lead, course.verdict)
        else:
            # A method measures the reference by itself if it starts at the first point.
            elsewhere = first_point is not None and not np.array_equal(first_point, state.point)
            probe = first_point if elsewhere and plan.method.exact else None
            script = conduct(plan, lead, outbox.ledger, probe, self._job.report.every)
        feed = Feed(outbox.run, self.epochs, plan, lead.replica, outbox.pack)
        self.epoch = Epoch(plan, lead, script, feed, self._roster, outbox)
        course.verdict = self.epoch.call.verdict

    # Closing a request.

    def _close_request(self, epoch: Epoch, now: float) -> Verdict | None:
        course, call, replies = self.course, epoch.call, epoch.close()
        assert course
        if call.point is not None:
            course.findings = _judge(epoch.plan, call.point, replies.reports)
            round = self._outbox.ledger.rounds if call.round is None else call.round
            self._outbox.put(Measured(round, course.findings.metrics))
        if call.verdict:
            return call.verdict
        epoch.proceed(replies)
        course.verdict = epoch.call.verdict
        if now - self._saved_at >= SAVE_SECONDS:
            self._save(now, opens_epoch=False)
        return None

    def _save(self, now: float, opens_epoch: bool) -> None:
        self._saved_at = now
        if self._durable and (checkpoint := self.checkpoint()):
            self._outbox.put(Save(checkpoint, opens_epoch))


def _judge(plan: Plan, point: Vector, reports: dict[str, Document]) -> Findings:
    try:
        findings = plan.agreement.conclude(point, reports) if reports else Findings()
    except MALFORMED:
        log.exception("The sites' reports could not be used.")
        return Findings(notes=["There are no metrics, as the sites' reports were malformed."])
    if len(json.dumps(findings.metrics)) > MAX_METRICS_BYTES:
        return Findings(notes=["There are no metrics, as the sites reported too many."])
    if silent := [site for site in plan.summaries if site not in reports]:
        note = f"The metrics leave out {listing(silent)}, which sent no report."
        return replace(findings, notes=[note, *findings.notes])
    return findings
