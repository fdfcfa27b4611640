"""The default for networks where most sites are in every round. `momentum` has its outer optimiser.

Both directions travel on a grid whose spacings the coordinator chooses for each tensor and round
(see `spacing`). All sites use one grid, so their changes add as integers. Every error is under one
spacing and is sent later, so none can wind up.

Under masks the sites send one slice of the model in each round instead (see `stagger`), and a
value's velocity changes only in its turn. Automatic periods shorten over the run (see `taper`).
"""

from functools import partial
from math import ceil, sqrt
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Forecast
from tersefed_core.arrays import Array, Vector
from tersefed_core.layout import Layout
from tersefed_core.methods.coding import feed_back
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Total
from tersefed_core.methods.local import feedback, spacing, stagger
from tersefed_core.methods.local.actions import Action
from tersefed_core.methods.local.loop import Clock, Nesterov
from tersefed_core.methods.local.momentum import Caution, Cautious, asked, between
from tersefed_core.methods.local.settings import PERIODS, LocalSettings, filled
from tersefed_core.methods.local.spacing import Harm, Spacing
from tersefed_core.methods.local.stagger import CYCLES, Rota, Slice
from tersefed_core.methods.local.taper import tapered_period
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Correction

# The grid, by the clock and the direction.
OPENING = 1.5
"""k grows by this much a round at first, when each round's change is a large part of the whole."""
CLOSING = 1 / 40
"""k is at most this × R × the rounds left. So what is never sent is about 1% of the run."""
UPLINK = 0.5
"""The error in the sites' mean, as a share of a broadcast's. Each site also trains on its own."""
UPLINK_OF_A_FEW = 0.05
"""The same with hardly any of the sites in a round, as each holds its error until its next."""

# Under masks.
LEAST_CYCLES = 7
"""Each value is averaged at least this often in a run."""
LARGE_MODEL, SHORT_CYCLE = 1 << 16, 4
"""The longest cycle costs 4% of the loss, or 14% at worst. A smaller model's bytes are too few."""
LONGEST_WAIT = 2
"""In long periods a value waits for at most this many times the steps of a cycle of mean ones."""
NOISE = 0.35
"""The most that the sum's rounding may be, as a share of the sum. It is never sent later."""


class AdaptiveSettings(LocalSettings):
    taper: bool | None = None
    """Whether the periods start long and shorten. τ is then their mean."""


class Adaptive(Cautious[AdaptiveSettings]):
    """A codec that the job names replaces the grid."""

    Settings = AdaptiveSettings

    @classmethod
    def schedule(
        cls, settings: AdaptiveSettings, problem: Problem, sample: int, rounds: int | None
    ) -> AdaptiveSettings:
        # A sample's first sites would outweigh the rest. And a loop that ignores its count of
        # steps would be annealed too early.
        suits = problem.takes_asked_steps and sample == len(problem.shares)
        settings = filled(settings, taper=suits and not settings.period)
        return super().schedule(settings, problem, sample, rounds)

    def __init__(self, settings: AdaptiveSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._slices: dict[int, Slice] = {}
        """By cycle, if the uplink is staggered."""
        self._slice: Slice | None = None
        """This round's."""

    def mask(self) -> None:
        super().mask()
        if self.settings.codecs_up() == {"auto"}:
            self._slices = {cycle: Slice(self.grid, cycle, 0) for cycle in CYCLES}
            del self.told["change"]
            self.fields = {**self.fields, **stagger.fields(self.grid)}

    # The coordinator's half.

    def next_period(self, lead: Lead) -> int:
        clock, mean = lead.state.typed(Clock), self.settings.period
        assert mean
        if not self.settings.taper or clock.budget > mean * lead.rounds:
            return super().next_period(lead)
        left = max(min(ceil(self._rounds) - clock.periods, lead.rounds_left), 1)
        period = tapered_period(clock.budget - clock.steps, clock.periods, left)
        return min(period, max(PERIODS[1], 2 * mean))  # however many rounds faults have used up

    def prepare(self, lead: Lead, ask: Ask) -> Ask:
        if not self._slices:
            return ask
        rota, packets, sampled = lead.state.typed(Rota), ask.broadcast.packets, asked(lead) < 1
        periods = lead.state.typed(Clock).periods
        # After a restart nobody knows how long each value has waited, so all are sent.
        rota.advance(self._longest_cycle(lead, ask.steps) if packets or not periods else 0)
        self._slice = own = self._slices[rota.cycle].in_round(periods)
        forecast, name = Forecast(), own.field(scaled=bool(packets))
        if packets:
            precision = min(UPLINK * spacing.ERROR * self._coarseness(lead, up=True), NOISE)
            precision *= spacing.by_size(self.grid).max(initial=0)
            scales = self.grid.spacings(packets[-1].payload)
            forecast = own.forecast(rota, scales, precision, sampled)
        ask.broadcast.scalars = [*ask.broadcast.scalars, own.cycle]
        ask.fields, ask.forecasts = [*ask.fields, name, "sizes"], {name: forecast}
        return ask

    def _longest_cycle(self, lead: Lead, steps: int) -> float:
        # A site that sits rounds out would hold most of its moves for too long.
        if asked(lead) < 1 or lead.state.typed(Caution).fell_back:
            return 0
        by_clock = min(self._rounds / LEAST_CYCLES, self._left(lead, up=True) / 2)
        by_size = CYCLES[-1] if self.trained.size >= LARGE_MODEL else SHORT_CYCLE
        assert self.settings.period
        by_steps = LONGEST_WAIT * by_size * self.settings.period / steps
        return min(by_clock, by_size, by_steps)

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        """Its last packet announces the sites' grid for the next round, or their scales."""
        scales = None
        if self._slice:
            told, rota = lead.replica.get("uplink"), lead.state.typed(Rota)
            total.fields["change"], scales = self._slice.receive(total, told, rota)
        packets = super().update(lead, total)
        announced = self._spacings_up(lead, total) if scales is None else scales
        return [*packets, self.announcing(announced)]

    def _spacings_up(self, lead: Lead, total: Total) -> Array:
        # The sites' errors are independent, so in their mean they shrink by √senders.
        senders = float(total.shares.sum() ** 2 / np.square(total.shares).sum())
        wider = sqrt(senders) * between(UPLINK_OF_A_FEW, UPLINK, asked(lead))
        coarseness = self._coarseness(lead, up=True)
        return wider * lead.state.typed(Spacing).spacings(self.grid, coarseness, asked(lead))

    def receive(self, lead: Lead, change: Vector) -> None:
        super().receive(lead, change)
        lead.state.typed(Spacing).see_change(self.grid, change)

    def direction(self, change: Vector, state: State) -> Vector:
        outer = state.typed(Nesterov)
        if not self._slice or self._slice.cycle == 1 or outer.velocity is None:
            return super().direction(change, state)
        part = Nesterov(self._slice.take(outer.velocity))
        self._slice.put(self._accelerated(part, self._slice.take(change), state), change)
        assert part.velocity is not None
        outer.velocity = self._slice.put(part.velocity, outer.velocity.copy())
        return change

    def send_down(self, lead: Lead, step: Vector) -> tuple[Packet, Vector]:
        measured = lead.state.typed(Spacing)
        coarseness = lead.state.typed(Harm).coarseness = self._coarseness(lead, up=False)
        if self.settings.codec_down != "auto":
            return super().send_down(lead, step)
        encode = partial(self.on_grid, measured.spacings(self.grid, coarseness, asked(lead)))
        packet, sent = feed_back(encode, step, measured.withheld, decode=True)
        measured.withheld = step
        return packet, sent

    def _coarseness(self, lead: Lead, up: bool) -> float:
        """k for this round's broadcast, or for the sites' changes in the next round."""
        if lead.state.typed(Caution).fell_back:
            return spacing.FINEST
        clock, rounds, left = lead.state.typed(Clock), self._rounds, self._left(lead, up)
        by_clock = (
            min(OPENING * (clock.periods + up + 1), CLOSING * rounds * left) / spacing.COARSEST
        )
        harmless = min(lead.state.typed(Harm).coarsest(spacing.HARM), spacing.COARSEST)
        most = harmless if lead.problem.has_loss else spacing.UNMEASURED
        return max(most * min(by_clock, 1), spacing.FINEST)

    def _left(self, lead: Lead, up: bool) -> float:
        """The rounds in which what is delayed now can still be sent."""
        clock, rounds = lead.state.typed(Clock), self._rounds
        # Faults may have used up rounds, so that the run ends before its periods do.
        done = clock.periods if self.settings.taper else rounds * clock.steps / clock.budget
        left = min(rounds - done, lead.rounds_left + 1) - up
        # Annealing shrinks the sites' errors along with their changes.
        return max(left, self.settings.anneal * rounds) if up else left

    def forget(self, state: State) -> None:
        measured = state.typed(Spacing)
        measured.typical = measured.stiffness = measured.withheld = None
        state.typed(feedback.Downlink).error = None

    # Both halves.

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        super().apply(replica, broadcast)
        if broadcast.action == Action.RESTORE:
            replica.pop("uplink", None)
            replica.pop("downlink", None)
            replica["restored"] = np.ones(1)
        elif broadcast.action == Action.TRAIN and (packets := broadcast.packets):
            grids = [self.grid.spacings(p.payload) for p in packets if p.codec is self.grid]
            replica["downlink"], replica["uplink"] = grids[0], grids[-1]

    # A site's half.

    def train(self, turn: Turn, correction: Correction | None) -> Answer:
        if "restored" in turn.replica and "restored" not in turn.memory:
            turn.memory.clear()  # its unsent moves and its optimiser's state may have blown up
            turn.memory["restored"] = turn.replica["restored"]
        if self._slices:
            *turn.scalars, cycle = turn.scalars
            self._slice = self._slices[int(cycle)].in_round(int(turn.scalars[2]))
        return super().train(turn, correction)

    def with_errors(self, turn: Turn) -> Vector | None:
        if (spacings := turn.replica.get("downlink")) is None:
            return None
        return spacing.with_errors(self.grid, spacings, turn.replica["point"], turn.rng("errors"))

    def send_up(self, turn: Turn, owed: Vector) -> dict[str, Any]:
        if self._slice:
            return self._slice.send(owed, turn.replica.get("uplink"), turn.memory)
        if self.settings.codec_of(turn.name) != "auto":
            return super().send_up(turn, owed)
        if (spacings := turn.replica.get("uplink")) is None:
            # An epoch's first round has no announcement, so the site goes by its own change.
            opening = min(1.0, CLOSING * self._rounds**2)
            spacings = opening * self.grid.typical(owed) * spacing.by_size(self.grid)
        return {"change": feedback.keep_unsent(partial(self.on_grid, spacings), owed, turn.memory)}
