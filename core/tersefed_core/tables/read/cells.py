"""A column as its file has it, before anything is decided about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan
from typing import Self

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.read.numerals import Numeral, is_blank, read_numeral, spell

NO_TEXT = -1
MAX_TEXTS = 100_000
"""Different words in a column. Past this it is free text, and no more are kept."""


@dataclass(frozen=True)
class Cells:
    """Each cell is one of `texts`, or a plain number whose spelling is of no interest, or empty."""

    name: str
    codes: Array
    """The cell's place in `texts`, or NO_TEXT."""
    texts: list[str]
    plain: Array
    """NaN where the cell holds no plain number."""
    marks: frozenset[str] = frozenset()
    """The decimal marks that the plain numbers were written with."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What the file says that some texts stand for, in its own order."""

    @classmethod
    def of_numbers(cls, name: str, numbers: Array) -> Self:
        if numbers.dtype.kind == "f" and numbers.itemsize < 8:
            # Widening would turn 999.9 into 999.900024, which meets no code and no threshold.
            distinct, places = np.unique(numbers, return_inverse=True)
            numbers = distinct.astype(str).astype(float)[places]
        codes = np.broadcast_to(np.int32(NO_TEXT), len(numbers))
        return cls(name, codes, [], numbers.astype(float, copy=False))

    @classmethod
    def of_texts(cls, name: str, cells: Iterable[str]) -> Self:
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(cell, len(places)) for cell in cells), np.int32)
        return cls(name, codes, list(places), np.broadcast_to(nan, len(codes)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, codes=self.codes[rows], plain=self.plain[rows])

    @cached_property
    def counts(self) -> Array:
        """Of each text."""
        if not self.texts:
            return np.zeros(0, int)
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    @cached_property
    def numerals(self) -> dict[int, Numeral]:
        """By code, the texts that could be numbers."""
        held = self.counts.nonzero()[0].tolist()
        return {code: numeral for code in held if (numeral := read_numeral(self.texts[code]))}

    @cached_property
    def words(self) -> dict[int, str]:
        """By code, the texts that are neither numbers nor blank."""
        held = (code for code in self.counts.nonzero()[0].tolist() if code not in self.numerals)
        return {code: self.texts[code] for code in held if not is_blank(self.texts[code])}

    def blanks(self) -> Array:
        """The rows that have no value."""
        blank = np.array([*map(is_blank, self.texts), True])[self.codes]
        return np.asarray(blank & np.isnan(self.plain))

    def rows_of(self, codes: Iterable[int]) -> Array:
        return np.flatnonzero(np.isin(self.codes, list(codes)))

    def only(self, rows: Array) -> Self:
        """With every other row empty, so that rows keep their numbers in messages."""
        codes = np.where(rows, self.codes, NO_TEXT) if self.texts else self.codes
        return replace(self, codes=codes, plain=np.where(rows, self.plain, nan))

    def compact(self) -> Self:
        """Without the texts that no cell holds."""
        held = np.append(self.counts > 0, False)
        codes = np.where(held, np.cumsum(held) - 1, NO_TEXT).astype(np.int32)[self.codes]
        return replace(self, codes=codes, texts=[self.texts[n] for n in held.nonzero()[0]])

    def spelled(self) -> Self:
        """With the plain numbers as texts."""
        if not len(rows := np.flatnonzero(~np.isnan(self.plain))):
            return self
        distinct, places = np.unique(self.plain[rows], return_inverse=True)
        codes, texts = self.codes.copy(), [*self.texts, *map(spell, distinct)]
        codes[rows] = len(self.texts) + places
        return replace(self, codes=codes, texts=texts, plain=np.broadcast_to(nan, len(codes)))

    def as_written(self) -> Array:
        cells = self.spelled()
        written: Array = np.array([*map(str.strip, cells.texts), ""], object)[cells.codes]
        return written
