"""The sites' keys as the coordinator passes them on, and the tickets of its masked requests."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass

from tersefed_core.coordinator.instructions import Outbox
from tersefed_core.masking.cohort import neighbours
from tersefed_core.protocol.keys import Card, Cohort, Partner
from tersefed_core.protocol.messages import Kind, Message, Parcel

MAX_TICKET_JUMP = 1 << 40
"""The most that one site's word may raise the count of tickets by."""


@dataclass(frozen=True)
class Roster:
    """A cohort as the coordinator holds it."""

    number: int
    sites: Sequence[str]
    places: dict[str, int]
    cards: list[Card]
    """By place."""

    def seen_by(self, site: str) -> Cohort:
        places, cards = self.places, self.cards
        own, partners = places[site], {}
        for name in cards[own].vouchers:
            if name in places and site in (card := cards[places[name]]).vouchers:
                partners[name] = Partner(places[name], card.key, card.vouchers[site])
        keys = {place: cards[place].key for place in neighbours(len(cards), own)}
        return Cohort(len(cards), own, keys, partners)


class Cards:
    """Each site's latest card. None is saved: after a restart, the sites give them again."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._ticket = outbox, 0
        self._cards: dict[str, Card] = {}
        self._pinning: set[str] = set()
        self._roster: Roster | None = None
        self._told: dict[str, int] = {}
        """The number of the roster that each site holds."""

    def __getitem__(self, site: str) -> Card:
        return self._cards[site]

    def get(self, site: str) -> Card | None:
        return self._cards.get(site)

    def file(self, site: str, card: Card) -> Card | None:
        """Returns the site's earlier card, if this one has another key."""
        before, self._cards[site] = self._cards.get(site), card
        self._ticket = max(self._ticket, min(card.ticket, self._ticket + MAX_TICKET_JUMP))
        self._told.pop(site, None)
        if card.vouchers:
            self._pinning.add(site)
        if before is None or before.key == card.key:
            return None
        self._roster = None
        return before

    def insisting(self, sites: Iterable[str]) -> list[str]:
        """Those known to send nothing but masked sums."""
        return [site for site in sites if not self._cards.get(site, Card()).consents]

    def keyless(self, sites: Iterable[str]) -> list[str]:
        return [site for site in sites if site in self._cards and not self._cards[site].key]

    def without_partners(self, sites: Collection[str], out: Set[str]) -> list[tuple[str, str]]:
        """Each site that pins one which cannot be in a sum with it, and the reason."""
        found = []
        for site in self._pinning - out:
            for name in self._cards[site].vouchers:
                theirs = self._cards.get(name)
                if name in out or (theirs is None and name not in sites):
                    problem = "is left out" if name in out else "is not among the job's sites"
                elif theirs and site not in theirs.vouchers:
                    problem = f"does not have {site} in its own --partners"
                else:
                    continue
                found.append(
                    (site, f"it answers only sums with its partner {name}, which {problem}")
                )
                break
        return sorted(found)

    def next_ticket(self) -> int:
        self._ticket += 1
        return self._ticket

    def roster(self, sites: Sequence[str]) -> Roster:
        """In the order of their keys: a random one, which stays while they do."""
        if self._roster is None or sites != self._roster.sites:
            ordered = sorted(sites, key=lambda site: self._cards[site].key)
            places = {site: place for place, site in enumerate(ordered)}
            self._roster = Roster(self._ticket, sites, places, [*map(self.__getitem__, ordered)])
        return self._roster

    def introduce(self, site: str, roster: Roster, ticket: int) -> list[Parcel]:
        """The KEYS that `site` needs in order to answer among these sites, if it needs one."""
        if self._told.get(site) == roster.number:
            return []
        self._told[site], told = roster.number, roster.seen_by(site).payloads()
        message = Message(Kind.KEYS, self._outbox.run, payloads=told, ticket=ticket)
        return [self._outbox.pack(message)]
