"""Decides what a column holds: numbers, categories, or something that is no feature."""

import re
from typing import Literal

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tasks.tables.reading.cells import MAX_WORDS, Cells, Values
from tersefed_core.tasks.tables.reading.spelling import DASHES, fold, is_ambiguous

Kind = Literal["number", "category", "empty", "text", "date", "identifier", "excluded"]

MAX_CATEGORIES = 200
"""Unless the job lists the column in `categorical`."""

_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid|mrn|ssn|e ?mail|phone)|id .*|index|row ?(id|number)"
    r"|((first|last|full|patient|customer|user) ?|sur)?name"
    r"|(patient|record|case|subject|customer|account|serial|phone|hospital|nhs|chart|encounter"
    r"|participant|study) ?(id|no|nr|number)"
)
_POSTCODE = re.compile(r"(?!.* (by|per|in|of|for) (zip|post))(.* )?(zip|(zip|post|postal) ?code)")
"""But "income by zip" is a quantity."""
_CODE = re.compile(r"\d{3}|@")
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|dob)|date of .*")
_DATE_HINT = re.compile(r".*date.*|.* (at|on|dt)|admitted|admission|discharged?")
SERIAL_DATES = range(36_526, 51_136)
"""The days of 2000 to 2039, as a spreadsheet numbers them."""
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{1,4}([-/.]) ?\d\d?\2 ?\d{1,4}|(19|20)\d\d[-/][01]\d|[01]?\d/(19|20)\d\d|\d\d?:\d\d"
    rf"|(\w+, )?(\d\d?(st|nd|rd|th|\.)?[- ]?)?{_MONTH}[- ]?(\d\d?(st|nd|rd|th)?,? )?\d{{2,4}})"
    r"([t ,:].*)?"
)


def settle(cells: Cells, categorical: bool, wanted: bool) -> tuple[Kind, Values | None]:
    """`categorical` and `wanted` say whether the job lists it in `categorical` and `features`."""
    if categorical:
        return "category", cells.as_levels()
    numbers, counts = cells.numbers[~np.isnan(cells.numbers)], cells.word_counts()
    if not (len(numbers) or counts.any()):
        return "empty", None
    words = [
        (cells.words[code], int(counts[code]))
        for code in counts.nonzero()[0]
        if fold(cells.words[code]) not in DASHES
    ]
    total = sum(count for _, count in words)
    name = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=I[Dd]\b)", " ", cells.name)).lower().strip()
    if not wanted and _IDENTIFIER.fullmatch(name) and (numbers == np.round(numbers)).all():
        return "identifier", None
    dated = sum(count for word, count in words if _DATE.fullmatch(fold(word)))
    if 2 * dated > total + len(numbers) or (not wanted and _is_named_date(name, numbers)):
        return "date", None
    if len(cells.words) > MAX_WORDS and total > len(numbers):
        return "text", None
    numeric = len(numbers) > 0 and (len(numbers) >= total or len(np.unique(numbers)) > len(words))
    if (numeric and not _POSTCODE.fullmatch(name)) or (
        words and all(is_ambiguous(word) for word, _ in words)
    ):
        return "number", cells.as_numbers("list the column in task.categorical or task.ignore")
    levels = cells.as_levels()
    return "text" if _is_free_text(levels.names, levels.counts()) else "category", levels


def _is_named_date(name: str, numbers: Array) -> bool:
    """A serial number alone is no proof, as it could be a salary or a count."""
    if _DATE_NAME.fullmatch(name):
        return True
    if not (_DATE_HINT.fullmatch(name) and len(numbers)):
        return False
    return bool(SERIAL_DATES.start <= numbers.min() and numbers.max() < SERIAL_DATES.stop)


def _is_free_text(names: list[str], counts: Array) -> bool:
    lengths = np.array([name.count(" ") + 1 for name in names])
    if len(names) > MAX_CATEGORIES or lengths @ counts > 12 * counts.sum():
        return True
    scattered = 5 * np.count_nonzero(counts == 1) > counts.sum()
    return len(names) > 20 and bool(scattered or all(map(_CODE.search, names)))
