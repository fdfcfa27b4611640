"""The ways in which expressions divide the rows in two. None may set a few rows apart."""

from collections.abc import Collection, Iterable, Iterator
from itertools import combinations

from tersefed_core.tables.notation.functions import (
    LOGICAL,
    Cut,
    Spline,
    columns_in,
    operands,
    parts_of,
)
from tersefed_core.tables.notation.syntax import Call, Literal, Node, bare
from tersefed_core.tables.spelling import fold

MAX_CONDITIONS = 300


def conditions_in(expressions: Iterable[Node]) -> dict[Node, Node]:
    """Each condition, with the first of the expressions that it is in."""
    found: dict[Node, Node] = {}
    for expression in expressions:
        for part in parts_of(expression):
            for condition in _conditions(part) if isinstance(part, Call) else ():
                found.setdefault(condition, expression)
                if len(found) > MAX_CONDITIONS:
                    raise ValueError(f"it has over {MAX_CONDITIONS} conditions and cut points")
    return found


def neighbours(conditions: Collection[Node]) -> list[tuple[int, int]]:
    """The pairs that share a column. Between two such, a few rows could be caught.

    The two sides of one bend are no such pair, as a tie on it gets no value of its own.
    """
    columns = [set(map(fold, columns_in(own))) for own in conditions]
    bends = [_bend_of(own) for own in conditions]
    return [
        (m, n)
        for m, n in combinations(range(len(columns)), 2)
        if columns[m] & columns[n] and not (bends[m] and bends[m] == bends[n])
    ]


def _conditions(call: Call) -> Iterator[Node]:
    function, (first, *others) = call.function, operands(call)
    if function in LOGICAL:
        yield call
    elif function == "ifelse":
        yield bare(first)
    elif function in ("pmin", "pmax", "abs"):
        for pair in combinations([first, *(others or [Literal(0.0)])], 2):
            yield from (Call("(", (Call(sign, pair),)) for sign in "<>")
    elif function == "cut":
        cut = Cut.of(call)
        yield from (Call(">" if cut.right else ">=", (first, Literal(n))) for n in cut.breaks[1:-1])
    elif function == "ns":
        yield from (Call(">", (first, Literal(knot))) for knot in Spline.of(call).knots or ())


def _bend_of(condition: Node) -> tuple[Node, ...]:
    """Only the sides of a bend are in brackets."""
    inner = bare(condition)
    return inner.arguments if inner != condition and isinstance(inner, Call) else ()
