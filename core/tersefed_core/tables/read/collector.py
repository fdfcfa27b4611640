"""Gathers a column of a text file chunk by chunk, in about the memory that its numbers need."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, repeat
from math import nan
from typing import Annotated

import numpy as np
from pydantic import FailFast, TypeAdapter

from tersefed_core.arrays import Array
from tersefed_core.tables.read.cells import MAX_TEXTS, NO_TEXT, Cells
from tersefed_core.tables.read.numerals import read_numeral
from tersefed_core.tables.read.spans import EXACT_DIGITS, SHORT, Column, Spans

_MOST_SPELLINGS = 4096
_FLOATS = TypeAdapter(Annotated[list[float], FailFast()])
"""Gives the same numbers as `float`, three times as fast as it or NumPy."""
_PLAIN = {
    mark: re.compile(rf" *[-+]?(?!0\d)[0-9]{{1,30}}{fraction}([eE][-+]?[0-9][0-9]?)? *")
    for mark, fraction in {".": r"(\.[0-9]*)?", ",": "(,[0-9]+)?", "": ""}.items()
}
_PADDED = re.compile(r"\n *0\d")
_MORE = "(more)"
"""Stands for every word past MAX_TEXTS."""


class Collector:
    """Keeps every spelling while the values repeat, as codes do, and after that only the odd ones.

    A `literal` column keeps all of them. `point` says that the file's numbers have decimal points.
    """

    def __init__(self, name: str, literal: bool = False, point: bool = True) -> None:
        self._name, self._literal = name, literal
        self._mark = "." if point else ""
        self._texts: dict[str, int] = defaultdict(count().__next__)
        self._chunks: list[tuple[Array | None, Array | None]] = []
        """Codes and plain numbers, where it has any."""
        self._rows = 0
        self._repeats = True
        self._odd: dict[str, str] = {}
        """Each text that is no plain number, and what the fast parser gets in its place."""
        self._marked = False

    def add(self, texts: Sequence[str]) -> None:
        if self._repeats and not self._literal and not self._rows:
            self._repeats = not _seldom_repeat(len(set(texts)), len(texts))
        self._rows += len(texts)
        if not self._repeats:
            if isinstance(texts, Column) and texts.longest <= EXACT_DIGITS:
                self._chunks.append(self._split_spans(texts))
            else:
                self._chunks.append(self._split(list(texts)))
            return
        if isinstance(texts, Spans) and texts.longest <= SHORT:
            distinct, places = texts.distinct()
            self._chunks.append((self._codes_of(distinct)[places], None))
        else:
            self._chunks.append((self._codes_of(texts), None))
        self._repeats = self._literal or not _seldom_repeat(len(self._texts), self._rows)

    def finish(self) -> Cells:
        codes = np.broadcast_to(np.int32(NO_TEXT), self._rows)
        plain = np.broadcast_to(nan, self._rows)
        if self._texts:
            codes = codes.copy()
        if any(numbers is not None for _, numbers in self._chunks):
            plain = plain.copy()
        end = self._rows
        while self._chunks:
            for whole, part in zip((codes, plain), self._chunks.pop(), strict=True):
                if part is not None:
                    whole[(start := end - len(part)) : end] = part
            end = start
        marks = frozenset(self._mark if self._marked else ())
        return Cells(self._name, codes, list(self._texts), plain, marks)

    def _codes_of(self, texts: Sequence[str]) -> Array:
        known = self._texts
        if len(known) > MAX_TEXTS and not self._literal:
            texts = [t if t in known or _could_be_number(t) else _MORE for t in texts]
        return np.fromiter(map(known.__getitem__, texts), np.int32, len(texts))

    def _split_spans(self, spans: Column) -> tuple[Array | None, Array | None]:
        """The same as `_split`, which gets only the cells that are no simple decimals."""
        numbers, marked = spans.decimals(self._mark)
        self._marked |= marked
        if not len(rows := np.flatnonzero(np.isnan(numbers))):
            return None, numbers
        distinct, places = spans[rows].distinct()
        own_codes, own_numbers = self._split(distinct)
        if own_numbers is not None:
            numbers[rows] = own_numbers[places]
        if own_codes is None:
            return None, numbers
        codes = np.full(len(spans), NO_TEXT, np.int32)
        codes[rows] = own_codes[places]
        return codes, None if np.isnan(numbers).all() else numbers

    def _split(self, texts: Sequence[str]) -> tuple[Array | None, Array | None]:
        """A chunk's codes and plain numbers."""
        if (numbers := self._parse(texts, self._odd)) is None:
            self._learn_mark(texts)
            is_plain = _PLAIN[self._mark].fullmatch
            odd = {text: "nan" for text in set(texts) if not is_plain(text)}
            if all(map(odd.__contains__, texts)):
                return self._codes_of(texts), None
            if len(self._odd) < _MOST_SPELLINGS:
                self._odd |= odd
            numbers = self._parse(texts, odd)
            assert numbers is not None
        if not len(rows := np.flatnonzero(~np.isfinite(numbers))):
            return None, numbers
        codes = np.full(len(texts), NO_TEXT, np.int32)
        codes[rows] = self._codes_of([texts[row] for row in rows.tolist()])
        return codes, np.where(codes == NO_TEXT, numbers, nan)

    def _parse(self, texts: Sequence[str], odd: dict[str, str]) -> Array | None:
        """The fast way. None unless every cell is `odd`, not finite, or a plain number."""
        rest = list(map(odd.get, texts, texts)) if odd else texts
        joined, cells = "\n".join(rest), rest if self._mark != "," else _with_points(rest)
        if "_" in joined or (self._mark != "." and "." in joined):
            return None
        try:
            floats = _FLOATS.validate_python(cells)
        except ValueError:
            return None
        if _PADDED.search(f"\n{joined}"):
            return None
        self._marked |= bool(self._mark) and self._mark in joined
        return np.frombuffer(struct.pack(f"{len(floats)}d", *floats))  # twice np.array's speed

    def _learn_mark(self, texts: Sequence[str]) -> None:
        if not self._mark:
            marks = (numeral.mark for text in texts if (numeral := read_numeral(text)))
            self._mark = next(filter(None, marks), "")


def _seldom_repeat(distinct: int, rows: int) -> bool:
    return distinct > _MOST_SPELLINGS or distinct > max(50, 0.75 * rows)


def _could_be_number(text: str) -> bool:
    return len(text) < 32 and not text[:1].isalpha() and read_numeral(text) is not None


def _with_points(texts: Iterable[str]) -> Iterable[str]:
    return map(str.replace, texts, repeat(","), repeat("."))
