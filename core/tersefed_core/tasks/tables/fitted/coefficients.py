"""A model's coefficients by name and in the data's own units, with any inference on them."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tasks.tables.fitted.model import Model, term_names
from tersefed_core.tasks.tables.inference import FAULTS, UNUSED
from tersefed_core.tasks.tables.schema import OTHER, Schema


def coefficient_table(document: Document) -> dict[str, Array]:
    """Columns, with a row for each term, and of many classes for each label and term."""
    model = Model.from_document(document)
    schema, values = model.schema, np.vstack(model.in_own_units())
    labels = schema.labels
    if schema.outputs > 1 and schema.l2 == 0:
        # With no penalty only differences mean anything, so the first label is the reference.
        labels, values = labels[1:], values[:, 1:] - values[:, :1]
    columns = {"coefficient": values}
    if "standard_errors" in model.tensors:
        # The Hessian gives one Newton step for free, which removes what the tolerance left.
        values = values + model.tensors["newton_step"]
        columns = _inference(
            values, model.tensors["standard_errors"], document.fields["degrees_of_freedom"]
        )
        columns["note"] = np.array(FAULTS, object)[model.tensors["faults"]]
    terms = np.array(term_names(schema), object)[:, None]
    heads = {"label": np.array(labels, object)} if schema.outputs > 1 else {}
    order = _file_order(schema)
    if "note" in columns:
        unused = model.tensors["faults"][:, 0] == UNUSED
        order = [n for n in order if not (unused[n] and terms[n, 0].endswith(OTHER))]
    return {
        name: np.broadcast_to(column, values.shape)[order].T.ravel()
        for name, column in (heads | {"term": terms} | columns).items()
    }


def _inference(values: Array, errors: Array, freedom: int | None) -> dict[str, Array]:
    """Wald tests and 95% intervals: by Student's t for a linear fit, and else by the normal."""
    from scipy.special import ndtr, ndtri, stdtr, stdtrit

    with np.errstate(all="ignore"):
        tail = -np.abs(values / errors)
        reach = errors * (ndtri(0.975) if freedom is None else stdtrit(freedom, 0.975))
        columns = {
            "coefficient": values,
            "standard_error": errors,
            "ci_low": values - reach,
            "ci_high": values + reach,
            "p_value": 2 * (ndtr(tail) if freedom is None else stdtr(freedom, tail)),
        }
        if freedom is None:
            columns["odds_ratio"] = np.exp(values + 0 * errors)
            columns["odds_ratio_low"] = np.exp(columns["ci_low"])
            columns["odds_ratio_high"] = np.exp(columns["ci_high"])
    return columns


def _file_order(schema: Schema) -> list[int]:
    """The terms' places: the intercepts, and then the columns as the first site has them."""
    positions = [column.position for column in schema.columns for _ in column.entries]
    features = np.argsort(positions, kind="stable").tolist() or range(schema.width)
    intercepts = range(schema.width, schema.width + schema.intercepts)
    return [*(() if schema.form == "auc" else intercepts), *features]
