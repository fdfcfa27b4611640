"""The one kind of message that a run and its sites exchange. See docs/contributor/protocol.md."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import safetensors.numpy
from safetensors import SafetensorError

from tersefed_core.arrays import Buffer
from tersefed_core.codecs.codec import Codec
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.protocol.packets import Packet
from tersefed_core.seeds import derive_seed

FIELDS, ARRAYS, SUMS = 255, 254, 253
"""In place of a codec's number: a payload of JSON, one of safetensors, and one of float64."""
MASKING, SEALED = 252, 251
"""And one of windows, keys or masked sums, and one with a secret that is sealed for its reader."""
FIRST_POINT, DEAL = "first point", "deal"
"""The topics of the set-up queries that are no task's own."""
MAX_DOCUMENT_BYTES = 256 << 20
"""The most that a message may hold beyond the vectors of its model."""


class Kind(IntEnum):
    """A request and its answer share a kind."""

    ROUND = 0
    OPEN = 1
    BEGIN = 2
    SNAPSHOT = 3
    PROBE = 4
    REPORT = 5
    CLOSE = 6
    ERROR = 7
    NON_FINITE = 8
    LOST = 9
    QUERY = 10
    KEYS = 11
    UNMASK = 12
    NOTICE = 13
    HURRY = 14


class Begin(IntEnum):
    """The action of a BEGIN: where the replica's point comes from."""

    SNAPSHOT_FOLLOWS = 0
    AT_ZERO = 1
    AT_OWN_FIRST_POINT = 2


class Error(IntEnum):
    """The action of an ERROR. Only IN_TASK is tried again."""

    IN_TASK = 0
    BAD_INPUT = 1
    STANDS_ASIDE = 2
    OWN_FAULT = 3


class Lost(IntEnum):
    """The action of a LOST: what the site no longer holds."""

    REPLICA = 0
    MEMORY = 1


Payload = tuple[int, Buffer]
"""A codec's number, and its bytes."""


@dataclass(slots=True)
class Message:
    """A request or a reply. It is never changed, but freezing would make it slower to build."""

    kind: Kind
    run: int
    epoch: int = 0
    round: int = 0
    """Counts the epoch's broadcasts, from 1."""
    action: int = 0
    payloads: Sequence[Payload] = ()
    scalars: Sequence[float] = ()
    since: int = 0
    """How many rounds lie between this one and the site's last answer that was counted."""
    silent: bool = False
    """Catch-up: apply it, and do not answer."""
    ticket: int = 0
    """Numbers the run's masked requests, each attempt apart. It only rises."""

    def reply(
        self,
        kind: Kind,
        action: int = 0,
        payloads: Sequence[Payload] = (),
        scalars: Sequence[float] = (),
    ) -> "Message":
        number = self.run, self.epoch, self.round
        return Message(kind, *number, action, payloads, scalars, 0, False, self.ticket)

    def payload(self, number: int) -> Buffer | None:
        for own, data in self.payloads:
            if own == number:
                return data
        return None

    def document(self) -> Document:
        parts = dict(self.payloads)
        try:
            fields = json.loads(bytes(parts.get(FIELDS, b"{}")))
            arrays = safetensors.numpy.load(bytes(parts[ARRAYS])) if ARRAYS in parts else {}
        except (ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
            raise PacketError(f"its document does not parse ({type(error).__name__})") from None
        if not isinstance(fields, dict):
            raise PacketError("its document is not a JSON object")
        return Document(fields, arrays)

    def query(self) -> tuple[str, Document]:
        """The topic of a QUERY or a REPORT, and what it gives."""
        document = self.document()
        topic, given = document.fields.get("topic"), document.fields.get("given", {})
        if not isinstance(topic, str) or not isinstance(given, dict):
            raise PacketError("it names no topic")
        return topic, Document(given, document.arrays)

    def packets(self, codecs: Sequence[Codec], seed: int, sender: str) -> list[Packet]:
        """The vectors, each checked so that it decodes without fail."""
        packets = []
        for number, data in self.payloads:
            if number >= SEALED:
                continue
            if number >= len(codecs):
                raise PacketError(f"it names codec {number}, which this run does not have")
            codec = codecs[number]
            own = derive_seed(seed, self.epoch, self.round, sender, number) if codec.seeded else 0
            codec.check(data, own)
            packets.append(Packet(codec, data, own))
        return packets


def size_limit(model_size: int) -> int:
    """The most bytes in one honest message: a document, and eight vectors in float64."""
    return MAX_DOCUMENT_BYTES + 64 * model_size


def payloads_of_document(document: Document) -> list[Payload]:
    payloads: list[Payload] = []
    if document.fields:
        text = json.dumps(document.fields, separators=(",", ":"))
        payloads.append((FIELDS, text.encode()))
    if document.arrays:
        payloads.append((ARRAYS, safetensors.numpy.save(document.contiguous())))
    return payloads


def payloads_of_query(topic: str, given: Document) -> list[Payload]:
    fields = {"topic": topic, "given": given.fields} if given.fields else {"topic": topic}
    return payloads_of_document(Document(fields, given.arrays))


def payloads_of_packets(packets: Sequence[Packet], codecs: Sequence[Codec]) -> list[Payload]:
    return [(codecs.index(packet.codec), packet.payload) for packet in packets]


def float32_excess(message: Message, codecs: Sequence[Codec]) -> int:
    """How many more bytes the message would take with its vectors in float32."""
    excess = 0
    for number, data in message.payloads:
        if number < len(codecs):
            excess += 4 * codecs[number].space.size - len(data)
    return excess


class Parcel(Protocol):
    """A message made ready for the wire."""

    @property
    def message(self) -> Message: ...

    @property
    def size(self) -> int: ...


Pack = Callable[[Message], Parcel]
