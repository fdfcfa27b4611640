"""CEG: extragradient on compressed operators (Beznosikov and others, Algorithm 9).

    z½ = P(z − γ Σ p_m Q_m(F_m(z)))
    z  = P(z − γ Σ p_m Q_m(F_m(z½)))

Unless every F_m vanishes at the solution, the coding noise does not, and a fixed step reaches only
a neighbourhood. So the automatic step is halved whenever the residual stops falling.
"""

from enum import IntEnum
from math import ceil, inf
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Coded, Norm, Number
from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError
from tersefed_core.methods.constants import (
    CONSTANT_FIELDS,
    TheorySettings,
    ask_constants,
    tell_constants,
)
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Script
from tersefed_core.methods.masha.steps import (
    MeasuredStep,
    Step,
    local_slope,
    mean_size,
    with_retreats,
)
from tersefed_core.methods.method import Method
from tersefed_core.tasks.agreement import Problem

CHECK_EVERY = 20
"""Iterations between uncompressed rounds. The listing has none, and so never knows its residual."""
_SAFETY = 0.7
"""The automatic step is this part of 1/L, as in plain extragradient."""
_FIELDS: dict[str, Coded | Number] = {
    "operator": Coded(),
    "slope": Norm(),  # of F_m near z, for a first step
    "change": Norm(),  # F_m(z½) − F_m(z), before coding
    **CONSTANT_FIELDS,
}


class Action(IntEnum):
    """The kinds of round."""

    WHOLE = 0
    """May bring the step to the next z, and asks for Q(F_m(z))."""
    HALF = 1
    """Brings the step to z½, and asks for Q(F_m(z½))."""
    CHECK = 2
    """Brings the step to the next z, and asks for F_m(z)."""
    START = 3
    """May bring a point, and asks for F_m there."""
    CONSTANTS = 4


class Ceg(Method[TheorySettings]):
    """The baseline that MASHA improves on. Its sites hold nothing that the coordinator sums."""

    fields = _FIELDS
    Settings = TheorySettings
    published = True
    form = "unbiased"
    keeps_sums = False

    @classmethod
    def plan(cls, settings: TheorySettings, problem: Problem, sample: int) -> TheorySettings:
        return settings.with_codecs("rotate:4", "none")

    @property
    def automatic(self) -> bool:
        return self.settings.step_size == "auto"

    def lead(self, lead: Lead) -> Script[None]:
        step = yield from self._choose_step(lead)
        yield from with_retreats(self._iterate, lead, step)

    def _iterate(self, lead: Lead, step: Step, point: Vector) -> Script[None]:
        replica, members = lead.replica, len(lead.problem.shares)
        held = np.array_equal(point, replica["point"])
        news = Broadcast(Action.START, [] if held else [lead.encode(self.lossless, point)])
        total = yield Ask(news, fields=["operator", "slope"], calls=1 + self.automatic)
        step.start(
            mean_size(total["slope"], members, members), self._observe(lead, total["operator"])
        )
        lowest, last, stalled, patience = inf, inf, 0, 1
        while True:
            packets: list[Packet] = []
            for _ in range(CHECK_EVERY):
                gamma = step.value
                total = yield Ask(Broadcast(Action.WHOLE, packets), fields=["operator"])
                packets = [lead.encode(self.down, gamma * total["operator"])]
                total = yield Ask(
                    Broadcast(Action.HALF, packets),
                    fields=["operator", "change"] if self.automatic else ["operator"],
                )
                packets = [lead.encode(self.down, gamma * total["operator"])]
                if self.automatic:
                    distance = norm(replica["half"] - replica["point"])
                    step.follow(mean_size(total["change"], members, members), distance)
                if lead.rounds_left < 3 * ceil(members / lead.sample):
                    break
            total = yield Ask(Broadcast(Action.CHECK, packets), fields=["operator"])
            residual = self._observe(lead, total["operator"])
            # Noise makes it wander. One that only rises is left to diverge.
            stalled = 0 if residual < lowest else stalled + (residual < last)
            lowest, last = min(lowest, residual), residual
            if stalled >= patience and step.shrink():
                stalled, patience = 0, 3 * patience

    def _observe(self, lead: Lead, operator: Vector) -> float:
        point = lead.replica["point"]
        residual = self.layout.residual(point, operator)
        lead.observe(point, residual)
        return residual

    def _choose_step(self, lead: Lead) -> Script[Step]:
        settings = self.settings
        if settings.step_size == "auto":
            return MeasuredStep(lead, _SAFETY)
        if settings.step_size != "theory":
            return Step(settings.step_size)
        constants = yield from ask_constants(
            settings, lead.problem, Action.CONSTANTS, with_largest=True
        )
        if not (mu := constants.monotonicity):
            raise InputError(
                "ceg's theorem needs a strongly monotone operator. Give method.monotonicity, "
                'or use step_size = "auto".'
            )
        q = max(self.up(site).q for site in lead.problem.shares)
        noise = self.down.q * (1 + q / len(lead.problem.shares))
        assert constants.largest
        return Step(min(mu / (48 * constants.largest**2 * noise), 1 / (4 * mu)))

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        for packet in broadcast.packets:
            if broadcast.action == Action.START:
                replica["point"] = packet.decode()
            else:
                moved = self.layout.project(replica["point"] - packet.decode())
                replica["half" if broadcast.action == Action.HALF else "point"] = moved

    def answer(self, turn: Turn) -> Answer:
        task, point = turn.task, turn.replica["point"]
        if turn.action == Action.CONSTANTS:
            return tell_constants(task, share=turn.share)
        operator = task.loss_and_operator(
            turn.replica["half"] if turn.action == Action.HALF else point
        )[1]
        norms: dict[str, Any] = {}
        if turn.action == Action.START:
            norms["slope"] = local_slope(task, point, operator) if self.automatic else 0.0
        elif turn.action == Action.WHOLE:
            turn.memory["operator"] = operator
        elif turn.action == Action.HALF and self.automatic:
            norms["change"] = norm(operator - turn.memory.get("operator", operator))
        exact = turn.action in (Action.START, Action.CHECK)
        packet = turn.encode(self.lossless if exact else self.up(turn.name), operator)
        return Answer(operator=packet, **norms)
