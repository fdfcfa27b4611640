"""How a model with a schema of version 1 reads new rows: as its own rows were read.

Its levels were merged whatever their case and zeros, and each cell was a number by itself.
"""

import numpy as np

from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.read.numerals import is_blank, parse_number, spell
from tersefed_core.tables.read.quantities import fault, is_gap, read_numbers
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.read.table import RawColumn, read_columns
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold


def level_key(text: str) -> str:
    number = parse_number(text)
    return fold(text).rstrip(".") or "." if number is None else spell(number)


def read_as_first_version(
    source: Source, names: Names, places: list[int], columns: list[Column], settings: TableSettings
) -> dict[str, Values]:
    pairs = dict(zip(places, columns, strict=True))
    categories = [place for place, column in pairs.items() if column.levels is not None]
    uncoded = settings.model_copy(update={"missing": {}})
    raw = read_columns(source, names, places, uncoded, None, categories)
    return {
        column.name: _values(column, raw[n], settings.missing_codes(names.names[n], names))
        for n, column in pairs.items()
    }


def _values(column: Column, raw: RawColumn, missing: list[str]) -> Values:
    cells, absent = raw.cells, set(map(level_key, missing))
    if column.levels is None:
        words = cells.words.items()
        if strays := [n for n, word in words if not (is_gap(word) or level_key(word) in absent)]:
            rows = cells.rows_of(strays)
            raise fault(cells, rows, "should hold numbers, but has text", "Empty the cell.")
        numbers = read_numbers(cells, raw.notation)
        return np.where(
            np.isin(numbers, np.array([*map(parse_number, absent)], float)), np.nan, numbers
        )
    cells, known = cells.spelled(), {level_key(level): level for level in column.known}
    names = [known.get(level_key(text), f"({text})") for text in cells.texts]
    blank = np.array([*(is_blank(text) or level_key(text) in absent for text in cells.texts), True])
    return Levels(np.where(blank[cells.codes], -1, cells.codes), names)
