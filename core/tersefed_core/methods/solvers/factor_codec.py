"""A positive semidefinite matrix A in 2 to 5 bits for each entry of its triangle.

With D the roots of its diagonal, A = D L Lᵀ D, where L is triangular and its rows have length 1.
L is rounded and deflated. Whatever the rounding, the decoded matrix is semidefinite, and in a flat
direction it errs by only the square of what rounding A's own entries would.
"""

import zlib

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Codec, Space
from tersefed_core.codecs.parts.floats import require_finite
from tersefed_core.errors import PacketError

STEP = 1 / 120
"""The distance between the levels of L, at which they fit in a byte."""
_RUNG = 1 / 64
"""The distance between the levels of log₂ D."""
_WIDEST = 480
"""The largest |log₂ D|, at which A is still finite."""


class FactorCodec(Codec):
    """A codec whose vectors are the lower triangles of semidefinite matrices."""

    def __init__(self, side: int) -> None:
        super().__init__("", Space(((side * (side + 1) // 2,),)), "contractive")
        self._side, self._lower = side, np.tri(side, dtype=bool)

    def triangle(self, matrix: Array) -> Vector:
        return np.asarray(matrix[self._lower])

    def matrix(self, triangle: Vector) -> Array:
        matrix = np.empty((self._side, self._side))
        matrix[self._lower] = matrix.T[self._lower] = triangle
        return matrix

    def encode(self, vector: Vector, seed: int) -> Buffer:
        require_finite(vector)
        matrix = self.matrix(vector)
        roots = np.sqrt(matrix.diagonal()).clip(2.0**-_WIDEST)
        cosines = matrix / roots / roots[:, None]
        factor = np.linalg.cholesky(cosines + STEP**2 / 4 * np.eye(self._side))
        rungs = np.rint(np.log2(roots).clip(max=_WIDEST) / _RUNG).astype("<i2")
        # Where hardly any pivot is small, no direction needs every level, and fewer deflate better.
        stride = max(1, int(11 * np.sort(factor.diagonal())[self._side // 20]))
        levels = (stride * np.rint(self.triangle(factor) / (stride * STEP))).astype(np.int8)
        deflate = zlib.compressobj(strategy=zlib.Z_RLE)
        return b"".join([rungs.tobytes(), deflate.compress(levels.tobytes()), deflate.flush()])

    def check(self, payload: Buffer, seed: int) -> None:
        self._unpack(payload)

    def decode(self, payload: Buffer, seed: int) -> Vector:
        roots, levels = self._unpack(payload)
        factor = np.zeros((self._side, self._side))
        factor[self._lower] = levels * STEP
        return self.triangle(factor @ factor.T * roots * roots[:, None])

    def _unpack(self, payload: Buffer) -> tuple[Array, Array]:
        inflate, count = zlib.decompressobj(), self.space.size
        try:
            logs = np.frombuffer(payload, "<i2", self._side) * _RUNG
            levels = inflate.decompress(payload[2 * self._side :], count + 1)
        except (ValueError, zlib.error):
            raise PacketError("its matrix does not decode") from None
        if len(levels) != count or not inflate.eof or np.abs(logs).max() > _WIDEST:
            raise PacketError(f"it does not hold a finite matrix of side {self._side}")
        return np.exp2(logs), np.frombuffer(levels, np.int8)
