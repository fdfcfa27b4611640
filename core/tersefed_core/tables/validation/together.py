"""Several dialogues in the same round trips. Both halves are here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Totals
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document

TOGETHER = "validation"
T = TypeVar("T")


def together(
    dialogues: Sequence[Dialogue[Any]], shared: Document, point: Vector
) -> Dialogue[list[Any]]:
    """Each trip holds the next query of each, about `point`, and what they all need."""
    results: list[Any] = [None] * len(dialogues)
    heard: dict[int, Any] = dict.fromkeys(range(len(dialogues)))
    while True:
        asked = {}
        for n, totals in heard.items():
            try:
                asked[n] = dialogues[n].send(totals)
            except StopIteration as done:
                results[n] = done.value
        if not asked:
            return results
        queries = {n: [own.topic, own.given.fields] for n, own in asked.items()}
        arrays = _merged({n: own.given.arrays for n, own in asked.items()})
        given = Document(shared.fields | {"queries": [*queries.items()]}, shared.arrays | arrays)
        fields = _merged({n: own.fields for n, own in asked.items()})
        totals = yield Query(TOGETHER, fields, given, point)
        heard = {
            n: Totals(_part(totals.sums, n), _part(totals.per_site, n), totals.sites) for n in asked
        }


def tell_together(given: Document, answer: Callable[[str, Document], Reply]) -> Reply:
    asked = given.fields["queries"]
    return _merged({n: answer(t, Document(own, _part(given.arrays, n))) for n, (t, own) in asked})


def _merged(parts: Mapping[int, Mapping[str, T]]) -> dict[str, T]:
    return {f"{n}.{name}": value for n, own in parts.items() for name, value in own.items()}


def _part(merged: Mapping[str, T], n: int) -> dict[str, T]:
    return {key.partition(".")[2]: own for key, own in merged.items() if key.startswith(f"{n}.")}
