"""The BFGS estimate H of the inverse Hessian, from steps s and the gradient's changes y.

With each pair scaled so that sᵀy = 1, the pairs as the rows of S and Y, and T the inverse of the
upper triangle of SYᵀ, the two loops of L-BFGS are a few matrix products:

    α = T S g,    r = H₀(g − Yᵀα),    H g = r + SᵀTᵀ(α − Y r)
"""

from math import sqrt
from typing import Any

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.methods.solvers.oracle import HISTORY_BYTES

MOST_PAIRS = 1000
"""A step costs the square of the pairs, which beyond this would rival a round."""
_USEFUL_PAIRS, _STRETCH = 100, 4
"""For this many pairs of a large model, the history may take this many times its usual bytes."""
_FADE = 0.7
"""What H₀ keeps of the older pairs at each step, so that it follows the last few."""
_STEP_FLOOR, _CHANGE_FLOOR = 1e-2, 1e-6
"""Parts of their means that are added to each s² and y², as a value may not have moved yet."""


def _room(size: int) -> tuple[int, np.dtype[Any]]:
    """How many pairs the history holds, and in which type."""
    wanted = min(MOST_PAIRS, 20 + 3 * size)
    dtype = np.dtype("float64" if 16 * size * wanted < HISTORY_BYTES / 8 else "float32")
    usual = HISTORY_BYTES / (2 * size * dtype.itemsize)
    return max(3, int(min(wanted, max(usual, min(_USEFUL_PAIRS, _STRETCH * usual))))), dtype


class InverseHessian:
    """H, as the latest pairs that fit in the history's bytes."""

    def __init__(self, size: int) -> None:
        room, dtype = _room(size)
        self._steps, self._changes = np.zeros((2, room, size), dtype)
        self._triangle = np.zeros((room, room))
        self._squares = np.zeros((2, size))
        """Fading sums of s² and of y², value by value."""
        self.pairs = 0

    @staticmethod
    def bytes_for(size: int) -> int:
        room, dtype = _room(size)
        return 2 * size * (room * dtype.itemsize + 8) + 8 * room**2

    def clear(self) -> None:
        self._squares[:], self.pairs = 0, 0

    def learn(self, step: Vector, change: Vector) -> None:
        """Takes a pair with sᵀy > 0, in place of the oldest once there is no room."""
        scale, slot = sqrt(step @ change), self.pairs % len(self._steps)
        self._steps[slot], self._changes[slot] = step / scale, change / scale
        self.pairs += 1
        steps, _, triangle = self._filled()
        triangle[slot] = triangle[:, slot] = 0
        triangle[:, slot] = -triangle @ (steps @ self._changes[slot])
        triangle[slot, slot] = 1
        self._squares *= _FADE
        self._squares[0] += (step / scale) ** 2
        self._squares[1] += (change / scale) ** 2

    def times(self, gradient: Vector) -> Vector:
        steps, changes, triangle = self._filled()
        size, stored = norm(gradient), steps.dtype
        unit = gradient / size
        alpha = triangle @ (steps @ unit.astype(stored))
        result: Vector = self._first_guess() * (unit - alpha.astype(stored) @ changes)
        result += ((alpha - changes @ result.astype(stored)) @ triangle).astype(stored) @ steps
        return size * result

    def _first_guess(self) -> Vector:
        """A diagonal H₀, half way on a log scale from a constant to each value's own |s|/|y|.

        Its size makes sᵀH₀⁻¹s = yᵀH₀y. That is above the usual sᵀy/yᵀy, which suits a short
        history: a long one already holds the steep directions, and H₀ is left with the flat ones.
        Once pairs are being forgotten, steep directions come back, so the size is between the two.
        """
        steps, changes = self._squares
        ratio = (steps + _STEP_FLOOR * steps.mean()) / (changes + _CHANGE_FLOOR * changes.mean())
        shape = np.sqrt(np.sqrt(ratio))
        size = sqrt((steps / shape).sum() / (changes @ shape))
        if self.pairs > len(self._steps):
            size = sqrt(size * (1 - _FADE**self.pairs) / (1 - _FADE) / (changes @ shape))
        guess: Vector = shape * size
        return guess

    def _filled(self) -> tuple[Vector, Vector, Vector]:
        count = self.pairs
        return self._steps[:count], self._changes[:count], self._triangle[:count, :count]
