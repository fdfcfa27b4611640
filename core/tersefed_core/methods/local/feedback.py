"""Error feedback for local steps.

Plain error feedback suits one gradient at a time. Many local steps, though, go most of the way to a
minimum, and ask for the same move again in every round until it is sent. The error then winds up,
overshoots, and can grow without bound. Each end has its own cure.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tersefed_core.arrays import Tensors, Vector
from tersefed_core.codecs.codec import Codec
from tersefed_core.codecs.plain import Plain
from tersefed_core.layout import Layout
from tersefed_core.methods.coding import Encode, feed_back
from tersefed_core.methods.exchange import Packet, Sender

_WATCHED = 1 << 18
"""`unwind` judges a longer broadcast by a sample of about this many values."""


def resume(layout: Layout, point: Vector, memory: Tensors) -> Vector:
    """A new array with a site's start: past the moves that it has made and not yet sent."""
    if (error := memory.get("error")) is None:
        return point.copy()
    start, size = np.empty_like(point), len(error)
    np.add(point[:size], error, out=start[:size])
    start[size:] = point[size:]
    return layout.project(start)


def send_up(sender: Sender, codec: Codec, owed: Vector, memory: Tensors) -> Packet:
    """Codes how far a site stands from the shared point. It uses `owed` up."""
    if isinstance(codec, Plain):
        return Packet(codec, codec.take(owed), seed=0)
    return keep_unsent(partial(sender.encode, codec), owed, memory)


def keep_unsent(encode: Encode, owed: Vector, memory: Tensors) -> Packet:
    """Codes `owed`, and leaves what the packet lacks of it for `resume`. It uses `owed` up."""
    packet, _ = feed_back(encode, owed)
    memory["error"] = owed
    return packet


@dataclass
class Downlink:
    """The coordinator's error feedback."""

    error: Vector | None = None
    """What its broadcasts have left out."""
    sent: Vector | None = None
    """A sample of the last one."""

    def send(self, sender: Sender, codec: Codec, step: Vector) -> tuple[Packet, Vector]:
        """The packet, and a new array with what it holds. It uses `step` up."""
        if isinstance(codec, Plain):
            packet = Packet(codec, codec.take(step), seed=0)
            return packet, packet.decode()
        encode = partial(sender.encode, codec)
        packet, sent = feed_back(encode, step, self._let_go(), decode=True)
        self.error, self.sent = step, _sample(sent)
        return packet, sent

    def _let_go(self) -> Vector | None:
        error, self.error = self.error, None
        return error

    def unwind(self, change: Vector) -> float:
        """Drops the error as far as the sites now undo the last broadcast.

        If they take back half of it or more, it went at least twice too far, and none is kept.
        Returns the share of any momentum to keep. That is cut from a quarter on, since the codec's
        delay can make it swing too.
        """
        sent, self.sent = self.sent, None
        if sent is None or self.error is None:
            return 1.0
        if (against := -float(np.vdot(_sample(change), sent))) <= 0:
            return 1.0
        kept = max(1 - 2 * against / (float(np.vdot(sent, sent)) or against), 0.0)
        self.error = kept * self.error
        return min(2 * kept, 1.0)


def _sample(vector: Vector) -> Vector:
    # An odd stride meets every column of a matrix whose width is a power of two.
    return vector[:: len(vector) // _WATCHED | 1].copy()
