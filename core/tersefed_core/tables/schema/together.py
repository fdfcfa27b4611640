"""Dialogues that do not depend on each other share their round trips. Both halves are here."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Totals
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError

TOGETHER = "together"
A = TypeVar("A")
B = TypeVar("B")


def together(first: Dialogue[A], second: Dialogue[B]) -> Dialogue[tuple[A, B]]:
    """The coordinator's half."""
    dialogues: dict[str, Dialogue[Any]] = {"a.": first, "b.": second}
    asked: dict[str, Query] = {}
    results = {}

    def advance(part: str, totals: Any) -> None:
        try:
            asked[part] = dialogues[part].send(totals)
        except StopIteration as done:
            asked.pop(part, None)
            results[part] = done.value

    for part in dialogues:
        advance(part, None)
    while len(asked) > 1:
        told = {part: [own.topic, own.given.fields] for part, own in asked.items()}
        arrays = _joined({part: own.given.arrays for part, own in asked.items()})
        fields = _joined({part: own.fields for part, own in asked.items()})
        both = yield Query(TOGETHER, fields, Document(told, arrays))
        for part in dialogues:
            advance(part, Totals(_of(part, both.sums), _of(part, both.per_site), both.sites))
    while asked:
        [(part, query)] = asked.items()
        advance(part, (yield query))
    return results["a."], results["b."]


def tell_together(answer: Callable[[str, Document], Reply], given: Document) -> Reply:
    if len(given.fields) > 2 or any(topic == TOGETHER for topic, _ in given.fields.values()):
        raise PacketError("it joins more than two queries")
    return _joined(
        {
            part: answer(topic, Document(fields, _of(part, given.arrays)))
            for part, (topic, fields) in given.fields.items()
        }
    )


def _joined(parts: Mapping[str, Mapping[str, A]]) -> dict[str, A]:
    return {part + name: value for part, own in parts.items() for name, value in own.items()}


def _of(part: str, joined: Mapping[str, A]) -> dict[str, A]:
    return {name.removeprefix(part): own for name, own in joined.items() if name.startswith(part)}
