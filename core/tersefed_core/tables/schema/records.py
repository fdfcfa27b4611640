"""What the census counts: the spellings of levels, and the ways in which files write a column.

A record names its column by its place in the request. The target comes first.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field, TypeAdapter

from tersefed_core.arrays import Array
from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.read.spellings import Vocabulary, common_form, likeness
from tersefed_core.tables.schema.profile import Shown
from tersefed_core.tables.schema.sample import LocalTable, input_key
from tersefed_core.tables.schema.schema import Fields

SHORT_LIST = 12
"""Longer lists of levels, such as each hospital's doctors, differ between sites by nature."""
USUAL_PAIRS = ([0, 1], [1, 2], [-1, 1])
_CODES = range(-1, 11)
_FIRST_UNKNOWN, _OTHER_CODES = 7, 3


class Spelling(NamedTuple):
    """One level, as a file writes it."""

    column: int
    name: Shown
    habit: bool = False
    """Whether the file writes all of its levels so: in capitals, or with a final .0."""
    exact: bool = False
    """Whether the file tells some levels apart only by their spelling."""
    apart: bool = False
    """Whether this is one of those."""
    merged: tuple[Shown, ...] = ()
    """Its other spellings in the file."""
    rank: int = -1
    """Its place among the file's labels, if the file has labels."""
    code: Shown = ""
    """What such a file stores for it."""


class Way(NamedTuple):
    """How a file writes a column. The sites' ways are compared, to find one thing written twice."""

    column: int
    levels: tuple[Shown, ...] = ()
    """Those that reach the floor at the site, if they are a short list."""
    coding: tuple[int, ...] = ()
    """Its values, if they are a pair, or a run of small whole numbers."""
    scattered: bool = False
    """Whether over a tenth of its rows have other levels."""
    long: bool = False
    captions: tuple[tuple[Shown, Shown], ...] = ()
    """The code of each label, where the model uses the codes and not the labels."""


Record = Spelling | Way


class Scope(Fields):
    """The columns that a census covers."""

    columns: list[str]
    pairs: list[int] = Field(default_factory=list)
    """The places of columns of 0 and 1, or the like, whose two values count as levels."""


@dataclass(frozen=True)
class Holding:
    record: Record
    rows: int = 0
    """None stand behind a way, which holds nothing that is under the floor."""
    group: str = ""
    """Equal for the spellings of one level, whose rows count together."""

    def is_rare(self, min_count: int) -> bool:
        return 0 < self.rows < min_count


_known = WeakKeyDictionary[LocalTable, dict[tuple[int, str, bool], list[Holding]]]()


def encode(record: Record) -> bytes:
    """As JSON, with no defaults at its end."""
    values = list(record)
    while len(values) > 2 and values[-1] == record._field_defaults[record._fields[len(values) - 1]]:
        values.pop()
    plain = [int(own) if isinstance(own, bool) else own for own in values]
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode()


def decode(text: bytes) -> Record:
    """Raises ValueError."""
    return _parser().validate_json(text)


def holdings(table: LocalTable, scope: Scope) -> Iterator[Holding]:
    """Of all rows with a target, so that no holdout changes them. Up to six queries ask."""
    known, pairs = _known.setdefault(table, {}), set(scope.pairs)
    for place, name in enumerate(scope.columns):
        if (key := (place, name, place in pairs)) not in known:
            known[key] = list(_of_column(table, *key))
        yield from known[key]


def _of_column(table: LocalTable, place: int, name: str, as_levels: bool) -> Iterator[Holding]:
    least = table.floor.min_count
    # Within a subset, two sites' codes for the column that chose it would always look alike.
    rows = slice(None) if name.startswith(input_key("")) else table.as_index(table.with_target)
    column = table.column(name)
    if column is None or column.values is None or column.kind in ("text", "empty"):
        return
    values, captions = column.values[rows], tuple(column.captions.items())
    coding = tuple(_coding(values if column.raw is None else column.raw[rows], least))
    way = Way(place, coding=coding, captions=captions)
    if isinstance(values, Levels):
        counts = dict(zip(values.names, values.counts().tolist(), strict=True))
        common = Vocabulary(name for name, count in counts.items() if count >= least)
        yield from _spellings(place, values, {n: c for n, c in counts.items() if c}, common)
        long = len(common.names) > SHORT_LIST
        way = way._replace(
            levels=() if long else tuple(common.names),
            scattered=sum(map(counts.__getitem__, common.names)) < 0.9 * sum(counts.values()),
            long=long,
            captions=tuple(own for own in captions if own[1] in common.names),
        )
    elif as_levels:
        for value, count in zip("01", count_pair(values), strict=True):
            yield from [Holding(Spelling(place, value), count, value)] * bool(count)
    if way.levels or way.coding or way.long or way.captions:
        yield Holding(way)


def count_pair(numbers: Array) -> tuple[int, int]:
    """The rows that have another value than 1, and those that have 1, which every pair holds."""
    ones = int(np.count_nonzero(numbers == 1))
    return int(np.count_nonzero(~np.isnan(numbers))) - ones, ones


def is_pair(numbers: Array) -> bool:
    """Whether it has no value but those of 0 and 1, of 1 and 2, or of −1 and 1."""
    return any(
        all((np.isin(part, pair) | np.isnan(part)).all() for part in (numbers[:20], numbers))
        for pair in USUAL_PAIRS
    )


def _spellings(
    place: int, values: Levels, counts: dict[str, int], common: Vocabulary
) -> Iterator[Holding]:
    held, forms, stored = Vocabulary(counts), Counter(map(common_form, counts)), values.stored or {}
    ranks = {label: rank for rank, label in enumerate(stored)}
    for name, count in counts.items():
        spelling = Spelling(
            place,
            name,
            common.has_habit_of(name),
            common.is_exact,
            len(held.groups[likeness(name)]) > 1,
            tuple(values.merged.get(name, ())),
            ranks.get(name, -1),
            stored.get(name, ""),
        )
        # What this file keeps apart must not lend its rows to the other.
        yield Holding(
            spelling, count, form if forms[form := common_form(name)] == 1 else f" {name}"
        )


def _coding(values: Values, min_count: int) -> list[int]:
    """Its common values from 0 or 1 up, or its only two. Of 0 and 1, one may be under the floor."""
    if isinstance(values, Levels):
        names = np.array([*map(parse_number, values.names)], float)
        held, counts = np.nan_to_num(names, nan=np.inf), values.counts()
    elif len(np.unique(values[:100])) > len(_CODES) + _OTHER_CODES:
        return []
    else:
        held, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    count = {code: int(counts[held == code].sum()) for code in _CODES if counts[held == code].any()}
    others = np.count_nonzero(counts[~np.isin(held, _CODES)])
    if len(count) == 2 and not others:
        usual = list(count) in USUAL_PAIRS and counts.sum() >= 2 * min_count
        return list(count) if usual or min(count.values()) >= min_count else []
    first = 0 if count.get(0, 0) >= min_count else 1
    run = list(takewhile(lambda code: count.get(code, 0) >= min_count, range(first, _CODES.stop)))
    # A few slips do not hide a coding, and nor do codes for "unknown" such as 9 or −99.
    slips = sum(n for code, n in count.items() if code not in run and 0 <= code < _FIRST_UNKNOWN)
    clear = slips <= 0.1 * sum(count[code] for code in run) and others <= _OTHER_CODES
    return run if clear else []


@cache
def _parser() -> TypeAdapter[Record]:
    return TypeAdapter(Record)
