"""What any fit's covariance gives: errors, joint tests and the matrix itself, in own units."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite, log

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.exhibits import Exhibit, joined, shown
from tersefed_core.tables.inference.estimability import Fault
from tersefed_core.tables.inference.newton import Fit
from tersefed_core.tables.inference.sandwich import Sandwich
from tersefed_core.tables.inference.wald import covariance_root, joint_test
from tersefed_core.tables.schema.schema import OTHER
from tersefed_core.tasks.agreement import Finish
from tersefed_core.tasks.metrics import Metrics

MAX_COVARIANCE = 200
"""The most coefficients whose covariances a result lists."""
_METRICS = ("log_likelihood", "aic", "bic", "deviance", "null_deviance")

_FAULTS = {
    Fault.NEVER_VARIES: "No effect can be estimated for what never varies: {}.",
    Fault.COLLINEAR: "Collinear columns: {}. The data cannot tell their effects apart, so none of "
    "them can be estimated. List one of them in task.ignore.",
    Fault.CONFOUNDED_WITH_SITE: "Confounded with the site: {}. These terms differ only between "
    "sites, so their effects cannot be told from the sites' own intercepts. Remove "
    "task.site_intercepts, or list them in task.ignore.",
    Fault.SEPARATION: "Separation: {}. In some rows these predict the target perfectly, so they "
    "have no finite estimate. Merge rare levels, ignore the column, or use a penalty (task.l2).",
}
CONFIRMED = "An exact Newton step confirms the optimum."
UNSETTLED = (
    "Exact Newton steps did not settle, so no coefficient is given. Either some columns are "
    "almost exactly collinear, or the rounds ran out. Centre a column before you take its powers, "
    "look for a row with an extreme value, leave a column out, or raise stop.rounds."
)


@dataclass(frozen=True)
class Conclusion:
    notes: list[str] = field(default_factory=list)
    extras: Document = field(default_factory=Document)
    """For the model file: `faults`, `standard_errors`, the exhibits and the methods."""
    finish: Finish | None = None
    metrics: Metrics = field(default_factory=dict)


def criteria(log_likelihood: float, parameters: int, rows: int) -> dict[str, float]:
    """The first of a fit's `statistics`. `rows` is what the BIC counts."""
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": log(max(rows, 1)) * parameters - 2 * log_likelihood,
        "parameters": parameters,
    }


def summarise(
    design: Design,
    fit: Fit,
    faults: Array,
    statistics: Mapping[str, float],
    *,
    dispersion: float = 1.0,
    freedom: int | None = None,
    sandwich: Sandwich | None = None,
    intercept: bool = True,
) -> Conclusion:
    """All but the `finish`. `faults` go by feature and intercept, as `assess` gives them.

    The covariance is `dispersion` times DDᵀ for the fit's directions D, or else the `sandwich`.
    Tests are by t and F with `freedom`, and with none by the normal and χ².
    """
    root, faults = covariance_root(design, fit, faults, sandwich.meat if sandwich else None)
    root *= 1.0 if sandwich and freedom != 0 else np.sqrt(dispersion)
    if not intercept:
        faults[design.width :] = Fault.NONE
    errors = np.where(faults, np.nan, np.linalg.norm(root, axis=2))
    warnings = fault_warnings(design, faults) + [UNSETTLED] * (not fit.settled)
    if freedom == 0:
        warnings.append("No standard errors: there are no more rows than coefficients.")
    methods, statistics = [], dict(statistics)
    if sandwich:
        warnings += sandwich.notes
        methods.append(sandwich.method)
    if sandwich and sandwich.clusters:
        freedom, statistics["clusters"] = sandwich.clusters - 1, sandwich.clusters
    exhibits = []
    if fit.settled and freedom != 0:
        tests = _joint_tests(design, contrasts(design.to_units(fit.point)), root, faults, freedom)
        methods += ["Each term of several coefficients had a joint Wald test."] * len(tests)
        exhibits += tests + _covariance(design, root, faults, listed(design, faults, intercept))
    statistics = {name: own for name, own in statistics.items() if fit.settled and isfinite(own)}
    if statistics:
        columns = _columns(("statistic", "value"), [*statistics.items()])
        exhibits.append(Exhibit.of("fit", "Fit", columns))
    fields = {"degrees_of_freedom": freedom, "warnings": warnings}
    extras = Document(fields, {"standard_errors": errors, "faults": faults})
    metrics = {name: float(statistics[name]) for name in _METRICS if name in statistics}
    return Conclusion(warnings, joined(extras, shown(*exhibits, methods=methods)), None, metrics)


def contrasts(values: Array) -> Array:
    """Of many classes, each with the first."""
    return values if values.shape[1] == 1 else values[:, 1:] - values[:, :1]


def listed(design: Design, faults: Array, intercepts: bool) -> list[int]:
    """The places that have a row: the intercepts, then the columns as the first site has them."""
    positions = [term.column.position for term in design.terms for _ in term.names]
    features = np.argsort(positions, kind="stable").tolist() or range(design.width)
    unused = np.flatnonzero(faults[:, 0] == Fault.NEVER_VARIES)
    hidden = {*design.references, *(n for n in unused if design.names[n].endswith(f"={OTHER}"))}
    order = [*(range(design.width, design.size) if intercepts else ()), *features]
    return [place for place in order if place not in hidden]


def fault_warnings(design: Design, faults: Array) -> list[str]:
    warnings = []
    for fault, text in _FAULTS.items():
        named = [design.names[place] for place in np.flatnonzero((faults == fault).any(axis=1))]
        if named:
            warnings.append(text.format(listing(named, most=20)))
    return warnings


def _joint_tests(
    design: Design, values: Array, root: Array, faults: Array, freedom: int | None
) -> list[Exhibit]:
    rows = []
    for term, places in sorted(design.terms.items(), key=lambda own: own[0].column.position):
        used = faults[places] != Fault.NEVER_VARIES
        if (size := int(used.sum())) < 2:
            continue
        statistic, p_value, note = np.nan, np.nan, Fault(faults[places][used].max()).note
        if not note:
            statistic, p_value = joint_test(values[places][used], root[places][used], freedom)
            note = "" if isfinite(statistic) else "singular covariance"
        rows.append((term.column.name, size, statistic, p_value, note))
    heads = "term", "df", "chi_squared" if freedom is None else "f_statistic", "p_value", "note"
    caption = "Wald tests that all of a term's coefficients are 0, with the other terms kept."
    if freedom is not None:
        caption += f" F has {freedom:,} degrees of freedom in its denominator."
    columns = _columns(heads if any(row[-1] for row in rows) else heads[:-1], rows)
    return [Exhibit.of("joint_tests", "Joint tests", columns, caption)] if rows else []


def _covariance(design: Design, root: Array, faults: Array, order: list[int]) -> list[Exhibit]:
    labels = design.schema.labels[1:] if design.schema.outputs > 1 else [""]
    names = [f"{label}{label and ': '}{design.names[n]}" for label in labels for n in order]
    if not 0 < len(names) <= MAX_COVARIANCE:
        return []
    rows = np.where(faults[..., None], np.nan, root)[order].swapaxes(0, 1).reshape(len(names), -1)
    matrix = rows @ rows.T
    matrix[faults[order].T.ravel() > 0] = np.nan  # even where there is no direction at all
    head = "(term)" if "term" in names else "term"
    columns = {head: names} | dict(zip(names, matrix.T, strict=True))
    return [Exhibit.of("covariance", "Covariance of the coefficients", columns)]


def _columns(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> dict[str, Array]:
    cells = np.array(rows, object)
    return dict(zip(heads, cells.T, strict=False))
