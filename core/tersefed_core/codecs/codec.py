"""A codec turns a vector into a packet's payload, and back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import ClassVar, Literal

import numpy as np

from tersefed_core.arrays import Buffer, Vector
from tersefed_core.errors import PacketError

Form = Literal["unbiased", "contractive"]


@dataclass(frozen=True)
class Space:
    """The vectors that a codec is built for: these tensors, flattened and joined.

    Args:
        shapes: Each tensor's shape, in the vector's order.
        dtype: "float32" or "float64", which `decode` returns.

    Example:
        Space(((784, 10), (10,)), "float32").size == 7850
    """

    shapes: tuple[tuple[int, ...], ...]
    dtype: str = "float64"

    @cached_property
    def size(self) -> int:
        return sum(prod(shape) for shape in self.shapes)


class Codec(ABC):
    """Subclass this: give `forms`, `encode`, `decode` and the constant of each form.

    Unbiased: E Q(z) = z and E‖Q(z)‖² ≤ q‖z‖². Contractive: E‖C(z) − z‖² ≤ (1 − 1/δ)‖z‖².
    A codec keeps no state between calls. Both ends get the same `seed`, so it is never sent.

    Args:
        argument: What follows the colon in the job's "name:argument", or empty.
        space: The vectors that it will be given.
        form: The one of its `forms` that the method needs.

    Example:
        @tersefed.register("half")
        class Half(tersefed.Codec):
            forms = ("contractive",)

            def encode(self, vector, seed):
                return vector.astype("<f2").tobytes()

            def decode(self, payload, seed):
                return np.frombuffer(payload, "<f2").astype(self.space.dtype)
    """

    forms: ClassVar[tuple[Form, ...]] = ()
    """The forms that it can take. One that is only unbiased is scaled by 1/q to be contractive."""
    seeded: ClassVar[bool] = True
    """Whether its decoder needs the seed."""
    q: float = 1.0
    delta: float = 1.0

    def __init__(self, argument: str, space: Space, form: Form) -> None:
        self.space, self.form = space, form

    @abstractmethod
    def encode(self, vector: Vector, seed: int) -> Buffer:
        """Leaves `vector` as it is. Raises NonFiniteError if it cannot be represented."""

    @abstractmethod
    def decode(self, payload: Buffer, seed: int) -> Vector:
        """A new array in the space's dtype, with the same bits on every machine."""

    def check(self, payload: Buffer, seed: int) -> None:
        """Raises PacketError unless `payload` decodes to a finite vector of the right size."""
        try:
            vector = self.decode(payload, seed)
        except Exception as error:  # a plug-in's decoder may fail in any way
            raise PacketError(f"it does not decode ({type(error).__name__})") from error
        if vector.shape != (self.space.size,) or not np.isfinite(vector).all():
            raise PacketError(f"it does not hold {self.space.size} finite values")

    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None:
        """total += weight · decode(payload), for a payload that has passed `check`."""
        total += weight * self.decode(payload, seed)

    @cached_property
    def ratio(self) -> float:
        """β: how many times smaller than float32 a typical payload is."""
        sample = np.random.default_rng(0).standard_normal(self.space.size).astype(self.space.dtype)
        return 4 * self.space.size / max(len(self.encode(sample, 0)), 1)


class Adding(Codec):
    """A codec that gives its own `add` and `check`, and decodes by adding to zeros."""

    @abstractmethod
    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None: ...

    def decode(self, payload: Buffer, seed: int) -> Vector:
        vector = np.zeros(self.space.size, self.space.dtype)
        self.add(payload, seed, 1.0, vector)
        return vector
