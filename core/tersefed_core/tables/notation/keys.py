"""What a job's texts in R's notation say. Each function raises a ValueError for a bad one."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from tersefed_core.tables.notation.functions import check, columns_in
from tersefed_core.tables.notation.model import Formula
from tersefed_core.tables.notation.syntax import Call, Literal, Name, Node, bare, label, parse

_SURV = ("entry", "time", "event")


def implied_keys(formula: Formula) -> dict[str, str | list[str]]:
    """The keys of [task] that a formula's left side and its special parts stand for."""
    found: dict[str, list[Node]] = defaultdict(list)
    for key, node in [*_left_side(formula.response).items(), *_specials(formula.specials)]:
        check(node)
        if not columns_in(node):
            raise ValueError(f"its {key}, {node}, names no column. Name one")
        if found[key] and key not in ("offset", "strata"):
            raise ValueError(f"it gives {key} twice. Keep one")
        found[key].append(node)
    if offsets := found.get("offset", [])[1:]:
        found["offset"] = [Call("+", (found["offset"][0], *(Call("(", (own,)) for own in offsets)))]
    return {key: list(map(label, own)) if own[1:] else label(own[0]) for key, own in found.items()}


@lru_cache(64)
def read_expression(text: str) -> Node:
    check(node := parse(text))
    if not columns_in(node):
        raise ValueError("it names no column. Name one")
    return node


def _left_side(response: Node | None) -> dict[str, Node]:
    if not isinstance(response, Call) or response.function not in ("Surv", "cbind"):
        return {} if response is None else {"target": response}
    if response.function == "cbind":
        raise ValueError(
            "cbind() cannot be the target. Give each group two rows, one with the target 1 and its "
            "events as task.weights, and one with 0 and its other trials"
        )
    names = _SURV[-len(response.arguments) :]
    usual = ("time", "event") if len(names) == 2 else ("time", "time2", "event")
    if len(response.arguments) not in (2, 3) or any(
        key not in ("", own) for key, own in zip(response.keys, usual, strict=False)
    ):
        raise ValueError("write Surv(time, event), or Surv(entry, time, event), in that order")
    return dict(zip(names, map(bare, response.arguments), strict=True))


def _specials(specials: tuple[Call, ...]) -> Iterator[tuple[str, Node]]:
    for call in specials:
        key, arguments = call.function, call.arguments
        if key == "|":
            if arguments[0] != Literal(1.0) or not isinstance(arguments[1], Name):
                raise ValueError(
                    f"the only random effect is an intercept, as in (1 | ward), and not ({call}). "
                    "For 'or', write I(a | b)"
                )
            yield "random_intercept", arguments[1]
        elif key == "offset" and len(arguments) == 1:
            yield key, bare(arguments[0])
        elif key != "offset" and arguments and all(isinstance(own, Name) for own in arguments):
            yield from ((key, own) for own in arguments)
        else:
            raise ValueError(f"{call} cannot be used. Write it as in {key}(column)")
