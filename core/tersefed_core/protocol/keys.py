"""What sites tell each other of their keys. See docs/researcher/masking.md."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tersefed_core.documents import Document
from tersefed_core.errors import PacketError, printable
from tersefed_core.masking.cohort import neighbours
from tersefed_core.masking.keyring import PUBLIC_BYTES, VOUCHER_BYTES
from tersefed_core.protocol.messages import MASKING, Message, Payload, payloads_of_document

_MALFORMED = KeyError, TypeError, ValueError, AttributeError
_MOST_SITES = 1 << 24


@dataclass(frozen=True)
class Card:
    """What a site says of masks when it opens a run. A worker that cannot mask has the default."""

    key: bytes = b""
    """The public half of its X25519 key."""
    ticket: int = 0
    """The highest that it has answered with that key."""
    consents: bool = True
    """Whether it would send what masks do not hide."""
    vouchers: Mapping[str, bytes] = field(default_factory=dict)
    """For each of its partners."""

    def dump(self) -> dict[str, Any]:
        vouchers = {name: _text(voucher) for name, voucher in self.vouchers.items()}
        told = {"ticket": self.ticket, "consents": self.consents, "vouchers": vouchers}
        return {"key": _text(self.key)} | {name: own for name, own in told.items() if own}

    @classmethod
    def parse(cls, fields: Any) -> Self:
        if fields is None:
            return cls()
        try:
            vouchers = {
                printable(name[:200]): _bytes(voucher, VOUCHER_BYTES)
                for name, voucher in fields.get("vouchers", {}).items()
            }
            key, ticket = _bytes(fields["key"], PUBLIC_BYTES), int(fields.get("ticket", 0))
            return cls(key, ticket, bool(fields.get("consents")), vouchers)
        except (*_MALFORMED, OverflowError):
            raise PacketError("its key is malformed") from None


@dataclass(frozen=True)
class Partner:
    """One of a site's partners in a cohort."""

    place: int
    key: bytes
    voucher: bytes


@dataclass(frozen=True)
class Cohort:
    """The content of a KEYS: one site's view of the sites in a sum."""

    size: int
    place: int
    keys: Mapping[int, bytes]
    """Its neighbours', by place."""
    partners: Mapping[str, Partner] = field(default_factory=dict)

    def payloads(self) -> list[Payload]:
        fields: dict[str, Any] = {"size": self.size, "place": self.place}
        if self.partners:
            fields["partners"] = {
                name: [own.place, _text(own.key), _text(own.voucher)]
                for name, own in self.partners.items()
            }
        return [*payloads_of_document(Document(fields)), (MASKING, b"".join(self.keys.values()))]

    @classmethod
    def parse(cls, message: Message) -> Self:
        fields, data = message.document().fields, bytes(message.payload(MASKING) or b"")
        try:
            size, place = int(fields["size"]), int(fields["place"])
            partners = {
                name: Partner(int(at), _bytes(key, PUBLIC_BYTES), _bytes(voucher, VOUCHER_BYTES))
                for name, (at, key, voucher) in fields.get("partners", {}).items()
            }
            places = [place, *(own.place for own in partners.values())]
            if not 0 <= min(places) <= max(places) < size <= _MOST_SITES:
                raise ValueError
            keys = dict(zip(neighbours(size, place), pieces(data, PUBLIC_BYTES), strict=True))
            return cls(size, place, keys, partners)
        except (*_MALFORMED, OverflowError):
            raise PacketError("its keys are malformed") from None


def pack_places(size: int, places: Sequence[int]) -> bytes:
    """The content of an UNMASK: a bit for each site of the cohort, set if it answered."""
    return np.packbits(np.bincount(places, minlength=size)).tobytes()


def unpack_places(size: int, data: bytes) -> list[int]:
    return list(np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8))[:size]).tolist())


def pieces(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _bytes(text: str, size: int) -> bytes:
    if len(data := b64decode(text)) != size:
        raise ValueError
    return data
