"""Extragradient (Korpelevich, 1976): z½ = P(z − γF(z)), then z ← P(z − γF(z½))."""

from math import inf, sqrt

from tersefed_core.arrays import norm
from tersefed_core.errors import NonFiniteError
from tersefed_core.methods.constants import TheorySettings, ask_constants, tell_constants
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Script
from tersefed_core.methods.solvers.link import OWN_ACTION, Link, Linked, Reading

CONSTANTS = OWN_ACTION
SOLVED = "The residual is zero."


class Textbook(Linked[TheorySettings]):
    """A method with one step size, which may be the theory's. Uncompressed unless the job says."""

    Settings = TheorySettings

    def answer(self, turn: Turn) -> Answer:
        return tell_constants(turn.task) if turn.action == CONSTANTS else super().answer(turn)


class Extragradient(Textbook):
    def lead(self, lead: Lead) -> Script[str | None]:
        link, given, saved = Link(self, lead), self.settings.step_size, lead.state.numbers
        if given == "theory":
            constants = yield from ask_constants(self.settings, lead.problem, CONSTANTS)
            given = 1 / (4 * constants.lipschitz)
        here = yield from link.open()
        while here.residual:
            if given == "auto":
                step = saved.get("step") or first_step(here)
                _, here, saved["step"] = yield from fitted_step(link, here, step)
            else:
                half = yield from link.read(here.point - given * here.operator)
                link.observe(half)
                here = yield from link.read(here.point - given * half.operator)
            link.observe(here)
        return SOLVED


def first_step(here: Reading) -> float:
    return 0.1 * max(1.0, norm(here.point)) / (norm(here.operator) or 1.0)


def flatness(one: Reading, other: Reading) -> float:
    """‖Δz‖/‖ΔF‖, which stands in for 1/L. Infinite if the readings tell nothing."""
    moved, changed = norm(one.point - other.point), norm(one.operator - other.operator)
    return moved / changed if moved and changed > one.noise + other.noise else inf


def fitted_step(link: Link, here: Reading, step: float) -> Script[tuple[Reading, Reading, float]]:
    """z½, the next z and the next γ.

    γ shrinks until γ‖F(z½) − F(z)‖ ≤ 0.9‖z½ − z‖. For a monotone F, the step then comes no
    further from any solution.
    """
    while True:
        try:
            half = yield from link.read(here.point - step * here.operator, here)
            limit = flatness(half, here)
            if step <= 0.9 * limit:
                there = yield from link.read(here.point - step * half.operator, half)
                limit = min(limit, flatness(there, half))
                fitting = 0.7 * limit if limit < inf else 16 * step
                nearer = max(sqrt(step * fitting), fitting / 2)
                return half, there, min(nearer, fitting, 1e6 * first_step(there))
            step = max(0.7 * limit, step / 100)
        except NonFiniteError:
            step /= 10
            if not step * here.residual > 1e-30:
                raise
