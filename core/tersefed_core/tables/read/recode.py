"""Replaces values as a job asks, before anything else is decided about their column."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import nan

import numpy as np

from tersefed_core.tables.read.cells import NO_TEXT, Cells
from tersefed_core.tables.read.numerals import PADDED, parse_number, spell
from tersefed_core.tables.read.spellings import Vocabulary, is_same, likeness
from tersefed_core.tables.spelling import fold, tidy


def recode(cells: Cells, changes: Mapping[str, str], mark: str | None, literal: bool) -> Cells:
    """All `changes` at once, so two codes can be swapped. An empty text is a missing value.

    `mark` is the column's decimal mark. In a `literal` column 250.10 is not the code 250.1.
    """
    if not changes:
        return cells
    codes_of = {label: text for text, label in cells.labels.items()}
    swapped = {
        new: cells.labels[old]
        for old, new in changes.items()
        if old in cells.labels and new in changes and new in cells.labels and new not in codes_of
    }
    changes = {tidy(old): codes_of.get(new, new) for old, new in changes.items()}
    results = list(dict.fromkeys(changes.values()))
    chosen = np.full(len(cells.texts) + 1, -1)
    matches = _matches(cells, list(changes), mark, literal)
    for code, old in matches.items():
        chosen[code] = results.index(changes[old])
    result = chosen[cells.codes]
    for old, new in changes.items():
        if (number := _value(old)) is not None:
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
    # Within the file's own codes the labels hold, or go with a swap. Other codes have none.
    own_codes = all(new in cells.labels for new in results if new)
    gone = set() if own_codes else {cells.texts[code] for code in matches}
    labels = {
        text: label for text, label in (dict(cells.labels) | swapped).items() if text not in gone
    }
    if cells.labels and all(text == label for text, label in cells.labels.items()):
        labels |= {new: new for new in results if new}  # a frame's category stays one
    recoded = replace(
        cells, codes=codes, texts=[*cells.texts, *results], plain=plain, labels=labels
    )
    return recoded.spelled() if labels else recoded


def holds(cells: Cells, values: Iterable[str]) -> bool:
    return recode(cells, dict.fromkeys(values, "?"), ".", literal=False) is not cells


def _matches(cells: Cells, keys: list[str], mark: str | None, literal: bool) -> dict[int, str]:
    """By code, the key that a text or its label stands for. Its spelling may differ only safely."""
    written = {code: tidy(cells.texts[code]) for code in cells.counts.nonzero()[0].tolist()}
    own, known = Vocabulary(dict.fromkeys(written.values())), Vocabulary(keys)
    # In a category, 99 also means 99.0, unless the file has both or the code has decimals.
    numeric = [k for k in keys if not literal or (k.lstrip("-").isdecimal() and k not in own.names)]
    by_value = {_value(key): key for key in numeric if _value(key) is not None}
    among_numbers = not literal and len(cells.words) <= len(keys) and _has_numbers(cells)

    def key_of(text: str) -> str | None:
        alike = known.groups.get(likeness(text), [])
        if text in alike:
            return text
        safe = (
            key
            for key in alike
            if is_same(text, key) or (among_numbers and fold(key) == fold(text))
        )
        return next((key for key in safe if among_numbers or not own.is_exact), None)

    found = {}
    for code, text in written.items():
        key, numeral = key_of(text), cells.numerals.get(code)
        if key is None and numeral and not PADDED.fullmatch(text):
            # A code is written as the file shows it, so 999 meets 999%.
            percent = numeral.unit == "%"
            shown = parse_number(text.replace("%", ""), mark) if percent else numeral.value(mark)
            key = by_value.get(shown)
        if key is None and cells.texts[code] in cells.labels:
            key = key_of(tidy(cells.labels[cells.texts[code]]))
        if key is not None:
            found[code] = key
    return found


def _has_numbers(cells: Cells) -> bool:
    return bool(cells.numerals) or not np.isnan(cells.plain).all()


def _value(key: str) -> float | None:
    infinite = fold(key).lstrip("+-") in ("inf", "infinity")
    return float(fold(key)) if infinite else None if PADDED.fullmatch(key) else parse_number(key)


def _plain(text: str) -> float:
    number = parse_number(text)
    return number if number is not None and spell(number) == text else nan
