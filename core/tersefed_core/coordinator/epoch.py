"""An epoch's two scripts: the method's rounds, and the last report.

An epoch has fixed members and runs the method's generator once, from the saved state. Around the
method go the reference residual, the budget, the reports on the way and the curve.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from tersefed_core.aggregation.fields import Coded, Dialogue, Query
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Vector
from tersefed_core.coordinator.broadcast_log import BroadcastLog
from tersefed_core.coordinator.checkpoint import RunState, Verdict
from tersefed_core.coordinator.instructions import Measured, Outbox, Row
from tersefed_core.coordinator.queries import converse
from tersefed_core.coordinator.requests import Needs, Replies, Request, Requests
from tersefed_core.coordinator.selection import Chosen
from tersefed_core.coordinator.setup import Misfit
from tersefed_core.coordinator.sums import Sums
from tersefed_core.documents import Document
from tersefed_core.errors import DivergedError, listing
from tersefed_core.job import Job
from tersefed_core.methods.ends import Converged, Lead
from tersefed_core.methods.exchange import STEPS, Ask, Broadcast, Total
from tersefed_core.methods.private.method import Spent
from tersefed_core.protocol.messages import Kind, payloads_of_query
from tersefed_core.tasks.agreement import Findings, Finish, Reached, Step

MAX_METRICS_BYTES = 1 << 16
"""The most that the pooled metrics may take as JSON, as every list of runs holds them."""


class Epoch:
    """The scripts of one epoch. They move `state` on, and put the curve's rows in the outbox."""

    def __init__(self, number: int, job: Job, state: RunState, outbox: Outbox, sums: Sums) -> None:
        self._sums = sums
        self._job, self._state, self._outbox, self._traffic = job, state, outbox, outbox.traffic
        self._plan = plan = state.plan
        self._lead = Lead(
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
        self.log = BroadcastLog(number, plan, self._lead.replica, outbox, state.first_round)
        self._trainers = list(plan.problem.shares)
        if plan.private:
            pinned = (len(card.vouchers) for card in map(sums.cards.get, self._trainers) if card)
            plan.private.partners = min(filter(None, pinned), default=0)
        self._needs = Needs.THOSE_AT_HAND if plan.tolerates_absence else Needs.ALL
        self._unrecorded: Replies | None = None
        """The latest round, until the method has said what it made of it."""
        self._spoilt: tuple[str, ...] = ()
        """The sites that met a NaN in it."""
        self._chosen = state.method.typed(Chosen)

    # Solving.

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
            cause = "The run's ε is used up. Rounds that were lost to faults took some of it."
            verdict = Verdict("finished", cause)
        except DivergedError as error:
            if self._can_drop_spoilt():
                return Misfit(self._spoilt[0], "it met a NaN or an infinity where others did not")
            cause = f"The run diverged: {str(error).rstrip('.')}. The best point is kept."
            verdict = Verdict("diverged", f"{cause} {self._advice()}")
        self._record_round()
        return verdict

    def _can_drop_spoilt(self) -> bool:
        """A method that needs every member in every round can only start again without them."""
        count, plan = len(self._spoilt), self._plan
        few = 0 < count <= self._sums.sites.spare and 2 * count < len(self._trainers)
        return few and not (plan.tolerates_absence or plan.private)

    def _probe(self, point: Vector) -> Requests[None]:
        method = self._plan.method
        if self._plan.finish_after == 0:
            self._lead.progress.reference = 1.0  # the task may have no operator to ask for
            return
        self._publish(Kind.PROBE, Broadcast(packets=[self._lead.encode(method.lossless, point)]))
        layout = ReplyLayout({"operator": Coded(method.space)})
        replies = yield from self._ask(self._request(Kind.PROBE, layout, self._needs))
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
                    self._publish(Kind.ROUND, ask.broadcast)
                    ask = script.send(Total({}, [], plan.problem.shares))
                    continue
                if ask.counted and before + (1 if ask.sampled else plan.turns) > last:
                    break
                replies = yield from self._round(ask, layout)
                lead.rounds_left = last - traffic.rounds
                if every and ask.counted and before >= reported + every:
                    reported = before
                    yield from self._report_on_the_way(before)
                    if self._chosen.is_overdue(stop, before):
                        waited = before - self._chosen.chosen_round
                        return Verdict(
                            "finished", f"{stop.metric} was no better for {waited} rounds."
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
            self._publish(Kind.ROUND, ask.broadcast)
        if lead.rounds < plan.rounds:
            return self._out_of_steps(f"The method took its {lead.rounds} rounds.")
        remedy = " Raise stop.rounds, or go on from this result with --init."
        return self._out_of_steps(f"The budget of {lead.rounds} rounds is used.", remedy)

    def _round(self, ask: Ask, layout: ReplyLayout) -> Requests[Replies]:
        self._publish(Kind.ROUND, ask.broadcast)
        request = self._request(Kind.ROUND, layout, self._needs)
        request.forecasts, request.steps = ask.forecasts or {}, ask.steps
        if self._plan.tolerates_absence:
            request.spare = max(len(self._trainers) - self._sums.sites.quorum, 0)
        if layout.by_site and self._plan.masked:
            self._lead.note("With the owners' consent, some numbers left each site by its name.")
        if ask.counted:
            at_once = self._plan.method.samples and not ask.sampled
            request.turn_size = len(request.sites) if at_once else self._plan.sample
            request.sampled = ask.sampled
        return self._ask(request, ask.calls, updates=layout.has_vectors)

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
            return "Check the task's signs and scales: a game must be convex-concave, or near it."
        return 'Lower method.step_size, compress less, or try method.name = "auto".'

    # Reporting.

    def conclude(self, verdict: Verdict) -> Requests[Verdict]:
        """The last report, in which the task may finish the fit and so replace the verdict."""
        plan, point, spare = self._plan, self._state.progress.best_point, 0
        if plan.finish_after is not None and verdict.status != "diverged":
            spare = (
                max(self._state.first_round + plan.rounds - self._traffic.rounds, 0) // plan.turns
            )
        needs = Needs.QUORUM if self._needs is Needs.ALL else self._needs
        if plan.private:
            findings = self._state.findings = plan.private.findings(self._state.method)
        elif not plan.rounds:
            findings = yield from self._report(
                partial(plan.agreement.evaluate, point), point, needs
            )
        elif self._job.stop.metric:
            findings = yield from self._conclude_on_best(needs)
        else:
            begin = partial(plan.agreement.conclude, point, spare)
            findings = yield from self._report(begin, point, needs)
        if findings.finish:
            verdict = self._finish(findings.finish)
        self._record_round()
        if not self._job.stop.metric:
            self._outbox.put(Measured(self._traffic.rounds, findings.metrics))
        return verdict

    def _conclude_on_best(self, needs: Needs) -> Requests[Findings]:
        """The last model is measured too. An earlier one is sent out again only if it must be."""
        state, stop, chosen = self._state, self._job.stop, self._chosen
        point, conclude = state.progress.best_point, self._plan.agreement.conclude
        findings = yield from self._report(partial(conclude, point, 0), point, needs)
        self._record_round()
        self._outbox.put(Measured(self._traffic.rounds, findings.metrics))
        is_best = chosen.see(stop, point, self._traffic.rounds, findings.metrics)
        if is_best or chosen.chosen_point is None:
            return findings
        point = chosen.chosen_point
        if state.chosen_findings and findings.extras.equals(Document()):
            findings = state.chosen_findings
        else:
            findings = yield from self._report(partial(conclude, point, 0), point, needs)
            findings = replace(findings, notes=[*findings.notes, chosen.note(stop)])
        state.findings, state.progress.loss = findings, None  # that was the last model's
        return findings

    def _finish(self, finish: Finish) -> Verdict:
        self._reach(finish)
        return Verdict("converged" if finish.converged else "unconverged", finish.message)

    def _reach(self, reached: Reached | Finish) -> None:
        progress, residual = self._state.progress, reached.residual
        if residual is not None:
            if progress.reference is None and isinstance(reached, Reached):
                progress.reference = residual
            residual /= progress.reference or 1.0
        progress.best_point = self._state.method.point = reached.point
        progress.best_residual, progress.loss = residual, reached.loss
        progress.news = residual, reached.loss

    def _report_on_the_way(self, round: int) -> Requests[None]:
        """It comes before the method has seen the latest answers, so its point is `round`'s."""
        point = self._lead.state.point
        evaluate = partial(self._plan.agreement.evaluate, point)
        findings = yield from self._report(evaluate, point, self._needs)
        self._outbox.put(Measured(round, findings.metrics))
        stop = self._job.stop
        if stop.metric and self._chosen.see(stop, point, round, findings.metrics):
            notes = [*findings.notes, self._chosen.note(stop)]
            self._state.chosen_findings = replace(findings, notes=notes)

    def _report(
        self, begin: Callable[[], Dialogue[Findings]], point: Vector, needs: Needs
    ) -> Requests[Findings]:
        plan, silent = self._plan, set[str]()

        def put(query: Query) -> Requests[Replies]:
            if isinstance(query, Step) and query.reached:
                self._reach(query.reached)
            wanted = point if query.point is None else query.point
            held = np.array_equal(wanted, self._lead.replica["point"])
            packets = [] if held else [self._lead.encode(plan.method.lossless, wanted)]
            self._publish(Kind.REPORT, Broadcast(packets=packets), query)
            request = self._request(Kind.REPORT, ReplyLayout.of_query(query.fields), needs)
            request.topic, request.unit, request.whole = query.topic, None, query.whole
            if query.is_round:
                request.needs, request.turn_size = Needs.ALL, plan.sample
            elif not query.whole:
                request.sites = list(plan.summaries)
            elif plan.finish_after == 0:
                request.needs = Needs.ALL  # there is no model yet to go on with
            replies = yield from self._ask(request, calls=1.0, updates=True)
            if not query.whole:
                silent.update(set(request.sites).difference(replies.sites))
            return replies

        findings = yield from converse(begin, put)
        notes = []
        if len(json.dumps(findings.metrics)) > MAX_METRICS_BYTES:
            findings = replace(findings, metrics={}, site_metrics={})
            notes.append("There are no metrics, as the sites reported too many.")
        elif silent:
            notes.append(f"The metrics leave out {listing(sorted(silent))}, which sent no report.")
        self._state.findings = findings = replace(findings, notes=notes + findings.notes)
        return findings

    # What every request goes through.

    def _publish(self, kind: Kind, broadcast: Broadcast, query: Query | None = None) -> None:
        told = payloads_of_query(query.topic, query.given) if query else []
        self.log.publish(kind, broadcast, told)
        self._lead.origin = (self._job.seed, self.log.epoch, self.log.round + 1, "")

    def _request(self, kind: Kind, layout: ReplyLayout, needs: Needs) -> Request:
        """A request that the training sites answer the latest broadcast."""
        plan, log = self._plan, self.log
        return Request(
            kind,
            log.epoch,
            log.round,
            layout,
            log.parcels_for,
            plan.summaries,
            self._trainers,
            needs,
            plan.method.codecs,
            plan.problem.shares,
            unit=1 / plan.weights,
        )

    def _ask(
        self, request: Request, calls: float = 0.0, updates: bool = False
    ) -> Requests[Replies]:
        """If the request is a round, an answer costs `calls` and perhaps `updates` the model."""
        if request.turn_size:
            self._record_round()
        replies = yield from self._sums.ask(request, self._plan.masked)
        if not replies.non_finite:
            self.log.count(replies.sites)
        if request.turn_size or request.kind == Kind.PROBE:
            self._spoilt = replies.spoilt
        if request.turn_size:
            if not replies.non_finite:
                calls *= self._count_attendance(request, replies)
            self._traffic.answered(replies.sites, request.shares, calls, updates)
            self._unrecorded, self._lead.progress.news = replies, (None, None)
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

    def _record_round(self) -> None:
        replies, self._unrecorded, traffic = self._unrecorded, None, self._traffic
        if replies:
            self._outbox.put(
                Row(
                    traffic.rounds,
                    traffic.seconds,
                    *self._lead.progress.news,
                    traffic.bytes_up,
                    traffic.bytes_down,
                    traffic.bytes_float32,
                    traffic.operator_calls,
                    replies.seconds,
                    replies.late,
                    replies.absent,
                )
            )
