"""Turns a task's dialogue into a script of requests."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Sum, Totals
from tersefed_core.coordinator.requests import Replies, Requests
from tersefed_core.errors import TersefedError
from tersefed_core.faults import own_code

T = TypeVar("T")


def converse(
    begin: Callable[[], Dialogue[T]], put: Callable[[Query], Requests[Replies]]
) -> Requests[T]:
    """Runs the dialogue that `begin` gives. `put` takes one of its queries to the sites."""
    with own_code():
        dialogue = begin()
        try:
            query = next(dialogue)
            while True:
                query = dialogue.send(_totals(query, (yield from put(query))))
        except StopIteration as done:
            result: T = done.value
            return result


def _totals(query: Query, replies: Replies) -> Totals:
    fields, totals = query.fields.items(), replies.totals
    sums = {name: np.asarray(totals[name]) for name, own in fields if isinstance(own, Sum)}
    if not all(np.isfinite(total).all() for total in sums.values()):
        raise TersefedError(f"The sites' sums for '{query.topic}' overflowed. Rescale the data.")
    per_site = {name: totals[name] for name, own in fields if isinstance(own, PerSite)}
    return Totals(sums, per_site, replies.sites)
