"""Columns as lines of CSV. Python's own writer takes four times as long, most of it on floats."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from pydantic_core import to_json

from tersefed_core.arrays import Array

_FORMULA = re.compile(r"[=@\t\r]|[-+](?!\d*\.?\d*(e[-+]\d+)?\Z)")
_SPECIAL = '",\r\n'
_CHUNK_ROWS = 4096


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def write_columns(file: TextIO, columns: Mapping[str, Array]) -> None:
    """Writes CSV for people and their spreadsheets. A column of objects holds text."""
    print(*csv_lines([as_text(name)] for name in columns), file=file)
    for start in range(0, min(map(len, columns.values())), _CHUNK_ROWS):
        parts = (column[start : start + _CHUNK_ROWS] for column in columns.values())
        lines = csv_lines(_all_as_text(part) if part.dtype == object else part for part in parts)
        print("\n".join(lines), file=file)


def csv_lines(columns: Iterable[Sequence[str] | Array]) -> Iterator[str]:
    """One for each row, with no line end. Numbers keep every digit, and NaN is an empty cell."""
    cells = (_quoted(each) if isinstance(each, Sequence) else _spelled(each) for each in columns)
    return map(",".join, zip(*cells, strict=True))


def _all_as_text(cells: Array) -> list[str]:
    safe = {cell: as_text(cell) for cell in set(cells)}
    return [safe[cell] for cell in cells]


def _spelled(numbers: Array) -> list[str]:
    listed = to_json(numbers.tolist()).decode()[1:-1]
    return listed.replace("NaN", "").replace("Infinity", "inf").split(",")


def _quoted(cells: Sequence[str]) -> Sequence[str]:
    if not _needs_quotes("".join(cells)):
        return cells
    return ['"{}"'.format(c.replace('"', '""')) if _needs_quotes(c) else c for c in cells]


def _needs_quotes(text: str) -> bool:
    return any(map(text.__contains__, _SPECIAL))
