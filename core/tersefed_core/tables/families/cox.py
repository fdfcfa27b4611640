"""Proportional hazards. Given the baseline hazard, the events are Poisson counts."""

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.families.poisson import Poisson


class Cox(Poisson):
    """For the model's coefficients and predictions. The partial likelihood is in survival/."""

    intercept = False
    ratio = "hazard_ratio"

    def first_intercept(self) -> float:
        return 0.0

    def predictions(self, scores: Array) -> dict[str, Array]:
        """Against a row with the mean of each number, and the reference of each category."""
        with np.errstate(over="ignore"):
            return {"linear_predictor": scores[0], "relative_risk": np.exp(scores[0])}
