"""A schema's terms side by side: the model's layout, its names and units, and its matrix."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.constraints import Simplex
from tersefed_core.layout import Block, Layout
from tersefed_core.tables.design.products import Product
from tersefed_core.tables.design.rows import Matrix
from tersefed_core.tables.design.terms import Lookup, Slot, Term, term_of
from tersefed_core.tables.schema.schema import Schema

if TYPE_CHECKING:
    from scipy.sparse import csr_array

INTERCEPT = "(intercept)"
_SMALL = 1 << 17
"""Entries. A matrix with fewer is dense, which also spares a worker from loading SciPy."""


class Design:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        terms = list(_terms(schema))
        starts = [0, *accumulate(len(term.names) for term in terms)]
        self.terms: dict[Term, slice] = dict(
            zip(terms, map(slice, starts, starts[1:]), strict=False)
        )
        """Each with the places of its features."""
        self.width = schema.indices[1] - schema.indices[0] if schema.indices else starts[-1]
        self.intercepts = len(schema.sites) if schema.site_intercepts else 1
        self.size = self.width + self.intercepts
        self.filled = sum(term.slots for term in terms)
        """How many features one row can fill."""

    @cached_property
    def layout(self) -> Layout:
        schema = self.schema
        blocks = {"weights": Block((self.width, schema.outputs))}
        if schema.form == "auc":
            return Layout(blocks | {"class_scores": Block(2), "alpha": Block(1, maximise=True)})
        blocks["intercepts"] = Block((self.intercepts, schema.outputs))
        if schema.form == "worst-site":
            blocks["site_weights"] = Block(len(schema.sites), maximise=True, within=Simplex())
        return Layout(blocks)

    @cached_property
    def names(self) -> list[str]:
        """Of the features, and then of the intercepts."""
        schema = self.schema
        names = [str(index) for index in range(*schema.indices)] if schema.indices else []
        names += [name for term in self.terms for name in term.names]
        if schema.site_intercepts:
            return names + [f"{INTERCEPT}={site}" for site in schema.sites]
        return [*names, INTERCEPT]

    @cached_property
    def references(self) -> list[int]:
        """The features that a penalty gives a weight, and that contrasts then do without."""
        return [at.start + t.reference for t, at in self.terms.items() if t.reference is not None]

    @cached_property
    def standardisation(self) -> tuple[Array, Array]:
        """Each feature's centre and factor."""
        centres, factors = np.zeros(self.width), np.ones(self.width)
        for term, places in self.terms.items():
            centres[places], factors[places] = term.centres, term.factors
        return centres, factors

    def to_units(self, changes: Array) -> Array:
        """Changes of the weights and intercepts, as changes of those in the data's own units."""
        centres, factors = self.standardisation
        weights = changes[: self.width] * factors[:, None]
        scaled: Array = np.vstack([weights, changes[self.width :] - centres @ weights])
        return scaled * self.schema.target.scale

    def intercept_mix(self, site: str | None) -> Array:
        """How much of each intercept applies at a site. One that did not train gets their mean."""
        if not self.schema.site_intercepts:
            return np.ones(1)
        if site in self.schema.sites:
            return np.array([float(name == site) for name in self.schema.sites])
        return np.array(list(self.schema.sites.values()))

    def matrix(self, values_of: Lookup, count: int) -> Matrix:
        """Of `count` rows, whose columns `values_of` gives by name."""
        filled = self.filled
        if count * self.width < _SMALL or 3 * filled > self.width:
            dense = np.zeros((count, self.width), order="F")
            for places, values in self._slots(values_of, count):
                if isinstance(places, int):
                    dense[:, places] = values
                else:
                    dense[np.arange(count), places] = values
            return dense
        from scipy.sparse import csr_array

        index = np.int32 if count * filled < 2**31 else np.int64
        data, indices = np.empty((count, filled)), np.empty((count, filled), index)
        for slot, (places, values) in enumerate(self._slots(values_of, count)):
            indices[:, slot], data[:, slot] = places, values
        starts = np.arange(0, count * filled + 1, filled, dtype=index)
        return csr_array((data.ravel(), indices.ravel(), starts), shape=(count, self.width))

    def indexed_matrix(self, file: "csr_array") -> Matrix:
        """Of a LIBSVM file's rows, cut or widened to the model's indices."""
        assert self.schema.indices
        part = file[:, slice(*self.schema.indices)]
        matrix = type(part)((part.data, part.indices, part.indptr), (part.shape[0], self.width))
        return matrix.toarray() if 3 * matrix.nnz > matrix.shape[0] * self.width else matrix

    def _slots(self, values_of: Lookup, count: int) -> Iterator[Slot]:
        for term, places in self.terms.items():
            for own, values in term.encode(values_of, count):
                yield places.start + own, values


def _terms(schema: Schema) -> Iterator[Term]:
    if schema.terms is None:
        yield from map(term_of, schema.columns)
    columns = {column.name: column for column in schema.columns}
    for position, term in enumerate(schema.terms or ()):
        first, *others = variables = [columns[name] for name in term.variables]
        if others or first.basis:
            yield Product(variables, term.whole, position)
        else:
            yield term_of(first.model_copy(update={"position": position}))
