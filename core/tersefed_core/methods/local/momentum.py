"""What the two defaults for networks share: FedAvg, with as much momentum as proves harmless.

    v ← βv + Δ,        x ← x + (1 − β/3)(Δ + βv)

β falls to zero when the sites' change Δ opposes v, and while the loss is above its best. The sites
also measure how far errors like the broadcast's raise the loss, which limits compression.

If the run diverges all the same, it goes back to its best model, and on as nearly plain FedAvg.
"""

from abc import abstractmethod
from dataclasses import dataclass
from math import ceil, isfinite

import numpy as np

from tersefed_core.aggregation.fields import Sum
from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import DivergedError
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Answer, Packet, Total
from tersefed_core.methods.local import inner
from tersefed_core.methods.local.loop import Clock, LocalSteps, Nesterov
from tersefed_core.methods.local.settings import S, batch_of, filled
from tersefed_core.methods.local.spacing import Harm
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

DENSE = "rotate:4"
"""The uplink for a median or a trimmed mean. Of sparse changes, they would mostly be zero."""


@dataclass
class Caution:
    """How far the run has drawn back towards FedAvg."""

    trust: float = 1.0
    """A factor on β."""
    fell_back: bool = False


class Cautious(LocalSteps[S]):
    """`momentum` is the most that β may be. A subclass codes both directions."""

    published = False
    keeps_best = True

    @classmethod
    def plan(cls, settings: S, problem: Problem, sample: int) -> S:
        assert settings.total_steps and settings.period
        settles = max(1 - SETTLING_ROUNDS / ceil(settings.total_steps / settings.period), 0.0)
        passes = settings.total_steps * batch_of(settings, problem) / sum(problem.rows.values())
        speed_up = max(USEFUL_PASSES / passes, LEAST_SPEED_UP)
        by_sample = between(*MOMENTA, sample / len(problem.shares))
        momentum = min(by_sample, settles, (speed_up - 1) / (speed_up - 1 / 3))
        # A run too short for momentum has no progress to spare.
        anneal = ANNEAL * min(settles / MOMENTA[0], 1)
        if settings.trim and settings.codecs_up() == {"auto"}:
            settings = settings.with_codecs(DENSE, "auto")
        return filled(settings, momentum=round(momentum, 2), anneal=round(anneal, 2))

    def __init__(self, settings: S, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.tell(harm=Sum())

    @property
    def _rounds(self) -> float:
        assert self.settings.total_steps and self.settings.period
        return self.settings.total_steps / self.settings.period

    # The coordinator's half.

    def next_period(self, lead: Lead) -> int:
        """A little longer where a fault has used up a round, so that no steps are lost."""
        period, clock = super().next_period(lead), lead.state.typed(Clock)
        if clock.budget > period * lead.rounds:  # the job itself has too few rounds
            return period
        needed = ceil((clock.budget - clock.steps) / lead.rounds_left)
        return min(max(needed, period), 2 * period)

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        watch, caution = lead.state.typed(Watch), lead.state.typed(Caution)
        if not caution.fell_back:
            caution.trust = min(caution.trust * (DISTRUST if watch.has_worsened() else RECOVERY), 1)
            if caution.trust < LOST_TRUST:
                watch.require_below(ASTRAY)
        lead.state.typed(Harm).see(total["harm"] / (abs(total["loss"]) or 1.0))
        return super().update(lead, total)

    def direction(self, change: Vector, state: State) -> Vector:
        return self._accelerated(state.typed(Nesterov), change, state)

    def _accelerated(self, outer: Nesterov, change: Vector, state: State) -> Vector:
        momentum = self.settings.momentum * state.typed(Caution).trust
        if outer.velocity is not None:
            lengths = norm(change) * norm(outer.velocity)
            cosine = float(np.vdot(change, outer.velocity)) / (lengths or 1.0)
            momentum *= float(np.interp(cosine, OPPOSED[::-1], (0, 1)))
        step = outer.direction(change, momentum)
        step *= 1 - momentum / 3
        return step

    def fall_back(self, lead: Lead, error: DivergedError) -> bool:
        caution, clock = lead.state.typed(Caution), lead.state.typed(Clock)
        # Before its first step the coordinator has done nothing that FedAvg does not.
        if caution.fell_back or not clock.periods:
            return False
        caution.fell_back, caution.trust, lead.state.typed(Nesterov).velocity = True, 0.0, None
        self.forget(lead.state)
        lead.note(
            f"In round {clock.periods + 1} {error}. The run went back to its best model, and "
            "continued with no momentum and little compression."
        )
        return True

    @abstractmethod
    def forget(self, state: State) -> None:
        """Drops what the coding has kept from before a divergence."""

    def overshoots(self, state: State) -> bool:
        if state.typed(Caution).fell_back:
            return self.settings.outer_step > 1
        return super().overshoots(state)

    # A site's half.

    def train(self, turn: Turn, correction: Correction | None) -> Answer:
        fields = super().train(turn, correction).fields
        return Answer(harm=self._harm(turn, fields["loss"]), **fields)

    @abstractmethod
    def with_errors(self, turn: Turn) -> Vector | None:
        """The shared point, off by errors like the last broadcast's. None before the first."""

    def _harm(self, turn: Turn, loss: float) -> float:
        """How far those errors raise the loss. At most, they double it."""
        if not turn.task.has_loss or (point := self.with_errors(turn)) is None:
            return 0.0
        off = inner.estimate_loss(self.settings, turn.task, self.layout.project(point))
        if off is None:
            return 0.0
        return min(off - loss, abs(loss)) if isfinite(off) else abs(loss)


def asked(lead: Lead) -> float:
    """The share of the sites in a round."""
    return lead.sample / len(lead.problem.shares)


def between(few: float, every: float, asked: float) -> float:
    return few + (every - few) * asked
