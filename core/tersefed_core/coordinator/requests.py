"""What a script asks of the sites, and what it gets back."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

from tersefed_core.aggregation.fields import Forecast, Norms
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import NonFiniteError
from tersefed_core.protocol.messages import MASKING, Kind, Message, Parcel


class Masking(NamedTuple):
    """What makes a question one attempt at a masked sum."""

    ticket: int
    attempt: bytes

    def applied(self, message: Message) -> Message:
        payloads = [*message.payloads, (MASKING, self.attempt)]
        return replace(message, payloads=payloads, ticket=self.ticket)


class Collector(Protocol):
    """Takes the replies of the sites that one trip asks."""

    ticket: int

    def parcels(self, site: str) -> Sequence[Parcel]: ...

    def add(self, site: str, reply: Message) -> None:
        """Raises PacketError or NonFiniteError, having changed nothing."""

    def needs_key(self, site: str, answered: bool) -> bool:
        """Whether the trip is in vain if this site loses its key now."""

    def close(self) -> tuple[dict[str, Any], list[str]]:
        """The totals so far as they can be read, and the sites in them. Raises NonFiniteError."""


class Needs(Enum):
    """Whose replies a request needs."""

    ALL = auto()
    """A site that misses the deadline changes the problem, so the run regroups without it."""
    QUORUM = auto()
    """All are asked, and after the deadline the request closes with those that answered."""
    THOSE_AT_HAND = auto()
    """As QUORUM, but a site that is away is not even asked."""


@dataclass(slots=True)
class Request:
    """What a script wants of the sites."""

    kind: Kind
    epoch: int
    round: int
    """With `epoch`, which is 0 in the set-up, the number that a reply repeats."""
    layout: ReplyLayout
    parcels: Callable[[str, Masking | None], Sequence[Parcel]]
    """All that a given site must be sent in order to answer."""
    members: Collection[str]
    sites: Sequence[str]
    """The members that may be asked, in name order."""
    needs: Needs = Needs.ALL
    codecs: Sequence[Codec] = ()
    shares: Mapping[str, float] = field(default_factory=dict)
    turn_size: int = 0
    """How many sites one round asks, or 0 if this request is no round."""
    sampled: bool = False
    """One random turn is asked, and not all of them."""
    topic: str = ""
    unit: float | None = None
    """Where the sites weigh their answers, what turns a weight under masks into a share."""
    forecasts: Mapping[str, Forecast] = field(default_factory=dict)
    whole: bool = False
    """Its sums are of no use unless every site answers."""
    collect: Callable[[Sequence[str]], Collector] | None = None
    """Called with the sites that are chosen. The default adds replies that have no masks."""
    can_be_alone: Callable[[str], bool] = lambda site: True
    follows_up: bool = False
    """It asks for no new work."""
    steps: int = 0
    """The local steps that it asks for. A site that is hurried answers with fewer."""
    spare: int = 0
    """How many sites that meet a NaN it can do without."""


@dataclass(slots=True)
class Replies:
    """What a script gets back."""

    totals: dict[str, Any]
    sites: list[str]
    """Those whose replies are in the totals, in name order."""
    non_finite: NonFiniteError | None
    """If set, the totals must not be used."""
    seconds: dict[str, float]
    late: tuple[str, ...]
    absent: tuple[str, ...]
    in_vain: bool = False
    """A site lost a key that the trip needed."""
    rounding: Mapping[str, Norms] | None = None
    spoilt: tuple[str, ...] = ()
    """The sites that met a NaN or an infinity."""
    hurried: tuple[str, ...] = ()


T = TypeVar("T")
Requests = Generator[Request, Replies, T]
"""A phase's script: yields each request, gets its replies, and in the end returns T."""
