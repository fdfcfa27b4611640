"""To the optimum of a fit, by exact Newton steps.

A small gradient is not enough. It says little along a direction in which columns nearly cancel, or
in which one far row outweighs all others. So the fit has settled only when a step changes no row's
weight, and was taken with a Hessian that is well conditioned. Where it is not, the sites get the
basis B in which it is the identity, and sum BᵀXᵀWXB from XB (as CholeskyQR2 does).

Under separation the weights never stop falling. Then only the rest of the step need be still: its
part in the directions that the data, and not the sites' ridge, holds.

From the solver's answer, one Hessian and one trial of its step are usually all that it takes. With
no solver, whole steps come first, at one trip each. Where one raises the loss, or they crawl as
they do under separation, a second trip finds the best length for each.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Sum, count
from tersefed_core.arrays import Array, norm
from tersefed_core.documents import Document
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.likelihood import (
    HESSIAN,
    LENGTHS,
    RIDGE,
    TRIAL,
    count_contrasts,
)
from tersefed_core.tables.inference.sums import from_triangle, symmetric, whole
from tersefed_core.tasks.agreement import Reached, Step

QUERIES_PER_STEP = 2
HELD_BY_THE_RIDGE = 1e-3
"""A direction with more of its curvature from the ridge has next to none from the data."""
MOST_ROUNDS = 96
_FINE = 1e-14
"""For each row, a promise so small that the step leaves about seven digits of each error alone."""
_LEVEL = 1e-12
_SLOW, _SLOW_STEPS = 0.3, 2
"""Steps crawl if this share of the slope is left at their end. A separated term leaves 1/e."""
_PATIENCE = 6
"""Steps that gain next to nothing, before it looks whether only endless directions still move."""
_SETTLED = 1e-10
"""For each row, the most that a last step may promise to take off the loss."""
_NEAR = 1e-2
"""In squared standard errors, how far from the optimum another method's answer may be."""
_FLATTEST = 1e-15
_SMALL_MODEL, _SMALL_CONDITION, _LARGE_CONDITION = 50, 1e3, 1e7
"""A Hessian of this condition gives errors with 13 digits, or 9 where a basis would be dear."""
_ROUNDING = 1e-18
"""A step that promises less is taken whole, as rounding hides the slope along it."""
_FIRST_STEP, _FINEST_STEP, _DIGITS = 2.0**-72, 2.0**-576, 2.0**52
"""A masked Hessian has a fixed point. It is asked for again if its diagonal has too few digits."""
_LONG = 1.2
_SPENT = 1e-6
"""A line search ends where the slope has fallen to this share of the first."""


@dataclass(frozen=True)
class Fit:
    point: Array
    """One row for each feature and intercept."""
    loss: float
    gradient: Array
    """Both of the total loss, at that point."""
    settled: bool
    directions: Array
    """D, with DDᵀ the inverse Hessian. Its rows go by contrast, and then as the point's."""
    ridge_shares: Array
    """How much of the curvature in each of them is only the sites' ridge."""


@dataclass(frozen=True)
class _Local:
    """The total loss about one point."""

    point: Array
    loss: float
    gradient: Array
    whitener: Array
    directions: Array
    """The inverse Hessian's root, in the basis that it was summed in and in the model's own."""
    sound: bool
    """Whether the Hessian was well conditioned in that basis."""


class Newton:
    def __init__(
        self,
        design: Design,
        family: Family,
        null: Array,
        rows: Mapping[str, int],
        rounds: int,
        mass: float = 0.0,
    ) -> None:
        """With no `rounds` to spend, it takes on only a point that is at the optimum already.

        `mass` is about the size of the sums, where weights or counts make that more than the rows.
        """
        self._family, self._null, self._rounds = family, null, rounds
        self._trainers: Collection[str] = rows
        self._rows, self._contrasts = sum(rows.values()), count_contrasts(family.schema.outputs)
        self._reach = max(mass, self._rows) * (256.0 if family.bound else 2.0**64)
        self._penalty = design.schema.l2 * self._rows * (np.arange(design.size) < design.width)
        self._spare = _redundant(null)
        kept = np.delete(np.eye(len(null)), self._spare, axis=1)
        self._basis = np.kron(np.eye(self._contrasts), kept)
        """Its rows go by contrast, and then as the point's."""
        self._rotated, self._precision = False, _FIRST_STEP
        self._left = min(rounds or MOST_ROUNDS, MOST_ROUNDS)
        self._reached: Reached | None = None

    def solve(self, point: Array, afar: bool = False) -> Dialogue[Fit | None]:
        """None if the point is too far off for its rounds. No solver has found one from `afar`."""
        if afar and not self._rounds:
            return None
        # As R does, it fits without the columns that the others make up.
        point = point - self._null @ np.linalg.solve(self._null[self._spare], point[self._spare])
        here, length, idle = (yield from self._expand(point)), 1.0, 0
        for number in itertools.count(afar):
            if afar and length <= _LONG:
                here = yield from self._approach(here)
            point, directions, shares = here.point, here.directions, np.zeros(len(here.whitener))
            step, promise = self._step(directions, here.gradient)
            # After a solver the first step is nearly always the last, and a search is dear.
            least = _FINE * self._rows if afar and not idle else _ROUNDING
            search = number > 0 and promise > least and not self._family.quadratic
            trial = yield from self._try(point, step, search, counts=True)
            if not (self._rounds or number) and promise > _NEAR * self._dispersion(trial["loss"]):
                return None
            near = here.sound and promise <= _SETTLED * self._rows
            settled, idle = near and not trial["moves"], idle + near
            if near and trial["vanishes"] and (settled or idle % _PATIENCE == 0):
                ridge = (yield from self._second_order(RIDGE, point))["matrix"]
                shares, turn = np.linalg.eigh(here.whitener.T @ ridge @ here.whitener)
                directions = directions @ turn
                if not settled:
                    held = directions[:, shares <= HELD_BY_THE_RIDGE]
                    finite, _ = self._step(held, here.gradient)
                    rest = yield from self._try(point, finite, search=False, counts=False)
                    if settled := not rest["moves"]:
                        step, trial = finite, rest
            if settled or self._left < QUERIES_PER_STEP:
                break
            # A long step overshoots wherever a whole one was right, so the next must not be long.
            longest = 1.0 if length > _LONG else np.inf
            length = min(_length(promise, trial["slopes"]), longest) if search else 1.0
            if number or self._family.quadratic:
                point = point + length * step
            if not here.sound:
                self._basis, self._rotated = directions, True
            here = yield from self._expand(point)
        loss = float(trial["loss"][0])
        return Fit(point + step, loss, trial["gradient"], settled, directions, shares)

    def _approach(self, here: _Local) -> Dialogue[_Local]:
        """Whole steps, at one trip each, for as long as they converge as Newton's should."""
        slow = 0
        while slow < _SLOW_STEPS and self._left >= QUERIES_PER_STEP:
            step, promise = self._step(here.directions, here.gradient)
            if here.sound and promise <= _FINE * self._rows:
                break
            before = self._basis, self._rotated
            if not here.sound:
                self._basis, self._rotated = here.directions, True
            there = yield from self._expand(here.point + step)
            if there.loss > here.loss * (1 + _LEVEL) + _FINE * self._rows:
                self._basis, self._rotated = before
                break
            slow = slow + 1 if -float(np.vdot(there.gradient, step)) > _SLOW * promise else 0
            here = there
        return here

    def _step(self, directions: Array, gradient: Array) -> tuple[Array, float]:
        """Newton's step within `directions`, and twice what it promises to take off the loss."""
        white = gradient[:, -self._contrasts :].T.ravel() @ directions
        step = np.zeros_like(gradient)
        step[:, -self._contrasts :] = -(directions @ white).reshape(self._contrasts, -1).T
        return step, float(white @ white)

    def _expand(self, point: Array) -> Dialogue[_Local]:
        sums = yield from self._second_order(HESSIAN, point)
        matrix = sums["matrix"]
        if self._penalty.any():
            matrix = matrix + (self._basis.T * self._penalty) @ self._basis
        whitener, condition = _whiten(matrix)
        sound = condition <= (_SMALL_CONDITION if len(matrix) <= _SMALL_MODEL else _LARGE_CONDITION)
        loss = float(sums["loss"][0])
        return _Local(point, loss, sums["gradient"], whitener, self._basis @ whitener, sound)

    def _second_order(self, topic: str, point: Array) -> Dialogue[dict[str, Array]]:
        """The Hessian or its ridge, in the basis, with the gradient and the loss."""
        size = self._basis.shape[1] if self._rotated else len(self._basis)
        given = Document(arrays={"basis": self._basis} if self._rotated else {})
        counts, kept = topic == HESSIAN, self._basis.any(axis=1)
        while True:
            fields = {"matrix": symmetric(size, (self._precision, self._reach))}
            sums = yield from self._ask(topic, fields, given, point, point, counts)
            matrix = from_triangle(sums["matrix"])
            matrix = matrix if self._rotated else matrix[np.ix_(kept, kept)]
            sharp = matrix.diagonal().min(initial=1) >= _DIGITS * self._precision
            if sharp or topic == RIDGE or self._precision <= _FINEST_STEP or self._penalty.any():
                return sums | {"matrix": matrix}
            self._precision, counts = self._precision**2, False

    def _try(
        self, point: Array, step: Array, search: bool, counts: bool
    ) -> Dialogue[dict[str, Array]]:
        flag = count(most=len(self._trainers))
        fields = {"moves": flag, "vanishes": flag}
        fields |= {"slopes": Sum(LENGTHS.shape)} if search else {}
        given = Document({"search": search}, {"step": step})
        sums = yield from self._ask(TRIAL, fields, given, point, point + step, counts)
        if search:
            pull = self._penalty[:, None] * step
            sums["slopes"] = sums["slopes"] + np.vdot(pull, point) + LENGTHS * np.vdot(pull, step)
        return sums

    def _ask(
        self,
        topic: str,
        fields: dict[str, Sum],
        given: Document,
        point: Array,
        at: Array,
        counts: bool,
    ) -> Dialogue[dict[str, Array]]:
        """Every answer also has the loss and its gradient `at` a point. The penalty is added."""
        fields = fields | {
            "loss": Sum((1,), (2.0**-150, 2.0**24 * self._reach)),
            "gradient": Sum(point.shape, (self._precision / 2**16, 2.0**24 * self._reach)),
        }
        is_round, self._left = counts and bool(self._rounds), self._left - counts
        query = Step(topic, fields, given, point.ravel(), is_round, reached=self._reached)
        sums, pull = (yield from whole(query, self._trainers)), self._penalty[:, None] * at
        loss, gradient = sums["loss"] + np.vdot(pull, at) / 2, sums["gradient"] + pull
        if is_round:
            figures = norm(gradient) / self._rows, float(loss[0]) / self._rows
            # A step that has gone astray is no progress.
            if self._reached is None or figures[1] <= (self._reached.loss or 0) * (1 + _LEVEL):
                self._reached = Reached(at.ravel(), *figures)
        return sums | {"loss": loss, "gradient": gradient}

    def _dispersion(self, loss: Array) -> float:
        return max(2 * float(loss[0]) / self._rows, 1e-6) if self._family.quadratic else 1.0


def _length(promise: float, slopes: Array) -> float:
    """The multiple of a step at which the loss stops falling, from its slopes at LENGTHS."""
    lengths, slopes = np.append(0, LENGTHS), np.append(-promise, slopes)
    end = next(iter(np.flatnonzero(slopes >= -_SPENT * promise)), -1)
    if slopes[end] <= 0:
        return float(lengths[end])
    return float(np.interp(0, slopes[end - 1 : end + 1], lengths[end - 1 : end + 1]))


def _whiten(matrix: Array) -> tuple[Array, float]:
    """W with WᵀAW = I, and the condition of A once its diagonal is 1."""
    roots = np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(matrix / roots / roots[:, None])
    values = np.maximum(values, _FLATTEST * max(values[-1], 1))
    return vectors / roots[:, None] / np.sqrt(values), float(values[-1] / values[0])


def _redundant(null: Array) -> list[int]:
    """One coordinate for each undetermined direction, by elimination with the largest pivots."""
    left, chosen = null.copy(), []
    for column in range(null.shape[1]):
        chosen.append(pivot := int(abs(left[:, column]).argmax()))
        left -= np.outer(left[:, column] / left[pivot, column], left[pivot])
    return chosen
