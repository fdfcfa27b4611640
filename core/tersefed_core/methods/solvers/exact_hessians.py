"""Exact Hessians under masks, each on a grid that the one before it suggests.

With D the roots of the last diagonal as powers of two, the sites sum the triangle of D⁻¹HD⁻¹, whose
entries are then all about one size. Its grid is as fine as its least eigenvalue calls for.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from tersefed_core.aggregation.fields import Forecast
from tersefed_core.arrays import Array, Buffer, Vector, norm
from tersefed_core.codecs.codec import Codec, Space

_FIRST, _ONLY, _COARSEST, _FINEST = 2.0**-9, 2.0**-22, 2.0**-8, 2.0**-17
"""The rounding error, as a share of the matrix's norm. A constant Hessian is sent only once."""
_FIRST_MARGIN, _MARGIN = 3.0, 1.3
_CLEAR = 4
"""An eigenvalue counts as seen if it is this many times what rounding can move it by."""
_FINER = 16
"""How much finer the next grid is, where the least eigenvalue was not seen."""


@dataclass(frozen=True)
class Hessian:
    """The pooled one, or an estimate of it."""

    matrix: Array
    exact: bool = False
    blurred: bool = False
    """Whether rounding has hidden part of its diagonal, so that another would be much better."""


class Octaves(Codec):
    """Positive numbers as the nearest powers of two, in a byte each."""

    seeded = False

    def __init__(self, size: int) -> None:
        super().__init__("", Space(((size,),)), "contractive")

    def encode(self, vector: Vector, seed: int) -> Buffer:
        return np.rint(np.log2(vector)).clip(-127, 127).astype(np.int8).tobytes()

    def decode(self, payload: Buffer, seed: int) -> Vector:
        return np.ldexp(1.0, np.frombuffer(payload, np.int8))


class Grid:
    """The coordinator's choice of D and of the precision."""

    def __init__(self, side: int) -> None:
        self.roots = np.ones(side)
        self._last: Array | None = None
        self._precision = _FIRST

    def forecast(self, roots: Vector, scale: float, constant: bool) -> Forecast:
        """For the triangle of `scale` times the Hessian, divided by these `roots`."""
        if self._last is None:
            # A guess for standardised columns: squares have a curvature of 1, and log-odds of ¼.
            size = scale * sqrt(len(roots)) * (1 if constant else 1 / 4)
            return Forecast(size, _ONLY if constant else _FIRST, _FIRST_MARGIN)
        size = norm(np.tril(self._last / roots / roots[:, None]))
        return Forecast(scale * size, self._precision, _MARGIN)

    def read(self, scaled: Array, roots: Vector, error: float) -> Hessian:
        """`error` is the likely one of each entry."""
        # Wigner's semicircle: independent errors of σ move no eigenvalue by much over 2σ√d.
        blur, (values, vectors) = 2 * error * sqrt(len(scaled)), np.linalg.eigh(scaled)
        used = error * len(scaled) / sqrt(2) / (norm(np.tril(scaled)) or 1.0)
        wanted = used * max(values[0] / (_CLEAR * blur), 1 / _FINER) if blur else _FIRST
        self._precision = min(max(wanted, _FINEST), _COARSEST)
        blurred = bool((scaled.diagonal() < blur / 2).any())
        scaled = (vectors * np.hypot(values, blur / 2)) @ vectors.T
        self._last = scaled * roots * roots[:, None]
        self.roots = np.sqrt(self._last.diagonal().clip(1e-70))
        return Hessian(self._last, True, blurred)
