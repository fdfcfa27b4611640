"""The workers' own task. The coordinator never runs it, and only checks that the sites match."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from stat import S_ISDIR
from statistics import mode
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, Field

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import InputError, listing
from tersefed_core.layout import Layout
from tersefed_core.privacy.errors import PublicError
from tersefed_core.tasks.agreement import (
    Agreement,
    LocalData,
    OfferedName,
    Problem,
    Summary,
    TaskFactory,
    TaskSpec,
    shares_by_rows,
)
from tersefed_core.tasks.matching import frozen_difference, renamed, trained_part
from tersefed_core.tasks.seeding import build_seeded
from tersefed_core.tasks.task import Site, Task

_MUST_MATCH = {
    "layout": "blocks (names, shapes, constraints or dtype)",
    "version": "version",
    "has_loss": "loss (some have one and some do not)",
    "trains": "training (some have a train method and some do not)",
}


class _Description(BaseModel):
    """A summary's account of the task. All above `local` must be the same at every site."""

    layout: Layout
    version: Any
    has_loss: bool
    trains: bool
    frozen: str
    frozen_tensors: dict[str, str] | None = None
    local: list[str] = Field(default_factory=list)
    batch: int
    min_batch: int
    takes_asked_steps: bool = False


class CustomSpec(TaskSpec):
    """The [task] section of a job on the workers' own task."""

    name: OfferedName | None = None
    """Which of each site's tasks to run, where it offers several."""
    params: dict[str, Any] = Field(default_factory=dict)
    starts_again: ClassVar[bool] = False
    """A file that was merely touched would cost days of training, so the run only notes it."""

    def private(self) -> TaskSpec:
        from tersefed_core.tasks.private_custom import PrivateCustomSpec  # a subclass of this

        return PrivateCustomSpec(**self.model_dump(exclude_unset=True))

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        task, first_point = self._build(site, factory)
        task.respect_floor(site.floor)
        task.settle_at(site.name)
        task.rehearse(first_point)
        summary = Summary(task.rows, _stamp(site), describe(task), fingerprint(first_point))
        return LocalData(summary, lambda terms: task, first_point)

    def _build(self, site: Site, factory: TaskFactory | None) -> tuple[Task, Vector]:
        """The task and its first point."""
        if factory is None:
            raise PublicError(
                'The job has kind = "custom", so it needs --task, as in --task mytask.py:task.'
            )
        task = build_seeded(factory, replace(site, params=self.params))
        if not isinstance(task, Task) or not getattr(task, "blocks", None):
            raise PublicError("The --task function must return a tersefed.Task that has `blocks`.")
        site.require_room_for(task.layout)
        first_point = task.layout.project(task.layout.join(task.first_point()))
        if not np.isfinite(first_point).all():
            raise InputError("The task's first point is not finite. Check its first_point().")
        if not first_point.view(np.uint8).any():
            first_point = task.layout.zeros()  # pages that are never written take no memory
        return task, first_point

    def check_summary(self, summary: Summary) -> None:
        self._described(summary.document)

    @staticmethod
    def _described(document: Document) -> _Description:
        return _Description.model_validate(document.fields)

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        yield from ()  # the summaries say all
        return self._agreement(summaries)

    def _agreement(self, summaries: Mapping[str, Summary]) -> "_CustomAgreement":
        told = {site: self._described(own.document) for site, own in summaries.items()}
        for key, meaning in _MUST_MATCH.items():
            values = {site: repr(getattr(own, key)) for site, own in told.items()}
            usual = mode(values.values())
            if odd := [site for site, value in values.items() if value != usual]:
                raise InputError(
                    f"The task at {listing(odd)} differs from the other sites' in its {meaning}. "
                    "Give every site the same task code and base model."
                )
        first = next(iter(told.values()))
        rows = {site: summary.rows for site, summary in summaries.items()}
        problem = Problem(
            first.layout,
            shares_by_rows(rows),
            rows,
            first.has_loss,
            tolerance=1e-6 if first.layout.dtype == "float64" else 1e-4,
            min_batch=max(1, *(own.min_batch for own in told.values())),
            own_batch=max(1, *(own.batch for own in told.values())) if first.trains else None,
            takes_asked_steps=all(own.takes_asked_steps for own in told.values()),
            has_local=any(own.local for own in told.values()),
        )
        local = sorted({name for own in told.values() for name in own.local})
        beside = _shared_frozen(told) | ({"local": local} if local else {})
        return _CustomAgreement(self, problem, beside)


def describe(task: Task) -> Document:
    fields = {
        "layout": asdict(task.layout),
        "version": task.version,
        "has_loss": task.has_loss,
        "trains": task.trains,
        "frozen": task.frozen,
        "batch": int(task.batch_size) if task.trains else 1,
        "min_batch": int(task.min_batch),
    }
    if task.frozen_tensors is not None:
        fields["frozen_tensors"] = task.frozen_tensors
    if task.local:
        fields["local"] = [*task.local]
    if task.takes_asked_steps:
        fields["takes_asked_steps"] = True
    return Document(fields)


def _shared_frozen(told: Mapping[str, _Description]) -> dict[str, Any]:
    """What most sites say of their frozen weights. The others are refused."""
    records = {
        site: own.model_dump(include={"frozen", "frozen_tensors"}, exclude_none=True)
        for site, own in told.items()
    }
    marks = {site: repr(own.get("frozen_tensors", own["frozen"])) for site, own in records.items()}
    commonest = mode(marks.values())
    usual = next(records[site] for site, mark in marks.items() if mark == commonest)
    if odd := {site: how for site in records if (how := frozen_difference(records[site], usual))}:
        raise InputError(
            f"The task at {listing(odd)} differs from the other sites' in its "
            f"{next(iter(odd.values()))}. Give every site the same task code and base model."
        )
    return usual


class _CustomAgreement(Agreement):
    """A model means something only beside the frozen weights that it was trained with."""

    def __init__(self, spec: CustomSpec, problem: Problem, beside: dict[str, Any]) -> None:
        super().__init__(spec, problem, Document())
        self._beside = beside
        self.record = Document()
        """What the set-up learned beyond the summaries."""

    def saved(self) -> Document:
        return self.record

    def export(self, point: Vector) -> Document:
        model = super().export(point)
        return Document(model.fields | self._beside, model.arrays)

    def adopt(self, model: Document) -> Vector:
        if model.fields.get("plain"):
            blocks = self.problem.layout.blocks
            return super().adopt(Document({}, trained_part(model.arrays, blocks, self._beside)))
        arrays = renamed(model.arrays, self.problem.layout.blocks)
        point = super().adopt(Document(model.fields, arrays))
        if how := frozen_difference(model.fields, self._beside):
            raise InputError(
                f"The model to start from was trained with {how} that differ from the sites'. Use "
                "the same base model, and the same seed if they are random."
            )
        return point


def _stamp(site: Site) -> str:
    """The data's format is the user's own, so sizes and times stand in for its content."""
    if site.data is None or not site.data.exists():
        return ""
    marks: list[int] = []
    for path in sorted(site.data.rglob("*")) if site.data.is_dir() else [site.data]:
        with suppress(OSError):  # a link to nothing, or a file that has just gone
            if not S_ISDIR((status := path.stat()).st_mode):
                marks += status.st_size, status.st_mtime_ns
    return fingerprint(np.array(marks))
