"""Before round 1 each site sends a summary, and the coordinator makes one agreement of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.layout import Layout
from tersefed_core.sections import Section
from tersefed_core.tasks.task import Site, Task

TaskFactory = Callable[[Site], Task]
Metrics = dict[str, float]


@dataclass(frozen=True)
class Summary:
    """All that leaves a site before round 1."""

    rows: int
    digest: str
    """Changes when the data does."""
    document: Document = field(default_factory=Document)
    first_point: str = ""
    """The fingerprint of the site's own first point, where the agreement does not fix it."""
    skipped: str = ""
    """Why the site stands aside, where the job allows that."""


@dataclass(frozen=True)
class Holding:
    """A site's data, read for one job."""

    summary: Summary
    build: Callable[[Document], Task]
    """Makes the task from `Agreement.terms`. Called again whenever the terms change."""
    first_point: Vector | None = None
    """The site's own, where the agreement does not fix one."""


@dataclass(frozen=True)
class Curvature:
    """What is known of the loss's Hessian."""

    terms: int = 0
    """How many independent terms the sites' estimates of it add up."""
    constant: bool = False
    peaks_at_zero: bool = False


@dataclass(frozen=True)
class Problem:
    """What a method's coordinator half may know."""

    layout: Layout
    shares: dict[str, float]
    """p_m by site, summing to 1. A member that is not here only reports metrics."""
    rows: dict[str, int]
    has_loss: bool
    """Whether the operator is the gradient of a loss that sites can report."""
    tolerance: float
    """The default for `stop.tolerance`."""
    min_batch: int = 1
    weight_penalty: float | None = None
    """If set, the loss is max over p in the simplex of Σ p_m f_m − (penalty/2)‖p − 1/M‖²."""
    own_batch: int | None = None
    """Rows in each step, where the sites train with an optimiser of their own."""
    curvature: Curvature | None = None
    """Set if the sites' tasks have `hessian`, and the loss is never negative."""


@dataclass(frozen=True)
class Table:
    """Plain text for people to read, such as the schema."""

    title: str
    columns: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Findings:
    """What the sites' reports say about one point."""

    metrics: Metrics = field(default_factory=dict)
    site_metrics: dict[str, Metrics] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Sentences for the run's summary."""
    extras: Document = field(default_factory=Document)
    """Fields and arrays to store in the model file."""


class Agreement:
    """The coordinator's side of a task. The defaults suit a model that is just its tensors."""

    first_point: Vector | None = None
    """None where the sites build it themselves; then it is fetched from the first by name."""

    def __init__(self, spec: "TaskSpec", problem: Problem, terms: Document) -> None:
        self.spec = spec
        """The job's [task], with every default that depends on the data filled in."""
        self.problem = problem
        self.terms = terms
        """What each site needs to build its task."""

    def describe(self) -> tuple[list[Table], list[str]]:
        """Tables and sentences to show before round 1."""
        return [], []

    def export(self, point: Vector) -> Document:
        """The model file's content: all that is needed to use `point` elsewhere."""
        return Document({"kind": self.spec.kind}, self.problem.layout.export(point))

    def adopt(self, model: Document) -> Vector:
        """The point that means here what an earlier `export` meant there."""
        try:
            return self.problem.layout.join(model.arrays)
        except InputError as error:
            raise InputError(f"The model to start from does not fit this task. {error}") from None

    def conclude(self, point: Vector, reports: Mapping[str, Document]) -> Findings:
        by_site = {
            site: {str(name): float(value) for name, value in report.fields["metrics"].items()}
            for site, report in reports.items()
        }
        shares = self.problem.shares
        pooled = {}
        for name in dict.fromkeys(name for metrics in by_site.values() for name in metrics):
            known = {site: metrics[name] for site, metrics in by_site.items() if name in metrics}
            total = sum(shares[site] * value for site, value in known.items())
            pooled[name] = total / sum(shares[site] for site in known)
        return Findings(pooled, by_site)


class TaskSpec(Section, ABC):
    """A job's [task] section. Each kind of task is one subclass."""

    kind: str

    def check_sites(self, sites: list[str]) -> None:
        """Refuses names that are none of the job's sites. `agree` sees only those present."""

    @abstractmethod
    def open(self, site: Site, factory: TaskFactory | None) -> Holding:
        """At a site: reads the data. `factory` is the owner's --task, if any."""

    @abstractmethod
    def agree(self, summaries: Mapping[str, Summary], method: str) -> Agreement:
        """At the coordinator, with the sites in name order. `method` is the job's, or "auto"."""


def shares_by_rows(rows: Mapping[str, int]) -> dict[str, float]:
    total = sum(rows.values())
    return {site: count / total for site, count in rows.items()}
