"""Cox's partial likelihood with Efron's ties, in parts that add up over the sites.

A row has the risk r = w·exp(η). At a time with d events of total weight W, let S₀ and S₁ be the
sums of r and rx over the risk set, and D₀ and D₁ those over the events. The k-th event, from 0,
meets the risk set less the share f = k/d of the events:

    φₖ = S₀ − f·D₀        x̄ₖ = (S₁ − f·D₁)/φₖ        hₖ = W/(d·φₖ)

With Λ a row's sum of the hₖ that it was at risk for, times 1 − f at its own event,

    log-likelihood = Σ events w·(η − meanₖ log φₖ)
    score          = Σ rows (w·δ − r·Λ)·x
    information    = Σ rows r·Λ·xxᵀ − Σ times W·meanₖ x̄ₖx̄ₖᵀ

So given the pooled S₀ and D₀, a site has its own part of every sum over rows. In the last sum,
x̄ₖ = S₁/S₀ + γₖ·u, where γₖ = f·S₀/φₖ and u = (D₀·S₁/S₀ − D₁)/S₀. Its mean x̄ and its spread
s = sd(γ)·u are linear in S₁ and D₁, so they add up too, and meanₖ x̄ₖx̄ₖᵀ = x̄x̄ᵀ + ssᵀ.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.survival.risk_sets import EventTimes, RiskSets

_FARTHEST = 300.0
"""A larger η is cut, as the squares of its risk would overflow."""
_BLOCK = 1 << 14


@dataclass(frozen=True)
class Pooled:
    """For each event time."""

    weights: Array
    at_risk: Array
    failing: Array
    """W, S₀, and for the tied times alone D₀."""


class Steps:
    """What follows from the pooled sums, for each event time."""

    def __init__(self, counts: Array, pooled: Pooled) -> None:
        self.weights, self.at_risk = pooled.weights, pooled.at_risk
        self.tied = tied = np.flatnonzero(counts > 1)
        self.share = np.clip(pooled.failing / pooled.at_risk[tied], 0, 1)
        """D₀/S₀. Like the mean and the deviation of γ, it is for the tied times."""
        sizes = counts[tied]
        owner = np.repeat(np.arange(len(tied)), sizes)
        fractions = (np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]) / sizes[owner]
        left = 1 - fractions * self.share[owner]

        def mean(values: Array) -> Array:
            return np.asarray(np.bincount(owner, values, len(tied)) / sizes)

        self.gamma = mean(fractions / left)
        self.deviation = np.sqrt(mean((fractions / left - self.gamma[owner]) ** 2))
        self.logs = np.log(pooled.at_risk)
        self.logs[tied] += mean(np.log(left))
        self.hazards, self.spared = pooled.weights / pooled.at_risk, np.zeros(len(counts))
        """Σ hₖ, and the Σ f·hₖ that the time's own events are spared."""
        self.spared[tied] = self.hazards[tied] * self.gamma
        self.hazards[tied] *= 1 + self.share * self.gamma


class Blocks:
    """Runs of event times with about `stride` events each. With 1, each time is one.

    The information from their mean x̄ is a little too large, which is good enough for a step.
    """

    def __init__(self, times: EventTimes, weights: Array, stride: int) -> None:
        begins = np.diff((np.cumsum(times.counts) - times.counts) // stride, prepend=-1) > 0
        begins[times.starts] = True
        self.starts, self.heavy = np.flatnonzero(begins), times.counts > stride
        self._weights, self.is_exact = weights, stride == 1
        self.weights = self._sums(weights)

    def means(self, values: Array) -> Array:
        return values if self.is_exact else self._sums(values * self._weights) / self.weights

    def products(self, means: Array, spreads: Array) -> Array:
        """Σ W·(x̄x̄ᵀ + ssᵀ), with a row of `means` and of `spreads` for each feature."""
        return np.asarray(
            _products(means.T, self.weights) + _products(spreads.T, self._weights[self.heavy])
        )

    def _sums(self, values: Array) -> Array:
        return values if self.is_exact else np.add.reduceat(values, self.starts)


class Likelihood:
    """One site's rows at one point."""

    def __init__(self, sets: RiskSets, x: Array, weights: Array, scores: Array) -> None:
        self._sets, self._x, self._weights = sets, x, weights
        self._scores = np.clip(scores, -_FARTHEST, _FARTHEST)
        self.is_cut = bool((scores > _FARTHEST).any() or (scores[sets.events] < -_FARTHEST).any())
        self._risks = weights * np.exp(self._scores)

    @cached_property
    def sums(self) -> Pooled:
        """The site's own. They are the pooled ones where no stratum reaches beyond the site."""
        sets, risks = self._sets, self._risks
        failing = sets.failing(risks)[sets.times.counts > 1]
        return Pooled(sets.failing(self._weights), sets.at_risk(risks), failing)

    def over_rows(self, steps: Steps) -> tuple[float, Array, Array]:
        """Its part of the log-likelihood, of the score, and of the information's first sum."""
        events, weights = self._sets.events, self._weights
        value = weights[events] @ (self._scores[events] - steps.logs[self._sets.at])
        expected = self._exposure(steps.hazards, steps.spared)
        return float(value), self._residuals(expected) @ self._x, _products(self._x, expected)

    def over_times(self, steps: Steps, blocks: Blocks) -> tuple[Array, Array]:
        """Its part of x̄ for each block, and of s for each heavy time."""
        sets, tied, width = self._sets, steps.tied, self._x.shape[1]
        heavy = blocks.heavy[tied]
        means, spreads = np.empty((width, len(blocks.starts))), np.empty((width, heavy.sum()))
        for place, column in enumerate(self._x.T):
            values = self._risks * column
            mean = sets.at_risk(values) / steps.at_risk
            if len(tied):
                u = steps.share * mean[tied] - sets.failing(values)[tied] / steps.at_risk[tied]
                mean[tied] += steps.gamma * u
                spreads[place] = (steps.deviation * u)[heavy]
            means[place] = blocks.means(mean)
        return means, spreads

    def score_residuals(self, steps: Steps, means: Array, spreads: Array) -> Iterator[Array]:
        """For each feature, each row's part of the score, given the pooled x̄ and s.

        That is w·δ·(x − x̄) − r·Σ hₖ·(x − x̄ₖ), with the factor 1 − f at its own event.
        """
        sets, tied = self._sets, steps.tied
        residuals = self._residuals(self._exposure(steps.hazards, steps.spared))
        leverage = (steps.weights / steps.at_risk)[tied] * steps.deviation
        for column, mean, spread in zip(self._x.T, means, spreads, strict=True):
            hazards, spared = steps.hazards * mean, steps.spared * mean
            hazards[tied] += leverage * steps.share * spread
            spared[tied] += leverage * spread
            own = residuals * column + self._exposure(hazards, spared)
            own[sets.events] -= self._weights[sets.events] * mean[sets.at]
            yield own

    def _exposure(self, hazards: Array, spared: Array) -> Array:
        """r·Λ"""
        totals = self._sets.while_at_risk(hazards)
        totals[self._sets.events] -= spared[self._sets.at]
        return np.asarray(totals * self._risks)

    def _residuals(self, expected: Array) -> Array:
        """w·δ − r·Λ"""
        residuals = -expected
        residuals[self._sets.events] += self._weights[self._sets.events]
        return residuals


def _products(x: Array, weights: Array) -> Array:
    """XᵀWX"""
    total = np.zeros((x.shape[1], x.shape[1]))
    for start in range(0, len(x), _BLOCK):
        part = slice(start, start + _BLOCK)
        root = x[part] * np.sqrt(np.maximum(weights[part], 0))[:, None]
        total += root.T @ root
    return total
