"""The durable part of a run, and its checkpoint format."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from tersefed_core.arrays import Vector
from tersefed_core.coordinator.plan import Plan, make_plan
from tersefed_core.coordinator.selection import Chosen
from tersefed_core.coordinator.traffic import SiteTraffic, Traffic
from tersefed_core.documents import Document
from tersefed_core.errors import too_new
from tersefed_core.faults import own_code
from tersefed_core.job import Job
from tersefed_core.methods.ends import Progress, State
from tersefed_core.tasks.agreement import Findings, Summary

CHECKPOINT_FORMAT = 2
_BEFORE_MASKS = "the run began under a version of tersefed that had no masks"


@dataclass(frozen=True)
class Verdict:
    """How the solving ended: a record's status and message."""

    status: str
    message: str


@dataclass
class RunState:
    """Where a run stands on the problem that its present members make."""

    plan: Plan
    method: State
    progress: Progress
    verdict: Verdict | None = None
    """Set once only the last report is left to do."""
    findings: Findings = field(default_factory=Findings)
    """What the latest report found."""
    chosen_findings: Findings | None = None
    """What the report on the `Chosen` model found, unless the coordinator has restarted since."""
    learned_from: dict[str, str] = field(default_factory=dict)
    """The version of each site's data that the model has met, past members' included."""
    first_round: int = 0
    """The rounds before the run last started again. They count towards no budget."""

    def __post_init__(self) -> None:
        versions = {site: own.version for site, own in self.plan.summaries.items()}
        self.learned_from = self.learned_from | versions

    @classmethod
    def starting(cls, plan: Plan, point: Vector) -> Self:
        return cls(plan, State(point), Progress(point))

    def newcomers(self, summaries: Mapping[str, Summary]) -> list[str]:
        """The sites that are no members, or no longer as they were."""
        own = self.plan.summaries
        return [
            site for site, new in summaries.items() if not (site in own and own[site].same_as(new))
        ]

    def changed(self, summaries: Mapping[str, Summary]) -> list[str]:
        """The sites whose data is not what the model has learned from."""
        met = self.learned_from
        return [
            site for site, own in summaries.items() if met.get(site, own.version) != own.version
        ]

    def export(self, with_findings: bool = True) -> Document:
        chosen = self.method.typed(Chosen).chosen_point
        with own_code():
            model = self.plan.agreement.export(
                self.progress.best_point if chosen is None else chosen
            )
        extras = self.findings.extras if with_findings else Document()
        return Document(model.fields | extras.fields, model.arrays | extras.arrays)

    def carried_to(self, plan: Plan) -> "RunState":
        """The same model on other members' problem, where no residual so far counts."""
        before, after, state = self.plan.agreement, plan.agreement, self.method
        if before.problem.layout != after.problem.layout or not before.terms.equals(after.terms):
            point = after.problem.layout.project(after.adopt(before.export(state.point)))
            state = State(point, numbers=state.flat().numbers, notes=state.notes)
        carried = replace(self, plan=plan, method=state, progress=Progress(state.point))
        return replace(carried, verdict=None, findings=Findings(), chosen_findings=None)


@dataclass
class Checkpoint:
    """All that a restarted coordinator needs in order to go on with a run."""

    epoch: int
    state: RunState
    traffic: Traffic
    left_out: dict[str, str]
    """Why the run does not wait for some sites."""
    aside: list[str]
    """Those of them that the job lets stand aside."""

    def to_document(self) -> Document:
        plan, method, progress = self.state.plan, self.state.method.flat(), self.state.progress
        agreement = plan.agreement.saved()
        arrays = {"point": method.point} | Document(arrays=method.vectors).nested_arrays("state")
        arrays |= agreement.nested_arrays("agreement")
        if progress.best_point is not method.point:
            arrays["best_point"] = progress.best_point
        summaries = {}
        for index, (site, summary) in enumerate(plan.summaries.items()):
            document = summary.to_document()
            summaries[site] = document.fields
            arrays |= document.nested_arrays(f"summary/{index}")
        fields = {
            "format": CHECKPOINT_FORMAT,
            "epoch": self.epoch,
            "traffic": asdict(self.traffic),
            "left_out": self.left_out,
            "aside": self.aside,
            "summaries": summaries,
            "agreement": agreement.fields,
            "numbers": {name: float(value) for name, value in method.numbers.items()},
            "notes": list(method.notes),
            "learned_from": self.state.learned_from,
            "unmasked": plan.unmasked,
            "first_round": self.state.first_round,
            "reference": progress.reference,
            "best_residual": progress.best_residual,
        }
        return Document(fields, arrays)

    @classmethod
    def from_document(cls, job: Job, document: Document) -> Self:
        fields, arrays = _migrated(document.fields), document.arrays
        summaries = {
            site: Summary.from_document(Document(own, document.arrays_under(f"summary/{index}")))
            for index, (site, own) in enumerate(fields["summaries"].items())
        }
        saved = document.part("agreement") if "agreement" in fields else None
        agreement = job.task.restore(summaries, saved, job.method.name)
        plan = make_plan(job, summaries, agreement, fields.get("unmasked", _BEFORE_MASKS))
        point, vectors = arrays["point"], document.arrays_under("state")
        method = State(point, vectors, dict(fields["numbers"]), list(fields["notes"]))
        best = arrays.get("best_point", point)
        state = RunState(plan, method, Progress(best, fields["reference"], fields["best_residual"]))
        state.learned_from |= fields.get("learned_from", {})
        state.first_round = fields.get("first_round", 0)
        sites = {site: SiteTraffic(**own) for site, own in fields["traffic"]["sites"].items()}
        traffic = Traffic(**fields["traffic"] | {"sites": sites})
        if not plan.masked:
            traffic.summed(1)
        return cls(fields["epoch"], state, traffic, fields["left_out"], fields["aside"])


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has other names for two fields, no notes and no saved agreement."""
    if fields["format"] > CHECKPOINT_FORMAT:
        raise too_new("this run's checkpoint")
    if fields["format"] == 1:
        return fields | {"traffic": fields["ledger"], "aside": fields["skipped"], "notes": []}
    return fields
