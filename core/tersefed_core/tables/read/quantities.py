"""Cells as numbers. A cell is one only in the way that its whole column and file agree on."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from math import nan

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.codebook import Entry
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.spelling import as_key, fold, tidy

LARGEST = 1e100
NO_VALUE = "."
"""Missing among numbers, as SAS and Stata write it."""
ZERO_OR_MISSING = frozenset(("-", "--", "–", "—", "−", "none", "nil"))
_OPTIONS = re.compile(r"(0|[1-9]\d{0,2})(, ?(0|[1-9]\d{0,2}))+")
_FRACTIONS = (",5", ",25", ",75")
_MOST_OPTIONS = 20
_BRACKETED = re.compile(r"\(\d+\)")


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers."""

    marks: frozenset[str] = frozenset()
    """The decimal marks that its columns prove to be in use."""
    given: str | None = None
    """The job's decimal mark."""
    point: bool = True
    """Whether 1.234 has a decimal point where neither says."""

    def mark_of(self, cells: Cells) -> str | None:
        for marks in (marks_proved(cells), self.marks):
            if len(marks) == 1:
                return min(marks)
        commas = any("," in cells.texts[code] for code in cells.numerals)
        return self.given or ("." if self.point and not commas else None)


def marks_proved(cells: Cells) -> frozenset[str]:
    """A column of words proves none, and nor does one of ticked boxes."""
    words = [word for word in cells.words.values() if not is_gap(word)]
    if (len(words) > 1 and not cells.marks) or _lists_options(cells):
        return frozenset()
    return cells.marks | {mark for numeral in cells.numerals.values() if (mark := numeral.mark)}


def is_gap(word: str) -> bool:
    """Whether it stands among numbers for no value, or for zero."""
    return tidy(word) == NO_VALUE or fold(word) in ZERO_OR_MISSING


def as_numbers(cells: Cells, entry: Entry, notation: Notation, remedy: str) -> Array:
    """NaN where a value is missing. `remedy` is what else to do about words than to recode them."""
    if not entry.is_quantity:
        _require_one_notation(cells, notation)
    _require_no_words(cells, remedy)
    _require_one_unit(cells)
    numbers = read_numbers(cells, notation)
    if len(rows := (np.abs(numbers) > LARGEST).nonzero()[0]):
        raise fault(cells, rows, "has an infinite or huge number", "Declare it in task.missing.")
    low, high = entry.range or (nan, nan)
    if entry.range and len(rows := np.flatnonzero((numbers < low) | (numbers > high))):
        remedy = "Widen the range in task.columns, or declare the value in task.missing."
        raise fault(cells, rows, f"is outside its range of {low:g} to {high:g}", remedy)
    return numbers


def read_numbers(cells: Cells, notation: Notation) -> Array:
    """Each cell as it would be read alone, and NaN for every word."""
    if not cells.numerals:
        return cells.plain
    mark, values = notation.mark_of(cells), np.full(len(cells.texts) + 1, nan)
    for code, numeral in cells.numerals.items():
        if (value := numeral.value(mark)) is None:
            raise fault(
                cells,
                cells.rows_of([code]),
                "has a mark that could be for decimals or thousands",
                'Set task.decimal to "," or ".".',
            )
        values[code] = value
    numbers: Array = values[cells.codes]
    np.copyto(numbers, cells.plain, where=cells.codes < 0)
    return numbers


def without_unit(cells: Cells, unit: str) -> Cells:
    sign = re.compile(rf"^{re.escape(unit)} *| *{re.escape(unit)}$", re.IGNORECASE)
    return replace(cells, texts=[sign.sub("", text.strip()) or text for text in cells.texts])


def unit_of(cells: Cells) -> str:
    return max((numeral.unit for numeral in cells.numerals.values()), default="")


def are_fractions(numbers: Array, unit: str) -> bool:
    """Whether half of the percentages are at most 1%, or nearly all plain numbers at most 1."""
    share, most = (0.5, 0.01) if unit == "%" else (0.9, 1)
    return bool(np.quantile(abs(numbers[:1000]), share) <= most)


def fault(cells: Cells, rows: Array, what: str, remedy: str) -> InputError:
    """An error that names the first of `rows`. The cell itself is shown only at the site."""
    place = f"data row {rows[0] + 1:,}"
    more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    [cell] = cells[rows[:1]].as_written()
    return InputError(
        f"Column '{cells.name}' {what} in {place}{more}. {remedy}",
        f"Column '{cells.name}', {place}, holds {cell!r:.60}.",
    )


def entry_for(name: str, keys: str) -> str:
    """A line of the codebook, ready to be pasted."""
    return f"{as_key(name)} = {{ {keys} }} in [task.columns]"


def code_or_quantity(name: str) -> str:
    return (
        "If they are codes, list it in task.categorical or task.ignore. If they are quantities, "
        f"say so with {entry_for(name, 'range = [least, greatest]')}."
    )


def _require_no_words(cells: Cells, remedy: str) -> None:
    words = {code: word for code, word in cells.words.items() if tidy(word) != NO_VALUE}
    if strays := [code for code, word in words.items() if not is_gap(word)]:
        advice = f"Declare the text in task.missing, recode it in [task.columns], or {remedy}."
        raise fault(cells, cells.rows_of(strays), "should hold numbers, but has text", advice)
    if words:
        word = tidy(next(iter(words.values())))
        zero = entry_for(cells.name, f'recode = {{ "{word}" = 0 }}')
        advice = f"For zero, write {zero}. For a missing value, declare it in task.missing."
        what = f"has '{word}' among its numbers, which may mean zero or missing,"
        raise fault(cells, cells.rows_of(words), what, advice)


def _require_one_notation(cells: Cells, notation: Notation) -> None:
    marks, name = marks_proved(cells), cells.name
    commas = [code for code in (*cells.numerals, *cells.words) if "," in cells.texts[code]]
    if _lists_options(cells, "," in notation.marks):
        what = "has what could be a list of ticked boxes or a number with a decimal comma"
        raise fault(cells, cells.rows_of(commas), what, code_or_quantity(name))
    brackets = [code for code in cells.numerals if _BRACKETED.fullmatch(cells.texts[code].strip())]
    if brackets and len(brackets) == len(cells.numerals) and np.isnan(cells.plain).all():
        what = "has only numbers in brackets, which could be options or losses, as"
        raise fault(cells, cells.rows_of(brackets), what, code_or_quantity(name))
    if len(marks) > 1:
        rarer = min(marks, key=lambda mark: len(_proving(cells, mark)) or len(cells))
        what = "mixes decimal points and commas, with the rarer"
        raise fault(cells, _proving(cells, rarer), what, code_or_quantity(name))
    if marks == {","} and "." in notation.marks and notation.given != ",":
        raise InputError(
            f"Column '{name}' has commas in its numbers, but other columns have decimal points. "
            + code_or_quantity(name)
        )


def _proving(cells: Cells, mark: str) -> Array:
    return cells.rows_of(code for code, own in cells.numerals.items() if own.mark == mark)


def _require_one_unit(cells: Cells) -> None:
    """A price may lack its currency's sign, but 45 beside 45% is a hundred times as much."""
    units = {code: own.unit for code, own in cells.numerals.items() if any(own.values.values())}
    used = set(units.values()) | ({""} if np.nan_to_num(cells.plain).any() else set())
    if len(signs := used - {""}) > 1:
        commonest = Counter(filter(None, units.values())).most_common(1)[0][0]
        rows = cells.rows_of(code for code, unit in units.items() if unit not in ("", commonest))
        remedy = "Recode those values in [task.columns], or list the column in task.ignore."
        raise fault(cells, rows, f"mixes {' and '.join(sorted(signs))}, with the rarer", remedy)
    if used == {"", "%"}:
        alike = entry_for(cells.name, 'unit = "%"')
        rows = cells.rows_of(code for code, unit in units.items() if unit)
        remedy = f"If 45% and 45 mean the same, write {alike}. If not, recode one kind there."
        raise fault(cells, rows, "mixes plain numbers with percentages, which are", remedy)


def _lists_options(cells: Cells, decimal_commas: bool = False) -> bool:
    """Whether every comma could part the numbers of a survey's ticked boxes, as in 1,3.

    Where other columns have `decimal_commas`, halves and quarters are not in doubt.
    """
    texts = [cells.texts[code].strip() for code in (*cells.numerals, *cells.words)]
    lists = [text for text in texts if "," in text]
    if cells.marks or not lists or not all(map(_OPTIONS.fullmatch, lists)):
        return False
    ticks = [list(map(int, text.split(","))) for text in lists]
    halves = all(text.count(",") == 1 and text.endswith(_FRACTIONS) for text in lists)
    rising = all(0 < one < other <= _MOST_OPTIONS for own in ticks for one, other in pairwise(own))
    options = {int(first) for text in texts if (first := text.partition(",")[0]).isdecimal()}
    known = all(len({*own} & options) == len(own) for own in ticks)
    return known and not decimal_commas if halves else known or rising
