"""Excel and OpenDocument workbooks, through calamine."""

import re
import zipfile
import zlib
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.memory import show_size
from tersefed_core.tables.read.grid import Grid
from tersefed_core.tables.read.header import Hints, Row
from tersefed_core.tables.read.numerals import spell
from tersefed_core.tables.read.xlsx import MOST_EMPTY_CELLS, rewritten
from tersefed_core.tables.spelling import Names
from tersefed_core.unpacking import MAX_RATIO, exceeds, most_by_ratio, unzipped

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MERGED_DOWN = re.compile(rb'number-rows-spanned="(?!1")')
_CELL_BYTES = 32
_EMPTY_BYTES = _CELL_BYTES * MOST_EMPTY_CELLS
_SHORT_TEXT = 100
"""Copies of one so short take little more than the cells that name it."""
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s>/]")
_SHARED_CELL = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d{1,9})""")
_ODS_PART = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s>/])([^<>]*)>")
_ODS_REPEAT = re.compile(rb"""(?:-repeated|text:c)\s*=\s*["'](\d{1,18})""")


def read_workbook(path: Path, hints: Hints, own_sheet: str | None, memory: int) -> Grid:
    """`own_sheet` is the one that the file's owner names, who alone may name a hidden one."""
    from python_calamine import CalamineError, CalamineWorkbook

    suffix = path.suffix.lower()
    try:
        if suffix != ".xls":
            _check_size(path, memory)
        copy = rewritten(path) if suffix in (".xlsx", ".xlsm") else None
        with CalamineWorkbook.from_object(copy or path) as book:
            names = _sheets(book, hints.sheet, own_sheet)
            sheets = {name: _rows(book, name, merges=suffix != ".ods") for name in names}
        if suffix == ".ods" and _MERGED_DOWN.search(zipfile.Path(path, "content.xml").read_bytes()):
            raise InputError(
                "The workbook has cells that are merged over several rows, which are not read "
                "from .ods files. Save it as .xlsx."
            )
    except (
        CalamineError,
        OSError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError("The workbook cannot be read. Save it again.", str(error)) from None
    fits = {name: (hints.found_in(rows), bool(rows)) for name, (rows, _) in sheets.items()}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    rows, merged = sheets[best[0]]
    if len(best) > 1 and rows:
        raise InputError(
            f"{len(best)} sheets of the workbook could hold the table. Name one in task.sheet, or "
            "with --sheet.",
            f"The sheets are {listing(best)}.",
        )
    grid = Grid(f"Excel, sheet '{best[0]}'", rows, hints)
    grid.merged = merged
    return grid


def _check_size(path: Path, memory: int) -> None:
    """A workbook is read whole, and with each text or cell that it stores once in every place."""
    limit = min(most_by_ratio(path.stat().st_size), memory // 2)
    with zipfile.ZipFile(path) as book:
        if exceeds(unzipped(book), limit) or _written_out(book) > limit + _EMPTY_BYTES:
            raise InputError(
                f"The workbook unpacks to over {show_size(limit)}. The limit is {MAX_RATIO} times "
                "its size, and half the memory that a job may hold. Save the table as CSV."
            )


def _written_out(book: zipfile.ZipFile) -> int:
    names = book.namelist()
    if "content.xml" in names:
        return _with_repeats(book.read("content.xml"))
    shared = b"".join(book.read(name) for name in names if name.endswith("sharedStrings.xml"))
    starts = [match.start() for match in _SHARED_TEXT.finditer(shared)] + [len(shared)]
    sizes = [end - start for start, end in pairwise(starts)]
    if max(sizes, default=0) <= _SHORT_TEXT:
        return 0
    sheets = (book.read(name) for name in names if name.endswith(".xml"))
    places = (int(cell[1]) for sheet in sheets for cell in _SHARED_CELL.finditer(sheet))
    return sum(sizes[place] for place in places if place < len(sizes))


def _with_repeats(content: bytes) -> int:
    """The bytes of an OpenDocument's cells, and of the empty ones up to each sheet's farthest."""
    total = height = width = row = rows = column = 0
    for part, following in pairwise(chain(_ODS_PART.finditer(content), [None])):
        assert part
        times = int(repeat[1]) if (repeat := _ODS_REPEAT.search(part[2])) else 1
        if part[1] == b"table":
            total, height, width, row = total + _CELL_BYTES * height * width, 0, 0, 0
        elif part[1] == b"table-row":
            row, rows, column = row + times, times, 0
        else:
            column += times
            if b"value" in part[2]:
                text = content[part.end() : following.start() if following else None]
                spaces = sum(map(int, _ODS_REPEAT.findall(text)))
                total += rows * times * (len(text) + spaces)
                height, width = row, max(width, column)
    return total + _CELL_BYTES * height * width


def _sheets(book: "CalamineWorkbook", jobs_sheet: str | None, own_sheet: str | None) -> list[str]:
    from python_calamine import SheetVisibleEnum

    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names = book.sheet_names if own_sheet else shown
    wish = own_sheet or jobs_sheet
    if found := names if wish is None else [names[place] for place in Names(names).find(wish)]:
        return found
    if own_sheet:
        raise InputError(
            "The site's --sheet names no sheet. Correct it.", suggest(own_sheet, names)
        )
    raise InputError(
        f"The workbook shows no sheet '{wish or ''}'. Correct task.sheet. A hidden sheet is read "
        "only if the site's owner names it with --sheet.",
        suggest(wish or "", names),
    )


def _rows(book: "CalamineWorkbook", name: str, merges: bool) -> tuple[list[Row], int]:
    """With a merged cell's value in each of its rows, and how many cells that filled."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    # A workbook holds every number as a float.
    rows = [[spell(c) if type(c) is float else str(c) for c in row] for row in sheet.to_python()]
    (top, left), filled = sheet.start or (0, 0), 0
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        block, place = rows[max(first - top, 0) : max(last - top + 1, 0)], column - left
        if first >= top and 0 <= place < sheet.width:
            for row in block[1:]:
                if any(row):
                    row[place], filled = block[0][place], filled + 1
    return rows, filled
