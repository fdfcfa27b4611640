"""Regular lines of delimited text, read as bytes, so that few cells ever become Python's strings.

To make a string of each cell takes several times as long as all of the arithmetic here.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Self, overload

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.read.header import Row

_NEWLINE, _SPACE, _QUOTE, _MINUS, _ZERO = b'\n "-0'
SHORT = 40
"""The bytes of the longest cell that is worked on in a matrix."""
EXACT_DIGITS = 15
"""So many digits are a float exactly, as is a power of ten, so their quotient is rounded right."""
_TENS = np.array([float(10**power) for power in range(EXACT_DIGITS)])
_STRIP_CELLS = 1 << 15
"""A wide file's chunk has few rows, so its columns are parsed together, about so many cells."""
_STIR, _SLOT_BITS = np.uint32(0x9E3779B1), 16


class Lines(Mapping[int, Sequence[str]]):
    """A chunk of lines that each have one cell for each column."""

    def __init__(self, data: bytes, starts: Array, ends: Array) -> None:
        """`starts` and `ends` are places in `data`, by row and column."""
        self._data, self._starts, self._ends = data, starts, ends
        self._strip_width = max(_STRIP_CELLS // len(starts), 1)
        self._strips: dict[tuple[int, str], tuple[Array, Array]] = {}

    @classmethod
    def of(cls, text: str, separator: str, width: int, header: Row | None) -> Self | None:
        """None unless the csv reader would give the same cells, and each row is surely data."""
        if separator == " " or "\0" in text:
            return None
        data = text.encode()
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data += b"\n" * (not data.endswith(b"\n")) + bytes(SHORT)
        codes = np.frombuffer(data, np.uint8)
        if (ends := _ends(codes, ord(separator), width)) is None:
            return None
        starts: Array = np.append(0, ends[:-1] + 1)
        if b" " in data and not _skip_spaces(codes, starts):
            return None
        if b'"' in data and not _skip_quotes(codes, starts, ends):
            return None
        starts, ends = starts.reshape(-1, width), ends.reshape(-1, width)
        lines = cls(data, starts, ends)
        repeats_header = header and lines[0].has(header[0])
        return lines if not repeats_header and _all_have_text(codes, starts, ends) else None

    def __getitem__(self, place: int) -> "Column":
        return Column(self, place, self._data, self._starts[:, place], self._ends[:, place])

    def decimals(self, place: int, mark: str) -> tuple[Array, bool]:
        """A column's short simple decimals, and whether any of them has the `mark`."""
        first = place - (within := place % self._strip_width)
        if (first, mark) not in self._strips:
            strip = np.s_[:, first : first + self._strip_width]
            starts = self._starts[strip].T.ravel()
            lengths = self._ends[strip].T.ravel() - starts
            lengths[lengths > EXACT_DIGITS] = 0
            self._strips = {key: own for key, own in self._strips.items() if key[0] == first}
            self._strips[first, mark] = Spans(self._data, starts, lengths).simple_decimals(mark)
        numbers, marked = (own.reshape(-1, len(self._starts)) for own in self._strips[first, mark])
        return numbers[within].copy(), bool(marked[within].any())

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return int(self._starts.shape[1])


class Spans(Sequence[str]):
    """Some cells of one column. `simple_decimals` and `distinct` need them all SHORT."""

    def __init__(self, data: bytes, starts: Array, lengths: Array) -> None:
        self._data, self._starts, self._lengths = data, starts, lengths
        self.longest = int(lengths.max(initial=0))

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, rows: int) -> str: ...
    @overload
    def __getitem__(self, rows: slice | Array) -> "Spans": ...
    def __getitem__(self, rows: int | slice | Array) -> "str | Spans":
        if isinstance(rows, int):
            return self._data[(start := self._starts[rows]) : start + self._lengths[rows]].decode()
        return Spans(self._data, self._starts[rows], self._lengths[rows])

    def __iter__(self) -> Iterator[str]:
        if self.longest >= SHORT:
            data, spans = self._data, (self._starts.tolist(), self._lengths.tolist())
            return (data[start : start + n].decode() for start, n in zip(*spans, strict=True))
        lines = self._padded(self.longest + 1)
        lines[:, -1] = _NEWLINE
        return iter(lines.tobytes().translate(None, b"\0").decode().split("\n")[:-1])

    def has(self, text: str) -> bool:
        rows = np.flatnonzero(self._lengths == len(spelled := text.encode()))
        for place, byte in enumerate(spelled[:2]):
            rows = rows[np.frombuffer(self._data, np.uint8)[self._starts[rows] + place] == byte]
        return bool(len(rows)) and text in self[rows]

    def simple_decimals(self, mark: str) -> tuple[Array, Array]:
        """The cells that are like -12.5, NaN for the others, and which of them have the `mark`."""
        codes, lengths = self._bytes, self._lengths.astype(np.uint8)
        digits, negative = codes - np.uint8(_ZERO), codes[0] == _MINUS
        is_digit = digits < 10
        is_mark = codes == ord(mark) if mark else np.zeros_like(is_digit)
        count, marks = is_digit.sum(axis=0, dtype=np.uint8), is_mark.sum(axis=0, dtype=np.uint8)
        behind = lengths - np.arange(1, len(codes) + 1, dtype=np.uint8)[:, None]
        places = (behind * is_mark).sum(axis=0, dtype=np.uint8)
        simple = (count + marks + negative == lengths) & (count <= EXACT_DIGITS)
        simple &= (marks == (places > 0)) & (count > places)
        leading_zero = (digits[0] == 0) | (negative & (digits[1] == 0))
        simple &= ~leading_zero | (count == places + 1)
        numbers = np.zeros(len(self))
        for factor, digit in zip(is_digit * np.uint8(9) + 1, digits * is_digit, strict=True):
            numbers *= factor
            numbers += digit
        numbers /= _TENS.take(places, mode="clip") * (1 - 2 * negative.view(np.int8))
        numbers[~simple] = np.nan
        return numbers, marks * simple

    def distinct(self) -> tuple[list[str], Array]:
        """The texts as they first appear, and each row's place among them.

        A text that has the hash of an earlier one is listed for each of its rows.
        """
        codes, hashes, rows = self._bytes, np.zeros(len(self), np.uint32), np.arange(len(self))
        for byte in codes:
            hashes += byte
            hashes *= _STIR
        slots, table = (hashes >> 32 - _SLOT_BITS).astype(int), np.empty(1 << _SLOT_BITS, np.int32)
        table[slots[::-1]] = rows[::-1]
        firsts = table.take(slots)
        firsts = np.where((codes.take(firsts, axis=1) == codes).all(axis=0), firsts, rows)
        listed = np.flatnonzero(firsts == rows)
        rows[listed] = np.arange(len(listed))
        return list(self[listed]), rows[firsts]

    @cached_property
    def _bytes(self) -> Array:
        """By place in the cell, and then by row."""
        return np.ascontiguousarray(self._padded(max(self.longest, 2)).T)

    def _padded(self, width: int) -> Array:
        """By row, each cell's bytes and then zeros."""
        windows = np.ndarray(len(self._data) - width, f"V{width}", self._data, strides=1)
        cells = windows[self._starts].view(np.uint8).reshape(-1, width)
        cells *= _masks(width).take(self._lengths, axis=0)
        return cells


class Column(Spans):
    """All of a chunk's cells in one column."""

    def __init__(self, lines: Lines, place: int, data: bytes, starts: Array, ends: Array) -> None:
        super().__init__(data, starts := starts.copy(), ends - starts)
        self._lines, self._place = lines, place

    def decimals(self, mark: str) -> tuple[Array, bool]:
        return self._lines.decimals(self._place, mark)


@cache
def _masks(width: int) -> Array:
    """Row n has n ones, and then zeros."""
    return np.tri(width + 1, width, -1, np.uint8)


def _ends(codes: Array, separator: int, width: int) -> Array | None:
    """Of the cells, if every line has `width` of them."""
    breaks = codes == _NEWLINE
    cells = width * np.count_nonzero(breaks)
    breaks |= codes == separator
    if np.count_nonzero(breaks) > cells:
        breaks &= ~np.logical_xor.accumulate(codes == _QUOTE)
    if not 0 < np.count_nonzero(breaks) == cells:
        return None
    ends = np.flatnonzero(breaks)
    return ends if (codes[ends[width - 1 :: width]] == _NEWLINE).all() else None


def _skip_spaces(codes: Array, starts: Array) -> bool:
    """As the csv reader does before a cell. False if they are very many."""
    spaced = np.flatnonzero(codes[starts] == _SPACE)
    for _ in range(SHORT):
        starts[spaced] += 1
        if not len(spaced := spaced[codes[starts[spaced]] == _SPACE]):
            return True
    return False


def _skip_quotes(codes: Array, starts: Array, ends: Array) -> bool:
    """Those around a cell. False if there are any others."""
    quoted = np.flatnonzero(codes[starts] == _QUOTE)
    starts[quoted] += 1
    ends[quoted] -= 1
    closed = (codes[ends[quoted]] == _QUOTE) & (ends[quoted] >= starts[quoted])
    return bool(closed.all() and 2 * len(quoted) == np.count_nonzero(codes == _QUOTE))


def _all_have_text(codes: Array, starts: Array, ends: Array) -> bool:
    """Whether some cell of each row begins with a visible character of ASCII."""

    def visible(starts: Array, ends: Array) -> Array:
        return np.asarray((codes[starts] > _SPACE) & (codes[starts] < 127) & (ends > starts))

    doubtful = ~visible(starts[:, 0], ends[:, 0])
    return bool(visible(starts[doubtful], ends[doubtful]).any(axis=1).all())
