"""The set-up's script: from the members' summaries to the state that an epoch starts from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import count

import numpy as np

from tersefed_core.aggregation.fields import PerSite, Query, Sum
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Vector
from tersefed_core.codecs.parts.floats import all_finite
from tersefed_core.coordinator.checkpoint import RunState
from tersefed_core.coordinator.consent import why_unmasked
from tersefed_core.coordinator.footprint import Claim
from tersefed_core.coordinator.instructions import Outbox
from tersefed_core.coordinator.plan import Plan, make_plan
from tersefed_core.coordinator.queries import converse
from tersefed_core.coordinator.requests import Masking, Replies, Request, Requests
from tersefed_core.coordinator.sums import Sums
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import InputError, TersefedError, listing
from tersefed_core.faults import OwnFaultError
from tersefed_core.job import Job
from tersefed_core.masking.keyring import SEALED_BYTES
from tersefed_core.protocol.keys import pieces
from tersefed_core.protocol.messages import (
    DEAL,
    FIRST_POINT,
    SEALED,
    Kind,
    Message,
    Parcel,
    payloads_of_query,
)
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
    """A script's result when the run can go on only without one of its sites."""

    site: str
    reason: str


class _NeedsSum(TersefedError):
    """Ends a trial of some of the members."""


class Setup:
    """Agrees with each set of members that a run has."""

    def __init__(
        self, job: Job, init: Document | None, outbox: Outbox, sums: Sums, claim: Claim
    ) -> None:
        self._job, self._init, self._outbox, self._claim = job, init, outbox, claim
        self._sums, self._cards = sums, sums.cards
        self._numbers = count(1)
        self._dealt: tuple[bytes, dict[str, bytes]] = b"", {}
        self.model_size = 0
        """The latest plan's parameters. They bound what a site may send, even a first point."""

    def agree(
        self, members: Members, state: RunState | None, may_bar: bool
    ) -> Requests[Agreed | Misfit]:
        """Asks nothing and returns `state` itself if that is already these members'."""
        newcomers = state.newcomers(members) if state else []
        was_masked = state is not None and state.plan.masked
        unmasked = partial(why_unmasked, self._job, members, self._cards, was_masked)
        put = partial(self._put, members, not unmasked())
        same = state and not newcomers and len(members) == len(state.plan.summaries)
        if state and same and was_masked != bool(unmasked(state.plan.method)):
            plan = state.plan
            self._claim(plan)
        else:
            try:
                plan = yield from self._plan(members, put, unmasked)
            except OwnFaultError:
                raise
            except TersefedError as error:
                if may_bar and 0 < len(newcomers) < len(members):
                    return (yield from self._find_misfit(members, newcomers, put, error))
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

    def _plan(self, members: Members, put: _Put, unmasked: Callable[..., str]) -> Requests[Plan]:
        agree = partial(self._job.task.agree, members, self._job.method.name)
        agreement = yield from converse(agree, partial(put, list(members)))
        plan = make_plan(self._job, members, agreement, unmasked())
        if (reason := unmasked(plan.method)) != plan.unmasked:
            plan = make_plan(self._job, members, agreement, reason)
        self._claim(plan)
        return plan

    def _find_misfit(
        self, members: Members, newcomers: list[str], put: _Put, error: TersefedError
    ) -> Requests[Misfit]:
        """Tries the old members with one newcomer at a time, as far as that takes no sum.

        Such a sum, less that of the old members, would be the newcomer's own.
        """

        def put_by_name(sites: list[str], query: Query) -> Requests[Replies]:
            if any(isinstance(own, Sum) for own in query.fields.values()):
                raise _NeedsSum
            return put(sites, query)

        undecided = []
        for site in newcomers:
            trial = {
                name: own for name, own in members.items() if name == site or name not in newcomers
            }
            try:
                unmasked = partial(why_unmasked, self._job, trial, self._cards, False)
                yield from self._plan(trial, put_by_name, unmasked)
            except _NeedsSum:
                undecided.append(site)
            except TersefedError as own:
                return Misfit(site, str(own))
        if not undecided:
            raise error
        return Misfit(undecided[-1], str(error))

    def _tell_of_change(self, sites: list[str]) -> str:
        text = f"The data at {listing(sites)} changed after round {self._outbox.traffic.rounds}. "
        if self._job.task.starts_again:
            text += "The run started again from the beginning, and uses only the new data."
        else:
            text += "The run went on, so the model has learned from both the old and the new."
        self._outbox.note("members", text)
        return text

    def _first_state(self, plan: Plan, first_point: Vector | None, notes: list[str]) -> RunState:
        if self._init:
            if self._init.fields.get("plain") and self._job.task.kind != "custom":
                raise InputError(
                    "A table job starts only from an earlier result. Give --init that folder."
                )
            first_point = plan.problem.layout.project(plan.agreement.adopt(self._init))
        assert first_point is not None
        state, traffic = RunState.starting(plan, first_point), self._outbox.traffic
        state.method.notes, state.first_round = list(notes), traffic.rounds
        for own in traffic.sites.values():
            own.updates = 0  # none of them is in this model
        return state

    def _put(
        self, members: Members, masked: bool, sites: list[str], query: Query
    ) -> Requests[Replies]:
        sealed = (yield from self._deal(members, sites)) if query.keyed else {}
        number, payloads = next(self._numbers), payloads_of_query(query.topic, query.given)

        @cache
        def parcel(masking: Masking | None, secret: bytes | None) -> Parcel:
            told = [*payloads, (SEALED, secret)] if secret else payloads
            message = Message(Kind.QUERY, self._outbox.run, 0, number, 0, told)
            return self._outbox.pack(masking.applied(message) if masking else message)

        def parcels(site: str, masking: Masking | None) -> list[Parcel]:
            return [parcel(masking, sealed.get(site))]

        layout = ReplyLayout.of_query(query.fields)
        request = Request(Kind.QUERY, 0, number, layout, parcels, members, sites, topic=query.topic)
        return (yield from self._sums.ask(request, masked))

    def _deal(self, members: Members, sites: list[str]) -> Requests[dict[str, bytes]]:
        """Has the first site seal one secret for each, unless it has already for these keys."""
        keys = b"".join(self._cards[site].key for site in sites)

        def parse(document: Document) -> list[bytes]:
            boxes = document.arrays.get("sealed", np.zeros(0)).tobytes()
            if len(boxes) != SEALED_BYTES * len(sites):
                raise ValueError("it does not hold a secret for each site")
            return pieces(boxes, SEALED_BYTES)

        if keys != self._dealt[0]:
            given = Document(arrays={"keys": np.frombuffer(keys, np.uint8)})
            query = Query(DEAL, {DEAL: PerSite(parse)}, given)
            replies = yield from self._put(members, False, sites[:1], query)
            dealer, boxes = self._cards[sites[0]].key, replies.totals[DEAL][sites[0]]
            self._dealt = keys, {s: dealer + box for s, box in zip(sites, boxes, strict=True)}
        return self._dealt[1]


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
