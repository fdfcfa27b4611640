"""The dialogues in their order, and what their outcome means for a run and its model file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isnan

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply
from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.estimability import (
    DETERMINED,
    PROJECTION,
    Estimability,
    Fault,
    assess,
    determined_fields,
    tell_determined,
    tell_projection,
)
from tersefed_core.tables.inference.likelihood import Likelihood, count_contrasts
from tersefed_core.tables.inference.newton import MOST_ROUNDS, QUERIES_PER_STEP, Fit, Newton
from tersefed_core.tables.inference.null_model import NullModel, null_fields, read_null, tell_null
from tersefed_core.tables.inference.residuals import (
    RESIDUALS,
    overdispersion,
    sum_residuals,
    tell_residuals,
)
from tersefed_core.tables.inference.sandwich import read_meat
from tersefed_core.tables.inference.summary import (
    CONFIRMED,
    UNSETTLED,
    Conclusion,
    contrasts,
    criteria,
    fault_warnings,
    summarise,
)
from tersefed_core.tables.inference.sums import IncompleteError, SiteRows, whole
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import Finish

SURVEY = "survey"
MAX_COEFFICIENTS = 2000
MAX_CHECKED = 500
"""A penalised model with more features is for prediction, and its terms are not checked."""

_DOUBTFUL = (
    "Perhaps collinear: {}. No single site's rows tell their effects apart, so their coefficients "
    "may depend on the penalty alone. To see which do, run the job with task.l2 = 0."
)
_SPENT = (
    "The fit used all of its rounds before it converged. Raise stop.rounds, or go on from this "
    "result with --init."
)
_FRACTIONS = (
    "The target '{}' is not always a whole number. The estimates stand, but there is no "
    'likelihood and so no AIC, and the standard errors need task.errors = "robust". For a rate, '
    "give the count as the target, and the log of the exposure as task.offset."
)


@dataclass(frozen=True)
class Solution:
    found: Estimability
    null: NullModel
    fit: Fit | None
    """None if the point was too far off for the rounds at hand."""


def count_coefficients(design: Design) -> int:
    return design.size * count_contrasts(design.schema.outputs)


def why_no_inference(design: Design, objective: str) -> str:
    if objective != "pooled":
        return 'only objective = "pooled" has them'
    if design.schema.l2:
        return "the l2 penalty biases the fit; task.l2 = 0 gives them"
    if count_coefficients(design) > MAX_COEFFICIENTS:
        return f"the model has over {MAX_COEFFICIENTS:,} coefficients"
    return ""


def ends_by_newton(design: Design, family: Family, objective: str) -> bool:
    """A loss of unbounded curvature needs that under a penalty too.

    Its first gradient can be of any size, so no tolerance relative to it means much.
    """
    wild = family.bound is None and objective == "pooled" and design.size <= MAX_COEFFICIENTS
    return wild or not why_no_inference(design, objective)


def solve(
    design: Design,
    family: Family,
    settings: TableSettings,
    rows: Mapping[str, int],
    point: Vector,
    spare_rounds: int,
    afar: bool = True,
) -> Dialogue[Solution]:
    """The exact fit of the training sites' `rows`. Unless `afar`, a solver has found `point`."""
    fields = determined_fields(design, len(rows)) | null_fields(family, len(rows))
    sums = yield from whole(Query(SURVEY, fields), rows)
    null = read_null(family, sums, bool(settings.offset))
    found = yield from assess(design, rows, sums)
    start = point.reshape(design.size, -1).copy()
    if afar and not start[: design.width].any():
        start[design.width :] = null.intercept
    # A penalty determines every direction.
    flat = found.null[:, :0] if design.schema.l2 else found.null
    rounds = spare_rounds if spare_rounds >= QUERIES_PER_STEP else 0
    newton = Newton(design, family, flat, rows, rounds, null.mass)
    return Solution(found, null, (yield from newton.solve(start, afar)))


def conclude(
    design: Design,
    family: Family,
    settings: TableSettings,
    rows: Mapping[str, int],
    point: Vector,
    spare_rounds: int,
    afar: bool = False,
) -> Dialogue[Conclusion]:
    objective = settings.objective
    reason, found, finish = why_no_inference(design, objective), None, None
    total, own_rounds = sum(rows.values()), spare_rounds >= QUERIES_PER_STEP
    try:
        if afar or not reason or (own_rounds and ends_by_newton(design, family, objective)):
            solution = yield from solve(design, family, settings, rows, point, spare_rounds, afar)
            found, fit = solution.found, solution.fit
            if afar and not (fit and fit.settled) and spare_rounds < MOST_ROUNDS:
                finish = finish_of(fit, total, found.faults) if fit else None
                finish = replace(finish or Finish(point, None, None, False, ""), message=_SPENT)
            elif fit and reason:
                finish = finish_of(fit, total, found.faults)
            elif fit:
                inferred = yield from infer(design, family, settings, rows, solution)
                if own_rounds:
                    faults = inferred.extras.arrays["faults"]
                    return replace(inferred, finish=finish_of(fit, total, faults))
                # Another method's answer stays the model.
                step = design.to_units(fit.point - point.reshape(fit.point.shape))
                arrays = inferred.extras.arrays | {"newton_step": contrasts(step)}
                return replace(inferred, extras=Document(inferred.extras.fields, arrays))
            reason = reason or (
                "the fit is short of its optimum. Raise stop.rounds, or lower stop.tolerance"
            )
        elif design.width and not design.schema.indices and design.width <= MAX_CHECKED:
            found = yield from assess(design, rows)
    except IncompleteError:
        reason = reason or "not every site sent its last report"
    note = f"The coefficients have no standard errors, as {reason}."
    if found is None:
        return Conclusion([note])
    faults = found.faults[:, None]
    warnings = fault_warnings(design, faults)
    if found.doubtful:
        warnings.append(
            _DOUBTFUL.format(listing((design.names[n] for n in found.doubtful), most=20))
        )
    extras = Document({"warnings": warnings}, {"faults": faults})
    return Conclusion([*warnings, note], extras, finish)


def infer(
    design: Design,
    family: Family,
    settings: TableSettings,
    rows: Mapping[str, int],
    solution: Solution,
) -> Dialogue[Conclusion]:
    """The errors, tests and statistics of an unpenalised fit."""
    fit, null, total, notes = solution.fit, solution.null, sum(rows.values()), []
    assert fit
    rank, robust = fit.directions.shape[1], settings.errors == "robust" or bool(settings.cluster)
    freedom = total - rank if family.quadratic else None
    dispersion = 1.0 if freedom is None else 2 * fit.loss / freedom if freedom else np.nan
    likelihood = family.log_likelihood(fit.loss, null.constant, total)
    scale = 2 * design.schema.target.scale**2
    statistics = criteria(likelihood, rank + family.quadratic, total) | {
        "deviance": scale * fit.loss,
        "null_deviance": scale * null.loss,
        "rows": total,
        "residual_df": total * count_contrasts(design.schema.outputs) - rank,
    }
    if family.quadratic:
        statistics["residual_sd"] = np.sqrt(dispersion * scale / 2)
    if isnan(null.constant):
        notes.append(_FRACTIONS.format(design.schema.target.name))
    sandwich = None
    if fit.settled and (robust or family.bound is None):
        sums = yield from sum_residuals(fit, robust, rows)
        sandwich = read_meat(sums, settings.cluster, total, freedom) if robust else None
        if family.bound is None and total > rank:
            statistics["dispersion"] = (pearson := float(sums["pearson"][0])) / (total - rank)
            notes += [] if robust else overdispersion(pearson, total - rank)
    faults = solution.found.faults
    found = summarise(
        design, fit, faults, statistics, dispersion=dispersion, freedom=freedom, sandwich=sandwich
    )
    fields = found.extras.fields | {"warnings": found.notes + notes}
    return replace(found, notes=found.notes + notes, extras=Document(fields, found.extras.arrays))


def finish_of(fit: Fit, rows: int, faults: Array) -> Finish:
    message = CONFIRMED
    if not fit.settled:
        message = UNSETTLED
    elif faults.all() and (faults == Fault.SEPARATION).any():
        message = "The classes are separated, so no coefficient has an estimate."
    residual = norm(fit.gradient) / rows
    return Finish(fit.point.ravel(), residual, fit.loss / rows, fit.settled, message)


def answer(site: SiteRows, family: Family, point: Vector, topic: str, given: Document) -> Reply:
    """A site's half of all of these."""
    if topic == DETERMINED:
        return tell_determined(site)
    if topic == SURVEY:
        return {**tell_determined(site), **tell_null(family, site.rows)}
    if topic == PROJECTION:
        return tell_projection(site, given)
    if topic == RESIDUALS:
        return tell_residuals(site, family, point, given)
    return Likelihood(site, family).answer(point, topic, given)
