"""L-BFGS with a long history over the delta-coded link: x ← x − H∇f(x), one reading a step.

There is no line search. A step that raises the loss is taken back, but it still teaches H, and
the next one must be shorter. Where the sites' Hessians pay, H starts from them (newton.py).
"""

from functools import cached_property
from math import inf, log2

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError, NonFiniteError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.solvers.inverse_hessian import InverseHessian
from tersefed_core.methods.solvers.link import ADAPTIVE, Link, Linked, Reading
from tersefed_core.methods.solvers.newton import WITH_HESSIAN, Hessians, Newton, NewtonLink
from tersefed_core.methods.solvers.worst_site import LOSSES, WorstSiteLink, answer_worst_site
from tersefed_core.tasks.agreement import Problem

_PATIENCE = 60
_WILD = 30
"""A step that raises the loss by this many times the hoped-for fall tells nothing about H."""


class Lbfgs(Linked[MethodSettings]):
    hands_over = True

    @classmethod
    def plan(cls, settings: MethodSettings, problem: Problem, sample: int) -> MethodSettings:
        if not problem.has_loss or problem.layout.constrained:
            raise InputError(
                "lbfgs minimises a loss with no constraints, and this task is a game, has "
                'constraints or gives no loss. Use method.name = "mixed-extragradient".'
            )
        if settings.step_size != "auto":
            raise InputError("lbfgs finds its own steps. Remove method.step_size.")
        return settings.with_codecs(ADAPTIVE, ADAPTIVE)

    def __init__(self, settings: MethodSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._hessians, self._newton = Hessians(self), Newton()

    @cached_property
    def _inverse(self) -> InverseHessian:
        """Only the coordinator builds it, and it outlives epochs."""
        return InverseHessian(self.layout.size)

    def lead(self, lead: Lead) -> Script[str | None]:
        link, saved = self._link(lead), lead.state.numbers
        here = yield from link.open()
        radius, judge = saved.get("radius") or self._newton.reach(here), _Judge(here)
        while here.residual and not link.is_stalled(_PATIENCE):
            if judge.times_misled > 10 + link.readings / 50:
                break
            step = self._step(here.operator, radius)
            # The further s and y point apart, the worse the conditioning and the more noise hurts.
            link.bits = 2.25 + saved.setdefault("log_secant", 1.0)
            try:
                there = yield from link.read(here.point + step, here)
            except NonFiniteError:
                radius = norm(step) / 10
                if link.is_stalled(_PATIENCE):
                    raise
                continue
            s, y = np.subtract(there.point, here.point, dtype=float), there.operator - here.operator
            rise, slope, curvature = there.loss - here.loss, float(here.operator @ s), float(y @ s)
            if rise <= _WILD * abs(slope):
                self._learn(s, y, here.operator)
            if curvature > 0:
                saved["log_secant"] += (
                    log2(norm(s) * norm(y) / curvature) - saved["log_secant"]
                ) / 5
            if judge.accepts(there.loss, rise, slope, curvature):
                here, radius = there, max(radius, 8 * norm(step))
                saved["radius"] = 8 * norm(step)
                link.observe(here)
                if judge.is_milestone(here.loss):
                    link.note_progress()
            elif rise > _WILD**2 * abs(slope):
                radius = norm(step) / 100
            else:
                radius = norm(step) / (2 if judge.refusals < 3 and rise < _WILD * -slope else 10)
        return (
            "Steps no longer lower the loss or its gradient. Either rounding allows no more (raise "
            "stop.tolerance), or the loss is not smooth, or the operator is not its gradient."
        )

    def _link(self, lead: Lead) -> Link:
        if (penalty := lead.problem.weight_penalty) is not None:
            return WorstSiteLink(self, lead, penalty)
        if self._hessians.pay(lead.problem):
            return NewtonLink(self, lead, self._hessians, self._newton)
        return Link(self, lead)

    def _step(self, gradient: Vector, radius: float) -> Vector:
        """−H g, cut to the radius. With no H, or one that rounding has ruined, straight down."""
        inverse = self._newton.inverse or self._inverse
        if inverse.pairs or self._newton.inverse:
            step = -inverse.times(gradient)
            if -inf < step @ gradient < 0:
                return step * min(1.0, radius / norm(step))
            inverse.clear()
        return gradient * (-radius / norm(gradient))

    def _learn(self, s: Vector, y: Vector, gradient: Vector) -> None:
        slope = gradient @ s
        if slope < 0 and y @ s < -1e-3 * slope:
            # Powell's damping: where f is flat or concave, feign a mild curve, so steps lengthen.
            y = y - (y @ s / slope + 0.2) * gradient
        if y @ s > 1e-10 * norm(s) * norm(y):
            self._inverse.learn(s, y)
            if self._newton.inverse:
                self._newton.inverse.learn(s, y)

    def answer(self, turn: Turn) -> Answer:
        if turn.action == LOSSES or turn.scalars:
            return answer_worst_site(self, turn)
        answer = super().answer(turn)
        if turn.action & WITH_HESSIAN:
            return Answer([*answer.packets, self._hessians.tell(turn)], answer.scalars)
        return answer


class _Judge:
    """Says whether a step lowered the loss, also where the loss is too coarse to show it."""

    def __init__(self, start: Reading) -> None:
        self._milestone, self._scale = start.loss, abs(start.loss)
        self._rounding = 100 * float(np.finfo(start.point.dtype).eps) * self._scale
        """Grows with any rise that no slope explains, as when large terms cancel in the loss."""
        self.refusals = 0
        """In a row."""
        self.times_misled = 0

    def accepts(self, loss: float, rise: float, slope: float, curvature: float) -> bool:
        downhill = slope + curvature / 2 < 0  # by the gradients, with the trapezoid rule
        doubtful = self.refusals > 2
        unexplained = downhill and rise > 10 * abs(slope)
        if unexplained and (doubtful or rise < 1e-6 * self._scale):
            self._rounding = max(self._rounding, 2 * rise)
        close = rise <= self._rounding + 1e-6 * abs(loss)
        # In doubt, coding may have spoilt the gradient at hand, so any level step renews it.
        accepted = rise < 0 or (close and (downhill or doubtful))
        self.times_misled += accepted and doubtful and rise > 0 and not unexplained
        self.refusals = 0 if accepted else self.refusals + 1
        return accepted

    def is_milestone(self, loss: float) -> bool:
        """Whether the loss has fallen by more than rounding since this was last so."""
        if reached := loss < self._milestone - self._rounding:
            self._milestone = loss
        return reached
