"""Hessians for `lbfgs`, where the model is small: when they pay, and how they come up the link.

A Hessian comes with a reading, so it costs no round, but its bytes are those of about d/10 rounds.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Ask, Packet, Script, Total
from tersefed_core.methods.solvers.factor_codec import FactorCodec
from tersefed_core.methods.solvers.link import (
    ADAPTIVE,
    MOST_BITS,
    OWN_ACTION,
    Link,
    Linked,
    Reading,
)
from tersefed_core.methods.solvers.whitened import Whitened
from tersefed_core.tasks.agreement import Curvature, Problem

WITH_HESSIAN = 2 * OWN_ACTION

_ALLOWANCE = 45
"""Hessians may take the bytes of this many rounds, a typical run's, and of one more each step."""
_MOVED = 0.05
"""A Hessian is stale once the steps since have promised to lower the loss by this share."""
_STRETCH = 1.5
"""From where the curvature peaks, Newton's step is too short, and up to twice it is safe."""
_MOST_REFUSALS = 3
"""After more steps than this are taken back, the run goes on without Hessians."""
_OPENING_BITS, _CLEAR_BITS = 12, 4.5
_FINE = (ADAPTIVE, "none", "none:32", "none:64")


@dataclass
class Newton:
    """What the coordinator knows of the Hessians. It outlives epochs."""

    inverse: Whitened | None = None
    spent: float = 0.0
    """The Hessians' cost in rounds, less one for each step."""
    moved: float = 0.0
    refusals: int = 0

    def reach(self, here: Reading) -> float:
        """The length of a first step. No loss falls below zero, whatever a flat Hessian says."""
        if self.inverse is None:
            return 1.0
        step = self.inverse.times(here.operator)
        fall = float(step @ here.operator)
        return norm(step) * min(1, 3 * here.loss / fall) if 0 < fall < inf else 1.0


class Hessians:
    """Whether and how Hessians travel. Each end builds this alike."""

    def __init__(self, method: Linked[Any]) -> None:
        up, down = method.settings.codec_up, method.settings.codec_down
        self.cost = method.layout.size / 10
        # It takes three Hessians to settle, and their steps would drown in a fixed number of bits.
        self._usable = 3 * self.cost <= _ALLOWANCE and up in _FINE and down in _FINE
        if self._usable:
            self.codec = FactorCodec(method.layout.size)
            method.codecs.append(self.codec)
            self._up = self.codec if up == ADAPTIVE else method.codec(str(up), self.codec.space)

    def pay(self, problem: Problem) -> bool:
        """The dearer a Hessian, the more terms must stand behind it. A tiny site's tells little."""
        size, rows = problem.layout.size, problem.rows.values()
        terms = problem.curvature.terms if problem.curvature else 0
        return self._usable and terms >= size * max(3, self.cost) and sum(rows) >= size * len(rows)

    def tell(self, turn: Turn) -> Packet:
        return turn.encode(self._up, self.codec.triangle(turn.task.hessian(turn.replica["point"])))


class NewtonLink(Link):
    """A link that asks for a Hessian when one is due, and uses it if its point is accepted."""

    def __init__(self, method: Linked[Any], lead: Lead, hessians: Hessians, newton: Newton) -> None:
        super().__init__(method, lead)
        self._hessians, self._newton = hessians, newton
        self._curvature = lead.problem.curvature or Curvature()
        self._due = newton.inverse is None and newton.refusals <= _MOST_REFUSALS
        self._arrived: Array | None = None
        self._promise: float | None = None
        """The share of the loss that the step on trial should take off."""
        # Near the solution the sites' gradients all but cancel, so their sum needs more digits.
        self.bits = MOST_BITS if lead.state.point.any() else _OPENING_BITS

    def read(self, wanted: Vector, base: Reading | None = None) -> Script[Reading]:
        newton, self._arrived = self._newton, None
        newton.refusals += self._promise is not None
        if newton.refusals > _MOST_REFUSALS:
            newton.inverse = None
        if newton.inverse and base:
            step = wanted - base.point
            self.bits = max(self.bits, _CLEAR_BITS + newton.inverse.lost_bits(step, base.operator))
            self._promise = -float(base.operator @ step) / (base.loss or inf)
            newton.spent -= 1
            stale = newton.moved + self._promise > _MOVED and not self._curvature.constant
            self._due = stale and newton.spent + self._hessians.cost <= _ALLOWANCE
        return super().read(wanted, base)

    def observe(self, reading: Reading) -> None:
        super().observe(reading)
        newton, curvature = self._newton, self._curvature
        newton.moved, self._promise = newton.moved + (self._promise or 0), None
        if self._arrived is not None:
            stretch = _STRETCH if curvature.peaks_at_zero and not reading.point.any() else 1.0
            newton.inverse, newton.moved = Whitened(self._arrived, curvature.terms, stretch), 0.0

    def _exchange(self, ask: Ask) -> Script[tuple[Total, float]]:
        if not self._due:
            return (yield from super()._exchange(ask))
        self._due, codec = False, self._hessians.codec
        self._newton.spent += self._hessians.cost
        broadcast = replace(ask.broadcast, action=ask.broadcast.action + WITH_HESSIAN)
        ask = replace(ask, broadcast=broadcast, vectors=[*ask.vectors, codec.space], calls=2)
        total, loss = yield from super()._exchange(ask)
        self._arrived = codec.matrix(total.vectors.pop())
        return total, loss
