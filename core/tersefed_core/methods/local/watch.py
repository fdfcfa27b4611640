"""Follows the shared model's loss, and remembers the model where it was least."""

from dataclasses import dataclass
from math import sqrt

from tersefed_core.arrays import Vector
from tersefed_core.errors import DivergedError

MARGIN = 0.05
"""A loss counts as worse than another only if it is this share above it."""
NEGLIGIBLE = 1e-3
"""And this share of the run's whole fall, as a loss near zero changes by large shares of itself."""
LIKELY, SURE = 3, 6
"""And this many times its noise. The least of many noisy values is itself about three too low."""
ASTRAY = 10
"""A spike on the way may pass, but a run that ends this many times above its start diverged."""
_JITTER_ROUNDS = 10
"""The noise is judged over about this many rounds."""
_SITES_DIFFER = 0.2
"""Until then, one sample's loss is taken to differ from another's by this share."""


@dataclass
class Watch:
    """The losses so far. Each is a mean over the sites of one round, at that round's model."""

    first_loss: float | None = None
    loss: float | None = None
    """The latest."""
    level: float | None = None
    """`loss`, smoothed over as many rounds as it takes to meet every site."""
    rises: float = 0.0
    falls: float = 0.0
    """How far `level` goes each way in a round, as a share of itself. A trend has only one of the
    two, and noise has both."""
    noise: float = 0.0
    """How far `level` strays by chance, as a share of itself."""
    best_point: Vector | None = None
    best_round: int = 0
    """How many rounds had shaped `best_point`."""
    best_level: float = 0.0
    mended: bool = False
    """Whether the sites' own steps lowered the loss in the round where it first got worse. If so,
    what raised it was the coordinator's step."""

    def see(self, point: Vector, round: int, loss: float, trained: float, weight: float) -> None:
        """`trained` is the mean loss during the sites' steps. `weight` is `loss`'s in `level`."""
        was_worse = self.has_worsened()
        self.first_loss, self.loss = loss if self.first_loss is None else self.first_loss, loss
        if self.level is None:
            self.level = loss
            self.rises = self.falls = _SITES_DIFFER * weight * (1 - weight)
        level = self.level + max(weight, 1 / (round + 1)) * (loss - self.level)
        change = (level - self.level) / (max(abs(level), abs(self.level)) or 1.0)
        self.rises += (max(change, 0) - self.rises) / _JITTER_ROUNDS
        self.falls += (max(-change, 0) - self.falls) / _JITTER_ROUNDS
        self.level, self.noise = level, min(self.rises, self.falls) / sqrt(weight)
        if self.best_point is None or level <= self.best_level:
            self.best_point, self.best_round, self.best_level = point, round, level
        if not was_worse:
            self.mended = self.has_worsened() and trained < loss

    def has_worsened(self) -> bool:
        """Whether the loss is now surely above the best."""
        return self.level is not None and self.is_above_best(self.level, SURE)

    def is_above_best(self, loss: float, deviations: float) -> bool:
        chance = deviations * self.noise * abs(self.best_level)
        least = self.best_level + self.margin(self.best_level) + chance
        return self.best_point is not None and loss > least

    def margin(self, loss: float) -> float:
        return MARGIN * abs(loss) + NEGLIGIBLE * abs((self.first_loss or 0.0) - loss)

    def require_below(self, times: float) -> None:
        first, last = self.first_loss or 0.0, self.loss or 0.0
        if last - first > times * max(abs(first), 1):
            raise DivergedError(f"the loss grew from {first:.3g} to {last:.3g}")
