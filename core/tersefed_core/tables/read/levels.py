"""Cells as labels or categories."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.read.cells import MAX_TEXTS, Cells
from tersefed_core.tables.read.numerals import is_blank
from tersefed_core.tables.read.quantities import fault
from tersefed_core.tables.read.spellings import Vocabulary, in_order, is_same, likeness
from tersefed_core.tables.spelling import tidy

ABSENT = -1
_LONG_WORD = 5


@dataclass(frozen=True)
class Levels:
    """Each row's place in `names`, or ABSENT. The names are in the order for a model."""

    codes: Array
    names: list[str]
    merged: Mapping[str, list[str]] = field(default_factory=dict)
    """The other spellings of a name. The name itself stands for one with stray spaces."""
    stored: Mapping[str, str] | None = None
    """Where the file gives the names and their order, the code that it stores for each."""

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, codes=self.codes[rows])

    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    def translate(self, places: Mapping[str, int], unknown: int, missing: int) -> Array:
        """Each row's number in `places`, which another file may have spelled."""
        own, known = Vocabulary(self.names), Vocabulary(places)
        found = (name if name in places else own.counterpart(name, known) for name in self.names)
        table = [*(unknown if name is None else places[name] for name in found), missing]
        translated: Array = np.array(table, np.int32)[self.codes]
        return translated


Values = Array | Levels
"""A column once its type is settled. Numbers are NaN where they are missing."""


def is_missing(values: Values) -> Array:
    missing: Array = values.codes < 0 if isinstance(values, Levels) else np.isnan(values)
    return missing


def as_levels(cells: Cells, declared: Sequence[str] | None = None, strict: bool = True) -> Levels:
    """`declared` are the codebook's levels. If `strict`, every value must be one of them."""
    cells = cells.spelled()
    held = np.argsort(-cells.counts, kind="stable")[: np.count_nonzero(cells.counts)].tolist()
    if len(held) > MAX_TEXTS:
        raise InputError(
            f"Column '{cells.name}' has over {MAX_TEXTS:,} different values, which is too many "
            "for labels or categories. Group them, or use another column."
        )
    literal = [tidy(level) for level in declared or ()]
    written = {code: _written(cells, code, literal) for code in held}
    spellings = [
        own for own in dict.fromkeys(written.values()) if own in literal or not is_blank(own)
    ]
    level_of = _among(literal, spellings) if literal else _merged(spellings)
    strays = [code for code in held if level_of.get(written[code], "") is None]
    level_of = {spelling: level or spelling for spelling, level in level_of.items()}
    if strays and strict:
        remedy = "Add it to them, recode it there, or declare it in task.missing."
        what = "has a value that is none of its levels in [task.columns]"
        raise fault(cells, cells.rows_of(strays), what, remedy)
    variants = defaultdict(list)
    for spelling in {cells.texts[code]: written[code] for code in held}.values():
        if level := level_of.get(spelling):
            variants[level].append(spelling)
    stored = {tidy(label): code for code, label in cells.labels.items()}
    order = dict.fromkeys([*(literal or stored), *in_order(variants)])
    places = {name: place for place, name in enumerate(filter(variants.__contains__, order))}
    table = np.full(len(cells.texts) + 1, ABSENT, np.int32)
    table[held] = [places.get(level_of.get(written[code]) or "", ABSENT) for code in held]
    merged = {name: _others(name, own) for name, own in variants.items() if own != [name]}
    return Levels(table[cells.codes], list(places), merged, stored or None)


def _written(cells: Cells, code: int, literal: Sequence[str]) -> str:
    """A labelled code is its label, unless the codebook speaks of the codes."""
    text = tidy(cells.texts[code])
    label = tidy(cells.labels.get(cells.texts[code], text))
    return text if text in literal and label not in literal else label


def _merged(spellings: list[str]) -> dict[str, str | None]:
    """Each spelling's level: the first spelling that is surely the same."""
    levels: dict[str, list[str]] = defaultdict(list)
    level_of: dict[str, str | None] = {}
    exact = Vocabulary(spellings).is_exact
    for spelling in spellings:
        # Beside the codes Bbb and BBB, Bab and BAB are codes too.
        alike = [] if exact and len(spelling) < _LONG_WORD else levels[likeness(spelling)]
        level_of[spelling] = next((own for own in alike if is_same(own, spelling)), spelling)
        if level_of[spelling] == spelling:
            alike.append(spelling)
    return level_of


def _among(declared: list[str], spellings: list[str]) -> dict[str, str | None]:
    own, known = Vocabulary(spellings), Vocabulary(declared)
    found = {spelling: own.counterpart(spelling, known) for spelling in spellings}
    # A typed file has the number 1 where the codebook, or a text file, has 1.0.
    for spelling in spellings:
        alike = known.groups.get(likeness(spelling), [])
        whole = {spelling, *alike} == {key := likeness(spelling), f"{key}.0"}
        if whole and len(alike) == len(own.groups[key]) == 1:
            found[spelling] = alike[0]
    return found


def _others(name: str, spellings: list[str]) -> list[str]:
    return [own for own in dict.fromkeys(spellings) if own != name or spellings.count(own) > 1]
