"""A reply's fields as the linear terms that are summed under masks, and the parts that carry them.

    field        terms                                     parts of each
    Sum          its values                                one
    Norm         the norm, and its square                  one
    Extreme      a count of sites on each rung of sizes    one
    Coded        the packet, as its site decodes it        the values, and a sketch of them
    Rounded      the vector, rotated                       the same

A request gives each part a window, or none if it does not want that part.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import ceil, floor, frexp, isfinite, ldexp, prod
from types import ModuleType
from typing import Any, Self

import numpy as np

from tersefed_core.aggregation.fields import Coded, Extreme, Norm, Reduction, Rounded, Sum
from tersefed_core.arrays import Array, Buffer
from tersefed_core.errors import NonFiniteError, PacketError
from tersefed_core.masking import narrow, spread, wide
from tersefed_core.masking.masks import Masks
from tersefed_core.masking.windows import CHECK_BYTES, NARROW_BITS, Window

_RUNGS, _LOWEST_OCTAVE, _OCTAVES = 4, -1074, 2100
"""An `Extreme` is told to a quarter of an octave, over all the floats. Rung 0 is for zero."""
_LONG, _LONG_UNIT = 128, 32
"""A window's bits take one byte: from 128 up, in units of 32."""


class Role(Enum):
    """How a term comes from its field's value."""

    PLAIN = auto()
    SQUARE = auto()
    RUNGS = auto()
    DECODED = auto()
    ROTATED = auto()


@dataclass(frozen=True, slots=True)
class Term:
    """One array that the sites add up."""

    name: str
    field: Reduction
    role: Role
    size: int
    dtype: str = "float64"

    @property
    def is_vector(self) -> bool:
        return self.role in (Role.DECODED, Role.ROTATED)

    @property
    def part_sizes(self) -> tuple[int, ...]:
        return (self.size, spread.SKETCH) if self.is_vector else (self.size,)

    def of(self, value: Any, weight: float) -> tuple[Array, float]:
        """At a site: the term, and the weight that is still to be applied to it."""
        if self.role is Role.DECODED:
            return value.decode(), weight
        if self.role is Role.ROTATED:
            return spread.rotate(value, self.dtype), weight
        if self.role is Role.RUNGS:
            assert isinstance(self.field, Extreme)
            return np.bincount([_rung(value, self.field)], minlength=self.size).astype(float), 1.0
        values = np.asarray(value, float).reshape(-1)
        if isinstance(self.field, Norm):
            return abs(weight * values) ** (2 if self.role is Role.SQUARE else 1), 1.0
        return values, weight


def terms_of(fields: Mapping[str, Reduction]) -> list[Term]:
    """In the order of the names. A field that is one value for each site has none."""
    terms = []
    for name, field in sorted(fields.items()):
        if isinstance(field, Sum):
            terms.append(Term(name, field, Role.PLAIN, prod(field.shape)))
        elif isinstance(field, Norm):
            terms += [Term(name, field, role, 1) for role in (Role.PLAIN, Role.SQUARE)]
        elif isinstance(field, Extreme):
            terms.append(Term(name, field, Role.RUNGS, _RUNGS * _OCTAVES))
        elif isinstance(field, Coded):
            assert field.space
            terms.append(Term(name, field, Role.DECODED, field.space.size, field.space.dtype))
        elif isinstance(field, Rounded):
            size = spread.rotated_size(field.space.size, field.space.dtype)
            terms.append(Term(name, field, Role.ROTATED, size, field.space.dtype))
    return terms


def extreme_of(counts: Array, field: Extreme) -> float:
    """A bound on the sites' values, from the count on each rung."""
    rungs = np.flatnonzero(counts)
    octave, step = divmod(rung := int(rungs[0 if field.least else -1]), _RUNGS)
    return float(np.ldexp(1 + step / _RUNGS, octave + _LOWEST_OCTAVE - 1)) if rung else 0.0


def _rung(value: float, field: Extreme) -> int:
    if not isfinite(value):
        raise NonFiniteError
    fraction, octave = frexp(value)
    step = (floor if field.least else ceil)(ldexp(fraction, 1) * _RUNGS) - _RUNGS
    return _RUNGS * (octave - _LOWEST_OCTAVE) + step if value > 0 else 0


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a masked request says beyond its question."""

    windows: Sequence[Window | None]
    own_masks: bool = False
    """Each site adds a mask of its own, so that the sum can be opened without the late ones."""
    take: int = 0
    """It rises when a round is dropped, and the sites then compute their answers afresh."""

    def to_bytes(self) -> bytes:
        data = bytes([self.take % 128 * 2 + self.own_masks])
        for window in self.windows:
            if window is None:
                data += b"\0"
            else:
                bits = window.bits
                code = bits if bits < _LONG else _LONG + (bits - _LONG) // _LONG_UNIT
                data += struct.pack("<Bh", code, window.exponent)
        return data

    @staticmethod
    def take_of(data: Buffer | None) -> int:
        return data[0] >> 1 if data else 0

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        windows: list[Window | None] = []
        at = 1
        try:
            while at < len(data):
                if code := data[at]:
                    bits = code if code < _LONG else _LONG + (code - _LONG) * _LONG_UNIT
                    exponent = struct.unpack_from("<h", data, at + 1)[0]
                    if abs(exponent) > 1100:
                        raise PacketError("it has a step beyond all numbers")
                windows.append(Window(exponent, bits) if code else None)
                at += 3 if code else 1
            return cls(windows, bool(data[0] & 1), cls.take_of(data))
        except (struct.error, IndexError):
            raise PacketError("its windows are cut short") from None


def sendable(bits: int) -> int:
    """The fewest bits that a request can name, from `bits` up."""
    return bits if bits < _LONG else -(-bits // _LONG_UNIT) * _LONG_UNIT


def arithmetic(term: Term, window: Window) -> ModuleType:
    """For a single number, Python's integers are the faster."""
    return wide if window.bits > NARROW_BITS or term.part_sizes == (1,) else narrow


def wanted_parts(
    terms: Sequence[Term], windows: Sequence[Window | None]
) -> Iterator[tuple[Term, int, Window]]:
    """Each part that has a window, with its term and its place among that term's parts."""
    parts = [(term, place) for term in terms for place in range(len(term.part_sizes))]
    if len(parts) != len(windows):
        raise PacketError("its windows do not match the fields of the answer")
    for (term, place), window in zip(parts, windows, strict=True):
        if window:
            yield term, place, window


def masked_size(terms: Sequence[Term], windows: Sequence[Window | None]) -> int:
    return sum(
        arithmetic(term, window).size_of(term.part_sizes[place], window.bits) + CHECK_BYTES
        for term, place, window in wanted_parts(terms, windows)
    )


def seal(
    terms: Sequence[Term],
    values: Mapping[str, Any],
    weight: float,
    windows: Sequence[Window | None],
    masks: Masks,
) -> bytes:
    """At a site: each wanted part under its masks, and then its checksum."""
    pieces, held = [], None
    for term, place, window in wanted_parts(terms, windows):
        if held is not term:
            held, (whole, factor) = term, term.of(values[term.name], weight)
        part = spread.sketch(whole) if place else whole
        data, checksum = arithmetic(term, window).seal(part, factor, window, masks)
        pieces += [data, checksum.masked(masks).to_bytes(CHECK_BYTES, "little")]
    return b"".join(pieces)
