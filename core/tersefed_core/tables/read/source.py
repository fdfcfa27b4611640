"""What every format gives: named columns of cells."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.header import Header, name_columns


class Source(ABC):
    form: str
    """For people, such as "text with commas"."""
    header: Header
    marks: frozenset[str] = frozenset()
    """The decimal marks that its first rows prove to be in use, in any column."""
    point: bool = True
    """Whether 1.234 has a decimal point where nothing proves a mark."""
    merged: int = 0
    """Cells that were filled in from a merged cell above them."""

    @abstractmethod
    def read(self, places: Iterable[int], literal: Collection[int] = ()) -> dict[int, Cells]:
        """Some columns, once. The `literal` ones keep the spelling of every number."""


class InMemory(Source):
    """Columns whose format has types of its own, and which are read already."""

    def __init__(self, form: str, columns: Sequence[Cells]) -> None:
        names = [cells.name for cells in columns]
        self.form, self.header = form, Header(name_columns(names), names)
        self._columns = columns

    def read(self, places: Iterable[int], literal: Collection[int] = ()) -> dict[int, Cells]:
        return {n: replace(self._columns[n], name=self.header.names[n]) for n in places}
