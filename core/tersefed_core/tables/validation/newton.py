"""Proximal Newton steps, for many fits in the same round trips.

A fit minimises loss(w) + Σ l1_j |w_j| + ½ Σ l2_j w_j². Each step d minimises the same with the loss
replaced by its quadratic model, and is shortened if the objective does not fall. The decrement dᵀHd
says how far the optimum is. Hessians cost the most, so a fit keeps the one it has, or one that it
was lent, while the decrements fall fast. In a wide model a Hessian has only the terms in play.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array, norm
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.validation.lasso import solve_lasso, violations
from tersefed_core.tables.validation.oracle import Evaluation, Hessian, Oracle, Question
from tersefed_core.tasks.agreement import Reached

_MOST_STEPS = 100
_ONE_TRIP = 1 << 23
"""The values of Hessians and gradients that one trip's fits may hold. The others wait."""
_SLOW = 1e-2
"""A decrement that keeps more than this share of the last calls for a new Hessian."""
_SPARE_TERMS = 32
_FIRST_REACH, _STRETCH = 3.0, 5.0
_NOTHING = np.zeros(0, int)


class TooWideError(Exception):
    """A fit has more terms in play than a Hessian may have."""


@dataclass(frozen=True)
class Goal:
    decrement: float
    fine: bool = False
    """Whether the sums need all of their digits."""
    renew_above: float = inf
    """After a step with a greater decrement, the Hessian is asked for again."""
    violation: float = inf
    """Of the optimality conditions, where the fit is exported."""


@dataclass(frozen=True)
class Objective:
    """Its arrays have a row for each feature and intercept, and the units of an `Evaluation`."""

    left_out: int
    l1: Array
    l2: Array
    free: Array
    """The places that may move."""
    most_terms: int
    wide: bool = False

    def value(self, at: Evaluation) -> float:
        return at.loss + float((self.l1 * abs(at.point) + self.l2 * at.point**2 / 2).sum())

    def confine(self, point: Array) -> Array:
        """With no weight where a fold's rows say nothing, whatever the fit to all rows found."""
        confined = np.zeros_like(point)
        confined[self.free] = point[self.free]
        return confined

    def violations(self, at: Evaluation) -> Array:
        missed = np.zeros(len(at.point))
        slopes = at.gradient + self.l2 * at.point
        missed[self.free] = violations(at.point, slopes, self.l1)[self.free].max(axis=1)
        return missed

    def working_set(self, point: Array, gradient: Array) -> Array:
        """The terms in play, and those that are nearest to it."""
        if not self.wide:
            return np.arange(len(point))
        playing = (point[:, 0] != 0) | (self.l1[:, 0] == 0)
        if playing.sum() >= self.most_terms:
            raise TooWideError
        nearness = np.where(playing, inf, abs(gradient[:, 0]) / np.where(playing, 1, self.l1[:, 0]))
        count = min(int(1.25 * playing.sum()) + _SPARE_TERMS, self.most_terms)
        return np.sort(self.free[np.argsort(-nearness[self.free], kind="stable")[:count]])


@dataclass(eq=False)
class Fit:
    objective: Objective
    point: Array
    """The next to try. In the end it is one step beyond `at`, and so the nearer to the optimum."""
    lent: Sequence[tuple[float, Hessian]] = ()
    """Its Hessian, as a mean of some with the same places."""
    at: Evaluation | None = None
    """The best point so far."""
    exported: bool = False
    settled: bool = False
    is_open: bool = False
    """Whether its rows leave some coefficient without a finite estimate."""
    steps: int = 0
    _value: float = inf
    _decrement: float = inf
    _renew: bool = False
    _reach: float = _FIRST_REACH
    _last_step: Array = field(default_factory=lambda: _NOTHING)

    @property
    def best(self) -> Evaluation:
        assert self.at
        return self.at

    @property
    def hessian(self) -> Hessian:
        first = self.lent[0][1]
        if len(self.lent) == 1:
            return first
        return replace(first, matrix=np.asarray(sum(w * own.matrix for w, own in self.lent)))

    def question(self) -> Question:
        if self.lent and not self._renew:
            return self.objective.left_out, self.point, _NOTHING
        gradient = self.at.gradient if self.at else np.zeros_like(self.point)
        return self.objective.left_out, self.point, self.objective.working_set(self.point, gradient)

    def foresee(self, guess: Evaluation, family: Family, renew: bool) -> None:
        """Takes its first step from what other fits found, and so saves a trip."""
        self.at = guess
        if self.lent:
            self._step(guess, family)
            self._decrement, self._renew = inf, renew

    def hear(self, found: Evaluation, goal: Goal, oracle: Oracle) -> None:
        objective, family, self.steps = self.objective, oracle.family, self.steps + 1
        value = objective.value(found)
        if self.at and value > self._value + goal.decrement + 1e-13 * abs(self._value):
            self.point = self.at.point + (found.point - self.at.point) / 4
            self._renew, self._last_step, self._reach = True, _NOTHING, _FIRST_REACH
            return
        self.at, self._value, before = replace(found, hessian=None), value, self._decrement
        self.lent = [(1.0, found.hessian)] if found.hessian else self.lent
        self._step(found, family)
        missed, decrement = objective.violations(found), self._decrement
        outside = bool(np.delete(missed, self.lent[0][1].places).any())
        self.settled = not outside and decrement <= goal.decrement
        if self.exported:
            self.settled &= bool(missed.max() <= goal.violation)
            oracle.reached = Reached(found.point.ravel(), norm(missed), value)
        far = decrement > goal.renew_above and not family.quadratic
        self._renew = outside or far or decrement > _SLOW * before

    def forget(self) -> None:
        self.lent = ()

    def _step(self, at: Evaluation, family: Family) -> None:
        objective, hessian, outputs = self.objective, self.hessian, at.point.shape[1]
        moving = np.isin(hessian.places, objective.free, assume_unique=True)
        places, kept = hessian.places[moving], moving.repeat(outputs)
        l1, l2 = (own[places, 0].repeat(outputs) for own in (objective.l1, objective.l2))
        matrix = hessian.matrix[kept][:, kept] + np.diag(l2 + hessian.rounding)
        start = at.point[places].ravel()
        slopes = at.gradient[places].ravel() + l2 * start
        if l1.any():
            best = solve_lasso(matrix, slopes - matrix @ start, l1, start)
        else:
            best = start - np.linalg.solve(matrix, slopes)
        step = best - start
        self._decrement, longest = float(step @ matrix @ step), abs(step).max()
        if family.bound is None and longest > self._reach:
            # An exponential's quadratic model promises far too much of a long step.
            best, self._reach = start + step * self._reach / longest, 2 * self._reach
        elif not l1.any() and longest > 0.5 and _is_repeated(step, self._last_step):
            # Under separation Newton takes the same step for ever, so several are taken at once.
            best = start + _STRETCH * step
        self._last_step, self.point = step, objective.confine(at.point)
        self.point[places] = best.reshape(-1, outputs)


def solve(
    oracle: Oracle, fits: Sequence[Fit], goal: Goal, close: Callable[[Fit], None] | None = None
) -> Dialogue[None]:
    """Until each has settled or taken its most steps. `close` gets each as it settles."""
    waiting = list(fits)
    for fit in fits:
        fit.settled, fit.steps = False, 0
    while waiting:
        questions, room = [], _ONE_TRIP
        for fit in waiting:
            questions.append(question := fit.question())
            width = len(question[2]) or len(fit.lent[0][1].places)
            if (room := room - (width * fit.point.shape[1]) ** 2 - 4 * fit.point.size) < 0:
                break
        answers = yield from oracle.evaluate(questions, goal.fine)
        for fit, found in zip(waiting, answers, strict=False):
            fit.hear(found, goal, oracle)
            if close and fit.settled:
                close(fit)
        waiting = [fit for fit in waiting if not fit.settled and fit.steps < _MOST_STEPS]


def _is_repeated(step: Array, last: Array) -> bool:
    return step.shape == last.shape and norm(step - last) < 0.1 * norm(step)
