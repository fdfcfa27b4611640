"""Step sizes for the methods of the MASHA paper: fixed, or set from the slopes that rounds show."""

from collections.abc import Callable
from dataclasses import dataclass
from math import floor, inf, log2, sqrt

import numpy as np

from tersefed_core.aggregation.fields import Norms
from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import DivergedError, NonFiniteError
from tersefed_core.methods.ends import Lead
from tersefed_core.methods.exchange import Script
from tersefed_core.tasks.task import Task

DECAY = 0.99
"""What each round keeps of the largest squared slope seen, so that γ can recover from a spike."""
GROWTH = 1.2
"""The most that the step grows in a round."""
SETBACK, LASTING_SETBACK, PATIENCE = 100, 3, 30
"""A residual of 100 times the best, or of 3 times for 30 readings in a row, is a divergence."""
MAX_RETREATS = 5
"""A run gives up after this many returns to its best point with no better one between them."""
RETREAT = 8
"""After a retreat, the first step is at least this many times shorter than the one that failed."""


@dataclass
class _Saved:
    """What a new epoch takes over."""

    caution: float = 1.0
    """A factor on every step, which each divergence halves."""


class Step:
    """A step that stays as it is."""

    def __init__(self, value: float) -> None:
        self.value = value

    def start(self, slope: float, residual: float) -> None:
        """Hears of the operator at the point that the method starts from."""

    def follow(self, change: float, distance: float) -> None:
        """Hears that the operator changed this much over this distance."""

    def watch(self) -> None:
        """Called after a residual is observed. May raise DivergedError, in order to retreat."""

    def shrink(self) -> bool:
        """Halves every step from now on, if it may."""
        return False

    def retreat(self, cause: DivergedError) -> bool:
        """After a divergence: whether to try again from the best point, with smaller steps."""
        return False


class MeasuredStep(Step):
    """γ = scale / Ĉ, where Ĉ² is a slowly decaying maximum of the squared slopes."""

    def __init__(self, lead: Lead, scale: float) -> None:
        self._saved, self._progress, self._scale = lead.state.typed(_Saved), lead.progress, scale
        self._wanted, self._peak, self._first_at_most = 0.0, 0.0, inf
        self._setbacks = self._retreats = 0
        self._best = lead.progress.best_residual
        super().__init__(0.0)

    def start(self, slope: float, residual: float) -> None:
        self._peak, self._setbacks = 0.0, 0
        self._set(min(self._allowed(slope or residual or 1.0), self._first_at_most))

    def follow(self, change: float, distance: float) -> None:
        if distance:
            self._peak = max(change / distance, sqrt(DECAY) * self._peak)
            grown = GROWTH * self._wanted
            self._set(min(grown, self._allowed(self._peak)) if self._peak else grown)

    def watch(self) -> None:
        progress = self._progress
        rounding = sqrt(np.finfo(progress.best_point.dtype).eps)
        growth = (progress.residual or 0.0) / max(progress.best_residual or 0.0, rounding)
        self._setbacks = self._setbacks + 1 if growth > LASTING_SETBACK else 0
        if growth > SETBACK or self._setbacks >= PATIENCE:
            raise DivergedError("the residual kept growing, even with smaller steps")

    def shrink(self) -> bool:
        self._saved.caution /= 2
        return True

    def retreat(self, cause: DivergedError) -> bool:
        """A NaN shows one step too long for the operator's domain, and growth an unstable rule."""
        self._first_at_most = self._wanted / RETREAT
        if not isinstance(cause, NonFiniteError):
            self.shrink()
        best = self._progress.best_residual
        self._retreats, self._best = self._retreats + 1 if best == self._best else 1, best
        return best is not None and self._retreats <= MAX_RETREATS

    def _allowed(self, slope: float) -> float:
        return self._saved.caution * self._scale / slope

    def _set(self, wanted: float) -> None:
        """Rounds down to an eighth of an octave, so that the sites seldom need to be told."""
        self._wanted = min(max(wanted, 1e-300), 1e300)
        self.value = 2 ** (floor(8 * log2(self._wanted)) / 8)


def with_retreats(
    iterate: Callable[[Lead, Step, Vector], Script[None]], lead: Lead, step: Step
) -> Script[None]:
    """Iterates from the saved point, and from the best one again while the step can retreat."""
    point = lead.state.point
    while True:
        try:
            yield from iterate(lead, step, point)
        except DivergedError as error:
            if not step.retreat(error):
                raise
        point = lead.progress.best_point


def local_slope(task: Task, point: Vector, operator: Vector) -> float:
    """How fast a site's operator changes along a short step from `point`. It costs one call."""
    if not operator.any():
        return 0.0
    reach = float(np.finfo(point.dtype).eps) ** (1 / 3) * max(norm(point), 1.0)
    nearby = task.layout.project(point - reach / norm(operator) * operator)
    distance = norm(nearby - point)
    return norm(task.loss_and_operator(nearby)[1] - operator) / distance if distance else 0.0


def mean_size(norms: Norms, answered: int, members: int) -> float:
    """The root mean square of a norm that the sites report, as if each F_m were M·p_m·F_m."""
    return members * norms.likely / sqrt(answered)
