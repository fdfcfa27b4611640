"""A model's coefficients as contrasts, by name and in the data's own units, with any inference."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.inference.estimability import Fault
from tersefed_core.tables.inference.summary import listed
from tersefed_core.tables.inference.wald import wald_table
from tersefed_core.tables.report.model import Model

_NOTES = np.array([fault.note for fault in Fault], object)


def coefficient_table(document: Document) -> dict[str, Array]:
    """Columns, with a row for each term, and of many classes for each label and term."""
    model = Model.from_document(document)
    design, schema, tensors = model.design, model.schema, model.tensors
    labels, values = schema.labels, _contrasts(design, model.in_own_units())
    # A model of the first version lists what its own coefficients.csv does.
    as_stored = schema.version == 1
    if schema.outputs > 1 and not (as_stored and schema.l2):
        values = values - values[:, :1]
        labels, values = (labels, values) if schema.l2 else (labels[1:], values[:, 1:])
    faults = np.broadcast_to(tensors.get("faults", np.uint8(0)), values.shape)
    values = values + tensors.get("newton_step", 0)
    if not as_stored:
        # A penalty does settle a collinear term, though not by the data alone.
        values[faults == Fault.CONFOUNDED_WITH_SITE if schema.l2 else faults > 0] = np.nan
    columns = {"coefficient": values}
    if "standard_errors" in tensors:
        freedom = document.fields["degrees_of_freedom"]
        columns = wald_table(values, tensors["standard_errors"], freedom, model.family.ratio)
    if "standard_errors" in tensors or faults.any():
        columns["note"] = _NOTES[faults]
    heads = {"label": np.array(labels, object)} if schema.outputs > 1 else {}
    heads["term"] = np.array(design.names, object)[:, None]
    order = listed(design, faults, schema.form != "auc" and model.family.intercept)
    return {
        name: np.broadcast_to(column, values.shape)[order].T.ravel()
        for name, column in (heads | columns).items()
    }


def _contrasts(design: Design, values: Array) -> Array:
    """A penalty gives every level a weight. The reference's moves into the intercepts."""
    for term, places in design.terms.items():
        if term.reference is not None:
            base = values[places][term.reference].copy()
            values[places] -= base
            values[design.width :] += base
    return values
