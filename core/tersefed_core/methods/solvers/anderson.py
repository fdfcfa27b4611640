"""Anderson acceleration: the mix of past evaluations whose residual should be least.

The weights a sum to 1 and minimise ‖Σ a_j r_j‖² + Σ a_j²σ_j², where r_j is the residual found at
z_j and σ_j is that evaluation's noise. If r is affine, Σ a_j r_j is the residual at Σ a_j z_j.
With no constraints r = F. With a projection P it is (z − P(z − γF))/γ, for one γ throughout.
"""

from dataclasses import dataclass
from math import hypot

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.layout import Layout
from tersefed_core.methods.solvers.oracle import HISTORY_BYTES, Evaluation

MOST_POINTS = 200
"""Each mix solves a system of this size, which has to stay cheaper than a round."""
_RIDGE = 1e-13
"""Keeps that system solvable when the residuals are nearly dependent."""


@dataclass(frozen=True, slots=True)
class Mix:
    """A weighted mean of past points, and the residual that it should have."""

    point: Vector
    residual: Vector
    size: float
    """The likely norm of the residual there, noise included."""


def _room(size: int) -> int:
    """How many evaluations the history holds."""
    return max(4, min(MOST_POINTS, 4 + 2 * size, HISTORY_BYTES // (16 * size)))


class Anderson:
    """The latest evaluations, with the inner products of their residuals."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._step = layout, 1.0
        room = _room(layout.size)
        self._offsets, self._residuals = np.zeros((2, room, layout.size))
        self._gram, self._noises = np.zeros((room, room)), np.zeros(room)
        self._slots: list[int] = []
        """The rows in use, oldest first."""
        self._origin = np.zeros(layout.size)
        """The points are held less this one, so that large weights lose no digits of them."""

    @staticmethod
    def bytes_for(size: int) -> int:
        return 8 * (size * (2 * _room(size) + 1) + _room(size) ** 2)

    def __len__(self) -> int:
        return len(self._slots)

    def residual(self, evaluation: Evaluation) -> Vector:
        if not self._layout.constrained:
            return evaluation.operator
        point = evaluation.point
        return (point - self._layout.project(point - self._step * evaluation.operator)) / self._step

    def suit(self, step: float) -> None:
        """Starts again if γ is far from six steps. A long γ tells sooner which constraints bind."""
        if self._layout.constrained and not 2 * step < self._step < 18 * step:
            self._step = 6 * step
            self.keep(0)

    def keep(self, count: int) -> None:
        """Forgets all but the latest `count` evaluations."""
        del self._slots[: max(0, len(self) - count)]

    def add(self, evaluation: Evaluation) -> Vector:
        """Keeps an evaluation, in place of the oldest if need be. Returns its residual."""
        self.keep(len(self._offsets) - 1)
        slot = min(set(range(len(self) + 1)).difference(self._slots))
        self._slots.append(slot)
        used, residual = max(self._slots) + 1, self.residual(evaluation)
        if not slot:
            self._offsets[:used] -= evaluation.point - self._origin
            self._origin = evaluation.point.astype(np.float64)
        self._offsets[slot], self._residuals[slot] = evaluation.point - self._origin, residual
        self._noises[slot] = evaluation.noise
        self._gram[slot, :used] = self._gram[:used, slot] = self._residuals[:used] @ residual
        self._gram[slot, slot] += evaluation.noise**2 + np.finfo(float).tiny
        return residual

    def best(self) -> Mix:
        slots, used = self._slots, max(self._slots) + 1
        gram = self._gram[slots][:, slots]
        sizes = np.sqrt(gram.diagonal())
        cosines = gram / sizes / sizes[:, None] + _RIDGE * np.eye(len(slots))
        scale = sizes.min() / sizes
        weights = np.zeros(used)
        weights[slots] = scale * np.linalg.solve(cosines, scale)
        weights /= weights.sum()
        residual = weights @ self._residuals[:used]
        size = hypot(norm(residual), norm(weights * self._noises[:used]))
        return Mix(self._origin + weights @ self._offsets[:used], residual, size)
