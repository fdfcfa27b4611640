"""From near the optimum of an unpenalised fit to the optimum itself, by exact Newton steps.

A small gradient is not enough. It says little along a direction in which columns nearly cancel, or
in which one far row outweighs all others. So the fit has settled only when a step changes no row's
weight, and was taken with a Hessian that is well conditioned. Where it is not, the sites get the
basis B in which it is the identity, and sum BᵀXᵀWXB from XB (as CholeskyQR2 does).

From the solver's answer, one Hessian and one trial of its step are usually all that it takes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Sum
from tersefed_core.arrays import Array, Tensors
from tersefed_core.documents import Document
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.likelihood import (
    HESSIAN,
    LENGTHS,
    RIDGE,
    SLOPES,
    TRIAL,
    count_contrasts,
)
from tersefed_core.tables.inference.sums import from_triangle, symmetric, whole

QUERIES_PER_STEP = 3
_MOST_STEPS = 32
_SETTLED = 1e-10
"""For each row, the most that a last step may promise to take off the loss."""
_NEAR = 1e-2
"""In squared standard errors, how far from the optimum another method's answer may be."""
_FLATTEST = 1e-15
_SMALL_MODEL, _SMALL_CONDITION, _LARGE_CONDITION = 50, 1e3, 1e7
"""A Hessian of this condition gives errors with 13 digits, or 9 where a basis would be dear."""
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
        self._basis = np.delete(np.eye(len(null)), self._spare, axis=1)
        self._rotated = False

    def solve(self, point: Array) -> Dialogue[Fit | None]:
        """None if the point is too far off for the rounds that it has."""
        # As R does, it fits without the columns that the others make up.
        point = point - self._null @ np.linalg.solve(self._null[self._spare], point[self._spare])
        steps = min(self._rounds // QUERIES_PER_STEP or _MOST_STEPS, _MOST_STEPS)
        for number in range(steps):
            hessian, gradient = yield from self._derivatives(point)
            whitener, _ = _whiten(hessian)
            white = (gradient[:, -self._contrasts :].T @ self._basis).ravel() @ whitener
            step, promise = np.zeros_like(point), float(white @ white)
            moves = (whitener @ white).reshape(self._contrasts, -1)
            step[:, -self._contrasts :] = -self._basis @ moves.T
            fields = dict.fromkeys(("loss", "moves", "vanishes"), Sum()) | {
                "gradient": Sum(point.shape)
            }
            trial = yield from self._ask(TRIAL, fields, point, {"step": step})
            if not (self._rounds or number) and promise > _NEAR * self._dispersion(trial["loss"]):
                return None
            rotation = self._rotation(hessian)
            settled = rotation is None and not trial["moves"] and promise <= _SETTLED * self._rows
            if settled or number == steps - 1:
                break
            point = point + step * (yield from self._length(point, step, promise))
            if rotation is not None:
                self._basis, self._rotated = self._basis @ rotation, True
        shares = np.zeros(len(whitener))
        if settled and trial["vanishes"]:
            shares, turn = np.linalg.eigh(whitener.T @ (yield from self._ridge()) @ whitener)
            whitener = whitener @ turn
        directions = np.vstack([self._basis @ own for own in np.split(whitener, self._contrasts)])
        loss = float(trial["loss"])
        return Fit(point + step, loss, trial["gradient"], settled, directions, shares)

    def _derivatives(self, point: Array) -> Dialogue[tuple[Array, Array]]:
        size = self._contrasts * self._basis.shape[self._rotated]
        fields = {"hessian": symmetric(size), "gradient": Sum(point.shape)}
        sums = yield from self._ask(HESSIAN, fields, point, self._given_basis)
        return self._in_basis(from_triangle(sums["hessian"])), sums["gradient"]

    def _ridge(self) -> Dialogue[Array]:
        fields = {"ridge": symmetric(self._basis.shape[self._rotated])}
        query = Query(RIDGE, fields, Document(arrays=self._given_basis))
        ridge = from_triangle((yield from whole(query, self._trainers))["ridge"])
        return self._in_basis(np.kron(np.eye(self._contrasts), ridge))

    def _length(self, point: Array, step: Array, promise: float) -> Dialogue[float]:
        """The multiple of the step at which the loss stops falling."""
        if self._family.quadratic:
            return 1.0
        sums = yield from self._ask(SLOPES, {"slopes": Sum(LENGTHS.shape)}, point, {"step": step})
        lengths, slopes = np.append(0, LENGTHS), np.append(-promise, sums["slopes"])
        end = next(iter(np.flatnonzero(slopes >= -_SPENT * promise)), -1)
        if slopes[end] <= 0:
            return float(lengths[end])
        return float(np.interp(0, slopes[end - 1 : end + 1], lengths[end - 1 : end + 1]))

    def _rotation(self, hessian: Array) -> Array | None:
        """A change of basis, if the classes' Hessians together are too ill conditioned."""
        size = self._basis.shape[1]
        blocks = hessian.reshape(self._contrasts, size, self._contrasts, size)
        rotation, condition = _whiten(blocks.trace(axis1=0, axis2=2))
        most = _SMALL_CONDITION if size <= _SMALL_MODEL else _LARGE_CONDITION
        return rotation if condition > most else None

    def _dispersion(self, loss: Array) -> float:
        return max(2 * float(loss) / self._rows, 1e-6) if self._family.quadratic else 1.0

    @property
    def _given_basis(self) -> Tensors:
        return {"basis": self._basis} if self._rotated else {}

    def _in_basis(self, matrix: Array) -> Array:
        """Until there is a rotation, the sites send every coordinate."""
        if self._rotated:
            return matrix
        kept = np.tile(self._basis.any(axis=1), self._contrasts)
        return np.asarray(matrix[np.ix_(kept, kept)])

    def _ask(
        self, topic: str, fields: Mapping[str, Sum], point: Array, given: Tensors
    ) -> Dialogue[dict[str, Array]]:
        query = Query(topic, fields, Document(arrays=given), point.ravel(), bool(self._rounds))
        return whole(query, self._trainers)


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
