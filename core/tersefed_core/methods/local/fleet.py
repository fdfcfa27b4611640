"""The default for networks where few of the sites are in each round. Sites keep no state.

The coordinator holds D, the exact change since the first model x₀, and each broadcast is a code of
all of it. So a site that has been away for any time, or was never seen, needs only the latest:

    x = x₀ + C(D),        Δ = Σ p_m C(Δ_m) / Σ p_m,        D ← D + outer(Δ).

C keeps each tensor to within a share ε of its norm. What it leaves out stays in D, and reaches the
sites once it has grown. ε is held to what the sites measure as harmless, and falls at the end.

Under masks the sites send every n-th row of Δ_m, times n, in place of C(Δ_m).
"""

from dataclasses import dataclass
from math import inf, sqrt
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Forecast, Sum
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
from tersefed_core.methods.local.spacing import Harm, by_size, smoothed
from tersefed_core.methods.local.stagger import Lines, Rota
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Correction

# The broadcast's ε. Each pair is for the run's course and for its end.
HARM = 0.06, 0.008
"""The share of the loss that coding may add."""
COARSEST = 0.35, 0.25
UNMEASURED = 0.05, 0.02
"""Where no harm has been measured, as for a task with no `loss`."""
FINEST = 0.01
CLOSING = 0.3
"""The last share of the run, over which each pair goes from its first value to its second."""
SHORT = 30
"""A run of fewer rounds has no time to make up for errors, and its coarsest ε is that much less."""
LEAST_SLACK = 0.25
"""Errors are paid for out of what momentum gains. Where that is little, so is what they may add."""

# The sites' changes, unmasked.
UPLINK = 0.2
"""ε is this times √sites, as their errors are independent and shrink in the mean."""
ABOVE_HARMLESS = 1.5
"""But at most this times the broadcast's, since all sites drop much the same directions."""

# The sites' changes, masked.
CYCLES = 1, 2, 3, 4, 6, 8, 12
SCATTER = 0.003
"""The share of the loss that the slices' noise may add. Its energy is n − 1 times the change's."""
LEAST_CYCLES = 7
"""Every line has its turn this often in a run."""
ROUNDING, DENOISING = 0.7, 1.3
"""The sum's rounding, and the ε at which C takes the noise out of it, as multiples of the
broadcast's ε."""


@dataclass
class Whole:
    """x₀ and D."""

    origin: Vector | None = None
    whole_change: Vector | None = None


@dataclass
class Scatter:
    """The share that slices of every other line add to the loss, as a running mean."""

    scatter: float | None = None

    def longest_cycle(self, allowed: float) -> float:
        if self.scatter is None:
            return 1
        return 1 + allowed / self.scatter if self.scatter > 0 else inf


class Fleet(Cautious[LocalSettings]):
    """A codec that the job names for the uplink replaces C there."""

    vectors = 16

    @classmethod
    def plan(cls, settings: LocalSettings, problem: Problem, sample: int) -> LocalSettings:
        if settings.codec_down != "auto":
            raise InputError("fleet compresses the model in its own way. Remove method.codec_down.")
        return super().plan(settings, problem, sample)

    def __init__(self, settings: LocalSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.factors = Factors(self.trained)
        self.codecs.append(self.factors)
        gain = (1 - settings.momentum / 3) / (1 - settings.momentum) - 1
        self._slack = min(max(gain, LEAST_SLACK), 1)
        """A factor on the energy of every error."""
        self._slices = False
        self._slice: Lines | None = None
        self._error_down = self._error_up = 0.0
        """At a site, this round's ε each way."""
        self._shared_loss: float | None = None

    def mask(self) -> None:
        super().mask()
        if self.settings.codecs_up() == {"auto"}:
            self._slices = True
            del self.told["change"]
            self.tell(scatter=Sum())
            self.fields = {**self.fields, **stagger.fields(self.grid, CYCLES, Lines)}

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
        """The scalars gain the broadcast's ε, and then the uplink's ε or n."""
        cautious, harmless = lead.state.typed(Caution).fell_back, self._harmless(lead)
        if self._slices:
            up: float = 1 if cautious else self._cycle(lead)
            self._slice = Lines(self.grid, int(up), lead.state.typed(Clock).periods)
            name = self._slice.field(scaled=ask.broadcast.packets[-1].codec is self.grid)
            rounding = ROUNDING * harmless * by_size(self.grid).max(initial=0)
            ask.fields = [*ask.fields, name, "sizes"]
            precision = UNMEASURED[0] if cautious else rounding
            ask.forecasts = {name: Forecast(None, precision, stagger.MARGINS[1])}
        else:
            coarsest = min(UPLINK * sqrt(lead.sample * self._slack), ABOVE_HARMLESS * harmless)
            up = UNMEASURED[0] if cautious else coarsest
        ask.broadcast.scalars = [*ask.broadcast.scalars, lead.state.typed(Harm).coarseness, up]
        return ask

    def _cycle(self, lead: Lead) -> int:
        """It grows by at most one a round, as the first measurements say little."""
        measured, periods = lead.state.typed(Scatter), lead.state.typed(Clock).periods
        longest = min(
            measured.longest_cycle(SCATTER * self._slack), self._rounds / LEAST_CYCLES, periods + 1
        )
        return max(n for n in CYCLES if n <= max(longest, 1))

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        """Under masks, its last packet announces each tensor's scale."""
        if not self._slice:
            return super().update(lead, total)
        change, scales = self._slice.receive(total, lead.replica.get("uplink"), rota := Rota())
        if lead.problem.has_loss:
            assert rota.moved is not None
            # Much of a site's change, and so of the noise that it measures, cancels in the mean.
            shared = self.grid.sizes @ rota.moved**2 / (self.grid.sizes @ scales**2 or 1.0)
            rise = min(float(shared), 1) * total["scatter"] / (abs(total["loss"]) or 1.0)
            measured = lead.state.typed(Scatter)
            measured.scatter = smoothed(measured.scatter, rise)
        self._slice.make_unbiased(change)
        if self._slice.cycle > 1:
            change = self._coded(change, DENOISING * self._harmless(lead)).decode()
        total.fields["change"] = change
        return [*super().update(lead, total), self.announcing(scales)]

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
        clock = lead.state.typed(Clock)
        if lead.state.typed(Caution).fell_back:
            return FINEST
        # Faults may have used up rounds, so that the run ends before its steps do.
        left = min(
            1 - clock.steps / clock.budget - 1 / self._rounds, lead.rounds_left / self._rounds
        )
        return self._harmless(lead, closed=min(max(1 - left / CLOSING, 0.0), 1.0))

    def _harmless(self, lead: Lead, closed: float = 0.0) -> float:
        """The broadcast's ε, from mid-run at 0 to the end at 1."""
        allowed, coarsest, unmeasured = (
            float(first * (last / first) ** closed) for first, last in (HARM, COARSEST, UNMEASURED)
        )
        harm = lead.state.typed(Harm)
        if not (lead.problem.has_loss and harm.exposure):
            return unmeasured
        coarsest *= min(self._rounds / SHORT, 1)
        return min(max(harm.coarsest(allowed * self._slack), FINEST), coarsest)

    def _period(self, lead: Lead, packets: list[Packet]) -> Script[list[Packet]]:
        """A run that is stopped exports the exact point, and not its code."""
        packets = yield from super()._period(lead, packets)
        change = lead.state.typed(Whole).whole_change
        if change is not None and lead.progress.best_point is lead.state.point:
            lead.progress.best_point = self.origin(lead.state) + change
        return packets

    def _way_to(self, lead: Lead, point: Vector) -> list[Packet]:
        way, size = point - self.origin(lead.state), self.trained.size
        packet = self._coded(way[:size], lead.state.typed(Harm).coarseness / 2)
        return self._with_statistics(lead, packet, way[size:])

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
            self._slice = Lines(self.grid, int(self._error_up), int(turn.scalars[2]))
        return super().train(turn, correction)

    def shared_loss(self, turn: Turn) -> float | None:
        self._shared_loss = super().shared_loss(turn)
        return self._shared_loss

    def with_errors(self, turn: Turn) -> Vector | None:
        """Coded a second time. Random errors would miss that the code drops whole directions."""
        point, size = turn.replica["point"].copy(), self.trained.size
        origin = turn.replica["origin"][:size]
        if not (change := point[:size] - origin).any():
            return None
        point[:size] = origin + self._coded(change, self._error_down).decode()
        return point

    def _scatter(self, turn: Turn, change: Vector) -> float:
        """The loss's second-order term for the noise of a slice of every other line."""
        if not turn.task.has_loss:
            return 0.0
        noise, point = change.copy(), turn.replica["point"]
        Lines(self.grid, 2, 0).turn_round(noise)
        start = point[: len(noise)]
        low, high = (self._loss_at(turn, point, start + sign * noise) or 0.0 for sign in (-1, 1))
        # Training has moved a site's local tensors, and with them its loss at the shared point.
        middle = (self.shared_loss(turn) if turn.task.local else self._shared_loss) or 0.0
        rise = (low + high) / 2 - middle
        return min(rise, abs(middle)) if np.isfinite(rise) else abs(middle)

    def send_up(self, turn: Turn, owed: Vector) -> dict[str, Any]:
        if self._slice:
            scatter = self._scatter(turn, owed)
            return {"scatter": scatter, **self._slice.send(owed, turn.replica.get("uplink"), {})}
        if self.settings.codec_of(turn.name) != "auto":
            return {"change": turn.encode(self.up(turn.name), owed)}
        return {"change": self._coded(owed, self._error_up)}
