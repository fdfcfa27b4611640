"""The Gaussian noise that keeps a series of sums within (ε, δ), where a row moves each by 1."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from math import inf, log, sqrt
from typing import Self

import numpy as np

from tersefed_core.privacy.errors import PublicError

MAX_STEPS = 100_000
_ORDERS = 1 + np.geomspace(1e-2, 1e7, 4000)
_LEAST_NOISE = 0.3
"""Below this multiplier the accountant of sampled steps takes minutes, for an ε of no meaning."""


@dataclass(frozen=True)
class Mechanism:
    """One noisy sum. Those with the same `allowance` are (ε, δ)-private until their shares make 1.

    Example:
        Mechanism(1.0, 1e-9, share=0.1)  # over all rows, for a tenth of the allowance
        Mechanism.sampled(3.0, 1e-5, rate=0.02, steps=2000)
    """

    epsilon: float
    delta: float
    share: float = 1.0
    rate: float = 1.0
    """The chance that a row is in the sum."""

    @classmethod
    def sampled(cls, epsilon: float, delta: float, rate: float, steps: int) -> Self:
        return cls(epsilon, delta, 1 / steps, rate)

    def __post_init__(self) -> None:
        if not (0 < self.rate <= 1 and 1 / MAX_STEPS <= self.share <= 1):
            raise PublicError(
                f"A private run takes 1 to {MAX_STEPS:,} steps, each on a share of the rows that "
                "is above 0 and at most 1. Change the job's [method]."
            )

    @property
    def allowance(self) -> str:
        """Sums over all rows may differ in their shares. Sampled steps have to be alike."""
        steps = "" if self.rate == 1 else f" {self._steps} steps at {self.rate!r}"
        return f"{self.epsilon!r} {self.delta!r}{steps}"

    @property
    def multiplier(self) -> float:
        """The noise's deviation, over the sum's sensitivity."""
        if self.rate == 1:
            return 1 / sqrt(2 * self.share * concentration(self.epsilon, self.delta))
        return _sampled_multiplier(self.epsilon, self.delta, self.rate, self._steps)

    @property
    def _steps(self) -> int:
        return int(1 / self.share + 1e-3)


@lru_cache(64)
def concentration(epsilon: float, delta: float) -> float:
    """The largest ρ for which ρ-zCDP gives (ε, δ): Canonne, Kamath and Steinke (2020), Cor. 13.

    The bound holds at every order, so a grid of them can only err on the safe side.
    """
    a = _ORDERS
    return float(np.max((epsilon - np.log1p(-1 / a) + (log(delta) + np.log(a)) / (a - 1)) / a))


def sampled_epsilon(
    multiplier: float, rate: float, steps: int, delta: float, error: float
) -> float:
    """An upper bound, within twice `error`: Gopi, Lee and Wutschitz (2021)."""
    from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant

    step = PoissonSubsampledGaussianMechanism(rate, multiplier)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            accountant = PRVAccountant([step], error, delta / 1000, [steps])
            return float(accountant.compute_epsilon(delta, [steps])[2])
        except (RuntimeError, OverflowError, ValueError):  # it cannot bound its own rounding
            return inf


@lru_cache(64)
def _sampled_multiplier(epsilon: float, delta: float, rate: float, steps: int) -> float:
    """Starts where the central limit theorem says, and returns only what the accountant passes."""
    rho = concentration(epsilon, delta)
    unsampled = sqrt(steps / (2 * rho))
    low, high = _LEAST_NOISE, unsampled
    trial = 1 / sqrt(np.log1p(2 * rho / (steps * rate**2)))
    while high > 1.002 * low:
        trial = trial if low < trial < high else sqrt(low * high)
        found = sampled_epsilon(trial, rate, steps, delta, epsilon / 200)
        if 0.995 * epsilon < found <= epsilon:
            return trial
        low, high = (low, trial) if found <= epsilon else (trial, high)
        # ε falls at least as fast as the noise rises, and near a multiplier of 1 much faster.
        trial *= min(max(found / (0.998 * epsilon), 0.5), 2.0) ** (1 / (1 + trial**-2))
    return high
