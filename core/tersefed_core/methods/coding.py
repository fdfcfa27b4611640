"""The two ways to make a lossy, contractive codec lose nothing in the long run."""

from collections.abc import Callable
from functools import partial

from tersefed_core.arrays import Vector
from tersefed_core.codecs.codec import Codec
from tersefed_core.methods.exchange import Packet, Sender

Encode = Callable[[Vector], Packet]


def delta_coded(sender: Sender, codec: Codec, value: Vector, held: Vector) -> tuple[Packet, Vector]:
    """Codes the change from what the other end holds.

    Args:
        sender: The `Lead` or the `Turn`.
        codec: A contractive codec of the method's.
        value: What the other end should come to hold.
        held: What it holds now.

    Returns:
        The packet, and the new `held`.

    Example:
        packet, turn.memory["held"] = delta_coded(turn, self.up(turn.name), operator, held)
    """
    packet = sender.encode(codec, value - held)
    held = held.copy()
    packet.add_to(held)
    return packet, held


def with_feedback(
    sender: Sender, codec: Codec, value: Vector, error: Vector | None
) -> tuple[Packet, Vector]:
    """Codes a vector plus what earlier packets left out.

    Args:
        sender: The `Lead` or the `Turn`.
        codec: A contractive codec of the method's.
        value: The vector to send.
        error: What the last call returned, or None at first.

    Returns:
        The packet, and the new error.

    Example:
        packet, turn.memory["error"] = with_feedback(turn, codec, step, turn.memory.get("error"))
    """
    owed = value.copy()
    return feed_back(partial(sender.encode, codec), owed, error)[0], owed


def feed_back(
    encode: Encode, owed: Vector, error: Vector | None = None, decode: bool = False
) -> tuple[Packet, Vector]:
    """Error feedback in place: codes `owed` plus `error`, and leaves the new error in `owed`.

    Beside the packet it returns what that holds. As that takes a vector's memory, it is left empty
    unless `decode` asks for it.
    """
    if error is not None:
        owed += error
    del error  # if the caller has let go of it, it is freed before the codec runs
    packet = encode(owed)
    if not decode:
        packet.add_to(owed, -1.0)
        return packet, owed[:0]
    owed -= (sent := packet.decode())
    return packet, sent
