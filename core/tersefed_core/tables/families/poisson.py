"""Counts: with the mean μ = exp(s), the loss μ − y + y log(y/μ)."""

from collections.abc import Mapping
from math import lgamma, log, sqrt

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.families.family import Family
from tersefed_core.tasks.metrics import Metrics

_HIGHEST = 50.0
"""Above this score the loss goes on as a straight line, so that no wild step overflows."""


class Poisson(Family):
    ratio = "rate_ratio"
    tallies = ("squared_errors", "baseline_loss", "baseline_squared_errors")

    @classmethod
    def check_targets(cls, targets: Array, name: str) -> None:
        if (targets < 0).any():
            raise InputError(
                f"The target '{name}' has negative values, and a Poisson model is for counts. If "
                'they are codes, list them in task.missing. Otherwise use kind = "linear".'
            )

    def first_intercept(self) -> float:
        return log(self.schema.target.mean) if self.schema.target.mean > 0 else 0.0

    def losses(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        means = _means(scores)
        slopes = means - targets
        gaps = _logs(targets) - scores[0]
        return slopes[0] + targets * gaps + means[0] * np.maximum(scores[0] - _HIGHEST, 0), slopes

    def has_likelihood(self, targets: Array) -> bool:
        """As in R, a count may miss a whole number by rounding."""
        return bool((abs(targets - np.rint(targets)) <= 1e-7 * np.maximum(targets, 1)).all())

    def constant(self, targets: Array, prior_weights: Array) -> float:
        counts, places = np.unique(targets, return_inverse=True)
        terms = counts * _logs(counts) - counts - [lgamma(count + 1) for count in counts.tolist()]
        return float(terms[places] @ prior_weights)

    def null_sums(self, offsets: Array, targets: Array, prior_weights: Array) -> Array:
        parts = [targets, _means(offsets), targets * (_logs(targets) - offsets)]
        return np.array([own @ prior_weights for own in parts])

    def null_fit(self, sums: Array) -> tuple[float, float]:
        events, exposure, rest = sums.tolist()
        intercept = log(events / exposure) if min(events, exposure) > 0 else 0.0
        return intercept, rest - events * intercept

    def variances(self, scores: Array) -> Array:
        return _means(scores)[None]

    def root(self, scores: Array, signs: Array) -> Array:
        return np.asarray(signs * np.sqrt(_means(scores)))

    def predictions(self, scores: Array) -> dict[str, Array]:
        with np.errstate(over="ignore"):
            return {"prediction": np.exp(scores[0])}

    def summands(self, scores: Array, targets: Array) -> dict[str, Array]:
        constant = np.full_like(scores, self.first_intercept())
        losses, errors = self.losses(constant, targets)
        return {
            "squared_errors": (_means(scores[0]) - targets) ** 2,
            "baseline_loss": losses,
            "baseline_squared_errors": errors[0] ** 2,
        }

    def metrics(self, sums: Mapping[str, float]) -> tuple[Metrics, Metrics]:
        model, baseline = (
            {
                "mean_deviance": 2 * sums[f"{who}loss"] / sums["rows"],
                "rmse": sqrt(max(sums[f"{who}squared_errors"], 0) / sums["rows"]),
            }
            for who in ("", "baseline_")
        )
        return model, baseline


def _logs(counts: Array) -> Array:
    """Finite for a count of 0, which multiplies it."""
    return np.asarray(np.log(np.maximum(counts, 1e-300)))


def _means(scores: Array) -> Array:
    return np.asarray(np.exp(np.minimum(scores, _HIGHEST)))
