"""A vector as it travels: a codec's bytes, with the seed that decodes them."""

from dataclasses import dataclass

from tersefed_core.arrays import Buffer, Vector
from tersefed_core.codecs.codec import Codec


@dataclass(slots=True)
class Packet:
    """A coded vector. It belongs to the round and the sender that made it."""

    codec: Codec
    payload: Buffer
    seed: int

    def decode(self) -> Vector:
        """An array that the caller may write to, even if a plug-in gives a view of the payload."""
        vector = self.codec.decode(self.payload, self.seed)
        return vector.astype(self.codec.space.dtype, copy=vector.base is not None)

    def add_to(self, total: Vector, weight: float = 1.0) -> None:
        """Adds `weight` times the decoded vector to `total`, in place."""
        self.codec.add(self.payload, self.seed, weight, total)
