"""`sparse:FRACTION[:BITS]`: the signs, or a few bits, of the largest values of each block."""

from math import ldexp

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Form, Space
from tersefed_core.codecs.parts import arguments
from tersefed_core.codecs.parts.bits import pack_codes, packed_size, unpack_codes
from tersefed_core.codecs.parts.draws import TileSeed
from tersefed_core.codecs.parts.floats import normalised
from tersefed_core.codecs.parts.positions import (
    largest,
    pack_positions,
    positions_bytes,
    unpack_positions,
)
from tersefed_core.codecs.parts.scales import NEAREST, Scales, nearest_rungs
from tersefed_core.codecs.parts.tiled import Tiled, require_size
from tersefed_core.errors import PacketError

BLOCK = 1024
_HIGHEST_LEVEL = 2 * BLOCK


class Sparse(Tiled):
    """A kept value becomes ± level × scale. The scale is its block's mean kept magnitude.

    With one bit the level is 1. With more, each tile sends the levels that fit it.
    """

    forms = ("contractive",)

    def __init__(self, argument: str, space: Space, form: Form) -> None:
        super().__init__(argument, space, form)
        share, colon, bits = argument.partition(":")
        self._share = arguments.fraction(share, "sparse:0.05")
        self._bits = arguments.whole(bits, "bits", 8, "sparse:0.05:2") if colon else 1
        self._table_bytes = 2**self._bits if self._bits > 1 else 0
        self._block = BLOCK
        while self._share * self._block < 16 and self._block < self.tile:
            self._block *= 2
        self.group = self._block
        self._scales = Scales(_HIGHEST_LEVEL, space.dtype)
        # Signs capture (Σ|kept|)²/k of a block: least for one spike, or for equal magnitudes.
        shapes = {self._shape(length)[1:] for length in self.lengths}
        worst = max((max(kept, block / kept) for block, kept in shapes), default=1.0)
        self.delta = worst / (1 - 2 * NEAREST**2)

    def tile_bytes(self, length: int) -> float:
        blocks, _, kept = self._shape(length)
        return positions_bytes(blocks * kept, length) + self._value_bytes(blocks, blocks * kept)

    def encode_tile(self, values: Vector, seed: TileSeed) -> bytes:
        if not (moderate := normalised(values)):
            return b""
        values, exponent = moderate
        blocks, block, kept = self._shape(len(values))
        positions = largest(values.reshape(blocks, block), kept)
        chosen, counts = values.take(positions), _counts(positions, blocks, block)
        magnitudes = np.abs(chosen)
        sums = np.zeros(blocks)
        sums[counts > 0] = np.add.reduceat(magnitudes, (np.cumsum(counts) - counts)[counts > 0])
        head, scales = self._scales.pack(nearest_rungs(sums / np.maximum(counts, 1)), exponent)
        codes, table = (chosen < 0).view(np.uint8), b""
        if self._table_bytes:
            cells, levels = _fit_levels(magnitudes, scales.repeat(counts), 2 ** (self._bits - 1))
            codes, table = codes + 2 * cells, levels.astype("<f2").tobytes()
        return pack_positions(positions, len(values)) + head + table + pack_codes(codes, self._bits)

    def check_tile(self, piece: Buffer, length: int) -> None:
        blocks, _, kept = self._shape(length)
        positions, rest = unpack_positions(piece, length, blocks * kept)
        require_size(rest, self._value_bytes(blocks, len(positions)), len(positions))
        self._scales.check(rest)
        if not (np.abs(self._signed_levels(rest, blocks)) <= _HIGHEST_LEVEL).all():
            raise PacketError("it holds a level out of range")

    def add_tile(self, piece: Buffer, seed: TileSeed, weight: float, total: Vector) -> None:
        blocks, block, kept = self._shape(len(total))
        positions, rest = unpack_positions(piece, len(total), blocks * kept)
        scales, exponent = Scales.unpack(rest, blocks)
        packed = rest[Scales.size(blocks) + self._table_bytes :]
        codes = unpack_codes(packed, len(positions), self._bits)
        values = self._signed_levels(rest, blocks).take(codes)
        values *= scales.repeat(_counts(positions, blocks, block))
        factor = weight * ldexp(1, exponent)
        np.add.at(total, positions, np.multiply(values, factor, dtype=total.dtype))

    def _shape(self, length: int) -> tuple[int, int, int]:
        """A tile's blocks, their length, and how many values each keeps."""
        block = min(self._block, length)
        return length // block, block, arguments.kept(self._share, block)

    def _value_bytes(self, blocks: int, count: int) -> int:
        return Scales.size(blocks) + self._table_bytes + packed_size(count, self._bits)

    def _signed_levels(self, data: Buffer, blocks: int) -> Array:
        if not self._table_bytes:
            return np.array([1, -1], np.float32)
        levels = np.frombuffer(data, "<f2", self._table_bytes // 2, Scales.size(blocks))
        return np.stack((levels, -levels), axis=1).ravel().astype(np.float32)


def _counts(positions: Array, blocks: int, block: int) -> Array:
    return np.diff(np.searchsorted(positions, np.arange(blocks + 1) * block))


def _fit_levels(magnitudes: Array, scales: Array, count: int) -> tuple[Array, Array]:
    """Each magnitude's cell, and each cell's least-squares level, so never worse than signs.

    Cells are spaced by the cube root of the density, which is best for squared error.
    """
    weights = scales * scales
    ratios = np.maximum(magnitudes / scales, 2**-10)
    bins = ratios.view(np.int64) >> 44  # 256 to the octave
    lowest = int(bins.min())
    bins -= lowest
    histogram = np.bincount(bins, weights)
    widths = np.exp2((np.arange(len(histogram)) + lowest % 256) // 256)
    density = np.cbrt(histogram * widths**2)
    below = (np.cumsum(density) - density / 2) / density.sum()
    cell_of_bin = np.minimum(below * count, count - 1).astype(np.uint8)
    sums = np.bincount(cell_of_bin, np.bincount(bins, magnitudes * scales), count)
    levels = sums / np.maximum(np.bincount(cell_of_bin, histogram, count), 1e-300)
    return cell_of_bin.take(bins), levels
