"""What a kind of model has to say about its scores. Scores have one row for each output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.schema.schema import Schema
from tersefed_core.tasks.agreement import Metrics


class Family(ABC):
    labelled: ClassVar[bool] = False
    """Whether its target holds labels. Otherwise it holds numbers, which are standardised."""
    bound: ClassVar[float]
    """On the loss's second derivative in the scores."""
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

    @abstractmethod
    def loss(self, scores: Array, targets: Array) -> tuple[float, Array]:
        """Half the deviance of the rows, and its gradient. It may write over `scores`."""

    @abstractmethod
    def variances(self, scores: Array) -> Array:
        """The loss's second derivatives, by two outputs and then by row."""

    @abstractmethod
    def root(self, scores: Array, signs: Array) -> Array:
        """For each row an r whose rrᵀ, over random `signs`, has the row's Hessian as its mean."""

    @abstractmethod
    def predictions(self, scores: Array) -> dict[str, Array]:
        """The inverse link, as the columns that `predict` gives."""

    @abstractmethod
    def tally(self, scores: Array, targets: Array) -> Mapping[str, float]:
        """At a site: its `tallies`."""

    @abstractmethod
    def metrics(self, sums: Mapping[str, float]) -> tuple[Metrics, Metrics]:
        """The model's, and those of always predicting what the training rows have in the mean."""


class Classes(Family, ABC):
    """What the families of labels share."""

    labelled = True
    ratio = "odds_ratio"
    tallies: ClassVar[tuple[str, ...]] = ("right", "baseline_loss", "baseline_right")

    @abstractmethod
    def chances(self, scores: Array) -> Array:
        """One row for each label."""

    def predictions(self, scores: Array) -> dict[str, Array]:
        labels, chances = self.schema.labels, self.chances(scores)
        columns = {f"p_{label}": own for label, own in zip(labels, chances, strict=True)}
        return {"prediction": np.array(labels, object)[chances.argmax(axis=0)]} | columns

    def tally(self, scores: Array, targets: Array) -> Mapping[str, float]:
        chosen = scores.argmax(axis=0) if len(scores) > 1 else scores[0] > 0
        return {
            "right": int((chosen == targets).sum()),
            "baseline_loss": -float(np.log(self.schema.prior)[targets].sum()),
            "baseline_right": int((targets == np.argmax(self.schema.prior)).sum()),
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
