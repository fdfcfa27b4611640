"""A site's masks for one run: whom it shares them with, each one's single use, and opening them."""

from dataclasses import dataclass
from hashlib import sha256

from tersefed_core.aggregation.terms import Attempt
from tersefed_core.errors import InputError, PacketError, listing
from tersefed_core.masking.cohort import is_connected
from tersefed_core.masking.keyring import Keyring, mask_key
from tersefed_core.masking.masks import Masks
from tersefed_core.protocol.keys import Cohort, unpack_places
from tersefed_core.site.rules import Rules


@dataclass(frozen=True, slots=True)
class Context:
    """Digests of all that an answer was computed from, taken as it was computed."""

    question: bytes = b""
    history: bytes = b""
    """For partners alone: the replica too, and the questions that shaped the site's memory."""


@dataclass(frozen=True, slots=True)
class _Pair:
    place: int
    secret: bytes
    adds: bool
    """By the keys and not the places, or two could be told to add, and show their difference."""
    is_partner: bool


@dataclass(slots=True)
class _Openable:
    """The keys of the last attempt, if it had a mask of the site's own."""

    cohort: Cohort
    own: bytes
    pairs: dict[int, bytes]
    """Never a partner's."""
    answered: list[int] | None = None


class Masker:
    """Raises an InputError where the owner's rules refuse, and a PacketError at nonsense."""

    def __init__(self, keyring: Keyring, rules: Rules) -> None:
        self.keyring, self._rules = keyring, rules
        self.ticket = 0
        """The highest that has been heard. A lower one is never answered."""
        self.cohort: Cohort | None = None
        self._pairs: list[_Pair] = []
        self._openable: _Openable | None = None

    def vouchers(self) -> dict[str, bytes]:
        key, pinned = self._rules.key, self._rules.partners.items()
        return {name: self.keyring.vouch(key, name, own) for name, own in pinned} if key else {}

    def join(self, cohort: Cohort) -> None:
        self.cohort, keyring = None, self.keyring
        names = self._checked_partners(cohort)
        keys = {**cohort.keys, **{place: cohort.partners[names[place]].key for place in names}}
        _require_distinct([keyring.public, *keys.values()])
        self._pairs = [
            _Pair(
                place,
                keyring.pair_secret(key, "partners" if place in names else "neighbours"),
                keyring.public < key,
                place in names,
            )
            for place, key in keys.items()
        ]
        self.cohort = cohort

    def _checked_partners(self, cohort: Cohort) -> dict[int, str]:
        """Their names by place."""
        pinned, given, own = self._rules.partners, cohort.partners, self._rules.key
        if lacking := sorted(pinned.keys() - given.keys()):
            raise InputError(
                "It answers only sums that hold its partners, and this one lacks "
                f"{listing(lacking)}. Include them in the job, or ask its owner to change "
                "--partners."
            )
        for name, key in pinned.items():
            told = given[name]
            if not (own and self.keyring.is_vouched(own, name, key, told.key, told.voucher)):
                raise InputError(
                    f"The key given for its partner {name} is not signed with the key in its "
                    "--partners file. The two owners should compare their files with `tersefed "
                    "site key`. If those are right, the coordinator is not passing on the true "
                    "keys."
                )
        names = {given[name].place: name for name in pinned}
        if len({cohort.place, *names}) != 1 + len(pinned):
            raise PacketError("it gives two sites one place")
        return names

    def masks(self, attempt: Attempt, told: bytes, context: Context) -> Masks:
        """For the present ticket. `told` is the attempt as it came."""
        if (cohort := self.cohort) is None:
            raise PacketError("it asks for a masked sum, and has not said among whom")
        if not context.question:  # in such an epoch the coordinator sets each site's weight
            raise PacketError("it asks for a masked sum in an epoch that began without masks")
        numbers = self.ticket.to_bytes(8, "little") + cohort.size.to_bytes(4, "little")
        common = sha256(numbers + context.question + told).digest()
        keys = [
            mask_key(pair.secret, common + context.history if pair.is_partner else common)
            for pair in self._pairs
        ]
        pairs = list(zip(self._pairs, keys, strict=True))
        added, self._openable = [key for pair, key in pairs if pair.adds], None
        if attempt.own_masks:
            added.append(own := mask_key(self.keyring.private(b"own mask"), common))
            others = {pair.place: key for pair, key in pairs if not pair.is_partner}
            self._openable = _Openable(cohort, own, others)
        return Masks(added, [key for pair, key in pairs if not pair.adds])

    def open(self, told: bytes) -> bytes:
        """The keys of its own mask and of its pairs with the absent, in the order of places."""
        if (last := self._openable) is None:
            raise PacketError("it asks for masks to be opened, and none can be")
        cohort = last.cohort
        answered = unpack_places(cohort.size, told)
        needed = {cohort.place, *(cohort.partners[name].place for name in self._rules.partners)}
        if not needed <= set(answered) or not is_connected(cohort.size, answered):
            raise PacketError("it asks for masks to be opened that still hide this site")
        if last.answered not in (None, answered):
            raise PacketError("it names other sites as having answered than it did before")
        last.answered = answered
        absent = sorted(last.pairs.keys() - set(answered))
        return b"".join([last.own, *(last.pairs[place] for place in absent)])


def _require_distinct(keys: list[bytes]) -> None:
    if len(set(keys)) != len(keys):
        raise PacketError("it gives two sites one key")
