"""Dialogues that do not depend on each other share their round trips. Both halves are here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Totals
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError

TOGETHER = "together"
_MOST = 4
T = TypeVar("T")


def together(*dialogues: Dialogue[Any], like: Query | None = None) -> Dialogue[list[Any]]:
    """The coordinator's half. Each trip also has the point of `like`, and all that it gives."""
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
        if len(asked) == 1 and not like:
            [(n, query)] = asked.items()
            heard = {n: (yield query)}
            continue
        totals = yield _joined(asked, like or Query(TOGETHER, {}))
        heard = {
            n: Totals(_part(totals.sums, n), _part(totals.per_site, n), totals.sites) for n in asked
        }


def tell_together(answer: Callable[[str, Document], Reply], given: Document) -> Reply:
    asked = given.fields["queries"]
    if len(asked) > _MOST or any(topic == TOGETHER for _, topic, _ in asked):
        raise PacketError(f"it joins more than {_MOST} queries")
    return _merged({n: answer(t, Document(own, _part(given.arrays, n))) for n, t, own in asked})


def _joined(asked: Mapping[int, Query], like: Query) -> Query:
    queries = [[n, own.topic, own.given.fields] for n, own in asked.items()]
    arrays = _merged({n: own.given.arrays for n, own in asked.items()})
    given = Document(like.given.fields | {"queries": queries}, like.given.arrays | arrays)
    return replace(like, fields=_merged({n: own.fields for n, own in asked.items()}), given=given)


def _merged(parts: Mapping[int, Mapping[str, T]]) -> dict[str, T]:
    return {f"{n}.{name}": value for n, own in parts.items() for name, value in own.items()}


def _part(merged: Mapping[str, T], n: int) -> dict[str, T]:
    return {key.partition(".")[2]: own for key, own in merged.items() if key.startswith(f"{n}.")}
