"""Three ways to round rotated blocks to 2^bits levels times a scale for each block."""

from abc import ABC, abstractmethod
from functools import cache
from statistics import NormalDist

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.codecs.parts.draws import TileSeed, random_fractions
from tersefed_core.codecs.parts.rotations import Hartley, Rotation
from tersefed_core.codecs.parts.scales import UP, nearest_rungs, rungs_above, scales_at


class Levels(ABC):
    """Every array holds one block to a row."""

    def __init__(self, bits: int) -> None:
        self.bits, self.count = bits, 1 << bits
        self.largest = self.count / 2

    @abstractmethod
    def rungs(self, blocks: Array) -> Array:
        """The scale that suits each block."""

    @abstractmethod
    def codes(self, blocks: Array, scales: Array, seed: TileSeed) -> Array:
        """It may overwrite `blocks`."""

    @abstractmethod
    def values(self, codes: Array, seed: TileSeed) -> Array:
        """The levels, as a new float32 array."""

    @abstractmethod
    def error(self, rotation: Rotation) -> float:
        """A bound on E‖decoded − z‖² / ‖z‖², for every z."""


class Even(Levels):
    """The middles of equal cells that span the block. The fastest."""

    def rungs(self, blocks: Array) -> Array:
        return rungs_above(peaks(blocks) * (2 / self.count))

    def codes(self, blocks: Array, scales: Array, seed: TileSeed) -> Array:
        blocks *= (1 / scales).astype(blocks.dtype)[:, None]
        blocks += self.count / 2
        return blocks.astype(np.uint8)

    def offsets(self, seed: TileSeed, block: int) -> Array:
        """How far each place's levels lie above the whole numbers from −2^(bits − 1) up."""
        return np.full(block, 0.5, np.float32)

    def values(self, codes: Array, seed: TileSeed) -> Array:
        values = codes.astype(np.float32)
        values += self.offsets(seed, codes.shape[1]) - self.count / 2
        return values

    def error(self, rotation: Rotation) -> float:
        return rotation.crest() * (UP / self.count) ** 2


class Dithered(Even):
    """Even levels, shifted at random before rounding and shifted back after.

    This is unbiased, like random rounding, at half of its variance: step²/12 for every value.
    """

    def rungs(self, blocks: Array) -> Array:
        return rungs_above(peaks(blocks) * (2 / (self.count - 1)))

    def codes(self, blocks: Array, scales: Array, seed: TileSeed) -> Array:
        blocks *= (1 / scales).astype(blocks.dtype)[:, None]
        blocks += random_fractions(seed, blocks.shape[1]) + (self.count - 1) / 2
        return blocks.astype(np.uint8)

    def offsets(self, seed: TileSeed, block: int) -> Array:
        # The shift in sixteenths has the same mean, and keeps the inverse rotation exact.
        shifts: Array = (np.floor(16 * random_fractions(seed, block)) + 0.5) / 16
        return 1 - shifts

    def error(self, rotation: Rotation) -> float:
        return rotation.crest() * (UP / (self.count - 1)) ** 2 / 3 * (1 + 1 / 16**2)


_GRID = 1024
_SPAN = 5
# The largest mean error of any distribution with the rotation's moments, by bits. At 1 bit it is
# Khintchine's inequality. tests/codecs/test_bounds.py derives each.
_WORST_HARTLEY = (0.668, 0.36, 0.117, 0.0365, 0.0113, 0.0035, 0.00114, 0.000432)
_WORST_HADAMARD = (0.501, 0.324, 0.102)


class Gaussian(Levels):
    """The levels that suit a Gaussian best, at whichever of `tries` scales errs least."""

    def __init__(self, bits: int, tries: int) -> None:
        super().__init__(bits)
        self.levels, self._code_in_cell, self._level_in_cell = _gaussian_tables(bits)
        self.largest = float(self.levels[-1])
        self._offsets = (np.arange(tries) - tries // 3)[:, None]

    def rungs(self, blocks: Array) -> Array:
        # The floor keeps a block of zeros from dividing by zero.
        rungs = nearest_rungs(np.sqrt(_dots(blocks, blocks) / blocks.shape[1]) + 2.0**-100)
        if self.bits <= 3:
            levels = self._level_in_cell.take(_cells(blocks, scales_at(rungs)), mode="clip")
            rungs = nearest_rungs(_dots(blocks, levels) / _dots(levels, levels) + 2.0**-100)
        if len(self._offsets) == 1:
            return rungs
        scales = scales_at(rungs + self._offsets)
        errors = self._level_in_cell.take(_cells(blocks, scales), mode="clip") * scales[..., None]
        errors -= blocks
        best: Array = rungs + self._offsets.take(_dots(errors, errors).argmin(axis=0))
        return best

    def codes(self, blocks: Array, scales: Array, seed: TileSeed) -> Array:
        return self._code_in_cell.take(_cells(blocks, scales), mode="clip")

    def values(self, codes: Array, seed: TileSeed) -> Array:
        return self.levels.take(codes, mode="clip")

    def error(self, rotation: Rotation) -> float:
        return (_WORST_HARTLEY if isinstance(rotation, Hartley) else _WORST_HADAMARD)[self.bits - 1]


def peaks(blocks: Array) -> Array:
    largest: Array = np.maximum(blocks.max(axis=1), -blocks.min(axis=1))
    return np.abs(largest)


def _dots(left: Array, right: Array) -> Array:
    dots: Array = np.vecdot(left, right)
    return dots


def _cells(blocks: Array, scales: Array) -> Array:
    """Where each value falls on a fine grid, whose cells each have one nearest level."""
    places: Array = blocks * (_GRID / scales).astype(blocks.dtype)[..., None]
    places += _GRID * _SPAN
    return places.astype(np.intp)


@cache
def _gaussian_tables(bits: int) -> tuple[Array, Array, Array]:
    """The levels, and the nearest code and level in each cell of the fine grid."""
    # Quantiles of a Gaussian with three times the variance come within 1% of Lloyd and Max's error.
    wide, count = NormalDist(sigma=3**0.5), 2**bits
    quantiles = [wide.inv_cdf((code + 0.9) / (count + 0.8)) for code in range(count)]
    levels = (np.rint(np.multiply(quantiles, _GRID // 2)) / (_GRID // 2)).astype(np.float32)
    middles = (np.arange(2 * _GRID * _SPAN) + 0.5) / _GRID - _SPAN
    codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, middles).astype(np.uint8)
    return levels, codes, levels[codes]
