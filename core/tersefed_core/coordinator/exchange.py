"""One request to the sites, from the choice of whom to ask until its replies are totals."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np

from tersefed_core.aggregation.aggregator import Aggregator
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import NonFiniteError, PacketError, listing
from tersefed_core.protocol.messages import Kind, Message, Parcel
from tersefed_core.seeds import derive_seed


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
    parcels: Callable[[str], Sequence[Parcel]]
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


T = TypeVar("T")
Requests = Generator[Request, Replies, T]
"""A phase's script: yields each request, gets its replies, and in the end returns T."""


class Exchange:
    """An open request: who owes a reply, who is still to be asked, and the totals so far."""

    def __init__(self, request: Request, seed: int) -> None:
        self.request, self._seed = request, seed
        self.invited = False
        """Whether the sites to ask have been chosen."""
        self.awaited: dict[str, float] = {}
        """When each site that owes a reply was asked."""
        self.asked = 0
        """How many sites the current turn has."""
        self.seconds: dict[str, float] = {}
        """How long each site that has answered took."""
        self._turns: deque[Sequence[str]] = deque()
        self._late: list[str] = []
        self._non_finite: list[str] = []

    def next_turn(self, away: Set[str], now: float) -> bool:
        """Makes the next group of sites the awaited ones, if a group is left."""
        if not self.invited:
            self._invite(away)
        if not self._turns:
            return False
        self.awaited = dict.fromkeys(sorted(self._turns.popleft()), now)
        self.asked = len(self.awaited)
        return True

    def _invite(self, away: Set[str]) -> None:
        request, pool = self.request, self.request.sites
        if away and request.needs is Needs.THOSE_AT_HAND:
            pool = [site for site in pool if site not in away]
        size = request.turn_size or len(pool)
        if size < len(pool):
            rng = np.random.default_rng(
                derive_seed(self._seed, request.epoch, request.round, "sample")
            )
            count = size if request.sampled else len(pool)
            pool = [pool[index] for index in rng.choice(len(pool), count, replace=False)]
        self._turns.extend(pool[at : at + size] for at in range(0, len(pool), size))
        self._aggregator = Aggregator(request.layout, pool, request.shares)
        self.invited = True

    def expects(self, site: str, message: Message) -> bool:
        request = self.request
        current = message.round == request.round and message.epoch == request.epoch
        return current and site in self.awaited

    def accept(self, site: str, reply: Message, now: float) -> None:
        """Raises PacketError, having changed nothing, if the reply is not what was asked for."""
        request = self.request
        try:
            if reply.kind != request.kind:
                if reply.kind == Kind.NON_FINITE:
                    raise NonFiniteError
                raise PacketError("it answers another kind of request")
            values = request.layout.read(reply, site, request.codecs, self._seed)
        except NonFiniteError:
            # A method can step back from a NaN. A task's query has nowhere to step to.
            if request.kind in (Kind.QUERY, Kind.REPORT):
                raise PacketError("it holds a NaN or an infinity") from None
            self._non_finite.append(site)
        else:
            self._aggregator.add(site, values)
        self.seconds[site] = now - self.awaited.pop(site)

    def stop_waiting(self) -> None:
        """Goes on without the awaited sites. If that leaves no reply, others will be invited."""
        self._late += self.awaited
        self.awaited = {}
        self.invited = bool(self.seconds or self._turns)

    def close(self, away: Set[str]) -> Replies:
        aggregator, error = self._aggregator, None
        finite = aggregator.close()
        if self._non_finite:
            error = NonFiniteError(f"{listing(sorted(self._non_finite))} got a NaN or an infinity")
        elif not finite:
            error = NonFiniteError("the sum of the sites' replies overflowed")
        late = tuple(self._late)
        absent = tuple(sorted(away - {*late, *self.seconds})) if away else ()
        return Replies(aggregator.totals, aggregator.sites, error, self.seconds, late, absent)
