"""Random rotations of a block: signs D, then a symmetric matrix M with M·M = n·I.

They spread a block's energy evenly, so that its values look Gaussian whatever they were. M's
entries have so few digits that the inverse is exact, in whatever order a CPU sums it.
"""

from abc import ABC, abstractmethod
from functools import cache
from math import prod

import numpy as np

from tersefed_core.arrays import Array


class Rotation(ABC):
    """Both directions take and give one block to a row."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.block = matrix, len(matrix)

    @abstractmethod
    def forward(self, blocks: Array, signs: Array) -> Array:
        """M·D·x / n, which `inverse` undoes."""

    @abstractmethod
    def inverse(self, blocks: Array, signs: Array) -> Array:
        """D·M·y"""

    @abstractmethod
    def unevenness(self, k: int) -> float:
        """A bound on the mean 2k-th power of the entries in any column of M."""

    def moment(self, k: int) -> float:
        """A bound on E t^2k, for t a rotated value over its block's root mean square.

        A sum with random signs has smaller moments than the Gaussian of the same variance.
        """
        return prod(range(1, 2 * k, 2)) * self.unevenness(k)

    def crest(self) -> float:
        """A bound on E max t² over a block, as max t² ≤ (Σ t^2k)^(1/k) for every k."""
        return float(min((self.block * self.moment(k)) ** (1 / k) for k in range(1, 9)))


class Hadamard(Rotation):
    """For long vectors: a power of two, in float32, with the signs folded into the matrix."""

    def __init__(self, block: int) -> None:
        index = np.arange(block)
        odd = np.bitwise_count(index[:, None] & index) & 1
        super().__init__(np.where(odd, -1, 1).astype(np.float32))

    def signed(self, signs: Array) -> Array:
        """M·D"""
        return self.matrix * signs.astype(np.float32)

    def forward(self, blocks: Array, signs: Array) -> Array:
        rotated: Array = blocks.astype(np.float32, copy=False) @ self.signed(signs / self.block).T
        return rotated

    def inverse(self, blocks: Array, signs: Array) -> Array:
        restored: Array = blocks @ self.signed(signs)
        return restored

    def unevenness(self, k: int) -> float:
        return 1.0


class Hartley(Rotation):
    """For short vectors: any length, so that no bytes go on padding."""

    def __init__(self, block: int) -> None:
        super().__init__(_hartley(block))

    def forward(self, blocks: Array, signs: Array) -> Array:
        return self._times_matrix(blocks * (signs / self.block))

    def inverse(self, blocks: Array, signs: Array) -> Array:
        restored = self._times_matrix(blocks.astype(np.float64))
        restored *= signs
        return restored

    def unevenness(self, k: int) -> float:
        # An entry's square is 1 + s, where s = sin 2θ has odd powers of mean 0 and E s² ≤ ½.
        return (2.0 ** (k - 1) + 1) / 2

    def _times_matrix(self, blocks: Array) -> Array:
        # For a few rows, BLAS takes longer to rearrange the matrix than to multiply one by one.
        product: Array = (blocks[:, None] if 1 < len(blocks) < 6 else blocks) @ self.matrix
        return product.reshape(blocks.shape)


@cache
def _hartley(block: int) -> Array:
    """cos θ + sin θ to 24 binary places. None is near enough to a tie for libraries to differ."""
    index = np.arange(block)
    angles = 2 * np.pi * index / block
    entries = np.rint((np.cos(angles) + np.sin(angles)) * 2**24) / 2**24
    matrix: Array = entries[index[:, None] * index % block]
    return matrix
