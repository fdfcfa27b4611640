"""The dialogues in their order, and what their outcome means for a run and its model file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array, Tensors, Vector, norm
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.estimability import Estimability, Fault, assess
from tersefed_core.tables.inference.likelihood import count_contrasts
from tersefed_core.tables.inference.newton import QUERIES_PER_STEP, Fit, Newton
from tersefed_core.tables.inference.sums import IncompleteError
from tersefed_core.tables.inference.wald import standard_errors
from tersefed_core.tasks.agreement import Finish

MAX_COEFFICIENTS = 2000
MAX_CHECKED = 500
"""A penalised model with more features is for prediction, and its terms are not checked."""

_FAULTS = {
    Fault.NEVER_VARIES: "No effect can be estimated for what never varies: {}.",
    Fault.COLLINEAR: "Collinear columns: {}. The data cannot tell their effects apart, so none of "
    "them can be estimated. List one of them in task.ignore.",
    Fault.CONFOUNDED_WITH_SITE: "Confounded with the site: {}. The sites' intercepts take up "
    "whatever differs only between sites, so these cannot be estimated. Remove "
    "task.site_intercepts, or list them in task.ignore.",
    Fault.SEPARATION: "Separation: {}. In some rows these predict the target perfectly, so they "
    "have no finite estimate. Merge rare levels, ignore the column, or use the default task.l2.",
}
_DOUBTFUL = (
    "Perhaps collinear: {}. No single site's rows tell their effects apart, so these may rest on "
    "the penalty. task.l2 = 0 shows which do."
)
_UNSETTLED = (
    "Exact Newton steps did not settle, so no coefficient is given. The columns are too nearly "
    "collinear for 16 digits, or the budget ran out. Centre any powers, look for a row with "
    "an extreme value, leave a column out, or raise stop.rounds."
)


@dataclass(frozen=True)
class Conclusion:
    notes: list[str] = field(default_factory=list)
    extras: Document = field(default_factory=Document)
    """For the model file: `faults`, `standard_errors`, and the step to the exact coefficients."""
    finish: Finish | None = None


def why_no_inference(design: Design, objective: str) -> str:
    if objective != "pooled":
        return 'only objective = "pooled" has them'
    if design.schema.l2:
        return "the l2 penalty biases the fit; task.l2 = 0 gives them"
    if design.size * count_contrasts(design.schema.outputs) > MAX_COEFFICIENTS:
        return f"the model has over {MAX_COEFFICIENTS:,} coefficients"
    return ""


def conclude(
    design: Design,
    family: Family,
    objective: str,
    rows: Mapping[str, int],
    point: Vector,
    spare_rounds: int,
) -> Dialogue[Conclusion]:
    """`rows` are the training sites'."""
    reason, found, fit = why_no_inference(design, objective), None, None
    rounds = spare_rounds if spare_rounds >= QUERIES_PER_STEP else 0
    try:
        if design.width and not (reason and (design.schema.indices or design.width > MAX_CHECKED)):
            found = yield from assess(design, rows)
        if not reason:
            found = found or Estimability(
                np.zeros(design.size, np.uint8), np.zeros((design.size, 0))
            )
            start = point.reshape(design.size, -1)
            fit = yield from Newton(family, found.null, rows, rounds).solve(start)
            reason = "the fit is short of its optimum. Raise stop.rounds, or lower stop.tolerance"
    except IncompleteError:
        reason = reason or "not every site sent its last report"
    if found and fit:
        return _with_errors(
            design, family, found, fit, sum(rows.values()), None if rounds else start
        )
    note = f"The coefficients have no standard errors, as {reason}."
    if found is None:
        return Conclusion([note])
    faults = found.faults[:, None]
    warnings = _warnings(design, faults)
    if found.doubtful:
        warnings.append(
            _DOUBTFUL.format(listing((design.names[n] for n in found.doubtful), most=20))
        )
    return Conclusion([*warnings, note], Document({"warnings": warnings}, {"faults": faults}))


def _with_errors(
    design: Design, family: Family, found: Estimability, fit: Fit, rows: int, kept: Array | None
) -> Conclusion:
    """`kept` is another method's answer, which stays the model."""
    freedom = rows - fit.directions.shape[1] if family.quadratic else None
    dispersion = 1.0 if freedom is None else 2 * fit.loss / freedom if freedom else np.nan
    errors, faults = standard_errors(design, fit, found.faults, dispersion)
    warnings = _warnings(design, faults) + [_UNSETTLED] * (not fit.settled)
    if freedom == 0:
        warnings.append("No standard errors: there are no more rows than coefficients.")
    arrays: Tensors = {"standard_errors": errors, "faults": faults}
    extras = Document({"degrees_of_freedom": freedom, "warnings": warnings}, arrays)
    if kept is not None:
        step = design.to_units(fit.point - kept)
        arrays["newton_step"] = step if step.shape[1] == 1 else step[:, 1:] - step[:, :1]
        return Conclusion(warnings, extras)
    residual, message = norm(fit.gradient) / rows, "An exact Newton step confirms the optimum."
    if not fit.settled:
        message = _UNSETTLED
    elif faults.all() and (faults == Fault.SEPARATION).any():
        message = "The classes are separated, so no coefficient has an estimate."
    finish = Finish(fit.point.ravel(), residual, fit.loss / rows, fit.settled, message)
    return Conclusion(warnings, extras, finish)


def _warnings(design: Design, faults: Array) -> list[str]:
    warnings = []
    for fault, text in _FAULTS.items():
        named = [design.names[place] for place in np.flatnonzero((faults == fault).any(axis=1))]
        if named:
            warnings.append(text.format(listing(named, most=20)))
    return warnings
