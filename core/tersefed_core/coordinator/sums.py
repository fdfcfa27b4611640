"""Takes a request to the sites until its totals can be read, with masks or without.

A masked request is one trip if all goes well. It takes a second where late sites may be left out,
for the others to open their masks, and more where a sum does not fit its window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tersefed_core.aggregation.fields import Norms
from tersefed_core.aggregation.gauge import Fitting, Gauge, Scale
from tersefed_core.aggregation.terms import Attempt
from tersefed_core.coordinator.cards import Cards
from tersefed_core.coordinator.collectors import Masked, Opening
from tersefed_core.coordinator.exchange import non_finite_at
from tersefed_core.coordinator.instructions import Outbox
from tersefed_core.coordinator.membership import Membership
from tersefed_core.coordinator.requests import Needs, Replies, Request, Requests
from tersefed_core.errors import NonFiniteError, TersefedError
from tersefed_core.masking.cohort import is_connected
from tersefed_core.masking.masks import Masks
from tersefed_core.protocol.messages import Kind, Message

_MOST_SPOILT_TAKES = 3
"""If NaNs spoil the round this often, each time with other sites, the model is at fault."""


class Sums:
    """Every request of a run goes through `ask`."""

    def __init__(self, cards: Cards, sites: Membership, outbox: Outbox) -> None:
        self.cards, self.sites, self.outbox = cards, sites, outbox
        self.gauge = Gauge()

    def ask(self, request: Request, masked: bool) -> Requests[Replies]:
        """A request that yields no total is taken again, as the same round."""
        traffic, take, late = self.outbox.traffic, 0, tuple[str, ...]()
        rounds, spoilt, spoilt_takes = traffic.rounds, tuple[str, ...](), 0
        while True:
            if masked and not request.layout.terms:
                replies = self._in_whole_groups(request, (yield request))
            elif masked:
                replies = yield from (one := _Take(self, request, take)).run()
                take += one.may_be_open
            else:
                replies = yield request
                if replies.sites and request.layout.terms:
                    traffic.summed(1)
            replies.late = late = (*late, *(site for site in replies.late if site not in late))
            newly, replies.spoilt = replies.spoilt, (*spoilt, *replies.spoilt)
            if newly and not (replies.sites or replies.non_finite):
                spoilt, spoilt_takes = replies.spoilt, spoilt_takes + 1
                request = self._without(request, newly)
                too_few = len(request.sites) < min(self.sites.quorum, 2)
                if too_few or spoilt_takes == _MOST_SPOILT_TAKES:
                    replies.non_finite = non_finite_at(sorted(spoilt))
            if replies.sites or replies.non_finite or (request.whole and not replies.in_vain):
                return replies
            traffic.rounds = rounds
            if request.needs is Needs.QUORUM and not request.whole:
                request = replace(request, needs=Needs.THOSE_AT_HAND)

    def _without(self, request: Request, sites: Sequence[str]) -> Request:
        gone = {*sites} | self.sites.stranded({*sites})
        rest = [site for site in request.sites if site not in gone]
        return replace(request, sites=rest, spare=request.spare - len(sites))

    def _in_whole_groups(self, request: Request, replies: Replies) -> Replies:
        """Answers by name too count for partners together, as their masks follow what counted."""
        if parted := self.sites.stranded({*request.sites}.difference(replies.sites)):
            replies.sites = [site for site in replies.sites if site not in parted]
            for name, by_site in replies.totals.items():
                replies.totals[name] = {site: by_site[site] for site in replies.sites}
        return replies


@dataclass
class _Take:
    """The trips for one set of answers. It gives replies with no sites if it has to be dropped."""

    sums: Sums
    request: Request
    number: int
    may_be_open: bool = False
    """Whether sites have been asked to open masks. Their answers must then never be sent again."""
    _trip: Masked = field(init=False)

    def run(self) -> Requests[Replies]:
        request, cards = self.request, self.sums.cards
        first: Replies = yield replace(
            request, collect=self._begin, can_be_alone=lambda site: cards[site].consents
        )
        if first.non_finite and not first.in_vain:
            return first
        sites, fitting = first.sites, self._fitting
        opened = None if first.in_vain else (yield from self._open(first))
        try:
            while opened is not None:
                self.sums.outbox.traffic.summed(len(sites))
                self._count_saving(-self._trip.sum.vector_bytes)
                self._windows = fitting.send(self._trip.sum.open(opened))
                opened = yield from self._ask_again(first)
        except StopIteration as done:
            totals, rounding = done.value
            self._count_saving(
                sum(4 * term.size for term in request.layout.terms if term.is_vector)
            )
            return replace(first, totals=first.totals | totals, rounding=rounding)
        except NonFiniteError as error:
            if request.kind not in (Kind.ROUND, Kind.PROBE):
                raise TersefedError(
                    f"The sites' sums for '{request.topic}' failed: {error}. Rescale the data, "
                    "and check that every site runs the same versions."
                ) from None
            return replace(first, non_finite=error)
        return _dropped(first, request)

    def _begin(self, sites: Sequence[str]) -> Masked:
        request, quorum = self.request, self.sums.sites.quorum
        share = sum(request.shares[site] for site in sites) if request.unit else 1.0
        scale = Scale(len(sites), request.unit or 1.0, share)
        self._fitting: Fitting[tuple[dict[str, Any], dict[str, Norms]]] = self.sums.gauge.fit(
            request.topic, request.layout.terms, request.forecasts, scale
        )
        self._windows = next(self._fitting)
        may_be_late = request.needs is not Needs.ALL and len(request.members) > quorum
        # Two sites are a sum only if both answer.
        return self._attempt(sites, may_be_late and len(sites) > 2 and not request.whole)

    def _attempt(self, sites: Sequence[str], own_masks: bool = False) -> Masked:
        attempt = Attempt(self._windows, own_masks, self.number)
        self._trip = Masked(self.request, sites, attempt, self.sums.cards, self.sums.sites.groups)
        return self._trip

    def _open(self, first: Replies) -> Requests[Masks | None]:
        """The masks that do not cancel among the sites that answered, or None if none is opened."""
        request, roster, outbox = self.request, self._trip.roster, self.sums.outbox
        if not self._trip.own_masks:
            if len(first.sites) == len(roster.sites):
                return Masks([], [])
            self.may_be_open = True  # a late reply would complete the sum
            return None
        if not is_connected(len(roster.sites), sorted(map(roster.places.__getitem__, first.sites))):
            return None
        self.may_be_open = True
        message = Message(Kind.UNMASK, outbox.run, request.epoch, request.round)
        message.ticket = self.sums.cards.next_ticket()
        opening = Opening(message, roster, first.sites, outbox.pack)
        follow_up = self._follow_up(first.sites)
        follow_up.kind, follow_up.collect = Kind.UNMASK, lambda sites: opening
        replies = yield follow_up
        return replies.totals["masks"] if self._is_whole(first, replies) else None

    def _ask_again(self, first: Replies) -> Requests[Masks | None]:
        """Exactly the same sites, or the difference of the two sums would be the others'."""
        self.sums.outbox.traffic.repeats += bool(self.request.turn_size)
        replies = yield self._follow_up(first.sites)
        if replies.non_finite:
            raise replies.non_finite
        self.may_be_open |= bool(replies.late)
        return Masks([], []) if self._is_whole(first, replies) else None

    def _follow_up(self, sites: list[str]) -> Request:
        needs = Needs.ALL if self.request.needs is Needs.ALL else Needs.QUORUM
        trip = replace(self.request, sites=sites, needs=needs, turn_size=0, sampled=False)
        trip.collect, trip.follows_up, trip.steps, trip.spare = self._attempt, True, 0, 0
        return trip

    def _is_whole(self, first: Replies, replies: Replies) -> bool:
        first.late, first.in_vain = first.late + replies.late, replies.in_vain
        return replies.sites == first.sites and not replies.in_vain

    def _count_saving(self, each: int) -> None:
        self.sums.outbox.traffic.saved_up += each * self._trip.sum.sites


def _dropped(replies: Replies, request: Request) -> Replies:
    layout = request.layout
    fields = {**layout.numbers, **layout.arrays, **layout.documents} if request.whole else {}
    totals = {name: own.zero() for name, own in fields.items()}
    return replace(replies, totals=totals, sites=[], non_finite=None)
