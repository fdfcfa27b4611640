"""All that an expression may call, and the meaning of the arguments that are constants."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import floor, isfinite, isinf

from tersefed_core.errors import suggest
from tersefed_core.tables.notation.syntax import (
    DOT,
    SUBTRACTED,
    Call,
    Literal,
    Name,
    Node,
    bare,
    is_call,
    label,
)

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
LOGICAL = (*COMPARISONS, "&", "|", "!", "%in%", "is.na")
POOLED = ("scale", "poly", "ns")
"""These rest on all rows together, so each is a whole variable of a formula."""
MAX_VALUES, MAX_DEGREE, MAX_KNOTS = 200, 8, 30

_ARITHMETIC = ("+", "-", SUBTRACTED, "*", "/", "^", "pmin", "pmax")
_ANY_NUMBER = (*_ARITHMETIC, *COMPARISONS, "(", "!", "&", "|")
_OF_ONE = ("I", "log2", "log10", "log1p", "exp", "sqrt", "abs", "is.na", "as.numeric", "as.factor")
_SIGNATURES: dict[str, tuple[str, str]] = {
    # The arguments that have a value in each row, and then the constants.
    **dict.fromkeys(_OF_ONE, ("x", "")),
    "log": ("x", "base"),
    "ifelse": ("test yes no", ""),
    "%in%": ("x", "table"),
    "factor": ("x", "levels labels"),
    "relevel": ("x", "ref"),
    "cut": ("x", "breaks labels include.lowest right"),
    "scale": ("x", "center scale"),
    "poly": ("x", "degree raw"),
    "ns": ("x", "df knots Boundary.knots"),
}
_INSTEAD = {
    "mean": "Centre a column with scale(x, scale = FALSE), or subtract a number.",
    "min": "For the lesser of two values in each row, write pmin().",
    "max": "For the greater of two values in each row, write pmax().",
    "c": "A list such as c(1, 2) goes after %in%, or gives breaks, levels or knots.",
    ":": "In an expression, multiply with *.",
    "~": "Take out the ~.",
    **dict.fromkeys(("bs", "rcs", "s", "pspline"), "For a spline, write ns(x, 4)."),
}


def check(node: Node, whole: bool = False) -> None:
    """Raises a ValueError unless it can be evaluated. A `whole` variable may be a pooled one."""
    if node == DOT:
        raise ValueError(
            "the dot stands for many columns, so it cannot be in a function. Name one column"
        )
    if not isinstance(node, Call):
        return
    function = node.function
    if function not in (*_ANY_NUMBER, *_SIGNATURES):
        known = [name for name in (*_SIGNATURES, "pmin", "pmax") if name[0].isalpha()]
        hint = _INSTEAD.get(function) or suggest(function, known)
        raise ValueError(f"{function}{'()' * function[0].isalpha()} cannot be used here. {hint}")
    if function in POOLED and not whole:
        raise ValueError(f"{function}() must be a whole variable on the right side of a formula")
    if not (parts := operands(node)) or (function in _ANY_NUMBER and node.keys):
        raise ValueError(f"in {node}, give the values with no names")
    for part in parts:
        check(part)
    if reader := _CONSTANTS.get(function):
        reader(node)


def operands(call: Call) -> list[Node]:
    """The arguments that have a value in each row."""
    if call.function not in _SIGNATURES:
        return list(call.arguments)
    return [_required(call, name) for name in _SIGNATURES[call.function][0].split()]


def parts_of(node: Node) -> Iterator[Node]:
    """Itself, its operands, theirs, and so on."""
    yield node
    for operand in operands(node) if isinstance(node, Call) else ():
        yield from parts_of(operand)


def columns_in(*nodes: Node) -> list[str]:
    parts = (part for node in nodes for part in parts_of(node))
    return list(dict.fromkeys(part.name for part in parts if isinstance(part, Name)))


def factors_in(*nodes: Node) -> list[str]:
    """The columns that are used only as factor(column)."""
    parts = [part for node in nodes for part in parts_of(node)]
    calls = (own for own in parts if isinstance(own, Call))
    wrapped = [operands(own)[0] for own in calls if own.function in ("factor", "as.factor")]
    names = (own for own in dict.fromkeys(wrapped) if isinstance(own, Name))
    return [own.name for own in names if wrapped.count(own) == parts.count(own)]


def is_logical(node: Node) -> bool:
    if isinstance(node, Call) and node.function in ("(", "I", "ifelse"):
        return all(map(is_logical, operands(node)[-2:]))
    return is_call(node, *LOGICAL) or (isinstance(node, Literal) and isinstance(node.value, bool))


def spelled(value: float | str) -> str:
    """A constant as the name of a level."""
    return value if isinstance(value, str) else str(Literal(value))


def base_of(log: Call) -> float | None:
    if (base := _number(log, "base")) is not None and (base == 1 or not 0 < base < float("inf")):
        raise ValueError(f"in {log}, the base must be above 0, and not 1")
    return base


def table_of(within: Call) -> list[float | str]:
    return _values(_required(within, "table"))


def reference_of(relevel: Call) -> str:
    [level, *others] = _values(_required(relevel, "ref"))
    if others or not isinstance(level, str):
        raise ValueError(f'in {relevel}, give the one level in quotes, as in ref = "2"')
    return level


def labels_of(factor: Call) -> dict[str, str] | None:
    """Each level that it lists, with its label."""
    levels, labels = (_texts(factor, name) for name in ("levels", "labels"))
    if labels and len(labels) != len(levels):
        raise ValueError(f"in {factor}, give the levels, and as many labels")
    return dict(zip(levels, labels or levels, strict=True)) or None


@dataclass(frozen=True)
class Cut:
    breaks: list[float]
    labels: list[str]
    right: bool
    include_lowest: bool

    @classmethod
    def of(cls, call: Call) -> "Cut":
        breaks = sorted(_numbers(call, "breaks") or ())
        if len(breaks) < 3 or len(set(breaks)) < len(breaks):
            example = f"cut({operands(call)[0]}, c(-Inf, 40, 65, Inf))"
            raise ValueError(f"cut() needs three or more different breaks, as in {example}")
        right, lowest = _flag(call, "right", True), _flag(call, "include.lowest", False)
        labels = _texts(call, "labels") or _intervals(breaks, right, lowest)
        if len(labels) != len(breaks) - 1:
            raise ValueError(f"in {call}, give one label for each interval")
        return cls(breaks, labels, right, lowest)


@dataclass(frozen=True)
class Scale:
    centres: bool
    scales: bool

    @classmethod
    def of(cls, call: Call) -> "Scale":
        return cls(_flag(call, "center", True), _flag(call, "scale", True))


@dataclass(frozen=True)
class Poly:
    degree: int
    raw: bool

    @classmethod
    def of(cls, call: Call) -> "Poly":
        return cls(_count(call, "degree", MAX_DEGREE), _flag(call, "raw", False))


@dataclass(frozen=True)
class Spline:
    df: int
    knots: list[float] | None
    boundary: list[float] | None

    @classmethod
    def of(cls, call: Call) -> "Spline":
        knots, boundary = (_numbers(call, name) for name in ("knots", "Boundary.knots"))
        df = _count(call, "df", MAX_KNOTS)
        if knots and ("df" in _arguments(call) or len(knots) >= MAX_KNOTS):
            raise ValueError(f"in {call}, give either df, or fewer than {MAX_KNOTS} knots")
        if boundary and (len(boundary) != 2 or boundary[0] == boundary[1]):
            raise ValueError(f"in {call}, Boundary.knots are two different numbers")
        if not all(map(isfinite, [*(knots or ()), *(boundary or ())])):
            raise ValueError(f"in {call}, every knot must be finite")
        return cls(
            len(knots) + 1 if knots else df, knots and sorted(knots), boundary and sorted(boundary)
        )


_CONSTANTS = {"log": base_of, "%in%": table_of, "factor": labels_of, "relevel": reference_of} | {
    "cut": Cut.of,
    "scale": Scale.of,
    "poly": Poly.of,
    "ns": Spline.of,
}


def _arguments(call: Call) -> dict[str, Node]:
    """Matched by name, and then by place."""
    names = " ".join(_SIGNATURES[call.function]).split()
    given = list(zip(call.keys or [""] * len(call.arguments), call.arguments, strict=True))
    named, unnamed = {key: own for key, own in given if key}, [own for key, own in given if not key]
    if not named.keys() <= {*names} or not len(named) + len(unnamed) == len(given) <= len(names):
        raise ValueError(f"{call.function}() takes only {', '.join(names)}. Change {call}")
    return named | dict(zip([name for name in names if name not in named], unnamed, strict=False))


def _required(call: Call, name: str) -> Node:
    if (node := _arguments(call).get(name)) is None:
        raise ValueError(f"{call} lacks its argument '{name}'. Add it")
    return node


def _values(node: Node) -> list[float | str]:
    """Of a constant: a literal, c(...), a:b or seq(from, to, by)."""
    node, found = bare(node), list[float | str]()
    if isinstance(node, Literal):
        return [node.value]
    if isinstance(node, Call) and node.function in ("c", "-", ":", "seq"):
        found = [value for argument in node.arguments for value in _values(argument)]
        numbers = [own for own in found if not isinstance(own, str)]
        in_order = all(map(str.endswith, ("from", "to", "by"), node.keys))
        if node.function != "c":
            whole = len(numbers) == len(found) and in_order
            found = [*([-n for n in numbers] if node.function == "-" else _run(numbers))] * whole
    if not 0 < len(found) <= MAX_VALUES:
        raise ValueError(
            f"{label(node)} should be a number, a text in quotes, or a list of up to {MAX_VALUES} "
            "such as c(18, 65), 1:3 or seq(20, 80, 10)"
        )
    return found


def _run(numbers: list[float]) -> list[float]:
    if len(numbers) not in (2, 3) or not all(map(isfinite, numbers)):
        return []
    first, last, step = [*numbers, 1.0 if numbers[1] >= numbers[0] else -1.0][:3]
    steps = min(max((last - first) / step + 1e-10, -1), MAX_VALUES) if step else -1
    return [first + n * step for n in range(floor(steps) + 1)]


def _texts(call: Call, name: str) -> list[str]:
    texts = list(map(spelled, _values(node))) if (node := _arguments(call).get(name)) else []
    if len(set(texts)) < len(texts) or "" in texts:
        raise ValueError(f"in {call}, the {name} must all differ, and none be empty")
    return texts


def _numbers(call: Call, name: str) -> list[float] | None:
    if (node := _arguments(call).get(name)) is None:
        return None
    values = _values(node)
    if any(isinstance(own, str | bool) for own in values):
        raise ValueError(f"in {call}, '{name}' takes numbers")
    return list(map(float, values))


def _number(call: Call, name: str) -> float | None:
    if (numbers := _numbers(call, name)) and len(numbers) > 1:
        raise ValueError(f"in {call}, '{name}' is one number")
    return numbers[0] if numbers else None


def _count(call: Call, name: str, most: int) -> int:
    if (count := _number(call, name)) not in (None, *range(1, most + 1)):
        raise ValueError(f"in {call}, '{name}' is a whole number from 1 to {most}")
    return int(count or 1)


def _flag(call: Call, name: str, default: bool) -> bool:
    text = str(_arguments(call).get(name, Literal(default)))
    if text not in ("TRUE", "T", "FALSE", "F"):
        raise ValueError(f"in {call}, '{name}' is TRUE or FALSE")
    return text[0] == "T"


def _intervals(breaks: list[float], right: bool, include_lowest: bool) -> list[str]:
    """With three digits as in R, or as many as tell the breaks apart."""
    for digits in range(3, 18):
        ends = [spelled(own) if isinf(own) else f"{own + 0.0:.{digits}g}" for own in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if include_lowest:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels
