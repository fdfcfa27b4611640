"""The AES-CTR streams of one attempt, each added or subtracted. Both ends of a pair draw alike."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tersefed_core.arrays import Array

DITHER_BITS = 32
"""The masked bits below those that are sent. No request can lessen them."""
_FROM_ZERO = modes.CTR(bytes(16))  # each key makes one stream only
_AT_ONCE = 1 << 17
"""Up to this many bytes, all streams are summed in one step. Beyond it, the cache matters more."""
_zeros = lru_cache(8)(bytes)


class Masks:
    """Each draw takes the next bytes of every stream, as little-endian numbers."""

    def __init__(self, added: Sequence[bytes], subtracted: Sequence[bytes]) -> None:
        keys = [*added, *subtracted]
        self._streams = [Cipher(algorithms.AES(key), _FROM_ZERO).encryptor() for key in keys]
        self._added = len(added)

    def __bool__(self) -> bool:
        return bool(self._streams)

    def dither(self, count: int) -> Array:
        """Signed sums that are not reduced, as their carries have to cancel too."""
        return self._sum(count, np.dtype("<u4"), np.dtype(np.int64))

    def words(self, count: int, word: np.dtype[Any]) -> Array:
        return self._sum(count, word, word)

    def integer(self, size: int) -> int:
        """The sum of one number of `size` bytes from each stream."""
        zeros = bytes(size)
        drawn = [int.from_bytes(stream.update(zeros), "little") for stream in self._streams]
        return sum(drawn[: self._added]) - sum(drawn[self._added :])

    def _sum(self, count: int, word: np.dtype[Any], kind: np.dtype[Any]) -> Array:
        zeros, added = _zeros(count * word.itemsize), self._added
        if len(zeros) * len(self._streams) <= _AT_ONCE:
            drawn = b"".join([stream.update(zeros) for stream in self._streams])
            rows = np.frombuffer(drawn, word).reshape(len(self._streams), count)
            total: Array = np.add.reduce(rows[:added], dtype=kind)
            total -= np.add.reduce(rows[added:], dtype=kind)
            return total
        total = np.zeros(count, kind)
        for index, stream in enumerate(self._streams):
            combine = np.add if index < added else np.subtract
            combine(total, np.frombuffer(stream.update(zeros), word), out=total)
        return total
