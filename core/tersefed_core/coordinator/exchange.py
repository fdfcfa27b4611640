"""One trip to the sites, from the choice of whom to ask until the last reply is in."""

from collections import deque
from collections.abc import Mapping, Sequence, Set

import numpy as np

from tersefed_core.coordinator.collectors import Plain
from tersefed_core.coordinator.membership import Membership
from tersefed_core.coordinator.requests import Collector, Needs, Replies, Request
from tersefed_core.errors import NonFiniteError, PacketError, listing
from tersefed_core.protocol.messages import Kind, Message
from tersefed_core.seeds import derive_seed


class Exchange:
    """An open request: who owes a reply, who is still to be asked, and the totals so far."""

    collector: Collector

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
        self.answered_at: list[float] = []
        """When each reply of the current turn came."""
        self.hurried: tuple[str, ...] = ()
        self.hurried_at: float | None = None
        self._turns: deque[Sequence[str]] = deque()
        self._late: list[str] = []
        self._non_finite: list[str] = []
        self._in_vain = False

    def pool(self, sites: Membership) -> Sequence[str]:
        """The sites that may be asked now."""
        request, away = self.request, sites.away
        if not away or request.needs is not Needs.THOSE_AT_HAND:
            return request.sites
        lacking = away | sites.stranded(away)
        pool = [site for site in request.sites if site not in lacking]
        return pool if len(pool) != 1 or request.can_be_alone(pool[0]) else []

    def next_turn(self, sites: Membership, now: float) -> bool:
        """Makes the next group of sites the awaited ones, if a group is left."""
        if not self.invited:
            self._invite(self.pool(sites), sites.groups)
        if not self._turns:
            return False
        self.awaited = dict.fromkeys(sorted(self._turns.popleft()), now)
        self.asked, self.answered_at = len(self.awaited), []
        return True

    def _invite(self, pool: Sequence[str], groups: Mapping[str, frozenset[str]]) -> None:
        request = self.request
        size = request.turn_size or len(pool)
        if size < len(pool):
            seed = derive_seed(self._seed, request.epoch, request.round, "sample")
            rng = np.random.default_rng(seed)
            if request.sampled and groups:
                pool = _whole_groups(pool, groups, size, rng)
                size = len(pool)
            else:
                count = size if request.sampled else len(pool)
                pool = [pool[index] for index in rng.choice(len(pool), count, replace=False)]
        self._turns.extend(pool[at : at + size] for at in range(0, len(pool), size))
        collect = request.collect
        self.collector = collect(sorted(pool)) if collect else Plain(request, pool, self._seed)
        self.invited = True

    def expects(self, site: str, message: Message) -> bool:
        request = self.request
        current = message.round == request.round and message.epoch == request.epoch
        return current and site in self.awaited and message.ticket == self.collector.ticket

    def accept(self, site: str, reply: Message, now: float) -> None:
        """Raises PacketError, having changed nothing, if the reply is not what was asked for."""
        request = self.request
        try:
            if reply.kind != request.kind:
                if reply.kind == Kind.NON_FINITE:
                    raise NonFiniteError
                raise PacketError("it answers another kind of request")
            self.collector.add(site, reply)
        except NonFiniteError:
            # A method can step back from a NaN. A task's query has nowhere to step to.
            if request.kind not in (Kind.ROUND, Kind.PROBE):
                raise PacketError("it holds a NaN or an infinity") from None
            self._non_finite.append(site)
        self.seconds[site] = now - self.awaited.pop(site)
        self.answered_at.append(now)

    def hurry(self, now: float) -> None:
        self.hurried, self.hurried_at = tuple(self.awaited), now

    def stop_waiting(self) -> None:
        """Goes on without the awaited sites."""
        self._late += self.awaited
        self.awaited = {}

    def lose_key(self, site: str) -> None:
        """The site's process has started again, and has another key."""
        if self.invited and self.collector.needs_key(site, site in self.seconds):
            self._in_vain, self.awaited = True, {}
            self._turns.clear()

    def close(self, away: Set[str]) -> Replies:
        error = None
        try:
            totals, sites = self.collector.close()
        except NonFiniteError as overflow:
            totals, sites, error = {}, sorted(self.seconds), overflow
        if len(spoilt := tuple(sorted(self._non_finite))) > self.request.spare:
            error = non_finite_at(spoilt)
        late = tuple(self._late)
        absent = tuple(sorted(away - {*late, *self.seconds})) if away else ()
        replies = Replies(totals, sites, error, self.seconds, late, absent, self._in_vain)
        replies.spoilt, replies.hurried = spoilt, self.hurried
        return replies


def non_finite_at(sites: Sequence[str]) -> NonFiniteError:
    return NonFiniteError(f"{listing(sites)} got a NaN or an infinity")


def _whole_groups(
    pool: Sequence[str], groups: Mapping[str, frozenset[str]], size: int, rng: np.random.Generator
) -> list[str]:
    """A sample of about `size`, and at least two, that parts no partners.

    The number of groups is fixed. Drawing until there are enough sites would favour the large ones.
    """
    units = list(dict.fromkeys(groups.get(site, frozenset([site])) for site in pool))
    fewest = 1 if min(map(len, units)) > 1 else 2
    count = max(round(size * len(units) / len(pool)), fewest)
    chosen = {site for index in rng.permutation(len(units))[:count] for site in units[index]}
    return [site for site in pool if site in chosen]
