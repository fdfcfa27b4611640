"""Rows as a matrix of features, by the agreed schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tasks.tables.reading.cells import Levels, Values
from tersefed_core.tasks.tables.reading.spelling import fold
from tersefed_core.tasks.tables.schema import Column, Schema

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Matrix: TypeAlias = "Array | csr_array"
_SMALL = 1 << 17
"""Entries. A matrix with fewer is dense, which also spares a worker from loading SciPy."""
_BLOCK_ROWS = 1 << 15
_NO_ENTRY = -1


@dataclass(frozen=True)
class Rows:
    features: Matrix
    targets: Array
    """Places among the labels, or standardised numbers."""
    unlabelled: int = 0
    """Rows that were left out, as no site reported their label."""

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, batch: Array | slice) -> "Rows":
        return Rows(self.features[batch], self.targets[batch])

    def scores(self, weights: Array) -> Array:
        """XW, with one row for each output so that sums over the outputs run along memory."""
        if isinstance(self.features, np.ndarray):
            return np.asarray(weights.T @ self.features.T)
        return np.ascontiguousarray((self.features @ weights).T)

    def pull_back(self, slopes: Array) -> Array:
        """The gradient in W, from the gradient in the scores."""
        if isinstance(self.features, np.ndarray):
            return np.asarray(slopes @ self.features).T
        return np.asarray(self._transposed @ slopes.T)

    @cached_property
    def blocks(self) -> list["Rows"]:
        """Views of the rows, short enough for their scores to stay in the cache."""
        if not isinstance(self.features, np.ndarray):
            return [Rows(self.features, self.targets)]
        return [self[start : start + _BLOCK_ROWS] for start in range(0, len(self), _BLOCK_ROWS)]

    @cached_property
    def _transposed(self) -> "Array | csc_array":
        return self.features.T


def encode_target(schema: Schema, target: Values) -> Array:
    if not isinstance(target, Levels):
        return (target - schema.target.mean) / schema.target.scale
    if schema.positive is None:
        return target.translate(schema.labels, unknown=-1, missing=-1)
    return (target.translate(schema.positive, unknown=-1, missing=-1) >= 0).astype(np.int32)


def encode_features(
    schema: Schema,
    columns: Mapping[str, Values],
    sparse: "csr_array | None",
    rows: Array | slice,
    count: int,
) -> Matrix:
    """The `count` chosen `rows` of the columns, which are by folded name, or of a LIBSVM file."""
    if sparse is not None and schema.indices:
        return _fit_indices(sparse[rows], *schema.indices)
    slots = _slots(schema, columns, rows, count)
    filled = sum(1 + c.flag if c.levels is None else bool(c.entries) for c in schema.columns)
    if count * schema.width < _SMALL or 3 * filled > schema.width:
        dense = np.zeros((count, schema.width), order="F")
        for places, values in slots:
            if isinstance(places, int):
                dense[:, places] = values
            else:
                dense[np.arange(count), places] = values
        return dense
    from scipy.sparse import csr_array

    index = np.int32 if count * filled < 2**31 else np.int64
    data, indices = np.empty((count, filled)), np.empty((count, filled), index)
    for slot, (places, values) in enumerate(slots):
        indices[:, slot], data[:, slot] = places, values
    starts = np.arange(0, count * filled + 1, filled, dtype=index)
    return csr_array((data.ravel(), indices.ravel(), starts), shape=(count, schema.width))


def _slots(
    schema: Schema, columns: Mapping[str, Values], rows: Array | slice, count: int
) -> Iterator[tuple[int | Array, Array]]:
    """For each entry that a row can fill: its feature, and its value in every row."""
    start = 0
    for column in schema.columns:
        values, width = columns.get(fold(column.name)), len(column.entries)
        if column.levels is None:
            numbers = values[rows] if isinstance(values, np.ndarray) else np.full(count, np.nan)
            missing = np.isnan(numbers)
            standard = (numbers - column.mean) * (column.scale and 1 / column.scale)
            standard[missing] = 0
            yield start, standard
            if column.flag:
                yield start + 1, missing
        elif width:
            levels = values[rows] if isinstance(values, Levels) else Levels(np.full(count, -1), [])
            places = _places(column, levels)
            yield start + np.maximum(places, 0), places != _NO_ENTRY
        start += width


def _places(column: Column, levels: Levels) -> Array:
    known = column.levels or []
    other = len(known) if column.other else _NO_ENTRY
    missing = len(known) + column.other if column.flag else _NO_ENTRY
    places = levels.translate(known, other, missing)
    if column.reference is not None:
        places[levels.translate([column.reference], -1, -1) == 0] = _NO_ENTRY
    return places


def _fit_indices(matrix: "csr_array", first: int, stop: int) -> Matrix:
    part = matrix[:, first:stop]
    matrix = type(part)((part.data, part.indices, part.indptr), shape=(part.shape[0], stop - first))
    return matrix.toarray() if 3 * matrix.nnz > matrix.shape[0] * matrix.shape[1] else matrix
