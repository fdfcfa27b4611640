"""The one loop of the local-step methods, at the coordinator. `site_half` has the sites' part.

In each round the sampled sites take τ steps from the shared point x and send their changes Δ_m.
The coordinator gives their mean to an outer optimiser, and broadcasts its step:

    Δ = Σ p_m C(Δ_m + e_m) / Σ p_m,        x ← x + C(outer(Δ) + e).

Each e is what that end's earlier packets left out. Statistics skip both C and the outer optimiser.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import ClassVar

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.errors import DivergedError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import DIVERGENCE, MORE_ROUNDS, Lead, State
from tersefed_core.methods.exchange import (
    STEPS,
    Ask,
    Broadcast,
    Packet,
    Replica,
    Script,
    Total,
)
from tersefed_core.methods.local import ending, feedback, inner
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
)
from tersefed_core.methods.local.site_half import SiteHalf
from tersefed_core.methods.local.watch import Watch
from tersefed_core.tasks.agreement import Problem

_RETAKES = 10
"""Room in the default budget for rounds that faults cut short, and that are taken again."""
_TRAINING_LOSSES = 4
"""A task with no `loss` tells only its training's, whose batches change. This many are smoothed."""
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


class LocalSteps(SiteHalf[S]):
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
        self._shared_curvature: list[float] = []
        self._foreseen: tuple[Packet, Vector] | None = None
        """The next broadcast and the point that it leads to, so that it is decoded only once."""
        self._advice_on_data = ""

    # What a method may change.

    def first_packets(self, lead: Lead) -> list[Packet]:
        """For a replica that does not hold `state.point` when training begins."""
        return []

    def next_period(self, lead: Lead) -> int:
        assert self.settings.period
        return self.settings.period

    def prepare(self, lead: Lead, ask: Ask) -> Ask:
        """The request for a period, just before it is sent."""
        return ask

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

    # The loop.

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
            return f"The budget of {lead.rounds} rounds is used. {MORE_ROUNDS}"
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
        packets = self._with_statistics(lead, packet, statistics)
        self._foreseen = packet, self._moved(start, sent, packets)
        return packets

    def _way_to(self, lead: Lead, point: Vector) -> list[Packet]:
        way, statistics = np.split(point - lead.state.point, [self.trained.size])
        packet = self.on_grid(_RIVAL_SPACING * self.grid.typical(way), way)
        return self._with_statistics(lead, packet, statistics)

    def _with_statistics(self, lead: Lead, packet: Packet, statistics: Vector) -> list[Packet]:
        return [packet, lead.encode(self._exactly, statistics)] if self._exactly else [packet]

    def advice(self, lead: Lead) -> str:
        watch, outer = lead.state.typed(Watch), self.overshoots(lead.state)
        return self._advice_on_data or ending.advice(self.settings, watch, outer)

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        packets = broadcast.packets
        if self._foreseen and packets and packets[0] is self._foreseen[0]:
            replica["point"], self._foreseen = self._foreseen[1], None
        else:
            super().apply(replica, broadcast)


def _is_over(lead: Lead) -> bool:
    clock = lead.state.typed(Clock)
    return clock.steps >= clock.budget or lead.rounds_left < 1
