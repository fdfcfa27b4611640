"""A long vector under masks, tile by tile: q = ⌊x/step + dither⌋, sent as (q + mask) mod 2^bits."""

from functools import cache
from math import frexp, isfinite, ldexp
from typing import Any

import numpy as np

from tersefed_core.arrays import Array, Buffer, halved
from tersefed_core.codecs.parts.bits import pack_codes, packed_size, unpack_codes
from tersefed_core.codecs.parts.floats import peak
from tersefed_core.errors import NonFiniteError
from tersefed_core.masking.masks import DITHER_BITS, Masks
from tersefed_core.masking.windows import NARROW_BITS, PRIME, TILE, Checksum, Window, guard_bits

_FINE = 2.0**DITHER_BITS


def size_of(count: int, bits: int) -> int:
    return packed_size(count, bits)


def seal(values: Array, weight: float, window: Window, masks: Masks) -> tuple[bytes, Checksum]:
    word, checksum, pieces = _word(window.bits), Checksum(), []
    for start in range(0, len(values), TILE):
        tile = values[start : start + TILE]
        integers, residues = _round(tile, weight, window.exponent, masks.dither(len(tile)))
        checksum.add_tile(integers, residues)
        words = masks.words(len(tile), word)
        words += integers.astype(word)
        pieces += _pack(words, window.bits)
    return b"".join(pieces), checksum


class Total:
    """The running sum modulo 2^bits, in which the order of the sites changes nothing."""

    def __init__(self, count: int, window: Window) -> None:
        self._window, self._words = window, np.zeros(count, _word(window.bits))

    def add(self, data: Buffer) -> None:
        bits = self._window.bits
        for start in range(0, len(self._words), TILE):
            words = self._words[start : start + TILE]
            words += _unpack(memoryview(data)[start * bits // 8 :], len(words), bits)

    def open(self, sites: int, opened: Masks, dtype: str) -> tuple[Array, Checksum]:
        """The sum less the window's centre, if it fitted. `opened` are the masks left in it."""
        window, checksum = self._window, Checksum()
        result, half = np.empty(len(self._words), dtype), 1 << (window.bits - 1)
        for start in range(0, len(result), TILE):
            words, span = self._words[start : start + TILE], slice(start, start + TILE)
            expected: Any = np.float64(-sites / 2)  # each site rounds half a step away
            if opened:
                expected = expected + opened.dither(len(words)) / _FINE
                words = words - opened.words(len(words), words.dtype)
            if window.centre is not None:
                expected = expected + halved(window.centre[span].astype(float), window.exponent)
            nearest = np.rint(expected)
            lowest = nearest.astype(np.int64) - half
            offsets = ((words - lowest.astype(words.dtype)) & (2 * half - 1)).astype(np.int64)
            checksum.add_tile(offsets + lowest)
            if window.snapped:
                guard = guard_bits(sites)
                steps = ((offsets + ((1 << guard - 1) - half)) >> guard << guard).astype(float)
            else:
                steps = offsets + (nearest - expected - half)
            result[span] = halved(steps, -window.exponent)
        return result, checksum


def _round(tile: Array, weight: float, exponent: int, dither: Array) -> tuple[Array, Array | None]:
    """q modulo 2^62, and the residues of whatever lies above that."""
    if not isfinite(largest := peak(tile) * weight):
        raise NonFiniteError
    octaves = frexp(largest)[1] - exponent
    if octaves + DITHER_BITS <= NARROW_BITS and abs(exponent) < 40:  # the factor suits float32
        dither += (tile * ldexp(weight, DITHER_BITS - exponent)).astype(np.int64)
        dither >>= DITHER_BITS
        return dither, None
    values, residues = np.multiply(tile, weight, dtype=float), None
    if largest and octaves > NARROW_BITS:
        low = np.fmod(values, ldexp(1.0, exponent + NARROW_BITS))
        values, residues = low, _residues(values - low, exponent)
    steps = halved(values, exponent)
    whole = np.trunc(steps)
    dither += ((steps - whole) * _FINE).astype(np.int64)
    return whole.astype(np.int64) + (dither >> DITHER_BITS), residues


def _residues(values: Array, exponent: int) -> Array:
    """Of values/2^exponent modulo the prime, where each is zero or over 2^53."""
    fractions, octaves = np.frexp(values)
    digits = (np.ldexp(fractions, 53).astype(np.int64) % PRIME).astype(np.uint64)
    shifts, places = np.unique(octaves - 53 - exponent, return_inverse=True)
    powers = np.array([pow(2, int(shift), PRIME) for shift in shifts], np.uint64)
    residues: Array = (digits * powers[places] % PRIME).astype(np.int64)
    return residues


@cache
def _word(bits: int) -> np.dtype[Any]:
    return np.dtype(f"<u{1 << ((bits - 1) // 8).bit_length()}")


def _pack(words: Array, bits: int) -> list[bytes]:
    """A plane of bytes for each whole byte of a value, lowest first, and then the bits left."""
    planes = [(words >> shift if shift else words).astype(np.uint8) for shift in range(0, bits, 8)]
    if rest := bits % 8:
        last = pack_codes(planes.pop() & (1 << rest) - 1, rest)
        return [*(plane.tobytes() for plane in planes), last]
    return [plane.tobytes() for plane in planes]


def _unpack(data: memoryview, count: int, bits: int) -> Array:
    word, words = _word(bits), None
    for shift in range(0, bits, 8):
        plane = unpack_codes(data[shift // 8 * count :], count, min(bits - shift, 8)).astype(word)
        words = plane if words is None else words + plane * word.type(1 << shift)
    assert words is not None
    return words
