"""A site's half of a model with a random intercept. No number of a single group leaves it."""

from functools import cached_property
from math import inf

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.mixed.groups import CENSUS, Groups, tell_census
from tersefed_core.tables.mixed.laplace import LAPLACE, tell_laplace
from tersefed_core.tables.mixed.reml import REML, Scatter
from tersefed_core.tables.objectives.objectives import MeanLoss

_MATRICES = 8
"""Of the size groups by terms, the most that an answer holds."""


class MixedTask(MeanLoss):
    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        if topic == CENSUS:
            return tell_census(self._groups, point)
        if topic != (REML if self._family.quadratic else LAPLACE):
            return super().report(point, topic, given)
        basis, size = given.arrays["basis"], self.design.size
        variance, unit = (float(given.fields[name]) for name in ("variance", "unit"))
        if not (basis.ndim == 2 and basis.shape[1] <= size == len(basis)):
            raise PacketError("its basis does not fit the model")
        if not 0 <= variance <= unit < inf:
            raise PacketError("its variance is out of range")
        if topic == LAPLACE:
            return tell_laplace(self._groups, point, basis, variance, unit)
        self._protect_single_rows(given.fields["singles"])
        return self._scatter.answer(point, basis, variance, unit)

    def _protect_single_rows(self, pooled: int) -> None:
        """A linear model's sums at a few variances split into one sum for each weight of group."""
        own, floor = self._groups.singles, self.site.floor.min_rows
        weighted = self.settings.weights is not None
        if own and floor > 1 and (weighted or max(own, pooled) < floor):
            why = "weights tell them apart" if weighted else f"all sites have under {floor} of them"
            self.site.require_consent(
                f"the sums would show rows that are alone in their group, as {why}",
                "Leave such rows out of the files",
            )

    @cached_property
    def _groups(self) -> Groups:
        groups, size = Groups(self._training, self._family), self.design.size + 1
        needed = 8 * _MATRICES * size * (len(groups) + size)
        self.site.require_memory(needed, "A model with this many groups and terms")
        return groups

    @cached_property
    def _scatter(self) -> Scatter:
        return Scatter(self._groups)
