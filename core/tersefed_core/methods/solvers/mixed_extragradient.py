"""Extragradient steps, each taken from the best mix of past points.

From the mix z̄, whose residual should be r̄, a mixed step reads the operator at

    z₁ = P(z̄ − 3γ r̄)    and    z₂ = P(z̄ − 2.4γ‖r̄‖ u),  where u is the direction of r(z₁) − r̄.

These are the two directions of an extragradient step, stretched to stand out from the coding
noise. Both readings join the mixture, so on an affine game this is much like GMRES.

Now and then z̄ itself is read. If the mixture was wrong about it, the older readings go. If
mixing stops paying, plain extragradient steps go on from the last good point, and twice as many
each time. So on a monotone game either the residual keeps shrinking by a factor, or the plain
steps, which converge, are never set back.
"""

from functools import cached_property
from math import inf, log2

from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError, NonFiniteError
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.solvers.extragradient import SOLVED, first_step, fitted_step
from tersefed_core.methods.solvers.link import ADAPTIVE, Link, Linked, Reading
from tersefed_core.methods.solvers.mixture import Mix, Mixture
from tersefed_core.tasks.agreement import Problem

_FEWEST_BITS = 4.25
_MOST_PLAIN_STEPS = 256
_SHORTEST_STRETCH, _LONGEST_STRETCH = 4, 50
"""Mixed steps between two readings of z̄."""


class MixedExtragradient(Linked[MethodSettings]):
    @classmethod
    def plan(cls, settings: MethodSettings, problem: Problem, sample: int) -> MethodSettings:
        if settings.step_size != "auto":
            raise InputError("mixed-extragradient finds its own steps. Remove method.step_size.")
        return settings.with_codecs(ADAPTIVE, ADAPTIVE)

    @cached_property
    def _past(self) -> Mixture:
        """Only the coordinator builds it, and it outlives epochs."""
        return Mixture(self.layout)

    def lead(self, lead: Lead) -> Script[str | None]:
        link, past, saved = Link(self, lead), self._past, lead.state.numbers
        here = yield from link.open()
        link.bits, plain_steps, record = saved.get("bits", _FEWEST_BITS), 1, here
        # With constraints, the way to the solution may cross a long plateau of the residual.
        while not link.is_stalled(3000 if self.layout.constrained else 300):
            for _ in range(plain_steps):
                if not here.residual:
                    return SOLVED
                step = saved.get("step") or first_step(here)
                half, here, saved["step"] = yield from fitted_step(link, here, step)
                link.observe(here)
                past.suit(saved["step"])
                past.add(half)
                past.add(here)
            best = yield from _Mixing(link, past, here, saved["step"]).run()
            reached, *to_beat = (norm(past.residual(one)) for one in (best, here, record))
            if reached < 0.99 * min(to_beat):
                here = record = best
            if reached < 0.7 * min(to_beat):
                plain_steps = max(1, plain_steps // 2)
            else:
                plain_steps = min(2 * plain_steps, _MOST_PLAIN_STEPS)
        return (
            "The residual has stopped falling. Either rounding allows no more (raise "
            "stop.tolerance), or the game has no solution (add an l2 term or constraints)."
        )


class _Mixing:
    """Mixed steps, for as long as they pay."""

    def __init__(self, link: Link, past: Mixture, start: Reading, step: float) -> None:
        self._link, self._past, self._step = link, past, step
        self._best = self._latest = self._start = start
        self._least = norm(past.residual(start))

    def run(self) -> Script[Reading]:
        """Returns the reading with the least residual."""
        link, past, stretch = self._link, self._past, _SHORTEST_STRETCH
        try:
            while self._least:
                least, began, old = self._least, link.readings, past.best()
                for _ in range(stretch):
                    if not (yield from self._mixed_step(past.best())):
                        break
                mix = past.best()
                foreseen = norm((yield from self._visit(mix.point))) < 2 * mix.size
                readings = link.readings - began
                link.bits = max(_bits(old, mix, self._step), link.bits - 2)
                link.lead.state.numbers["bits"] = link.bits
                if foreseen:
                    stretch = min(3 * stretch, _LONGEST_STRETCH)
                else:
                    past.keep(min(len(past) // 2, readings) + 1)
                    stretch = max(readings // 4, _SHORTEST_STRETCH)
                if self._least > least * (0.998 if foreseen else 0.995) ** readings:
                    break
        except NonFiniteError:
            past.keep(0)
        return self._best

    def _mixed_step(self, mix: Mix) -> Script[bool]:
        """False if it is time to read z̄: it should be the solution, or the mixture is in doubt."""
        if mix.size * self._best.residual <= 0.8 * self._link.lead.target * self._least:
            return False
        reach = 3 * self._step
        first = yield from self._visit(mix.point - reach * mix.residual)
        one, turn = self._latest, first - mix.residual
        if norm(turn) > 6 * mix.size:
            self._step *= 0.7
            return False
        length = 0.8 * reach * norm(mix.residual)
        second = yield from self._visit(mix.point - length / (norm(turn) or inf) * turn)
        moved, changed = norm(self._latest.point - one.point), norm(second - first)
        fitting = 0.9 * moved / changed if changed else inf
        self._step = min(max(fitting, 0.7 * self._step), 1.1 * self._step)
        return True

    def _visit(self, wanted: Vector) -> Script[Vector]:
        reading = self._latest = yield from self._link.read(wanted, self._latest)
        residual = self._past.add(reading)
        # A mix seeks any root, and where there is a loss that could be a maximum of it.
        if reading.loss <= self._start.loss + 1e-6 * abs(self._start.loss):
            if norm(residual) < self._least:
                self._best, self._least = reading, norm(residual)
            if norm(residual) <= 100 * self._least:
                self._link.observe(reading)
        return residual


def _bits(old: Mix, new: Mix, step: float) -> float:
    """Coding errors must stay below 1/κ, and how far z̄ had to go to change r̄ shows the κ at hand.

    Noise hides part of a large κ, so the bits rise faster than its logarithm at first.
    """
    condition = norm(new.point - old.point) / (step * norm(new.residual - old.residual) or inf)
    digits = log2(max(condition, 1))
    return max(_FEWEST_BITS, min(3 * digits - 8, digits + 6))
