"""The two ways to make a lossy, contractive codec lose nothing in the long run."""

from tersefed_core.arrays import Vector
from tersefed_core.codecs.codec import Codec
from tersefed_core.methods.exchange import Packet, Sender


def delta_coded(sender: Sender, codec: Codec, value: Vector, held: Vector) -> tuple[Packet, Vector]:
    """Codes the change from what the other end holds. Returns the packet, and the new `held`."""
    packet = sender.encode(codec, value - held)
    held = held.copy()
    packet.add_to(held)
    return packet, held


def with_feedback(
    sender: Sender, codec: Codec, value: Vector, error: Vector | None
) -> tuple[Packet, Vector]:
    """Codes `value` plus what earlier packets left out. Returns the packet, and the new error."""
    owed = value.copy()
    if error is not None:
        owed += error
    packet = sender.encode(codec, owed)
    packet.add_to(owed, -1.0)
    return packet, owed
