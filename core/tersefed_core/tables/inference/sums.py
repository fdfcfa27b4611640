"""What the dialogues share: a site's rows, symmetric matrices as triangles, and whole sums."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum, T, Totals
from tersefed_core.arrays import Array
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows

ALONE = "alone"
"""What a site is called in a dialogue with itself."""
_SAMPLE = 512


class IncompleteError(Exception):
    """A training site did not answer, so a sum is not that of the model's rows."""


def whole(query: Query, trainers: Collection[str]) -> Dialogue[dict[str, Array]]:
    totals = yield replace(query, whole=True)
    if set(trainers).difference(totals.sites):
        raise IncompleteError
    return totals.sums


def alone(dialogue: Dialogue[T], reply: Callable[[Query], Reply]) -> T:
    """What the coordinator's half finds where one site's replies are all of the sums."""
    try:
        query = next(dialogue)
        while True:
            sums = {name: np.asarray(own, float) for name, own in reply(query).items()}
            query = dialogue.send(Totals(sums, {}, [ALONE]))
    except StopIteration as done:
        result: T = done.value
        return result


def symmetric(size: int, within: tuple[float, float] | None = None) -> Sum:
    return Sum((size * (size + 1) // 2,), within)


def to_triangle(matrix: Array) -> Array:
    triangle: Array = matrix[np.tril_indices(len(matrix))]
    return triangle


def from_triangle(triangle: Array) -> Array:
    size = int((2 * len(triangle)) ** 0.5)
    lower = np.zeros((size, size))
    lower[np.tril_indices(size)] = triangle
    return lower + np.tril(lower, -1).T


class SiteRows:
    """A site's training rows, as a matrix X whose last column is its intercept's."""

    def __init__(self, design: Design, rows: Rows, site: str) -> None:
        self.design, self.rows = design, rows
        intercept = design.width + design.intercept_mix(site).argmax()
        self.places = np.append(np.arange(design.width), intercept)
        """Of X's columns among the model's features and intercepts."""
        self.offsets = np.multiply(*design.standardisation)
        """What each feature would gain if it were not centred."""

    @cached_property
    def sizes(self) -> Array:
        """How many times farther out than a typical one each row lies, and at least 1."""
        if not (count := len(self.rows)):
            return np.zeros(0)
        sample = np.sort(abs(self.rows[:: count // _SAMPLE + 1].dense()[:, :-1]), axis=0)
        middles = (len(sample) + (sample == 0).sum(axis=0) - 1) // 2
        typical = sample[middles, np.arange(sample.shape[1])] + abs(self.offsets)
        typical[typical == 0] = 1
        sizes = np.concatenate([abs(b.features) @ (1 / typical) for b in self.rows.blocks]) + 1
        return np.asarray(np.maximum(sizes / np.median(sizes[:: count // _SAMPLE + 1]), 1))
