"""Each tensor as whole multiples of a spacing that the caller gives, entropy coded.

Other codecs fix the bytes and let the error follow. This one fixes the error, which is less than
the spacing for every value, and the bytes follow. Values on one grid add as integers.
"""

from math import prod, sqrt

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector, end_to_end, norm
from tersefed_core.codecs.codec import Adding, Space
from tersefed_core.codecs.parts.floats import TILE, peak, require_finite
from tersefed_core.codecs.parts.integers import LARGEST, pack_integers, unpack_integers
from tersefed_core.codecs.parts.tiled import split_piece
from tersefed_core.errors import NonFiniteError, PacketError

DEAD_ZONE = 0.625
"""A value goes up to the next multiple only past this share of the spacing. Rounding at a half
would send a value that hovers there back and forth."""
PIECE = 1 << 20
"""Values that are entropy coded together."""

_RUNGS = 8
"""Spacings in each octave: rung r stands for (1 + (r mod 8)/8) · 2^⌊r/8⌋, exactly."""


class Grid(Adding):
    """The payload is each tensor's rung as an int16, and then the pieces of integers."""

    forms = ("contractive",)
    seeded = False

    def __init__(self, space: Space) -> None:
        super().__init__("", space, "contractive")
        self.sizes = np.array([prod(shape) for shape in space.shapes], np.int64)
        self._spans = end_to_end(self.sizes)
        limits = np.finfo(space.dtype)
        self._lowest = _RUNGS * limits.minexp
        self._highest = _RUNGS * (limits.maxexp - LARGEST.bit_length()) - 1
        self._unpacked: tuple[Buffer, Array] | None = None
        """The payload that was just made or checked, and its integers, as it is decoded next."""

    def tensors(self, vector: Array) -> list[Array]:
        """Flat views."""
        return [vector[span] for span in self._spans]

    def typical(self, vector: Vector) -> Array:
        """Each tensor's root mean square."""
        return np.array([norm(own) / sqrt(len(own)) for own in self.tensors(vector)])

    def encode(self, vector: Vector, seed: int) -> Buffer:
        """On a grid of its own, as wide as each tensor's typical value."""
        require_finite(vector)
        return self.encode_on(self.typical(vector), vector)

    def encode_on(self, spacings: Array, vector: Vector) -> Buffer:
        """A spacing is widened only if its tensor has a value of over `LARGEST` times as much."""
        require_finite(vector)
        tensors = self.tensors(vector)
        least = _rungs_above(np.array([peak(tensor) for tensor in tensors]) / (LARGEST - 1))
        if (least > self._highest).any():
            raise NonFiniteError(f"a vector is at the limit of {self.space.dtype}")
        head = self.announce(np.maximum(spacings, _spacings(least)))
        integers = np.empty(len(vector), np.int16)
        for tensor, out, spacing in zip(
            tensors, self.tensors(integers), self.spacings(head).tolist(), strict=True
        ):
            for at in range(0, len(tensor), TILE):
                multiples = tensor[at : at + TILE] / spacing
                out[at : at + TILE] = multiples + np.copysign(1 - DEAD_ZONE, multiples)
        *pieces, last = (pack_integers(integers[at : at + PIECE]) for at in self._piece_starts)
        payload = b"".join([head, *(len(own).to_bytes(4, "little") + own for own in pieces), last])
        self._unpacked = payload, integers
        return payload

    def announce(self, spacings: Array) -> bytes:
        """The payload of zeros on this grid, which tells the other end no more than the grid."""
        return _rungs_above(spacings).clip(self._lowest, self._highest).astype("<i2").tobytes()

    def spacings(self, payload: Buffer) -> Array:
        if len(payload) < 2 * len(self.sizes):
            raise PacketError("it is cut short")
        rungs = np.frombuffer(payload, "<i2", len(self.sizes))
        if not all(self._lowest <= rung <= self._highest for rung in rungs.tolist()):
            raise PacketError(f"it holds a spacing at the limit of {self.space.dtype}")
        return _spacings(rungs)

    def check(self, payload: Buffer, seed: int) -> None:
        self.spacings(payload)
        if len(payload) > 2 * len(self.sizes):
            self._unpacked = payload, self.multiples(payload)

    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None:
        spacings = (weight * self.spacings(payload)).astype(total.dtype)
        tensors = self.tensors(total), self.tensors(self.multiples(payload))
        for tensor, multiples, spacing in zip(*tensors, spacings, strict=True):
            for at in range(0, len(tensor), TILE):
                tensor[at : at + TILE] += multiples[at : at + TILE] * spacing

    def multiples(self, payload: Buffer) -> Array:
        """The integers themselves."""
        latest, self._unpacked = self._unpacked, None
        if latest and latest[0] is payload:
            return latest[1]
        rest, size = memoryview(payload)[2 * len(self.sizes) :], self.space.size
        multiples = np.zeros(size, np.int16)
        for at in self._piece_starts:
            if len(rest):
                piece, rest = split_piece(rest) if at + PIECE < size else (rest, rest)
                positions, integers = unpack_integers(piece, min(PIECE, size - at))
                multiples[at:][positions] = integers
        return multiples

    @property
    def _piece_starts(self) -> range:
        return range(0, max(self.space.size, 1), PIECE)


def next_spacing(least: float) -> float:
    """The spacing that a grid takes when it is asked for this one."""
    return float(_spacings(_rungs_above(np.array(least))))


def _rungs_above(spacings: Array) -> Array:
    fractions, exponents = np.frexp(np.maximum(spacings, np.finfo(float).tiny))
    rungs: Array = _RUNGS * (exponents - 2) + np.ceil(2 * _RUNGS * fractions)
    return rungs


def _spacings(rungs: Array) -> Array:
    spacings: Array = np.ldexp(1 + rungs % _RUNGS / _RUNGS, (rungs // _RUNGS).astype(np.int32))
    return spacings
