"""The one loop of the local-step methods.

In each round the sampled sites take τ steps from the shared point x and send their changes Δ_m.
The coordinator gives their mean to an outer optimiser, and broadcasts its step:

    Δ = Σ p_m C(Δ_m + e_m) / Σ p_m,        x ← x + C(outer(Δ) + e).

Each e is what that end's earlier packets left out. Statistics skip both C and the outer optimiser.
Before it trains, a site measures the loss at x, so the run is judged by the shared model.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, ClassVar

import numpy as np

from tersefed_core.aggregation.fields import Coded, Extreme, Forecast, Rounded, Sum
from tersefed_core.aggregation.robust import Trimmed, TrimmedNumber
from tersefed_core.arrays import Vector
from tersefed_core.codecs.codec import Space
from tersefed_core.codecs.grid import Grid
from tersefed_core.codecs.shared import Shared
from tersefed_core.errors import DivergedError, InputError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import DIVERGENCE, Lead, State, Turn
from tersefed_core.methods.exchange import (
    STEPS,
    Answer,
    Ask,
    Broadcast,
    Packet,
    Replica,
    Script,
    Total,
)
from tersefed_core.methods.local import ending, feedback, inner, stragglers
from tersefed_core.methods.local.actions import Action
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
from tersefed_core.methods.local.statistics import ChangedTensors, SummedStatistics
from tersefed_core.methods.local.watch import Watch
from tersefed_core.methods.method import Method
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Correction, Period

_RETAKES = 10
"""Room in the default budget for rounds that faults cut short, and that are taken again."""
_TRAINING_LOSSES = 4
"""A task with no `loss` tells only its training's, whose batches change. This many are smoothed."""
_MARGIN = 1.3
"""A round's change is seldom more than this many times the last. More would waste its few bits."""
_RIVAL_SPACING = 1 / 32
"""The grid for an earlier model, as a share of its distance from the last: 7 bits a value."""


@dataclass
class Clock:
    """How far training has come."""

    steps: int = 0
    budget: int = 0
    """T, as it was when `steps` were counted."""
    periods: int = 0
    extra_steps: float = 0.0
    """How many more than `steps` a site really took, on average."""

    def rescale(self, budget: int) -> None:
        """Other members may mean another T. The run keeps its place as a share of the whole."""
        self.steps, self.budget = round(self.steps * budget / (self.budget or budget)), budget


@dataclass
class Nesterov:
    """The outer optimiser's momentum: v ← βv + Δ, and the direction is Δ + βv."""

    velocity: Vector | None = None

    def direction(self, change: Vector, momentum: float) -> Vector:
        """It writes to `change`."""
        before = 0.0 if self.velocity is None else self.velocity
        self.velocity = momentum * before + change
        change += momentum * self.velocity
        return change


class LocalSteps(Method[S]):
    """FedAvg, with a hook wherever another method differs from it."""

    Settings = LocalSettings
    published = True
    vectors = 13
    exact = False
    keeps_sums = False
    keeps_memory = True
    samples = True
    averages = True
    keeps_best: ClassVar[bool] = False
    """A run that ends worse than it once was exports the earlier model, and not the last."""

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
        self._shared_curvature: list[float] = []
        self._foreseen: tuple[Packet, Vector] | None = None
        """The coordinator's next broadcast and the point that it leads to, decoded only once."""
        self._advice_on_data = ""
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

    # What a method may change.

    def first_packets(self, lead: Lead) -> list[Packet]:
        """For a replica that does not hold `state.point` when training begins."""
        return []

    def next_period(self, lead: Lead) -> int:
        assert self.settings.period
        return self.settings.period

    def correction(self, turn: Turn) -> Correction | None:
        return None

    def shared_loss(self, turn: Turn) -> float | None:
        return inner.estimate_loss(self.settings, turn.task, turn.replica["point"])

    def prepare(self, lead: Lead, ask: Ask) -> Ask:
        """The request for a period, just before it is sent."""
        return ask

    def send_up(self, turn: Turn, owed: Vector) -> dict[str, Any]:
        """The fields that carry a site's change."""
        if self._forecasts:
            return {"change": owed}
        return {"change": feedback.send_up(turn, self.up(turn.name), owed, turn.memory)}

    def receive(self, lead: Lead, change: Vector) -> None:
        """Sees the sites' mean change, before the outer optimiser does."""
        kept = lead.state.typed(feedback.Downlink).unwind(change)
        if kept < 1 and (outer := lead.state.typed(Nesterov)).velocity is not None:
            outer.velocity = kept * outer.velocity

    def direction(self, change: Vector, state: State) -> Vector:
        """The outer optimiser: from the mean change, which it may write to, to its own step."""
        momentum = self.settings.momentum
        return state.typed(Nesterov).direction(change, momentum) if momentum else change

    def send_down(self, lead: Lead, step: Vector) -> tuple[Packet, Vector]:
        return lead.state.typed(feedback.Downlink).send(lead, self.down, step)

    def fall_back(self, lead: Lead, error: DivergedError) -> bool:
        """After a divergence: whether to try again from the best model, in a safer way."""
        return False

    def overshoots(self, state: State) -> bool:
        """Whether the coordinator's step can go further than the sites' mean."""
        return bool(self.settings.momentum) or self.settings.outer_step > 1

    # The coordinator's half.

    def lead(self, lead: Lead) -> Script[str]:
        clock = lead.state.typed(Clock)
        assert self.settings.total_steps
        clock.rescale(self.settings.total_steps)
        if rounds_to_measure(self.settings, lead.rounds) and not self._shared_curvature:
            yield from self._measure()
        way_to = partial(self._way_to, lead)
        while True:
            try:
                yield from self._periods(lead)
                yield from ending.judge(lead, way_to, self.keeps_best, self.advice(lead))
                break
            except DivergedError as error:
                self._advice_on_data = yield from ending.step_back(lead, self.lossless, error)
                if self._advice_on_data or _is_over(lead) or not self.fall_back(lead, error):
                    raise
        if clock.steps < clock.budget:
            return (
                f"The budget of {lead.rounds} rounds is used. Raise stop.rounds, or go on from "
                "this result with --init."
            )
        if round(clock.extra_steps):
            return f"The sites trained for all {clock.periods:,} rounds."
        return f"The sites took all {clock.budget:,} local steps."

    def _measure(self) -> Script[None]:
        told = yield Ask(Broadcast(Action.MEASURE), fields=["lipschitz", "monotonicity"], calls=0)
        shared = [told["lipschitz"], told["monotonicity"]]
        inner.require_step(self.settings, inner.Curvature(*shared))
        self._shared_curvature = shared

    def _periods(self, lead: Lead) -> Script[None]:
        packets = self.first_packets(lead)
        while not _is_over(lead):
            packets = yield from self._period(lead, packets)
        yield Ask(Broadcast(Action.TRAIN, packets))

    def _period(self, lead: Lead, packets: list[Packet]) -> Script[list[Packet]]:
        """Broadcasts `packets`, lets the sites train, and returns the next ones."""
        problem, clock, watch = lead.problem, lead.state.typed(Clock), lead.state.typed(Watch)
        steps = min(self.next_period(lead), clock.budget - clock.steps)
        scalars = [clock.steps, steps, clock.periods, *self._shared_curvature]
        ask = Ask(
            Broadcast(Action.TRAIN, packets, scalars),
            fields=list(self.told),
            sampled=True,
            calls=steps * calls_per_step(self.settings, problem),
            forecasts=self._forecasts,
            steps=steps,
        )
        total = yield self.prepare(lead, ask)
        loss, trained = (
            float(total[key] / total.shares.sum()) for key in ("loss", "training_loss")
        )
        weight = lead.sample / len(problem.shares) / (1 if problem.has_loss else _TRAINING_LOSSES)
        watch.see(lead.state.point, clock.periods, loss, trained, weight)
        watch.require_below(DIVERGENCE)
        clock.extra_steps += total[STEPS] / len(total.sites) - steps
        packets = self.update(lead, total)
        total.fields.clear()  # frees the vectors during the next round
        clock.steps, clock.periods = clock.steps + steps, clock.periods + 1
        assert self._foreseen
        # A game's loss says nothing of which point is better.
        best = watch.best_point if watch.has_worsened() and not problem.layout.is_game else None
        shown = problem.has_loss or problem.own_batch
        lead.observe(self._foreseen[1], loss=loss if shown else None, best=best)
        return packets

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        """The packets that move every replica on."""
        settings, state, share = self.settings, lead.state, float(total.shares.sum())
        change, clock = total["change"], state.typed(Clock)
        if share != 1:
            change /= share
        self.receive(lead, change)
        step, size = self.direction(change, state), settings.outer_step
        if settings.anneal:
            size *= min((1 - clock.steps / clock.budget) / settings.anneal, 1)
        if size != 1:
            step *= size
        statistics = step[:0]
        if self._exactly:
            before, summed = state.point[self.trained.size :], self._summed
            statistics = summed.mean(total, before) if summed else total["statistics"] / share
        return self.move(lead, step, statistics)

    def move(self, lead: Lead, step: Vector, statistics: Vector) -> list[Packet]:
        """The packets for the coordinator's step, and for the statistics' mean change."""
        return self._foresee(lead, lead.state.point, *self.send_down(lead, step), statistics)

    def _foresee(
        self, lead: Lead, start: Vector, packet: Packet, sent: Vector, statistics: Vector
    ) -> list[Packet]:
        packets = [packet, lead.encode(self._exactly, statistics)] if self._exactly else [packet]
        self._foreseen = packet, self._moved(start, sent, packets)
        return packets

    def _way_to(self, lead: Lead, point: Vector) -> list[Packet]:
        size, way = self.trained.size, point - lead.state.point
        spacings = _RIVAL_SPACING * self.grid.typical(way[:size])
        packets = [Packet(self.grid, self.grid.encode_on(spacings, way[:size]), seed=0)]
        return [*packets, lead.encode(self._exactly, way[size:])] if self._exactly else packets

    def advice(self, lead: Lead) -> str:
        watch, outer = lead.state.typed(Watch), self.overshoots(lead.state)
        return self._advice_on_data or ending.advice(self.settings, watch, outer)

    # Both halves.

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        packets, start = broadcast.packets, replica.get("origin", replica["point"])
        if broadcast.action == Action.RESTORE:
            replica["point"] = packets[0].decode()
        elif broadcast.action == Action.ADOPT:
            replica["point"] = replica.pop("rival")
        elif broadcast.action == Action.COMPARE and packets:
            replica["rival"] = self._moved(start, packets[0].decode(), packets)
        elif self._foreseen and packets and packets[0] is self._foreseen[0]:
            replica["point"], self._foreseen = self._foreseen[1], None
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

    # A site's half.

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


def _is_over(lead: Lead) -> bool:
    clock = lead.state.typed(Clock)
    return clock.steps >= clock.budget or lead.rounds_left < 1


def trained_space(layout: Layout) -> Space:
    """The start of the point: all but the statistics."""
    shapes = (shape for name, shape in layout.shapes.items() if name not in layout.statistics)
    return Space(tuple(shape for shape in shapes if 0 not in shape), layout.dtype)
