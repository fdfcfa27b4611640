"""A site's rows by group, and the pooled counts of the groups."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum, count
from tersefed_core.arrays import Array, Vector
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import SiteRows, whole

CENSUS = "groups"
_BLOCK = 1 << 18
"""Values of X that are made dense at a time."""


class Groups:
    def __init__(self, site: SiteRows, family: Family) -> None:
        self.rows, self.places, self.family = site.rows, site.places, family
        self.codes = self.rows.roles["random_intercept"]
        self.sizes = np.bincount(self.codes)
        self.singles = int((self.sizes == 1).sum())

    def __len__(self) -> int:
        return len(self.sizes)

    def scores(self, point: Array) -> Array:
        """Without the groups' intercepts."""
        own = point[self.places]
        return self.family.scores(self.rows, own[:-1, None], own[-1:])

    def add(self, values: Array) -> Array:
        """Each group's sum of the rows' values."""
        return np.bincount(self.codes, values, len(self))

    def add_rows(self, factors: Array) -> Array:
        """Each group's sum of the rows of X times their factors. The last column is that of 1."""
        from scipy.sparse import csc_array

        features, count = self.rows.features, len(self.rows)
        if isinstance(features, np.ndarray):
            sums = [self.add(column * factors) for column in features.T]
        else:
            adding = csc_array((factors, self.codes, np.arange(count + 1)), (len(self), count))
            sums = [(adding @ features).toarray()]
        return np.column_stack([*sums, self.add(factors)])

    def blocks(self) -> Iterator[tuple[slice, Rows]]:
        length = max(_BLOCK // len(self.places), 4 * len(self.places))
        for start in range(0, len(self.rows), length):
            yield (part := slice(start, start + length)), self.rows[part]


@dataclass(frozen=True)
class Census:
    groups: int
    singles: int
    """Groups of one row."""
    weight: float
    targets: float
    curvature: float
    """Sums over the rows: of the prior weights w, of wy, and of w times the variance."""

    @property
    def noise(self) -> float:
        """The variance with which a typical group's rows give its intercept."""
        return self.groups / self.curvature


def take_census(point: Vector, trainers: Collection[str]) -> Dialogue[Census]:
    """The coordinator's half."""
    query = Query(CENSUS, {"counts": count((2,)), "sums": Sum((3,))}, point=point)
    sums = yield from whole(query, trainers)
    groups, singles = map(round, sums["counts"].tolist())
    return Census(groups, singles, *sums["sums"].tolist())


def tell_census(groups: Groups, point: Array) -> Reply:
    weights = groups.rows.weigh(np.ones(len(groups.rows)))
    variances = groups.family.variances(groups.scores(point))[0, 0]
    sums = weights.sum(), weights @ groups.rows.targets, weights @ variances
    return {"counts": [len(groups), groups.singles], "sums": sums}
