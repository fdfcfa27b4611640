"""The task's reports within an epoch: those on the way, and the last."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Vector
from tersefed_core.coordinator.checkpoint import RunState, Verdict
from tersefed_core.coordinator.instructions import Measured, Outbox
from tersefed_core.coordinator.queries import converse
from tersefed_core.coordinator.requests import Needs, Replies, Requests
from tersefed_core.coordinator.selection import Chosen
from tersefed_core.coordinator.trips import Trips
from tersefed_core.errors import listing
from tersefed_core.job import Job
from tersefed_core.methods.exchange import Broadcast
from tersefed_core.protocol.messages import Kind
from tersefed_core.tasks.agreement import Findings, Finish, Reached, Step

MAX_METRICS_BYTES = 1 << 16
"""The most that the pooled metrics may take as JSON, as every list of runs holds them."""


class Reports:
    """They leave their findings in `state`, and the metrics in the outbox."""

    def __init__(self, job: Job, state: RunState, outbox: Outbox, trips: Trips) -> None:
        self._job, self._state, self._plan, self._traffic = job, state, state.plan, outbox.traffic
        self._trips, self._lead, self._chosen = trips, trips.lead, state.method.typed(Chosen)
        self._outbox, self.is_out_of_patience = outbox, False

    def conclude(self, verdict: Verdict) -> Requests[Verdict]:
        """The last report, in which the task may finish the fit and so replace the verdict."""
        plan, point, spare = self._plan, self._state.progress.best_point, 0
        if plan.finish_after is not None and verdict.status != "diverged":
            spare = (
                max(self._state.first_round + plan.rounds - self._traffic.rounds, 0) // plan.turns
            )
        needs = Needs.QUORUM if self._trips.needs is Needs.ALL else self._trips.needs
        if plan.private:
            findings = self._state.findings = plan.private.findings(self._state.method)
        elif self._job.stop.metric and plan.rounds:
            findings = yield from self._conclude_on_best(needs)
        else:
            begin = partial(plan.agreement.conclude, point, spare)
            findings = yield from self._report(begin, point, needs)
        if findings.finish:
            verdict = self._finish(findings.finish)
        self._trips.record_round()
        if not self._job.stop.metric:
            self._outbox.put(Measured(self._traffic.rounds, findings.metrics))
        return verdict

    def _conclude_on_best(self, needs: Needs) -> Requests[Findings]:
        """The last model is measured too. An earlier one is sent out again only if it must be."""
        state, stop, chosen = self._state, self._job.stop, self._chosen
        point, conclude = state.progress.best_point, self._plan.agreement.conclude
        if not self.is_out_of_patience:  # or else the last model has just been measured
            findings = yield from self._report(partial(conclude, point, 0), point, needs)
            self._trips.record_round()
            self._outbox.put(Measured(self._traffic.rounds, findings.metrics))
            is_best = chosen.see(stop, point, self._traffic.rounds, findings.metrics)
            if is_best or chosen.chosen_point is None:
                return findings
        assert chosen.chosen_point is not None
        point = chosen.chosen_point
        # Only a custom task's last report is the same as one on the way.
        if state.chosen_findings and self._job.task.kind == "custom":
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

    def on_the_way(self, round: int) -> Requests[None]:
        """It comes before the method has seen the latest answers, so its point is `round`'s."""
        point = self._lead.state.point
        evaluate = partial(self._plan.agreement.evaluate, point)
        findings = yield from self._report(evaluate, point, self._trips.needs)
        self._outbox.put(Measured(round, findings.metrics))
        stop = self._job.stop
        if stop.metric and self._chosen.see(stop, point, round, findings.metrics):
            notes = [*findings.notes, self._chosen.note(stop)]
            self._state.chosen_findings = replace(findings, notes=notes)
        self.is_out_of_patience = self._chosen.is_overdue(stop, round)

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
            self._trips.publish(Kind.REPORT, Broadcast(packets=packets), query)
            request = self._trips.request(Kind.REPORT, ReplyLayout.of_query(query.fields), needs)
            request.topic, request.unit, request.whole = query.topic, None, query.whole
            if query.is_round:
                request.needs, request.turn_size = Needs.ALL, plan.sample
            elif not query.whole:
                request.sites = list(plan.summaries)
            elif plan.finish_after == 0:
                request.needs = Needs.ALL  # there is no model yet to go on with
            replies = yield from self._trips.ask(request, calls=1.0, updates=True)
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
