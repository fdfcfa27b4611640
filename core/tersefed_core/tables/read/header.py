"""Where a table starts among a file's first rows, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tersefed_core.errors import InputError
from tersefed_core.tables.read.numerals import is_blank, parse_number
from tersefed_core.tables.spelling import fold, tidy

Row = list[str]
MAX_TITLE_ROWS = 50
_MOST_CAPTIONS = 4
_UNNAMED = re.compile(r"unnamed: ?\d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")


class NamesError(InputError):
    """The file has no header, and no names were given that fit its `width` columns."""

    def __init__(self, message: str, width: int) -> None:
        super().__init__(message)
        self.width = width


@dataclass(frozen=True)
class Hints:
    """What a job or a model knows about the file."""

    expected: Sequence[str] = ()
    """Names that its header should hold."""
    header: Sequence[str] | None = None
    """The names to use if it has none."""
    sheet: str | None = None
    decimal: str | None = None

    def found_in(self, rows: Sequence[Row]) -> int:
        """The most known names that one of the first rows holds."""
        keys = {fold(name) for name in (*self.expected, *(self.header or ()))}
        return max((len(keys & set(map(fold, row))) for row in rows[:MAX_TITLE_ROWS]), default=0)


@dataclass(frozen=True)
class Header:
    names: list[str]
    """Empty for a column that has no name."""
    row: Row | None
    """The header as the file has it, or None if the names are the job's."""
    titles: int = 0
    """Rows above the table."""
    captions: int = 0
    """Rows under the names that describe the columns, such as units or a survey's questions."""

    @property
    def first_data_row(self) -> int:
        return self.titles + (self.row is not None) + self.captions


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of the rows that have it."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / len(rows)


def find_header(rows: Sequence[Row], hints: Hints) -> Header:
    """`rows` are the first that are not empty."""
    fullest = max(map(_filled, rows))
    candidates = [
        index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if 2 * _filled(row) >= fullest
    ]
    best = min(
        candidates,
        key=lambda index: (
            -hints.found_in([rows[index]]),
            _filled(rows[index]) < max(2, fullest - 1),
        ),
        default=0,
    )
    named = hints.found_in([rows[best]])
    if hints.header and 2 * named <= _filled(rows[best]):
        return _given(rows, list(hints.header))
    if not hints.header and _is_data(rows[best], rows[best + 1 : best + 200]):
        raise NamesError(
            "The file starts with data and not with column names. Add a header row, or give the "
            "names in task.header.",
            len(rows[best]),
        )
    names = name_columns(rows[best])
    below = rows[best + 1 :]
    # R writes no name at all above its row names.
    if below and all(len(row) == len(names) + 1 for row in below):
        distinct = len({row[0] for row in below}) == len(below)
        if distinct and any(row[-1].strip() for row in below):
            names.insert(0, "")
    return Header(names, rows[best], best, _count_captions(below))


def name_columns(cells: Sequence[str]) -> list[str]:
    names = ["" if _UNNAMED.fullmatch(fold(cell)) else tidy(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _given(rows: Sequence[Row], names: list[str]) -> Header:
    titles = 0
    while titles < min(len(rows) - 1, MAX_TITLE_ROWS) and _is_title(rows[titles], len(names)):
        titles += 1
    width, _ = usual_width(rows[titles:])
    if width < len(names) or all(any(map(str.strip, row[len(names) :])) for row in rows[titles:]):
        raise NamesError(
            f"task.header has {len(names)} names, but the file has {width} columns. "
            "Give one name for each.",
            width,
        )
    return Header(name_columns(names), None, titles)


def _count_captions(rows: Sequence[Row]) -> int:
    """A caption has no number, words above two columns of numbers, and no cell that comes again."""
    for count, row in enumerate(rows[:_MOST_CAPTIONS]):
        if any(parse_number(cell) is not None for cell in row):
            return count
        above_numbers, data = 0, rows[_MOST_CAPTIONS:]
        for place in (place for place, cell in enumerate(row) if _is_word(cell)):
            column = [other[place] for other in data if place < len(other)]
            if row[place] in column:
                return count
            above_numbers += any(map(str.strip, column)) and not any(map(_is_word, column))
        if above_numbers < 2:
            return count
    return 0


def _is_title(row: Row, width: int) -> bool:
    return width > 1 and _is_word(row[0]) and (_filled(row) == 1 or 2 * len(row) <= width)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """A row of data must never pass for the names, as names leave the site."""
    below = [other for other in below if other != row]
    if not below or [cell.strip() for cell in row] == [str(n) for n in range(len(row))]:
        return False
    words = recurring = 0
    for place, cell in enumerate(row):
        if _is_word(cell):
            column = [other[place] for other in below if place < len(other)]
            if 2 * sum(parse_number(other) is not None for other in column) > len(column):
                return False
            words, recurring = words + 1, recurring + (cell in column)
    # Numbers that are names, such as years, come in order.
    numbers = [number for cell in row if (number := parse_number(cell)) is not None]
    if numbers and (recurring or len(numbers) < 2 or numbers != sorted(set(numbers))):
        return True
    return not words or 2 * recurring > words


def _is_word(cell: str) -> bool:
    return not is_blank(cell) and parse_number(cell) is None


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))
