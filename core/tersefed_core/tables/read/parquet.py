"""Parquet files, through DuckDB."""

import glob
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tersefed_core.errors import InputError
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.header import Header, name_columns
from tersefed_core.tables.read.source import Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PARQUET = (".parquet", ".pq")


class Parquet(Source):
    form = "Parquet"

    def __init__(self, path: Path) -> None:
        self._pattern = glob.escape(str(path.absolute()))
        with _connected() as database:
            # A query's own names would not do: of `hiv` and `HIV` it calls the second `HIV_1`.
            tree = "SELECT name, coalesce(num_children, 0) FROM parquet_schema(?)"
            names = list(_top_level(database.execute(tree, [self._pattern]).fetchall()[1:]))
        self.header = Header(name_columns(names), names)

    def read(self, places: Iterable[int], literal: Collection[int] = ()) -> dict[int, Cells]:
        if not (places := list(places)):
            return {}
        with _connected() as database:
            table = database.read_parquet(self._pattern, hive_partitioning=False)
            kinds = [kind.id for kind in table.types]
            casts = (f"{_cast(n + 1, kinds[n], n in literal)} AS c{n}" for n in places)
            arrays = table.project(", ".join(casts)).fetchnumpy()
        columns = {}
        for place in places:
            name, array = self.header.names[place], arrays.pop(f"c{place}")
            make = Cells.of_texts if array.dtype == object else Cells.of_numbers
            columns[place] = make(name, array)
        return columns


def _cast(number: int, kind: str, literal: bool) -> str:
    if kind == "float":  # through its text, as widening would turn 999.9 into 999.900024
        return f"coalesce(#{number}::VARCHAR::DOUBLE, 'nan')"
    whole = "int" in kind and kind != "interval"
    if kind == "double" or ((whole or kind == "decimal") and not literal):
        return f"coalesce(#{number}::DOUBLE, 'nan')"
    return f"coalesce(#{number}::VARCHAR, '')"


def _top_level(nodes: Iterable[tuple[str, int]]) -> Iterator[str]:
    """The columns' names, from the schema's tree as (name, children), depth first."""
    nested = 0
    for name, children in nodes:
        if not nested:
            yield name
        nested = max(nested - 1, 0) + children


@contextmanager
def _connected() -> Iterator["DuckDBPyConnection"]:
    try:
        import duckdb
    except ImportError:
        raise InputError(
            'Parquet files need DuckDB. Install it with: pip install "tersefed[parquet]"'
        ) from None
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**offline}) as database:
            yield database
    except duckdb.Error as error:
        raise InputError("The file cannot be read as Parquet. Save it again.", str(error)) from None
