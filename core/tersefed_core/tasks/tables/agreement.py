"""The coordinator's side of a job on tables."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, TersefedError, listing
from tersefed_core.tasks.agreement import (
    Agreement,
    Curvature,
    Findings,
    Metrics,
    Problem,
    Summary,
    Table,
    shares_by_rows,
)
from tersefed_core.tasks.tables.agreeing.describe import describe
from tersefed_core.tasks.tables.agreeing.merge import merge_columns, merge_labels, merge_target
from tersefed_core.tasks.tables.agreeing.profile import Profile
from tersefed_core.tasks.tables.fitted.model import Model
from tersefed_core.tasks.tables.inference import infer, why_no_inference
from tersefed_core.tasks.tables.metrics import combine, remarks
from tersefed_core.tasks.tables.reading.libsvm import is_stray
from tersefed_core.tasks.tables.schema import Schema
from tersefed_core.tasks.tables.sketch import count_groups
from tersefed_core.tasks.tables.spec import TableSpec

MAX_PARAMETERS = 1 << 28


class TableAgreement(Agreement):
    spec: TableSpec

    def __init__(self, spec: TableSpec, summaries: Mapping[str, Summary], method: str) -> None:
        self.profiles = {site: _profile(site, summary) for site, summary in summaries.items()}
        rows = _training_rows(spec, self.profiles)
        worst = spec.objective == "worst-site"
        shares = dict.fromkeys(rows, 1 / len(rows)) if worst else shares_by_rows(rows)
        outright = worst and spec.site_penalty > 0 and method in ("auto", "lbfgs")
        filled = {"l2": 1 / sum(rows.values()) if spec.l2 is None else spec.l2}
        if worst:
            filled["weight_penalty"] = spec.site_penalty
        spec = spec.model_copy(update=filled)
        form = "loss" if outright or spec.objective == "pooled" else spec.objective
        self.left_out: dict[str, str] = {}
        self.schema = schema = Schema(
            l2=filled["l2"],
            form=form,
            sites=shares if spec.site_intercepts or form == "worst-site" else {},
            site_intercepts=spec.site_intercepts,
            **self._features(spec, rows),
            **_target(spec, {site: self.profiles[site] for site in rows}),
        )
        if schema.layout.size > MAX_PARAMETERS:
            raise InputError(
                f"{schema.width:,} features and {schema.outputs:,} outputs make a model of over "
                f"{MAX_PARAMETERS:,} parameters. Use fewer features or labels."
            )
        problem = Problem(
            schema.layout,
            shares,
            rows,
            has_loss=form == "loss",
            tolerance=1e-8,
            min_batch=max(self.profiles[site].min_rows for site in rows),
            weight_penalty=spec.site_penalty if outright else None,
            curvature=self._curvature(rows) if spec.objective == "pooled" else None,
        )
        super().__init__(spec, problem, Document(schema.dump()))
        self.rows = {site: summary.rows for site, summary in summaries.items()}
        self.first_point = schema.layout.project(schema.layout.zeros())

    def _curvature(self, rows: Mapping[str, int]) -> Curvature:
        terms = sum(count_groups(n, self.profiles[site].min_count) for site, n in rows.items())
        labels = len(self.schema.labels)
        return Curvature(terms, constant=not labels, peaks_at_zero=labels == 2)

    def _features(self, spec: TableSpec, rows: Mapping[str, int]) -> dict[str, Any]:
        sparse = {site: p.indices for site, p in self.profiles.items() if p.indices}
        if not sparse:
            columns, self.left_out = merge_columns(spec, self.profiles, rows)
            return {"columns": columns}
        if named := [site for site in self.profiles if site not in sparse]:
            raise InputError(
                f"The data is LIBSVM at {listing(sparse)}, but has named columns at "
                f"{listing(named)}. Use one form everywhere."
            )
        firsts, stops = zip(*(sparse[site] for site in rows), strict=True)
        *others, widest = sorted(stops)
        if others and is_stray(widest, others[-1]):
            raise InputError(
                f"The indices at {list(rows)[stops.index(widest)]} reach {widest - 1:,}, and "
                f"those elsewhere only {others[-1] - 1:,}. Number the features alike everywhere."
            )
        return {"indices": (min(firsts), widest)}

    def describe(self) -> tuple[list[Table], list[str]]:
        return self._description

    @cached_property
    def _description(self) -> tuple[list[Table], list[str]]:
        return describe(self.spec, self.schema, self.profiles, self.left_out)

    def export(self, point: Vector) -> Document:
        return Model(self.spec, self.schema, self.schema.layout.split(point)).to_document()

    def adopt(self, model: Document) -> Vector:
        return Model.from_document(model).point_in(self.schema)

    def evaluate(self, point: Vector) -> Dialogue[Findings]:
        totals = yield Query("report", {"report": PerSite(lambda own: own)}, point=point)
        reports = totals.per_site["report"]
        schema, trainers = self.schema, self.problem.shares

        def judge(*chosen: Document) -> Metrics:
            return combine(schema, "train", chosen) | combine(schema, "test", chosen)

        reason = why_no_inference(schema, self.spec)
        if not reason and not trainers.keys() <= reports.keys():
            reason = "not every site sent its last report"
        if reason:
            extras, notes = Document(), [f"The coefficients have no standard errors, as {reason}."]
        else:
            weights = schema.layout.split(point)["weights"]
            extras, notes = infer(schema, weights, {site: reports[site] for site in trainers})
        by_site = {site: judge(report) for site, report in reports.items()}
        return Findings(judge(*reports.values()), by_site, remarks(schema, reports) + notes, extras)


def _profile(site: str, summary: Summary) -> Profile:
    try:
        return Profile.model_validate(summary.document.fields)
    except ValidationError:
        raise TersefedError(
            f"The summary from {site} is malformed. Run the same version of tersefed everywhere."
        ) from None


def _training_rows(spec: TableSpec, profiles: Mapping[str, Profile]) -> dict[str, int]:
    rows = {site: own.rows for site, own in profiles.items() if site not in spec.holdout_sites}
    if not rows:
        raise InputError("task.holdout_sites holds out every site. Leave some to train on.")
    return rows


def _target(spec: TableSpec, profiles: Mapping[str, Profile]) -> dict[str, Any]:
    target = merge_target(profiles)
    if spec.kind == "linear":
        return {"target": target}
    labels, prior = merge_labels(spec, target.name, profiles)
    if spec.objective == "auc" and len(labels) > 2:
        raise InputError(
            f"The objective \"auc\" needs two classes, but '{target.name}' has {len(labels)}. "
            "Name the positive ones in task.positive."
        )
    return {"target": target, "labels": labels, "prior": prior, "positive": spec.positive}
