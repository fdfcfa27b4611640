"""Periods that start long and shorten, with the same steps and rounds in all.

Far from the answer the sites' gradients mostly agree, so they need averaging seldom. Near it they
drift apart, and frequent averaging lowers the final loss (Wang and Joshi, 2019). Round r of R gets
steps in proportion to 1/(r + r₀), with r₀ = max(4, R/10).
"""

from math import ceil, log1p

from tersefed_core.methods.local.settings import PERIODS

_LEAST_OFFSET, _OFFSET = 4, 1 / 10
"""r₀. The first period is then about 4 times the mean at most, and the last over a third of it."""


def tapered_period(steps_left: int, rounds_done: int, rounds_left: int) -> int:
    """The next round's part of what is left, so that a round lost to a fault costs no steps."""
    at = rounds_done + max(_LEAST_OFFSET, _OFFSET * (rounds_done + rounds_left))
    part = round(steps_left * log1p(1 / at) / log1p(rounds_left / at))
    longest = max(PERIODS[1], ceil(steps_left / rounds_left))
    return max(min(part, longest, steps_left - rounds_left + 1), 1)
