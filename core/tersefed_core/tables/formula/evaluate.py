"""An expression's value in each row, from a fixed list of functions.

As in R, a missing value gives a missing one, and TRUE and FALSE count as 1 and 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import log, nan

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.notation.functions import (
    POOLED,
    Cut,
    base_of,
    is_logical,
    labels_of,
    operands,
    spelled,
    table_of,
)
from tersefed_core.tables.notation.syntax import SUBTRACTED, Call, Literal, Name, Node, label
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.levels import ABSENT, Levels, Values, as_levels, is_missing
from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.read.quantities import LARGEST

TRUTH = ["FALSE", "TRUE"]
_UNARY: dict[str, np.ufunc] = {"-": np.negative, SUBTRACTED: np.negative, "exp": np.exp}
_UNARY |= {"log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p}
_UNARY |= {"sqrt": np.sqrt, "abs": np.absolute, "as.numeric": np.positive}
_BINARY: dict[str, np.ufunc] = {"+": np.add, "*": np.multiply, "/": np.divide, "^": np.power}
_BINARY |= {"pmin": np.minimum, "pmax": np.maximum}
_ORDER: dict[str, np.ufunc] = {"<": np.less, "<=": np.less_equal, "==": np.equal}
_ORDER |= {">": np.greater, ">=": np.greater_equal, "!=": np.not_equal}


@dataclass(frozen=True)
class _Result:
    node: Node
    values: Values
    undefined: Array
    """The rows that have no value though none was missing, such as the root of −1."""


class Evaluator:
    def __init__(self, values_of: Callable[[str], Values | None], count: int) -> None:
        """`values_of` gives a column by name, or None if all of its `count` values are missing."""
        self._values_of, self._count = values_of, count

    def values(self, node: Node, needed: Array | bool = True) -> Values:
        """Stops if any `needed` row has no finite value. Other such rows count as missing."""
        result = self._evaluate(node)
        values, wrong = result.values, result.undefined
        if not isinstance(values, Levels):
            wrong = wrong | (abs(values) > LARGEST)
            values = np.where(wrong, nan, values)
        if len(rows := np.flatnonzero(wrong & needed)):
            raise InputError(
                f"{label(node)} has no finite value in some rows, as with the log of 0, a division "
                "by 0, or a value beyond the breaks or the levels. Change it, or leave those rows "
                "out with task.where or task.missing.",
                f"The first is data row {rows[0] + 1:,}.",
            )
        return values

    def variable(self, node: Node, needed: Array | bool = True) -> Values:
        """In a model, a condition is a category."""
        values = self.values(node, needed)
        return _truths(values) if is_logical(node) and not isinstance(values, Levels) else values

    def gaps(self, node: Node) -> Array:
        """The rows that have no value because a column has none."""
        result = self._evaluate(node)
        return np.asarray(is_missing(result.values) & ~result.undefined)

    def holds(self, node: Node) -> Array:
        """The rows in which a condition is true."""
        numbers = _numbers(self._evaluate(node))
        true: Array = abs(numbers) > 0
        return true

    @np.errstate(all="ignore")
    def _evaluate(self, node: Node) -> _Result:
        count, nowhere = self._count, np.broadcast_to(False, self._count)
        if isinstance(node, Name):
            column = self._values_of(node.name)
            return _Result(node, np.broadcast_to(nan, count) if column is None else column, nowhere)
        if isinstance(node, Literal):
            if isinstance(node.value, str):
                return _Result(node, Levels(np.broadcast_to(0, count), [node.value]), nowhere)
            return _Result(node, np.broadcast_to(float(node.value), count), nowhere)
        parts = map(self._evaluate, operands(node))
        if node.function == "ifelse":
            return _choose(node, *parts)
        result = next(parts)
        if node.function not in (*_BINARY, *_ORDER, "&", "|"):
            return _checked(node, _of_one(node, result), result)
        for part in parts:  # two at a time, so that a long sum holds no more
            result = _checked(node, _of_two(node.function, result, part), result, part)
        return result


def _checked(node: Node, values: Values, *parts: _Result) -> _Result:
    undefined = np.any([part.undefined for part in parts], axis=0)
    missing = np.any([is_missing(part.values) for part in parts], axis=0)
    return _Result(node, values, is_missing(values) & (undefined | ~missing))


def _of_one(call: Call, x: _Result) -> Values:
    function = call.function
    if function == "as.numeric" and isinstance(x.values, Levels):
        raise InputError(
            f"{call} would turn categories into arbitrary numbers. Give each its number with "
            "ifelse(), or with `recode` in [task.columns]."
        )
    if function in _UNARY:
        base = base_of(call) if function == "log" else None
        return np.asarray(_UNARY[function](_numbers(x)) / (log(base) if base else 1))
    if function in POOLED:
        return _numbers(x)
    if function == "!":
        return 1 - _signs(x)
    if function == "is.na":
        return is_missing(x.values).astype(float)
    if function == "%in%":
        return (_places(x, table_of(call)) >= 0).astype(float)
    if function == "cut":
        return _cut(_numbers(x), Cut.of(call))
    if function == "factor" and (labels := labels_of(call)):
        return Levels(_places(x, list(labels)), list(labels.values()))
    return _levels(x) if function in ("factor", "as.factor", "relevel") else x.values


def _of_two(function: str, left: _Result, right: _Result) -> Array:
    if function in _BINARY:
        return np.asarray(_BINARY[function](_numbers(left), _numbers(right)))
    if function in "&|":
        one, other, settles = _signs(left), _signs(right), float(function == "|")
        return np.where((one == settles) | (other == settles), settles, one * other)
    if function in ("==", "!=") and (equal := _same_level(left, right)) is not None:
        true = equal == (function == "==")
    else:
        true = _ORDER[function](_numbers(left), _numbers(right))
    return np.where(is_missing(left.values) | is_missing(right.values), nan, true)


def _same_level(left: _Result, right: _Result) -> Array | None:
    """None where both sides are numbers."""
    if not any(isinstance(side.values, Levels) for side in (left, right)):
        return None
    for one, other in ((left, right), (right, left)):
        if isinstance(other.node, Literal):
            return np.asarray(_places(one, [other.node.value]) >= 0)
    levels = _levels(right)
    return np.asarray(_places(left, levels.names) == levels.codes)


def _choose(node: Node, test: _Result, yes: _Result, no: _Result) -> _Result:
    signs = _signs(test)

    def pick(unknown: ArrayLike, one: Array, other: Array) -> Array:
        return np.where(np.isnan(signs), unknown, np.where(signs, one, other))

    undefined = pick(test.undefined, yes.undefined, no.undefined)
    if not isinstance(yes.values, Levels) and not isinstance(no.values, Levels):
        return _Result(node, pick(nan, yes.values, no.values), undefined)
    sides = _levels(yes), _levels(no)
    places = {name: n for n, name in enumerate(dict.fromkeys(sides[0].names + sides[1].names))}
    codes = pick(ABSENT, *(side.translate(places, ABSENT, ABSENT) for side in sides))
    return _Result(node, Levels(codes, list(places)), undefined)


def _cut(numbers: Array, cut: Cut) -> Levels:
    places = np.searchsorted(cut.breaks, numbers, "left" if cut.right else "right") - 1
    if cut.include_lowest:
        outer = 0 if cut.right else -1
        places[numbers == cut.breaks[outer]] = range(len(cut.labels))[outer]
    return Levels(np.where(places < len(cut.labels), places, ABSENT), cut.labels)


def _places(x: _Result, table: Sequence[float | str]) -> Array:
    """Each row's place in the table, or ABSENT."""
    numbers = [parse_number(own) if isinstance(own, str) else float(own) for own in table]
    if not isinstance(levels := x.values, Levels) and not is_logical(x.node):
        if None in numbers and not is_missing(levels).all():
            text = table[numbers.index(None)]
            raise InputError(
                f"'{label(x.node)}' holds numbers, so it is never \"{text}\". Compare it with a "
                "number."
            )
        return reduce(
            lambda places, own: np.where(levels == own[1], own[0], places),
            enumerate(numbers),
            np.full(len(levels), ABSENT),
        )
    levels, places = _levels(x), {spelled(own): place for place, own in enumerate(table)}
    for name in levels.names:
        # A number also means a level that spells it otherwise, or the label that a file gives it.
        code = _number_of((levels.stored or {}).get(name, name))
        meant = (n for n, own in enumerate(table) if not isinstance(own, str) and own == code)
        if (place := next(meant, None)) is not None:
            places.setdefault(name, place)
    return levels.translate(places, ABSENT, ABSENT)


def _numbers(x: _Result) -> Array:
    """A category will do whose levels are all numbers, or TRUE and FALSE."""
    if not isinstance(x.values, Levels):
        return x.values
    numbers = list(map(_number_of, x.values.names))
    if None in numbers or not isinstance(x.node, Name | Literal):
        what = "is a text" if isinstance(x.node, Literal) else "holds categories"
        raise InputError(
            f"{x.node} {what}, where a number is needed. Compare categories with ==, != or %in%."
        )
    return np.asarray(np.array([*numbers, nan])[x.values.codes])


def _number_of(name: str) -> float | None:
    return float(TRUTH.index(name.upper())) if name.upper() in TRUTH else parse_number(name)


def _signs(x: _Result) -> Array:
    return np.asarray(abs(np.sign(_numbers(x))))


def _levels(x: _Result) -> Levels:
    if isinstance(x.values, Levels):
        return x.values
    if is_logical(x.node):
        return _truths(x.values)
    return as_levels(Cells.of_numbers(label(x.node), x.values))


def _truths(numbers: Array) -> Levels:
    return Levels(np.nan_to_num(numbers, nan=ABSENT).astype(np.int32), TRUTH)
