"""Gradient descent-ascent: z ← P(z − γF(z)). It circles away from a game that only rotates."""

from math import inf

from tersefed_core.arrays import norm
from tersefed_core.errors import InputError, NonFiniteError
from tersefed_core.methods.constants import ask_constants
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.methods.solvers.extragradient import (
    CONSTANTS,
    SOLVED,
    Textbook,
    first_step,
    flatness,
)
from tersefed_core.methods.solvers.link import Link, Reading


class DescentAscent(Textbook):
    def lead(self, lead: Lead) -> Script[str | None]:
        link, given, saved = Link(self, lead), self.settings.step_size, lead.state.numbers
        if given == "theory":
            given = yield from self._theory_step(lead)
        here = yield from link.open()
        while here.residual:
            if given == "auto":
                step = saved.get("step") or first_step(here)
                here, saved["step"] = yield from _fitted_step(link, here, step)
            else:
                here = yield from link.read(here.point - given * here.operator)
            link.observe(here)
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


def _fitted_step(link: Link, here: Reading, step: float) -> Script[tuple[Reading, float]]:
    """The next z and γ. γ follows ⟨Δz, ΔF⟩/‖ΔF‖², which would have shrunk the last Δz most."""
    while True:
        try:
            there = yield from link.read(here.point - step * here.operator, here)
        except NonFiniteError:
            if not step * here.residual > 1e-30:
                raise
            step /= 10
            continue
        limit = flatness(there, here)
        if limit == inf:
            return there, min(1.5 * step, 1e6 * first_step(there))
        moved, changed = there.point - here.point, there.operator - here.operator
        fitting = max(float(moved @ changed) / norm(changed) ** 2, limit / 100)
        if step <= 4 * limit:
            return there, min(fitting, 1.5 * step)
        step = max(fitting, step / 100)
