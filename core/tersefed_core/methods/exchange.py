"""What a method's two halves say to each other in one round."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Codec, Space
from tersefed_core.errors import InputError
from tersefed_core.seeds import derive_seed

Replica = dict[str, Array]
"""What every site and the coordinator hold alike. An epoch starts with just "point"."""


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
        self.codec.add(self.payload, self.seed, weight, total)


@dataclass(slots=True)
class Broadcast:
    """From the coordinator. Every site applies it sooner or later; those asked also answer."""

    action: int = 0
    """Which of the method's kinds of round this is. Make the commonest 0, which costs no bytes."""
    packets: Sequence[Packet] = ()
    scalars: Sequence[float] = ()


@dataclass(slots=True)
class Ask:
    """A broadcast, and the shape of the answers that it calls for.

    One that calls for nothing is no round: each site gets it along with its next request.
    """

    broadcast: Broadcast
    vectors: Sequence[Space] = ()
    """The space of each vector in an answer."""
    scalars: int = 0
    sampled: bool = False
    """Ask a random `sites.fraction` of the members, and not all."""
    calls: float = 1.0
    """Operator calls that an answer costs a site, where all of its rows make one call."""


@dataclass(slots=True)
class Answer:
    packets: Sequence[Packet] = ()
    scalars: Sequence[float] = ()


@dataclass(slots=True)
class Total:
    """The answers of one round. No method ever sees one site's vector."""

    vectors: list[Vector]
    """Σ p_m v_m over the sites that answered; the shares are not scaled up for the others."""
    scalars: Array
    """One row for each site that answered."""
    shares: Array
    sites: list[str]

    def sum(self, column: int) -> float:
        """Σ p_m s_m of one scalar."""
        return float(self.shares @ self.scalars[:, column])


T = TypeVar("T")
Script = Generator[Ask, Total, T]
"""A coordinator's half: yields a request, gets the combined answers, and in the end returns T."""


class Sender:
    """One end of one round: the source of its packets and its randomness."""

    codecs: Sequence[Codec]
    origin: tuple[int, int, int, str]
    """The job's seed, the epoch, the round, and the site's name or "" for the coordinator."""

    def encode(self, codec: Codec, vector: Vector) -> Packet:
        seed = derive_seed(*self.origin, self.codecs.index(codec))
        if not isinstance(payload := codec.encode(vector, seed), Buffer):
            raise InputError(f"{type(codec).__name__}.encode must return bytes.")
        return Packet(codec, payload, seed)

    def seed(self, purpose: str) -> int:
        return derive_seed(*self.origin, purpose)

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(self.seed(purpose))
