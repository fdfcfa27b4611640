"""What a kind of model has to say about its scores. Scores have one row for each output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.schema.schema import Schema
from tersefed_core.tasks.metrics import Metrics


class Family(ABC):
    labelled: ClassVar[bool] = False
    """Whether its target holds labels, and not numbers."""
    standardised: ClassVar[bool] = False
    """Whether its target is centred and scaled, and so its scores are."""
    intercept: ClassVar[bool] = True
    """If not, the model's intercepts stay 0, and are not listed."""
    bound: ClassVar[float | None] = None
    """On the loss's second derivative in the scores, if there is one."""
    quadratic: ClassVar[bool] = False
    """Whether that derivative is constant. The errors' variance is then estimated too."""
    peaks_at_zero: ClassVar[bool] = False
    """Whether that derivative is greatest where the scores are 0."""
    ratio: ClassVar[str | None] = None
    """What exp(coefficient) is called."""
    tallies: ClassVar[tuple[str, ...]]
    """The sums over rows that its metrics are made of, beside `rows` and `loss`."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @classmethod
    def check_targets(cls, targets: Array, name: str) -> None:
        """At a site: refuses numbers that the family cannot have."""
        return

    def first_intercept(self) -> float:
        """Where a solver starts."""
        return 0.0

    def shift(self, offsets: Array) -> Array:
        """Offsets in the data's own units, as what they add to the scores."""
        return offsets / self.schema.target.scale if self.standardised else offsets

    def scores(self, rows: Rows, weights: Array, intercepts: Array) -> Array:
        """The linear predictor, XW + b + offset, with one of the `intercepts` for each output."""
        scores = rows.scores(weights)
        scores += intercepts[:, None]
        if "offset" in rows.roles:
            scores += self.shift(rows.roles["offset"])
        return scores

    def loss(
        self, scores: Array, targets: Array, prior_weights: Array | None = None
    ) -> tuple[float, Array]:
        """Half the deviance of the rows, and its gradient. It may write over `scores`."""
        losses, slopes = self.losses(scores, targets)
        if prior_weights is None:
            return float(losses.sum()), slopes
        return float(losses @ prior_weights), slopes * prior_weights

    def tally(
        self, scores: Array, targets: Array, prior_weights: Array | None = None
    ) -> dict[str, float]:
        """At a site: its `tallies`."""
        return {
            name: float(own.sum() if prior_weights is None else own @ prior_weights)
            for name, own in self.summands(scores, targets).items()
        }

    def has_likelihood(self, targets: Array) -> bool:
        return True

    def constant(self, targets: Array, prior_weights: Array) -> float:
        """At a site: the rows' part of the log-likelihood that no coefficient changes."""
        return 0.0

    def log_likelihood(self, loss: float, constant: float, rows: int) -> float:
        return constant - loss

    @abstractmethod
    def null_sums(self, offsets: Array, targets: Array, prior_weights: Array) -> Array:
        """At a site: what `null_fit` needs. Three numbers, or one for each class."""

    @abstractmethod
    def null_fit(self, sums: Array) -> tuple[float, float]:
        """An intercept from which Newton's steps are safe, and the loss of the best one alone."""

    @abstractmethod
    def losses(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """`loss` row by row, before any prior weights."""

    @abstractmethod
    def variances(self, scores: Array) -> Array:
        """The second derivatives of `losses`, by two outputs and then by row. See `Rows.weigh`."""

    @abstractmethod
    def root(self, scores: Array, signs: Array) -> Array:
        """For each row an r whose rrᵀ, over random `signs`, has the row's Hessian as its mean."""

    @abstractmethod
    def predictions(self, scores: Array) -> dict[str, Array]:
        """The inverse link, as the columns that `predict` gives."""

    @abstractmethod
    def summands(self, scores: Array, targets: Array) -> dict[str, Array]:
        """What each row adds to the `tallies`."""

    @abstractmethod
    def metrics(self, sums: Mapping[str, float]) -> tuple[Metrics, Metrics]:
        """The model's, and those of always predicting what the training rows have in the mean.

        Among the `sums`, `rows` is the total of any prior weights.
        """


class Classes(Family, ABC):
    """What the families of labels share."""

    labelled = True
    ratio = "odds_ratio"
    tallies: ClassVar[tuple[str, ...]] = ("right", "baseline_loss", "baseline_right")

    @abstractmethod
    def chances(self, scores: Array) -> Array:
        """One row for each label."""

    def null_sums(self, offsets: Array, targets: Array, prior_weights: Array) -> Array:
        return np.bincount(targets, prior_weights, len(self.schema.labels))

    def null_fit(self, sums: Array) -> tuple[float, float]:
        """The curvature peaks at 0, so steps from there never overshoot. It ignores any offset."""
        totals = sums[sums > 0]
        return 0.0, -float(totals @ np.log(totals / totals.sum()))

    def predictions(self, scores: Array) -> dict[str, Array]:
        labels, chances = self.schema.labels, self.chances(scores)
        columns = {f"p_{label}": own for label, own in zip(labels, chances, strict=True)}
        return {"prediction": np.array(labels, object)[chances.argmax(axis=0)]} | columns

    def summands(self, scores: Array, targets: Array) -> dict[str, Array]:
        chosen = scores.argmax(axis=0) if len(scores) > 1 else scores[0] > 0
        return {
            "right": chosen == targets,
            "baseline_loss": -np.log(self.schema.prior)[targets],
            "baseline_right": targets == np.argmax(self.schema.prior),
        }

    def metrics(self, sums: Mapping[str, float]) -> tuple[Metrics, Metrics]:
        model, baseline = (
            {
                "log_loss": sums[f"{who}loss"] / sums["rows"],
                "accuracy": sums[f"{who}right"] / sums["rows"],
            }
            for who in ("", "baseline_")
        )
        return model, baseline
