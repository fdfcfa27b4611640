"""Rows of texts under a header, read in chunks, from delimited text or a workbook."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import iadd

from tersefed_core.errors import InputError
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.collector import Collector
from tersefed_core.tables.read.header import Hints, Row, find_header
from tersefed_core.tables.read.quantities import marks_proved
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.spelling import fold

SAMPLE_ROWS = 200
_TOTALS, _MEANS = ("total", "totals", "grand total", "sum"), ("mean", "average")
_FEW_VALUES = 10
"""Among so few, "average" is a grade like "good" or "poor"."""
_FOOT_ROWS = 8

Chunk = Mapping[int, Sequence[str]]
"""Some rows, by their columns' places."""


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


class Grid(Source):
    def __init__(self, form: str, rows: Iterable[Row], hints: Hints, point: bool = True) -> None:
        """`rows` are the file's first. `point` is false where decimal commas are the custom."""
        if not (filled := list(filter(has_text, rows))):
            raise InputError("The file is empty. Give one that holds a table.")
        self.form, self.header = form, find_header(filled[:SAMPLE_ROWS], hints)
        self.width, self._count = len(self.header.names), 0
        self.first = self.to_chunk(filled[self.header.first_data_row :])
        self.rest: Iterable[Chunk] = ()
        """What follows the `first` rows."""
        self.point = point and hints.decimal != ","
        if not self.point or any("," in "".join(row) for row in filled[:SAMPLE_ROWS]):
            samples = (Cells.of_texts("", each[:SAMPLE_ROWS]) for each in self.first.values())
            self.marks = frozenset().union(*map(marks_proved, samples))
            self.point = self.marks == {"."} or (self.point and not self.marks)

    def _is_all_data(self, columns: Columns) -> bool:
        """A quick proof that no row is empty or repeats the header."""
        first, last = columns[0], columns[self.width - 1]
        if (names := self.header.row) and names[0].strip() in map(str.strip, first):
            return False
        return all(map(str.strip, last)) or all(map(str.strip, first))

    def to_chunk(self, rows: list[Row]) -> Chunk:
        width = self.width
        if set(map(len, rows)) == {width} and self._is_all_data(columns := _columns(rows, width)):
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
        last: deque[str] = deque(maxlen=SAMPLE_ROWS)
        for chunk in filter(None, chain([self.first], self.rest)):
            self._count += len(first := chunk[0])
            last.extend(first[-SAMPLE_ROWS:])
            yield chunk
        if (below := _rows_below_totals(last)) is not None:
            row = self._count - below
            raise InputError(f"Data row {row:,} looks like a row of totals. Remove it.")

    def read(self, places: Iterable[int], literal: Collection[int] = ()) -> dict[int, Cells]:
        names = self.header.names
        collectors = {n: Collector(names[n], n in literal, self.point) for n in places}
        for chunk in self.chunks():
            for place, collector in collectors.items():
                collector.add(chunk[place])
        return {place: collector.finish() for place, collector in collectors.items()}


def _columns(rows: list[Row], width: int) -> Columns:
    return Columns(reduce(iadd, rows, []), width)


def _rows_below_totals(last: Sequence[str]) -> int | None:
    """From the first column's last cells. Notes may follow, but a "total" that recurs is data."""
    counts = Counter(last)
    words = _TOTALS + _MEANS if len(counts) > _FEW_VALUES else _TOTALS
    totals = [fold(cell).rstrip(":") in words and counts[cell] == 1 for cell in last]
    below = len(last) - 1 - totals.index(True) if any(totals) else len(last)
    return below if len(last) > 1 and below <= min(_FOOT_ROWS, len(last) // 4) else None
