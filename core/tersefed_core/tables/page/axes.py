"""Where a value lies on an axis, and which round values label it."""

from dataclasses import dataclass
from itertools import count
from math import ceil, floor, inf, log10
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.arrays import Array

_MOST_STEPS = 6
_IN_A_DECADE: dict[float, list[float]] = {
    0.8: [1, 1.5, 2, 3, 5, 7],
    1.9: [1, 2, 5],
    2.6: [1, 3],
    inf: [1],
}
"""The ticks of a logarithmic axis that spans less than so many decades."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    @classmethod
    def linear(cls, low: float, high: float, most: int = _MOST_STEPS) -> Self:
        """It ends on ticks."""
        high = high if high > low else low + (abs(low) or 1)
        power = floor(log10((high - low) / most))
        steps = (size * 10.0**each for each in count(power) for size in (1, 2, 2.5, 5))
        step = next(s for s in steps if ceil(high / s - 1e-9) - floor(low / s + 1e-9) <= most)
        places = range(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)
        ticks = [float(f"{place * step:.12g}") for place in places]
        return cls(ticks[0], ticks[-1], ticks)

    @classmethod
    def through(cls, ticks: list[float], low: float, high: float) -> Self:
        """With some of these evenly spaced ticks, and as many more as it needs to end on one."""
        if len(ticks) < 2:
            return cls.linear(low, high)
        step = ticks[1] - ticks[0]
        step *= ceil((high - ticks[0]) / step / (_MOST_STEPS + 1) - 1e-9)
        steps = range(ceil((high - ticks[0]) / step - 1e-9) + 1)
        ticks = [float(f"{ticks[0] + place * step:.12g}") for place in steps]
        return cls(ticks[0], ticks[-1], ticks)

    @classmethod
    def log(cls, low: float, high: float) -> Self:
        """Its ticks are as many as fit side by side."""
        span = log10(high / low)
        if span < 0.45:
            even = cls.linear(low, high, 4)
            return cls(even.low, even.high, even.ticks, True)
        low, high = low / 10 ** (span / 30), high * 10 ** (span / 30)
        sizes = next(own for decades, own in _IN_A_DECADE.items() if span < decades)
        every = ceil(span / 4.5)
        powers = (n for n in range(floor(log10(low)), ceil(log10(high)) + 1) if not n % every)
        ticks = (float(f"{size}e{power}") for power in powers for size in sizes)
        return cls(low, high, [tick for tick in ticks if low <= tick <= high], True)

    def share(self, values: ArrayLike) -> Array:
        """From 0 to 1. What lies beyond an end is put at it."""
        values = np.clip(np.asarray(values, float), self.low, self.high)
        if self.logarithmic:
            return np.asarray(np.log(values / self.low) / np.log(self.high / self.low))
        return np.asarray((values - self.low) / (self.high - self.low))

    def at(self, value: float, downwards: bool = False) -> str:
        """As a share of the drawing, so that it fits any screen and its text keeps its size."""
        share = float(self.share(value))
        return f"{round(100 * (1 - share if downwards else share), 1):g}%"


def tick_text(value: float) -> str:
    text = f"{value:,.10g}" if not value or 1e-4 <= abs(value) < 1e7 else f"{value:.3g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("-", "−")
