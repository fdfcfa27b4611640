"""Rewrites an .xlsx file's sheets for calamine, which reads no formats and holds empty cells."""

import io
import re
import zipfile
from decimal import Decimal
from pathlib import Path

from tersefed_core.errors import InputError

MOST_EMPTY_CELLS = 1 << 22
"""calamine holds 32 bytes for every cell up to a sheet's farthest, however empty they are."""
_COLUMN = re.compile(rb' r="([A-Z]{1,3})\d')
_ROW = re.compile(rb'row [^>]*?\br="(\d{1,9})"')
_ADDRESS = re.compile(rb'((?<= r=")|(?<= ref=")|(?<=\d:))([A-Z]{0,3})(\d{1,9})(?=[":])')
_FORMAT = re.compile(rb"<(?:\w+:)?numFmt\s[^<>]*>")
_FORMAT_ID = re.compile(rb'numFmtId="(\d+)"')
_CELL_STYLES = re.compile(rb"cellXfs[\s>](.*)cellXfs>", re.DOTALL)
_STYLE = re.compile(rb"<(?:\w+:)?xf[\s/>][^<>]*")
_LITERAL = re.compile(rb"&quot;.*?&quot;|\\.")
_PERCENT_FORMATS = {b"9", b"10"}
_STYLED_NUMBER = re.compile(
    rb'<c (r="\w+") s="(\d+)"(?: t="n")?>(?:<f[^<>]*/>|<f[^<]*</f>)?'
    rb"<v>(-?\d{1,30}(?:\.\d{1,30})?(?:[eE][-+]?\d\d?)?)</v>"
)


def rewritten(path: Path) -> io.BytesIO | None:
    """The workbook with percentages as text, and no far-out cell. None if it needs neither."""
    with zipfile.ZipFile(path) as book:
        names = book.namelist()
        sheets = {name for name in names if re.search(r"worksheets/[^/]+\.xml$", name)}
        sparse = {name for name in sheets if _is_mostly_empty(book.read(name))}
        styles = _percent_styles(book.read("xl/styles.xml")) if "xl/styles.xml" in names else set()
        if not (sparse or styles):
            return None
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            for name in names:
                part = _closed_up(book.read(name)) if name in sparse else book.read(name)
                copy.writestr(name, _as_shown(part, styles) if styles and name in sheets else part)
    content.seek(0)
    return content


def _percent_styles(styles: bytes) -> set[bytes]:
    """The numbers of the cell styles that show 0.45 as 45%."""
    own = (tag for tag in _FORMAT.findall(styles) if b"%" in _LITERAL.sub(b"", tag))
    formats = _PERCENT_FORMATS.union(*map(_FORMAT_ID.findall, own))
    tags = _STYLE.findall(b"".join(_CELL_STYLES.findall(styles)))
    return {b"%d" % n for n, tag in enumerate(tags) if formats & {*_FORMAT_ID.findall(tag)}}


def _as_shown(sheet: bytes, percent_styles: set[bytes]) -> bytes:
    def show(cell: re.Match[bytes]) -> bytes:
        if cell[2] not in percent_styles:
            return cell[0]
        digits = f"{Decimal(cell[3].decode()).scaleb(2):f}"
        return b'<c %b t="str"><v>%b%%</v>' % (cell[1], digits.encode())

    return _STYLED_NUMBER.sub(show, sheet)


def _is_mostly_empty(sheet: bytes) -> bool:
    columns = _COLUMN.findall(sheet)
    width = max(map(_column_number, set(columns)), default=0)
    height = max(map(int, _ROW.findall(sheet)), default=0)
    return width * height > 8 * len(columns) + MOST_EMPTY_CELLS


def _closed_up(sheet: bytes) -> bytes:
    """Every row and column gets its rank among those that are in use."""
    addresses = _ADDRESS.findall(sheet)
    used = sorted({letters for _, letters, _ in addresses if letters}, key=_column_number)
    columns = {letters: _column_letters(rank) for rank, letters in enumerate(used, 1)} | {b"": b""}
    used = sorted({digits for _, _, digits in addresses}, key=int)
    rows = {digits: b"%d" % rank for rank, digits in enumerate(used, 1)}
    closed = _ADDRESS.sub(lambda address: columns[address[2]] + rows[address[3]], sheet)
    if _is_mostly_empty(closed):
        raise InputError("A sheet's cells are scattered, and form no table. Remove that sheet.")
    return closed


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _column_letters(number: int) -> bytes:
    return _column_letters((number - 1) // 26) + bytes([65 + (number - 1) % 26]) if number else b""
