"""L-BFGS with a long history: x ← x − H∇f(x), at one evaluation a step.

There is no line search. A step that raises the loss is taken back, but it still teaches H, and
the next one must be shorter. Where the sites' Hessians pay, H starts from them (newton.py).
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log2

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError, NonFiniteError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.solvers.hessians import Hessians
from tersefed_core.methods.solvers.inverse_hessian import InverseHessian
from tersefed_core.methods.solvers.newton import Newton
from tersefed_core.methods.solvers.oracle import Evaluation, Oracle, OracleMethod
from tersefed_core.methods.solvers.questions import ADAPTIVE
from tersefed_core.methods.solvers.worst_site import WorstSite
from tersefed_core.tasks.agreement import Problem

_PATIENCE = 60
"""Evaluations with no progress before the run ends. The residual may rise for dozens on end."""
_MISLED, _MISLED_EVERY = 10, 50
"""The loss may contradict the gradient this often, and once more in every 50 evaluations."""
_BASE_BITS = 2.25
"""The bits that a perfectly conditioned problem needs. `_Saved.log_secant` is added to them."""
_SECANT_MEMORY = 5
"""The number of steps that `log_secant` averages over, as a single one's angle is erratic."""
_GROWTH = 8
"""After a good step, the next may be this many times as long."""
_WILD = 30
"""A step that raises the loss by this many times the hoped-for fall tells nothing about H."""
_DOUBT = 3
"""After this many steps in a row are taken back, the gradient at hand is in doubt."""
_FLAT, _FEIGNED = 1e-3, 0.2
"""Powell's damping: a curvature under this part of the slope is replaced by that part of it."""
_LEAST_COSINE = 1e-10
"""A pair whose s and y are closer to orthogonal would make H singular."""
_LEVEL = 1e-6
"""A rise of this part of the loss counts as none, as a loss is often summed in float32."""


@dataclass
class _Saved:
    """What a new epoch takes over."""

    radius: float = 0.0
    """The longest next step, or 0 before the first."""
    log_secant: float = 1.0
    """A running mean of −log₂ cos(s, y). The worse the conditioning, the more noise hurts."""


class Lbfgs(OracleMethod[MethodSettings]):
    """The default for a loss with no constraints."""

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
        self.hessians = Hessians(self)
        self._newton: Newton | None = None

    def mask(self) -> None:
        super().mask()
        if self.summed:
            self.hessians.mask(self)

    @cached_property
    def _inverse(self) -> InverseHessian:
        """Only the coordinator builds it, and it outlives epochs."""
        return InverseHessian(self.layout.size)

    def footprint(self) -> int:
        size = self.layout.size
        history, hessians = InverseHessian.bytes_for(size), self.hessians.bytes_for(size)
        newton = hessians + history if hessians else 0  # it has a history of its own
        return super().footprint() + history + newton

    def lead(self, lead: Lead) -> Script[str | None]:
        problem, saved, penalty = (
            lead.problem,
            lead.state.typed(_Saved),
            lead.problem.weight_penalty,
        )
        if problem.curvature and not self._newton and self.hessians.pay(problem):
            self._newton = Newton(self.hessians, problem.curvature)
        oracle = Oracle(self, lead, None if penalty is None else WorstSite(penalty))
        here = yield from self._open(oracle)
        radius = saved.radius or (self._newton.reach(here) if self._newton else 1.0)
        judge = _Judge(here)
        while here.residual and not oracle.is_stalled(_PATIENCE):
            if judge.times_misled > _MISLED + oracle.calls / _MISLED_EVERY:
                break
            step = self._step(here.operator, radius)
            try:
                bits, is_cut = _BASE_BITS + saved.log_secant, norm(step) > 0.99 * radius
                there = yield from self._try(oracle, here, step, bits, is_cut)
            except NonFiniteError:
                radius = norm(step) / 10
                if oracle.is_stalled(_PATIENCE):
                    raise
                continue
            s, y = np.subtract(there.point, here.point, dtype=float), there.operator - here.operator
            rise, slope, curvature = there.loss - here.loss, float(here.operator @ s), float(y @ s)
            if rise <= _WILD * abs(slope):
                self._learn(s, y, here.operator)
            if curvature > 0:
                log_secant = log2(norm(s) * norm(y) / curvature)
                saved.log_secant += (log_secant - saved.log_secant) / _SECANT_MEMORY
            if judge.accepts(there.loss, rise, slope, curvature):
                saved.radius = _GROWTH * norm(step)
                here, radius = there, max(radius, saved.radius)
                oracle.observe(here)
                if self._newton:
                    self._newton.accept(here)
                if judge.is_milestone(here.loss):
                    oracle.note_progress()
            else:
                radius = norm(step) / _shortening(rise, slope, judge.refusals)
        return (
            "Steps no longer lower the loss or its gradient. Either rounding allows no more (raise "
            "stop.tolerance), or the loss is not smooth, or the operator is not its gradient."
        )

    def _open(self, oracle: Oracle) -> Script[Evaluation]:
        if self._newton is None:
            return (yield from oracle.open())
        oracle.bits, with_hessian = self._newton.open(oracle.lead.state.point)
        here = yield from oracle.open(with_hessian)
        self._newton.accept(here)
        return here

    def _try(
        self, oracle: Oracle, here: Evaluation, step: Vector, bits: float, is_cut: bool
    ) -> Script[Evaluation]:
        wanted = here.point + step
        least, with_hessian = 0.0, False
        if self._newton:
            least, with_hessian = self._newton.propose(step, here, oracle.lead.target)
        oracle.bits = max(bits, least)
        # A whole step aims at a gradient of zero. Newton's come too near it to foretell how near.
        return oracle.evaluate(wanted, here, with_hessian, kept=float(bool(least) or is_cut))

    def _step(self, gradient: Vector, radius: float) -> Vector:
        """−H g, cut to the radius. With no H, or one that rounding has ruined, straight down."""
        whitened = self._newton and self._newton.inverse
        inverse = whitened or self._inverse
        if whitened or inverse.pairs:
            step = -inverse.times(gradient)
            if -inf < step @ gradient < 0:
                return step * min(1.0, radius / norm(step))
            inverse.clear()
        return gradient * (-radius / norm(gradient))

    def _learn(self, s: Vector, y: Vector, gradient: Vector) -> None:
        slope = gradient @ s
        if slope < 0 and y @ s < -_FLAT * slope:
            # Where f is flat or concave, feign a mild curve, so that the steps lengthen.
            y = y - (y @ s / slope + _FEIGNED) * gradient
        if y @ s > _LEAST_COSINE * norm(s) * norm(y):
            self._inverse.learn(s, y)
            if self._newton and self._newton.inverse:
                self._newton.inverse.learn(s, y)


def _shortening(rise: float, slope: float, refusals: int) -> int:
    """What divides a step that was taken back: the more, the further off it was."""
    if rise > _WILD**2 * abs(slope):
        return 100
    return 2 if refusals < _DOUBT and rise < _WILD * -slope else 10


class _Judge:
    """Says whether a step lowered the loss, also where the loss is too coarse to show it."""

    def __init__(self, start: Evaluation) -> None:
        self._milestone, self._scale = start.loss, abs(start.loss)
        self._rounding = 100 * float(np.finfo(start.point.dtype).eps) * self._scale
        """The loss's error. It grows with any rise that no slope explains, as when terms cancel."""
        self.refusals = 0
        """How many steps have been taken back since the last that was accepted."""
        self.times_misled = 0
        """How often a step was accepted only to renew the gradient, and the loss still rose."""

    def accepts(self, loss: float, rise: float, slope: float, curvature: float) -> bool:
        downhill = slope + curvature / 2 < 0  # by the gradients, with the trapezoid rule
        doubtful = self.refusals >= _DOUBT
        unexplained = downhill and rise > 10 * abs(slope)
        if unexplained and (doubtful or rise < _LEVEL * self._scale):
            self._rounding = max(self._rounding, 2 * rise)
        close = rise <= self._rounding + _LEVEL * abs(loss)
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
