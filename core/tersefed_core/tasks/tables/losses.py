"""The three losses, as functions of the scores. Scores have one row for each output."""

from abc import ABC, abstractmethod

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tasks.tables.schema import Schema


class Loss(ABC):
    bound: float
    """On the second derivative in the scores."""

    @abstractmethod
    def total(self, scores: Array, targets: Array) -> tuple[float, Array]:
        """The sum over the rows, and its gradient in the scores. It may write over `scores`."""

    @abstractmethod
    def mean(self, scores: Array) -> Array:
        """What the scores predict: a value, or each output's probability."""

    @abstractmethod
    def root(self, scores: Array, signs: Array) -> Array:
        """For each row an r whose rrᵀ, over random `signs`, has the row's Hessian as its mean."""


class Squared(Loss):
    """½(s − y)²."""

    bound = 1.0

    def total(self, scores: Array, targets: Array) -> tuple[float, Array]:
        scores -= targets
        return float(np.square(scores).sum()) / 2, scores

    def mean(self, scores: Array) -> Array:
        return scores

    def root(self, scores: Array, signs: Array) -> Array:
        return signs


class Logistic(Loss):
    """log(1 + exp(u)), where u is s for a negative row and −s for a positive one."""

    bound = 0.25

    def total(self, scores: Array, targets: Array) -> tuple[float, Array]:
        signs = 1.0 - 2.0 * targets
        scores *= signs
        odds = np.exp(-np.abs(scores))
        total = np.log1p(odds).sum() + np.maximum(scores, 0).sum()
        slopes = np.maximum(odds, scores > 0)
        slopes /= 1 + odds
        slopes *= signs
        return float(total), slopes

    def mean(self, scores: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -scores)))

    def root(self, scores: Array, signs: Array) -> Array:
        half = np.exp(-np.abs(scores) / 2)
        return np.asarray(signs * half / (1 + half**2))


class Softmax(Loss):
    """log Σ_k exp(s_k) − s_y."""

    bound = 0.5

    def total(self, scores: Array, targets: Array) -> tuple[float, Array]:
        own = targets, np.arange(len(targets))
        scores -= scores.max(axis=0)
        gaps = -scores[own]
        odds = np.exp(scores, out=scores)
        # Summing the other labels apart keeps the digits of a loss that is nearly zero.
        own_odds = odds[own]
        odds[own] = 0
        others = odds.sum(axis=0)
        odds[own] = -others
        odds *= 1 / (own_odds + others)
        return float((gaps + np.log1p(own_odds - 1 + others)).sum()), odds

    def mean(self, scores: Array) -> Array:
        odds = np.exp(scores - scores.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))

    def root(self, scores: Array, signs: Array) -> Array:
        chances = self.mean(scores)
        draws = signs * np.sqrt(chances)
        return np.asarray(draws - chances * draws.sum(axis=0))


def loss_of(schema: Schema) -> Loss:
    if not schema.labels:
        return Squared()
    return Logistic() if len(schema.labels) == 2 else Softmax()
