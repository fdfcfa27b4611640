"""The two ways in which the sites' operators reach the oracle. Both halves of each are here.

Deltas    Each site codes the change from what it has sent, and tells the error that is left.
Summed    Under masks: the operators on one grid, around the sum that is expected. The change in
          the sum shrinks as a solver converges, however large each operator stays. So no site
          needs a memory, and the coordinator knows the error from the grid alone.
"""

from dataclasses import dataclass
from functools import cached_property
from math import hypot
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Forecast, Norms
from tersefed_core.arrays import Vector, norm
from tersefed_core.codecs.codec import Codec
from tersefed_core.methods.coding import delta_coded
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Total
from tersefed_core.methods.solvers.forecasts import Changes
from tersefed_core.methods.solvers.questions import Question

ROUNDING = float(np.finfo(np.float64).eps)
_LIKE_A_CODEC = 0.8
"""The error of a sum on the grid, as a multiple of 2^−bits of its change."""
_GUESSED = 16
"""A first operator is guessed to have a norm within this factor of 1."""
_ROTATION = 4 * ROUNDING
"""The error that rotating leaves, as a share of each site's whole operator."""


@dataclass(frozen=True, slots=True)
class Reading:
    """The pooled operator, and its error."""

    operator: Vector
    errors: Norms


@dataclass(frozen=True)
class Expected:
    """What the next operator is compared with, and guesses at how far from that it will be."""

    known: Vector
    guesses: tuple[float, ...]
    repeats: bool = False
    """It is at the same point, so only the last error lies between the two."""
    kept: float = 1.0
    """The share of the known operator that should be left. The guesses are at the rest."""

    @cached_property
    def around(self) -> Vector:
        return self.kept * self.known


class Deltas:
    """The coordinator's sum of all that the sites have sent."""

    def __init__(self, size: int) -> None:
        self._sum: Vector = np.zeros(size)
        self._rounding = 0.0

    def forecast(self, bits: float, expected: Expected | None, dear: bool) -> dict[str, Forecast]:
        return {}

    def read(self, total: Total, question: Question, size: float) -> Reading:
        if question.afresh:
            self._sum, self._rounding = np.zeros_like(self._sum), 0.0
        for name in question.passes:
            self._sum = self._sum + total[name]
            self._rounding += total.rounding[name].bound if total.rounding else 0.0
        told = total["error"]
        return Reading(self._sum, Norms(told.bound + self._rounding, told.likely))

    @staticmethod
    def tell(turn: Turn, question: Question, codec: Codec, operator: Vector) -> dict[str, Any]:
        """The coded change from what the coordinator holds, and the error that is left."""
        held, drift = turn.memory.get("held"), float(turn.memory.get("drift", 0.0))
        if held is None or question.afresh:
            held, drift = np.zeros(len(operator)), 0.0
        fields: dict[str, Any] = {}
        for name in question.passes:
            # At most this much rounding sets the coordinator's sum apart from that of the `held`.
            drift += ROUNDING * (turn.members * norm(operator - held) + norm(operator))
            fields[name], held = delta_coded(turn, codec, operator, held)
        turn.memory.update(held=held, drift=np.array(drift))
        fields["error"] = norm(operator - held) + drift
        return fields


class Summed:
    """A site's half is to give its operator as it is."""

    def __init__(self) -> None:
        self._changes = Changes(2)
        self._asked: tuple[Expected, float] | None = None

    def forecast(self, bits: float, expected: Expected | None, dear: bool) -> dict[str, Forecast]:
        """In a `dear` round, a few more bits for the operator cost less than another trip."""
        precision, self._asked = _LIKE_A_CODEC * 2.0**-bits, None
        if expected is None and dear:
            return {"operator": Forecast(1 / _GUESSED, precision, _GUESSED**2)}
        if expected is None:
            return {"operator": Forecast(precision=precision)}
        size, margin = expected.guesses[-1], 2.0
        if not expected.repeats:
            size, margin = self._changes.forecast(expected.guesses)
            self._asked = expected, size
            # The precision is a share of the whole change, which may as well be smaller.
            foreseen = (1 - expected.kept) * norm(expected.known)
            precision *= hypot(1 / margin, foreseen / size) if size else 1.0
        return {"operator": Forecast(size, precision, margin, expected.around)}

    def read(self, total: Total, question: Question, size: float) -> Reading:
        """`size` is Σ p_m‖F_m‖, as it was when last asked for."""
        operator, errors, drift = total["operator"], total.rounding["operator"], _ROTATION * size
        if self._asked:
            expected, forecast = self._asked
            self._changes.learn(expected.guesses, forecast, norm(operator - expected.around))
        return Reading(operator, Norms(errors.bound + drift, hypot(errors.likely, drift / 4)))
