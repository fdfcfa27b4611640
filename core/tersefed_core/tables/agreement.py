"""The coordinator's side of a job on tables."""

from functools import cached_property

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Tensors, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, listing
from tersefed_core.floor import Floor
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.exhibits import joined
from tersefed_core.tables.families import FAMILIES, family_of
from tersefed_core.tables.inference.conclusion import (
    conclude,
    count_coefficients,
    ends_by_newton,
    why_no_inference,
)
from tersefed_core.tables.inference.heterogeneity import compare_sites
from tersefed_core.tables.inference.sandwich import ONE_CLUSTER
from tersefed_core.tables.inference.site_estimates import MAX_ESTIMATES
from tersefed_core.tables.objectives.sketch import count_groups
from tersefed_core.tables.report.carry import carry
from tersefed_core.tables.report.metrics import measure
from tersefed_core.tables.report.model import Model
from tersefed_core.tables.schema.description import Description
from tersefed_core.tables.schema.negotiation import Negotiated
from tersefed_core.tables.schema.sample import Selection
from tersefed_core.tables.schema.schema import Fields, Schema
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tasks.agreement import (
    Agreement,
    Curvature,
    Findings,
    Problem,
    Table,
    TaskSpec,
    shares_by_rows,
)

MAX_PARAMETERS = 1 << 28
_SOLVERS_ROUNDS = 100
"""A fit with standard errors needs an exact Hessian anyway, so after these Newton's steps pay."""
SMALL_MODEL = 256
"""Coefficients. A Hessian then takes under a megabyte, and a solver's many rounds cost more."""


class Settlement(Fields):
    """All that the set-up found. A checkpoint holds it."""

    outline: Schema
    selection: Selection
    description: Description
    rows: dict[str, int]
    """At every member."""
    min_batch: int
    min_count: int = Floor.min_count
    """The highest of the sites' floors."""
    groups: int
    """In the sites' sketches of their Hessians."""

    def model_file(self, settings: TableSettings, design: Design, tensors: Tensors) -> Document:
        named = settings.named_sites().items()
        own_ways = any(sites for key, sites in named if key != "holdout_sites")
        sites, filled = [*self.rows] * own_ways, self.description.filled
        return Model(settings, design, tensors, sites, filled).to_document()


def settle(settings: TableSettings, negotiated: Negotiated, method: str) -> Settlement:
    profiles = negotiated.profiles
    trainers = {site: own for site, own in profiles.items() if site not in settings.holdout_sites}
    shares = _shares(settings, {site: own.rows for site, own in trainers.items()})
    # lbfgs solves for the sites' weights outright, and other methods play the game.
    outright = settings.site_penalty > 0 and method in ("auto", "lbfgs")
    loss = settings.objective == "pooled" or (settings.objective == "worst-site" and outright)
    form = "loss" if loss else settings.objective
    total = sum(own.rows for own in trainers.values())
    objective: dict[str, object] = {
        "l2": 1 / total if settings.l2 is None else settings.l2,
        "form": form,
        "sites": shares if settings.site_intercepts or form == "worst-site" else {},
        "site_intercepts": settings.site_intercepts,
    }
    family, target = FAMILIES.get(settings.kind), negotiated.schema.target
    if family and not (family.labelled or family.standardised):
        objective["target"] = target.model_copy(update={"centre": 0.0, "scale": 1.0})
    return Settlement(
        outline=negotiated.schema.model_copy(update=objective),
        selection=negotiated.selection,
        description=negotiated.description,
        rows={site: own.rows for site, own in profiles.items()},
        min_batch=max(own.min_rows for own in trainers.values()),
        min_count=max(own.min_count for own in profiles.values()),
        groups=sum(count_groups(own.rows, own.min_count) for own in trainers.values()),
    )


class TableAgreement(Agreement):
    def __init__(self, settings: TableSettings, settlement: Settlement) -> None:
        self.schema = schema = settlement.outline
        self.design = design = Design(schema)
        if design.layout.size > MAX_PARAMETERS:
            raise InputError(
                f"{design.width:,} features and {schema.outputs:,} outputs make a model of over "
                f"{MAX_PARAMETERS:,} parameters. Use fewer features or labels."
            )
        if settings.quantities and settings.objective == "auc":
            raise InputError(
                f'The objective "auc" does not support {listing(settings.quantities)}. Remove '
                "that key, or use another objective."
            )
        if settings.offset and schema.outputs > 1:
            raise InputError(
                f"An offset needs a single score, and '{schema.target.name}' has "
                f"{schema.outputs} classes. Remove task.offset, or name task.positive."
            )
        worst = settings.objective == "worst-site"
        resolved = {"l2": schema.l2, "on_missing": settings.missing_rule}
        self._settings = settings = settings.model_copy(
            update=resolved | ({"weight_penalty": settings.site_penalty} if worst else {})
        )
        self._settlement, self._family = settlement, family_of(settings.kind, schema)
        rows = {s: count for s, count in settlement.rows.items() if s not in settings.holdout_sites}
        curvature = Curvature(settlement.groups, self._family.quadratic, self._family.peaks_at_zero)
        by_newton = ends_by_newton(design, self._family, settings.objective)
        asked = settings.errors == "robust" or settings.cluster or settings.site_estimates
        if asked and (reason := why_no_inference(design, settings.objective)):
            raise InputError(f"There can be no standard errors, as {reason}. Use fewer terms.")
        if settings.cluster == SITE and len(rows) < 2:
            raise InputError(ONE_CLUSTER)
        if settings.site_estimates and count_coefficients(design) > MAX_ESTIMATES:
            raise InputError(
                f"task.site_estimates takes up to {MAX_ESTIMATES} coefficients, and the model has "
                f"{count_coefficients(design):,}. Remove it, or use fewer terms."
            )
        problem = Problem(
            design.layout,
            _shares(settings, rows),
            rows,
            has_loss=schema.form == "loss",
            tolerance=1e-8,
            min_batch=settlement.min_batch,
            weight_penalty=settings.site_penalty if worst and schema.form == "loss" else None,
            curvature=curvature if schema.form == "loss" else None,
            finish_after=_SOLVERS_ROUNDS if by_newton else None,
            prefers_direct=by_newton and count_coefficients(design) <= SMALL_MODEL,
        )
        terms = {"schema": schema.dump(), "selection": settlement.selection.dump()}
        assert isinstance(settings, TaskSpec)
        super().__init__(settings, problem, Document(terms))
        self.rows, self.notes = settlement.rows, settlement.description.for_result

    @cached_property
    def first_point(self) -> Vector:  # type: ignore[override]
        """Made only once the run knows that the model fits in memory."""
        layout = self.design.layout
        point = layout.zeros()
        if start := self._family.first_intercept():
            layout.split(point)["intercepts"][:] = start
        return layout.project(point)

    def saved(self) -> Document:
        return Document(self._settlement.dump())

    def describe(self) -> tuple[list[Table], list[str]]:
        return self._settlement.description.tables, self._settlement.description.notes

    def export(self, point: Vector) -> Document:
        return self._settlement.model_file(
            self._settings, self.design, self.design.layout.split(point)
        )

    def adopt(self, model: Document) -> Vector:
        return carry(Model.from_document(model), self._settings.kind, self.design)

    def evaluate(self, point: Vector) -> Dialogue[Findings]:
        return measure(self._family, point, self._settlement.min_count, self._settings.quantities)

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        model, afar = (self.design, self._family, self._settings), self.is_direct
        found = yield from conclude(*model, self.problem.rows, point, spare_rounds, afar)
        findings = yield from self._last_report(found.finish.point if found.finish else point)
        notes, extras = findings.notes + found.notes, joined(found.extras, findings.extras)
        if self._settings.site_estimates and "standard_errors" in extras.arrays:
            faults, trainers = extras.arrays["faults"], self.problem.rows
            by_site = yield from compare_sites(self.design, self._family, faults, trainers)
            notes, extras = notes + by_site.notes, joined(extras, by_site.extras)
        metrics = findings.metrics | found.metrics
        return Findings(metrics, findings.site_metrics, notes, extras, found.finish)

    def _last_report(self, point: Vector) -> Dialogue[Findings]:
        return self.evaluate(point)


def _shares(settings: TableSettings, rows: dict[str, int]) -> dict[str, float]:
    return shares_by_rows(dict.fromkeys(rows, 1) if settings.objective == "worst-site" else rows)
