"""BFGS in the variables in which an estimate A of the Hessian is the identity.

With D the roots of A's diagonal, and C = D⁻¹AD⁻¹ = VΛVᵀ, take W = D⁻¹VΛ^(−α/2)Vᵀ. Then

    H g = W H̃ Wᵀg,    where H̃ learns from the pairs (W⁻¹s, Wᵀy).

With no pair and α = 1, −H g is Newton's step. If A is a sum of n random terms, chance alone gives
the d values of log Λ a mean square near d/n, and α takes that share out (as James and Stein do).
An exact A has α = 1.
"""

from math import log2

import numpy as np

from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.methods.solvers.exact_hessians import Hessian
from tersefed_core.methods.solvers.inverse_hessian import InverseHessian

_FLATTEST = 2.0**-12
"""Coding blurs any smaller Λ, so the pairs are left to find it."""


class Whitened(InverseHessian):
    """H, started from one estimate of the Hessian."""

    def __init__(self, estimate: Hessian, terms: int, stretch: float = 1.0) -> None:
        """Until it has a pair, H is `stretch` times A⁻¹."""
        super().__init__(len(hessian := estimate.matrix))
        roots = np.sqrt(hessian.diagonal().clip(1e-100))
        values, vectors = np.linalg.eigh((hessian / roots / roots[:, None]).clip(-1, 1))
        logs = np.log(values.clip(_FLATTEST**3 if estimate.exact else _FLATTEST))
        if not estimate.exact:
            logs *= max(0, 1 - len(logs) / terms / (np.mean(logs**2) or 1))
        self._w = (vectors * np.exp(-logs / 2)) @ vectors.T / roots[:, None]
        self._w_inverse = (vectors * np.exp(logs / 2)) @ vectors.T * roots
        self._stretch = stretch

    def learn(self, step: Vector, change: Vector) -> None:
        super().learn(self._w_inverse @ step, change @ self._w)

    def times(self, gradient: Vector) -> Vector:
        white = gradient @ self._w
        result: Vector = self._w @ (super().times(white) if self.pairs else self._stretch * white)
        return result

    def lost_bits(self, step: Vector, gradient: Vector) -> float:
        """Coding errs alike in all directions. This is how much more that weighs once whitened."""
        return log2(max(_gain(self._w_inverse, step), _gain(self._w.T, gradient)))


def _gain(matrix: Array, vector: Vector) -> float:
    """How much `matrix` lengthens a random vector, over how much it lengthens this one."""
    return norm(matrix) * norm(vector) / (len(vector) ** 0.5 * norm(matrix @ vector) or 1) or 1
