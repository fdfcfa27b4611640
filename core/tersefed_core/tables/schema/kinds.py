"""Decides what a column holds: numbers, categories, or something that is no feature."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.read.cells import MAX_TEXTS, Cells
from tersefed_core.tables.read.levels import Levels, Values, as_levels
from tersefed_core.tables.read.numerals import PADDED
from tersefed_core.tables.read.quantities import (
    NO_VALUE,
    as_numbers,
    code_or_quantity,
    entry_for,
    fault,
    is_gap,
    read_numbers,
    unit_of,
)
from tersefed_core.tables.read.spellings import Vocabulary
from tersefed_core.tables.read.table import RawColumn
from tersefed_core.tables.schema.identifiers import (
    DATE_TEXT,
    FEW,
    LONG,
    SURE_DATE,
    Hint,
    are_full_names,
    are_numbered,
    are_personal,
    are_tokens,
    holds_dates,
    identifies,
    is_nearly_unique,
    is_whole,
    serial_evidence,
)
from tersefed_core.tables.schema.schema import NO, YES
from tersefed_core.tables.spelling import fold, tidy

Kind = Literal["number", "category", "empty", "text", "date", "identifier", "excluded"]

MAX_CATEGORIES = 200
"""Unless the job says that the column is a category."""
MAX_LABELS = 1000
_SHORT_LIST = 20
_COMMON = 5
"""So many rows with one spelling are no slip."""
_NO_ANSWER = re.compile(
    r"refus|declin|unknown|missing|\b(not|n.t) (know|appl|ask|answer|record|sure|stated)|no answer"
)


@dataclass(frozen=True)
class Typed:
    name: str
    kind: Kind
    values: Values | None = None
    unit: str = ""
    in_percent: bool = False
    """Whether the job says that its plain numbers are percentages."""
    captions: Mapping[str, str] = field(default_factory=dict)
    """The code of each label that the file gives to a number which the model uses as it is."""
    serial: float = 0.0
    """The evidence that its numbers are serial ones, which only all sites together can weigh."""
    could_be_na: bool = False
    """Whether NA, which was read as missing, looks like one more of its codes."""
    raw: Array | None = None
    """The numbers that a target's classes were made from."""


def settle(column: RawColumn, wanted: bool = False) -> Typed:
    """`wanted` says that the job lists it in `features`."""
    cells, name = column.cells, column.cells.name
    if column.categorical:
        return as_category(column)
    if column.entry.is_quantity:
        return as_quantity(column, "list the column in task.ignore")
    words = {code: word for code, word in cells.words.items() if not is_gap(word)}
    numbers = np.count_nonzero(~np.isnan(cells.plain)) + cells.counts[list(cells.numerals)].sum()
    if not numbers and all(tidy(word) == NO_VALUE for word in cells.words.values()):
        return Typed(name, "empty")
    hint, wordy = Hint(name), cells.counts[list(words)].sum()
    dates = {code: fold(word) for code, word in words.items() if DATE_TEXT.fullmatch(fold(word))}
    sure = len(dates) > FEW or hint.maybe_date or any(map(SURE_DATE.fullmatch, dates.values()))
    if sure and 2 * cells.counts[list(dates)].sum() > wordy + numbers:
        return Typed(name, "date")
    if len(words) > MAX_TEXTS and wordy > numbers:
        return Typed(name, "identifier" if hint.maybe_person or hint.key else "text")
    numeric = numbers and (numbers >= wordy or _distinct_numbers(cells) > len(words))
    if numeric and not _is_labelled(cells):
        return _of_numbers(column, hint, wanted)
    return _of_words(column, hint)


def settle_target(column: RawColumn, labelled: bool, positive_above: float | None) -> Typed:
    cells, name = column.cells, column.cells.name
    if not labelled:
        return as_quantity(column, 'use kind = "logistic" for labels')
    if positive_above is not None:
        typed = as_quantity(column, "name the positive label in task.positive")
        raw = np.asarray(typed.values)
        classes = Levels(np.where(np.isnan(raw), -1, raw > positive_above), [NO, YES])
        return replace(typed, kind="category", values=classes, raw=raw)
    distinct = _distinct_numbers(cells) + len(cells.words)
    numbers = read_numbers(cells, replace(column.notation, given="."))
    if distinct > MAX_LABELS or (distinct > _SHORT_LIST and not is_whole(np.nan_to_num(numbers))):
        raise InputError(
            f"The target '{name}' has too many different values to be labels. "
            'Use kind = "linear", or make it yes or no with task.positive_above.'
        )
    typed = as_category(column)
    assert isinstance(typed.values, Levels)
    if not column.entry.levels and Vocabulary(typed.values.names).is_exact:
        raise InputError(
            f"The target '{name}' has labels that differ only in letter case, accents or zeros. "
            f"If they differ in meaning, write {entry_for(name, 'levels = [...]')}. If not, "
            "recode them there.",
            f"The labels of '{name}' are {typed.values.names[:40]}.",
        )
    return typed


def as_category(column: RawColumn) -> Typed:
    cells = column.cells
    levels = as_levels(cells, column.entry.levels)
    codes = all(re.fullmatch("[A-Z]{2}", name) for name in levels.names) and not column.entry.levels
    common = (cells.texts[code] for code in np.flatnonzero(cells.counts >= _COMMON))
    by_code = {label: code for label, code in _captions(column).items() if code in levels.names}
    could_be_na = codes and "NA" in map(tidy, common)
    return Typed(cells.name, "category", levels, captions=by_code, could_be_na=could_be_na)


def as_quantity(column: RawColumn, remedy: str) -> Typed:
    cells, entry = column.cells, column.entry
    numbers = as_numbers(cells, entry, column.notation, remedy)
    if cells.labels and not entry.is_quantity:
        _require_no_labelled_code(cells, numbers)
    return Typed(
        cells.name, "number", numbers, unit_of(cells), entry.unit == "%", _captions(column)
    )


def _captions(column: RawColumn) -> dict[str, str]:
    """A job that recodes the column here has said what its codes mean."""
    labels = {} if column.entry.recode else column.cells.labels
    return {label: code for code, label in labels.items() if len(code) < 3 and label != code}


def _of_numbers(column: RawColumn, hint: Hint, wanted: bool) -> Typed:
    cells, name = column.cells, column.cells.name
    if hint.postcode:
        return _of_words(column, hint)
    if hint.person and cells.words and _distinct_numbers(cells) > FEW:
        return Typed(name, "identifier")
    typed = as_quantity(column, "list the column in task.categorical or task.ignore")
    assert isinstance(typed.values, np.ndarray)
    numbers = typed.values[~np.isnan(typed.values)]
    whole = is_whole(numbers)
    if not wanted and holds_dates(hint, numbers):
        return Typed(name, "date")
    if whole and identifies(hint, numbers):
        return typed if wanted else Typed(name, "identifier")
    padded = [code for code in cells.numerals if PADDED.fullmatch(cells.texts[code])]
    if padded and whole and len(numbers) > _SHORT_LIST and is_nearly_unique(numbers):
        return Typed(name, "identifier")
    if padded or ((hint.key if whole else hint.code) and not np.isin(numbers, (0, 1)).all()):
        return _of_codes(column, hint, padded, numbers)
    if twins := _twin_spellings(cells):
        what = "often spells one number with more and with fewer zeros, as codes do, such as"
        raise fault(cells, cells.rows_of(twins)[:1], what, code_or_quantity(name))
    return replace(typed, serial=serial_evidence(numbers) if whole and not wanted else 0.0)


def _of_codes(column: RawColumn, hint: Hint, padded: list[int], numbers: Array) -> Typed:
    """Numbers that their name or their zeros show to be codes. A short list is a category."""
    cells, name = column.cells, column.cells.name
    most = MAX_CATEGORIES if hint.code else _SHORT_LIST
    if hint.person or (hint.key and not hint.code and numbers.max() >= LONG):
        most = 0
    if _distinct_numbers(cells) <= most:
        typed = as_category(column)
        assert isinstance(typed.values, Levels)
        return Typed(name, "identifier") if are_personal(typed.values.names) else typed
    if padded:
        what = "has a zero in front of its digits, as codes do,"
        raise fault(cells, cells.rows_of(padded), what, code_or_quantity(name))
    raise InputError(
        f"Column '{name}' is named like an identifier, but its numbers repeat. "
        + code_or_quantity(name)
    )


def _of_words(column: RawColumn, hint: Hint) -> Typed:
    name, named = column.cells.name, hint.maybe_person or (hint.key and not hint.code)
    if _distinct_numbers(column.cells) > MAX_CATEGORIES:
        return Typed(name, "identifier" if named else "text")
    typed = as_category(column)
    assert isinstance(typed.values, Levels)
    names, counts = typed.values.names, typed.values.counts()
    numbered, visits = are_numbered(names), len(names) > FEW and counts.sum() < FEW * len(names)
    if are_personal(names) or (
        named and ((numbered and len(names) > FEW) or (hint.key and visits))
    ):
        return Typed(name, "identifier")
    lengths = np.array([level.count(" ") + 1 for level in names])
    scattered = 5 * np.count_nonzero(counts == 1) > counts.sum()
    long_list = len(names) > _SHORT_LIST and (scattered or numbered)
    if long_list or len(names) > MAX_CATEGORIES or lengths @ counts > 12 * counts.sum():
        return Typed(name, "identifier") if named else replace(typed, kind="text")
    full_names = (hint.maybe_person or visits) and are_full_names(names)
    keys = (numbered and (named or (visits and not hint.code))) or (visits and are_tokens(names))
    marked = len(names) > FEW or any(re.search(r"[\d ]", level) for level in names)
    people = hint.person and len(names) > 2 and (marked or "name" in fold(name))
    if (named and visits) or keys or full_names or people:
        raise InputError(
            f"Column '{name}' could name people, so its values are not sent. List it in "
            "task.ignore, or in task.categorical if it is a category."
        )
    return typed


def _distinct_numbers(cells: Cells) -> int:
    spelled = [numeral.value(".") for numeral in cells.numerals.values()]
    return len(np.unique(np.append(cells.plain[~np.isnan(cells.plain)], np.array(spelled, float))))


def _twin_spellings(cells: Cells) -> list[int]:
    """The texts that are one number with different decimals, and each common: 250.1 and 250.10."""
    common = {
        code: numeral.value(".")
        for code, numeral in cells.numerals.items()
        if cells.counts[code] >= _COMMON and re.fullmatch(r"\d+\.\d+", cells.texts[code])
    }
    spellings = Counter(common.values())
    return [code for code, value in common.items() if spellings[value] > 1]


def _is_labelled(cells: Cells) -> bool:
    """Whether the file gives a label to every value."""
    held = (cells.texts[code] for code in (*cells.numerals, *cells.words))
    return bool(cells.labels) and all(text in cells.labels for text in held)


def _require_no_labelled_code(cells: Cells, numbers: Array) -> None:
    """A scale's captions are quantities. A label far from the rest, or a lone one, marks a code."""
    labels = {n: cells.labels[text] for n, text in enumerate(cells.texts) if text in cells.labels}
    labelled, lone = np.isin(cells.codes, list(labels)), len(cells.labels) == 1
    if not len(rest := numbers[~labelled & ~np.isnan(numbers)]):
        return
    suspect = (numbers < rest.min() - 1) | (numbers > rest.max() + 1)
    for code, label in labels.items():
        says_its_number = cells.texts[code] == "0" or cells.texts[code] in label
        if _NO_ANSWER.search(fold(label)) or (lone and not says_its_number):
            suspect |= cells.codes == code
    if len(rows := np.flatnonzero(labelled & suspect)):
        remedy = f"Declare it in task.missing. {code_or_quantity(cells.name)}"
        raise fault(cells, rows, "has a labelled code among its numbers", remedy)
