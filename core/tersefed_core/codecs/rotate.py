"""`rotate:BITS`: turn each block at random, so that no value stands out, then round."""

from math import ldexp

import numpy as np

from tersefed_core.arrays import Buffer, Vector
from tersefed_core.codecs.codec import Form, Space
from tersefed_core.codecs.parts import arguments
from tersefed_core.codecs.parts.bits import pack_codes, packed_size, unpack_codes
from tersefed_core.codecs.parts.draws import TileSeed, random_signs
from tersefed_core.codecs.parts.floats import normalised
from tersefed_core.codecs.parts.interleaved_hadamard import GROUP, InterleavedHadamard
from tersefed_core.codecs.parts.levels import Dithered, Even, Gaussian, Levels
from tersefed_core.codecs.parts.rotations import Hadamard, Hartley, Rotation
from tersefed_core.codecs.parts.scales import Scales
from tersefed_core.codecs.parts.tiled import Tiled, add_scaled, in_blocks, require_size

SHORT = 1 << 15
"""Up to this length a vector gets the fewest bytes, and above it the most speed."""
LONGEST_BLOCK = 160


class Rotate(Tiled):
    forms = ("unbiased", "contractive")
    tile = 1 << 18

    def __init__(self, argument: str, space: Space, form: Form) -> None:
        super().__init__(argument, space, form)
        self.bits = bits = arguments.whole(argument or "6", "bits", 8, "rotate:6")
        size = max(space.size, 1)
        self.rotation: Rotation
        if size <= SHORT:
            self.rotation = Hartley(_cheapest_block(size, bits))
        elif bits >= 4:
            self.rotation, self.tile, self.group = InterleavedHadamard(), 64 * GROUP, GROUP
        else:
            self.rotation = Hadamard(128)
        self.levels: Levels
        if form == "unbiased":
            self.levels = Dithered(bits)
            self.q = 1 + self.levels.error(self.rotation)
        else:
            # Trying more scales pays most, and costs least, where the vector is short.
            tries = min(24, 1 + 2048 // size) if bits > 1 else 1
            self.levels = Even(bits) if size > SHORT and bits >= 4 else Gaussian(bits, tries)
            self.delta = 1 / (1 - self.levels.error(self.rotation))
        self._block = self.rotation.block
        self._scales = Scales(1.5 * self._block * self.levels.largest, space.dtype)

    def tile_bytes(self, length: int) -> int:
        return _bytes(length, self._block, self.bits)

    def encode_tile(self, values: Vector, seed: TileSeed) -> bytes:
        if not (moderate := normalised(values)):
            return b""
        values, exponent = moderate
        signs = random_signs(seed, self._block)
        rotated = self.rotation.forward(in_blocks(values, self._block), signs)
        head, scales = self._scales.pack(self.levels.rungs(rotated), exponent)
        codes = self.levels.codes(rotated, scales, seed)
        return head + pack_codes(codes.T.ravel(), self.bits)

    def check_tile(self, piece: Buffer, length: int) -> None:
        require_size(piece, self.tile_bytes(length), length)
        self._scales.check(piece)

    def add_tile(self, piece: Buffer, seed: TileSeed, weight: float, total: Vector) -> None:
        blocks = -(-len(total) // self._block)
        scales, exponent = Scales.unpack(piece, blocks)
        codes = unpack_codes(piece[Scales.size(blocks) :], blocks * self._block, self.bits)
        signs, factor = random_signs(seed, self._block), weight * ldexp(1, exponent)
        if isinstance(self.rotation, InterleavedHadamard) and isinstance(self.levels, Even):
            steps = (codes - self.levels.count // 2).view(np.int8)
            offsets = self.levels.offsets(seed, self._block)
            scales = np.multiply(scales, factor, dtype=total.dtype)
            values = self.rotation.restore(steps, self.bits, offsets, signs, scales)
            if values.size == len(total):
                groups = total.reshape(values.shape)
                groups += values
            else:
                total += values.reshape(-1)[: len(total)]
        else:
            rotated = self.levels.values(codes.reshape(self._block, blocks).T, seed)
            rotated *= scales[:, None]
            add_scaled(self.rotation.inverse(rotated, signs), factor, total)


def _bytes(length: int, block: int, bits: int) -> int:
    blocks = -(-length // block)
    return Scales.size(blocks) + packed_size(blocks * block, bits)


def _cheapest_block(size: int, bits: int) -> int:
    if size <= LONGEST_BLOCK:
        return size
    return min(range(64, LONGEST_BLOCK + 1), key=lambda block: _bytes(size, block, bits))
