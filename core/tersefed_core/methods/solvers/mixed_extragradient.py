"""Extragradient steps, each from the best mix of past points (Anderson acceleration).

From the mix z̄, whose residual should be r̄, a mixed step evaluates the operator at

    z₁ = P(z̄ − 3γ r̄)    and    z₂ = P(z̄ − 2.4γ‖r̄‖ u),  where u is the direction of r(z₁) − r̄.

These are the two directions of an extragradient step, stretched to stand out from the coding
noise. Both evaluations join the history, so on an affine game this is much like GMRES.

Now and then z̄ itself is evaluated. If the mix was wrong about it, the older evaluations go. If
mixing stops paying, plain extragradient steps go on from the last good point, and twice as many
each time. So on a monotone game either the residual keeps shrinking by a factor, or the plain
steps, which converge, are never set back.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log2

from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError, NonFiniteError
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.solvers.anderson import Anderson, Mix
from tersefed_core.methods.solvers.extragradient import SOLVED, SavedStep, first_step, fitted_step
from tersefed_core.methods.solvers.oracle import Evaluation, Oracle, OracleMethod
from tersefed_core.methods.solvers.questions import ADAPTIVE
from tersefed_core.tasks.agreement import Problem

_FEWEST_BITS = 4.25
"""Enough for a well-conditioned game. `_bits` adds more where it is not."""
_BITS_DROP = 2
"""The most bits given up at once, as one stretch may understate the conditioning."""
_PATIENCE, _CONSTRAINED_PATIENCE = 300, 3000
"""Evaluations with no progress before the run ends. Constraints make for long plateaus."""
_MOST_PLAIN_STEPS = 256
"""Mixing is tried again after at most this many plain steps."""
_BETTER, _MUCH_BETTER = 0.99, 0.7
"""Mixing that cuts the residual to the first part is kept, and to the second earns more turns."""
_SHORTEST_STRETCH, _LONGEST_STRETCH = 4, 50
"""How many mixed steps lie between two evaluations of z̄."""
_SLOWEST, _SLOWEST_ASTRAY = 0.998, 0.995
"""Mixing stops if it shrinks the residual less for each evaluation. A wrong mix must do more."""
_REACH, _SECOND_REACH = 3, 0.8
"""A mixed step goes 3γ, and then 0.8 of that, which stands out from the coding noise."""
_SHARP_TURN = 6
"""A first half that changes the residual by this many times its size had too long a γ."""
_SHRINK, _GROW, _AIM = 0.7, 1.1, 0.9
"""γ aims at 0.9/L, but moves by at most these factors a step, as the slopes are noisy."""
_MARGIN = 0.8
"""z̄ is evaluated once its residual should be this part of the target, to spare a failed check."""
_LEVEL = 1e-6
"""A rise of this part of the loss counts as none."""
_FAR_OFF = 100
"""A point with this many times the least residual is only a probe, and not reported."""


@dataclass
class _Saved(SavedStep):
    """The plain steps' γ and the bits, which a new epoch takes over."""

    bits: float = _FEWEST_BITS
    """What the conditioning seen so far calls for."""


class MixedExtragradient(OracleMethod[MethodSettings]):
    """The default for a game, for constraints, and for an operator with no loss."""

    vectors = 23

    @classmethod
    def plan(cls, settings: MethodSettings, problem: Problem, sample: int) -> MethodSettings:
        if settings.step_size != "auto":
            raise InputError("mixed-extragradient finds its own steps. Remove method.step_size.")
        return settings.with_codecs(ADAPTIVE, ADAPTIVE)

    @cached_property
    def _past(self) -> Anderson:
        """Only the coordinator builds it, and it outlives epochs."""
        return Anderson(self.layout)

    def footprint(self) -> int:
        return super().footprint() + Anderson.bytes_for(self.layout.size)

    def lead(self, lead: Lead) -> Script[str | None]:
        oracle, past, saved = Oracle(self, lead), self._past, lead.state.typed(_Saved)
        here = yield from oracle.open()
        oracle.bits, plain_steps, record = saved.bits, 1, here
        while not oracle.is_stalled(
            _CONSTRAINED_PATIENCE if self.layout.constrained else _PATIENCE
        ):
            for _ in range(plain_steps):
                if not here.residual:
                    return SOLVED
                step = saved.step or first_step(here)
                half, here, saved.step = yield from fitted_step(oracle, here, step)
                oracle.observe(here)
                past.suit(saved.step)
                past.add(half)
                past.add(here)
            best = yield from _Mixing(oracle, past, here, saved.step).run()
            reached, *to_beat = (norm(past.residual(one)) for one in (best, here, record))
            if reached < _BETTER * min(to_beat):
                here = record = best
            if reached < _MUCH_BETTER * min(to_beat):
                plain_steps = max(1, plain_steps // 2)
            else:
                plain_steps = min(2 * plain_steps, _MOST_PLAIN_STEPS)
        return (
            "The residual has stopped falling. Either rounding allows no more (raise "
            "stop.tolerance), or the game has no solution (add an l2 term or constraints)."
        )


class _Mixing:
    """Mixed steps, for as long as they pay."""

    def __init__(self, oracle: Oracle, past: Anderson, start: Evaluation, step: float) -> None:
        self._oracle, self._past, self._step = oracle, past, step
        self._best = self._latest = self._start = start
        self._least = norm(past.residual(start))

    def run(self) -> Script[Evaluation]:
        """Returns the evaluation with the least residual."""
        oracle, past, stretch = self._oracle, self._past, _SHORTEST_STRETCH
        try:
            while self._least:
                least, began, old = self._least, oracle.calls, past.best()
                for _ in range(stretch):
                    if not (yield from self._mixed_step(past.best())):
                        break
                mix = past.best()
                foreseen = norm((yield from self._visit(mix.point))) < 2 * mix.size
                evaluations = oracle.calls - began
                oracle.bits = max(_bits(old, mix, self._step), oracle.bits - _BITS_DROP)
                oracle.lead.state.typed(_Saved).bits = oracle.bits
                if foreseen:
                    stretch = min(3 * stretch, _LONGEST_STRETCH)
                else:
                    past.keep(min(len(past) // 2, evaluations) + 1)
                    stretch = max(evaluations // 4, _SHORTEST_STRETCH)
                if self._least > least * (_SLOWEST if foreseen else _SLOWEST_ASTRAY) ** evaluations:
                    break
        except NonFiniteError:
            past.keep(0)
        return self._best

    def _mixed_step(self, mix: Mix) -> Script[bool]:
        """False if it is time to evaluate z̄: it should be the solution, or the mix is in doubt."""
        if mix.size * self._best.residual <= _MARGIN * self._oracle.lead.target * self._least:
            return False
        reach = _REACH * self._step
        first = yield from self._visit(mix.point - reach * mix.residual)
        one, turn = self._latest, first - mix.residual
        if norm(turn) > _SHARP_TURN * mix.size:
            self._step *= _SHRINK
            return False
        length = _SECOND_REACH * reach * norm(mix.residual)
        second = yield from self._visit(mix.point - length / (norm(turn) or inf) * turn)
        moved, changed = norm(self._latest.point - one.point), norm(second - first)
        fitting = _AIM * moved / changed if changed else inf
        self._step = min(max(fitting, _SHRINK * self._step), _GROW * self._step)
        return True

    def _visit(self, wanted: Vector) -> Script[Vector]:
        evaluation = self._latest = yield from self._oracle.evaluate(wanted, self._latest)
        residual = self._past.add(evaluation)
        # A mix seeks any root, and where there is a loss that could be a maximum of it.
        if evaluation.loss <= self._start.loss + _LEVEL * abs(self._start.loss):
            if norm(residual) < self._least:
                self._best, self._least = evaluation, norm(residual)
            if norm(residual) <= _FAR_OFF * self._least:
                self._oracle.observe(evaluation)
        return residual


def _bits(old: Mix, new: Mix, step: float) -> float:
    """Coding errors must stay below 1/κ, and how far z̄ had to go to change r̄ shows the κ at hand.

    Noise hides part of a large κ, so the bits rise faster than its logarithm at first.
    """
    condition = norm(new.point - old.point) / (step * norm(new.residual - old.residual) or inf)
    digits = log2(max(condition, 1))
    return max(_FEWEST_BITS, min(3 * digits - 8, digits + 6))
