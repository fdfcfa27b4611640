"""Opens delimited text, an Excel workbook or a Parquet file as a grid."""

import bz2
import codecs
import glob
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tasks.tables.reading.delimited import read_delimited
from tersefed_core.tasks.tables.reading.grid import Grid
from tersefed_core.tasks.tables.reading.header import Header, Hints, name_columns
from tersefed_core.tasks.tables.reading.spelling import fold, spell

PARQUET = (".parquet", ".pq")
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise InputError(f"Unknown --encoding '{encoding}'. Try cp1252 or utf-16.") from None
    if path.is_dir():
        raise InputError("Its data is a folder, and a table is one file. Give each site's own.")
    opener = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig", newline="") as file:  # type: ignore[operator]
            yield file
    except UnicodeError:
        raise InputError(
            f"The file is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding "
            "with --encoding, such as cp1252 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or not what its name says"
        raise InputError(f"The file cannot be read: {reason}.", str(error)) from None


@contextmanager
def open_grid(path: Path, encoding: str | None, hints: Hints) -> Iterator[Grid]:
    if path.suffix.lower() in PARQUET:
        yield _parquet(path, hints)
    elif path.suffix.lower() in EXCEL:
        yield _excel(path, hints)
    else:
        with open_text(path, encoding) as file:
            yield read_delimited(file, hints)


def _excel(path: Path, hints: Hints) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if hints.sheet is not None:
                if not (named := [name for name in names if fold(name) == fold(hints.sheet)]):
                    raise InputError(
                        f"The workbook has no sheet '{hints.sheet}'. Correct task.sheet.",
                        suggest(hints.sheet, names),
                    )
                names = named
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in names
            }
    except (CalamineError, OSError) as error:
        raise InputError("The workbook cannot be read. Save it again.", str(error)) from None
    texts = {name: [list(map(_as_typed, row)) for row in rows] for name, rows in sheets.items()}
    fits = {name: (hints.found_in(rows), bool(rows)) for name, rows in texts.items()}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and texts[best[0]]:
        raise InputError(
            f"{len(best)} sheets of the workbook could hold the table. Name one in task.sheet.",
            f"The sheets are {listing(best)}.",
        )
    return Grid.starting_with(f"Excel, sheet '{best[0]}'", texts[best[0]], hints)


def _as_typed(cell: object) -> str:
    """A workbook holds every number as a float."""
    return spell(cell) if isinstance(cell, float) else str(cell)


def _parquet(path: Path, hints: Hints) -> Grid:
    import duckdb

    numeric = () if hints.as_text else ("int", "float", "double", "decimal")
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**config}) as database:
            table = database.read_parquet(
                glob.escape(str(path.absolute())), hive_partitioning=False
            )
            casts = [
                f"coalesce(#{number}::DOUBLE, 'nan') AS c{number}"
                if any(word in kind.id for word in numeric) and kind.id != "interval"
                else f"coalesce(#{number}::VARCHAR, '') AS c{number}"
                for number, kind in enumerate(table.types, 1)
            ]
            names, arrays = table.columns, table.project(", ".join(casts)).fetchnumpy()
    except duckdb.Error as error:
        raise InputError("The file cannot be read as Parquet. Save it again.", str(error)) from None
    chunk = [array.tolist() if array.dtype == object else array for array in arrays.values()]
    grid = Grid("Parquet", Header(name_columns(names), 0, names), [], decimal=None)
    grid.rest = [dict(enumerate(chunk[: grid.width]))]
    return grid
