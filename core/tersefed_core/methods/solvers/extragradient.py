"""Extragradient (Korpelevich, 1976): z½ = P(z − γF(z)), then z ← P(z − γF(z½))."""

from dataclasses import dataclass
from math import inf, sqrt

from tersefed_core.arrays import norm
from tersefed_core.errors import NonFiniteError
from tersefed_core.methods.constants import TheorySettings, ask_constants
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.methods.solvers.oracle import Evaluation, Oracle, OracleMethod
from tersefed_core.methods.solvers.questions import CONSTANTS

SOLVED = "The residual is zero."
SHORTEST_MOVE = 1e-30
"""If a step this short still meets a NaN, no step will do."""
LONGEST_STEP = 1e6
"""The most times a first step that γ grows to, where the operator is flat and sets no limit."""
_FIRST_MOVE = 0.1
"""A first step moves the point by this part of its length, or of 1."""
_SAFE = 0.9
"""The largest γL that is accepted. Extragradient converges for any below 1."""
_AIM = 0.7
"""The γL that the next step aims at, which leaves room for L to grow."""
_FLAT_GROWTH = 16
"""How much longer the next γ may aim to be, when no slope was seen."""


@dataclass
class SavedStep:
    """What a new epoch takes over."""

    step: float = 0.0
    """The next γ, or 0 before the first."""


class Textbook(OracleMethod[TheorySettings]):
    """A method with one step size, which may be the theory's. Uncompressed unless the job says."""

    Settings = TheorySettings
    published = True


class Extragradient(Textbook):
    """Two evaluations a step. It converges on every monotone game."""

    def lead(self, lead: Lead) -> Script[str | None]:
        oracle, given, saved = (
            Oracle(self, lead),
            self.settings.step_size,
            lead.state.typed(SavedStep),
        )
        if given == "theory":
            constants = yield from ask_constants(self.settings, lead.problem, CONSTANTS)
            given = 1 / (4 * constants.lipschitz)
        here = yield from oracle.open()
        while here.residual:
            if given == "auto":
                step = saved.step or first_step(here)
                _, here, saved.step = yield from fitted_step(oracle, here, step)
            else:
                half = yield from oracle.evaluate(here.point - given * here.operator)
                oracle.observe(half)
                here = yield from oracle.evaluate(here.point - given * half.operator)
            oracle.observe(here)
        return SOLVED


def first_step(here: Evaluation) -> float:
    return _FIRST_MOVE * max(1.0, norm(here.point)) / (norm(here.operator) or 1.0)


def flatness(one: Evaluation, other: Evaluation) -> float:
    """‖Δz‖/‖ΔF‖, which stands in for 1/L. Infinite if the evaluations tell nothing."""
    moved, changed = norm(one.point - other.point), norm(one.operator - other.operator)
    return moved / changed if moved and changed > one.noise + other.noise else inf


def fitted_step(
    oracle: Oracle, here: Evaluation, step: float
) -> Script[tuple[Evaluation, Evaluation, float]]:
    """z½, the next z and the next γ.

    γ shrinks until γ‖F(z½) − F(z)‖ ≤ 0.9‖z½ − z‖. For a monotone F, the step then comes no
    further from any solution.
    """
    while True:
        try:
            half = yield from oracle.evaluate(here.point - step * here.operator, here)
            limit = flatness(half, here)
            if step <= _SAFE * limit:
                there = yield from oracle.evaluate(here.point - step * half.operator, half)
                limit = min(limit, flatness(there, half))
                fitting = _AIM * limit if limit < inf else _FLAT_GROWTH * step
                nearer = max(sqrt(step * fitting), fitting / 2)
                return half, there, min(nearer, fitting, LONGEST_STEP * first_step(there))
            step = max(_AIM * limit, step / 100)
        except NonFiniteError:
            step /= 10
            if not step * here.residual > SHORTEST_MOVE:
                raise
