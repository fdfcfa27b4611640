"""The set-up's script: from the members' summaries to the state that an epoch starts from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count

from tersefed_core.aggregation.fields import PerSite, Query
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Vector
from tersefed_core.codecs.parts.floats import all_finite
from tersefed_core.coordinator.checkpoint import RunState
from tersefed_core.coordinator.exchange import Replies, Request, Requests
from tersefed_core.coordinator.footprint import Claim
from tersefed_core.coordinator.instructions import Outbox
from tersefed_core.coordinator.plan import Plan, make_plan
from tersefed_core.coordinator.queries import converse
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import TersefedError, listing
from tersefed_core.faults import OwnFaultError
from tersefed_core.job import Job
from tersefed_core.protocol.messages import FIRST_POINT, Kind, Message, payloads_of_query
from tersefed_core.tasks.agreement import Summary

Members = Mapping[str, Summary]
_Put = Callable[[list[str], Query], Requests[Replies]]


@dataclass(frozen=True)
class Agreed:
    """The set-up's result."""

    state: RunState
    first_point: Vector | None
    """The task's, if the reference residual has yet to be taken there."""


@dataclass(frozen=True)
class Misfit:
    """The set-up's result when a newcomer does not fit the run under way."""

    site: str
    reason: str


class Setup:
    """Agrees with each set of members that a run has."""

    def __init__(self, job: Job, init: Document | None, outbox: Outbox, claim: Claim) -> None:
        self._job, self._init, self._outbox, self._claim = job, init, outbox, claim
        self._numbers = count(1)
        self.model_size = 0
        """The latest plan's parameters. They bound what a site may send, even a first point."""

    def agree(
        self, members: Members, state: RunState | None, may_bar: bool
    ) -> Requests[Agreed | Misfit]:
        """Asks nothing and returns `state` itself if that is already these members'."""
        put = partial(self._put, members)
        newcomers = state.newcomers(members) if state else []
        if state and not newcomers and len(members) == len(state.plan.summaries):
            plan = state.plan
            self._claim(plan)
        else:
            try:
                plan = yield from self._plan(members, put)
            except OwnFaultError:
                raise
            except TersefedError:
                suspects = newcomers if may_bar and len(newcomers) < len(members) else []
                if misfit := (yield from self._find_misfit(members, suspects, put)):
                    return misfit
                raise
        self.model_size = plan.problem.layout.size
        changed, notes = (state.changed(members), state.method.notes) if state else ([], [])
        if changed and self._job.task.starts_again:
            state = None
        measured = state and state.plan is plan and state.progress.reference is not None
        first_point = None
        if not (state or self._init) or (plan.method.exact and not measured):
            first_point = yield from _first_point(plan, put)
        if state is None or state.plan is not plan:
            state = state.carried_to(plan) if state else self._first_state(plan, first_point, notes)
            why = f", as {plan.reason}" if plan.reason else ""
            text = f"The sites agree: {listing(members)}. Method: {plan.method.settings.name}{why}."
            self._outbox.note("agreed", text)
        if changed:
            state.method.notes.append(self._tell_of_change(changed))
        if not self._job.task.starts_again:
            self._init = None  # as large as the model
        return Agreed(state, first_point if plan.method.exact else None)

    def _plan(self, members: Members, put: _Put) -> Requests[Plan]:
        agree = partial(self._job.task.agree, members, self._job.method.name)
        agreement = yield from converse(agree, partial(put, list(members)))
        plan = make_plan(self._job, members, agreement)
        self._claim(plan)
        return plan

    def _find_misfit(
        self, members: Members, newcomers: list[str], put: _Put
    ) -> Requests[Misfit | None]:
        """Tries the old members with one newcomer at a time."""
        for site in newcomers:
            trial = {
                name: own for name, own in members.items() if name == site or name not in newcomers
            }
            try:
                yield from self._plan(trial, put)
            except TersefedError as error:
                return Misfit(site, str(error))
        return None

    def _tell_of_change(self, sites: list[str]) -> str:
        text = f"The data at {listing(sites)} changed after round {self._outbox.traffic.rounds}. "
        if self._job.task.starts_again:
            text += "The run started again, with its whole budget, and only the new rows count."
        else:
            text += "The run went on, so the model has learned from both the old and the new."
        self._outbox.note("members", text)
        return text

    def _first_state(self, plan: Plan, first_point: Vector | None, notes: list[str]) -> RunState:
        if self._init:
            first_point = plan.problem.layout.project(plan.agreement.adopt(self._init))
        assert first_point is not None
        state, traffic = RunState.starting(plan, first_point), self._outbox.traffic
        state.method.notes, state.first_round = list(notes), traffic.rounds
        for own in traffic.sites.values():
            own.updates = 0  # none of them is in this model
        return state

    def _put(self, members: Members, sites: list[str], query: Query) -> Requests[Replies]:
        number, payloads = next(self._numbers), payloads_of_query(query.topic, query.given)
        parcel = self._outbox.pack(Message(Kind.QUERY, self._outbox.run, 0, number, 0, payloads))
        layout = ReplyLayout.of_query(query.fields)
        return (yield Request(Kind.QUERY, 0, number, layout, lambda _: [parcel], members, sites))


def _first_point(plan: Plan, put: _Put) -> Requests[Vector]:
    """The agreement's, or else that of the first site by name."""
    if plan.agreement.first_point is not None:
        return plan.agreement.first_point
    layout = plan.problem.layout
    site, summary = next(iter(plan.summaries.items()))
    if summary.first_point == fingerprint(layout.zeros()):
        return layout.zeros()

    def parse(document: Document) -> Vector:
        point = document.arrays.get("point")
        if point is None or fingerprint(point) != summary.first_point:
            raise ValueError(f"{site} does not send its first point, as it announced it")
        if (point.shape, point.dtype.name) != ((layout.size,), layout.dtype):
            raise ValueError("its first point does not fit its own layout")
        if not all_finite(point):
            raise ValueError("its first point is not finite")
        return point

    replies = yield from put([site], Query(FIRST_POINT, {"first": PerSite(parse)}))
    point: Vector = replies.totals["first"][site]
    return point
