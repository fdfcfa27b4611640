"""The default's uplink under masks: in each round all sites send the same slice of the model.

A masked value costs about five bits however small it is, so bytes are saved by sending fewer. A
tensor with stride s sends every s-th value, and starts one value later in the next round. A site
trains on from what it has not sent. So each value is averaged as by FedAvg with s times the period,
as the layers are in Streaming DiLoCo (Douillard and others, 2025).

Each tensor is divided by an announced scale, so that the sum's one grid suits all of them.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from math import prod, sqrt
from typing import Any, Self

import numpy as np

from tersefed_core.aggregation.fields import Forecast, Rounded, Sum
from tersefed_core.arrays import Array, Tensors, Vector, end_to_end, norm
from tersefed_core.codecs.codec import Space
from tersefed_core.codecs.grid import Grid
from tersefed_core.codecs.parts.floats import require_finite
from tersefed_core.methods.exchange import Total
from tersefed_core.methods.local.spacing import by_size

CYCLES = (1, 2, 4, 8)
"""The rounds that it may take to send every value once, which is the stride of a large tensor."""
STALLED = 0.6
"""A cycle is too long if the sites move its oldest values at under this share of the pace of its
newest. They are then near their own minima, and further steps are lost."""
MARGINS = 1.2, 2.0
"""Room for a sum to be larger than the last: as a rule, and while the slices' waits are growing."""
CLIP = 8
"""A site sends a tensor at up to this many times its scale, and the rest later. Otherwise one that
starts to move would drown all others in the rounding."""

_SIZES = 2.0**-64, 2.0**16


@dataclass
class Rota:
    """Where the coordinator is in its cycle, and what it has measured."""

    cycle: int = 1
    last_cycle: int = 1
    allowed: int = 4
    turns_left: int = 0
    oldest_pace: float = 0.0
    newest_pace: float = 0.0
    """Sums over this cycle."""
    moved: Array | None = None
    """Each tensor's root mean square in the last slice of the sites' mean."""

    def advance(self, longest: float) -> None:
        """Before each round. A cycle may be twice the last, or half of it if the sites stalled."""
        if not self.turns_left or self.cycle > 2 * longest:
            if self.oldest_pace < STALLED * self.newest_pace:
                self.allowed = self.cycle // 2
            else:
                self.allowed = max(self.allowed, 2 * self.cycle)
            longest, self.last_cycle = max(min(longest, self.allowed), 1), self.cycle
            self.cycle = self.turns_left = max(n for n in CYCLES if n <= longest)
            self.oldest_pace = self.newest_pace = 0.0
        self.turns_left -= 1


class Slice:
    """The values that travel in one round."""

    def __init__(self, grid: Grid, cycle: int, round: int) -> None:
        self._grid, self.cycle, self.round = grid, cycle, round
        self._strides = np.maximum(np.rint(cycle * by_size(grid) ** 2), 1).astype(int)
        self._lengths = np.array([part.size for part in self.of(self._nothing(), -round)], int)
        """A slice that is shorter than the first is padded."""
        self._spans = end_to_end(self._lengths)
        self.space = Space(((int(self._lengths.sum()),),), grid.space.dtype)

    def in_round(self, round: int) -> Self:
        other = copy(self)
        other.round = round
        return other

    def of(self, vector: Vector, later: int = 0) -> list[Array]:
        """A view for each tensor."""
        pairs = zip(self._grid.tensors(vector), self._strides, strict=True)
        return [tensor[(self.round + later) % stride :: stride] for tensor, stride in pairs]

    def _nothing(self) -> Vector:
        return np.broadcast_to(np.float32(0), self._grid.space.size)

    def take(self, vector: Vector) -> Vector:
        packed = np.zeros(self.space.size, self.space.dtype)
        for part, out in zip(self.of(vector), self._places(packed), strict=True):
            out[: part.size].reshape(part.shape)[...] = part
        return packed

    def put(self, packed: Vector, vector: Vector) -> Vector:
        """Undoes `take`, by writing to `vector`."""
        for part, own in zip(self.of(vector), self._places(packed), strict=True):
            part[...] = own[: part.size].reshape(part.shape)
        return vector

    def field(self, scaled: bool) -> str:
        """With no scales, as in an epoch's first round, the slice is sent finely."""
        return f"one in {self.cycle}" + ", unscaled" * (not scaled)

    # At a site.

    def send(self, owed: Vector, scales: Array | None, memory: Tensors) -> dict[str, Any]:
        """The fields of an answer. It uses `owed` up, and leaves the rest for `feedback.resume`."""
        require_finite(owed)
        paces = [self._pace(owed, memory.get("error"), later) for later in (0, -1)]
        parts, packed = self.of(owed), self.take(owed)
        sizes = [_typical(part) for part in parts]
        for index, (part, out) in enumerate(zip(parts, self._places(packed), strict=True)):
            scale = 1.0 if scales is None else float(scales[index])
            divisor = scale if scales is None else max(scale, sizes[index] / CLIP)
            out /= divisor
            part *= 1 - scale / divisor
        memory["error"] = owed
        return {self.field(scales is not None): packed, "sizes": np.array([*paces, *sizes])}

    def _pace(self, owed: Vector, before: Vector | None, later: int) -> float:
        """How far this round's steps have moved a slice, in the tensors that take turns."""
        if before is None:
            return 0.0
        parts = zip(self.of(owed, later), self.of(before, later), self._strides, strict=True)
        return sqrt(sum(norm(now - then) ** 2 for now, then, stride in parts if stride > 1))

    # At the coordinator.

    def forecast(self, rota: Rota, scales: Array, precision: float, sampled: bool) -> Forecast:
        assert rota.moved is not None
        if sampled:  # the size of the sum depends on who is drawn
            return Forecast(None, precision, MARGINS[1])
        size = norm(np.sqrt(self._lengths) * rota.moved / scales)
        return Forecast(size, precision, MARGINS[rota.cycle > rota.last_cycle])

    def receive(self, total: Total, scales: Array | None, rota: Rota) -> tuple[Vector, Array]:
        """Σ p_m Δ_m in this slice and zero elsewhere, and the next scales."""
        name, share = self.field(scales is not None), float(total.shares.sum())
        oldest, newest, *sizes = total["sizes"].tolist()
        rota.oldest_pace, rota.newest_pace = rota.oldest_pace + oldest, rota.newest_pace + newest
        noise = total.rounding[name].likely / sqrt(self.space.size or 1)
        parts, factors = (
            self._places(total[name]),
            np.ones(len(sizes)) if scales is None else scales,
        )
        for part, size, scale in zip(parts, sizes, factors.tolist(), strict=True):
            # What is mostly rounding is dropped, or a tensor that no site moves would wander.
            part *= scale if size > noise * scale else 0
        rota.moved = np.array([_typical(part) / share for part in parts])
        change = np.zeros(self._grid.space.size, self.space.dtype)
        return self.put(total.fields.pop(name), change), np.array(sizes) / share

    def _places(self, packed: Vector) -> list[Array]:
        return [packed[span] for span in self._spans]


class Lines(Slice):
    """Whole rows or columns, whichever are more, so that a change of low rank stays so."""

    def of(self, vector: Vector, later: int = 0) -> list[Array]:
        views = []
        for tensor, shape, stride in zip(
            self._grid.tensors(vector), self._grid.space.shapes, self._strides, strict=True
        ):
            matrix = tensor.reshape(prod(shape[:1]), -1)
            lines = matrix if len(matrix) >= matrix.shape[1] else matrix.T
            views.append(lines[(self.round + later) % stride :: stride])
        return views

    def make_unbiased(self, vector: Vector) -> None:
        """The lines that are left out are never sent, so those in the slice stand for them."""
        for part, stride in zip(self.of(vector), self._strides.tolist(), strict=True):
            part *= stride

    def turn_round(self, vector: Vector) -> None:
        """Leaves the error of the slice that stands for the vector."""
        whole = vector.copy()
        self.put(self.take(whole), np.multiply(vector, 0, out=vector))
        self.make_unbiased(vector)
        vector -= whole


def fields(
    grid: Grid, cycles: Iterable[int] = CYCLES, kind: type[Slice] = Slice
) -> dict[str, Rounded | Sum]:
    """All that `Slice.send` may give. "sizes" holds two paces, and then one for each tensor."""
    slices = [kind(grid, cycle, 0) for cycle in cycles]
    vectors = {own.field(scaled): Rounded(own.space) for own in slices for scaled in (True, False)}
    return {**vectors, "sizes": Sum((2 + len(grid.sizes),), _SIZES)}


def _typical(values: Array) -> float:
    return norm(values) / sqrt(values.size or 1)
