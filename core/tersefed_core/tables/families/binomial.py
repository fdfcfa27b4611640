"""Two classes: the loss log(1 + exp(u)), with u = s for a negative row and −s for a positive."""

from collections.abc import Mapping

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.families.family import Classes
from tersefed_core.tasks.metrics import Metrics


class Binomial(Classes):
    bound = 0.25
    peaks_at_zero = True
    tallies = (*Classes.tallies, "positives", "found")

    def losses(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        signs = 1.0 - 2.0 * targets
        scores *= signs
        odds = np.exp(-np.abs(scores))
        losses = np.log1p(odds[0])
        losses += np.maximum(scores[0], 0)
        slopes = np.maximum(odds, scores > 0)
        slopes /= 1 + odds
        slopes *= signs
        return losses, slopes

    def variances(self, scores: Array) -> Array:
        odds = np.exp(-np.abs(scores[None]))
        return np.asarray(odds / (1 + odds) ** 2)

    def root(self, scores: Array, signs: Array) -> Array:
        half = np.exp(-np.abs(scores) / 2)
        return np.asarray(signs * half / (1 + half**2))

    def chances(self, scores: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, np.vstack([scores, -scores]))))

    def summands(self, scores: Array, targets: Array) -> dict[str, Array]:
        recall = {"positives": targets == 1, "found": (targets == 1) & (scores[0] > 0)}
        return super().summands(scores, targets) | recall

    def metrics(self, sums: Mapping[str, float]) -> tuple[Metrics, Metrics]:
        model, baseline = super().metrics(sums)
        if sums["positives"]:
            model["recall"] = sums["found"] / sums["positives"]
            baseline["recall"] = float(np.argmax(self.schema.prior))
        return model, baseline
