"""The gradient oracle: a point goes down as a coded change, and the operators come up (uplinks.py).

Coding errors are in proportion to the changes, so they vanish as a method converges. Each
evaluation comes with a bound on its error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, log2
from typing import Any, Generic

import numpy as np

from tersefed_core.aggregation.fields import Rounded
from tersefed_core.arrays import Vector, norm
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import DivergedError, NonFiniteError
from tersefed_core.layout import Layout
from tersefed_core.methods.constants import tell_constants
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Script
from tersefed_core.methods.method import Method, S
from tersefed_core.methods.solvers.carry import Carry, best_multiple, last_step
from tersefed_core.methods.solvers.exact_hessians import Hessian, Octaves
from tersefed_core.methods.solvers.hessians import Hessians
from tersefed_core.methods.solvers.questions import (
    ACTIONS,
    ADAPTIVE,
    CONSTANTS,
    FEWEST_BITS,
    FIELDS,
    MOST_BITS,
    OWN_LOSS,
    PACKET_BITS,
    QUESTIONS,
    Question,
)
from tersefed_core.methods.solvers.uplinks import ROUNDING, Deltas, Expected, Summed
from tersefed_core.methods.solvers.worst_site import WorstSite, tell_loss, weight_and_gradient

HISTORY_BYTES = 256 << 20
"""What a method spends on remembering its evaluations, as a rule."""

_MASKED_VECTORS = 5
"""Reading a masked sum takes this many more."""
_FIRST_BITS = 6.0
"""The bits for an epoch's first evaluation, before a solver knows what its problem needs."""
_HEADER_VALUES, _HEADER_BITS = 100, 0.75
"""Below about 100 values a message is mostly header, so each halving earns nearly a bit more."""
_DISCORD_GAIN, _MOST_EXCESS = 0.3, 3
"""The extra bits upward follow part of each round's excess noise, capped so as not to overshoot."""
_CLEAR = 0.1
"""An epoch's first residual may be the reference, so its error is at most this part of it."""
_PROGRESS = 0.99
"""A residual must fall to this part of the best so far to count as progress."""
_HUGE = 2**16
"""An error this many times the operators' usual size is rounding that a huge one left behind."""
_WORTH_A_CARRY = 100
"""Values, below which the bits that a carry saves do not pay for its packet."""
_FARTHEST = 1e30
"""A point beyond this has diverged, and would soon overflow float32."""


class OracleMethod(Method[S], Generic[S]):
    """A method that only evaluates the pooled operator at points of its choice: the sites' half."""

    fields = FIELDS
    vectors = 16
    hessians: Hessians
    """Set by a method that asks for any."""
    summed = False
    """Whether the operators go straight into a masked sum, with no codec."""

    def __init__(self, settings: S, layout: Layout) -> None:
        super().__init__(settings, layout)
        # Sums of many changes would drift in float32.
        self.space = replace(self.space, dtype="float64")
        for spec in settings.codecs():
            for bits in range(FEWEST_BITS, PACKET_BITS + 1):
                self.pass_codec(spec, bits)
        self.carry: Carry | None = None
        if settings.codec_down == ADAPTIVE and layout.size >= _WORTH_A_CARRY:
            self.carry = Carry()
            self.codecs.append(self.carry)

    def mask(self) -> None:
        super().mask()
        if self.settings.codec_up == ADAPTIVE:
            self.summed, self.fields = True, {**self.fields, "operator": Rounded(self.space)}

    @property
    def sums_packets(self) -> bool:
        return not self.summed and super().sums_packets

    @property
    def only_sums(self) -> bool:
        return True  # the worst-site objective has the owners' consent for each site's loss

    def pass_codec(self, spec: str, bits: int) -> Codec:
        """The codec of each packet, where together they give about `bits` a value."""
        if spec != ADAPTIVE:
            return self.codec(spec)
        return self.codec(f"{spec}:{ceil(bits / ceil(bits / PACKET_BITS))}")

    def footprint(self) -> int:
        vectors = self.vectors + _MASKED_VECTORS * self.masked
        return vectors * self.layout.size * 8  # it works in float64, whatever the task's type

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        for packet in broadcast.packets:
            if isinstance(packet.codec, Octaves):
                replica["roots"] = packet.decode()
                continue
            step = packet.decode()
            if isinstance(packet.codec, Carry):
                step, replica["before"] = step * last_step(replica), replica["point"]
            moved = self.layout.project(replica["point"] + step)
            replica["point"] = moved.astype(self.layout.dtype, copy=False)

    def answer(self, turn: Turn) -> Answer:
        if turn.action == CONSTANTS:
            return tell_constants(turn.task)
        if turn.action == OWN_LOSS:
            return tell_loss(turn)
        question, weight, loss = QUESTIONS[turn.action], 1.0, None
        if turn.scalars:
            weight, gradient = weight_and_gradient(turn)
            operator = weight * gradient
        else:
            loss, operator = turn.task.loss_and_operator(turn.replica["point"])
        fields: dict[str, Any] = {"operator": operator}
        if not self.summed:
            codec = self.pass_codec(self.settings.codec_of(turn.name), question.bits)
            fields = Deltas.tell(turn, question, codec, operator)
        if question.afresh:
            fields["size"] = norm(operator)
        if question.with_loss and loss is not None:
            fields["loss"] = loss
        if question.with_hessian:
            fields["hessian"] = self.hessians.encode(turn, weight)
        return Answer(**fields)


@dataclass(slots=True)
class Evaluation:
    """The pooled operator at a point that every site holds."""

    point: Vector
    operator: Vector
    residual: float
    error: float
    """A bound on the operator's error."""
    noise: float
    """Its likely size, as the sites' errors are independent."""
    loss: float
    """The pooled loss, or 0 if the task has none."""
    hessian: Hessian | None
    """The pooled Hessian, if it was asked for at this point."""


class Oracle:
    """The coordinator's half, for one epoch. With `weights`, it evaluates the worst-site loss."""

    def __init__(
        self, method: OracleMethod[Any], lead: Lead, weights: WorstSite | None = None
    ) -> None:
        self.lead, self.layout, self._method, self._weights = lead, method.layout, method, weights
        self.bits = _FIRST_BITS
        """How finely to code a step and what it changes, where the codec is adaptive."""
        self.calls = 0
        """How often the sites have been asked for their operators."""
        self._specs = {method.settings.codec_of(site) for site in lead.problem.shares}
        self._uplink = Summed() if method.summed else Deltas(self.layout.size)
        self._scale = weights.penalty if weights else 1.0
        """What the sites' answers are multiples of."""
        self._last: Evaluation | None = None
        self._size = 0.0
        """Σ p_m‖F_m‖ when the sites last began afresh."""
        self._discord = 0.0
        """More bits upward, while the sites' changes are much larger than their mean."""
        self._spare = _HEADER_BITS * log2(1 + _HEADER_VALUES / self.layout.size)
        """More bits for a small model."""
        self._best, self._improved_at = inf, 0

    def open(self, with_hessian: bool = False) -> Script[Evaluation]:
        """Evaluates and observes the epoch's first point, where nothing is held yet."""
        here = yield from self._ask(self.bits + self._spare, None, (), True, with_hessian)
        while here.error > _CLEAR * here.residual and not self.is_solution(here):
            before, here = here, (yield from self._ask_again(here))
            if here.error >= before.error:
                break
        if self.lead.progress.reference is None and self._cancels(here):
            # The first point is the solution, and no residual could be a fraction of this one.
            self.lead.progress.reference = self._size
        self.observe(here)
        return here

    def evaluate(
        self,
        wanted: Vector,
        base: Evaluation | None = None,
        with_hessian: bool = False,
        kept: float = 1.0,
    ) -> Script[Evaluation]:
        """Evaluates at a point near `wanted`.

        With a `base`, it spends more packets or rounds if coding would drown what differs from it.
        `kept` is the share of the base's operator that the solver expects to find there.
        """
        wanted = self.layout.project(wanted)
        if not norm(wanted) < _FARTHEST:
            raise DivergedError("the point grew without bound")
        bits = self.bits + self._spare
        packets = yield from self._approach(wanted, base, bits)
        last, summed = self._last, self._method.summed
        assert last
        near = base or last
        guesses = norm(wanted - near.point), self._scale * near.residual
        expected = Expected(self._scale * near.operator, guesses, kept=kept)
        there = yield from self._ask(bits + self._discord, expected, packets, False, with_hessian)
        if there.noise and (change := norm(there.operator - last.operator)) and not summed:
            excess = min(log2(there.noise / change) + bits, _MOST_EXCESS)
            self._discord = min(max(self._discord + _DISCORD_GAIN * excess, 0), PACKET_BITS)
        return (yield from self._clear_up(there, base))

    def observe(self, here: Evaluation) -> None:
        """Reports an evaluation to the run, which ends there if that meets the tolerance."""
        if here.residual + here.error < _PROGRESS * self._best:
            self._best = here.residual + here.error
            self.note_progress()
        loss = here.loss if self.lead.problem.has_loss else None
        self.lead.observe(here.point, here.residual, here.error, loss)

    def is_solution(self, here: Evaluation) -> bool:
        return here.residual + here.error <= self.lead.target

    def note_progress(self) -> None:
        """Puts off `is_stalled`, as a smaller residual does by itself."""
        self._improved_at = self.calls

    def is_stalled(self, patience: int) -> bool:
        """Whether the last `patience` calls, and the last third of all, brought nothing."""
        return self.calls - self._improved_at > max(patience, self.calls / 3)

    def _cancels(self, here: Evaluation) -> bool:
        """Whether the sites' operators cancel but for their own rounding and that of their sum."""
        size, members = self._size or 1.0, len(self.lead.problem.shares)
        left = self.layout.residual(here.point, here.operator / size) + here.error / size
        return left <= 16 * float(np.finfo(self.layout.dtype).eps) + 10 * members * ROUNDING

    def _approach(
        self, wanted: Vector, base: Evaluation | None, bits: float
    ) -> Script[list[Packet]]:
        """The packets that take the sites near `wanted`. Any that must come first cost no round."""
        spec, lead = self._method.settings.codec_down, self.lead
        length = norm(wanted - base.point) if base else inf
        # Near enough is four times the error that the bits promise, or else half of the step.
        near = length * (2 ** (2 - bits) if spec == ADAPTIVE else 0.5)
        last = inf
        while True:
            left = np.subtract(wanted, lead.replica["point"], dtype=np.float64)
            packets = self._carry(left) if last == inf else []
            distance = norm(left)
            needed = log2(distance / length) + bits if base and distance and length else bits
            packet = lead.encode(self._method.pass_codec(spec, _whole(needed)), left)
            packet.add_to(left, -1.0)
            packets.append(packet)
            if norm(left) <= near or not near or distance >= last:
                return packets
            last = distance
            yield Ask(Broadcast(packets=packets))

    def _carry(self, left: Vector) -> list[Packet]:
        """Takes out of `left` what the last step foretells of it."""
        if not self._method.carry:
            return []
        replica, last = self.lead.replica, last_step(self.lead.replica)
        packet = self.lead.encode(self._method.carry, best_multiple(left, last))
        left -= self.layout.project(replica["point"] + packet.decode() * last) - replica["point"]
        return [packet]

    def _clear_up(self, here: Evaluation, base: Evaluation | None) -> Script[Evaluation]:
        """Asks again while the error hides the operator, or only confirming it is left to do."""
        stuck = restarted = False
        while not self.is_solution(here):
            drowned = base is not None and 2 * here.noise > max(
                here.residual, norm(here.operator - base.operator)
            )
            if not (drowned or here.residual < self.lead.target) or (stuck and restarted):
                break
            # Only starting afresh sheds rounding, such as that of a huge operator on the way.
            afresh = not restarted and (stuck or here.error > _HUGE * self._size > 0)
            before, here = here, (yield from self._ask_again(here, afresh))
            stuck, restarted = here.error >= before.error and not afresh, restarted or afresh
        return here

    def _ask_again(self, here: Evaluation, afresh: bool = False) -> Script[Evaluation]:
        visible = here.residual > 2 * here.noise
        expected = Expected(self._scale * here.operator, (self._scale * here.noise,), repeats=True)
        bits = PACKET_BITS if visible else 2 * PACKET_BITS
        again = yield from self._ask(bits, expected, afresh=afresh)
        again.hessian = here.hessian
        return again

    def _ask(
        self,
        bits: float,
        expected: Expected | None,
        move: Sequence[Packet] = (),
        afresh: bool = False,
        with_hessian: bool = False,
    ) -> Script[Evaluation]:
        lead, method, weights, scale = self.lead, self._method, self._weights, self._scale
        forecasts = self._uplink.forecast(bits, expected, with_hessian)
        # All answers have one shape, so beside a fixed codec the adaptive one gets one packet too.
        coded = ADAPTIVE in self._specs and not method.summed
        bits = _whole(bits if len(self._specs) == 1 else min(bits, PACKET_BITS)) * coded
        question = Question(with_hessian, afresh, lead.problem.has_loss and not weights, bits)
        broadcast = Broadcast(ACTIONS[question], list(move))
        self.calls += 1
        if weights:
            if move or weights.level is None:
                yield from weights.solve(broadcast.packets)
            assert weights.level is not None
            broadcast = Broadcast(broadcast.action, scalars=[weights.level])
        if with_hessian:
            packets, wanted = method.hessians.prepare(lead, scale)
            broadcast.packets, forecasts = [*broadcast.packets, *packets], forecasts | wanted
        fields = (
            *(["operator"] if method.summed else [*question.passes, "error"]),
            *question.extras,
        )
        calls = (not weights) + with_hessian
        total = yield Ask(broadcast, fields=fields, calls=calls, forecasts=forecasts)
        if afresh:
            self._size = total["size"] / scale
        reading = self._uplink.read(total, question, scale * self._size)
        point, operator = lead.replica["point"], reading.operator
        operator = operator / scale if weights else operator
        if not (residual := self.layout.residual(point, operator)) < inf:
            raise NonFiniteError("the operator overflowed")
        loss = weights.loss if weights else total.fields.get("loss", 0.0)
        hessian = method.hessians.read(lead, total, scale) if with_hessian else None
        errors = reading.errors.bound / scale, reading.errors.likely / scale
        self._last = Evaluation(point, operator, residual, *errors, loss, hessian)
        return self._last


def _whole(bits: float) -> int:
    return round(min(max(bits, FEWEST_BITS), MOST_BITS))
