"""A fitted model on tables: its file's content, its own units, and its move to another schema."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tersefed_core.arrays import Array, Tensors, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tasks.tables.reading.spelling import fold, fold_value
from tersefed_core.tasks.tables.schema import MISSING, OTHER, Schema
from tersefed_core.tasks.tables.spec import TableSpec

INTERCEPT = "(intercept)"
_Key = tuple[str, str | None]
"""A feature's column, and what it indicates."""


@dataclass(frozen=True)
class Model:
    spec: TableSpec
    schema: Schema
    tensors: Tensors

    @classmethod
    def from_document(cls, document: Document) -> Self:
        if "schema" not in document.fields:
            raise InputError(
                f"This is a {document.fields.get('kind')} model, and not one on tables. "
                "Give the result of a logistic or a linear job."
            )
        try:
            spec = TableSpec.model_validate(document.fields["task"])
            schema = Schema.model_validate(document.fields["schema"])
            schema.layout.join({name: document.arrays[name] for name in schema.layout.blocks})
        except (KeyError, ValueError, InputError):
            raise InputError("The model file is damaged. Export it again.") from None
        return cls(spec, schema, document.arrays)

    def to_document(self) -> Document:
        task = self.spec.model_dump(mode="json", exclude_defaults=True)
        fields = {"kind": self.spec.kind, "task": task, "schema": self.schema.dump()}
        return Document(fields, self.tensors)

    def in_own_units(self) -> tuple[Array, Array]:
        """The weights and the intercepts that apply to the numbers as the files have them."""
        centres, factors = self.schema.standardisation()
        target = self.schema.target
        weights = self.tensors["weights"] * factors[:, None]
        intercepts = self.tensors.get("intercepts", np.zeros((1, 1))) - centres @ weights
        return weights * target.scale, intercepts * target.scale + target.mean

    def point_in(self, schema: Schema) -> Vector:
        """The point that predicts the same under `schema`, as far as the two share features."""
        old, point = self.schema, schema.layout.project(schema.layout.zeros())
        if bool(old.labels) != bool(schema.labels):
            raise InputError(f"The model to start from is {self.spec.kind}, and the job is not.")
        z = schema.layout.split(point)
        if schema.dump() == old.dump():
            return schema.layout.join({name: self.tensors[name] for name in z})
        weights, intercepts = (_relabel(each, old, schema) for each in self.in_own_units())
        weights, shift = _reorder(weights, old, schema)
        centres, factors = schema.standardisation()
        np.divide(weights, factors[:, None], out=z["weights"], where=factors[:, None] > 0)
        z["weights"] /= schema.target.scale
        if "intercepts" in z:
            sites = [*schema.sites] if schema.site_intercepts else [None]
            mixed = np.array([old.intercept_mix(site) for site in sites]) @ intercepts
            z["intercepts"][:] = mixed + shift + centres @ weights - schema.target.mean
            z["intercepts"] /= schema.target.scale
        return point


def term_names(schema: Schema) -> list[str]:
    """Of the features, and then of the intercepts."""
    names = [str(index) for index in range(*schema.indices)] if schema.indices else []
    for column in schema.columns:
        names += [column.name if e is None else f"{column.name}={e}" for e in column.entries]
    if schema.site_intercepts:
        return names + [f"{INTERCEPT}={site}" for site in schema.sites]
    return [*names, INTERCEPT]


def _relabel(values: Array, old: Schema, new: Schema) -> Array:
    """From one column for each old output to one for each new. A new label starts at the mean."""
    if not new.labels:
        return values
    if old.outputs == 1:
        values = np.hstack([-values, values]) / 2
    places = {fold_value(label): place for place, label in enumerate(old.labels)}
    if not places.keys() & map(fold_value, new.labels):
        raise InputError("The model to start from has none of this job's labels. Remove --init.")
    values = np.hstack([values, values.mean(axis=1, keepdims=True)])
    values = values[:, [places.get(fold_value(label), -1) for label in new.labels]]
    return np.diff(values) if new.outputs == 1 else values


def _reorder(weights: Array, old: Schema, new: Schema) -> tuple[Array, Array]:
    """The new features' weights, and what the intercepts gain from those that are gone."""
    own: dict[_Key, Array] = dict(zip(_keys(old), weights, strict=True))
    if not {column for column, _ in own} & {column for column, _ in _keys(new)}:
        raise InputError("The model to start from has none of this job's columns. Remove --init.")
    zero = np.zeros(weights.shape[1])
    own |= {(fold(c.name), fold_value(c.reference)): zero for c in old.columns if c.reference}

    def weight(key: _Key) -> Array:
        unseen = key[1] not in (None, MISSING)
        return own.get(key, own.get((key[0], OTHER), zero) if unseen else zero)

    bases = {
        fold(column.name): weight((fold(column.name), fold_value(column.reference)))
        for column in new.columns
        if column.reference
    }
    kept = set(_keys(new))
    gone = [c for c in old.columns if c.levels is None and (fold(c.name), None) not in kept]
    shift = sum(bases.values(), zero) + sum(c.mean * own[fold(c.name), None] for c in gone)
    moved = [weight(key) - bases.get(key[0], zero) for key in _keys(new)]
    return np.reshape(moved, (new.width, len(zero))), shift


def _keys(schema: Schema) -> list[_Key]:
    if schema.indices:
        return [(str(index), None) for index in range(*schema.indices)]
    return [
        (fold(column.name), entry and fold_value(entry))
        for column in schema.columns
        for entry in column.entries
    ]
