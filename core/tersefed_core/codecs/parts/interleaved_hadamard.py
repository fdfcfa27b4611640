"""Hadamard's rotation for long vectors, laid out so that its inverse is a few sums of bytes.

A group of values is 32 rows, and each of its columns is a block. So every step runs along long
rows, where NumPy is fast, and yet a block's values are near enough to be alike in size.
"""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.codecs.parts.rotations import Hadamard

ROWS = 32
WIDTH = 257
"""Rows a power of two apart would evict each other from the cache."""
GROUP = ROWS * WIDTH


class InterleavedHadamard(Hadamard):
    """Takes whole groups, or one narrower group."""

    def __init__(self) -> None:
        super().__init__(ROWS)

    def forward(self, blocks: Array, signs: Array) -> Array:
        groups = blocks.astype(np.float32, copy=False).reshape(-1, ROWS, min(len(blocks), WIDTH))
        rotated = np.empty((ROWS, len(groups), groups.shape[2]), np.float32)
        np.matmul(self.signed(signs / ROWS), groups, out=rotated.swapaxes(0, 1))
        return rotated.reshape(ROWS, -1).T

    def restore(
        self, steps: Array, bits: int, offsets: Array, signs: Array, scales: Array
    ) -> Array:
        """D·M·(steps + offsets)·scales, in the scales' type. It uses up `steps`, which are int8."""
        # Sums of sixteen 4-bit numbers still fit in a byte.
        sums = _butterflies(steps if bits <= 4 else steps.astype(np.int16), (1, 2, 4, 8))
        sums = _butterflies(sums.astype(np.int16, copy=False), (16,)).reshape(ROWS, -1)
        sums *= signs.astype(np.int16)[:, None]
        rows, lift = sums.astype(scales.dtype), self.matrix @ offsets * signs
        for row in lift.nonzero()[0]:  # equal offsets lift only the first
            rows[row] += float(lift[row])
        rows *= scales
        return rows.reshape(ROWS, -1, min(len(scales), WIDTH)).swapaxes(0, 1)


def _butterflies(values: Array, stages: tuple[int, ...]) -> Array:
    """Each stage cuts the values into so many parts, and takes the sum and difference of halves."""
    spare = np.empty_like(values)
    for parts in stages:
        halves, results = values.reshape(parts, 2, -1), spare.reshape(parts, 2, -1)
        np.add(halves[:, 0], halves[:, 1], out=results[:, 0])
        np.subtract(halves[:, 0], halves[:, 1], out=results[:, 1])
        values, spare = spare, values
    return values
