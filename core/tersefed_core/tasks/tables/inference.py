"""Standard errors of an unpenalised fit, from one sum of the sites' Hessians."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from tersefed_core.arrays import Array, Tensors
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tasks.tables.encode import Matrix, Rows
from tersefed_core.tasks.tables.fitted.model import term_names
from tersefed_core.tasks.tables.losses import loss_of
from tersefed_core.tasks.tables.schema import Schema
from tersefed_core.tasks.tables.spec import TableSpec

MAX_COEFFICIENTS = 2000
_FLAT = 1e-10
"""An eigenvalue below this, in a matrix whose own scale is 1, counts as zero."""

UNUSED, COLLINEAR, SEPARATED = 1, 2, 3
FAULTS = ("", "never varies", "collinear", "separation")
_WARNINGS = {
    COLLINEAR: "Collinear columns: {}. The data cannot tell their effects apart, so their "
    "coefficients are arbitrary and have no standard errors. List one of them in task.ignore.",
    SEPARATED: "Separation: {}. In some rows these predict the target perfectly, so their "
    "coefficients grow without end and have no standard errors. Merge rare categories, ignore "
    "the column, or use the default task.l2.",
}


def why_no_inference(schema: Schema, spec: TableSpec) -> str:
    if spec.objective != "pooled":
        return 'only objective = "pooled" has them'
    if schema.l2:
        return "the l2 penalty biases the fit; task.l2 = 0 gives them"
    if (schema.width + schema.intercepts) * _contrasts(schema) > MAX_COEFFICIENTS:
        return f"the model has over {MAX_COEFFICIENTS:,} coefficients"
    return ""


def information(schema: Schema, scores: Array, rows: Rows) -> Tensors:
    """At a site: XᵀX, and the gradient and Hessian of its total loss. X ends in a column of ones.

    Of many classes the first is the reference, and has no coefficients.
    """
    loss, contrasts = loss_of(schema), _contrasts(schema)
    slopes = loss.total(scores.copy(), rows.targets)[1][-contrasts:]
    arrays = {
        "gram": _weighted_gram(rows.features, np.ones(len(rows))),
        "gradient": np.column_stack([rows.pull_back(slopes).T, slopes.sum(axis=1)]),
    }
    if not schema.labels:
        return arrays  # its Hessian is XᵀX
    chances = loss.mean(scores)[-contrasts:]
    hessian = np.empty((contrasts, schema.width + 1, contrasts, schema.width + 1))
    for j, k in product(range(contrasts), repeat=2):
        if j <= k:
            block = _weighted_gram(rows.features, chances[j] * ((j == k) - chances[k]))
            hessian[j, :, k] = hessian[k, :, j] = block
    return arrays | {"hessian": hessian}


def infer(
    schema: Schema, weights: Array, reports: Mapping[str, Document]
) -> tuple[Document, list[str]]:
    """At the coordinator: what the model file gains, and what its reader must be told.

    `reports` are the training sites'. Arrays have a row for each term and a column for each
    class but the first, in the data's own units.
    """
    gram, hessian, gradient = _add_up(schema, reports)
    contrasts, to_units = _contrasts(schema), _to_units(schema)
    basis, collinear = _whiten(gram, to_units)
    # In this basis XᵀX is the identity, so the Hessian's eigenvalues are means of p(1 − p).
    basis = np.kron(np.eye(contrasts), basis)
    curvatures, directions = np.linalg.eigh(basis.T @ hessian @ basis)
    curvatures, directions = np.maximum(curvatures, 1e-16), basis @ directions
    steps = -(gradient @ directions) / curvatures
    # Where the classes are separated the loss has no minimum: it is flat, and Newton walks on.
    endless = (curvatures < 1e-9) | ((curvatures < 1e-4) & (np.abs(steps) > 0.02))
    firm = curvatures > curvatures[endless].max(initial=0)

    dispersion, freedom = 1.0, None
    if not schema.labels:
        sums = [report.fields["train"] for report in reports.values()]
        if (freedom := sum(int(own["rows"]) for own in sums) - len(curvatures)) < 1:
            return Document(), ["No standard errors: there are no more rows than coefficients."]
        dispersion = 2 * sum(float(own["loss"]) for own in sums) / freedom
    if curvatures[firm] @ steps[firm] ** 2 > 1e-2 * max(dispersion, 1e-6):
        return Document(), [
            "No standard errors: the fit is short of its optimum. Raise stop.rounds, or lower "
            "stop.tolerance."
        ]
    loadings = np.kron(np.eye(contrasts), to_units) @ directions
    parts = loadings**2 / curvatures
    variances, newton_step, drift = (
        each.reshape(contrasts, -1).T
        for each in (parts @ firm, loadings @ (steps * firm), parts @ ~firm)
    )
    faults = np.where(drift > variances, SEPARATED, 0)
    faults[collinear] = COLLINEAR
    faults[np.diag(gram) == 0] = UNUSED
    arrays = {
        # Nothing holds an unused feature's weight at 0, and the codec's noise moves it.
        "weights": np.where(faults[: schema.width, :1] == UNUSED, 0, weights),
        "standard_errors": np.where(faults, np.nan, np.sqrt(dispersion * variances)),
        "newton_step": np.where(faults, 0, newton_step),
        "faults": faults.astype(np.uint8),
    }
    return Document({"degrees_of_freedom": freedom}, arrays), _warnings(schema, faults)


def _add_up(schema: Schema, reports: Mapping[str, Document]) -> tuple[Array, Array, Array]:
    size, contrasts = schema.width + schema.intercepts, _contrasts(schema)
    gram, gradient = np.zeros((size, size)), np.zeros(contrasts * size)
    hessian = np.zeros((contrasts * size, contrasts * size))
    for site, report in reports.items():
        own = np.append(np.arange(schema.width), schema.width + schema.intercept_mix(site).argmax())
        every = np.concatenate([own + contrast * size for contrast in range(contrasts)])
        arrays = report.arrays
        gram[np.ix_(own, own)] += arrays["gram"]
        gradient[every] += arrays["gradient"].ravel()
        second = arrays["hessian" if schema.labels else "gram"]
        hessian[np.ix_(every, every)] += second.reshape(len(every), -1)
    return gram, hessian, gradient


def _to_units(schema: Schema) -> Array:
    """The linear part of the map from the trained coefficients to those in the data's units."""
    centres, factors = schema.standardisation()
    matrix = np.diag(np.append(factors, np.ones(schema.intercepts)))
    matrix[schema.width :, : schema.width] = -centres * factors
    return matrix * schema.target.scale


def _whiten(gram: Array, to_units: Array) -> tuple[Array, Array]:
    """A basis B of what the data determines, with BᵀXᵀXB = I, and the terms that it does not."""
    lengths = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    flat, terms = values < _FLAT, to_units / lengths
    loose = np.linalg.norm(terms @ vectors[:, flat], axis=1) > 1e-5 * np.linalg.norm(terms, axis=1)
    return vectors[:, ~flat] / lengths[:, None] / np.sqrt(values[~flat]), loose


def _warnings(schema: Schema, faults: Array) -> list[str]:
    names = np.array(term_names(schema))
    return [
        text.format(listing(named, most=20))
        for fault, text in _WARNINGS.items()
        if (named := names[(faults == fault).any(axis=1)].tolist())
    ]


def _contrasts(schema: Schema) -> int:
    return max(1, len(schema.labels) - 1)


def _weighted_gram(features: Matrix, weights: Array) -> Array:
    width = features.shape[1]
    gram = np.zeros((width + 1, width + 1))
    for start in range(0, len(weights), step := 1 + (1 << 20) // (width + 1)):
        block, own = features[start : start + step], weights[start : start + step]
        dense = block if isinstance(block, np.ndarray) else block.toarray()
        dense = np.column_stack([dense, np.ones(len(own))])
        gram += (dense.T * own) @ dense
    return gram
