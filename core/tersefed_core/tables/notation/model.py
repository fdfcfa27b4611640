"""A formula's terms, by the rules of Wilkinson and Rogers (1973) as R applies them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tersefed_core.errors import InputError
from tersefed_core.tables.notation.functions import check, columns_in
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
    parse,
)

MAX_TERMS = 2000
SPECIALS = ("offset", "strata", "cluster", "|")
_OPERATORS = ("+", "-", SUBTRACTED, "*", ":", "/", "^", "%in%", "(")
Terms = list[frozenset[str]]


@dataclass(frozen=True)
class Formula:
    response: Node | None
    right: tuple[Node, ...]
    """The parts that are added or subtracted, but for the specials and the intercept."""
    specials: tuple[Call, ...]
    intercept: bool

    @cached_property
    def variables(self) -> dict[str, Node]:
        """By label, as they first appear. The dot is one."""
        return {label(own): own for part in self.right for own in _variables(part)}

    @property
    def has_dot(self) -> bool:
        return DOT.name in self.variables

    def terms(
        self, dot: Sequence[str] = (), spelling: Callable[[str], str] = str
    ) -> list[tuple[str, ...]]:
        """Each is its variables' labels, and main effects come first.

        `dot` are the columns that the dot stands for, and `spelling` gives a label's one form.
        """
        order: dict[str, None] = {}

        def expand(node: Node) -> Terms:
            if isinstance(node, Call) and node.function in _OPERATORS:
                return _distinct(_combine(node, expand))
            names = dot if node == DOT else [spelling(label(node))]
            order.update(dict.fromkeys(names))
            return [frozenset([name]) for name in names]

        terms = sorted(expand(Call("+", self.right)), key=len)
        places = {name: place for place, name in enumerate(order)}
        return [tuple(sorted(term, key=places.__getitem__)) for term in terms]


@lru_cache(64)
def read_formula(text: str) -> Formula:
    """Raises a ValueError."""
    tree = parse(text)
    *left, right = tree.arguments if isinstance(tree, Call) and tree.function == "~" else [tree]
    parts, specials, intercept = [], [], True
    for part in right.arguments if isinstance(right, Call) and right.function == "+" else [right]:
        inner = bare(part)
        if isinstance(inner, Call) and inner.function in SPECIALS:
            specials.append(inner)
        elif str(inner) in ("1", "+1", "- 0", "0", "+0", "-1", "- 1"):
            intercept = str(inner) in ("1", "+1", "- 0")
        else:
            parts.append(part)
    formula = Formula(bare(left[0]) if left else None, tuple(parts), tuple(specials), intercept)
    for variable in (own for own in formula.variables.values() if own != DOT):
        if is_call(variable, *SPECIALS):
            raise ValueError(f"{variable} must be added by itself, as in y ~ x + ({variable})")
        check(variable, whole=True)
        if not columns_in(variable):
            raise ValueError(f"{variable} is no column. For arithmetic, write it as in I(x * 2)")
    try:
        formula.terms()
    except InputError as error:
        raise ValueError(str(error)) from None
    return formula


def uses_contrasts(variable: str, term: Iterable[str], earlier: Iterable[Iterable[str]]) -> bool:
    """A category keeps its reference level only where the term without it is not in the model."""
    margin = set(term) - {variable}
    return not margin or any(map(margin.issubset, earlier))


def _variables(node: Node) -> Iterator[Node]:
    if isinstance(node, Call) and node.function in _OPERATORS:
        for argument in node.arguments[: 1 if node.function == "^" else None]:
            yield from _variables(argument)
    else:
        yield node


def _combine(call: Call, expand: Callable[[Node], Terms]) -> Iterable[frozenset[str]]:
    if call.function in ("+", "("):
        terms: Terms = []
        for part in call.arguments:
            if isinstance(part, Call) and part.function in ("-", SUBTRACTED):
                gone = set(expand(part.arguments[0]))
                terms = [term for term in terms if term not in gone]
            else:
                terms = _distinct(terms + expand(part))
        return terms
    left = expand(call.arguments[0])
    if call.function == "-":
        return []
    if call.function == "^":
        return _power(left, call)
    right = expand(call.arguments[1])
    if call.function == "%in%":
        return _cross(left, [frozenset[str]().union(*right)])
    if call.function == "/":
        return left + _cross([frozenset[str]().union(*left)], right)
    return (left + right) * (call.function == "*") + _cross(left, right)


def _power(terms: Terms, call: Call) -> Terms:
    base, order = call.arguments[0], call.arguments[1]
    if not isinstance(order, Literal) or order.value not in range(1, 11):
        raise InputError(f"In {call}, ^ gives interactions up to an order from 1 to 10.")
    if isinstance(base, Name) and base != DOT:
        raise InputError(f"In a formula, {call} is only {base}. For the power, write I({call}).")
    crossed = terms
    for _ in range(int(order.value) - 1):
        crossed = _cross(terms, crossed)
    return crossed


def _cross(left: Terms, right: Terms) -> Terms:
    return _distinct(one | other for one in left for other in right)


def _distinct(terms: Iterable[frozenset[str]]) -> Terms:
    found: dict[frozenset[str], None] = {}
    for term in filter(None, terms):
        found[term] = None
        if len(found) > MAX_TERMS:
            raise InputError(f"The formula has over {MAX_TERMS:,} terms. Use fewer interactions.")
    return list(found)
