"""The one loop of the local-step methods.

In each round the sampled sites take τ steps from the shared point x and send their changes Δ_m.
The coordinator gives their mean to an outer optimiser, and broadcasts its step:

    Δ = Σ p_m C(Δ_m + e_m) / Σ p_m,        x ← x + C(outer(Δ) + e).

Each e is what that end's earlier packets left out. Statistics skip both C and the outer optimiser.
A method is a choice of periods, of a correction to the gradients and of the outer optimiser.
"""

from collections.abc import Sequence
from copy import deepcopy
from math import ceil
from typing import Any

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.codecs.codec import Codec, Space
from tersefed_core.errors import DivergedError, InputError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import (
    Answer,
    Ask,
    Broadcast,
    Packet,
    Replica,
    Script,
    Total,
)
from tersefed_core.methods.local import feedback, inner
from tersefed_core.methods.local.settings import (
    ROUNDS,
    LocalSettings,
    S,
    automatic_period,
    calls_per_step,
    filled,
    fit_to_task,
    rounds_to_measure,
    step_rule,
)
from tersefed_core.methods.local.statistics import ChangedTensors
from tersefed_core.methods.local.watch import LossWatch
from tersefed_core.methods.method import Method
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Correction, Period

TRAIN, MEASURE = range(2)
_RETAKES = 10
"""Room in the default budget for rounds that faults cut short, and that are taken again."""


class LocalSteps(Method[S]):
    Settings = LocalSettings
    exact = False
    keeps_sums = False
    samples = True
    averages = True

    @classmethod
    def plan_within(
        cls, settings: S, problem: Problem, sample: int, rounds: int | None
    ) -> tuple[S, int]:
        settings = fit_to_task(settings, problem, sample)
        spare = rounds_to_measure(settings, rounds)
        settings = cls.schedule(settings, problem, sample, rounds and rounds - spare)
        assert settings.total_steps and settings.period
        needed = ceil(settings.total_steps / settings.period) + spare
        return cls.plan(settings, problem, sample), rounds or needed + _RETAKES

    @classmethod
    def schedule(cls, settings: S, problem: Problem, sample: int, rounds: int | None) -> S:
        """Resolves τ and T, so that training fills `rounds` where the job leaves either open."""
        rounds = rounds or ROUNDS
        if settings.total_steps:
            return filled(settings, period=ceil(settings.total_steps / rounds))
        period = settings.period or automatic_period(settings, problem, sample, rounds)
        return filled(settings, period=period, total_steps=period * rounds)

    def __init__(self, settings: S, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.trained = trained_space(layout)
        self._named = {spec: self.codec(spec, self.trained) for spec in settings.codecs()}
        self.spaces = [self.trained]
        """Of the vectors in an answer."""
        self._exactly: Codec | None = None
        if layout.size > self.trained.size:
            self._exactly = ChangedTensors(layout)
            self.codecs.append(self._exactly)
            self.spaces.append(self._exactly.space)
        self._own_curvature: inner.Curvature | None = None
        self._shared_curvature: list[float] = []
        self._foreseen: tuple[Packet, Vector] | None = None
        """The coordinator's next broadcast and the point that it leads to, decoded only once."""

    # What a method may change.

    def next_period(self, state: State) -> int:
        assert self.settings.period
        return self.settings.period

    def correction(self, turn: Turn) -> Correction | None:
        return None

    def direction(self, change: Vector, state: State) -> Vector:
        """The outer optimiser: from the mean change, which it may write to, to its own step."""
        momentum = self.settings.momentum
        if momentum:  # Nesterov's
            velocity = state.vectors["velocity"] = (
                momentum * state.vectors.get("velocity", 0.0) + change
            )
            change += momentum * velocity
        return change

    # The coordinator's half.

    def lead(self, lead: Lead) -> Script[str]:
        state, numbers, budget = lead.state, lead.state.numbers, self.settings.total_steps
        assert budget
        # Other members may mean another T. The run keeps its place as a share of the whole.
        numbers["steps"] = round(numbers.get("steps", 0) * budget / numbers.get("budget", budget))
        numbers["budget"] = budget
        if rounds_to_measure(self.settings, lead.rounds) and not self._shared_curvature:
            told = (yield Ask(Broadcast(MEASURE), scalars=2, calls=0)).scalars
            self._shared_curvature = [told[:, 0].max(), told[:, 1].min()]
            inner.require_step(self.settings, inner.Curvature(*self._shared_curvature))
        has_loss = lead.problem.has_loss or bool(lead.problem.own_batch)
        calls, packets = calls_per_step(self.settings, lead.problem), list[Packet]()
        watch = LossWatch(lead)
        try:
            while (start := int(numbers["steps"])) < budget:
                steps = min(self.next_period(state), budget - start)
                broadcast = Broadcast(TRAIN, packets, [start, steps, *self._shared_curvature])
                total = yield Ask(broadcast, self.spaces, 1, sampled=True, calls=steps * calls)
                loss = total.sum(0) / total.shares.sum()
                watch.see(loss)
                packets = self.update(lead, total)
                total.vectors.clear()  # frees them during the next round
                numbers.update(steps=start + steps, periods=numbers.get("periods", 0) + 1)
                assert self._foreseen
                lead.observe(self._foreseen[1], loss=loss if has_loss else None)
            watch.approve_end()
        except DivergedError:
            watch.step_back()
            raise
        yield Ask(Broadcast(TRAIN, packets))
        return f"The sites took all {budget:,} local steps."

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        """The packets that move every replica on."""
        settings, state, share = self.settings, lead.state, float(total.shares.sum())
        change = total.vectors[0]
        if share != 1:
            change /= share
        feedback.unwind(state.vectors, change)
        step, size = self.direction(change, state), settings.outer_step
        if settings.anneal:
            size *= min((1 - state.numbers["steps"] / state.numbers["budget"]) / settings.anneal, 1)
        if size != 1:
            step *= size
        packet, sent = feedback.send_down(lead, self.down, step, state.vectors)
        packets = [packet]
        if self._exactly:
            packets.append(lead.encode(self._exactly, total.vectors[1] / share))
        self._foreseen = packet, self._moved(state.point, sent, packets)
        return packets

    # Both halves.

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        packets = broadcast.packets
        if self._foreseen and packets and packets[0] is self._foreseen[0]:
            replica["point"], self._foreseen = self._foreseen[1], None
        elif packets:
            replica["point"] = self._moved(replica["point"], packets[0].decode(), packets)

    def _moved(self, point: Vector, step: Vector, packets: Sequence[Packet]) -> Vector:
        """`step` is the first packet decoded, and is used up."""
        size = self.trained.size
        step += point[:size]
        if self._exactly:
            step = np.concatenate([step, point[size:]])
            packets[1].add_to(step[size:])
        return self.layout.project(step)

    # A site's half.

    def answer(self, turn: Turn) -> Answer:
        if turn.action == MEASURE:
            own = self._curvature(turn)
            return Answer(scalars=[own.lipschitz, own.monotonicity])
        return self.train(turn, self.correction(turn))

    def train(self, turn: Turn, correction: Correction | None) -> Answer:
        settings, task = self.settings, turn.task
        moved = feedback.resume(self.layout, turn.replica["point"], turn.memory)
        start, steps, *shared = turn.scalars
        given = None if isinstance(settings.step_size, str) else settings.step_size
        period = Period(int(steps), int(start), turn.seed("train"), given, correction=correction)
        period.total = settings.total_steps
        if step_rule(settings) == "own":
            memory: dict[str, Any] = turn.memory
            if kept := memory.get("optimizer"):
                period.memory = deepcopy(kept)
            loss = task.train_in_place(moved, period)
            if settings.keep_optimizer:
                memory["optimizer"] = period.memory
        else:
            curvature = None if given else self._curvature(turn)
            if curvature and shared:  # a site that missed the measuring may be steeper
                curvature = curvature.covering(inner.Curvature(*shared))
            sizes = inner.step_sizes(settings, period, curvature)
            loss = inner.descend(settings, task, moved, period, sizes)
        if correction and not period.corrected:
            raise InputError(
                f"{settings.name} changes every gradient, so the task's train method must pass "
                "each through period.correct(name, value, gradient)."
            )
        change, size = np.subtract(moved, turn.replica["point"], out=moved), self.trained.size
        packets = [feedback.send_up(turn, self.up(turn.name), change[:size], turn.memory)]
        if self._exactly:
            packets.append(turn.encode(self._exactly, change[size:]))
        return Answer(packets, [loss])

    def _curvature(self, turn: Turn) -> inner.Curvature:
        if self._own_curvature is None:
            self._own_curvature = inner.measure(self.settings, turn.task, turn.replica["point"])
        return self._own_curvature


def trained_space(layout: Layout) -> Space:
    """The start of the point: all but the statistics."""
    shapes = (shape for name, shape in layout.shapes.items() if name not in layout.statistics)
    return Space(tuple(shape for shape in shapes if 0 not in shape), layout.dtype)
