"""The default for networks where few of the sites are in each round. Sites keep no state.

The coordinator holds D, the exact change since the first model x₀, and each broadcast is a code of
all of it. So a site that has been away for any time, or was never seen, needs only the latest:

    x = x₀ + C(D),        Δ = Σ p_m C(Δ_m) / Σ p_m,        D ← D + outer(Δ).

C keeps each tensor to within a share ε of its norm. What it leaves out stays in D, and reaches the
sites once it has grown. ε is held to what the sites measure as harmless, and falls at the end.

Under masks the sites send every n-th value of Δ_m, times n, in place of C(Δ_m).
"""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Forecast
from tersefed_core.arrays import Vector
from tersefed_core.codecs.factors import Factors
from tersefed_core.errors import InputError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Script, Total
from tersefed_core.methods.local import stagger
from tersefed_core.methods.local.actions import Action
from tersefed_core.methods.local.loop import Clock
from tersefed_core.methods.local.momentum import Caution, Cautious
from tersefed_core.methods.local.settings import LocalSettings
from tersefed_core.methods.local.spacing import Harm, by_size
from tersefed_core.methods.local.stagger import Rota, Slice
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Correction

# The broadcast's ε. Each pair is for the run's course and for its end.
HARM = 0.06, 0.004
"""The share of the loss that coding may add."""
COARSEST = 0.35, 0.2
UNMEASURED = 0.05, 0.02
"""Where no harm has been measured, as for a task with no `loss`."""
FINEST = 0.01
CLOSING = 0.3
"""The last share of the run, over which each pair goes from its first value to its second."""

# The sites' changes.
UPLINK, COARSEST_UPLINK = 0.2, 0.5
"""ε is this times √sites, as their errors are independent and shrink in the mean."""
CYCLES = 1, 2, 3, 4, 6
STRIDE = 30.0
"""Under masks, n − 1 is the noise's energy. It is at most this times the harmless ε²."""
LEAST_CYCLES = 7
NOISE = 0.35
"""The most that the masked sum's rounding may be, as a share of the sum."""


@dataclass
class Whole:
    """x₀ and D."""

    origin: Vector | None = None
    whole_change: Vector | None = None


class Fleet(Cautious):
    """A codec that the job names for the uplink replaces C there."""

    vectors = 16

    @classmethod
    def plan(cls, settings: LocalSettings, problem: Problem, sample: int) -> LocalSettings:
        if settings.codec_down != "auto":
            raise InputError("fleet codes its own broadcast. Remove method.codec_down.")
        return super().plan(settings, problem, sample)

    def __init__(self, settings: LocalSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.factors = Factors(self.trained)
        self.codecs.append(self.factors)
        self._slices = False
        self._slice: Slice | None = None
        self._error_down = self._error_up = 0.0
        """At a site, this round's ε each way."""

    def mask(self) -> None:
        super().mask()
        if self.settings.codecs_up() == {"auto"}:
            self._slices = True
            del self.told["change"]
            self.fields = {**self.fields, **stagger.fields(self.grid, CYCLES)}

    def _coded(self, change: Vector, error: float) -> Packet:
        payload = self.factors.encode_within(error * by_size(self.grid), change)
        return Packet(self.factors, payload, seed=0)

    # The coordinator's half.

    def origin(self, state: State) -> Vector:
        whole = state.typed(Whole)
        if whole.origin is None:
            whole.origin = state.point
        return whole.origin

    def first_packets(self, lead: Lead) -> list[Packet]:
        packets = self.move(lead, np.zeros(self.trained.size, self.trained.dtype), np.zeros(0))
        assert self._foreseen
        lead.state.point = self._foreseen[1]
        return packets

    def prepare(self, lead: Lead, ask: Ask) -> Ask:
        cautious, up = lead.state.typed(Caution).fell_back, 1.0
        if self._slices:
            up = cycle = 1 if cautious else self._cycle(lead)
            self._slice = Slice(self.grid, cycle, lead.state.typed(Clock).periods)
            name = self._slice.field(scaled=ask.broadcast.packets[-1].codec is self.grid)
            precision = UNMEASURED[0] if cautious else NOISE * by_size(self.grid).max(initial=0)
            ask.fields = [*ask.fields, name, "sizes"]
            ask.forecasts = {name: Forecast(None, precision, stagger.MARGINS[1])}
        else:
            up = UNMEASURED[0] if cautious else min(UPLINK * sqrt(lead.sample), COARSEST_UPLINK)
        ask.broadcast.scalars = [*ask.broadcast.scalars, lead.state.typed(Harm).coarseness, up]
        return ask

    def _cycle(self, lead: Lead) -> int:
        harm = lead.state.typed(Harm)
        if not (lead.problem.has_loss and harm.exposure):
            return 1
        longest = min(1 + STRIDE * harm.coarsest(HARM[0]) ** 2, self._rounds / LEAST_CYCLES)
        return max(n for n in CYCLES if n <= max(longest, 1))

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        """Under masks, its last packet announces each tensor's scale."""
        if not self._slice:
            return super().update(lead, total)
        change, scales = self._slice.receive(total, lead.replica.get("uplink"), Rota())
        self._slice.make_unbiased(change)
        total.fields["change"] = change
        return [*super().update(lead, total), Packet(self.grid, self.grid.announce(scales), seed=0)]

    def move(self, lead: Lead, step: Vector, statistics: Vector) -> list[Packet]:
        whole, origin, size = lead.state.typed(Whole), self.origin(lead.state), len(step)
        change = lead.state.point - origin
        if whole.whole_change is not None:
            change[:size] = whole.whole_change[:size]
        change[:size] += step
        change[size : size + len(statistics)] += statistics
        if self.layout.constrained:
            change = self.layout.project(origin + change) - origin
        whole.whole_change = change
        error = lead.state.typed(Harm).coarseness = self._error(lead)
        packet = self._coded(change[:size], error)
        return self._foresee(lead, origin, packet, packet.decode(), change[size:])

    def _error(self, lead: Lead) -> float:
        clock, harm = lead.state.typed(Clock), lead.state.typed(Harm)
        if lead.state.typed(Caution).fell_back:
            return FINEST
        # Faults may have used up rounds, so that the run ends before its steps do.
        left = min(
            1 - clock.steps / clock.budget - 1 / self._rounds, lead.rounds_left / self._rounds
        )
        closed = min(max(1 - left / CLOSING, 0.0), 1.0)
        allowed, coarsest, unmeasured = (
            first * (last / first) ** closed for first, last in (HARM, COARSEST, UNMEASURED)
        )
        if not (lead.problem.has_loss and harm.exposure):
            return float(unmeasured)
        return float(np.clip(harm.coarsest(allowed), FINEST, coarsest))

    def _period(self, lead: Lead, packets: list[Packet]) -> Script[list[Packet]]:
        """A run that is stopped exports the exact point, and not its code."""
        packets = yield from super()._period(lead, packets)
        if lead.progress.best_point is lead.state.point:
            lead.progress.best_point = (
                self.origin(lead.state) + lead.state.typed(Whole).whole_change
            )
        return packets

    def _way_to(self, lead: Lead, point: Vector) -> list[Packet]:
        way, size = point - self.origin(lead.state), self.trained.size
        packet = self._coded(way[:size], lead.state.typed(Harm).coarseness / 2)
        return [packet, lead.encode(self._exactly, way[size:])] if self._exactly else [packet]

    def forget(self, state: State) -> None:
        state.typed(Whole).whole_change = None

    # Both halves.

    def stands_alone(self, action: int) -> bool:
        return action == Action.TRAIN

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        origin = replica.setdefault("origin", replica["point"])
        if broadcast.action == Action.TRAIN:
            replica.clear()  # what a site holds must not depend on which broadcasts it skipped
            replica |= {"origin": origin, "point": origin}
            if (last := broadcast.packets[-1]).codec is self.grid:
                replica["uplink"] = self.grid.spacings(last.payload)
        super().apply(replica, broadcast)

    # A site's half.

    def train(self, turn: Turn, correction: Correction | None) -> Answer:
        *turn.scalars, self._error_down, self._error_up = turn.scalars
        if self._slices:
            self._slice = Slice(self.grid, int(self._error_up), int(turn.scalars[2]))
        return super().train(turn, correction)

    def with_errors(self, turn: Turn) -> Vector | None:
        """Coded a second time. Random errors would miss that the code drops whole directions."""
        point, size = turn.replica["point"].copy(), self.trained.size
        origin = turn.replica["origin"][:size]
        if not (change := point[:size] - origin).any():
            return None
        point[:size] = origin + self._coded(change, self._error_down).decode()
        return point

    def send_up(self, turn: Turn, owed: Vector) -> dict[str, Any]:
        if self._slice:
            return self._slice.send(owed, turn.replica.get("uplink"), {})
        if self.settings.codec_of(turn.name) != "auto":
            return {"change": turn.encode(self.up(turn.name), owed)}
        return {"change": self._coded(owed, self._error_up)}
