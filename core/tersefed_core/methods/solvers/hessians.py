"""The sites' Hessians as a field of their answers: whether they pay, and how they are coded.

A Hessian comes with an evaluation, so it costs no round, but its bytes are those of many.
"""

from typing import Any

from tersefed_core.aggregation.fields import Coded
from tersefed_core.arrays import Array, Vector
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Packet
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


class Hessians:
    """How a method's Hessians travel. Each end builds this alike, which declares the field."""

    def __init__(self, method: Method[Any]) -> None:
        up, down = method.settings.codec_up, method.settings.codec_down
        self.cost = method.layout.size / _PARAMETERS_PER_ROUND
        """The bytes of one Hessian, in rounds."""
        self._usable = _TO_SETTLE * self.cost <= ALLOWANCE and up in _FINE and down in _FINE
        if self._usable:
            self._codec = codec = FactorCodec(method.layout.size)
            method.codecs.append(codec)
            method.fields = {**method.fields, "hessian": Coded(codec.space)}
            self._up = codec if up == ADAPTIVE else method.codec(str(up), codec.space)

    def pay(self, problem: Problem) -> bool:
        """The dearer a Hessian, the more terms must stand behind it. A tiny site's tells little."""
        size, rows = problem.layout.size, problem.rows.values()
        terms = problem.curvature.terms if problem.curvature else 0
        enough = terms >= size * max(_FEWEST_TERMS, self.cost) and sum(rows) >= size * len(rows)
        return self._usable and enough

    def bytes_for(self, size: int) -> int:
        """At the coordinator: the pooled Hessian, its factors and their working space."""
        return self._usable * 12 * 8 * size**2

    def encode(self, turn: Turn, weight: float) -> Packet:
        """At a site: `weight` times its Hessian at the shared point."""
        hessian = turn.task.hessian(turn.replica["point"])
        return turn.encode(self._up, weight * self._codec.triangle(hessian))

    def matrix(self, total: Vector) -> Array:
        """At the coordinator: the pooled Hessian, from the field's total."""
        return self._codec.matrix(total)
