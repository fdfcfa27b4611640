"""A site's sums for Newton's method: its total loss's derivatives, at a point and along a step.

Of many classes the first is the reference, so a Hessian has only the others' coefficients.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import SiteRows, to_triangle

HESSIAN, TRIAL, SLOPES, RIDGE = "hessian", "trial", "slopes", "ridge"
LENGTHS = 2.0 ** np.array([*range(-60, -4, 2), *range(-4, 6), *range(6, 21, 2)])
"""The multiples of a step that a line search tries."""

_LEAST_WEIGHT = 1e-11
"""Each row adds this much to its weight in the Hessian, and a far row less by its size squared.

Where the classes are separated, the true weights fall towards 0 and soon below the rounding of the
other rows' sums. This ridge stops the coefficients there, and it is then all that holds them.
"""
_STEADY = 1e-5
"""A step that changes no row's weight by a greater share leaves the Hessian as it is."""
_NEARLY_LEAST = 1e4
_BLOCK = 1 << 20


def count_contrasts(outputs: int) -> int:
    return max(outputs - 1, 1)


class Likelihood:
    def __init__(self, site: SiteRows, family: Family) -> None:
        self._site, self._family = site, family
        self._outputs = family.schema.outputs

    def answer(self, point: Array, topic: str, given: Document) -> Reply:
        point = point.reshape(-1, self._outputs)
        if topic == HESSIAN:
            return self._hessian(point, given.arrays.get("basis"))
        if topic == RIDGE:
            return self._ridge(given.arrays.get("basis"))
        step = given.arrays["step"]
        return self._trial(point, step) if topic == TRIAL else self._slopes(point, step)

    def _hessian(self, point: Array, basis: Array | None) -> Reply:
        """The Hessian is in the `basis`, so that near-collinear columns cancel before squaring."""
        contrasts, gradient = count_contrasts(self._outputs), np.zeros_like(point)
        size, places = self._in(basis)
        own = np.zeros((contrasts, len(places), contrasts, len(places)))
        for rows, least in self._blocks():
            scores, columns = self._scores(rows, point), self._columns(rows, basis)
            weights = self._family.variances(scores)[-contrasts:, -contrasts:]
            for j, k in combinations_with_replacement(range(contrasts), 2):
                own[k, :, j] += (columns.T * (weights[j, k] + least * (j == k))) @ columns
            self._add_gradient(gradient, rows, scores)
        hessian = np.zeros((contrasts, size, contrasts, size))
        every = np.arange(contrasts)
        hessian[np.ix_(every, places, every, places)] = own
        return {"hessian": to_triangle(hessian.reshape(contrasts * size, -1)), "gradient": gradient}

    def _ridge(self, basis: Array | None) -> Reply:
        size, places = self._in(basis)
        ridge = np.zeros((size, size))
        for rows, least in self._blocks():
            columns = self._columns(rows, basis)
            ridge[np.ix_(places, places)] += (columns.T * least) @ columns
        return {"ridge": to_triangle(ridge)}

    def _trial(self, point: Array, step: Array) -> Reply:
        """What follows from a whole step. It says whether any row's weight moves, not how many."""
        gradient, loss, moves, vanishes = np.zeros_like(point), 0.0, False, False
        for rows, least in self._blocks():
            scores = self._scores(rows, point + step)
            before, after = map(self._weights, (self._scores(rows, point), scores))
            moves |= bool((abs(after - before) > _STEADY * before + least).any())
            vanishes |= bool((after < _NEARLY_LEAST * least).any())
            loss += self._add_gradient(gradient, rows, scores)
        return {"loss": loss, "gradient": gradient, "moves": moves, "vanishes": vanishes}

    def _slopes(self, point: Array, step: Array) -> Reply:
        """The loss's slope along the step, which has digits left where the loss itself has none."""
        slopes = np.zeros(len(LENGTHS))
        for rows, _ in self._blocks():
            scores, change = self._scores(rows, point), self._scores(rows, step)
            for place, length in enumerate(LENGTHS):
                _, gradient = self._family.loss(scores + length * change, rows.targets)
                slopes[place] += np.vdot(gradient, change)
        return {"slopes": slopes}

    def _blocks(self) -> Iterator[tuple[Rows, Array]]:
        """Some rows, and the least weight of each."""
        rows, length = self._site.rows, 1 + _BLOCK // (self._site.design.width + self._outputs**2)
        least = (
            np.zeros(len(rows)) if self._family.quadratic else _LEAST_WEIGHT / self._site.sizes**2
        )
        for start in range(0, len(rows), length):
            yield rows[start : start + length], least[start : start + length]

    def _scores(self, rows: Rows, point: Array) -> Array:
        own = point[self._site.places]
        return np.asarray(rows.scores(own[:-1]) + own[-1][:, None])

    def _weights(self, scores: Array) -> Array:
        return self._family.variances(scores).diagonal().T

    def _add_gradient(self, gradient: Array, rows: Rows, scores: Array) -> float:
        """Returns the loss."""
        loss, slopes = self._family.loss(scores, rows.targets)
        gradient[self._site.places] += np.vstack([rows.pull_back(slopes), slopes.sum(axis=1)])
        return loss

    def _in(self, basis: Array | None) -> tuple[int, Array]:
        """How many coordinates there are, and those that this site's rows have."""
        if basis is None:
            return self._site.design.size, self._site.places
        return basis.shape[1], np.arange(basis.shape[1])

    def _columns(self, rows: Rows, basis: Array | None) -> Array:
        return rows.dense() if basis is None else rows.dense() @ basis[self._site.places]
