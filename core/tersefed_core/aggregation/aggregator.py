"""Adds the replies to one request as they arrive."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.codecs.parts.floats import all_finite


class Aggregator:
    """The running totals of one request, by field.

    Replies are added in the order of the sites' names, so that the order of arrival changes no
    bit. One that comes before its turn waits as it arrived, still coded.
    """

    def __init__(
        self, layout: ReplyLayout, sites: Iterable[str], shares: Mapping[str, float]
    ) -> None:
        self._fields = {**layout.coded, **layout.numbers, **layout.arrays, **layout.documents}
        self._shares = shares
        self._queue = deque(sorted(sites))
        self._early: dict[str, dict[str, Any]] = {}
        self.totals: dict[str, Any] = {name: field.zero() for name, field in self._fields.items()}
        self.sites: list[str] = []
        """Those whose replies are in the totals."""

    def add(self, site: str, values: dict[str, Any]) -> None:
        """`values` are what `ReplyLayout.read` gave."""
        self._early[site] = values
        while self._queue and self._queue[0] in self._early:
            self._take(self._queue.popleft())

    def close(self) -> bool:
        """Adds those that waited for a site which never came. Returns whether all is finite."""
        for site in sorted(self._early):
            self._take(site)
        self.totals = {name: self._fields[name].close(own) for name, own in self.totals.items()}
        return all(all_finite(own) for own in self.totals.values() if isinstance(own, np.ndarray))

    def _take(self, site: str) -> None:
        totals, fields, share = self.totals, self._fields, self._shares.get(site, 0.0)
        for name, value in self._early.pop(site).items():
            totals[name] = fields[name].add(totals[name], value, site, share)
        self.sites.append(site)
