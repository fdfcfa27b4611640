"""The sets that a block can be held in, each with its Euclidean projection."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.errors import InputError


@dataclass(frozen=True)
class Box:
    """Holds every value of a block between two bounds.

    Args:
        low: The least value, or None for no bound.
        high: The greatest value, or None for no bound.

    Example:
        Block(5, within=Box(low=0))
    """

    low: float | None = None
    high: float | None = None
    kind: Literal["box"] = "box"

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and not self.low <= self.high:
            raise InputError(f"A Box needs low <= high, but got {self.low} and {self.high}.")

    def project(self, values: Vector) -> Vector:
        low = -np.inf if self.low is None else self.low
        return np.clip(values, low, np.inf if self.high is None else self.high)


@dataclass(frozen=True)
class Ball:
    """Bounds the Euclidean norm of a block.

    Args:
        radius: The greatest norm.

    Example:
        Block(5, maximise=True, within=Ball(0.1))
    """

    radius: float = 1.0
    kind: Literal["ball"] = "ball"

    def __post_init__(self) -> None:
        if not self.radius > 0:
            raise InputError(f"A Ball needs a positive radius, but got {self.radius}.")

    def project(self, values: Vector) -> Vector:
        length = float(np.sqrt(np.square(values).sum()))  # BLAS rounds otherwise on each machine
        return values * (self.radius / max(length, self.radius))


@dataclass(frozen=True)
class Simplex:
    """Keeps a block's values non-negative, with a sum of 1.

    Example:
        Block(5, within=Simplex())
    """

    kind: Literal["simplex"] = "simplex"

    def project(self, values: Vector) -> Vector:
        shifted = values - values.max()  # keeps the 1 from vanishing beside huge values
        nearest: Vector = np.maximum(shifted - self.threshold(shifted), 0)
        return nearest

    @staticmethod
    def threshold(values: Vector) -> float:
        """The θ for which Σ max(value − θ, 0) = 1."""
        descending = np.sort(values)[::-1]
        return float(np.max((np.cumsum(descending) - 1) / np.arange(1, len(values) + 1)))


Constraint = Box | Ball | Simplex
