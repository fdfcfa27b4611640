"""What the coordinator's halves of the two criteria share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Sum
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.tables.inference.sums import whole
from tersefed_core.tables.mixed.groups import Census
from tersefed_core.tables.mixed.search import Estimate
from tersefed_core.tasks.agreement import Reached, Step


@dataclass
class Criterion(ABC):
    origin: Vector
    """The fit that has no random intercept."""
    basis: Array
    """The directions that the rows determine, as columns. That fit's Hessian is I in them."""
    census: Census
    rows: Mapping[str, int]
    """At the training sites."""
    _reached: Reached | None = None

    def point(self, coefficients: Array) -> Vector:
        return np.asarray(self.origin + self.basis @ coefficients)

    def evaluate(self, coefficients: Array, variance: float) -> Dialogue[Estimate]:
        """One round."""
        found = yield from self._estimate(coefficients, variance)
        loss = found.value / sum(self.rows.values())
        self._reached = Reached(self.point(found.coefficients), None, loss)
        return found

    @abstractmethod
    def _estimate(self, coefficients: Array, variance: float) -> Dialogue[Estimate]: ...

    def _ask(
        self, topic: str, fields: Mapping[str, Sum], coefficients: Array, variance: float
    ) -> Dialogue[dict[str, Array]]:
        """The sites give their derivatives in v in units of v + c, which keeps them in range."""
        told = {"variance": variance, "unit": variance + self.census.noise}
        given = Document(told | {"singles": self.census.singles}, {"basis": self.basis})
        query = Step(topic, fields, given, self.point(coefficients), True, reached=self._reached)
        return whole(query, self.rows)
