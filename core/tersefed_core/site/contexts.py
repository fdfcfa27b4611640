"""Digests of what a site was told. Masks derive from them, so sites told apart send noise."""

import struct
from collections.abc import Iterable
from hashlib import sha256

from tersefed_core.arrays import Buffer
from tersefed_core.documents import Document
from tersefed_core.methods.exchange import Replica
from tersefed_core.protocol.messages import MASKING, SEALED, Kind, Message


def of_question(message: Message, *before: bytes) -> bytes:
    """A round's vectors are left out, as a site that got a snapshot never sees them."""
    numbers = message.kind, message.epoch, message.round, message.action
    head = struct.pack(f"<4Q{len(message.scalars)}d", *numbers, *message.scalars)
    return _digest([*before, head, *([] if message.kind == Kind.ROUND else _payloads(message))])


def of_terms(begin: Message) -> bytes:
    """A BEGIN's action and scalar are the site's own."""
    return _digest(_payloads(begin))


def of_history(before: bytes, question: bytes, replica: Replica) -> bytes:
    return _digest([before, question, Document(arrays=replica).checksum().encode()])


def _payloads(message: Message) -> list[Buffer]:
    told = [own for own in message.payloads if own[0] not in (MASKING, SEALED)]
    return [bytes(number for number, _ in told), *(data for _, data in told)]


def _digest(parts: Iterable[Buffer]) -> bytes:
    digest = sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()
