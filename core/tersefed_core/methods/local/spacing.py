"""How coarse each tensor's grid may be, from what its coding error is measured to do.

A tensor's spacing is k times its typical change in a round, and k is the least of three limits:

    harm        Errors of that size raise the loss, as the sites measure it, by at most 3%.
    stiffness   At most 30% of the sites' next change goes to asking again for what was withheld.
    the clock   What is delayed is a small part of the run so far, and of the run that is left.

Where errors do harm, k falls and the grid tends to no compression at all.
"""

from dataclasses import dataclass
from math import inf, sqrt
from typing import TypeVar

import numpy as np

from tersefed_core.arrays import Array, Vector
from tersefed_core.codecs.grid import Grid
from tersefed_core.methods.local.settings import SMALL_MODEL

COARSEST = 10.0
"""The largest k, which costs under half a bit a value. Beyond it, moves arrive too late."""
UNMEASURED = 5.0
"""The same where the task has no `loss`, so that no harm can be measured."""
FINEST = 0.05
"""The least k that harm or the clock can ask for. Its error is about a hundredth of the change."""
HARM = 0.03
"""The share of the loss that coding errors may add in mid-run. Towards the end it is far less."""
REDONE = 0.3
"""The share of a change's energy that may answer the last error. Near 1 the error feeds itself."""
ERROR = 0.4
"""The typical error as a share of the spacing: 1/√12, and a little more for the dead zone."""
_MEMORY = 0.7
"""The old value's weight in a running mean, which so follows a change within a few rounds."""

_Measure = TypeVar("_Measure", float, Array)


@dataclass
class Spacing:
    """The coordinator's measurements. The first two have one value for each tensor."""

    typical: Array | None = None
    """The root mean square of the sites' mean change."""
    stiffness: Array | None = None
    """The share of `withheld` that the sites ask for again in the next round."""
    withheld: Vector | None = None
    """What the broadcasts have left out. It is added to the next."""

    def see_change(self, grid: Grid, change: Vector) -> None:
        self.typical = smoothed(self.typical, grid.typical(change))
        if self.withheld is not None:
            pairs = zip(grid.tensors(change), grid.tensors(self.withheld), strict=True)
            asked = [np.vdot(own, error) / (np.vdot(error, error) or 1) for own, error in pairs]
            self.stiffness = smoothed(self.stiffness, np.clip(np.nan_to_num(asked), -1, 1))

    def spacings(self, grid: Grid, coarseness: float, asked: float) -> Array:
        """`asked` is the share of the sites in a round. The rest answer an error later."""
        assert self.typical is not None
        stiffness = 1.0 if self.stiffness is None else np.clip(self.stiffness / asked, 1e-9, 1)
        unanswered = np.sqrt(REDONE / stiffness) / ERROR
        spacings: Array = self.typical * np.minimum(coarseness * by_size(grid), unanswered)
        return spacings


@dataclass
class Harm:
    """What coding the broadcast does to the loss, which grows as the square of its coarseness."""

    coarseness: float = 0.0
    """That of the last broadcast."""
    harm: float = 0.0
    exposure: float = 0.0
    """Running means of the loss's relative rise under errors, and of the coarseness² behind it."""

    def see(self, harm: float) -> None:
        self.harm = smoothed(self.harm, harm)
        self.exposure = smoothed(self.exposure, self.coarseness**2)

    def coarsest(self, allowed: float) -> float:
        """The coarseness that raises the loss by this share."""
        return sqrt(allowed * self.exposure / self.harm) if self.harm > 0 < self.exposure else inf


def by_size(grid: Grid) -> Array:
    """A factor on k. A small tensor, such as a bias or a head, can be fine at little cost."""
    usual = np.square(grid.sizes, dtype=float).sum() / max(grid.space.size, 1)
    factors: Array = np.minimum(grid.sizes / usual, 1) ** 0.25
    return factors * sqrt(min(grid.space.size / SMALL_MODEL, 1))


def with_errors(grid: Grid, spacings: Array, point: Vector, rng: np.random.Generator) -> Vector:
    """A copy of `point`, off by random errors as large as this grid's."""
    point = point.copy()
    for tensor, spacing in zip(grid.tensors(point), spacings.tolist(), strict=True):
        tensor += (rng.random(len(tensor), tensor.dtype) - 0.5) * (sqrt(12) * ERROR * spacing)
    return point


def smoothed(old: _Measure | None, new: _Measure) -> _Measure:
    return new if old is None else _MEMORY * old + (1 - _MEMORY) * new
