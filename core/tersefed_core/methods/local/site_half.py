"""A site's half of the local-step methods: the fields that it tells, its replica and its period.

Before it trains, a site measures the loss at the shared point, so the run is judged by that model.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Coded, Extreme, Forecast, Rounded, Sum
from tersefed_core.aggregation.robust import Trimmed, TrimmedNumber
from tersefed_core.arrays import Array, Vector
from tersefed_core.codecs.codec import Space
from tersefed_core.codecs.grid import Grid
from tersefed_core.codecs.shared import Shared
from tersefed_core.errors import InputError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import STEPS, Answer, Broadcast, Packet, Replica
from tersefed_core.methods.local import feedback, inner, stragglers
from tersefed_core.methods.local.actions import Action
from tersefed_core.methods.local.settings import S, step_rule
from tersefed_core.methods.local.statistics import ChangedTensors, SummedStatistics
from tersefed_core.methods.method import Method
from tersefed_core.tasks.task import Correction, Period

_MARGIN = 1.3
"""A round's change is seldom more than this many times the last. More would waste its few bits."""


class SiteHalf(Method[S]):
    """`LocalSteps` adds the coordinator's half."""

    def __init__(self, settings: S, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.trained = trained_space(layout)
        self._named = {spec: self.codec(spec, self.trained) for spec in settings.codecs()}
        self.told: dict[str, Coded | Rounded | Sum] = {}
        """What a site tells of a period. A method adds its own with `tell`."""
        self.told[STEPS] = Sum()
        self.tell(loss=Sum(), training_loss=Sum())
        self._exactly: ChangedTensors | None = None
        self._summed: SummedStatistics | None = None
        if layout.size > self.trained.size:
            self._exactly = ChangedTensors(layout)
            self.codecs.append(self._exactly)
            self.tell(statistics=Coded(self._exactly.space))
        self.tell(change=Coded(self.trained))
        self.grid = Grid(self.trained)
        self.codecs.append(self.grid)
        self._forecasts: dict[str, Forecast] = {}

    def mask(self) -> None:
        super().mask()
        if self._exactly:
            self._summed = SummedStatistics(self._exactly)
            del self.told["statistics"]
            self.tell(**self._summed.fields)
        spec, *others = self.settings.codecs_up()
        if not others and isinstance(codec := self._named.get(spec), Shared):
            self.tell(change=Rounded(self.trained))
            self._forecasts["change"] = Forecast(margin=_MARGIN, bits=codec.bits)

    @property
    def sums_packets(self) -> bool:
        return Coded(self.trained) in self.told.values() and super().sums_packets

    def tell(self, **fields: Coded | Rounded | Sum) -> None:
        self.told |= fields
        if trim := self.settings.trim:
            self.told |= {
                name: Trimmed(own.space, trim)
                if isinstance(own, Coded)
                else TrimmedNumber(trim=trim)
                for name, own in fields.items()
            }
        # The steepest site sets the step.
        self.fields = {**self.told, "lipschitz": Extreme(), "monotonicity": Extreme(least=True)}

    def on_grid(self, spacings: Array, vector: Vector) -> Packet:
        return Packet(self.grid, self.grid.encode_on(spacings, vector), seed=0)

    def announcing(self, spacings: Array) -> Packet:
        return Packet(self.grid, self.grid.announce(spacings), seed=0)

    # What a method may change.

    def correction(self, turn: Turn) -> Correction | None:
        return None

    def shared_loss(self, turn: Turn) -> float | None:
        return inner.estimate_loss(self.settings, turn.task, turn.replica["point"])

    def send_up(self, turn: Turn, owed: Vector) -> dict[str, Any]:
        """The fields that carry a site's change."""
        if self._forecasts:
            return {"change": owed}
        return {"change": feedback.send_up(turn, self.up(turn.name), owed, turn.memory)}

    # The replica, which the coordinator keeps too.

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        packets, start = broadcast.packets, replica.get("origin", replica["point"])
        if broadcast.action == Action.RESTORE:
            replica["point"] = packets[0].decode()
        elif broadcast.action == Action.ADOPT:
            replica["point"] = replica.pop("rival")
        elif broadcast.action == Action.COMPARE and packets:
            replica["rival"] = self._moved(start, packets[0].decode(), packets)
        elif packets:
            replica["point"] = self._moved(start, packets[0].decode(), packets)

    def _moved(self, point: Vector, step: Vector, packets: Sequence[Packet]) -> Vector:
        """`step` is the first packet decoded, and is used up."""
        size = self.trained.size
        step += point[:size]
        if self._exactly:
            step = np.concatenate([step, point[size:]])
            packets[1].add_to(step[size:])
        return self.layout.project(step)

    # Answering.

    def answer(self, turn: Turn) -> Answer:
        if turn.action == Action.MEASURE:
            own = self._curvature(turn)
            return Answer(lipschitz=own.lipschitz, monotonicity=own.monotonicity)
        if turn.action == Action.INSPECT:
            return Answer(loss=inner.inspect(turn.task, turn.replica["point"]))
        if turn.action == Action.COMPARE:
            point = turn.replica.get("rival", turn.replica["point"])
            return Answer(loss=inner.estimate_loss(self.settings, turn.task, point, True) or 0.0)
        if turn.action == Action.EVALUATE:
            return Answer(loss=self.shared_loss(turn) or 0.0)
        return self.train(turn, self.correction(turn))

    def train(self, turn: Turn, correction: Correction | None) -> Answer:
        start, *_ = turn.scalars
        if not start:  # the run may have begun again, on other data
            turn.memory.clear()
        shared = self.shared_loss(turn)
        resume = partial(feedback.resume, self.layout, turn.replica["point"], turn.memory)
        moved = resume()
        period = self._period_of(turn, correction)
        carry = stragglers.Carry(turn.memory, period, moved[: self.trained.size])
        trained = self._take_steps(turn, moved, period)
        carry.make_whole(resume, partial(self._loss_at, turn, moved))
        losses = [loss for loss in (shared, trained) if loss is not None] or [0.0]
        change, size = np.subtract(moved, turn.replica["point"], out=moved), self.trained.size
        vectors = self.send_up(turn, change[:size])
        if self._summed:
            vectors |= self._summed.packets(change[size:])
        elif self._exactly:
            vectors["statistics"] = turn.encode(self._exactly, change[size:])
        taken = period.steps if period.taken is None else period.taken
        told = {"loss": losses[0], "training_loss": losses[-1], STEPS: taken / turn.share}
        return Answer((), (), **told, **vectors)

    def _period_of(self, turn: Turn, correction: Correction | None) -> Period:
        settings, (start, steps, before, *_) = self.settings, turn.scalars
        assert settings.period and settings.total_steps
        in_a_pass, scale = turn.task.steps_in_a_pass(settings.batch), 1.0
        if settings.passes:
            scale = max(round(settings.passes * in_a_pass), 1) / settings.period
        steps = max(round(scale * steps), 1)
        return Period(
            steps,
            round(scale * start),
            turn.seed("train"),
            None if isinstance(settings.step_size, str) else settings.step_size,
            correction=correction,
            total=round(scale * settings.total_steps),
            round=int(before) + 1,
            rounds=ceil(settings.total_steps / settings.period),
            passes=steps / in_a_pass,
            hurried=turn.hurried,
        )

    def _loss_at(self, turn: Turn, point: Vector, trained: Vector) -> float | None:
        """With these trained values, and the statistics of `point`."""
        point = self.layout.project(np.concatenate([trained, point[len(trained) :]]))
        return inner.estimate_loss(self.settings, turn.task, point)

    def _take_steps(self, turn: Turn, point: Vector, period: Period) -> float | None:
        """Moves `point` in place. Returns the mean loss on the way."""
        settings, task, shared = self.settings, turn.task, turn.scalars[3:]
        loss: float | None
        if step_rule(settings) == "own":
            memory: dict[str, Any] = turn.memory
            if kept := memory.get("optimizer"):
                period.memory = deepcopy(kept)
            loss = task.train_in_place(point, period)
            if settings.keep_optimizer:
                memory["optimizer"] = period.memory
        else:
            curvature = None if period.step_size else self._curvature(turn)
            if curvature and shared:  # a site that missed the measuring may be steeper
                curvature = curvature.covering(inner.Curvature(*shared))
            sizes = inner.step_sizes(settings, period, curvature)
            loss = inner.descend(settings, task, point, period, sizes)
        if period.correction and not period.corrected:
            raise InputError(
                f"{settings.name} changes every gradient, so the task's train method must pass "
                "each through period.correct(name, value, gradient). If it cannot, as with a "
                "library's trainer or a Flower client, use another method."
            )
        return loss

    def _curvature(self, turn: Turn) -> inner.Curvature:
        if "curvature" not in turn.memory:
            own = inner.measure(self.settings, turn.task, turn.replica["point"])
            turn.memory["curvature"] = np.array([own.lipschitz, own.monotonicity])
        return inner.Curvature(*turn.memory["curvature"].tolist())


def trained_space(layout: Layout) -> Space:
    """The start of the point: all but the statistics."""
    shapes = (shape for name, shape in layout.shapes.items() if name not in layout.statistics)
    return Space(tuple(shape for shape in shapes if 0 not in shape), layout.dtype)
