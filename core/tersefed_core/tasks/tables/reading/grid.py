"""A table of named columns whose cells are read in chunks, whatever the file's format."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import iadd

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tasks.tables.reading.cells import Cells, Collector
from tersefed_core.tasks.tables.reading.header import Header, Hints, Row, find_header
from tersefed_core.tasks.tables.reading.spelling import decimal_marks, fold

SAMPLE_ROWS = 200
_TOTALS, _MEANS = ("total", "totals", "grand total", "sum"), ("mean", "average")
_FEW_VALUES = 10
"""Among so few, "average" is a grade like "good" or "poor"."""
_FOOT_ROWS = 8

Chunk = Mapping[int, Sequence[str] | Array]
"""Some rows, by their columns' places: texts, or an array of numbers."""


class Columns(Mapping[int, list[str]]):
    """A chunk over cells that lie row after row. Only the columns that are used get copied."""

    def __init__(self, cells: list[str], width: int) -> None:
        self._cells, self._width = cells, width

    def __getitem__(self, place: int) -> list[str]:
        return self._cells[place :: self._width]

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._width))

    def __len__(self) -> int:
        return self._width


def has_text(row: Row) -> bool:
    return any(map(str.strip, row))


class Grid:
    def __init__(self, form: str, header: Header, first: list[Row], decimal: str | None) -> None:
        self.form = form
        """For people, such as "text with commas"."""
        self.header, self.width = header, len(header.names)
        self.rest: Iterable[Chunk] = ()
        """What follows the `first` rows."""
        self._count = 0
        self.first = self.to_chunk(first)
        self.marks = _decimal_marks(first[:SAMPLE_ROWS], self.width, decimal)

    @classmethod
    def starting_with(cls, form: str, rows: Iterable[Row], hints: Hints) -> "Grid":
        if not (filled := list(filter(has_text, rows))):
            raise InputError("The file is empty. Give one that holds a table.")
        header = find_header(filled[:SAMPLE_ROWS], hints)
        return cls(form, header, filled[header.titles + (header.row is not None) :], hints.decimal)

    def is_all_data(self, columns: Columns) -> bool:
        """A quick proof that no row is empty or repeats the header."""
        first, last = columns[0], columns[self.width - 1]
        if (names := self.header.row) and names[0].strip() in map(str.strip, first):
            return False
        return all(map(str.strip, last)) or all(map(str.strip, first))

    def to_chunk(self, rows: list[Row]) -> Chunk:
        width = self.width
        if set(map(len, rows)) == {width} and self.is_all_data(columns := _columns(rows, width)):
            return columns
        # Files that were joined end to end repeat their header.
        rows = [row for row in rows if has_text(row) and row != self.header.row]
        for number, row in enumerate(rows, self._count + 1):
            if len(row) != width and (len(row) < width or has_text(row[width:])):
                raise InputError(
                    f"Data row {number:,} has {len(row)} cells, but there are {width} named "
                    "columns. Mend or remove it, and quote cells that hold the separator."
                )
        return _columns([row[:width] for row in rows], width) if rows else {}

    def chunks(self) -> Iterator[Chunk]:
        last: deque[str | float] = deque(maxlen=SAMPLE_ROWS)
        for chunk in filter(None, chain([self.first], self.rest)):
            self._count += len(first := chunk[0])
            last.extend(first[-SAMPLE_ROWS:])
            yield chunk
        if (below := _rows_below_totals(last)) is not None:
            row = self._count - below
            raise InputError(f"Data row {row:,} looks like a row of totals. Remove it.")

    def read(self, places: Iterable[int]) -> dict[int, Cells]:
        names = self.header.names
        collectors = {place: Collector(names[place], self.marks[place]) for place in places}
        for chunk in self.chunks():
            for place, collector in collectors.items():
                collector.add(chunk[place])
        return {place: collector.finish() for place, collector in collectors.items()}


def _columns(rows: list[Row], width: int) -> Columns:
    return Columns(reduce(iadd, rows, []), width)


def _rows_below_totals(last: Sequence[str | float]) -> int | None:
    """From the first column's last cells. Notes may follow, but an earlier "total" is data."""
    words = _TOTALS + _MEANS if len(set(last)) > _FEW_VALUES else _TOTALS
    totals = [fold(str(cell)).rstrip(":") in words for cell in last]
    below = len(last) - 1 - totals.index(True) if any(totals) else len(last)
    return below if len(last) > 1 and below <= min(_FOOT_ROWS, len(last) // 4) else None


def _decimal_marks(rows: list[Row], width: int, default: str | None) -> list[str | None]:
    """Each column's own where its cells prove one, or else the file's, or else the job's."""
    if default != "," and not any("," in "".join(row) for row in rows):
        return [default] * width
    own = [decimal_marks({row[n] for row in rows if n < len(row)}) for n in range(width)]
    shared = set().union(*own)
    fallback = shared.pop() if len(shared) == 1 else default
    return [marks.pop() if len(marks) == 1 else fallback for marks in own]
