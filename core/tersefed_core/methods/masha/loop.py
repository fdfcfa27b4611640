"""The one loop behind the six MASHA methods.

Everyone holds z, an earlier point w, and F(w). With P the projection, an iteration is

    z½ = P(τz + (1 − τ)w − γF(w))
    g  = C(mean over the sites asked of C_m(γF_m(z½) − γF_m(w)))
    z  = P(τz + (1 − τ)w − γF(w) − g)

and with probability 1 − τ, w becomes the z that the iteration began with, and every site sends
F_m(w) uncompressed. The differences vanish at the solution, and the coding errors with them.

Three choices are independent: C is unbiased (MASHA1) or has error feedback (MASHA2); a site uses
all of its rows or one batch (VR-); all sites are asked or a sample (PP-).
"""

from enum import IntEnum
from math import sqrt
from typing import ClassVar

import numpy as np

from tersefed_core.aggregation.fields import Coded, Norm, Number, Sum
from tersefed_core.arrays import Vector, norm
from tersefed_core.codecs.codec import Codec, Form
from tersefed_core.layout import Layout
from tersefed_core.methods.coding import delta_coded, with_feedback
from tersefed_core.methods.constants import CONSTANT_FIELDS, ask_constants, tell_constants
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Script, Sender
from tersefed_core.methods.masha import theory
from tersefed_core.methods.masha.settings import (
    MashaSettings,
    batch_of,
    count_batches,
    refresh_probability,
)
from tersefed_core.methods.masha.steps import (
    MeasuredStep,
    Step,
    local_slope,
    mean_size,
    with_retreats,
)
from tersefed_core.methods.method import Method
from tersefed_core.tasks.agreement import Problem

_FIELDS: dict[str, Coded | Number] = {
    "difference": Coded(),  # γF_m(z½) − γF_m(w)
    "size": Norm(),  # of that difference, before coding
    "operator": Coded(),  # F_m(w), or at a refresh its change
    "slope": Norm(),  # of F_m near w, for a first step
    "error": Sum(),  # of the F_m(w) that the coordinator holds
    "loss": Sum(),
    **CONSTANT_FIELDS,
}
_SAFETY = 0.9
"""The automatic step is this part of √(1 − τ)/L, which is the theorems' form."""


class Action(IntEnum):
    """The kinds of round."""

    STEP = 0
    """Brings g, and asks for the next difference."""
    REFRESH = 1
    """Brings g, moves w, and asks for F_m(w)."""
    RESUME = 2
    """Brings F(w), and asks for the next difference."""
    START = 3
    """May bring a point. Sets z = w, clears every memory, and asks for F_m(w)."""
    CONSTANTS = 4


class Masha1(Method[MashaSettings]):
    """The loop, with unbiased codecs and all of a site's rows."""

    fields = _FIELDS
    Settings = MashaSettings
    published = True
    form: ClassVar[Form] = "unbiased"
    samples = True
    batched: ClassVar[bool] = False
    """Whether it uses batches by default."""

    @classmethod
    def plan(cls, settings: MashaSettings, problem: Problem, sample: int) -> MashaSettings:
        settings = settings.with_codecs("rotate:4", "rotate:4")
        batches = count_batches(settings, problem, cls.batched)
        method = cls(settings, problem.layout)
        ratios = [method.up(site).ratio for site in problem.shares]
        most = 1 / 4 if method.feedback else 1 / 2  # as the proofs need
        chance = settings.refresh_probability or min(
            refresh_probability(ratios, batches, sample), most
        )
        return settings.model_copy(update={"batches": batches, "refresh_probability": chance})

    def __init__(self, settings: MashaSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.feedback = self.form == "contractive"
        self.batches = settings.batches or 1
        self.chance = settings.refresh_probability or 1.0
        self.automatic = settings.step_size == "auto"
        self._tells_size = self.automatic and self.feedback
        self.float32 = self.codec("none")

    # The coordinator.

    def lead(self, lead: Lead) -> Script[None]:
        step = yield from self._choose_step(lead)
        yield from with_retreats(self._iterate, lead, step)

    def _iterate(self, lead: Lead, step: Step, point: Vector) -> Script[None]:
        """The listing, from z = w = `point` until the budget is used."""
        replica, members = lead.replica, len(lead.problem.shares)
        operator, residual, slope = yield from self._start(lead, point)
        lead.observe(point, residual)
        step.start(slope, residual)
        action, packet = Action.RESUME, lead.encode(self.float32, operator)
        error: Vector | None = None
        mean, weight = point, 0.0
        while lead.rounds_left > 1:
            gamma = step.value
            news = Broadcast(action, [packet], [gamma] if gamma != replica["step"][0] else [])
            total = yield Ask(
                news,
                fields=("difference", "size") if self._tells_size else ("difference",),
                sampled=True,
                calls=2 / self.batches if self.batches > 1 else 1,
            )
            difference = members / len(total.sites) * total["difference"]
            packet, error = self._compress(lead, self.down, difference, error)
            action = Action.STEP

            half = self._half(replica)
            weight += gamma
            mean = mean + gamma / weight * (half - mean)
            if self.automatic:
                # Old errors come in bursts, so with feedback the sites' own sizes cap the slope.
                size = (
                    min(norm(difference), mean_size(total["size"], len(total.sites), members))
                    if self.feedback
                    else norm(packet.decode())
                )
                step.follow(size / gamma, norm(half - replica["point"]))

            if lead.rng("refresh").random() < self.chance and lead.rounds_left > 1:
                operator = yield from self._refresh(lead, packet, operator)
                step.watch()
                action = Action.RESUME
                packet = lead.encode(self.float32, operator - replica["operator"])
        yield from self._offer(lead, self.layout.project(mean))

    def _start(self, lead: Lead, point: Vector) -> Script[tuple[Vector, float, float]]:
        """Returns F(point), the residual there, and the sites' slope for a first step."""
        held = np.array_equal(point, lead.replica["point"])
        news = Broadcast(Action.START, [] if held else [lead.encode(self.lossless, point)])
        total = yield Ask(news, fields=("operator", "slope"), calls=1 + self.automatic)
        operator, members = total["operator"], len(total.sites)
        slope = mean_size(total["slope"], members, members)
        return operator, self.layout.residual(point, operator), slope

    def _refresh(self, lead: Lead, g: Packet, operator: Vector) -> Script[Vector]:
        """Sites send the change in F_m(w). In float32 that is exact enough for any tolerance."""
        total = yield Ask(Broadcast(Action.REFRESH, [g]), fields=("operator", "error", "loss"))
        change: Vector = total["operator"]
        w, operator = lead.replica["point"], operator + change
        loss = total["loss"] if lead.problem.has_loss else None
        lead.observe(w, self.layout.residual(w, operator), total["error"], loss)
        return operator

    def _offer(self, lead: Lead, mean: Vector) -> Script[None]:
        """For a merely monotone operator the theorems bound the mean, so it gets the last round."""
        _, residual, _ = yield from self._start(lead, mean)
        progress = lead.progress
        if self.settings.average:
            progress.best_residual = None
        best = progress.best_residual
        if best is None or residual < best * (progress.reference or 1.0):
            lead.observe(mean, residual)

    def _choose_step(self, lead: Lead) -> Script[Step]:
        settings = self.settings
        ups = [self.up(site) for site in lead.problem.shares]
        if settings.step_size == "auto":
            # What a contractive codec leaves out arrives late, and late corrections destabilise.
            # With batches that matters less, as their noise has shortened the step already.
            kept = min(map(_kept, set(ups))) * _kept(self.down) if self.feedback else 1.0
            damping = kept ** (1 / 2 if self.batches == 1 else 1 / 4)
            return MeasuredStep(lead, _SAFETY * sqrt(self.chance) * damping)
        if settings.step_size != "theory":
            return Step(settings.step_size)
        constants = yield from ask_constants(settings, lead.problem, Action.CONSTANTS, self._q)
        theorem = theory.contractive_step if self.feedback else theory.unbiased_step
        return Step(theorem(constants, ups, self.down, self.chance, lead.sample))

    # Everyone.

    def _q(self, site: str) -> float:
        """The variance factor of a site's codec, which only the unbiased theorems use."""
        return 1.0 if self.feedback else self.up(site).q

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        """The replica's "point" is w, as that is where the residual is known."""
        vectors = [packet.decode() for packet in broadcast.packets]
        if broadcast.action == Action.START:
            replica["z"] = replica["point"] = vectors[0] if vectors else replica["point"]
            replica["operator"], replica["step"] = self.layout.zeros(), np.zeros(1)
        elif broadcast.action == Action.RESUME:
            replica["operator"] = replica["operator"] + vectors[0]
        elif broadcast.action in (Action.STEP, Action.REFRESH):
            z = self.layout.project(self._aim(replica) - vectors[0])
            if broadcast.action == Action.REFRESH:
                replica["point"] = replica["z"]
            replica["z"] = z
        if broadcast.scalars:
            replica["step"] = np.array(broadcast.scalars)

    def _aim(self, replica: Replica) -> Vector:
        """τz + (1 − τ)w − γF(w)"""
        z, w, gamma = replica["z"], replica["point"], float(replica["step"][0])
        aim: Vector = z + self.chance * (w - z) - gamma * replica["operator"]
        return aim

    def _half(self, replica: Replica) -> Vector:
        return self.layout.project(self._aim(replica))

    def _compress(
        self, sender: Sender, codec: Codec, vector: Vector, error: Vector | None
    ) -> tuple[Packet, Vector | None]:
        if self.feedback:
            return with_feedback(sender, codec, vector, error)
        return sender.encode(codec, vector), None

    # A site. Its memory holds F_m(w) as the coordinator has it, and its pending error.

    def answer(self, turn: Turn) -> Answer:
        task, memory, w = turn.task, turn.memory, turn.replica["point"]
        if turn.action == Action.CONSTANTS:
            parts = range(self.batches if self.batches > 1 else 0)
            batches = [batch_of(task.rows, self.batches, index) for index in parts]
            return tell_constants(task, batches, self._q(turn.name))
        if turn.action == Action.START:
            memory.clear()
            operator = memory["operator"] = task.loss_and_operator(w)[1]
            slope = local_slope(task, w, operator) if self.automatic else 0.0
            return Answer(operator=turn.encode(self.lossless, operator), slope=slope)
        if turn.action == Action.REFRESH:
            loss, operator = task.loss_and_operator(w)
            packet, memory["operator"] = delta_coded(
                turn, self.float32, operator, memory["operator"]
            )
            return Answer(
                operator=packet, error=norm(operator - memory["operator"]), loss=loss or 0.0
            )
        difference = float(turn.replica["step"][0]) * self._difference(turn)
        packet, error = self._compress(turn, self.up(turn.name), difference, memory.get("error"))
        if error is not None:
            memory["error"] = error
        if self._tells_size:
            return Answer(difference=packet, size=norm(difference))
        return Answer(difference=packet)

    def _difference(self, turn: Turn) -> Vector:
        """F_m(z½) − F_m(w), on all rows or with both terms on one random batch."""
        task, half = turn.task, self._half(turn.replica)
        if self.batches == 1:
            return task.loss_and_operator(half)[1] - turn.memory["operator"]
        index = int(turn.rng("batch").integers(self.batches))
        rows, weight = batch_of(task.rows, self.batches, index)
        return weight * (
            task.loss_and_operator(half, rows)[1]
            - task.loss_and_operator(turn.replica["point"], rows)[1]
        )


class Masha2(Masha1):
    """The loop with contractive codecs and error feedback."""

    form = "contractive"


class VrMasha1(Masha1):
    """MASHA1 on one batch a round."""

    batched = True


class VrMasha2(Masha2):
    """MASHA2 on one batch a round."""

    batched = True


def _kept(codec: Codec) -> float:
    """The share of a typical vector's energy that gets through. 1/δ is that of the worst vector."""
    sample = np.random.default_rng(0).standard_normal(codec.space.size).astype(codec.space.dtype)
    lost = norm(codec.decode(codec.encode(sample, 0), 0) - sample) / norm(sample)
    return max(1 - lost**2, 1 / codec.delta)
