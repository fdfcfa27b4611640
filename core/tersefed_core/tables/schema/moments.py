"""Pooled means and deviations, from sums. Both halves of the two queries are here.

The deviations are taken about the pooled mean in a second query, as a sum of plain squares would
lose the digits of a column whose mean is far from zero. With it, each site checks its own columns
against the others'. A masked sum has a fixed point, so each query gives a power of two for each
column, in whose units the sites answer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import log2
from typing import Annotated

import numpy as np
from pydantic import Field

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply, Sum
from tersefed_core.arrays import Array, halved
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.schema.counts import Tally
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.schema.schema import Fields

MEANS, SPREAD = "means", "spread"
_ODD_SPREAD, _ODD_MEAN = 5, 3
"""Deviations so many times apart, or means so many deviations apart, suggest other units."""
_BY_SPREAD = 1000
"""Ranks a site with an odd deviation above those whose means it only makes look odd."""
_ROUNDING = 4 * np.finfo(float).eps
_FINEST, _FINE = 60, 16
"""Octaves below a column's size: the least unit for its gaps, and the one where no site varies."""


class Request(Fields):
    selection: Selection = Selection()
    columns: list[str]
    least: int
    """The fewest values that any of them has at all sites together."""


class Flags(Fields):
    """A site's own, by a column's place in the request."""

    constant: list[int] = Field(default_factory=list)
    odd: dict[int, Annotated[float, Field(ge=1)]] = Field(default_factory=dict)
    """How far its scale is from the other sites', in multiples of what is suspicious."""


@dataclass(frozen=True)
class Moments:
    """Of one column's training values."""

    mean: float
    deviation: float
    constant: list[str] = field(default_factory=list)
    """The sites where it is constant, if it varies at others."""
    odd: dict[str, float] = field(default_factory=dict)


def pool(
    selection: Selection, columns: list[str], tallies: Sequence[Tally]
) -> Dialogue[list[Moments]]:
    """The coordinator's half."""
    if not columns:
        return []
    counts, size = np.array([own.values for own in tallies]), len(columns)
    octaves, rows = np.array([own.octave for own in tallies], np.int16), int(counts.max())
    given = Request(selection=selection, columns=columns, least=int(counts.min())).dump()
    fields = {
        "sums": Sum((size,), (2.0**-50, rows * 2.0**24)),
        "spreads": Sum((3, size), (2.0**-12, rows * 2.0**24)),
    }
    sums = (yield Query(MEANS, fields, Document(given, {"octaves": octaves}))).sums
    sizes, varied, logs = sums["spreads"]
    largest = np.log2(np.maximum(sizes / counts, 2.0**-12))
    usual = np.where(varied > 0.5, logs / np.maximum(varied, 1), largest - _FINE)
    finer = np.floor(np.maximum(usual, largest - _FINEST)).astype(np.int16)
    pooled = np.array([counts, sums["sums"], varied, logs])
    told = Document(given, {"octaves": octaves, "finer": finer, "pooled": pooled})
    flags = PerSite(lambda own: Flags.model_validate(own.fields))
    totals = yield Query(SPREAD, {"offsets": Sum((2, size)), "flags": flags}, told)
    shifts, squares = totals.sums["offsets"] / counts
    means = np.ldexp(_means(pooled) + np.ldexp(shifts, finer), octaves)
    deviations = np.ldexp(np.sqrt(np.maximum(squares - shifts**2, 0)), octaves + finer)
    deviations[deviations <= _ROUNDING * abs(means)] = 0
    sites: dict[str, Flags] = totals.per_site["flags"]
    return [
        Moments(
            float(means[place]),
            float(deviations[place]),
            [site for site, own in sites.items() if place in own.constant],
            {site: own.odd[place] for site, own in sites.items() if place in own.odd},
        )
        for place in range(size)
    ]


def tell_means(table: LocalTable, given: Document) -> Reply:
    least = table.floor.min_count
    own = np.array([[abs(x).sum(), *_moments(x, least)] for x in _numbers(table, given)]).T
    return {"sums": own[2], "spreads": own[[0, 3, 4]]}


def tell_spread(table: LocalTable, given: Document) -> Reply:
    pooled, least = given.arrays["pooled"], table.floor.min_count
    offsets, constant, odd, means = [], [], {}, _means(pooled)
    for place, numbers in enumerate(_numbers(table, given)):
        gaps = halved(numbers - means[place], given.arrays["finer"][place])
        offsets.append([gaps.sum(), gaps @ gaps])
        own = np.array(_moments(numbers, least))
        others = pooled[:, place] - own
        if len(numbers) < least or others[2] < 0.5:
            continue
        if not own[2]:
            constant.append(place)
        elif (distance := _distance(own, others)) >= 1:
            odd[place] = round(distance, 1)
    flags = Flags(constant=constant, odd=odd)
    return {"offsets": np.array(offsets).T, "flags": Document(flags.dump())}


def _numbers(table: LocalTable, given: Document) -> Iterator[Array]:
    """Each column's training values, in its unit."""
    request = Request.model_validate(given.fields)
    if request.least < table.floor.min_count:
        raise PacketError("it asks for the mean of fewer values than the floor (--min-count)")
    train = table.as_index(table.select(request.selection).train)
    for name, octave in zip(request.columns, given.arrays["octaves"], strict=True):
        values = table.values(name)
        numbers = values[train] if isinstance(values, np.ndarray) else np.zeros(0)
        yield halved(numbers[~np.isnan(numbers)], octave)


def _moments(numbers: Array, least: int) -> list[float]:
    """Their count and sum. If enough vary, the count again and so many logs of the deviation."""
    count = len(numbers)
    deviation = (numbers - numbers[0]).std() if count >= max(least, 1) else 0
    return [count, numbers.sum(), *((count, count * log2(deviation)) if deviation else (0, 0))]


def _means(moments: Array) -> Array:
    means: Array = moments[1] / np.maximum(moments[0], 1)
    return means


def _distance(own: Array, others: Array) -> float:
    logs = own[3] / own[2], others[3] / others[2]
    if (spread := abs(logs[0] - logs[1]) / log2(_ODD_SPREAD)) >= 1:
        return float(_BY_SPREAD * spread)
    apart = abs(_means(own) - _means(others)) / (_ODD_MEAN * np.exp2(logs).mean())
    return float(min(apart, _BY_SPREAD - 1))
