"""CEG: extragradient on compressed operators (Beznosikov and others, Algorithm 9).

    z½ = P(z − γ Σ p_m Q_m(F_m(z)))
    z  = P(z − γ Σ p_m Q_m(F_m(z½)))

Unless every F_m vanishes at the solution, the coding noise does not, and a fixed step reaches only
a neighbourhood. So the automatic step is halved whenever the residual stops falling.
"""

from enum import IntEnum
from math import ceil, inf

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError
from tersefed_core.methods.constants import TheorySettings, ask_constants, tell_constants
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


class Action(IntEnum):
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
    Settings = TheorySettings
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
        total = yield Ask(news, [self.space], scalars=1, calls=1 + self.automatic)
        step.start(mean_size(total, 0, members), self._observe(lead, total.vectors[0]))
        lowest, last, stalled, patience = inf, inf, 0, 1
        while True:
            packets: list[Packet] = []
            for _ in range(CHECK_EVERY):
                gamma = step.value
                total = yield Ask(Broadcast(Action.WHOLE, packets), [self.space])
                packets = [lead.encode(self.down, gamma * total.vectors[0])]
                total = yield Ask(
                    Broadcast(Action.HALF, packets), [self.space], int(self.automatic)
                )
                packets = [lead.encode(self.down, gamma * total.vectors[0])]
                if self.automatic:
                    distance = norm(replica["half"] - replica["point"])
                    step.follow(mean_size(total, 0, members), distance)
                if lead.rounds_left < 3 * ceil(members / lead.sample):
                    break
            total = yield Ask(Broadcast(Action.CHECK, packets), [self.space])
            residual = self._observe(lead, total.vectors[0])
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
            return MeasuredStep(lead, 0.7)
        if settings.step_size != "theory":
            return Step(settings.step_size)
        constants = yield from ask_constants(settings, lead.problem, Action.CONSTANTS)
        if not (mu := constants.monotonicity):
            raise InputError(
                "ceg's theorem needs a strongly monotone operator. Give method.monotonicity, "
                'or use step_size = "auto".'
            )
        q = max(self.up(site).q for site in lead.problem.shares)
        noise = self.down.q * (1 + q / len(constants.sites))
        return Step(min(mu / (48 * float(constants.sites.max()) ** 2 * noise), 1 / (4 * mu)))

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
            return tell_constants(task)
        operator = task.loss_and_operator(
            turn.replica["half"] if turn.action == Action.HALF else point
        )[1]
        scalars = []
        if turn.action == Action.START:
            scalars = [local_slope(task, point, operator) if self.automatic else 0.0]
        elif turn.action == Action.WHOLE:
            turn.memory["operator"] = operator
        elif turn.action == Action.HALF and self.automatic:
            scalars = [norm(operator - turn.memory.get("operator", operator))]
        exact = turn.action in (Action.START, Action.CHECK)
        return Answer(
            [turn.encode(self.lossless if exact else self.up(turn.name), operator)], scalars
        )
