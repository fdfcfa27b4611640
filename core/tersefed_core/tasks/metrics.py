"""A custom task's metrics: each site's own by name, and their weighted means. Both halves."""

from collections.abc import Mapping
from math import isfinite
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field

from tersefed_core.aggregation.fields import Dialogue, OwnFigures, PerSite, Query, Reply, Sum
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import listing

Metrics = dict[str, float]
METRICS, SUMS = "metrics", "metric sums"


class _Told(BaseModel):
    """A site's metrics, and how many rows or labels some of them are a mean over."""

    values: Metrics = Field(default_factory=dict)
    counts: dict[str, Annotated[float, Field(gt=0, le=2**53)]] = Field(default_factory=dict)
    withheld: list[str] = Field(default_factory=list)
    """The names of those that it gives only to a sum."""

    @classmethod
    def parse(cls, document: Document) -> Self:
        return cls.model_validate(document.fields)


def pool_metrics(
    point: Vector, shares: Mapping[str, float]
) -> Dialogue[tuple[Metrics, dict[str, Metrics], list[str]]]:
    """The pooled metrics, each site's, and notes.

    Each is the mean where it is finite, weighted by its counts or else by the rows.
    """
    totals = yield Query(METRICS, {METRICS: PerSite(_Told.parse)}, point=point)
    told: dict[str, _Told] = totals.per_site[METRICS]
    names = list(dict.fromkeys(n for own in told.values() for n in (*own.values, *own.withheld)))
    if any(own.withheld for own in told.values()):
        query = Query(SUMS, {SUMS: Sum((5, len(names)))}, Document({"names": names}), point)
        sums = (yield query).sums[SUMS]
    else:
        terms = [_terms(names, own.values, own.counts, shares[s]) for s, own in told.items()]
        sums = np.sum(terms, axis=0)
    by_rows, rows, by_counts, counts, uncounted = sums
    means = np.where(uncounted, by_rows / rows, by_counts / counts)
    notes = []
    for name in names:
        if odd := [site for site, own in told.items() if not isfinite(own.values.get(name, 0))]:
            notes.append(f"The metric '{name}' leaves out {listing(odd)}, where it is not finite.")
    by_site = {site: own.values for site, own in told.items()}
    return dict(zip(names, means.tolist(), strict=True)), by_site, notes


def tell_metrics(
    topic: str,
    given: Document,
    metrics: Mapping[str, float],
    counts: Mapping[str, float],
    rows: int,
) -> Reply:
    values = {str(name): float(value) for name, value in metrics.items()}
    if topic == SUMS:
        return {SUMS: _terms(given.fields["names"], values, counts, rows)}
    told = {"values": values}
    if counts:
        told["counts"] = {name: float(count) for name, count in counts.items()}
    return {METRICS: OwnFigures(told, bare=Document({"withheld": list(values)}))}


def _terms(names: list[str], values: Metrics, counts: Mapping[str, float], weight: float) -> Array:
    terms = np.zeros((5, len(names)))
    for place, name in enumerate(names):
        if name in values and isfinite(value := values[name]):
            count = counts.get(name, 0)
            terms[:, place] = weight * value, weight, count * value, count, not count
    return terms
