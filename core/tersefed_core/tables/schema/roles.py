"""The columns that have a role beside the features: weights, offsets, times and groups."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.read.levels import ABSENT
from tersefed_core.tables.read.numerals import is_blank
from tersefed_core.tables.read.quantities import fault, read_numbers
from tersefed_core.tables.read.table import RawColumn
from tersefed_core.tables.schema.kinds import Typed, as_category, as_quantity

_NEVER_NEGATIVE = {"weights": "weight", "time": "time", "entry": "time"}
_SAME_TIME = 1e-11


def settle_quantity(role: str, column: RawColumn) -> Typed:
    typed = as_quantity(column, f"name another column in task.{role}")
    if (noun := _NEVER_NEGATIVE.get(role)) and len(
        rows := np.flatnonzero(np.asarray(typed.values) < 0)
    ):
        remedy = f"A {noun} is 0 or more. If it is a code, declare it in task.missing."
        raise fault(column.cells, rows, f"has a negative {noun}", remedy)
    return typed


def add_nothing(roles: Mapping[str, Typed]) -> Array | bool:
    """The rows that have a weight of 0, or no time at risk."""
    numbers = {role: np.asarray(own.values) for role, own in roles.items()}
    idle = numbers["weights"] == 0 if "weights" in roles else False
    if "entry" in roles:
        idle |= numbers["time"] <= numbers["entry"] * (1 + _SAME_TIME)
    return idle


def settle_grouping(column: RawColumn, shared: bool) -> Typed:
    """Groups that are not `shared` become numbers at once, so their names can never leave."""
    if shared:
        return as_category(column)
    cells, numbers = column.cells.spelled(), dict[str, int]()
    texts = (text.strip() for text in cells.texts)
    own = [np.nan if is_blank(text) else numbers.setdefault(text, len(numbers)) for text in texts]
    return Typed(cells.name, "identifier", np.array([*own, np.nan])[cells.codes])


def require_no_proportions(target: RawColumn) -> None:
    """R takes them with the trials as weights. Here each would become a label."""
    numbers = read_numbers(target.cells, replace(target.notation, given="."))
    known = numbers[~np.isnan(numbers)]
    if not target.cells.words and ((known >= 0) & (known <= 1)).all() and (known % 1).any():
        raise InputError(
            f"The target '{target.cells.name}' holds proportions. Give each group two rows, one "
            "with the target 1 and its events as the weight, and one with 0 and its other trials."
        )


def numbered(groups: Array, *parts: Array) -> Array:
    """From 0 with no gaps, in the order in which the `parts` of the rows first have them."""
    rows = np.concatenate(parts)
    _, first, places = np.unique(groups[rows], return_index=True, return_inverse=True)
    codes = np.full(len(groups), ABSENT)
    codes[rows] = first.argsort().argsort()[places]
    return codes
