"""An epoch's script of rounds.

An epoch has fixed members and runs the method's generator once, from the saved state. Around the
method go the reference residual, the budget, the reports on the way and the curve.
"""

from math import ceil

import numpy as np

from tersefed_core.aggregation.fields import Coded
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Vector
from tersefed_core.coordinator.checkpoint import RunState, Verdict
from tersefed_core.coordinator.instructions import Outbox
from tersefed_core.coordinator.reports import Reports
from tersefed_core.coordinator.requests import Replies, Requests
from tersefed_core.coordinator.selection import Chosen
from tersefed_core.coordinator.setup import Misfit
from tersefed_core.coordinator.sums import Sums
from tersefed_core.coordinator.trips import Trips
from tersefed_core.errors import DivergedError
from tersefed_core.job import Job
from tersefed_core.methods.ends import MORE_ROUNDS, Converged
from tersefed_core.methods.exchange import Ask, Broadcast, Total
from tersefed_core.methods.private.method import Spent
from tersefed_core.protocol.messages import Kind


class Epoch:
    """`solve` moves `state` on, and `reports.conclude` ends the run."""

    def __init__(self, number: int, job: Job, state: RunState, outbox: Outbox, sums: Sums) -> None:
        trips = Trips(number, job, state, outbox, sums)
        self._job, self._state, self._plan, self._traffic = job, state, state.plan, outbox.traffic
        self._trips, self._lead, self._chosen = trips, trips.lead, state.method.typed(Chosen)
        self._sites, self.log = sums.sites, trips.log
        self.reports = Reports(job, state, outbox, trips)

    def solve(self, first_point: Vector | None) -> Requests[Verdict | Misfit]:
        """`first_point` is given if the reference residual has yet to be taken there."""
        lead = self._lead
        if not self._plan.rounds:
            return Verdict("finished", "The model was evaluated, with no training.")
        try:
            # A method that starts at the first point measures the reference by itself.
            if first_point is not None and not np.array_equal(first_point, lead.state.point):
                yield from self._probe(first_point)
            del first_point  # as large as the model
            verdict = yield from self._iterate()
        except Converged:
            residual = lead.progress.best_residual
            verdict = Verdict("converged", f"The residual is at most {residual:.1e}.")
        except Spent:
            cause = (
                "The run's ε is used up early, as rounds that failed and were repeated cost ε too."
            )
            verdict = Verdict("finished", cause)
        except DivergedError as error:
            if self._can_drop_spoilt():
                return Misfit(
                    self._trips.spoilt[0], "it met a NaN or an infinity where others did not"
                )
            cause = f"The run diverged: {str(error).rstrip('.')}. The best point is kept."
            verdict = Verdict("diverged", f"{cause} {self._advice()}")
        self._trips.record_round()
        return verdict

    def _can_drop_spoilt(self) -> bool:
        """A method that needs every member in every round can only start again without them."""
        count, plan = len(self._trips.spoilt), self._plan
        few = 0 < count <= self._sites.spare and 2 * count < len(self._trips.trainers)
        return few and not (plan.tolerates_absence or plan.private)

    def _probe(self, point: Vector) -> Requests[None]:
        method = self._plan.method
        if self._plan.finish_after == 0:
            self._lead.progress.reference = 1.0  # the task may have no operator to ask for
            return
        self._trips.publish(
            Kind.PROBE, Broadcast(packets=[self._lead.encode(method.lossless, point)])
        )
        layout = ReplyLayout({"operator": Coded(method.space)})
        replies = yield from self._trips.ask(
            self._trips.request(Kind.PROBE, layout, self._trips.needs)
        )
        if replies.non_finite:
            raise replies.non_finite
        self._lead.progress.reference = method.layout.residual(point, replies.totals["operator"])

    def _iterate(self) -> Requests[Verdict]:
        plan, lead, traffic, stop = self._plan, self._lead, self._traffic, self._job.stop
        # A report asks every site, so by default it comes once in each pass over them.
        every = self._job.report.every or bool(stop.metric) * ceil(1 / self._job.sites.fraction)
        last = self._state.first_round + lead.rounds
        reported, lead.rounds_left = traffic.rounds, last - traffic.rounds
        script = plan.method.lead(lead)
        try:
            ask = next(script)
            while True:
                layout, before = plan.method.layout_of_ask(ask), traffic.rounds
                if not layout.fields:
                    self._trips.publish(Kind.ROUND, ask.broadcast)
                    ask = script.send(Total({}, [], plan.problem.shares))
                    continue
                if ask.counted and before + (1 if ask.sampled else plan.turns) > last:
                    break
                replies = yield from self._round(ask, layout)
                lead.rounds_left = last - traffic.rounds
                if every and ask.counted and before >= reported + every:
                    reported = before
                    yield from self.reports.on_the_way(before)
                    if self.reports.is_out_of_patience:
                        waited = before - self._chosen.chosen_round
                        return Verdict(
                            "finished", f"{stop.metric} did not improve for {waited} rounds."
                        )
                if replies.non_finite:
                    ask = script.throw(replies.non_finite)
                else:
                    shares = plan.problem.shares
                    ask = script.send(
                        Total(replies.totals, replies.sites, shares, replies.rounding)
                    )
                replies.totals = {}  # the method may free them during the next round
        except StopIteration as done:
            return self._out_of_steps(done.value or "The method took all of its steps.")
        if not plan.method.exact:
            # The last update gives the sites the model for far less than sending it whole.
            self._trips.publish(Kind.ROUND, ask.broadcast)
        if lead.rounds < plan.rounds:
            return self._out_of_steps(f"The method took its {lead.rounds} rounds.")
        return self._out_of_steps(f"The budget of {lead.rounds} rounds is used.", f" {MORE_ROUNDS}")

    def _round(self, ask: Ask, layout: ReplyLayout) -> Requests[Replies]:
        self._trips.publish(Kind.ROUND, ask.broadcast)
        request = self._trips.request(Kind.ROUND, layout, self._trips.needs)
        request.forecasts, request.steps = ask.forecasts or {}, ask.steps
        if self._plan.tolerates_absence:
            request.spare = max(len(self._trips.trainers) - self._sites.quorum, 0)
        if layout.by_site and self._plan.masked:
            self._lead.note(
                "With the owners' consent, the coordinator saw some numbers of each single site."
            )
        if ask.counted:
            at_once = self._plan.method.samples and not ask.sampled
            request.turn_size = len(request.sites) if at_once else self._plan.sample
            request.sampled = ask.sampled
        return self._trips.ask(request, ask.calls, updates=layout.has_vectors)

    def _out_of_steps(self, cause: str, remedy: str = "") -> Verdict:
        tolerance, best = self._plan.tolerance, self._lead.progress.best_residual
        if not tolerance or self._plan.finish_after == 0:
            return Verdict("finished", cause)
        reached = "" if best is None else f" The residual is {best:.1e}, above {tolerance:g}."
        return Verdict("unconverged", f"{cause}{reached}{remedy}")

    def _advice(self) -> str:
        if own := self._plan.method.advice(self._lead):
            return own
        if self._plan.reason:
            return (
                "Check the scale of the task's inputs, and the sign of its operator. A game must "
                "be convex-concave, or nearly so."
            )
        return 'Lower method.step_size, compress less, or try method.name = "auto".'
