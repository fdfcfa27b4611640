"""What a method's two halves say to each other in one round."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tersefed_core.aggregation.fields import Forecast, Norms
from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Codec, Space
from tersefed_core.errors import InputError
from tersefed_core.protocol.packets import Packet as Packet
from tersefed_core.seeds import derive_seed

Replica = dict[str, Array]
"""What every site and the coordinator hold alike. An epoch starts with just "point"."""
STEPS = "steps"
"""The field in which a site tells its local steps, over its share, so that the total is a count."""


@dataclass(slots=True)
class Broadcast:
    """What the coordinator says in a round. Every site applies it; those asked also answer.

    Args:
        action: Which of the method's kinds of round this is. Make the commonest 0, which costs no
            bytes.
        packets: Vectors, each from `lead.encode`.
        scalars: Numbers, which a site finds in `turn.scalars`.

    Example:
        Broadcast(packets=[lead.encode(self.down, step)], scalars=[step_size])
    """

    action: int = 0
    packets: Sequence[Packet] = ()
    scalars: Sequence[float] = ()


@dataclass(slots=True)
class Ask:
    """A broadcast, and the fields that the answers to it must hold.

    One that asks for nothing is no round: each site gets it along with its next request.

    Args:
        broadcast: What the sites are told.
        vectors: In place of `fields`, the space of each unnamed vector of an answer.
        scalars: In place of `fields`, how many unnamed numbers an answer holds. The coordinator
            sees each site's, so that needs the owners' consent.
        sampled: Ask a random `sites.fraction` of the members, and not all.
        calls: Operator calls that an answer costs a site, where all of its rows make one call.
        fields: Names from `Method.fields`.
        counted: If false it is no round, like a report: the budget and the curve leave it out.
        forecasts: For the built-in methods' masked vectors, the size that each sum should have.
        steps: The local steps that an answer should take. It tells those taken in its field
            "steps", so a slow site may be told to send what it has.

    Example:
        total = yield Ask(Broadcast(packets=[move]), fields=("change", "loss"))
    """

    broadcast: Broadcast
    vectors: Sequence[Space] = ()
    scalars: int = 0
    sampled: bool = False
    calls: float = 1.0
    fields: Sequence[str] = ()
    counted: bool = True
    forecasts: Mapping[str, Forecast] | None = None
    steps: int = 0


class Answer:
    """A site's reply in one round. It holds exactly what the `Ask` called for.

    Args:
        packets: The unnamed vectors, for an `Ask` with `vectors`.
        scalars: The unnamed numbers, for an `Ask` with `scalars`.
        **fields: The site's own values, with no weight: a packet for a `Coded` field, and
            otherwise a number or an array.

    Example:
        return Answer(change=turn.encode(self.up(turn.name), change), loss=loss)
    """

    __slots__ = ("fields", "packets", "scalars")

    def __init__(
        self, packets: Sequence[Packet] = (), scalars: Sequence[float] = (), **fields: Any
    ) -> None:
        self.packets, self.scalars, self.fields = packets, scalars, fields


def unnamed(kind: str, count: int) -> list[str]:
    """The fields that stand for unnamed vectors or scalars. They sort as they are numbered."""
    return [f"{kind} {index:05}" for index in range(count)]


class Total:
    """The answers of one round, reduced. `total["loss"]` is one field's.

    The sums are over the sites that answered. Their shares are not scaled up for the others.
    """

    def __init__(
        self,
        fields: dict[str, Any],
        sites: list[str],
        shares: Mapping[str, float],
        rounding: Mapping[str, Norms] | None = None,
    ) -> None:
        self.fields, self.sites, self._shares = fields, sites, shares
        self.rounding = rounding or {}
        """Under masks, the error that adding them has left in each vector."""

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @cached_property
    def shares(self) -> Array:
        """p_m of each site that answered."""
        return np.array([self._shares[site] for site in self.sites])

    # For an `Ask` with unnamed vectors and scalars.

    @cached_property
    def vectors(self) -> list[Vector]:
        """Σ p_m v_m of each vector."""
        return [self.fields.pop(name) for name in sorted(self.fields) if name.startswith("vector ")]

    @cached_property
    def scalars(self) -> Array:
        """One row for each site that answered."""
        columns = [self[name] for name in sorted(self.fields) if name.startswith("scalar ")]
        return np.array([[column[site] for column in columns] for site in self.sites])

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
    salt: tuple[str, ...] = ()
    """A secret part of the codecs' seeds, where a packet is decoded only by its sender."""

    def encode(self, codec: Codec, vector: Vector) -> Packet:
        seed = derive_seed(*self.origin, self.codecs.index(codec), *self.salt)
        if not isinstance(payload := codec.encode(vector, seed), Buffer):
            raise InputError(f"{type(codec).__name__}.encode must return bytes.")
        return Packet(codec, payload, seed)

    def seed(self, purpose: str) -> int:
        return derive_seed(*self.origin, purpose)

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(self.seed(purpose))
