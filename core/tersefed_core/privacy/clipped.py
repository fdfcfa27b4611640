"""A sum to which each row adds a vector of norm at most 1, and the noisy integers that it makes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import floor, log2, sqrt

import numpy as np

from tersefed_core.aggregation.fields import Sum
from tersefed_core.arrays import Array
from tersefed_core.privacy import noise
from tersefed_core.privacy.accountant import Mechanism

SENSITIVITY = 1 + 2.0**-9
"""Half of the excess is for the rounding to the grid, and half for the floats' own errors."""
LEAST_STEPS = 1 << 10
"""A site's noise is at least this wide on the grid, so the sites' draws add as Gaussians do."""
NOISY, TALLY = "noisy", "tally"
"""The two fields of every answer. The tally rests on no rows: it holds 1 if the site's rows are in
the sum, and the site's part of the noise's variance."""
TALLY_FIELD = Sum((2,), (2.0**-20, 2**20))


def clipping(norms: Array) -> Array:
    """The factors that bring rows of these norms within 1. A row that is not finite gets 0."""
    return np.where(np.isfinite(norms), 1 / np.fmax(norms, 1), 0)


@dataclass(frozen=True)
class ClippedSum:
    """All that is public about one such sum. Both ends work it out from the job."""

    size: int
    mechanism: Mechanism

    @property
    def deviation(self) -> float:
        """Of the noise that one trusted curator would add to each value."""
        return SENSITIVITY * self.mechanism.multiplier

    @property
    def step(self) -> float:
        """Of the grid. It is a power of two, so that scaling by it is exact."""
        coarsest = min(2.0**-10 / sqrt(self.size), self.deviation / LEAST_STEPS**2)
        return 2.0 ** floor(log2(coarsest))

    def noisy(self, total: Array, part: float) -> Array:
        """`total` on the grid, plus discrete Gaussian noise with this part of the variance."""
        step = self.step
        variance = max(part * (self.deviation / step) ** 2, LEAST_STEPS**2)
        integers = np.rint(np.divide(total, step, dtype=float))
        return np.asarray((integers + noise.discrete_gaussian(variance, self.size)) * step)


@dataclass(frozen=True, eq=False)
class Clipped:
    """A method's answer in a private run. Only the site's curator ever sees its values."""

    sum: ClippedSum
    total: Callable[[], Array]
    """Called once for each draw of noise, as a sample too may be used only once."""
    partners: int
    """The fewest that any site with partners has, by the coordinator's word."""
