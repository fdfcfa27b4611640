"""The trimmed mean and the median of the sites' values, one coordinate at a time (Yin and others,
2018). Every site counts the same, since a bad one may lie about its rows too.

They need each site's own values, so no masks can hide them. The values wait on disk, and are read
back a few coordinates at a time, so memory does not grow with the sites.
"""

from dataclasses import dataclass
from math import ceil
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Coded, Sum
from tersefed_core.arrays import Array
from tersefed_core.protocol.packets import Packet

_IN_MEMORY = 1 << 22
"""Bytes of the sites' values that are held at once."""


class Pile:
    """One vector from each site."""

    def __init__(self, size: int, dtype: str, trim: float) -> None:
        self._size, self._dtype, self._trim = size, np.dtype(dtype), trim
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (`total` closes it)
        self._sites, self._share = 0, 0.0

    def add(self, values: Array, share: float) -> "Pile":
        self._file.write(values.astype(self._dtype, copy=False).data)
        self._sites, self._share = self._sites + 1, self._share + share
        return self

    def total(self) -> Array:
        """The trimmed mean times the sites' share, so that it reads as their weighted sum would."""
        sites, item, total = self._sites, self._dtype.itemsize, np.zeros(self._size, self._dtype)
        cut = min(ceil(round(self._trim * sites, 9)), (sites - 1) // 2)
        width = max(_IN_MEMORY // (item * max(sites, 1)), 1)
        with self._file as file:
            for at in range(0, self._size if sites else 0, width):
                tile = np.empty((sites, min(width, self._size - at)), self._dtype)
                for site, row in enumerate(tile):
                    file.seek((site * self._size + at) * item)
                    file.readinto(row.data)
                tile.sort(0)
                total[at : at + width] = tile[cut : sites - cut].mean(0, float) * self._share
        return total


@dataclass(frozen=True)
class Trimmed(Coded):
    """As `Coded`. `trim` is the share of the sites left out at each end, and ½ is the median."""

    trim: float = 0.5

    def zero(self) -> Any:
        assert self.space
        return Pile(self.space.size, self.space.dtype, self.trim)

    def add(self, total: Any, value: Packet, site: str, share: float) -> Any:
        return total.add(value.decode(), share)

    def close(self, total: Pile) -> Array:
        return total.total()


@dataclass(frozen=True)
class TrimmedNumber(Sum):
    """The same for a single number, such as the loss."""

    trim: float = 0.5

    def zero(self) -> Pile:
        return Pile(1, "float64", self.trim)

    def weigh(self, value: float, share: float) -> float:
        return value

    def add(self, total: Pile, value: float, site: str, share: float) -> Pile:
        return total.add(np.array([value]), share)

    def close(self, total: Pile) -> float:
        return float(total.total()[0])
