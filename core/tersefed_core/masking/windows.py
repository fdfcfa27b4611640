"""The bits of a number that a masked sum keeps, and the checksum that shows whether it fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import shake_128

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.masking.masks import Masks

NARROW_BITS = 62
"""The most bits that a value can have in NumPy's integers, with room for signs and carries."""
TILE = 1 << 15
"""Values that are masked at a time, so that every temporary array stays in the cache."""
PRIME, CHECK_BYTES = 2**32 - 5, 4
_PIECE = 17
"""Bits of an integer whose products with the factors add up within an int64, over one tile."""


@dataclass(frozen=True, slots=True)
class Window:
    """Multiples of 2^exponent, modulo 2^bits. Only those two travel.

    The step is a power of two, so that no site's division by it rounds.
    """

    exponent: int
    bits: int
    centre: Array | None = None
    """The forecast that the sum is unwrapped around. The default is zero."""
    snapped: bool = True
    """Whether to round the sites' dither away, so that zeros and whole numbers come out exact."""


def guard_bits(sites: int) -> int:
    """The low bits of a sum that the rounding of so many sites can reach."""
    return (sites + 1).bit_length()


class Checksum:
    """A fixed random linear combination of unreduced integers, modulo a prime."""

    def __init__(self) -> None:
        self._total = 0

    def add_tile(self, integers: Array, residues: Array | None = None) -> None:
        """`residues` are what the integers lack, modulo the prime, where they were too large."""
        self._total = self._total * _TILE_FACTOR + _combine(integers)
        self._total = (self._total + (0 if residues is None else _combine(residues))) % PRIME

    def add_integers(self, integers: Sequence[int]) -> None:
        for start in range(0, len(integers), TILE):
            pairs = zip(integers[start : start + TILE], _factor_list(), strict=False)
            self._total = (self._total * _TILE_FACTOR + sum([a * b for a, b in pairs])) % PRIME

    def masked(self, masks: Masks) -> int:
        return (self._total + masks.integer(2 * CHECK_BYTES)) % PRIME


def _combine(integers: Array) -> int:
    factors, total, shift = _factors()[: len(integers)], 0, 0
    largest = max(int(integers.max()), -int(integers.min()))
    while largest >> (shift + _PIECE):
        total += _dot(integers & (1 << _PIECE) - 1, factors) << shift
        integers, shift = integers >> _PIECE, shift + _PIECE
    return total + (_dot(integers, factors) << shift)


def _dot(integers: Array, factors: Array) -> int:
    """`@` is slower on integers."""
    return int(np.einsum("i,i", integers, factors))


@cache
def _factors() -> Array:
    """They need not be secret or fresh, as no site picks its values to suit them."""
    words = np.frombuffer(shake_128(b"tersefed checksum").digest(4 * TILE), "<u4")
    return np.asarray(words >> 2, np.int64)


@cache
def _factor_list() -> list[int]:
    return list(_factors().tolist())


_TILE_FACTOR = 2654435761
