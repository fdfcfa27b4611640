"""Moves a model to another schema, so that it predicts the same as far as the two share terms."""

import numpy as np

from tersefed_core.arrays import Array, Vector
from tersefed_core.errors import InputError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.products import Product
from tersefed_core.tables.design.terms import Category, Term
from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.report.model import Model
from tersefed_core.tables.schema.schema import Schema
from tersefed_core.tables.spelling import Names

_NO_COLUMNS = "The model to start from has none of this job's columns. Remove --init."


def carry(model: Model, kind: str, design: Design) -> Vector:
    old, schema, layout = model.design, design.schema, design.layout
    if kind != model.settings.kind:
        raise InputError(
            f"The model to start from is {model.settings.kind}, and the job is of another kind. "
            "Remove --init."
        )
    if schema.dump() == old.schema.dump():
        return layout.join({name: model.tensors[name] for name in layout.blocks})
    values = _relabel(model.in_own_units(), old.schema, schema)
    reorder = _by_index if schema.indices else _by_column
    weights, shift = reorder(values[: old.width], old, design)
    z, (centres, factors) = (
        layout.split(point := layout.project(layout.zeros())),
        design.standardisation,
    )
    np.divide(weights, factors[:, None], out=z["weights"], where=factors[:, None] > 0)
    z["weights"] /= schema.target.scale
    if "intercepts" in z:
        sites = [*schema.sites] if schema.site_intercepts else [None]
        mixed = np.array([old.intercept_mix(site) for site in sites]) @ values[old.width :]
        z["intercepts"][:] = mixed + shift + centres @ weights - schema.target.origin
        z["intercepts"] /= schema.target.scale
    return point


def _relabel(values: Array, old: Schema, new: Schema) -> Array:
    """From one column for each old output to one for each new. A new label starts at the mean."""
    if not new.labels:
        return values
    if old.outputs == 1:
        values = np.hstack([-values, values]) / 2
    known = {label: place for place, label in enumerate(old.labels)}
    places = _each(new.labels).translate(known, unknown=-1, missing=-1)
    if (places < 0).all():
        raise InputError("The model to start from has none of this job's labels. Remove --init.")
    values = np.hstack([values, values.mean(axis=1, keepdims=True)])[:, places]
    return np.diff(values) if new.outputs == 1 else values


def _by_index(weights: Array, old: Design, new: Design) -> tuple[Array, Array]:
    if not (old.schema.indices and new.schema.indices):
        raise InputError(_NO_COLUMNS)
    (first, stop), (start, end) = old.schema.indices, new.schema.indices
    padded = np.pad(weights, ((first, max(end - stop, 0)), (0, 0)))
    return padded[start:end], np.zeros(weights.shape[1])


def _by_column(weights: Array, old: Design, new: Design) -> tuple[Array, Array]:
    """The new features' weights, and what the intercepts gain."""
    terms = list(old.terms)
    names, left = Names(term.column.name for term in terms), set(terms)
    moved, shift = np.zeros((new.width, weights.shape[1])), np.zeros(weights.shape[1])
    for term, places in new.terms.items():
        found = (terms[place] for place in names.find(term.column.name))
        if before := next((own for own in found if type(own) is type(term)), None):
            moved[places], base = _moved(weights[old.terms[before]], before, term)
            shift += base
            left.discard(before)
    if terms and new.terms and len(left) == len(terms):
        raise InputError(_NO_COLUMNS)
    gone = (term for term in terms if term in left and not isinstance(term, Category))
    return moved, sum((_usual(term) @ weights[old.terms[term]] for term in gone), shift)


def _usual(term: Term) -> Array:
    """The features of a row that has the mean."""
    if isinstance(term, Product):
        return term.centres
    return np.array([term.column.mean] + [0.0] * term.column.flag)


def _moved(weights: Array, old: Term, new: Term) -> tuple[Array, Array]:
    """The new term's weights, and the weight of a reference that now has none of its own."""
    zero = np.zeros(weights.shape[1])
    if isinstance(new, Product):
        # A spline's knots may have moved with the rows, so this is only a place to start from.
        known_weights = dict(zip(old.names, weights, strict=True))
        return np.array([known_weights.get(name, zero) for name in new.names]), zero
    missing = [weights[-1] if old.column.flag else zero] * new.column.flag
    if not isinstance(new, Category):
        return np.array([weights[0], *missing]), zero
    # The old term scores one row of each new level, and one of a level that neither knows.
    known, effects = new.column.known, []
    levels = _each([*known, ""])
    for places, filled in old.encode(lambda _: levels, len(known) + 1):
        effects = list(weights[places] * filled[:, None])
    *effects, other = effects or [zero] * (len(known) + 1)
    base = effects[-1] if len(known) > len(new.levels) else zero
    own = effects[: len(new.levels)] + [other] * new.column.other + missing
    return np.reshape(own, (len(new.names), len(zero))) - base, base


def _each(names: list[str]) -> Levels:
    return Levels(np.arange(len(names)), names)
