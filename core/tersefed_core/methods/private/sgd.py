"""DP-SGD (Abadi and others, 2016), with one Poisson-sampled step a round.

With s the noisy sum of the sample's clipped gradients, and rms its root mean square:

    m ← β m + (1 − β) s / rms(s)        z ← z − γ m

Dividing by rms(s) makes γ the distance that a weight moves, whatever the rows, ε or the loss's
scale. Most of s is noise, so T steps wander γ√T, and the default γ holds that to a few times the
size that weights usually start at. The result is an average that favours the later points (Shamir
and Zhang, 2013).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.codecs.codec import Space
from tersefed_core.errors import InputError
from tersefed_core.layout import Layout
from tersefed_core.masking import spread
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Broadcast, Replica, Script
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.private.method import PrivateMethod, on_excess
from tersefed_core.privacy.accountant import Mechanism
from tersefed_core.privacy.clipped import ClippedSum
from tersefed_core.tasks.agreement import Findings, Problem
from tersefed_core.tasks.task import Batch

_STEPS, _WANDER, _MOMENTUM, _RECENCY = 800, 3.0, 0.9, 9
_COUNT = 1 / 16
"""Each row puts this into one more value, which counts the rows for 0.2% of its gradient."""
_PRECISION, _REACH, _FIRST_REACH = 1 / 2, 8, 2**10
"""Of the sum's window, in root mean squares of the last. Rounding adds at most 2% of variance."""


class DpSgdSettings(MethodSettings):
    step_size: Literal["auto"] | PositiveFloat = "auto"
    total_steps: PositiveInt | None = None
    """The steps that ε is spread over. The default is `stop.rounds`, or else 800."""
    sample_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """The chance that a row is in a step."""
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    """The largest norm of one row's gradient. Far below this range, norms would underflow in
    float32, and a row would escape its clipping."""


@dataclass
class _Saved:
    steps: int = 0
    momentum: Vector | None = None
    counts: float = 0.0
    counts_variance: float = 0.0


class DpSgd(PrivateMethod[DpSgdSettings]):
    Settings = DpSgdSettings
    averages: ClassVar[bool] = True
    """Buffers stay as they start."""

    @classmethod
    def plan_within(
        cls, settings: DpSgdSettings, problem: Problem, sample: int, rounds: int | None
    ) -> tuple[DpSgdSettings, int]:
        if not problem.own_batch:
            raise InputError("dp-sgd trains only a TorchTask. Remove method.name.")
        steps, step_size = settings.total_steps or rounds or _STEPS, settings.step_size
        if step_size == "auto":
            step_size = _WANDER * _usual_weight(problem.layout) / sqrt(steps)
        resolved = settings.model_copy(update={"total_steps": steps, "step_size": step_size})
        return resolved.with_codecs("auto", "rotate:2"), rounds or steps

    def __init__(self, settings: DpSgdSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        shapes = _trained(layout)
        self._trained = slice(sum(map(prod, shapes)))
        self._size = self._trained.stop + 1
        self._down = self.codec(settings.codec_down, Space(tuple(shapes), layout.dtype))

    def declare(self) -> Sequence[ClippedSum]:
        rate, steps = self.settings.sample_rate, self.settings.total_steps or _STEPS
        mechanism = Mechanism.sampled(*self.privacy.promise, rate, steps)
        return [ClippedSum(spread.rotated_size(self._size, "float64"), mechanism)]

    def lead(self, lead: Lead) -> Script[str | None]:
        saved, trained, steps = lead.state.typed(_Saved), self._trained, self.settings.total_steps
        assert steps
        size, reach = self.sums[0].deviation, _FIRST_REACH
        while saved.steps < steps:
            point = lead.state.point.copy()
            # What the codec leaves out of one move is a part of the next.
            behind = point[trained] - lead.replica["point"][trained]
            packets = [lead.encode(self._down, behind)] if behind.any() else []
            within = _PRECISION * size, reach * size
            noisy = yield from self.release(Broadcast(packets=packets), within)
            size, reach = max(norm(noisy.total) / sqrt(noisy.total.size), noisy.deviation), _REACH
            total = spread.rotate_back(noisy.total, self._size, "float64")

            gradient = total[:-1].astype(point.dtype)
            gradient *= (1 - _MOMENTUM) * sqrt(gradient.size) / (norm(gradient) or 1.0)
            if saved.momentum is not None:
                gradient += _MOMENTUM * saved.momentum
            saved.momentum, saved.steps = gradient, saved.steps + 1
            saved.counts += float(total[-1])
            saved.counts_variance += noisy.deviation**2
            point[trained] -= float(self.settings.step_size) * saved.momentum
            point, mean = self.layout.project(point), lead.progress.best_point
            lead.observe(
                point, best=mean + _RECENCY / (saved.steps + _RECENCY - 1) * (point - mean)
            )
        return f"The run took its {steps:,} private steps."

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        for packet in broadcast.packets:
            replica["point"] = point = replica["point"].copy()
            packet.add_to(point[self._trained])

    def clipped_sum(self, turn: Turn, batch: Batch | None) -> Array:
        batch = np.arange(turn.task.rows) if batch is None else batch
        total, rows = turn.task.clipped_sum(turn.replica["point"], batch, self.settings.clip)
        # The rotation keeps each row's norm, and lets one narrow window hold every value.
        return spread.rotate(np.append(sqrt(1 - _COUNT**2) * total, _COUNT * rows), "float64")

    def findings(self, state: State) -> Findings:
        saved = state.typed(_Saved)
        if not saved.steps:
            return Findings()
        unit = _COUNT * self.settings.sample_rate * saved.steps
        rows = max(saved.counts / unit, 0.0)
        sampling = rows * (1 / self.settings.sample_rate - 1) / saved.steps
        error = 2 * sqrt(saved.counts_variance / unit**2 + sampling)
        notes = [
            f"By a noisy count, the model learned from {rows:,.0f} rows, give or take "
            f"{error:,.0f}. A row whose gradient fails or is not finite is not among them.",
            "A private run uses none of the task's optimizer, scheduler, test data or metrics.",
            *on_excess(sqrt(saved.counts_variance / saved.steps) / self.sums[0].deviation),
        ]
        if rows < self.privacy.rows_for_a_network:
            notes.append("Those are few rows for this ε, so the model may be mostly noise.")
        return Findings(notes=notes)


def _trained(layout: Layout) -> list[tuple[int, ...]]:
    """The shapes of all but the statistics, which lie after them."""
    return [shape for name, shape in layout.shapes.items() if name not in layout.statistics]


def _usual_weight(layout: Layout) -> float:
    """1/√(inputs to a unit), over the whole network."""
    shapes = _trained(layout)
    units = sum(shape[0] for shape in shapes if len(shape) > 1)
    return sqrt(max(units, 1) / sum(map(prod, shapes)))
