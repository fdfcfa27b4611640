"""The delta-coded link: a point goes down and the operators come up, each as a coded change.

Coding errors are in proportion to the changes, so they vanish as a method converges. Each site
also reports how far its operator is from what it has sent, which bounds the error of the sum.
"""

from dataclasses import dataclass, replace
from math import ceil, inf, log2
from typing import Any, Generic

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import DivergedError, NonFiniteError
from tersefed_core.layout import Layout
from tersefed_core.methods.coding import delta_coded
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Packet, Replica, Script, Total
from tersefed_core.methods.method import Method, S

ADAPTIVE = "rotate"
"""This codec, named with no bits, gets its bits round by round."""
FEWEST_BITS, PACKET_BITS, MOST_BITS = 2, 8, 24

# An action is the bits to answer with, plus these flags.
WITH_LOSS, AFRESH = 32, 64
OWN_ACTION = 128
"""This and its doubles are free for a method's own kinds of round."""

HISTORY_BYTES = 256 << 20
"""The most that a method spends on remembering its readings."""

_ROUNDING = float(np.finfo(np.float64).eps)
_FARTHEST = 1e30


class Linked(Method[S], Generic[S]):
    """A method that only reads the pooled operator at points of its choice: the sites' half."""

    def __init__(self, settings: S, layout: Layout) -> None:
        super().__init__(settings, layout)
        # Sums of many changes would drift in float32.
        self.space = replace(self.space, dtype="float64")
        for spec in settings.codecs():
            for bits in range(FEWEST_BITS, PACKET_BITS + 1):
                self.passes(spec, bits)

    def passes(self, spec: str, bits: int) -> list[Codec]:
        """The codecs that give about `bits` a value when each codes what the last left out."""
        if spec != ADAPTIVE:
            return [self.codec(spec)]
        count = ceil(bits / PACKET_BITS)
        return [self.codec(f"{spec}:{ceil(bits / count)}")] * count

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        for packet in broadcast.packets:
            moved = self.layout.project(replica["point"] + packet.decode())
            replica["point"] = moved.astype(self.layout.dtype, copy=False)

    def answer(self, turn: Turn) -> Answer:
        loss, operator = turn.task.loss_and_operator(turn.replica["point"])
        return self.tell(turn, operator, loss)

    def tell(self, turn: Turn, operator: Vector, loss: float | None = None) -> Answer:
        """The coded change, its error, the operator's size if afresh, and the loss if asked."""
        held, drift = turn.memory.get("held"), turn.memory.get("drift", 0.0)
        if held is None or turn.action & AFRESH:
            held, drift = np.zeros(len(operator)), 0.0
        packets = []
        for codec in self.passes(self.settings.codec_of(turn.name), turn.action % WITH_LOSS):
            # At most this much rounding sets the coordinator's sum apart from that of the `held`.
            drift = drift + _ROUNDING * (turn.members * norm(operator - held) + norm(operator))
            packet, held = delta_coded(turn, codec, operator, held)
            packets.append(packet)
        turn.memory.update(held=held, drift=np.array(drift))
        scalars = [norm(operator - held) + float(drift)]
        if turn.action & AFRESH:
            scalars.append(norm(operator))
        if turn.action & WITH_LOSS and loss is not None:
            scalars.append(loss)
        return Answer(packets, scalars)


@dataclass(frozen=True, slots=True)
class Reading:
    """The pooled operator at a point that every site holds."""

    point: Vector
    operator: Vector
    residual: float
    error: float
    """Σ p_m‖error_m‖, a bound on the operator's error."""
    noise: float
    """√Σ p_m²‖error_m‖², its likely size, as the sites' errors are independent."""
    loss: float
    """0 where there is none."""


class Link:
    """The coordinator's half, for one epoch."""

    def __init__(self, method: Linked[Any], lead: Lead) -> None:
        self.lead, self.layout, self._method = lead, method.layout, method
        self.bits = 6.0
        """How finely to code a step and what it changes, where the codec is adaptive."""
        self._sum: Vector = np.zeros(self.layout.size)
        self._size = 0.0
        """Σ p_m‖F_m‖ when the sites last began afresh."""
        self._discord = 0.0
        """More bits upward, while the sites' changes are much larger than their mean."""
        self._spare = 0.75 * log2(1 + 100 / self.layout.size)
        """More bits for a small model, whose messages are mostly headers."""
        self.readings = 0
        self._best, self._improved_at = inf, 0

    def open(self) -> Script[Reading]:
        """Reads and observes the point that the epoch starts from, where nothing is held yet."""
        reading = yield from self._ask(self.bits + self._spare, afresh=True)
        while reading.error > 0.1 * reading.residual and not self.is_solution(reading):
            before, reading = reading, (yield from self._ask_again(reading))
            if reading.error >= before.error:
                break
        if self.lead.progress.reference is None and self._cancels(reading):
            # The first point is the solution, and no residual could be a fraction of this one.
            self.lead.progress.reference = self._size
        self.observe(reading)
        return reading

    def read(self, wanted: Vector, base: Reading | None = None) -> Script[Reading]:
        """Reads at a point near `wanted`.

        With a `base`, it spends more packets or rounds if coding would drown what differs from it.
        """
        wanted = self.layout.project(wanted)
        if not norm(wanted) < _FARTHEST:
            raise DivergedError("the point grew without bound")
        bits = self.bits + self._spare
        packet = yield from self._approach(wanted, base, bits)
        before = self._sum
        reading = yield from self._ask(bits + self._discord, packet)
        if reading.noise and (change := norm(reading.operator - before)):
            excess = min(log2(reading.noise / change) + bits, 3)
            self._discord = min(max(self._discord + 0.3 * excess, 0), PACKET_BITS)
        return (yield from self._clear_up(reading, base))

    def observe(self, reading: Reading) -> None:
        if reading.residual + reading.error < 0.99 * self._best:
            self._best = reading.residual + reading.error
            self.note_progress()
        loss = reading.loss if self.lead.problem.has_loss else None
        self.lead.observe(reading.point, reading.residual, reading.error, loss)

    def is_solution(self, reading: Reading) -> bool:
        return reading.residual + reading.error <= self.lead.target

    def note_progress(self) -> None:
        """A smaller residual counts by itself. This is for other kinds."""
        self._improved_at = self.readings

    def is_stalled(self, patience: int) -> bool:
        """Whether the last `patience` readings, and the last third of all, brought nothing."""
        return self.readings - self._improved_at > max(patience, self.readings / 3)

    def _cancels(self, reading: Reading) -> bool:
        """Whether the sites' operators cancel but for rounding."""
        size, members = self._size or 1.0, len(self.lead.problem.shares)
        left = self.layout.residual(reading.point, reading.operator / size) + reading.error / size
        return left <= 16 * float(np.finfo(self.layout.dtype).eps) + 10 * members * _ROUNDING

    def _approach(self, wanted: Vector, base: Reading | None, bits: float) -> Script[Packet]:
        """The packet that takes the sites near `wanted`. Any that must come first cost no round."""
        spec, lead = self._method.settings.codec_down, self.lead
        length = norm(wanted - base.point) if base else inf
        near = length * (2 ** (2 - bits) if spec == ADAPTIVE else 0.5)
        last = inf
        while True:
            left = np.subtract(wanted, lead.replica["point"], dtype=np.float64)
            distance = norm(left)
            needed = log2(distance / length) + bits if base and distance and length else bits
            packet = lead.encode(self._method.passes(spec, _whole(needed))[0], left)
            packet.add_to(left, -1.0)
            if norm(left) <= near or not near or distance >= last:
                return packet
            last = distance
            yield Ask(Broadcast(packets=[packet]))

    def _clear_up(self, reading: Reading, base: Reading | None) -> Script[Reading]:
        """Asks again while the error hides the reading, or all that is missing is to confirm it."""
        stuck = restarted = False
        while not self.is_solution(reading):
            drowned = base is not None and 2 * reading.noise > max(
                reading.residual, norm(reading.operator - base.operator)
            )
            if not (drowned or reading.residual < self.lead.target) or (stuck and restarted):
                break
            # Only starting afresh sheds rounding, such as that of a huge operator on the way.
            afresh = not restarted and (stuck or reading.error > 2**16 * self._size > 0)
            before, reading = reading, (yield from self._ask_again(reading, afresh))
            stuck, restarted = reading.error >= before.error and not afresh, restarted or afresh
        return reading

    def _ask_again(self, reading: Reading, afresh: bool = False) -> Script[Reading]:
        visible = reading.residual > 2 * reading.noise
        return self._ask(PACKET_BITS if visible else 2 * PACKET_BITS, afresh=afresh)

    def _ask(
        self, bits: float, packet: Packet | None = None, afresh: bool = False
    ) -> Script[Reading]:
        settings, lead = self._method.settings, self.lead
        specs = {settings.codec_of(site) for site in lead.problem.shares}
        # All answers have one shape, so beside a fixed codec the adaptive one gets one packet too.
        bits = _whole(bits if len(specs) == 1 else min(bits, PACKET_BITS)) * (ADAPTIVE in specs)
        broadcast = Broadcast(bits + AFRESH * afresh, [packet] if packet else [])
        spaces = [self._method.space] * max(1, ceil(bits / PACKET_BITS))
        self.readings += 1
        total, loss = yield from self._exchange(Ask(broadcast, spaces, 1 + afresh))
        if afresh:
            self._sum, self._size = np.zeros_like(self._sum), total.sum(1)
        self._sum = sum(total.vectors, self._sum)
        point, errors = lead.replica["point"], total.shares * abs(total.scalars[:, 0])
        residual = self.layout.residual(point, self._sum)
        if not residual < inf:
            raise NonFiniteError("the operator overflowed")
        return Reading(point, self._sum, residual, float(errors.sum()), norm(errors), loss)

    def _exchange(self, ask: Ask) -> Script[tuple[Total, float]]:
        """The answers to `ask`, and the loss."""
        if not self.lead.problem.has_loss:
            return (yield ask), 0.0
        broadcast = replace(ask.broadcast, action=ask.broadcast.action + WITH_LOSS)
        total = yield replace(ask, broadcast=broadcast, scalars=ask.scalars + 1)
        return total, total.sum(-1)


def _whole(bits: float) -> int:
    return round(min(max(bits, FEWEST_BITS), MOST_BITS))
