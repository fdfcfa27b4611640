"""The default for networks: FedAvg, with as much momentum and compression as prove harmless.

    v ← βv + Δ,        x ← x + (1 − β/3)(Δ + βv)

β falls to zero when the sites' change Δ opposes v, and while the loss is above its best. Both
directions travel on a grid whose spacings the coordinator chooses for each tensor and round (see
`spacing`). All sites use one grid, so their changes add as integers. Every error is under one
spacing and is sent later, so none can wind up.

Under masks the sites send one slice of the model in each round instead (see `stagger`), and a
value's velocity changes only in its turn.

If the run diverges all the same, it goes back to its best model, and on as nearly plain FedAvg.
"""

from dataclasses import dataclass
from math import ceil, isfinite, sqrt
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Forecast, Sum
from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.errors import DivergedError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Total
from tersefed_core.methods.local import feedback, inner, spacing, stagger
from tersefed_core.methods.local.actions import Action
from tersefed_core.methods.local.loop import Clock, LocalSteps, Nesterov
from tersefed_core.methods.local.settings import LocalSettings, batch_of, filled
from tersefed_core.methods.local.spacing import Spacing
from tersefed_core.methods.local.stagger import Rota, Slice
from tersefed_core.methods.local.watch import ASTRAY, Watch
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Correction

# The most momentum. It makes a run go (1 − β/3)/(1 − β) times as far as FedAvg's.
MOMENTA = (0.6, 0.8)
"""With hardly any of the sites in a round, and with all. A sample's change is noisier."""
SETTLING_ROUNDS = 6
"""β is at most 1 − 6/R, so that a run of R rounds outlasts the velocity several times."""
USEFUL_PASSES = 5
"""A site's steps are not sped beyond this many passes over all rows, as that only overfits."""
LEAST_SPEED_UP = 1.3
"""Even then, momentum makes up for what annealing and the delay of small moves take."""
ANNEAL = 0.3
"""The last share of the run, in which the step falls to zero and so averages the noise out."""

# Less momentum, by what is measured.
OPPOSED = (-0.35, -0.6)
"""β fades to zero between these cosines of Δ and v. Noise alone reaches about the first."""
DISTRUST, RECOVERY = 0.7, 1.1
"""Factors on β for a round whose loss is surely above the best, and for any other."""
LOST_TRUST = 0.2
"""Five such rounds. A shorter spike may pass, as when BatchNorm's statistics lag at first."""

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
"""The longest cycle costs up to 4% of the loss. A smaller model's bytes are not worth that."""
NOISE = 0.35
"""The most that the sum's rounding may be, as a share of the sum. It is never sent later."""


@dataclass
class Caution:
    """How far the run has drawn back towards FedAvg."""

    trust: float = 1.0
    """A factor on β."""
    fell_back: bool = False


class Adaptive(LocalSteps[LocalSettings]):
    """`momentum` is the most that β may be. A codec that the job names replaces the grid."""

    published = False
    keeps_best = True

    @classmethod
    def plan(cls, settings: LocalSettings, problem: Problem, sample: int) -> LocalSettings:
        assert settings.total_steps and settings.period
        settles = max(1 - SETTLING_ROUNDS / ceil(settings.total_steps / settings.period), 0.0)
        passes = settings.total_steps * batch_of(settings, problem) / sum(problem.rows.values())
        speed_up = max(USEFUL_PASSES / passes, LEAST_SPEED_UP)
        by_sample = _between(*MOMENTA, sample / len(problem.shares))
        momentum = min(by_sample, settles, (speed_up - 1) / (speed_up - 1 / 3))
        # A run too short for momentum has no progress to spare.
        anneal = ANNEAL * min(settles / MOMENTA[0], 1)
        return filled(settings, momentum=round(momentum, 2), anneal=round(anneal, 2))

    def __init__(self, settings: LocalSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.tell(harm=Sum())
        self._staggers = False
        self._slice: Slice | None = None
        """This round's, if the uplink is staggered."""

    def mask(self) -> None:
        super().mask()
        if self.settings.codecs_up() == {"auto"}:
            self._staggers = True
            del self.told["change"]
            self.fields = {**self.fields, **stagger.fields(self.grid)}

    # The coordinator's half.

    def next_period(self, lead: Lead) -> int:
        """A little longer where a fault has used up a round, so that no steps are lost."""
        period, clock = super().next_period(lead), lead.state.typed(Clock)
        if clock.budget > period * lead.rounds:  # the job itself has too few rounds
            return period
        needed = ceil((clock.budget - clock.steps) / lead.rounds_left)
        return min(max(needed, period), 2 * period)

    def prepare(self, lead: Lead, ask: Ask) -> Ask:
        if not self._staggers:
            return ask
        rota, packets, sampled = lead.state.typed(Rota), ask.broadcast.packets, _asked(lead) < 1
        periods = lead.state.typed(Clock).periods
        # After a restart nobody knows how long each value has waited, so all are sent.
        rota.advance(self._longest_cycle(lead) if packets or not periods else 0)
        self._slice = own = Slice(self.grid, rota.cycle, periods)
        forecast, name = Forecast(), own.field(scaled=bool(packets))
        if packets:
            precision = min(UPLINK * spacing.ERROR * self._coarseness(lead, up=True), NOISE)
            precision *= spacing.by_size(self.grid).max(initial=0)
            scales = self.grid.spacings(packets[-1].payload)
            forecast = own.forecast(rota, scales, precision, sampled)
        ask.broadcast.scalars = [*ask.broadcast.scalars, own.cycle, own.round]
        ask.fields, ask.forecasts = [*ask.fields, name, "sizes"], {name: forecast}
        return ask

    def _longest_cycle(self, lead: Lead) -> float:
        # A site that sits rounds out would hold most of its moves for too long.
        if _asked(lead) < 1 or lead.state.typed(Caution).fell_back:
            return 0
        by_clock = min(self._rounds / LEAST_CYCLES, self._left(lead, up=True) / 2)
        return by_clock if self.trained.size >= LARGE_MODEL else min(by_clock, SHORT_CYCLE)

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        """Its last packet announces the sites' grid for the next round, or their scales."""
        watch, caution = lead.state.typed(Watch), lead.state.typed(Caution)
        if not caution.fell_back:
            caution.trust = min(caution.trust * (DISTRUST if watch.has_worsened() else RECOVERY), 1)
            if caution.trust < LOST_TRUST:
                watch.require_below(ASTRAY)
        measured = lead.state.typed(Spacing)
        measured.see_harm(total["harm"] / (abs(total["loss"]) or 1.0))
        scales = None
        if self._slice:
            told, rota = lead.replica.get("uplink"), lead.state.typed(Rota)
            total.fields["change"], scales = self._slice.receive(total, told, rota)
        packets = super().update(lead, total)
        announced = self._spacings_up(lead, total) if scales is None else scales
        return [*packets, Packet(self.grid, self.grid.announce(announced), seed=0)]

    def _spacings_up(self, lead: Lead, total: Total) -> Array:
        # The sites' errors are independent, so in their mean they shrink by √senders.
        senders = float(total.shares.sum() ** 2 / np.square(total.shares).sum())
        wider = sqrt(senders) * _between(UPLINK_OF_A_FEW, UPLINK, _asked(lead))
        coarseness = self._coarseness(lead, up=True)
        return wider * lead.state.typed(Spacing).spacings(self.grid, coarseness, _asked(lead))

    def receive(self, lead: Lead, change: Vector) -> None:
        super().receive(lead, change)
        lead.state.typed(Spacing).see_change(self.grid, change)

    def direction(self, change: Vector, state: State) -> Vector:
        outer, momentum = state.typed(Nesterov), self.settings.momentum * state.typed(Caution).trust
        if not self._slice or self._slice.cycle == 1 or outer.velocity is None:
            return _accelerated(outer, change, momentum)
        part = Nesterov(self._slice.take(outer.velocity))
        self._slice.put(_accelerated(part, self._slice.take(change), momentum), change)
        assert part.velocity is not None
        outer.velocity = self._slice.put(part.velocity, outer.velocity.copy())
        return change

    def send_down(self, lead: Lead, step: Vector) -> tuple[Packet, Vector]:
        measured = lead.state.typed(Spacing)
        measured.coarseness = self._coarseness(lead, up=False)
        if self.settings.codec_down != "auto":
            return super().send_down(lead, step)
        if measured.withheld is not None:
            step += measured.withheld
        spacings = measured.spacings(self.grid, measured.coarseness, _asked(lead))
        packet = Packet(self.grid, self.grid.encode_on(spacings, step), seed=0)
        sent = packet.decode()
        step -= sent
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
        measured = lead.state.typed(Spacing)
        most = measured.harmless() if lead.problem.has_loss else spacing.UNMEASURED
        return max(most * min(by_clock, 1), spacing.FINEST)

    def _left(self, lead: Lead, up: bool) -> float:
        """The rounds in which what is delayed now can still be sent."""
        clock, rounds = lead.state.typed(Clock), self._rounds
        # Faults may have used up rounds, so that the run ends before its steps do.
        left = min(rounds * (1 - clock.steps / clock.budget), lead.rounds_left + 1) - up
        # Annealing shrinks the sites' errors along with their changes.
        return max(left, self.settings.anneal * rounds) if up else left

    def fall_back(self, lead: Lead, error: DivergedError) -> bool:
        state = lead.state
        caution, measured, clock = state.typed(Caution), state.typed(Spacing), state.typed(Clock)
        # Before its first step the coordinator has done nothing that FedAvg does not.
        if caution.fell_back or not clock.periods:
            return False
        caution.fell_back, caution.trust = True, 0.0
        measured.typical = measured.stiffness = measured.withheld = None
        state.typed(Nesterov).velocity = state.typed(feedback.Downlink).error = None
        lead.note(
            f"In round {clock.periods + 1} {error}. The run went back to its best model, and on "
            "with no momentum and little compression."
        )
        return True

    def overshoots(self, state: State) -> bool:
        if state.typed(Caution).fell_back:
            return self.settings.outer_step > 1
        return super().overshoots(state)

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
        if self._staggers:
            *turn.scalars, cycle, round = turn.scalars
            self._slice = Slice(self.grid, int(cycle), int(round))
        fields = super().train(turn, correction).fields
        return Answer(harm=self._harm(turn, fields["loss"]), **fields)

    def _harm(self, turn: Turn, loss: float) -> float:
        """How far errors like the last broadcast's raise the loss. At most, they double it."""
        if not turn.task.has_loss or "downlink" not in turn.replica:
            return 0.0
        point, spacings = turn.replica["point"], turn.replica["downlink"]
        point = spacing.with_errors(self.grid, spacings, point, turn.rng("errors"))
        if (
            off := inner.estimate_loss(self.settings, turn.task, self.layout.project(point))
        ) is None:
            return 0.0
        return min(off - loss, abs(loss)) if isfinite(off) else abs(loss)

    def send_up(self, turn: Turn, owed: Vector) -> dict[str, Any]:
        if self._slice:
            return self._slice.send(owed, turn.replica.get("uplink"), turn.memory)
        if self.settings.codec_of(turn.name) != "auto":
            return super().send_up(turn, owed)
        if (spacings := turn.replica.get("uplink")) is None:
            # An epoch's first round has no announcement, so the site goes by its own change.
            opening = min(1.0, CLOSING * self._rounds**2)
            spacings = opening * self.grid.typical(owed) * spacing.by_size(self.grid)
        packet = Packet(self.grid, self.grid.encode_on(spacings, owed), seed=0)
        return {"change": feedback.keep_unsent(packet, owed, turn.memory)}

    @property
    def _rounds(self) -> float:
        assert self.settings.total_steps and self.settings.period
        return self.settings.total_steps / self.settings.period


def _accelerated(outer: Nesterov, change: Vector, momentum: float) -> Vector:
    if outer.velocity is not None:
        lengths = norm(change) * norm(outer.velocity)
        cosine = float(np.vdot(change, outer.velocity)) / (lengths or 1.0)
        momentum *= float(np.interp(cosine, OPPOSED[::-1], (0, 1)))
    step = outer.direction(change, momentum)
    step *= 1 - momentum / 3
    return step


def _asked(lead: Lead) -> float:
    return lead.sample / len(lead.problem.shares)


def _between(few: float, every: float, asked: float) -> float:
    return few + (every - few) * asked
