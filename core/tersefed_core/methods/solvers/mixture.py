"""Past readings, and the mix of them whose residual should be least.

The weights a sum to 1 and minimise ‖Σ a_j r_j‖² + Σ a_j²σ_j², where r_j is the residual read at
z_j and σ_j is that reading's noise. If r is affine, Σ a_j r_j is the residual at Σ a_j z_j.
With no constraints r = F. With a projection P it is (z − P(z − γF))/γ, for one γ throughout.
"""

from dataclasses import dataclass
from math import hypot

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.layout import Layout
from tersefed_core.methods.solvers.link import HISTORY_BYTES, Reading

MOST_POINTS = 200


@dataclass(frozen=True, slots=True)
class Mix:
    point: Vector
    residual: Vector
    size: float
    """The likely norm of the residual there, noise included."""


class Mixture:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._step = layout, 1.0
        room = max(4, min(MOST_POINTS, 4 + 2 * layout.size, HISTORY_BYTES // (16 * layout.size)))
        self._offsets, self._residuals = np.zeros((2, room, layout.size))
        self._gram, self._noises = np.zeros((room, room)), np.zeros(room)
        self._slots: list[int] = []
        """The rows in use, oldest first."""
        self._origin = np.zeros(layout.size)
        """The points are held less this one, so that large weights lose no digits of them."""

    def __len__(self) -> int:
        return len(self._slots)

    def residual(self, reading: Reading) -> Vector:
        if not self._layout.constrained:
            return reading.operator
        point = reading.point
        return (point - self._layout.project(point - self._step * reading.operator)) / self._step

    def suit(self, step: float) -> None:
        """Starts again if γ is far from six steps. A long γ tells sooner which constraints bind."""
        if self._layout.constrained and not 2 * step < self._step < 18 * step:
            self._step = 6 * step
            self.keep(0)

    def keep(self, count: int) -> None:
        """Forgets all but the latest `count` readings."""
        del self._slots[: max(0, len(self) - count)]

    def add(self, reading: Reading) -> Vector:
        """Returns its residual."""
        self.keep(len(self._offsets) - 1)
        slot = min(set(range(len(self) + 1)).difference(self._slots))
        self._slots.append(slot)
        used, residual = max(self._slots) + 1, self.residual(reading)
        if not slot:
            self._offsets[:used] -= reading.point - self._origin
            self._origin = reading.point.astype(np.float64)
        self._offsets[slot], self._residuals[slot] = reading.point - self._origin, residual
        self._noises[slot] = reading.noise
        self._gram[slot, :used] = self._gram[:used, slot] = self._residuals[:used] @ residual
        self._gram[slot, slot] += reading.noise**2 + np.finfo(float).tiny
        return residual

    def best(self) -> Mix:
        slots, used = self._slots, max(self._slots) + 1
        gram = self._gram[slots][:, slots]
        sizes = np.sqrt(gram.diagonal())
        cosines = gram / sizes / sizes[:, None] + 1e-13 * np.eye(len(slots))
        scale = sizes.min() / sizes
        weights = np.zeros(used)
        weights[slots] = scale * np.linalg.solve(cosines, scale)
        weights /= weights.sum()
        residual = weights @ self._residuals[:used]
        size = hypot(norm(residual), norm(weights * self._noises[:used]))
        return Mix(self._origin + weights @ self._offsets[:used], residual, size)
