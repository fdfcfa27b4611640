"""Two fixed linear maps that every site applies alike, so that they carry over to the sum.

A rotation makes all of a vector's values about one size, so that one narrow window holds them. A
sketch is a few random combinations of them, whose mean square is about the square of the norm.
"""

from functools import cache
from math import sqrt

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.codecs.parts.draws import random_fractions, random_signs
from tersefed_core.codecs.parts.rotations import Hadamard
from tersefed_core.codecs.parts.tiled import in_blocks

SKETCH = 6
"""With this many combinations, a norm is four times its estimate once in a thousand."""
_SHORT, _ROWS = 1 << 15, 32
"""A longer vector is cut into rows, which are mixed with each other."""
_FAST_LENGTH = 64
"""Rows that are transformed are padded to a multiple of this."""
_SKETCH_TILE = 1 << 12


def rotated_size(size: int, dtype: str) -> int:
    block = 1 if size <= _SHORT else _ROWS * (_FAST_LENGTH if dtype == "float64" else 1)
    return -(-size // block) * block


def rotate(vector: Array, dtype: str) -> Array:
    """A long float32 vector is a network's. Mixing its rows is enough, and ten times as fast."""
    if len(vector) <= _SHORT:
        return _hartley(vector * random_signs((0, 0), len(vector)))
    padded = in_blocks(vector.astype(dtype, copy=False), rotated_size(len(vector), dtype))
    rows = _mixer(dtype) @ padded.reshape(_ROWS, -1)
    if dtype == "float64":
        rows = _hartley(rows * random_signs((0, 0), rows.shape[1]))
    return rows.reshape(-1)


def rotate_back(rotated: Array, size: int, dtype: str) -> Array:
    if size <= _SHORT:
        return (_hartley(rotated) * random_signs((0, 0), size)).astype(dtype, copy=False)
    rows = rotated.reshape(_ROWS, -1)
    if dtype == "float64":
        rows = _hartley(rows) * random_signs((0, 0), rows.shape[1])
    vector: Array = (_mixer(dtype).T @ rows).reshape(-1)[:size]
    return vector


def sketch(vector: Array) -> Array:
    tiles = in_blocks(vector, min(len(vector), _SKETCH_TILE) or 1)
    within = _factors(1, tiles.shape[1]).astype(tiles.dtype)
    combined: Array = np.einsum("tk,tk->k", tiles @ within, _factors(2, len(tiles), spread=False))
    return combined


def _factors(seed: int, count: int, spread: bool = True) -> Array:
    """Of mean square 1. Mere signs could cancel equal values in every combination."""
    fractions = random_fractions((seed, 0), count * SKETCH).astype(float).reshape(count, SKETCH)
    centred = fractions - 0.5
    return np.asarray(centred * sqrt(12) if spread else np.copysign(0.8, centred) + 0.8 * centred)


def _hartley(rows: Array) -> Array:
    """Its own inverse."""
    spectrum = np.fft.fft(rows, norm="ortho")
    transformed: Array = spectrum.real - spectrum.imag
    return transformed


@cache
def _mixer(dtype: str) -> Array:
    return np.asarray(Hadamard(_ROWS).signed(random_signs((0, 1), _ROWS)) / np.sqrt(_ROWS), dtype)
