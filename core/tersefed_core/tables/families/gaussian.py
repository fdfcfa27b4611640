"""Least squares: the loss ½(s − y)²."""

from collections.abc import Mapping
from math import e, log, nan, pi, sqrt

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.families.family import Family
from tersefed_core.tasks.metrics import Metrics


class Gaussian(Family):
    standardised = True
    bound = 1.0
    quadratic = True
    tallies = ("sum", "squares")

    def losses(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        scores -= targets
        return np.square(scores[0]) / 2, scores

    def constant(self, targets: Array, prior_weights: Array) -> float:
        return float(np.log(prior_weights).sum()) / 2

    def log_likelihood(self, loss: float, constant: float, rows: int) -> float:
        """At the variance that makes it greatest."""
        if loss <= 0 or not (scale := self.schema.target.scale):
            return nan
        return constant - rows * (log(2 * pi * e * 2 * loss / rows) / 2 + log(scale))

    def null_sums(self, offsets: Array, targets: Array, prior_weights: Array) -> Array:
        gaps = targets - offsets
        return np.array([prior_weights.sum(), prior_weights @ gaps, prior_weights @ gaps**2])

    def null_fit(self, sums: Array) -> tuple[float, float]:
        weight, total, squares = sums.tolist()
        return total / weight, max(squares - total**2 / weight, 0) / 2

    def variances(self, scores: Array) -> Array:
        return np.ones((1, *scores.shape))

    def root(self, scores: Array, signs: Array) -> Array:
        return signs

    def predictions(self, scores: Array) -> dict[str, Array]:
        return {"prediction": scores[0] * self.schema.target.scale + self.schema.target.origin}

    def summands(self, scores: Array, targets: Array) -> dict[str, Array]:
        target = self.schema.target
        gaps = targets - (target.mean - target.origin) / target.scale
        return {"sum": gaps, "squares": gaps**2}

    def metrics(self, sums: Mapping[str, float]) -> tuple[Metrics, Metrics]:
        spread = sums["squares"] - sums["sum"] ** 2 / sums["rows"]
        varies = spread > 1e-12 * sums["squares"] > 0
        model, baseline = (
            {"rmse": self.schema.target.scale * sqrt(max(errors, 0) / sums["rows"])}
            | ({"r2": 1 - errors / spread} if varies else {})
            for errors in (2 * sums["loss"], sums["squares"])
        )
        return model, baseline
