"""Expressions in R's notation, as trees. A text that cannot be used raises a ValueError."""

import re
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import inf, isinf
from typing import TYPE_CHECKING, Any

from tersefed_core.tables.spelling import tidy

if TYPE_CHECKING:
    from lark import Lark

MAX_LENGTH, MAX_DEPTH = 10_000, 30
SUBTRACTED = "subtracted"
"""Marks a part of a sum. A sum has all of its parts side by side, so a long one is not deep."""

# From the loosest operator to the tightest, as in R's ?Syntax.
_GRAMMAR = r"""
?start: either | [either] "~" either -> tilde
?either: both | either OR both -> binary
?both: negated | both AND negated -> binary
?negated: compared | NOT negated -> unary
?compared: sum | sum COMPARE sum -> binary
?sum: product ((PLUS | MINUS) product)*
?product: within | product TIMES within -> binary
?within: crossed | within IN crossed -> binary
?crossed: signed | crossed COLON signed -> binary
?signed: power | (PLUS | MINUS) signed -> unary
?power: atom | atom POWER signed -> binary
?atom: NUMBER -> number | TEXT -> text | NAME -> name | QUOTED -> quoted
    | "(" either ")" -> brackets
    | NAME "(" (argument ("," argument)*)? ")" -> call
argument: [KEY] either

OR: "|"
AND: "&"
NOT: "!"
COMPARE: /[<>]=?|[=!]=/
PLUS: "+"
MINUS: "-"
TIMES: /[*\/]/
IN: "%in%"
COLON: ":"
POWER: "^"
KEY.3: /[A-Za-z][\w.]*\s*=(?!=)/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?L?/
NAME: /((base|stats|splines|survival)::)?([^\W\d_]|\.)[\w.]*/
QUOTED: /`[^`]+`/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_PLAIN_NAME = re.compile(r"([^\W\d_]|\.(?!\d))[\w.]*")
_WORDS: dict[str, float] = {"TRUE": True, "FALSE": False, "Inf": inf}
_HINTS = {
    r"=": "To compare, write ==.",
    r"[&|]": "Write & and | once.",
    r"[<>]": "To compare twice, write it as in 18 <= age & age < 65.",
    r"[\"'`]": "Close the quotes.",
    r"[\w$\[]": "Put a column's name in backticks if it has spaces or signs: `blood pressure`.",
}


@dataclass(frozen=True)
class Name:
    """A column."""

    name: str

    def __str__(self) -> str:
        plain = _PLAIN_NAME.fullmatch(self.name) and self.name not in _WORDS
        return self.name if plain else f"`{self.name}`"


@dataclass(frozen=True)
class Literal:
    value: float | str

    def __str__(self) -> str:
        value = self.value
        if isinstance(value, str):
            return f"'{value}'" if '"' in value else f'"{value}"'
        if isinstance(value, bool):
            return str(value).upper()
        return repr(value).title() if isinf(value) else repr(value + 0.0).removesuffix(".0")


@dataclass(frozen=True)
class Call:
    """Of a function or an operator. Brackets are a call of "(", as in R."""

    function: str
    arguments: tuple["Node", ...]
    keys: tuple[str, ...] = ()
    """If any argument is named: each one's name, or an empty text."""

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep. Make it simpler")

    @cached_property
    def depth(self) -> int:
        return 1 + max((own.depth for own in self.arguments if isinstance(own, Call)), default=0)

    def __str__(self) -> str:
        """Spaced as R prints it."""
        function, parts = self.function, list(map(str, self.arguments))
        if function == SUBTRACTED:
            return f"- {parts[0]}"
        if function == "(" or function[0].isalpha():
            keys = [key and f"{key} = " for key in self.keys] or [""] * len(parts)
            return f"{function.strip('(')}({', '.join(map(str.__add__, keys, parts))})"
        if len(parts) == 1:
            return function + parts[0]
        if function == "+":
            return " ".join([parts[0], *(p if p[:2] == "- " else f"+ {p}" for p in parts[1:])])
        return (function if function in "^:/" else f" {function} ").join(parts)


Node = Name | Literal | Call
DOT = Name(".")


@lru_cache(256)
def parse(text: str) -> Node:
    from lark import UnexpectedInput

    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters long. Make it shorter")
    try:
        tree: Any = _parser().parse(text)
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            raise ValueError("it ends too soon. Finish it, and close every bracket") from None
        rest = text[error.pos_in_stream :]
        rest = rest[len(token) - 1 :] if token is not None and token.type == "KEY" else rest
        hint = next((hint for start, hint in _HINTS.items() if re.match(start, rest)), "")
        raise ValueError(f"it cannot be read from '{tidy(rest)[:20]}' on. {hint}".strip()) from None
    node: Node = tree
    return node


def is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def bare(node: Node) -> Node:
    """Without the brackets around it."""
    return bare(node.arguments[0]) if isinstance(node, Call) and node.function == "(" else node


def label(node: Node) -> str:
    """What results call it."""
    return node.name if isinstance(node, Name) else str(node)


class _Tree:
    """Makes each of the grammar's rules a node."""

    def number(self, parts: list[str]) -> Node:
        return Literal(float(parts[0].removesuffix("L")))

    def text(self, parts: list[str]) -> Node:
        return Literal(tidy(parts[0][1:-1]))

    def name(self, parts: list[str]) -> Node:
        if (name := str(parts[0])) in ("NA", "NaN", "NULL"):
            raise ValueError(
                f"{name} cannot be used as a value here. Use is.na(), task.missing or task.where"
            )
        return Literal(_WORDS[name]) if name in _WORDS else Name(tidy(name))

    def quoted(self, parts: list[str]) -> Node:
        return Name(tidy(parts[0][1:-1]))

    def brackets(self, parts: list[Node]) -> Node:
        return Call("(", (parts[0],))

    def unary(self, parts: list[Any]) -> Node:
        return Call(str(parts[0]), (parts[1],))

    def binary(self, parts: list[Any]) -> Node:
        return Call(str(parts[1]), (parts[0], parts[2]))

    def tilde(self, parts: list[Node | None]) -> Node:
        return Call("~", tuple(filter(None, parts)))

    def sum(self, parts: list[Any]) -> Node:
        signed = zip(parts[1::2], parts[2::2], strict=True)
        rest = (own if sign == "+" else Call(SUBTRACTED, (own,)) for sign, own in signed)
        return Call("+", (parts[0], *rest))

    def argument(self, parts: list[Any]) -> tuple[str, Node]:
        return (parts[0] or "").rstrip("=").strip(), parts[1]

    def call(self, parts: list[Any]) -> Node:
        function, keys = parts[0].rpartition("::")[2], tuple(key for key, _ in parts[1:])
        if function == SUBTRACTED or not function[0].isalpha():
            raise ValueError(f"there is no function {function}()")
        return Call(function, tuple(own for _, own in parts[1:]), keys if any(keys) else ())


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Tree())
