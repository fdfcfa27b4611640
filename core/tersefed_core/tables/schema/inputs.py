"""At a site: the columns that expressions are made from, and the columns that they make."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.formula.evaluate import Evaluator
from tersefed_core.tables.notation.functions import factors_in, is_logical
from tersefed_core.tables.notation.syntax import Node, label
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.levels import Levels, Values, is_missing
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.read.table import RawColumn
from tersefed_core.tables.schema.kinds import Typed, settle
from tersefed_core.tables.spelling import Names

_UNUSABLE = {"date": "dates or times", "identifier": "identifiers", "text": "free text"}


class Inputs(Evaluator):
    """They are settled on all rows of the file, so no subset changes how they are read."""

    def __init__(self, columns: list[RawColumn], expressions: Iterable[Node], rows: int) -> None:
        self._names = Names(own.cells.name for own in columns)
        factors = {place for name in factors_in(*expressions) for place in self._names.find(name)}
        self.columns = [_settle(own, place in factors) for place, own in enumerate(columns)]
        super().__init__(self._column_values, rows)

    def column(self, name: str) -> Typed | None:
        return next((self.columns[place] for place in self._names.find(name)), None)

    def subset(self, where: Node) -> Array:
        """As in R, a row for which it is unknown is left out."""
        values = self.values(where)
        if not (is_logical(where) or isinstance(values, Levels) or (values[values > 0] == 1).all()):
            raise InputError("task.where should be true or false in each row, as age >= 18 is.")
        return self.holds(where)

    def as_read(self, node: Node, needed: Array) -> RawColumn:
        """As if the file had it."""
        values = self.values(node, needed)
        if not isinstance(values, Levels):
            return RawColumn(Cells.of_numbers(label(node), values))
        return RawColumn(
            Cells(label(node), values.codes, values.names, np.full(len(needed), np.nan))
        )

    def as_typed(self, node: Node, needed: Array) -> Typed:
        values = self.variable(node, needed)
        if is_missing(values).all():
            return Typed(label(node), "empty")
        return Typed(label(node), "category" if isinstance(values, Levels) else "number", values)

    def _column_values(self, name: str) -> Values | None:
        return column.values if (column := self.column(name)) else None


def _settle(column: RawColumn, is_factor: bool) -> Typed:
    typed = settle(replace(column, categorical=True) if is_factor else column, wanted=True)
    if typed.values is None and typed.kind in _UNUSABLE:
        quantity = entry_for(typed.name, "range = [least, greatest]")
        raise InputError(
            f"Column '{typed.name}' seems to hold {_UNUSABLE[typed.kind]}, which no expression can "
            f"use. If they are numbers, write {quantity}. If they are categories, list it in "
            "task.categorical."
        )
    return replace(typed, kind="category") if typed.kind == "text" else typed
