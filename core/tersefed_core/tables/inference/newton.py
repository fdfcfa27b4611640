"""From near the optimum of an unpenalised fit to the optimum itself, by exact Newton steps.

A small gradient is not enough. It says little along a direction in which columns nearly cancel, or
in which one far row outweighs all others. So the fit has settled only when a step changes no row's
weight, and was taken with a Hessian that is well conditioned. Where it is not, the sites get the
basis B in which it is the identity, and sum BᵀXᵀWXB from XB (as CholeskyQR2 does).

Under separation the weights never stop falling. Then only the rest of the step need be still: its
part in the directions that the data, and not the sites' ridge, holds.

From the solver's answer, one Hessian and one trial of its step are usually all that it takes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Sum, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.likelihood import (
    HESSIAN,
    LENGTHS,
    RIDGE,
    TRIAL,
    count_contrasts,
)
from tersefed_core.tables.inference.sums import from_triangle, symmetric, whole

QUERIES_PER_STEP = 2
HELD_BY_THE_RIDGE = 1e-3
"""A direction with more of its curvature from the ridge has next to none from the data."""
_MOST_STEPS = 48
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


class Newton:
    def __init__(self, family: Family, null: Array, rows: Mapping[str, int], rounds: int) -> None:
        """With no `rounds` to spend, it takes on only a point that is at the optimum already."""
        self._family, self._null, self._rounds = family, null, rounds
        self._trainers: Collection[str] = rows
        self._rows, self._contrasts = sum(rows.values()), count_contrasts(family.schema.outputs)
        self._spare = _redundant(null)
        kept = np.delete(np.eye(len(null)), self._spare, axis=1)
        self._basis = np.kron(np.eye(self._contrasts), kept)
        """Its rows go by contrast, and then as the point's."""
        self._rotated, self._precision = False, _FIRST_STEP

    def solve(self, point: Array) -> Dialogue[Fit | None]:
        """None if the point is too far off for the rounds that it has."""
        # As R does, it fits without the columns that the others make up.
        point = point - self._null @ np.linalg.solve(self._null[self._spare], point[self._spare])
        steps = min(self._rounds // QUERIES_PER_STEP or _MOST_STEPS, _MOST_STEPS)
        length, idle = 1.0, 0
        for number in range(steps):
            hessian, gradient = yield from self._second_order(HESSIAN, point)
            whitener, condition = _whiten(hessian)
            directions, shares = self._basis @ whitener, np.zeros(len(whitener))
            step, promise = self._step(directions, gradient)
            # The first step is nearly always the last, and a search costs many passes.
            search = number > 0 and promise > _ROUNDING and not self._family.quadratic
            trial = yield from self._try(point, step, search, counts=True)
            if not (self._rounds or number) and promise > _NEAR * self._dispersion(trial["loss"]):
                return None
            most = _SMALL_CONDITION if len(hessian) <= _SMALL_MODEL else _LARGE_CONDITION
            near = condition <= most and promise <= _SETTLED * self._rows
            settled, idle = near and not trial["moves"], idle + near
            if near and trial["vanishes"] and (settled or idle % _PATIENCE == 0):
                ridge, _ = yield from self._second_order(RIDGE, point)
                shares, turn = np.linalg.eigh(whitener.T @ ridge @ whitener)
                directions = directions @ turn
                if not settled:
                    finite, _ = self._step(directions[:, shares <= HELD_BY_THE_RIDGE], gradient)
                    rest = yield from self._try(point, finite, search=False, counts=False)
                    if settled := not rest["moves"]:
                        step, trial = finite, rest
            if settled or number == steps - 1:
                break
            # A long step overshoots wherever a whole one was right, so the next must not be long.
            longest = 1.0 if length > _LONG else np.inf
            length = min(_length(promise, trial["slopes"]), longest) if search else 1.0
            if number or self._family.quadratic:
                point = point + length * step
            if condition > most:
                self._basis, self._rotated = directions, True
        loss = float(trial["loss"])
        return Fit(point + step, loss, trial["gradient"], settled, directions, shares)

    def _step(self, directions: Array, gradient: Array) -> tuple[Array, float]:
        """Newton's step within `directions`, and twice what it promises to take off the loss."""
        white = gradient[:, -self._contrasts :].T.ravel() @ directions
        step = np.zeros_like(gradient)
        step[:, -self._contrasts :] = -(directions @ white).reshape(self._contrasts, -1).T
        return step, float(white @ white)

    def _second_order(self, topic: str, point: Array) -> Dialogue[tuple[Array, Array]]:
        """The Hessian or its ridge, in the basis, and the gradient."""
        size = self._basis.shape[1] if self._rotated else len(self._basis)
        given = Document(arrays={"basis": self._basis} if self._rotated else {})
        counts, kept = bool(self._rounds) and topic == HESSIAN, self._basis.any(axis=1)
        while True:
            matrices = symmetric(size, (self._precision, 256.0 * self._rows))
            fields = {"matrix": matrices, "gradient": self._gradient(point)}
            query = Query(topic, fields, given, point.ravel(), counts)
            sums = yield from whole(query, self._trainers)
            matrix = from_triangle(sums["matrix"])
            matrix = matrix if self._rotated else matrix[np.ix_(kept, kept)]
            sharp = matrix.diagonal().min(initial=1) >= _DIGITS * self._precision
            if sharp or topic == RIDGE or self._precision <= _FINEST_STEP:
                return matrix, sums["gradient"]
            self._precision, counts = self._precision**2, False

    def _gradient(self, point: Array) -> Sum:
        return Sum(point.shape, (self._precision / 2**16, 2.0**32 * self._rows))

    def _try(
        self, point: Array, step: Array, search: bool, counts: bool
    ) -> Dialogue[dict[str, Array]]:
        fields = {
            "loss": Sum(),
            "gradient": self._gradient(point),
            "moves": count(most=len(self._trainers)),
            "vanishes": count(most=len(self._trainers)),
        }
        fields |= {"slopes": Sum(LENGTHS.shape)} if search else {}
        given = Document({"search": search}, {"step": step})
        query = Query(TRIAL, fields, given, point.ravel(), counts and bool(self._rounds))
        return whole(query, self._trainers)

    def _dispersion(self, loss: Array) -> float:
        return max(2 * float(loss) / self._rows, 1e-6) if self._family.quadratic else 1.0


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
