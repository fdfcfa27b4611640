"""A kind of task, as a run sees it: the set-up before round 1, and the reports after it.

Each site opens its data and sends a `Summary`. `TaskSpec.agree` may then put queries to the sites,
and returns the `Agreement`: the problem that the method solves, and the terms from which each site
builds its task. The agreement later asks for the reports, and exports the model.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator

from tersefed_core.aggregation.fields import Dialogue, Query, Reply
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.layout import Layout
from tersefed_core.privacy.settings import Privacy
from tersefed_core.sections import Section
from tersefed_core.tasks.metrics import Metrics, pool_metrics
from tersefed_core.tasks.task import Site, Task

TaskFactory = Callable[[Site], Task]
OFFERED_NAME = re.compile(r"\w[\w-]{0,63}")


def _offered_name(name: str) -> str:
    if not OFFERED_NAME.fullmatch(name):
        raise ValueError(
            "should be a name that the sites' owners have given, of letters, digits, - and _. "
            "A job holds no path and no code"
        )
    return name


OfferedName = Annotated[str, AfterValidator(_offered_name)]


class StandAside(InputError):
    """Raised at a site that the job lets stay out. The others then agree without it."""


@dataclass(frozen=True)
class Summary:
    """What a site says of its data before it is asked anything."""

    rows: int
    """The size before the set-up. People are shown `Agreement.rows` instead."""
    digest: str
    """A text that changes when the data does."""
    document: Document = field(default_factory=Document)
    first_point: str = ""
    """The fingerprint of the site's own first point, where the agreement does not fix it."""

    @property
    def version(self) -> str:
        """Of the data. Where a task finds that by itself, only its rows tell."""
        return self.digest or f"{self.rows} rows"

    def to_document(self) -> Document:
        """As it travels, and as checkpoints hold it."""
        texts = {"digest": self.digest, "first_point": self.first_point}
        told = {name: text for name, text in texts.items() if text}
        fields = {"rows": int(self.rows), **told, "task": self.document.fields}
        return Document(fields, self.document.arrays)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        fields = document.fields
        rows, task = fields.get("rows"), fields.get("task")
        if not isinstance(rows, int) or not isinstance(task, dict) or abs(rows) > 2**53:
            raise PacketError("its summary lacks the rows or the task's fields")
        digest, first_point = (str(fields.get(key, ""))[:500] for key in ("digest", "first_point"))
        return cls(rows, digest, Document(task, document.arrays), first_point)

    def same_as(self, other: "Summary") -> bool:
        return self.to_document().equals(other.to_document())


def _no_answer(topic: str, given: Document, secret: bytes) -> Reply:
    raise InputError(
        f"This task has no set-up query '{topic}'. Install the same version of tersefed everywhere."
    )


@dataclass(frozen=True)
class LocalData:
    """A site's data, read for one job."""

    summary: Summary
    build: Callable[[Document], Task]
    """Makes the task from `Agreement.terms`. Called again whenever the terms change."""
    first_point: Vector | None = None
    """The site's own, where the agreement does not fix one."""
    answer: Callable[[str, Document, bytes], Reply] = _no_answer
    """Answers a query of `TaskSpec.agree`, from its topic, what it gives and, if it is `keyed`,
    the sites' secret."""
    columns: Sequence[str] = ()
    rows: int | None = None
    """For the site's own log, what the job uses. They never leave. None is the summary's rows."""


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
    takes_asked_steps: bool = False
    """Whether those sites are known to take as many steps as they are asked for."""
    curvature: Curvature | None = None
    """Set if the sites' tasks have `hessian`, and the loss is never negative."""
    finish_after: int | None = None
    """If set, `lbfgs` gets at most this many rounds, and `Agreement.conclude` the rest.

    With 0 the method is `direct`, which takes none, and a job that names another is refused.
    """
    privacy: Privacy | None = None
    """In a private run, the job's section. Every site then says that it has one row."""
    prefers_direct: bool = False
    """Whether `direct` is the best method, though others serve too."""
    has_local: bool = False
    """Whether a part of the model stays at each site."""

    @property
    def is_direct(self) -> bool:
        """Whether `Agreement.conclude` can take every round."""
        return self.finish_after == 0 or self.prefers_direct


@dataclass(frozen=True)
class Table:
    """Plain text for people to read, such as the schema."""

    title: str
    columns: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Finish:
    """Where `Agreement.conclude` took the fit in its spare rounds. It replaces the method's end."""

    point: Vector
    residual: float | None
    """The residual at exactly that point, in the operator's own units."""
    loss: float | None
    converged: bool
    message: str


@dataclass(frozen=True)
class Reached:
    """What one of the rounds of `Agreement.conclude` found, in the units of `Finish`."""

    point: Vector
    """A run that is stopped keeps it, and one that resumes gives it to `conclude`."""
    residual: float | None
    loss: float | None


@dataclass(frozen=True)
class Step(Query):
    """A query that also brings the curve up to date. The first residual is the reference."""

    reached: Reached | None = None
    """By the latest round."""


@dataclass(frozen=True)
class Findings:
    """What the sites' reports say about one point."""

    metrics: Metrics = field(default_factory=dict)
    site_metrics: dict[str, Metrics] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Sentences for the run's summary."""
    extras: Document = field(default_factory=Document)
    """Fields and arrays to store in the model file."""
    finish: Finish | None = None


class Agreement:
    """The coordinator's side of a task. The defaults suit a model that is just its tensors."""

    first_point: Vector | None = None
    """None where the sites build it themselves; then it is fetched from the first by name."""
    is_direct = False
    """Whether the method is `direct`, so that `conclude` has had no help. The plan sets it."""

    def __init__(self, spec: "TaskSpec", problem: Problem, terms: Document) -> None:
        self.spec = spec
        """The job's [task], with every default that depends on the data filled in."""
        self.problem = problem
        self.terms = terms
        """What each site needs to build its task."""
        self.rows: dict[str, int] = dict(problem.rows)
        """The rows really used at every member, held-out ones too."""
        self.notes: list[str] = []
        """Sentences that begin the run's notes, however it ends."""

    @property
    def parameters(self) -> int:
        """How many values are fitted."""
        return self.problem.layout.size

    def saved(self) -> Document:
        """What `TaskSpec.restore` needs beside the summaries, such as the queries' totals."""
        return Document()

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

    def evaluate(self, point: Vector) -> Dialogue[Findings]:
        """A report on the way. Some members may not answer: `Totals.sites` names those that did."""
        metrics, by_site, notes = yield from pool_metrics(point, self.problem.shares)
        return Findings(metrics, by_site, notes)

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        """The last report. It may put up to `spare_rounds` queries that count as rounds.

        Under `direct`, findings with no `finish` end the run as "finished".
        """
        return self.evaluate(point)


class TaskSpec(Section, ABC):
    """A job's [task] section. Each kind of task is one subclass."""

    kind: str
    data: OfferedName | None = None
    """Which of each site's data sets to use, where it offers several."""
    starts_again: ClassVar[bool] = True
    """Whether a run drops its model when a site's data changes, so as never to mix the two."""

    def check_sites(self, sites: list[str]) -> None:
        """Refuses names that are none of the job's sites. `agree` sees only those present."""

    def private(self) -> "TaskSpec":
        """The same section as a kind of task that shows nothing of the rows, for a private job.

        Its summary's document and its first point rest on no row. Neither do its answers in the
        set-up, which are all documents.
        """
        raise InputError(f'kind = "{self.kind}" has no private method. Remove privacy.epsilon.')

    def check_privacy(self, privacy: Privacy) -> None:
        """Refuses a private job that would waste its ε, before any site hears of it."""

    def exposure(self) -> tuple[str, str] | None:
        """What the job would show of a single site in spite of masks, and how to avoid that."""
        return None

    def treatment(self, site: str) -> object:
        """All that the job says of this site by name. Equal for sites whose rows count alike."""
        return None

    def trainers(self, sites: Iterable[str]) -> list[str]:
        """Those of the sites whose rows are in the model's sums."""
        return list(sites)

    @abstractmethod
    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        """At a site: reads the data. `factory` is the owner's --task, if any."""

    def check_summary(self, summary: Summary) -> None:
        """Runs as a summary arrives. A ValueError from it refuses that site by name."""

    @abstractmethod
    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        """At the coordinator, with the members in name order. `method` is the job's, or "auto".

        Every member answers each query. If the members change, it is called again from the start.
        """

    def restore(
        self, summaries: Mapping[str, Summary], saved: Document | None, method: str
    ) -> Agreement:
        """The agreement of a checkpoint, with no site at hand.

        `saved` is what `Agreement.saved` gave, or None if the checkpoint is of format 1. The
        default suits a task whose `agree` asks nothing.
        """
        try:
            next(self.agree(summaries, method))
        except StopIteration as done:
            agreement: Agreement = done.value
            return agreement
        raise NotImplementedError(f"{type(self).__name__} puts queries, so it needs `restore`.")


def shares_by_rows(rows: Mapping[str, int]) -> dict[str, float]:
    total = sum(rows.values())
    return {site: count / total for site, count in rows.items()}
