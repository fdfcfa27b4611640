"""When `lbfgs` asks for the sites' Hessians, and what it makes of them."""

from math import inf

from tersefed_core.arrays import Vector, norm
from tersefed_core.methods.solvers.hessians import ALLOWANCE, Hessians
from tersefed_core.methods.solvers.oracle import Evaluation
from tersefed_core.methods.solvers.questions import MOST_BITS
from tersefed_core.methods.solvers.whitened import Whitened
from tersefed_core.tasks.agreement import Curvature

_MOVED = 0.05
"""A Hessian is stale once the steps since have promised to lower the loss by this share."""
_STEPS_LEFT = 4.5
"""An exact one serves to the end, once this many steps like the last would reach the target."""
_ROUNDING = 1e-12
"""Below this share of the first residual, it is not a stale Hessian that holds a run back."""
_STRETCH = 1.5
"""From where the curvature peaks, Newton's step is too short, and up to twice it is safe."""
_MOST_REFUSALS = 3
"""After more steps than this are taken back, the run goes on without Hessians."""
_MOST_FALL = 3
"""A first step may promise to take off this many times the loss. A quadratic's promises twice."""
_OPENING_BITS = 12
"""The bits for the gradient at zero, which Newton's first step magnifies in the flat directions."""
_CLEAR_BITS, _CLEAR_BITS_EXACT = 4.5, 8.0
"""The bits that a step and a gradient should still have once they are whitened."""
_ONE_STEP_BITS = 22.0
"""With a quadratic's exact Hessian, only rounding keeps a step from the optimum."""


class Newton:
    """The latest pooled Hessian, and what Hessians have cost. It outlives epochs."""

    def __init__(self, hessians: Hessians, curvature: Curvature) -> None:
        self._cost, self._exact, self._curvature = hessians.cost, hessians.exact, curvature
        self._least_bits = _ONE_STEP_BITS * (self._exact and curvature.constant)
        self.inverse: Whitened | None = None
        self._spent = 0.0
        """The Hessians' cost in rounds, less one for each step."""
        self._moved = 0.0
        """The share of the loss that the steps since the latest Hessian promised to take off."""
        self._promise: float | None = None
        """The share of the loss that the step on trial should take off."""
        self._refusals, self._blurred = 0, False
        self._first, self._residuals = 0.0, (0.0, 0.0)
        """The residual at the first point, and at the last two."""

    def open(self, point: Vector) -> tuple[float, bool]:
        """The bits for an epoch's first evaluation, and whether a Hessian comes with it."""
        self._promise = None
        due = self.inverse is None and self._refusals <= _MOST_REFUSALS
        self._spent += due * self._cost
        # Near the solution the sites' gradients all but cancel, so their sum needs more digits.
        return MOST_BITS if point.any() else max(_OPENING_BITS, self._least_bits), due

    def propose(self, step: Vector, here: Evaluation, target: float) -> tuple[float, bool]:
        """The fewest bits for a step on trial, and whether a Hessian comes with it."""
        self._refusals += self._promise is not None
        if self._refusals > _MOST_REFUSALS:
            self.inverse = None
        if self.inverse is None:
            return 0.0, False
        self._promise = -float(here.operator @ step) / (here.loss or inf)
        self._spent -= 1
        due = self._is_exact_one_due(target) if self._exact else self._is_estimate_due()
        self._spent += due * self._cost
        clear = _CLEAR_BITS_EXACT if self._exact else _CLEAR_BITS
        return max(clear + self.inverse.lost_bits(step, here.operator), self._least_bits), due

    def _is_estimate_due(self) -> bool:
        stale = self._moved + (self._promise or 0) > _MOVED and not self._curvature.constant
        return stale and self._spent + self._cost <= ALLOWANCE

    def _is_exact_one_due(self, target: float) -> bool:
        """Each costs about half of a float32 triangle, and saves more rounds than an estimate."""
        if self._curvature.constant:
            return self._blurred
        before, now = self._residuals
        foreseen: float = now * min(now / before, 1) ** _STEPS_LEFT
        return foreseen > max(target, _ROUNDING * self._first)

    def accept(self, here: Evaluation) -> None:
        """The solver has moved to `here`. If a Hessian came with it, H starts again from that."""
        self._moved, self._promise = self._moved + (self._promise or 0), None
        self._first = self._first or here.residual
        self._residuals = self._residuals[1] or here.residual or 1.0, here.residual
        if here.hessian is not None:
            self._blurred = here.hessian.blurred
            stretch = _STRETCH if self._curvature.peaks_at_zero and not here.point.any() else 1.0
            self.inverse, self._moved = Whitened(here.hessian, self._curvature.terms, stretch), 0.0

    def reach(self, here: Evaluation) -> float:
        """The length of a first step. No loss falls below zero, whatever a flat Hessian says."""
        if self.inverse is None:
            return 1.0
        step = self.inverse.times(here.operator)
        fall = float(step @ here.operator)
        return norm(step) * min(1, _MOST_FALL * here.loss / fall) if 0 < fall < inf else 1.0
