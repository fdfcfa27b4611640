"""Where a reply's fields lie in a message. No name travels with a sum: both ends sort the names.

field                   with no masks                           with masks
Coded                   one payload each                        one payload for all sums
single numbers          the message's scalars                   the same
Sum with a shape        one payload of float64 for all          the same
PerSiteNumber           the message's scalars                   as with none
PerSite                 one document for all of them            as with none
"""

from collections.abc import Mapping, Sequence
from math import isfinite, prod
from typing import Any, Self
from zlib import crc32

import numpy as np

from tersefed_core.aggregation.fields import (
    Coded,
    Number,
    PerSite,
    PerSiteNumber,
    Reduction,
    Reply,
    Rounded,
    Sum,
)
from tersefed_core.aggregation.terms import terms_of
from tersefed_core.arrays import Buffer
from tersefed_core.codecs.codec import Codec
from tersefed_core.codecs.parts.floats import all_finite
from tersefed_core.documents import Document
from tersefed_core.errors import NonFiniteError, PacketError, brief
from tersefed_core.protocol.messages import (
    MASKING,
    SUMS,
    Message,
    Payload,
    payloads_of_document,
)

_MISSHAPEN = "it does not hold the fields that were asked for"


class ReplyLayout:
    """The fields of one kind of reply, sorted by how they travel."""

    def __init__(self, fields: Mapping[str, Reduction]) -> None:
        self.coded: dict[str, Coded] = {}
        self.numbers: dict[str, Number] = {}
        self.arrays: dict[str, Sum] = {}
        self.documents: dict[str, PerSite] = {}
        for name, reduction in sorted(fields.items()):
            if isinstance(reduction, Coded):
                self.coded[name] = reduction
            elif isinstance(reduction, PerSite):
                self.documents[name] = reduction
            elif isinstance(reduction, Sum) and reduction.shape:
                self.arrays[name] = reduction
            elif not isinstance(reduction, Rounded):
                self.numbers[name] = reduction
        self.fields, self.terms = fields, terms_of(fields)
        self.by_site = [name for name, own in self.numbers.items() if own == PerSiteNumber()]
        self.has_vectors = any(term.is_vector for term in self.terms)
        self.signature = 0
        """A checksum of the sums' names and shapes, where the two ends share no declaration."""
        self._in_order = [*self.coded, *self.numbers]
        self._spaces = [field.space for field in self.coded.values()]

    @classmethod
    def of_query(cls, fields: Mapping[str, Sum | PerSite]) -> Self:
        layout = cls(fields)
        sums = sorted((name, own.shape) for name, own in fields.items() if isinstance(own, Sum))
        text = "".join(f"{name}:{','.join(map(str, shape))};" for name, shape in sums)
        layout.signature = crc32(text.encode())
        return layout

    @classmethod
    def of_reply(cls, reply: Reply) -> Self:
        """A site is not told a query's fields. The types of its own values say what they are."""
        return cls.of_query(
            {
                name: PerSite(lambda own: own) if isinstance(own, Document) else Sum(np.shape(own))
                for name, own in reply.items()
            }
        )

    def write(
        self, request: Message, values: Mapping[str, Any], share: float, codecs: Sequence[Codec]
    ) -> Message:
        """At a site: the reply to `request`, weighted by `share`. Raises NonFiniteError."""
        scalars: list[float] = []
        payloads: list[Payload] = []
        for name, number in self.numbers.items():
            scalars.append(number.weigh(float(values[name]), share))
        if not all(map(isfinite, scalars)):
            raise NonFiniteError
        for name in self.coded:
            payloads.append((codecs.index(values[name].codec), values[name].payload))
        if self.arrays:
            flat = np.concatenate([np.ravel(values[name]) for name in self.arrays], dtype="<f8")
            flat *= share
            if not all_finite(flat):
                raise NonFiniteError
            payloads.append((SUMS, flat.view(np.uint8).data))
        return self._reply(request, values, payloads, scalars)

    def write_masked(self, request: Message, values: Mapping[str, Any], sums: bytes) -> Message:
        """At a site: the reply that holds its masked `sums`. Raises NonFiniteError."""
        if not all(map(isfinite, scalars := [float(values[name]) for name in self.by_site])):
            raise NonFiniteError
        return self._reply(request, values, [(MASKING, sums)], scalars)

    def _reply(
        self,
        request: Message,
        values: Mapping[str, Any],
        payloads: list[Payload],
        scalars: list[float],
    ) -> Message:
        if self.documents:
            payloads += payloads_of_document(Document.nest({n: values[n] for n in self.documents}))
        return request.reply(request.kind, self.signature, payloads, scalars)

    def read_masked(self, reply: Message, size: int) -> tuple[Buffer, dict[str, Any]]:
        """At the coordinator: the `size` bytes of masked sums, and the values that are by site."""
        if not all(map(isfinite, reply.scalars)):
            raise NonFiniteError
        sums = reply.payload(MASKING) or b""
        shape = len(sums), len(reply.scalars), reply.action
        if shape != (size, len(self.by_site), self.signature):
            raise PacketError(_MISSHAPEN)
        values: dict[str, Any] = dict(zip(self.by_site, reply.scalars, strict=True))
        return sums, values | (self._read_documents(reply.document()) if self.documents else {})

    def read(self, reply: Message, site: str, codecs: Sequence[Codec], seed: int) -> dict[str, Any]:
        """At the coordinator: the values, checked so that adding them cannot fail.

        Raises PacketError or NonFiniteError. Vectors and arrays stay views of the message.
        """
        if not all(map(isfinite, reply.scalars)):
            raise NonFiniteError
        packets = reply.packets(codecs, seed, site)
        if (
            [packet.codec.space for packet in packets] != self._spaces
            or len(reply.scalars) != len(self.numbers)
            or reply.action != self.signature
        ):
            raise PacketError(_MISSHAPEN)
        values: dict[str, Any] = dict(zip(self._in_order, [*packets, *reply.scalars], strict=False))
        if self.arrays:
            values |= self._read_arrays(reply)
        if self.documents:
            values |= self._read_documents(reply.document())
        return values

    def _read_arrays(self, reply: Message) -> dict[str, Any]:
        data = reply.payload(SUMS) or b""
        ends = np.cumsum([prod(field.shape) for field in self.arrays.values()])
        if len(data) != 8 * ends[-1]:
            raise PacketError(_MISSHAPEN)
        flat = np.frombuffer(data, "<f8")
        if not all_finite(flat):
            raise NonFiniteError
        parts = zip(self.arrays.items(), np.split(flat, ends[:-1]), strict=True)
        return {name: part.reshape(field.shape) for (name, field), part in parts}

    def _read_documents(self, document: Document) -> dict[str, Any]:
        told = document.fields
        if told.keys() != self.documents.keys() or {type(own) for own in told.values()} != {dict}:
            raise PacketError(_MISSHAPEN)
        values = {}
        for name, field in self.documents.items():
            try:
                values[name] = field.parse(document.part(name))
            except ValueError as error:
                raise PacketError(f"its field '{name}' is malformed ({brief(error)})") from None
        return values
