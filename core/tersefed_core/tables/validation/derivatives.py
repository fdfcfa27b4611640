"""A site's sums for many fits at once: each one's loss and gradient, and some Hessians."""

from collections.abc import Iterator

import numpy as np

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import to_triangle
from tersefed_core.tables.objectives.hessian import exact_hessian
from tersefed_core.tasks.task import Site

DERIVATIVES = "derivatives"
_TILE = 1 << 15
"""Scores that are worked on at a time, so that they stay in the cache."""
_SHORTEST = 256
_COPIES = 6
"""Of a reply's values, while they are summed and masked."""


class FoldedRows:
    """A site's training rows, each in a fold. `points` go by fit, by coefficient and by output."""

    def __init__(self, design: Design, family: Family, site: Site, rows: Rows, folds: Array):
        self._design, self._family, self._site = design, family, site
        self.rows, self.folds, self._mix = rows, folds, design.intercept_mix(site.name)

    def read_points(self, given: Document) -> Array:
        """Only the coefficients that some fit uses have travelled."""
        sent = given.arrays["points"]
        shape = len(sent), self._design.size, self._design.schema.outputs
        self._site.require_memory(
            _COPIES * 8.0 * np.prod(shape, dtype=float), f"{len(sent):,} fits"
        )
        points = np.zeros(shape)
        points[:, given.arrays["used"]] = sent
        return points

    def tell(self, given: Document) -> Reply:
        points, left_out = self.read_points(given), given.arrays["left_out"]
        widths, places = given.arrays["widths"], given.arrays["places"]
        if not len(points) == len(left_out) == len(widths) or widths.sum() != len(places):
            raise PacketError("its fits are not whole")
        values = np.square(widths * float(points.shape[2]))
        self._site.require_memory(_COPIES * 8 * (values.sum() / 2 + values.max()), "The Hessians")
        losses, gradients = np.zeros((len(points), 2)), np.zeros_like(points)
        for fold in np.unique(left_out):
            own = left_out == fold
            losses[own], gradients[own] = self._first_order(points[own], self.folds == fold)
        wanted = zip(points, left_out, np.split(places, np.cumsum(widths)[:-1]), strict=True)
        triangles = [self._hessian(*own) for own in wanted if len(own[2])]
        reply = {"losses": losses, "gradients": gradients}
        return reply | ({"hessians": np.concatenate(triangles)} if triangles else {})

    def held_out_scores(self, points: Array) -> Array:
        """Each row's, under the fit that left its fold out."""
        scores = np.zeros((points.shape[2], len(self.rows)))
        for span, block in self._blocks(points):
            every = self._scores(block, points)
            scores[:, span] = every[:, self.folds[span], np.arange(len(block))]
        return scores

    def _first_order(self, points: Array, held: Array) -> tuple[Array, Array]:
        """The total losses of the other rows and of the `held` ones, and the former's gradients."""
        (fits, _, outputs), width = points.shape, self._design.width
        weights = self.rows.weigh(1.0 * np.array([~held, held]))
        losses, pulls = np.zeros((fits, 2)), np.zeros((width + 1, outputs * fits))
        for span, block in self._blocks(points):
            scores = self._scores(block, points).reshape(outputs, -1)
            own, slopes = self._family.losses(scores, np.tile(block.targets, fits))
            losses += own.reshape(fits, -1) @ weights[:, span].T
            slopes = slopes.reshape(outputs * fits, -1)
            slopes *= weights[0, span]
            pulls[:-1] += block.pull_back(slopes)
            pulls[-1] += slopes.sum(axis=1)
        gradients = np.vstack([pulls[:-1], self._mix[:, None] * pulls[-1]])
        return losses, gradients.reshape(-1, outputs, fits).transpose(2, 0, 1)

    def _hessian(self, point: Array, fold: int, places: Array) -> Array:
        """In the coefficients at `places`, which rise."""
        rows, width = self.rows, self._design.width
        features, mix = places[places < width], self._mix[places[places >= width] - width]
        chosen = rows.features if len(features) == width else rows.features[:, features]
        kept = Rows(chosen, rows.targets, {"weights": rows.weigh(1.0 * (self.folds != fold))})
        scores = self._family.scores(rows, point[:width], self._mix @ point[width:])
        return to_triangle(exact_hessian(kept, mix, self._family, scores))

    def _scores(self, block: Rows, points: Array) -> Array:
        """By output, by fit and by row."""
        width, (fits, size, outputs) = self._design.width, points.shape
        side_by_side = points.transpose(1, 2, 0).reshape(size, -1)
        scores = self._family.scores(block, side_by_side[:width], self._mix @ side_by_side[width:])
        return scores.reshape(outputs, fits, -1)

    def _blocks(self, points: Array) -> Iterator[tuple[slice, Rows]]:
        length = max(_TILE // (len(points) * points.shape[2]), _SHORTEST)
        if not isinstance(self.rows.features, np.ndarray):
            length *= 8  # to cut a sparse matrix costs more than to miss the cache
        for start in range(0, len(self.rows), length):
            yield (span := slice(start, start + length)), self.rows[span]
