"""A column's cells, each a number, a word or missing, and the two ways to use them."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from math import nan
from typing import Annotated, Self

import numpy as np
from pydantic import FailFast, TypeAdapter

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tasks.tables.reading.spelling import (
    BLANKS,
    DASHES,
    fold,
    fold_value,
    is_ambiguous,
    parse_number,
    spell,
    tidy,
)

MAX_WORDS = 100_000
"""Different words in a column. Past this it is free text, and no more are kept."""
LARGEST = 1e100
_NO_WORD = -1
_FLOATS = TypeAdapter(Annotated[list[float], FailFast()])
"""Gives the same numbers as `float`, three times as fast as it or NumPy."""


@dataclass(frozen=True)
class Levels:
    """Labels or categories: each row's place in `names`, or -1 where it is missing."""

    codes: Array
    names: list[str]

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, codes=self.codes[rows])

    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    def translate(self, known: Sequence[str], unknown: int, missing: int) -> Array:
        """Each row's place in `known`, however the two are spelled."""
        places = {fold_value(name): place for place, name in enumerate(known)}
        table = [*(places.get(fold_value(name), unknown) for name in self.names), missing]
        translated: Array = np.array(table, np.int32)[self.codes]
        return translated


Values = Array | Levels
"""A column once its type is settled. Numbers are NaN where they are missing."""


def is_missing(values: Values) -> Array:
    missing: Array = values.codes < 0 if isinstance(values, Levels) else np.isnan(values)
    return missing


@dataclass(frozen=True)
class Cells:
    name: str
    numbers: Array
    """NaN where the cell holds no number."""
    codes: Array
    """The cell's place in `words`, or -1 where it holds no word."""
    words: list[str]

    @classmethod
    def of_numbers(cls, name: str, numbers: Array) -> Self:
        return cls(name, numbers, np.broadcast_to(np.int32(_NO_WORD), len(numbers)), [])

    def word_counts(self) -> Array:
        if not self.words:
            return np.zeros(0, int)
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    def only(self, rows: Array) -> Self:
        """With every other row missing, so that rows keep their numbers in messages."""
        codes = np.where(rows, self.codes, _NO_WORD) if self.words else self.codes
        return replace(self, numbers=np.where(rows, self.numbers, nan), codes=codes)

    def without(self, missing: Iterable[str]) -> Self:
        """With the cells that hold one of these codes missing."""
        if not (keys := {fold_value(code) for code in missing}):
            return self
        numbers = [number for key in keys if (number := parse_number(key)) is not None]
        coded = np.array([*(fold_value(word) in keys for word in self.words), False])
        return self.only(~(coded[self.codes] | np.isin(self.numbers, numbers)))

    def as_numbers(self, remedy: str) -> Array:
        """`remedy` says what else to do about a word than to correct it."""
        if self.words:
            stray = np.array([*(fold(word) not in DASHES for word in self.words), False])
            if len(rows := np.flatnonzero(stray[self.codes])):
                raise self._stray_error(rows, remedy)
        if len(rows := (np.abs(self.numbers) > LARGEST).nonzero()[0]):
            raise InputError(
                f"Column '{self.name}' has an infinite or huge number in data row {rows[0] + 1:,}. "
                "Correct it, or leave the cell empty."
            )
        return self.numbers

    def _stray_error(self, rows: Array, remedy: str) -> InputError:
        word, place = self.words[self.codes[rows[0]]], f"data row {rows[0] + 1:,}"
        detail = f"Column '{self.name}', {place}, holds {word!r:.60}."
        if is_ambiguous(word):
            return InputError(
                f"In column '{self.name}', {place}, a comma could mark decimals or thousands. "
                'Set task.decimal to "," or ".", or save the file without thousands separators.',
                detail,
            )
        more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
        return InputError(
            f"Column '{self.name}' should hold numbers, but has text in {place}{more}. "
            f"Correct the text, declare it in task.missing, or {remedy}.",
            detail,
        )

    def as_levels(self) -> Levels:
        """Words that differ only in spelling become one level, under the commonest spelling."""
        numeric = ~np.isnan(self.numbers)
        numbers, inverse = np.unique(self.numbers[numeric], return_inverse=True)
        if max(len(self.words), len(numbers)) > MAX_WORDS:
            raise InputError(
                f"Column '{self.name}' has over {MAX_WORDS:,} different values, which is too many "
                "for labels or categories. Group them, or use another column."
            )
        names, places = [spell(number) for number in numbers], dict[str, int]()
        table, counts = np.full(len(self.words) + 1, -1, np.int32), self.word_counts()
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            table[code] = places.setdefault(fold_value(self.words[code]), len(names))
            if table[code] == len(names):
                names.append(tidy(self.words[code]))
        codes = table[self.codes]
        codes[numeric] = inverse
        return Levels(codes, names)


class Collector:
    """Gathers a column's cells, chunk by chunk, and reads each different word only once."""

    def __init__(self, name: str, mark: str | None) -> None:
        self._name, self._mark = name, mark
        self._numbers: list[Array] = []
        self._codes: list[Array | None] = []
        self._words: dict[str, int] = {}
        self._blanks: dict[str, str] = {}

    def add(self, texts: Sequence[str] | Array) -> None:
        numbers = texts if isinstance(texts, np.ndarray) else self._plain_numbers(texts)
        numbers, codes = self._one_by_one(texts) if numbers is None else (numbers, None)
        self._numbers.append(numbers)
        self._codes.append(codes)

    def finish(self) -> Cells:
        chunks, self._numbers = self._numbers, []
        numbers = np.concatenate([np.empty(0), *chunks])
        if not self._words:
            return Cells.of_numbers(self._name, numbers)
        codes = [
            np.full(len(chunk), _NO_WORD, np.int32) if own is None else own
            for chunk, own in zip(chunks, self._codes, strict=True)
        ]
        return Cells(self._name, numbers, np.concatenate(codes), list(self._words))

    def _plain_numbers(self, texts: Sequence[str]) -> Array | None:
        """The fast way, for a chunk that holds only plain numbers and familiar blanks."""
        cells: Iterable[str] = map(self._blanks.get, texts, texts) if self._blanks else texts
        if self._mark == ",":
            cells = map(str.replace, cells, repeat(","), repeat("."))
        try:
            floats = _FLOATS.validate_python(cells)
        except ValueError:
            return None
        numbers = np.frombuffer(struct.pack(f"{len(floats)}d", *floats))  # twice np.array's speed
        joined = "".join(texts)
        misread = "_" in joined or (self._mark == "," and "." in joined) or np.isinf(numbers).any()
        return None if misread else numbers

    def _one_by_one(self, texts: Sequence[str] | Array) -> tuple[Array, Array]:
        words, count, numbers = self._words, len(texts), {}
        none = np.broadcast_to(nan, count)
        if len(words) > MAX_WORDS:
            return none, np.fromiter(map(words.get, texts, repeat(MAX_WORDS)), np.int32, count)
        for text in dict.fromkeys(texts):
            if text in words or text in self._blanks:
                continue
            if (number := parse_number(text, self._mark)) is not None:
                numbers[text] = number
            elif tidy(text).lower() in BLANKS:
                self._blanks[text] = "nan"
            else:
                words[text] = len(words)
        codes = np.fromiter(map(words.get, texts, repeat(_NO_WORD)), np.int32, count)
        if not numbers:
            return none, codes
        return np.fromiter(map(numbers.get, texts, repeat(nan)), np.float64, count), codes
