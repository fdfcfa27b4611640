"""The durable part of a run, and its checkpoint format."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.job import Job
from tersefed_core.methods.ends import Progress, State
from tersefed_core.rounds.ledger import Account, Ledger
from tersefed_core.rounds.plan import Plan, make_plan
from tersefed_core.rounds.script import Verdict
from tersefed_core.rounds.summaries import same_summary, summary_from_document, summary_to_document
from tersefed_core.tasks.agreement import Findings, Summary

CHECKPOINT_FORMAT = 1


@dataclass
class Course:
    """Where a run stands on the problem that its present members make."""

    plan: Plan
    state: State
    progress: Progress
    verdict: Verdict | None = None
    """Set once only the last report is left to do."""
    findings: Findings = field(default_factory=Findings)
    """From the latest report."""

    @classmethod
    def starting(cls, plan: Plan, point: Vector) -> Self:
        return cls(plan, State(point), Progress(point))

    def newcomers(self, summaries: Mapping[str, Summary]) -> list[str]:
        """The sites that are no members, or no longer as they were."""
        own = self.plan.summaries
        return [s for s in summaries if s not in own or not same_summary(own[s], summaries[s])]

    def export(self) -> Document:
        model, extras = self.plan.agreement.export(self.progress.best_point), self.findings.extras
        return Document(model.fields | extras.fields, model.arrays | extras.arrays)

    def carried_to(self, plan: Plan) -> "Course":
        """The same model on other members' problem, where no residual so far counts."""
        before, after = self.plan.agreement, plan.agreement
        if before.problem.layout == after.problem.layout and before.terms.equals(after.terms):
            return Course(plan, self.state, Progress(self.state.point))
        point = after.problem.layout.project(after.adopt(before.export(self.state.point)))
        return Course(plan, State(point, numbers=self.state.numbers), Progress(point))


@dataclass
class Checkpoint:
    epoch: int
    course: Course
    ledger: Ledger
    left_out: dict[str, str]
    skipped: list[str]

    def to_document(self) -> Document:
        state, progress = self.course.state, self.course.progress
        arrays = {"point": state.point} | Document(arrays=state.vectors).nested_arrays("state")
        if progress.best_point is not state.point:
            arrays["best_point"] = progress.best_point
        summaries = {}
        for index, (site, summary) in enumerate(self.course.plan.summaries.items()):
            document = summary_to_document(summary)
            summaries[site] = document.fields
            arrays |= document.nested_arrays(f"summary/{index}")
        fields = {
            "format": CHECKPOINT_FORMAT,
            "epoch": self.epoch,
            "ledger": asdict(self.ledger),
            "left_out": self.left_out,
            "skipped": self.skipped,
            "summaries": summaries,
            "numbers": {name: float(value) for name, value in state.numbers.items()},
            "reference": progress.reference,
            "best_residual": progress.best_residual,
        }
        return Document(fields, arrays)

    @classmethod
    def from_document(cls, job: Job, document: Document) -> Self:
        fields, arrays = document.fields, document.arrays
        if fields["format"] > CHECKPOINT_FORMAT:
            raise InputError("A newer tersefed wrote this run's checkpoint. Upgrade this one.")
        summaries = {
            site: summary_from_document(Document(own, document.arrays_under(f"summary/{index}")))
            for index, (site, own) in enumerate(fields["summaries"].items())
        }
        point = arrays["point"]
        state = State(point, document.arrays_under("state"), dict(fields["numbers"]))
        best = arrays.get("best_point", point)
        progress = Progress(best, fields["reference"], fields["best_residual"])
        accounts = {site: Account(**own) for site, own in fields["ledger"]["sites"].items()}
        ledger = Ledger(**fields["ledger"] | {"sites": accounts})
        course = Course(make_plan(job, summaries), state, progress)
        return cls(fields["epoch"], course, ledger, fields["left_out"], fields["skipped"])
