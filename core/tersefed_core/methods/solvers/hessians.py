"""The sites' Hessians as a field of their answers: whether they pay, and how they travel.

A Hessian comes with an evaluation, so it costs no round, but its bytes are those of many. With no
masks a site sends a coded estimate, which shows no count of a few rows. Under masks it sends the
exact one (exact_hessians.py), of which the coordinator reads only the sum.
"""

from math import sqrt
from typing import Any

from tersefed_core.aggregation.fields import Coded, Forecast, Rounded
from tersefed_core.arrays import Vector
from tersefed_core.codecs.codec import Codec
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Packet, Total
from tersefed_core.methods.method import Method
from tersefed_core.methods.solvers.exact_hessians import Grid, Hessian, Octaves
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
        self.exact = False
        self.octaves: Codec | None = None
        """The codec of the packets that tell the sites how to scale an exact one."""
        self._usable = _TO_SETTLE * self.cost <= ALLOWANCE and up in _FINE and down in _FINE
        if self._usable:
            self._codec = codec = FactorCodec(method.layout.size)
            method.codecs.append(codec)
            method.fields = {**method.fields, "hessian": Coded(codec.space)}
            self._up = codec if up == ADAPTIVE else method.codec(str(up), codec.space)

    def mask(self, method: Method[Any]) -> None:
        if self._usable:
            self.exact, self._grid = True, Grid(method.layout.size)
            self.octaves = Octaves(method.layout.size)
            method.codecs.append(self.octaves)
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
        if not self.exact:
            return turn.encode(self._up, weight * self._codec.triangle(hessian))
        roots = turn.replica["roots"]
        return weight * self._codec.triangle(hessian / roots / roots[:, None])

    def prepare(self, lead: Lead, scale: float) -> tuple[list[Packet], dict[str, Forecast]]:
        """What a request for `scale` times the pooled Hessian needs."""
        if not self.octaves:
            return [], {}
        packet = lead.encode(self.octaves, self._grid.roots)
        constant = bool(lead.problem.curvature and lead.problem.curvature.constant)
        return [packet], {"hessian": self._grid.forecast(packet.decode(), scale, constant)}

    def read(self, lead: Lead, total: Total, scale: float) -> Hessian:
        triangle = total["hessian"] / scale
        if not self.exact:
            return Hessian(self._codec.matrix(triangle))
        error = total.rounding["hessian"].likely / scale / sqrt(len(triangle))
        return self._grid.read(self._codec.matrix(triangle), lead.replica["roots"], error)
