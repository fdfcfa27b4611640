"""LUPA-SGD and ADA-LUPA-SGD (Haddadpour, Kamani, Mahdavi and Cadambe, 2019).

p sites take τ steps on batches of B and then average, T steps in all. With
τ = T^(2/3) / (pB)^(1/3) the error still falls as 1/(pBT), in only (pBT)^(1/3) rounds.
"""

from dataclasses import dataclass
from math import cbrt, ceil
from typing import Literal

from pydantic import NonNegativeFloat

from tersefed_core.errors import InputError
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Packet, Total
from tersefed_core.methods.local.loop import Clock, LocalSteps
from tersefed_core.methods.local.settings import (
    LocalSettings,
    S,
    batch_of,
    filled,
    rounds_to_measure,
    step_rule,
)
from tersefed_core.methods.local.watch import Watch
from tersefed_core.tasks.agreement import Problem

TOTAL_STEPS = 10_000
"""T, where the job gives no budget."""
_LARGEST_FALL = 1e30
"""Keeps F₀/F_i finite where the loss all but vanishes."""


def _papers_schedule(settings: S, problem: Problem, sample: int, rounds: int | None) -> S:
    """The paper's τ, or a longer one if the job allows fewer rounds than that takes."""
    total = settings.total_steps or TOTAL_STEPS
    if settings.period and rounds and not settings.total_steps:
        total = settings.period * rounds
    period = round(total ** (2 / 3) / (sample * batch_of(settings, problem)) ** (1 / 3))
    return filled(settings, total_steps=total, period=max(period, ceil(total / (rounds or total))))


class Lupa(LocalSteps[LocalSettings]):
    """FedAvg with the paper's period."""

    @classmethod
    def schedule(
        cls, settings: LocalSettings, problem: Problem, sample: int, rounds: int | None
    ) -> LocalSettings:
        return _papers_schedule(settings, problem, sample, rounds)


class AdaLupaSettings(LocalSettings):
    """The keys of `ada-lupa`."""

    rule: Literal["linear", "loss"] = "linear"
    growth: NonNegativeFloat | None = None
    """α of the linear rule. The default takes a quarter of LUPA's rounds."""


@dataclass
class Losses:
    """F₀ and F_i of the loss rule."""

    start: float = 0.0
    latest: float = 0.0


class AdaLupa(LocalSteps[AdaLupaSettings]):
    """Periods grow from τ₀: τ_i = (1 + iα)τ₀, or by the loss, τ_i = ⌈(F₀/F_i)^(1/3)⌉τ₀."""

    Settings = AdaLupaSettings

    @classmethod
    def schedule(
        cls, settings: AdaLupaSettings, problem: Problem, sample: int, rounds: int | None
    ) -> AdaLupaSettings:
        if settings.rule == "loss":
            if settings.growth is not None:
                raise InputError('method.growth belongs to rule = "linear". Remove one of them.')
            if not (problem.has_loss or problem.own_batch):
                raise InputError('rule = "loss" needs a task with a loss. Use rule = "linear".')
            return _papers_schedule(settings, problem, sample, rounds)
        given, settings = settings, _papers_schedule(settings, problem, sample, None)
        assert settings.total_steps and settings.period
        fixed = settings.total_steps / settings.period
        n = max(int(fixed / 4) - rounds_to_measure(settings, None), 2)
        n = min(n, rounds or n)
        if n == 1:
            total = settings.total_steps
            return filled(given, total_steps=total, period=total, growth=0.0)
        # Σ (1 + iα) over n periods is n + α n(n − 1)/2.
        return filled(settings, growth=max(2 * (fixed - n) / (n * (n - 1)), 0.0))

    def next_period(self, lead: Lead) -> int:
        first, losses = super().next_period(lead), lead.state.typed(Losses)
        if self.settings.growth is not None:
            return ceil((1 + lead.state.typed(Clock).periods * self.settings.growth) * first)
        if min(losses.start, losses.latest) <= 0:
            return first
        return ceil(cbrt(min(losses.start / losses.latest, _LARGEST_FALL))) * first

    def update(self, lead: Lead, total: Total) -> list[Packet]:
        # A task that trains by itself is not asked for a pass over all of its rows.
        own, losses = step_rule(self.settings) == "own", lead.state.typed(Losses)
        losses.latest = float(total["training_loss" if own else "loss"] / total.shares.sum())
        if not losses.start:
            resumed = lead.state.typed(Clock).periods and lead.state.typed(Watch).first_loss
            losses.start = resumed or losses.latest
        return super().update(lead, total)

    def shared_loss(self, turn: Turn) -> float | None:
        if self.settings.rule == "linear" or step_rule(self.settings) == "own":
            return super().shared_loss(turn)
        # The rule's F_i is the loss on all rows.
        return turn.task.loss_and_operator(turn.replica["point"])[0]
