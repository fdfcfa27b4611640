"""How named tensors lie in the one flat vector that methods and codecs work on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.arrays import Tensors, Vector, norm
from tersefed_core.constraints import Constraint
from tersefed_core.errors import InputError, listing

StatisticType = Literal[
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]


@dataclass(frozen=True)
class Block:
    """One named tensor of the point.

    Args:
        shape: Its length, or its dimensions.
        maximise: Whether it is the maximising player's, in a game.
        within: A `Box`, `Ball` or `Simplex` that it is held in.
        statistic: Marks a tensor that is measured and not optimised, such as BatchNorm's running
            variance, and gives its type in the model file. It is averaged exactly, never stepped.

    Example:
        blocks = {"w": Block((10, 3)), "p": Block(4, maximise=True, within=Simplex())}
    """

    shape: int | tuple[int, ...]
    maximise: bool = False
    within: Constraint | None = None
    statistic: StatisticType | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.dimensions)  # 6 and (6,) make equal blocks

    @property
    def dimensions(self) -> tuple[int, ...]:
        return tuple(map(int, np.atleast_1d(self.shape)))


@dataclass(frozen=True)
class Layout:
    """A task's blocks, with the conversions between them and the flat vector."""

    blocks: dict[str, Block]
    dtype: Literal["float32", "float64"] = "float64"

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The blocks' shapes in the vector's order, which has the statistics last."""
        names = sorted(self.blocks, key=self.statistics.__contains__)
        return {name: self.blocks[name].dimensions for name in names}

    @cached_property
    def statistics(self) -> dict[str, StatisticType]:
        return {name: block.statistic for name, block in self.blocks.items() if block.statistic}

    @cached_property
    def slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for name, shape in self.shapes.items():
            slices[name] = slice(start, start + prod(shape))
            start += prod(shape)
        return slices

    @cached_property
    def size(self) -> int:
        return sum(prod(shape) for shape in self.shapes.values())

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @cached_property
    def constrained(self) -> bool:
        return any(block.within for block in self.blocks.values())

    @property
    def is_game(self) -> bool:
        return any(block.maximise for block in self.blocks.values())

    def zeros(self) -> Vector:
        return np.zeros(self.size, self.dtype)

    def split(self, vector: Vector) -> Tensors:
        """Views of `vector`, by name and in shape."""
        return {name: vector[self.slices[name]].reshape(s) for name, s in self.shapes.items()}

    def join(self, tensors: Mapping[str, ArrayLike]) -> Vector:
        if not isinstance(tensors, Mapping) or tensors.keys() != self.blocks.keys():
            got = listing(tensors) if isinstance(tensors, Mapping) else type(tensors).__name__
            odd = (
                sorted(map(str, self.blocks.keys() ^ tensors.keys()))
                if isinstance(tensors, Mapping)
                else []
            )
            raise InputError(
                f"Expected a dict of the tensors {listing(self.blocks)}; got {got}."
                + (f" They differ in {listing(odd, 3)}." if odd else "")
            )
        vector = np.empty(self.size, self.dtype)
        for name, view in self.split(vector).items():
            tensor = np.asarray(tensors[name])
            if tensor.shape != view.shape:
                raise InputError(f"Tensor '{name}' has shape {tensor.shape}, not {view.shape}.")
            view[...] = tensor
        return vector

    def export(self, vector: Vector) -> Tensors:
        """As `split`, with each statistic in its own type."""
        tensors = self.split(vector)
        for name, dtype in self.statistics.items():
            mean = tensors[name] if dtype.startswith("float") else np.rint(tensors[name])
            tensors[name] = np.asarray(mean, dtype)
        return tensors

    def project(self, vector: Vector) -> Vector:
        """The nearest point that meets the constraints; `vector` itself if there are none."""
        if not self.constrained:
            return vector
        nearest = vector.copy()
        for name, block in self.blocks.items():
            if block.within:
                nearest[self.slices[name]] = block.within.project(vector[self.slices[name]])
        return nearest

    def residual(self, point: Vector, operator: Vector) -> float:
        """‖z − P(z − F)‖, which is ‖F‖ with no constraints. An error in F moves it by no more."""
        return norm(point - self.project(point - operator) if self.constrained else operator)
