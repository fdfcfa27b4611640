"""The sites' Hessians as a field of their answers: whether they pay, and how they travel.

A Hessian comes with an evaluation, so it costs no round, but its bytes are those of many. With no
masks a site sends a coded estimate, which shows no count of a few rows. Under masks it sends the
exact triangle, of which the coordinator reads only the sum.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Any

from tersefed_core.aggregation.fields import Coded, Forecast, Rounded
from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Packet, Total
from tersefed_core.methods.method import Method
from tersefed_core.methods.solvers.factor_codec import FactorCodec
from tersefed_core.methods.solvers.questions import ADAPTIVE
from tersefed_core.tasks.agreement import Problem

ALLOWANCE = 45
"""Hessians may take the bytes of this many rounds, a typical run's, and of one more each step."""
_PARAMETERS_PER_ROUND = 10
"""The Hessian of d parameters takes the bytes of about d/10 rounds."""
_TO_SETTLE = 3
"""A run needs about this many Hessians, so fewer are not worth starting on."""
_FEWEST_TERMS = 3
"""Terms for each parameter, below which an estimate of the Hessian is mostly noise."""
_FINE = (ADAPTIVE, "none", "none:32", "none:64")
"""Newton's steps would drown in the noise of a codec with a fixed, small number of bits."""
_PRECISION = 2.0**-11
"""A masked Hessian's rounding error, as a share of its norm."""


@dataclass(frozen=True)
class Hessian:
    """The pooled one."""

    matrix: Array
    blur: float | None
    """If it is exact, the most that rounding is likely to have moved an eigenvalue."""


class Hessians:
    """How a method's Hessians travel. Each end builds this alike, which declares the field."""

    def __init__(self, method: Method[Any]) -> None:
        up, down = method.settings.codec_up, method.settings.codec_down
        self.cost = method.layout.size / _PARAMETERS_PER_ROUND
        """The bytes of one Hessian, in rounds."""
        self.exact = False
        self._size: float | None = None
        """The norm of the last exact one."""
        self._usable = _TO_SETTLE * self.cost <= ALLOWANCE and up in _FINE and down in _FINE
        if self._usable:
            self._codec = codec = FactorCodec(method.layout.size)
            method.codecs.append(codec)
            method.fields = {**method.fields, "hessian": Coded(codec.space)}
            self._up = codec if up == ADAPTIVE else method.codec(str(up), codec.space)

    def mask(self, method: Method[Any]) -> None:
        if self._usable:
            self.exact = True
            method.fields = {**method.fields, "hessian": Rounded(self._codec.space)}

    def pay(self, problem: Problem) -> bool:
        """The dearer an estimate, the more terms must stand behind it. A tiny site's is noise."""
        size, rows = problem.layout.size, problem.rows.values()
        terms = problem.curvature.terms if problem.curvature else 0
        enough = terms >= size * max(_FEWEST_TERMS, self.cost) and sum(rows) >= size * len(rows)
        return self._usable and (enough or self.exact)

    def bytes_for(self, size: int) -> int:
        """At the coordinator: the pooled Hessian, its factors and their working space."""
        return self._usable * 12 * 8 * size**2

    def encode(self, turn: Turn, weight: float) -> Packet | Vector:
        """At a site: `weight` times its Hessian at the shared point."""
        hessian = turn.task.hessian(turn.replica["point"], self.exact)
        triangle = weight * self._codec.triangle(hessian)
        return triangle if self.exact else turn.encode(self._up, triangle)

    def forecast(self, scale: float) -> dict[str, Forecast]:
        size = self._size and scale * self._size
        return {"hessian": Forecast(size, _PRECISION, margin=1.3)} if self.exact else {}

    def read(self, total: Total, scale: float) -> Hessian:
        """At the coordinator, where the field's total is `scale` times the pooled Hessian."""
        triangle, blur = total["hessian"] / scale, None
        matrix = self._codec.matrix(triangle)
        if self.exact:
            # Wigner's semicircle: independent errors of σ move no eigenvalue by over 2σ√d.
            each = total.rounding["hessian"].likely / scale / sqrt(len(triangle))
            self._size, blur = norm(triangle), 2 * each * sqrt(len(matrix))
        return Hessian(matrix, blur)
