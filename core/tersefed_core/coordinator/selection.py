"""Keeps the model that is best by one of the task's metrics, and says when to stop early."""

from dataclasses import dataclass
from math import isfinite

from tersefed_core.arrays import Vector
from tersefed_core.errors import InputError, suggest
from tersefed_core.job import Stop
from tersefed_core.tasks.metrics import Metrics


@dataclass
class Chosen:
    """The best model that has been measured. It is saved with the method's state."""

    chosen_point: Vector | None = None
    chosen_value: float = 0.0
    chosen_round: int = 0

    def see(self, stop: Stop, point: Vector, round: int, metrics: Metrics) -> bool:
        """Returns whether this model is the best so far. Of two that tie, the earlier is."""
        assert stop.metric
        if stop.metric not in metrics:
            hint = suggest(stop.metric, metrics) if metrics else "Give the task a `metrics` method."
            raise InputError(
                f"stop.{stop.metric_key} is '{stop.metric}', which the task does not give. {hint}"
            )
        value, sign = metrics[stop.metric], 1 if stop.maximise else -1
        better = self.chosen_point is None or sign * value > sign * self.chosen_value
        if better := better and isfinite(value):
            self.chosen_point, self.chosen_value, self.chosen_round = point, value, round
        return better

    def is_overdue(self, stop: Stop, round: int) -> bool:
        waited = 0 if self.chosen_point is None else round - self.chosen_round
        return stop.patience is not None and waited >= stop.patience

    def note(self, stop: Stop) -> str:
        return (
            f"The result holds the model after round {self.chosen_round}, whose {stop.metric} of "
            f"{self.chosen_value:.4g} was the best. Because the model was picked by that figure, "
            "expect it to do a little worse on new data."
        )
