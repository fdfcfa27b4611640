"""How the changes of statistics travel: exactly, and only for the tensors that changed."""

from math import prod, sqrt

import numpy as np

from tersefed_core.aggregation.fields import Coded
from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Codec, Space
from tersefed_core.codecs.plain import Plain
from tersefed_core.errors import NonFiniteError
from tersefed_core.layout import Layout
from tersefed_core.methods.exchange import Packet, Total

_FEW = 64
"""Tensors of up to this many values share a masked sum, as each sum has a cost of its own."""


class ChangedTensors(Codec):
    """A bit for each tensor, then the values of those that are not all zero.

    So a mask or a table of positions costs one bit. Sums are in float64 whatever the model's type:
    then no rounding takes a mean below the least of its terms, and no variance below zero.
    """

    forms = ("unbiased", "contractive")

    def __init__(self, layout: Layout) -> None:
        shapes = tuple(layout.shapes[name] for name in layout.statistics)
        super().__init__("", Space(shapes, "float64"), "contractive")
        self._wire = np.dtype(layout.dtype).newbyteorder("<")
        self.sizes = np.array([prod(shape) for shape in shapes])

    def encode(self, vector: Vector, seed: int) -> Buffer:
        values = vector.astype(self._wire)
        if not np.isfinite(values).all():
            raise NonFiniteError("a statistic is not finite")
        changed = np.array([part.any() for part in np.split(values, self.sizes.cumsum()[:-1])])
        return np.packbits(changed).tobytes() + values[self._spread(changed)].tobytes()

    def decode(self, payload: Buffer, seed: int) -> Vector:
        flags = np.frombuffer(payload, np.uint8, count=-(-len(self.sizes) // 8))
        changed = np.unpackbits(flags, count=len(self.sizes)).astype(bool)
        values = np.frombuffer(payload, self._wire, offset=len(flags))
        vector = np.zeros(self.space.size)
        vector[self._spread(changed)] = values.reshape(self.sizes[changed].sum())
        return vector

    def _spread(self, changed: Array) -> Array:
        return np.repeat(changed, self.sizes)


class SummedStatistics:
    """Under masks a site may not say which tensors it changed, so each has a sum of its own.

    While a sum stays zero only a sketch of it is asked for, which is six numbers.
    """

    def __init__(self, exactly: ChangedTensors) -> None:
        ends, self._size = exactly.sizes.cumsum(), exactly.space.size
        self._places: dict[str, slice | Array] = {
            f"statistic {end}": slice(end - size, end)
            for size, end in zip(exactly.sizes, ends, strict=True)
            if size > _FEW
        }
        sizes = [size for size in exactly.sizes.tolist() if size > _FEW]
        if len(few := np.flatnonzero(np.repeat(exactly.sizes <= _FEW, exactly.sizes))):
            self._places["statistics"] = few
            sizes.append(len(few))
        self._codecs = {
            name: Plain("64", Space(((size,),)), "contractive")
            for name, size in zip(self._places, sizes, strict=True)
        }
        self.fields = {name: Coded(codec.space) for name, codec in self._codecs.items()}

    def packets(self, change: Vector) -> dict[str, Packet]:
        return {
            name: Packet(codec, codec.take(change[self._places[name]].astype(float)), seed=0)
            for name, codec in self._codecs.items()
        }

    def mean(self, total: Total, before: Vector) -> Vector:
        """The sites' mean change. The sum's rounding takes no variance below zero."""
        mean, share = np.empty(self._size), total.shares.sum()
        for name, place in self._places.items():
            change, old = total[name] / share, before[place]
            error = total.rounding[name].bound / sqrt(len(change)) / share
            error += 2 * np.spacing(abs(change))
            vanishes = (old >= 0) & (-error <= old + change) & (old + change < 0)
            mean[place] = np.where(vanishes, -old, change)
        return mean
