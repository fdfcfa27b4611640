"""The three kinds of trip: for replies with no masks, for masked ones, and for opened keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from tersefed_core.aggregation.aggregator import Aggregator
from tersefed_core.aggregation.masked_sum import MaskedSum
from tersefed_core.aggregation.terms import Attempt
from tersefed_core.arrays import Buffer
from tersefed_core.coordinator.cards import Cards, Roster
from tersefed_core.coordinator.requests import Masking, Request
from tersefed_core.errors import NonFiniteError, PacketError
from tersefed_core.masking.cohort import neighbours
from tersefed_core.masking.keyring import MASK_KEY_BYTES
from tersefed_core.masking.masks import Masks
from tersefed_core.protocol.keys import pack_places, pieces
from tersefed_core.protocol.messages import MASKING, Message, Pack, Parcel


class Plain:
    """Reads each site's own values, and adds them."""

    ticket = 0

    def __init__(self, request: Request, sites: Sequence[str], seed: int) -> None:
        self._request, self._seed = request, seed
        self._aggregator = Aggregator(request.layout, sites, request.shares)

    def parcels(self, site: str) -> Sequence[Parcel]:
        return self._request.parcels(site, None)

    def add(self, site: str, reply: Message) -> None:
        request = self._request
        self._aggregator.add(site, request.layout.read(reply, site, request.codecs, self._seed))

    def needs_key(self, site: str, answered: bool) -> bool:
        return False

    def close(self) -> tuple[dict[str, Any], list[str]]:
        if not self._aggregator.close():
            raise NonFiniteError("the sum of the sites' replies overflowed")
        return self._aggregator.totals, self._aggregator.sites


class Masked:
    """One attempt at a masked sum. Partners' replies go into it together or not at all."""

    def __init__(
        self,
        request: Request,
        sites: Sequence[str],
        attempt: Attempt,
        cards: Cards,
        groups: Mapping[str, frozenset[str]],
    ) -> None:
        self._request, self._cards, self.own_masks = request, cards, attempt.own_masks
        self.ticket = cards.next_ticket()
        self.roster = cards.roster(sites)
        self.sum = MaskedSum(request.layout.terms, attempt.windows)
        self._masking = Masking(self.ticket, attempt.to_bytes())
        self._groups = groups if attempt.own_masks else {}
        self._waiting: dict[str, tuple[Buffer, dict[str, Any]]] = {}
        self._by_site: dict[str, dict[str, Any]] = {}

    def parcels(self, site: str) -> Sequence[Parcel]:
        keys = self._cards.introduce(site, self.roster, self.ticket)
        return [*keys, *self._request.parcels(site, self._masking)]

    def add(self, site: str, reply: Message) -> None:
        self._waiting[site] = self._request.layout.read_masked(reply, self.sum.size)
        if self._waiting.keys() >= (group := self._groups.get(site, {site})):
            for name in group:
                data, self._by_site[name] = self._waiting.pop(name)
                self.sum.add(data)

    def needs_key(self, site: str, answered: bool) -> bool:
        return site in self.roster.places and (self.own_masks or not answered)

    def close(self) -> tuple[dict[str, Any], list[str]]:
        layout, sites = self._request.layout, sorted(self._by_site)
        names = [*layout.by_site, *layout.documents]
        return {name: {site: self._by_site[site][name] for site in sites} for name in names}, sites


class Opening:
    """The keys that the sites which answered open: their own, and those shared with the absent."""

    def __init__(
        self, message: Message, roster: Roster, answered: Sequence[str], pack: Pack
    ) -> None:
        """`message` is an UNMASK, but for its content."""
        self.ticket, self._roster = message.ticket, roster
        self._answered = {roster.places[site] for site in answered}
        message.payloads = [(MASKING, pack_places(len(roster.places), [*self._answered]))]
        self._parcel = pack(message)
        self._sites: list[str] = []
        self._added: list[bytes] = []
        self._subtracted: list[bytes] = []

    def parcels(self, site: str) -> Sequence[Parcel]:
        return [self._parcel]

    def add(self, site: str, reply: Message) -> None:
        own, data = self._roster.places[site], bytes(reply.payload(MASKING) or b"")
        ring = neighbours(len(self._roster.places), own)
        absent = [place for place in ring if place not in self._answered]
        if len(data) != MASK_KEY_BYTES * (1 + len(absent)):
            raise PacketError("it does not hold the keys that were asked for")
        for place, key in zip([own, *absent], pieces(data, MASK_KEY_BYTES), strict=True):
            (self._added if place >= own else self._subtracted).append(key)
        self._sites.append(site)

    def needs_key(self, site: str, answered: bool) -> bool:
        return self._roster.places.get(site) in self._answered and not answered

    def close(self) -> tuple[dict[str, Any], list[str]]:
        return {"masks": Masks(self._added, self._subtracted)}, sorted(self._sites)
