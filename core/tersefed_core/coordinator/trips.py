"""What every request of an epoch goes through: it is numbered, summed, counted and recorded."""

from tersefed_core.aggregation.fields import Query
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.coordinator.broadcast_log import BroadcastLog
from tersefed_core.coordinator.checkpoint import RunState
from tersefed_core.coordinator.instructions import Outbox, Row
from tersefed_core.coordinator.requests import Needs, Replies, Request, Requests
from tersefed_core.coordinator.sums import Sums
from tersefed_core.job import Job
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import STEPS, Broadcast
from tersefed_core.protocol.messages import Kind, payloads_of_query


class Trips:
    """One epoch's way to its members. It puts the curve's rows in the outbox."""

    def __init__(self, number: int, job: Job, state: RunState, outbox: Outbox, sums: Sums) -> None:
        self._sums = sums
        self._job, self._outbox, self._traffic = job, outbox, outbox.traffic
        self._plan = plan = state.plan
        self.lead = Lead(
            plan.problem,
            state.method,
            state.progress,
            {"point": plan.method.origin(state.method)},
            plan.sample,
            plan.tolerance,
            plan.method_rounds,
            plan.method.codecs,
            (job.seed, number, 1, ""),
        )
        self.log = BroadcastLog(number, plan, self.lead.replica, outbox, state.first_round)
        self.trainers = list(plan.problem.shares)
        if plan.private:
            pinned = (len(card.vouchers) for card in map(sums.cards.get, self.trainers) if card)
            plan.private.partners = min(filter(None, pinned), default=0)
        self.needs = Needs.THOSE_AT_HAND if plan.tolerates_absence else Needs.ALL
        self._unrecorded: Replies | None = None
        """The latest round, until the method has said what it made of it."""
        self.spoilt: tuple[str, ...] = ()
        """The sites that met a NaN in it."""

    def publish(self, kind: Kind, broadcast: Broadcast, query: Query | None = None) -> None:
        told = payloads_of_query(query.topic, query.given) if query else []
        self.log.publish(kind, broadcast, told)
        self.lead.origin = (self._job.seed, self.log.epoch, self.log.round + 1, "")

    def request(self, kind: Kind, layout: ReplyLayout, needs: Needs) -> Request:
        """A request that the training sites answer the latest broadcast."""
        plan, log = self._plan, self.log
        return Request(
            kind,
            log.epoch,
            log.round,
            layout,
            log.parcels_for,
            plan.summaries,
            self.trainers,
            needs,
            plan.method.codecs,
            plan.problem.shares,
            unit=1 / plan.weights,
        )

    def ask(self, request: Request, calls: float = 0.0, updates: bool = False) -> Requests[Replies]:
        """If the request is a round, an answer costs `calls` and perhaps `updates` the model."""
        if request.turn_size:
            self.record_round()
        replies = yield from self._sums.ask(request, self._plan.masked)
        if not replies.non_finite:
            self.log.count(replies.sites)
        if request.turn_size or request.kind == Kind.PROBE:
            self.spoilt = replies.spoilt
        if request.turn_size:
            if not replies.non_finite:
                calls *= self._count_attendance(request, replies)
            self._traffic.answered(replies.sites, request.shares, calls, updates)
            self._unrecorded, self.lead.progress.news = replies, (None, None)
        return replies

    def _count_attendance(self, request: Request, replies: Replies) -> float:
        """Returns the steps that were taken, as a share of those that were asked for."""
        traffic = self._traffic
        for site in replies.spoilt:
            traffic.sites[site].non_finite += 1
            if traffic.sites[site].non_finite == 1:
                text = f"{site} met a NaN or an infinity, so the round went on without it."
                self._outbox.note("error", text, site)
        for site in {*replies.hurried}.intersection(replies.sites):
            traffic.sites[site].hurried += 1
        if not (request.steps and STEPS in replies.totals):
            return 1.0
        traffic.local_steps += (taken := round(replies.totals[STEPS]))
        return float(taken / (request.steps * len(replies.sites)))

    def record_round(self) -> None:
        replies, self._unrecorded, traffic = self._unrecorded, None, self._traffic
        if replies:
            self._outbox.put(
                Row(
                    traffic.rounds,
                    traffic.seconds,
                    *self.lead.progress.news,
                    traffic.bytes_up,
                    traffic.bytes_down,
                    traffic.bytes_float32,
                    traffic.operator_calls,
                    replies.seconds,
                    replies.late,
                    replies.absent,
                )
            )
