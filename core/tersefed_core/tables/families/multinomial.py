"""Many classes: the loss log Σ_k exp(s_k) − s_y."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.families.family import Classes


class Multinomial(Classes):
    bound = 0.5

    def losses(self, scores: Array, targets: Array) -> tuple[Array, Array]:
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
        return gaps + np.log1p(own_odds - 1 + others), odds

    def variances(self, scores: Array) -> Array:
        chances, diagonal = self.chances(scores), np.arange(len(scores))
        products = -chances[:, None] * chances
        products[diagonal, diagonal] = 0
        # As the sum of the others, since 1 − p has no digits left where p is nearly 1.
        products[diagonal, diagonal] = -products.sum(axis=1)
        return np.asarray(products)

    def root(self, scores: Array, signs: Array) -> Array:
        chances = self.chances(scores)
        draws = signs * np.sqrt(chances)
        return np.asarray(draws - chances * draws.sum(axis=0))

    def chances(self, scores: Array) -> Array:
        odds = np.exp(scores - scores.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))
