"""How a model with a schema of version 1 reads new rows: as its own rows were read.

Its levels were merged whatever their case and zeros, and each cell was a number by itself.
"""

import numpy as np

from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.read.numerals import is_blank, parse_number, spell
from tersefed_core.tables.read.quantities import fault, is_gap, read_numbers
from tersefed_core.tables.read.table import RawColumn
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.spelling import fold


def level_key(text: str) -> str:
    number = parse_number(text)
    return fold(text).rstrip(".") or "." if number is None else spell(number)


def values_as_first_read(column: Column, raw: RawColumn) -> Values:
    if column.levels is None:
        if strays := [code for code, word in raw.cells.words.items() if not is_gap(word)]:
            rows = raw.cells.rows_of(strays)
            raise fault(raw.cells, rows, "should hold numbers, but has text", "Empty the cell.")
        return read_numbers(raw.cells, raw.notation)
    cells, known = raw.cells.spelled(), {level_key(level): level for level in column.known}
    names = [known.get(level_key(text), f"({text})") for text in cells.texts]
    blank = np.array([*map(is_blank, cells.texts), True])
    return Levels(np.where(blank[cells.codes], -1, cells.codes), names)
