"""A vector to within a given share of each tensor's norm, in whichever of two forms is shorter.

A matrix is cut into strips. A strip goes on a grid either value by value, or as its leading
singular vectors, each times its singular value. One spacing for all of these spends each bit where
it removes the most error, and drops what is below the spacing: reverse water-filling.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, ldexp, prod, sqrt

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Adding, Space
from tersefed_core.codecs.grid import DEAD_ZONE, Grid, next_spacing
from tersefed_core.codecs.parts.floats import normalised, require_finite
from tersefed_core.codecs.parts.integers import LARGEST
from tersefed_core.errors import PacketError

WIDEST = 255
"""A strip's shorter side, so that its rank is one byte and its factors are quick to find."""
NARROWEST = 4
"""Factors of a narrower one save nothing."""
_ROUNDING = 1 / 12 + (DEAD_ZONE - 1 / 2) ** 2
"""The mean square error of a value that is not dropped, in squared spacings."""
_SAMPLE = 1 << 13
_PLACES = 2.0**20
"""With the basis on this grid, float64 multiplies the factors exactly on any CPU."""


@dataclass(frozen=True)
class _Strip:
    """Some lines of one tensor, seen as a matrix that is wider than tall."""

    tensor: int
    place: slice
    matrix: tuple[int, int]
    lines: slice
    shape: tuple[int, int]

    def of(self, vector: Vector) -> Array:
        """A view."""
        matrix = vector[self.place].reshape(self.matrix)
        return (matrix if self.matrix[0] <= self.matrix[1] else matrix.T)[self.lines]

    def coded_shape(self, rank: int) -> tuple[int, int]:
        return (rank, sum(self.shape)) if rank else self.shape


class Factors(Adding):
    """The payload is each strip's rank, with 0 for value by value, and then a `Grid`'s."""

    forms = ("contractive",)
    seeded = False

    def __init__(self, space: Space) -> None:
        super().__init__("", space, "contractive")
        self._strips = list(_strips(space))

    def encode(self, vector: Vector, seed: int) -> Buffer:
        return self.encode_within(np.full(len(self.space.shapes), 1 / 4), vector)

    def encode_within(self, errors: Array, vector: Vector) -> Buffer:
        """`errors` has the share of each tensor's norm that may be lost."""
        require_finite(vector)
        ranks, spacings, parts = [], [], [vector[:0]]
        for strip in self._strips:
            matrix, exponent = normalised(strip.of(vector)) or (strip.of(vector), 0)
            rank, spacing, values = _shortest(matrix, float(errors[strip.tensor]))
            ranks.append(rank)
            spacings.append(ldexp(spacing, exponent))
            parts.append(np.ldexp(values, exponent).astype(vector.dtype, copy=False).ravel())
        coded = self._grid(bytes(ranks)).encode_on(np.array(spacings), np.concatenate(parts))
        return b"".join([bytes(ranks), coded])

    def check(self, payload: Buffer, seed: int) -> None:
        grid, rest = self._split(payload)
        grid.check(rest, seed)
        if grid.spacings(rest).max(initial=0) > np.finfo(self.space.dtype).max / LARGEST / WIDEST:
            raise PacketError(f"it holds a spacing at the limit of {self.space.dtype}")

    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None:
        grid, rest = self._split(payload)
        parts = grid.tensors(grid.multiples(rest)), grid.spacings(rest).tolist(), payload
        for strip, multiples, spacing, rank in zip(self._strips, *parts, strict=False):
            values = multiples.reshape(strip.coded_shape(rank))
            if rank:
                left, right = np.hsplit(values.astype(float), [strip.shape[0]])
                values = _basis(left).T @ right
            view = strip.of(total)
            view += (values * (weight * spacing)).astype(total.dtype)

    def _split(self, payload: Buffer) -> tuple[Grid, Buffer]:
        view, count = memoryview(payload), len(self._strips)
        if len(view) < count:
            raise PacketError("it is cut short")
        if any(rank > own.shape[0] for rank, own in zip(view, self._strips, strict=False)):
            raise PacketError("it holds more factors than its matrix has")
        return self._grid(bytes(view[:count])), view[count:]

    def _grid(self, ranks: bytes) -> Grid:
        shapes = map(_Strip.coded_shape, self._strips, ranks)
        return Grid(Space(tuple(shapes), self.space.dtype))


def _strips(space: Space) -> Iterator[_Strip]:
    start = 0
    for tensor, shape in enumerate(space.shapes):
        matrix, size = (prod(shape[:1]), prod(shape[1:])), prod(shape)
        short, long = sorted(matrix)
        height = ceil(short / ceil(short / WIDEST)) if short else 1
        for top in range(0, short, height):
            own = min(height, short - top), long
            yield _Strip(tensor, slice(start, start + size), matrix, slice(top, top + height), own)
        start += size


def _shortest(matrix: Array, error: float) -> tuple[int, float, Array]:
    """The rank, the spacing, and the values to put on that grid."""
    sample = _sample(matrix)
    spacing = _spacing(np.square(sample, dtype=float), error)
    if len(matrix) < NARROWEST or not matrix.any():
        return 0, spacing, matrix
    squares, vectors = np.linalg.eigh((matrix @ matrix.T).astype(float))
    energies = squares.clip(0)[::-1] / sum(matrix.shape)
    coarse = _spacing(energies, error)
    rank = max(int(np.count_nonzero(energies >= (DEAD_ZONE * coarse) ** 2)), 1)
    if coarse * LARGEST < 4 * sqrt(squares[-1]):  # too fine for the factors' integers
        return 0, spacing, matrix
    coarse = next_spacing(coarse)
    left = np.rint(vectors[:, ::-1][:, :rank].T * np.sqrt(squares[::-1][:rank, None]) / coarse)
    # Least squares on the rounded basis makes up for much of its rounding.
    basis = _basis(left)
    solver = np.linalg.solve(basis @ basis.T + 1e-2 * error * np.eye(rank), basis)
    factors = np.hstack([left * coarse, solver.astype(matrix.dtype) @ matrix])
    if _bits(_sample(factors), coarse) * factors.size < _bits(sample, spacing) * matrix.size:
        return rank, coarse, factors
    return 0, spacing, matrix


def _spacing(energies: Array, error: float) -> float:
    """The widest at which values with these mean squares lose that share of their norm."""
    energies = np.sort(energies)
    below = energies.cumsum() - energies
    kept, edges = np.arange(len(energies), 0, -1) * _ROUNDING, energies / DEAD_ZONE**2
    allowed = error**2 * energies.sum()
    first = min(int((below + kept * edges).searchsorted(allowed)), len(energies) - 1)
    least = edges[first - 1] if first else 0.0
    return sqrt(np.clip((allowed - below[first]) / kept[first], least, edges[first]))


def _basis(left: Array) -> Array:
    """Rows of integers, each scaled to a length of 1."""
    lengths = np.sqrt(np.square(left).sum(1, keepdims=True))
    basis: Array = np.rint(left * (_PLACES / np.maximum(lengths, 1))) / _PLACES
    return basis


def _sample(values: Array) -> Array:
    # An odd stride meets every column of a matrix whose width is a power of two.
    return values.ravel()[:: values.size // _SAMPLE | 1]


def _bits(values: Array, spacing: float) -> float:
    """The entropy of a value on that grid."""
    multiples = np.trunc(np.abs(values) / (spacing or 1.0) + (1 - DEAD_ZONE))
    shares = np.unique(multiples, return_counts=True)[1] / len(values)
    return float(np.mean(multiples > 0) - shares @ np.log2(shares))
