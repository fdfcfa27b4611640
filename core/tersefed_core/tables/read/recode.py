"""Replaces values as a job asks, before anything else is decided about their column."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import nan

import numpy as np

from tersefed_core.tables.read.cells import NO_TEXT, Cells
from tersefed_core.tables.read.numerals import PADDED, parse_number, spell
from tersefed_core.tables.read.spellings import Vocabulary
from tersefed_core.tables.spelling import tidy


def recode(cells: Cells, changes: Mapping[str, str], mark: str | None, literal: bool) -> Cells:
    """All `changes` at once, so two codes can be swapped. An empty text is a missing value.

    `mark` is the column's decimal mark. In a `literal` column 250.10 is not the code 250.1.
    """
    if not changes:
        return cells
    changes = {tidy(old): new for old, new in changes.items()}
    results = list(dict.fromkeys(changes.values()))
    chosen = np.full(len(cells.texts) + 1, -1)
    matches = _matches(cells, list(changes), mark, literal)
    for code, old in matches.items():
        chosen[code] = results.index(changes[old])
    result = chosen[cells.codes]
    for old, new in changes.items():
        if (number := parse_number(old)) is not None and not PADDED.fullmatch(old):
            result[cells.plain == number] = results.index(new)
    if "" in changes:
        result[(cells.codes == NO_TEXT) & np.isnan(cells.plain)] = results.index(changes[""])
    if not len(rows := np.flatnonzero(result >= 0)):
        return cells
    # A job's number is plain, so that its decimal point says nothing about the file's.
    numbers = np.array([_plain(new) for new in results])[result[rows]]
    codes, plain = cells.codes.copy(), cells.plain.copy()
    codes[rows] = np.where(np.isnan(numbers), len(cells.texts) + result[rows], NO_TEXT)
    plain[rows] = numbers
    gone = {cells.texts[code] for code in matches}
    labels = {text: label for text, label in cells.labels.items() if text not in gone}
    return replace(cells, codes=codes, texts=[*cells.texts, *results], plain=plain, labels=labels)


def holds(cells: Cells, values: Iterable[str]) -> bool:
    return recode(cells, dict.fromkeys(values, "?"), ".", literal=False) is not cells


def _matches(cells: Cells, keys: list[str], mark: str | None, literal: bool) -> dict[int, str]:
    """By code, the key that a text or its label stands for."""
    written = {code: tidy(cells.texts[code]) for code in cells.counts.nonzero()[0].tolist()}
    own, known = Vocabulary(dict.fromkeys(written.values())), Vocabulary(keys)
    by_value = {parse_number(key): key for key in keys if not PADDED.fullmatch(key)}
    by_value.pop(None, None)
    found = {}
    for code, text in written.items():
        numeral, label = cells.numerals.get(code), cells.labels.get(cells.texts[code])
        key = None
        if numeral and not literal and text not in keys and not PADDED.fullmatch(text):
            key = by_value.get(numeral.value(mark))
        else:
            key = own.counterpart(text, known)
        if key is None and label is not None:
            key = own.counterpart(tidy(label), known)
        if key is not None:
            found[code] = key
    return found


def _plain(text: str) -> float:
    number = parse_number(text)
    return number if number is not None and spell(number) == text else nan
