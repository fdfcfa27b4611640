"""Draws that nobody can repeat: each has a new key from the operating system, and never a seed."""

import secrets
from decimal import Decimal, localcontext
from math import ceil, log, log2, sqrt

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tersefed_core.arrays import Array

_TILE = 1 << 14
"""Proposals that are judged at a time, so that they stay in the cache."""


class _Bits:
    """AES-256 in counter mode, which is many times as fast as asking the system for every byte."""

    def __init__(self) -> None:
        key = algorithms.AES(secrets.token_bytes(32))
        self._stream = Cipher(key, modes.CTR(bytes(16))).encryptor()

    def words(self, count: int, size: int) -> Array:
        return np.frombuffer(self._stream.update(bytes(count * size)), f"<u{size}")

    def geometric(self, count: int) -> Array:
        """Tosses of a coin before the first head, with no limit."""
        words = self.words(count, 4)
        tails: Array = np.bitwise_count(~words & (words - 1)).astype(np.int64)
        if not words.all():
            tails[words == 0] += self.geometric(count - int(np.count_nonzero(words)))
        return tails


def poisson_sample(rows: int, rate: float) -> Array:
    """The numbers of the rows that are drawn, each by itself with a chance of at most `rate`."""
    return np.flatnonzero(_Bits().words(rows, 8) >> 11 < int(rate * 2**53))


def discrete_gaussian(variance: float, count: int) -> Array:
    """Integers x with chances in exact proportion to exp(−x²/2σ²), for σ² = `variance` ≥ 1.

    It proposes |x| = k·w + j, with k geometric and j uniform below w, and accepts with the chance
    2ᵏ·exp(−x²/2σ² − c). Floats decide only where their error cannot matter.
    """
    bits, deviation = _Bits(), sqrt(variance)
    width = 1 << max(ceil(log2(deviation / 2)), 0)
    ceiling = (log(2) * deviation / width) ** 2 / 2 + 1e-9  # c, which keeps every chance below 1
    drawn, wanted = [], count
    while wanted > 0:
        size = min(2 * wanted + 16, _TILE)
        blocks, words, uniform = bits.geometric(size), bits.words(size, 8), bits.words(size, 4)
        negative = words.view(np.int64) < 0
        sizes = blocks * width + (words.view(np.int64) & width - 1)
        logs = (blocks + 32) * log(2) - np.square(sizes, dtype=float) / (2 * variance) - ceiling
        margins = np.exp(logs) - uniform
        accepted = margins > 0
        for at in np.flatnonzero(abs(margins) < 2):
            proposal = int(sizes[at]), int(blocks[at]), int(uniform[at])
            accepted[at] = _accepts(*proposal, variance, ceiling, bits)
        accepted &= ~negative | (sizes > 0)  # or zero would come twice as often
        drawn.append(np.where(negative, -sizes, sizes)[accepted][:wanted])
        wanted -= len(drawn[-1])
    return np.concatenate(drawn)


def _accepts(
    size: int, block: int, uniform: int, variance: float, ceiling: float, bits: _Bits
) -> bool:
    """Draws more bits of the uniform number, and more digits of the chance, until the two part."""
    places = 32
    while True:
        uniform, places = uniform << 64 | int(bits.words(1, 8)[0]), places + 64
        with localcontext(prec=places):
            exponent = -Decimal(size**2) / (2 * Decimal(variance)) - Decimal(ceiling)
            margin = exponent.exp() * 2 ** (block + places) - uniform
        if abs(margin) >= 2:
            return bool(margin > 0)
