"""Gradient descent-ascent: z ← P(z − γF(z)). It circles away from a game that only rotates."""

from math import inf

from tersefed_core.arrays import norm
from tersefed_core.errors import InputError, NonFiniteError
from tersefed_core.methods.constants import ask_constants
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.methods.solvers.extragradient import (
    LONGEST_STEP,
    SHORTEST_MOVE,
    SOLVED,
    SavedStep,
    Textbook,
    first_step,
    flatness,
)
from tersefed_core.methods.solvers.oracle import Evaluation, Oracle
from tersefed_core.methods.solvers.questions import CONSTANTS

_GROWTH = 1.5
"""The most that γ grows in a step, as one direction says little about the next."""
_TOO_LONG = 4
"""A step with a larger γL is taken back. It is twice what a quadratic loss is stable under."""


class DescentAscent(Textbook):
    """One evaluation a step. For a loss it is gradient descent."""

    def lead(self, lead: Lead) -> Script[str | None]:
        oracle, given, saved = (
            Oracle(self, lead),
            self.settings.step_size,
            lead.state.typed(SavedStep),
        )
        if given == "theory":
            given = yield from self._theory_step(lead)
        here = yield from oracle.open()
        while here.residual:
            if given == "auto":
                step = saved.step or first_step(here)
                here, saved.step = yield from _fitted_step(oracle, here, step)
            else:
                here = yield from oracle.evaluate(here.point - given * here.operator)
            oracle.observe(here)
        return SOLVED

    def _theory_step(self, lead: Lead) -> Script[float]:
        """1/L for a loss, and μ/L² for a game."""
        constants = yield from ask_constants(self.settings, lead.problem, CONSTANTS)
        if lead.problem.has_loss:
            return 1 / constants.lipschitz
        if not constants.monotonicity:
            raise InputError(
                "descent-ascent has a theory step only for a strongly monotone game. Give "
                'method.monotonicity, or use method.name = "extragradient".'
            )
        return constants.monotonicity / constants.lipschitz**2


def _fitted_step(oracle: Oracle, here: Evaluation, step: float) -> Script[tuple[Evaluation, float]]:
    """The next z and γ. γ follows ⟨Δz, ΔF⟩/‖ΔF‖², which would have shrunk the last Δz most."""
    while True:
        try:
            there = yield from oracle.evaluate(here.point - step * here.operator, here)
        except NonFiniteError:
            if not step * here.residual > SHORTEST_MOVE:
                raise
            step /= 10
            continue
        limit = flatness(there, here)
        if limit == inf:
            return there, min(_GROWTH * step, LONGEST_STEP * first_step(there))
        moved, changed = there.point - here.point, there.operator - here.operator
        fitting = max(float(moved @ changed) / norm(changed) ** 2, limit / 100)
        if step <= _TOO_LONG * limit:
            return there, min(fitting, _GROWTH * step)
        step = max(fitting, step / 100)
