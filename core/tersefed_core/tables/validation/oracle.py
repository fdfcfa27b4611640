"""The coordinator's half of derivatives.py: the pooled loss and its derivatives, for many fits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Sum
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import from_triangle, whole
from tersefed_core.tables.validation.derivatives import DERIVATIVES
from tersefed_core.tables.validation.folds import NO_FOLD, Dealing
from tersefed_core.tables.validation.moments import Moments
from tersefed_core.tasks.agreement import Reached, Step

_FINE, _COARSE = (2.0**-50, 2.0**-46), (2.0**-30, 2.0**-30)
"""The precision of gradients and of Hessians, as shares of their usual size."""
_ROOM = 2.0**5


@dataclass(frozen=True)
class Hessian:
    places: Array
    """The features and intercepts that it has."""
    matrix: Array
    """It goes by those, and then by output."""
    rounding: float
    """A bound on the norm of its error."""


@dataclass(frozen=True)
class Evaluation:
    """At one point, sums over the rows outside a fold, for each unit of all rows' weight."""

    point: Array
    loss: float
    gradient: Array
    held_out: float
    """The loss of the rows in the fold."""
    hessian: Hessian | None = None


Question = tuple[int, Array, Array]
"""The fold to leave out, the point, and the places of the Hessian, if one is wanted."""


class OutOfRoundsError(Exception):
    """The run's budget is used."""


class Oracle:
    def __init__(
        self,
        design: Design,
        family: Family,
        trainers: Collection[str],
        dealing: Dealing,
        moments: Moments,
    ) -> None:
        self.design, self.family, self.dealing, self.moments = design, family, dealing, moments
        self._trainers, self._weight = trainers, float(moments.total("weight"))
        self.rounds: int | None = None
        """How many more it may take, where its queries count as rounds."""
        self.reached: Reached | None = None
        self.unit = 1.0 if family.labelled or family.quadratic else float(moments.mean("target"))
        """The usual size of a row's curvature."""
        self._quadratics: dict[int, Evaluation] = {}
        deviations = moments.deviations()
        self._least = min(1024 * float(deviations[deviations > 0].min(initial=1)), 1)
        self._most = sqrt(moments.mean("feature_squares").max(initial=1))

    def evaluate(self, questions: Sequence[Question], fine: bool) -> Dialogue[list[Evaluation]]:
        folds = [fold for fold, _, _ in questions]
        points = np.array([self.completed(fold, point) for fold, point, _ in questions])
        if not fine and self._quadratics.keys() >= {NO_FOLD, *folds}:
            return [*map(self._work_out, folds, points)]
        if self.rounds == 0:
            raise OutOfRoundsError
        points = points if fine else points.astype(np.float32)
        wanted = [places for _, _, places in questions]
        arrays = payload(points) | {"left_out": np.array(folds, np.int16)}
        arrays["widths"] = np.array([*map(len, wanted)], np.int32)
        arrays["places"] = np.concatenate(wanted).astype(np.int32)
        sizes = arrays["widths"].astype(int) * points.shape[2]
        lengths, (first, second) = sizes * (sizes + 1) // 2, _FINE if fine else _COARSE
        fields = {"losses": self._sum((len(points), 2), first / 2**6, 0)}
        fields["gradients"] = self._sum(points.shape, first, 1)
        fields |= {"hessians": self._sum((int(lengths.sum()),), second, 2)} if sizes.any() else {}
        given, counts = Document({"dealing": self.dealing.dump()}, arrays), self.rounds is not None
        query = Step(DERIVATIVES, fields, given, is_round=counts, reached=self.reached)
        sums = yield from whole(query, self._trainers)
        self.rounds, self.reached = self.rounds and self.rounds - 1, None
        triangles = np.split(sums.get("hessians", np.zeros(0)), np.cumsum(lengths)[:-1])
        found = []
        for n, (fold, places) in enumerate(zip(folds, wanted, strict=True)):
            rounding = second * self.unit * self._least**2 * sqrt(sizes[n])
            hessian = Hessian(places, from_triangle(triangles[n] / self._weight), rounding)
            loss, held_out = sums["losses"][n] / self._weight
            gradient, point = sums["gradients"][n] / self._weight, points[n].astype(float)
            found.append(Evaluation(point, loss, gradient, held_out, hessian if sizes[n] else None))
            if self.family.quadratic and fine and len(places) == self.design.size:
                self._quadratics.setdefault(fold, found[-1])
        return found

    def absent(self, fold: int) -> list[int]:
        """The intercepts of the sites that have no row outside the fold."""
        if self.design.intercepts == 1:
            return []
        sites = [*self.design.schema.sites]
        return [self.design.width + sites.index(site) for site in self.dealing.wholly_in(fold)]

    def completed(self, fold: int, point: Array) -> Array:
        """A site that does not train gets the others' mean intercept, as in a prediction."""
        if not (absent := self.absent(fold)):
            return point
        point, shares = point.copy(), np.zeros(len(point))
        shares[self.design.width :] = [*self.design.schema.sites.values()]
        shares[absent] = 0
        point[absent] = shares @ point / shares.sum()
        return point

    def _sum(self, shape: tuple[int, ...], precision: float, order: int) -> Sum:
        """For the derivatives of an order. A count's loss can be large where its mean is small."""
        size, largest = self._weight * self.unit, _ROOM * self._most**order
        return Sum(shape, (size * precision * self._least**order, size * largest))

    def _work_out(self, fold: int, point: Array) -> Evaluation:
        """Least squares needs no further trip, as its loss is its own second-order expansion."""
        loss, gradient = _expand(self._quadratics[fold], point)
        held_out = _expand(self._quadratics[NO_FOLD], point)[0] - loss
        return Evaluation(point, loss, gradient, held_out, self._quadratics[fold].hessian)


def payload(points: Array) -> dict[str, Array]:
    """As `FoldedRows.read_points` reads them."""
    used = np.flatnonzero(points.any(axis=(0, 2))).astype(np.int32)
    return {"used": used, "points": points[:, used]}


def _expand(at: Evaluation, point: Array) -> tuple[float, Array]:
    assert at.hessian
    change = at.hessian.matrix @ (step := point - at.point)
    return at.loss + float(np.vdot(at.gradient + change / 2, step)), at.gradient + change
