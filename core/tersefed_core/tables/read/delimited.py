"""Text with a separator between its cells."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

from tersefed_core.errors import InputError
from tersefed_core.tables.read.grid import SAMPLE_ROWS, Chunk, Grid, has_text
from tersefed_core.tables.read.header import MAX_TITLE_ROWS, Hints, Row, usual_width
from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.read.spans import Lines

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_CHUNK_CELLS, _CELL_CHARACTERS, _FEWEST_ROWS, _MOST_ROWS = 1 << 16, 6, 256, 4096
"""A chunk stays in the cache, and a column soon shows whether its values repeat."""
_SAMPLE_CHARACTERS = 1 << 18
"""Fewer rows of a wide table show its layout, as each is read several times."""
_CHUNK_CHARACTERS = 1 << 23
_LONGEST_CELL = 1 << 24
MAX_COLUMNS = 250_000
_FEW_SEPARATORS = 8
"""So few can be a note's own commas."""
_END = "\0"
"""Follows the last line. A quote that is never closed swallows it, and so shows."""


def read_delimited(file: TextIO, hints: Hints) -> Grid:
    csv.field_size_limit(_LONGEST_CELL)
    lines = take_lines(file, MAX_TITLE_ROWS + 10)
    if sum(map(len, lines)) < _SAMPLE_CHARACTERS:
        lines += take_lines(file, SAMPLE_ROWS - len(lines))
    for line in lines:
        _check_width(line, _SEPARATORS)
    text = "".join(lines)
    separator = max(
        (each for each in _SEPARATORS if each in text or each == ","),
        key=lambda each: _fit(lines, each, hints),
    )
    form = f"text with {_SEPARATORS[separator]}"
    grid = Grid(form, _rows(lines, file, separator), hints, point=separator != ";")
    grid.rest = _chunks(file, separator, grid)
    return grid


def take_lines(lines: Iterator[str], count: int) -> list[str]:
    """So many, or fewer if they are very long."""
    taken, room = [], _CHUNK_CHARACTERS
    for line in islice(lines, count):
        taken.append(line)
        if (room := room - len(line)) < 0:
            break
    return taken


def _check_width(line: str, separators: Iterable[str]) -> None:
    if len(line) >= MAX_COLUMNS and max(map(line.count, separators)) >= MAX_COLUMNS:
        raise InputError(
            f"The file has a line of over {MAX_COLUMNS:,} cells, which is the limit. Give only "
            "the columns that the study uses, or a LIBSVM file."
        )


def _fit(lines: list[str], separator: str, hints: Hints) -> tuple[bool, int, bool, float]:
    """The best separator shows the known names, or else gives every row the same many cells."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows += filter(has_text, _split(lines, separator))
    width, share = usual_width(rows or [[]])
    named = hints.found_in([row for row in rows if abs(len(row) - width) <= 1])
    suits = hints.header is not None and width - len(hints.header) in (0, 1)
    return named > 0 or suits, named, width > 1, round(share, 1) - (separator == " ")


def _split(lines: Iterable[str], separator: str) -> "Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(lines: list[str], file: TextIO, separator: str) -> list[Row]:
    """The rows that start in `lines`. A quoted cell in the last may run on in `file`."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        room = _LONGEST_CELL + sum(map(len, lines))
        for line in chain(lines, file, [_END]):
            if (room := room - len(line)) < 0:
                raise csv.Error
            taken.append(line)
            yield line

    reader, rows = _split(take(), separator), []
    with suppress(csv.Error):
        while (start := len(taken)) < len(lines):
            row = next(reader)
            if row and row[-1].endswith(_END):
                break
            rows += [row] if len(taken) == start + 1 else _untangle(row, taken[start:], separator)
        else:
            return rows
    raise InputError('A quotation mark (") in the file is never closed. Close or remove it.')


def _untangle(row: Row, lines: list[str], separator: str) -> list[Row]:
    """The rows in lines that quotes join: one with a cell of several lines, or one for each line.

    Two stray quotes, such as an inch mark, look just like a quoted cell. But then each line is a
    whole row by itself.
    """
    texts = [line.rstrip("\r\n") for line in lines if line.strip()]
    apart = [text.split(None if separator == " " else separator) for text in texts]
    # In a quoted text, spaces are many.
    whole = [len(own) == len(row) if separator == " " else len(own) >= len(row) for own in apart]
    if len(row) < 2 or not (whole[0] and whole[-1]) or 3 * sum(whole) < 2 * len(whole):
        return [row]
    if even := all(len(own) == len(row) for own in apart):
        for column in zip(*apart, strict=True):
            if all(parse_number(cell) is not None for cell in column):
                return apart
    if len(apart) * (len(row) - 1) < _FEW_SEPARATORS and not (
        even and min(len(row), len(apart)) > 2
    ):
        return [row]
    raise InputError(
        f'Quotation marks (") join {len(apart):,} lines into one row, though each line looks like '
        "a row of its own. Remove the stray marks.",
        f"The first line starts {lines[0]!r:.60}.",
    )


def _chunks(file: TextIO, separator: str, grid: Grid) -> Iterator[Chunk]:
    rows = min(max(_CHUNK_CELLS // max(grid.width, 1), _FEWEST_ROWS), _MOST_ROWS)
    size = min(_CELL_CHARACTERS * rows * max(grid.width, 1), _CHUNK_CHARACTERS)
    while text := file.read(size):
        _check_width(rest := file.readline(), [separator])  # the other lines fit in a chunk
        text += rest
        if regular := Lines.of(text, separator, grid.width, grid.header.row):
            yield regular
        else:
            lines = io.StringIO(text, newline="").readlines()
            _check_width(lines[-1], [separator])
            yield grid.to_chunk(_rows(lines, file, separator))
