"""What every run does around its method: the reference residual, the budget and the reports."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import DivergedError, NonFiniteError
from tersefed_core.methods.ends import Converged, Lead
from tersefed_core.methods.exchange import Ask, Broadcast, Total
from tersefed_core.rounds.ledger import Ledger
from tersefed_core.rounds.messages import Kind
from tersefed_core.rounds.plan import Plan


@dataclass(slots=True)
class Call:
    kind: Kind
    ask: Ask
    point: Vector | None = None
    """What a report judges."""
    verdict: "Verdict | None" = None
    """Set on the last report."""
    round: int | None = None
    """For a report on the way, the round after which its point stood."""

    @property
    def needs_answers(self) -> bool:
        return self.kind == Kind.REPORT or bool(self.ask.vectors or self.ask.scalars)


@dataclass(slots=True)
class Replies:
    total: Total
    reports: dict[str, Document] = field(default_factory=dict)
    non_finite: NonFiniteError | None = None


@dataclass(slots=True)
class Verdict:
    status: str
    message: str


Calls = Generator[Call, Replies, None]


def conduct(
    plan: Plan, lead: Lead, ledger: Ledger, first_point: Vector | None, report_every: int
) -> Calls:
    """One epoch's requests. `first_point` is given if the reference has to be taken there."""
    try:
        if first_point is not None:
            yield from _probe(plan, lead, first_point)
        verdict = yield from _solve(plan, lead, ledger, report_every)
    except Converged:
        verdict = Verdict(
            "converged", f"The residual is at most {lead.progress.best_residual:.1e}."
        )
    except DivergedError as error:
        verdict = Verdict(
            "diverged",
            f"The run diverged: {str(error).rstrip('.')}. The best point is kept. " + _advice(plan),
        )
    yield from conclude(plan, lead, verdict)


def conclude(plan: Plan, lead: Lead, verdict: Verdict) -> Calls:
    yield _report(plan, lead, lead.progress.best_point, verdict)


def turns(plan: Plan, ask: Ask) -> int:
    """How many rounds a request takes."""
    at_once = ask.sampled or plan.method.samples
    return 1 if at_once else ceil(len(plan.problem.shares) / plan.sample)


def _probe(plan: Plan, lead: Lead, first_point: Vector) -> Calls:
    packet = lead.encode(plan.method.lossless, first_point)
    replies = yield Call(Kind.PROBE, Ask(Broadcast(packets=[packet]), [plan.method.space]))
    if replies.non_finite:
        raise replies.non_finite
    lead.progress.reference = plan.problem.layout.residual(first_point, replies.total.vectors[0])


def _solve(
    plan: Plan, lead: Lead, ledger: Ledger, report_every: int
) -> Generator[Call, Replies, Verdict]:
    script = plan.method.lead(lead)
    reported, lead.rounds_left = ledger.rounds, lead.rounds - ledger.rounds
    try:
        ask = next(script)
        while True:
            call, before = Call(Kind.ROUND, ask), ledger.rounds
            if call.needs_answers and before + turns(plan, ask) > lead.rounds:
                break
            replies = yield call
            lead.rounds_left = lead.rounds - ledger.rounds
            if report_every and call.needs_answers and before >= reported + report_every:
                reported = before
                yield replace(_report(plan, lead, lead.state.point), round=before)
            if replies.non_finite:
                ask = script.throw(replies.non_finite)
            else:
                ask = script.send(replies.total)
    except StopIteration as stop:
        return _out_of_steps(lead, stop.value or "The method took all of its steps.", "")
    if not plan.method.exact:
        # The last update gives the sites the model for far less than sending it whole.
        yield Call(Kind.ROUND, Ask(ask.broadcast))
    remedy = " Raise stop.rounds, or go on from this result with --init."
    return _out_of_steps(lead, f"The budget of {lead.rounds} rounds is used.", remedy)


def _out_of_steps(lead: Lead, cause: str, remedy: str) -> Verdict:
    if not lead.tolerance:
        return Verdict("finished", cause)
    best = lead.progress.best_residual
    reached = "" if best is None else f" The residual is {best:.1e}, above {lead.tolerance:g}."
    return Verdict("unconverged", f"{cause}{reached}{remedy}")


def _report(plan: Plan, lead: Lead, point: Vector, verdict: Verdict | None = None) -> Call:
    held = np.array_equal(point, lead.replica["point"])
    packets = [] if held else [lead.encode(plan.method.lossless, point)]
    return Call(Kind.REPORT, Ask(Broadcast(packets=packets)), point, verdict)


def _advice(plan: Plan) -> str:
    if plan.reason:
        return "Check the task's signs and scales: a game must be convex-concave, or near it."
    return 'Lower method.step_size, compress less, or try method.name = "auto".'
