"""How large the next change in the pooled operator will be, for a sum that has to fit a window.

There are several guesses, such as the length of the move. Each is off by a factor that is followed
as a mean and a variance of its logarithm, and the steadier a guess has been, the more it counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, inf, log, sqrt

_FOLLOW, _SETTLE = 0.35, 0.25
"""The latest round's weight in a factor's mean, and in its variance."""
_DEVIATIONS, _LEAST_MARGIN, _MOST_MARGIN = 2.0, 1.3, 16.0
"""A wider margin costs a little in every round, and a narrower one a whole trip now and then."""
_FIRST_VARIANCE, _LEAST_VARIANCE, _MOST_SURPRISE = 1.0, 0.02, 3.0


@dataclass
class _Factor:
    mean: float | None = None
    variance: float = _FIRST_VARIANCE


class Changes:
    """The record of an epoch's guesses."""

    def __init__(self, guesses: int) -> None:
        self._factors = [_Factor() for _ in range(guesses)]
        self._variance = _FIRST_VARIANCE
        """That of the combined forecast."""

    def forecast(self, guesses: Sequence[float]) -> tuple[float, float]:
        """The likely size, and how many times that to allow for. The last guess serves at first."""
        known = [
            (log(guess) + own.mean, 1 / (own.variance + _LEAST_VARIANCE) ** 2)
            for guess, own in zip(guesses, self._factors, strict=True)
            if own.mean is not None and 0 < guess < inf
        ]
        if not known:
            return guesses[-1], _MOST_MARGIN
        size = sum(value * weight for value, weight in known) / sum(weight for _, weight in known)
        margin = exp(_DEVIATIONS * sqrt(self._variance))
        return exp(min(size, 700)), min(max(margin, _LEAST_MARGIN), _MOST_MARGIN)

    def learn(self, guesses: Sequence[float], forecast: float, size: float) -> None:
        if not (size and forecast):
            return
        self._variance += _SETTLE * (_surprise(log(size) - log(forecast)) - self._variance)
        for guess, own in zip(guesses, self._factors, strict=True):
            if 0 < guess < inf:
                factor = log(size) - log(guess)
                if own.mean is not None:
                    own.variance += _SETTLE * (_surprise(factor - own.mean) - own.variance)
                own.mean = factor if own.mean is None else own.mean + _FOLLOW * (factor - own.mean)


def _surprise(error: float) -> float:
    return min(abs(error), _MOST_SURPRISE) ** 2
