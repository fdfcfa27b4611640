"""A site's sums for Newton's method: its total loss's derivatives, at a point and along a step.

Of many classes the first is the reference, so a Hessian has only the others' coefficients.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import SiteRows, to_triangle

HESSIAN, TRIAL, RIDGE = "hessian", "trial", "ridge"
LENGTHS = 2.0 ** np.array([*range(-60, -4, 2), *range(-4, 6), *range(6, 21, 2)])
"""The multiples of a step that a line search tries."""

_LEAST_PULL, _LEAST_CURVATURE = 1e-11, 1e-6
"""Each row adds a ridge to its weight: the greatest that keeps its part in the gradient under the
first, and its part in the Hessian under the second.

Where the classes are separated, the true weights fall towards 0 and soon below the rounding of the
other rows' sums. The ridge stops the coefficients there, and it is then all that holds them.
"""
_STEADY = 1e-5
"""A step that changes no row's weight by a greater share leaves the Hessian as it is."""
_NEARLY_LEAST = 1e4
_STEEPEST = 2.0**52
"""A slope far beyond the optimum is cut to this, so that the masked sum fits."""
_BLOCK, _IN_CACHE, _LONG = 1 << 20, 1 << 16, 1024
"""A block's most values, its best, and the rows that a wide model needs for a fast product."""


def count_contrasts(outputs: int) -> int:
    return max(outputs - 1, 1)


class Likelihood:
    def __init__(self, site: SiteRows, family: Family) -> None:
        self._site, self._family = site, family
        self._outputs = family.schema.outputs
        self._contrasts = count_contrasts(self._outputs)

    def answer(self, point: Array, topic: str, given: Document) -> Reply:
        point, basis = point.reshape(-1, self._outputs), given.arrays.get("basis")
        if topic == TRIAL:
            step = given.arrays["step"]
            slopes = {"slopes": self._slopes(point, step)} if given.fields["search"] else {}
            return {**self._trial(point, step), **slopes}
        size = self._contrasts * self._site.design.size if basis is None else basis.shape[1]
        hessian, gradient, loss = np.zeros((size, size)), np.zeros_like(point), np.zeros(1)
        add = self._add_plain if basis is None else partial(self._add_rotated, basis)
        for rows, least in self.blocks():
            scores = self.scores(rows, point)
            x = rows.dense()
            if rows.prior_weights is not None:
                x *= np.sqrt(rows.prior_weights)[:, None]
            add(hessian, x, scores if topic == HESSIAN else None, least)
            loss += self._add_gradient(gradient, rows, scores, least)
        return {"matrix": to_triangle(hessian), "gradient": gradient, "loss": loss}

    def moves(self, x: Array, basis: Array) -> Array:
        """How the scores change, by contrast, row and direction of the basis."""
        return np.asarray(
            x @ basis.reshape(self._contrasts, -1, basis.shape[1])[:, self._site.places]
        )

    def _add_plain(self, hessian: Array, x: Array, scores: Array | None, least: Array) -> None:
        """Adds the rows' ridge to the lower blocks, and with their `scores` their curvature."""
        count, places = self._contrasts, self._site.places
        weights = np.eye(count)[..., None] * least
        if scores is not None:
            weights += self._family.variances(scores)[-count:, -count:]
        blocks = hessian.reshape(count, -1, count, len(hessian) // count)
        for j, k in combinations_with_replacement(range(count), 2):
            if j == k:  # a matrix times itself takes half the work
                product = (root := x.T * np.sqrt(weights[j, j])) @ root.T
            else:
                product = (x.T * weights[j, k]) @ x
            blocks[k, :, j][np.ix_(places, places)] += product

    def _add_rotated(
        self, basis: Array, hessian: Array, x: Array, scores: Array | None, least: Array
    ) -> None:
        """The same in a basis. Columns and classes that nearly cancel do so before the squaring."""
        moves = self.moves(x, basis)
        hessian += sum((own.T * least) @ own for own in moves)
        for signs in np.eye(self._outputs) if scores is not None else ():
            assert scores is not None
            roots = self._family.root(scores, np.broadcast_to(signs[:, None], scores.shape))
            factor = (roots[-self._contrasts :, :, None] * moves).sum(axis=0)
            hessian += factor.T @ factor

    def _trial(self, point: Array, step: Array) -> Reply:
        """What follows from a whole step. It says whether any row's weight moves, not how many."""
        gradient, loss, moves, vanishes = np.zeros_like(point), np.zeros(1), False, False
        for rows, least in self.blocks():
            scores = self.scores(rows, point + step)
            before, after = map(self._weights, (self.scores(rows, point), scores))
            moves |= bool((abs(after - before) > _STEADY * before + least).any())
            vanishes |= bool((after < _NEARLY_LEAST * least).any())
            loss += self._add_gradient(gradient, rows, scores, least)
        return {"loss": loss, "gradient": gradient, "moves": moves, "vanishes": vanishes}

    def _slopes(self, point: Array, step: Array) -> Array:
        """The loss's slope along the step, which has digits left where the loss itself has none."""
        slopes = np.zeros(len(LENGTHS))
        for rows, least in self.blocks():
            own = step[self._site.places]
            scores, change = self.scores(rows, point), rows.scores(own[:-1]) + own[-1][:, None]
            for place, length in enumerate(LENGTHS):
                _, gradient = self.loss(scores + length * change, rows, least)
                slopes[place] += np.vdot(gradient, change)
        return slopes.clip(max=_STEEPEST)

    def blocks(self) -> Iterator[tuple[Rows, Array]]:
        """Some rows, and the least weight of each."""
        rows, size = self._site.rows, self._site.design.size * self._outputs**2
        length = 1 + max(_IN_CACHE // size, min(_BLOCK // size, _LONG))
        least = np.zeros(len(rows))
        if not self._family.quadratic:
            least = np.minimum(_LEAST_PULL, _LEAST_CURVATURE / self._site.sizes) / self._site.sizes
        for start in range(0, len(rows), length):
            yield rows[start : start + length], least[start : start + length]

    def scores(self, rows: Rows, point: Array) -> Array:
        own = point[self._site.places]
        return self._family.scores(rows, own[:-1], own[-1])

    def _weights(self, scores: Array) -> Array:
        return self._family.variances(scores).diagonal().T

    def loss(self, scores: Array, rows: Rows, least: Array) -> tuple[float, Array]:
        """A row that is predicted as surely as its ridge is small no longer pulls."""
        loss, slopes = self._family.loss(scores, rows.targets, rows.prior_weights)
        return loss, slopes * (abs(slopes).max(axis=0) >= rows.weigh(least))

    def _add_gradient(self, gradient: Array, rows: Rows, scores: Array, least: Array) -> float:
        """Returns the loss."""
        loss, slopes = self.loss(scores, rows, least)
        gradient[self._site.places] += np.vstack([rows.pull_back(slopes), slopes.sum(axis=1)])
        return loss
