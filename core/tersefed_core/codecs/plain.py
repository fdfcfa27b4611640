"""No compression: the values as little-endian floats."""

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Codec, Form, Space
from tersefed_core.codecs.parts.floats import (
    TILE,
    all_finite,
    check_floats,
    is_moderate,
    pack_floats,
    peak,
    require_finite,
    unpack_floats,
)
from tersefed_core.errors import InputError, PacketError


class Plain(Codec):
    """`none` sends float32, and `none:64` float64."""

    forms = ("unbiased", "contractive")
    seeded = False

    def __init__(self, argument: str, space: Space, form: Form) -> None:
        super().__init__(argument, space, form)
        if argument not in ("", "32", "64"):
            raise InputError("Use 'none' for float32, or 'none:64' for float64.")
        self._wire = np.dtype("<f8" if argument == "64" else "<f4")
        self._narrows = self._wire.itemsize < np.dtype(space.dtype).itemsize
        self._widens = self._wire.itemsize > np.dtype(space.dtype).itemsize
        self.ratio = 4 / self._wire.itemsize

    def encode(self, vector: Vector, seed: int) -> Buffer:
        values, energy = np.empty(len(vector), self._wire), 0.0
        with np.errstate(over="ignore"):
            for start in range(0, len(vector), TILE):
                tile = values[start : start + TILE]
                tile[...] = vector[start : start + TILE]
                energy += float(np.vdot(tile, tile))
        if not is_moderate(energy):
            if self._narrows:
                return pack_floats(vector, self.space.dtype)
            require_finite(values)
        return values.view(np.uint8).data

    def take(self, vector: Vector) -> Buffer:
        """`encode` with no copy where it can, for a vector that nobody will write to again."""
        if vector.dtype != self._wire or not vector.flags.c_contiguous:
            return self.encode(vector, 0)
        require_finite(vector)
        return vector.view(np.uint8).data

    def decode(self, payload: Buffer, seed: int) -> Vector:
        return self._values(payload).astype(self.space.dtype)

    def check(self, payload: Buffer, seed: int) -> None:
        if self._narrows:
            check_floats(payload, self.space.size, self.space.dtype)
        elif len(payload) != self.space.size * self._wire.itemsize:
            raise PacketError(f"it has {len(payload)} bytes for {self.space.size} values")
        elif self._widens:
            if not peak(self._values(payload)) <= float(np.finfo(self.space.dtype).max):
                raise PacketError(f"it holds a NaN, or a value too large for {self.space.dtype}")
        elif not all_finite(np.frombuffer(payload, self._wire)):
            raise PacketError("it holds a NaN or an infinity")

    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None:
        values = self._values(payload)
        if weight == 1:
            np.add(total, values, out=total, dtype=total.dtype)
            return
        for start in range(0, len(total), TILE):
            part = total[start : start + TILE]
            part += np.multiply(values[start : start + TILE], weight, dtype=total.dtype)

    def _values(self, payload: Buffer) -> Array:
        if self._narrows:
            return unpack_floats(payload, self.space.dtype)
        return np.frombuffer(payload, self._wire)
