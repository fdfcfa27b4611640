"""Pooled counts, means and deviations, from sums. Both halves of the two queries are here.

The deviations are taken about the pooled mean in a second query, as a sum of plain squares would
lose the digits of a column whose mean is far from zero. With it, each site checks its own columns
against the others'.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import log
from typing import Annotated

import numpy as np
from pydantic import Field

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply, Sum, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.schema.sample import LocalTable, Sample, Selection
from tersefed_core.tables.schema.schema import Column, Fields, Schema

COUNTS, SPREAD = "counts", "spread"
_ODD_SPREAD, _ODD_MEAN = 5, 3
"""Deviations so many times apart, or means so many deviations apart, suggest other units."""
_BY_SPREAD = 1000
"""Ranks a site with an odd deviation above those whose means it only makes look odd."""
_ROUNDING = 4 * np.finfo(float).eps
_NONE = np.zeros(0)


class Request(Fields):
    selection: Selection = Selection()
    outline: Schema
    """The target, and each column's name. A category with rare levels has its known ones too."""
    numbers: list[int] = Field(default_factory=list)
    """The places of the columns of numbers."""


class Flags(Fields):
    """A site's own, by a column's place among the numbers."""

    constant: list[int] = Field(default_factory=list)
    odd: dict[int, Annotated[float, Field(ge=1)]] = Field(default_factory=dict)
    """How far its scale is from the other sites', in multiples of what is suspicious."""


@dataclass(frozen=True)
class Pooled:
    """Over the training rows. The numbers are in the schema's order, with a numeric target last."""

    labels: Array
    filled: int
    """Rows that lack a feature, test rows too."""
    rare: dict[str, int]
    """By column, the rows whose level no site reported."""
    counts: Array = field(default_factory=lambda: np.zeros(0))
    means: Array = field(default_factory=lambda: np.zeros(0))
    deviations: Array = field(default_factory=lambda: np.zeros(0))
    flags: dict[str, Flags] = field(default_factory=dict)


def pool(schema: Schema, selection: Selection) -> Dialogue[Pooled]:
    """The coordinator's half."""
    numbers = [place for place, column in enumerate(schema.columns) if column.levels is None]
    stubs = [column if column.other else Column(name=column.name) for column in schema.columns]
    outline = schema.model_copy(update={"columns": stubs})
    given = Request(selection=selection, outline=outline, numbers=numbers).dump()
    rare, size = [c.name for c in stubs if c.other], len(numbers) + (not schema.labels)
    shapes = {"labels": (len(schema.labels),), "rare": (len(rare),), "moments": (4, size)}
    fields = {name: Sum(shape) for name, shape in shapes.items() if 0 not in shape}
    sums = (yield Query(COUNTS, fields | {"filled": count()}, Document(given))).sums
    labels, filled = sums.get("labels", np.zeros(0)), int(sums["filled"])
    others = dict(zip(rare, map(int, sums.get("rare", ())), strict=True))
    if not size:
        return Pooled(labels, filled, others)
    names = [Column(name=stubs[place].name) for place in numbers]
    outline = Schema(target=Column(name=schema.target.name), labels=schema.labels, columns=names)
    given = Request(selection=selection, outline=outline, numbers=list(range(len(names)))).dump()
    flags = PerSite(lambda own: Flags.model_validate(own.fields))
    told = Document(given, {"moments": sums["moments"]})
    totals = yield Query(SPREAD, {"offsets": Sum((2, size)), "flags": flags}, told)
    counts = sums["moments"][0]
    shifts, squares = totals.sums["offsets"] / np.maximum(counts, 1)
    means = _means(sums["moments"]) + shifts
    deviations = np.sqrt(np.maximum(squares - shifts**2, 0))
    deviations[deviations <= _ROUNDING * abs(means)] = 0
    return Pooled(labels, filled, others, counts, means, deviations, totals.per_site["flags"])


def tell_counts(table: LocalTable, sample: Sample, request: Request, min_count: int) -> Reply:
    schema, lacking = request.outline, np.zeros(len(table), bool)
    for column in schema.columns:
        lacking |= table.gaps(column.name)
    reply: dict[str, Array] = {"filled": lacking[sample.train].sum() + lacking[sample.test].sum()}
    if schema.labels:
        classes = table.classes(schema)[sample.train]
        reply["labels"] = np.bincount(classes, minlength=len(schema.labels))
    if rare := [_count_rare(table, sample, column) for column in schema.columns if column.other]:
        reply["rare"] = np.array(rare)
    if moments := [_moments(own) for own in _numbers(table, sample, request, min_count)]:
        reply["moments"] = np.array(moments).T
    return reply


def tell_spread(
    table: LocalTable, sample: Sample, request: Request, pooled: Array, min_count: int
) -> Reply:
    offsets, constant, odd, means = [], [], {}, _means(pooled)
    for place, numbers in enumerate(_numbers(table, sample, request, min_count)):
        gaps = numbers - means[place]
        offsets.append([gaps.sum(), gaps @ gaps])
        own = np.array(_moments(numbers))
        others = pooled[:, place] - own
        if own[0] and not own[2] and others[2]:
            constant.append(place)
        elif own[2] and others[2] and (distance := _distance(own, others)) >= 1:
            odd[place] = round(distance, 1)
    flags = Flags(constant=constant, odd=odd)
    return {"offsets": np.array(offsets).T, "flags": Document(flags.dump())}


def _numbers(
    table: LocalTable, sample: Sample, request: Request, min_count: int
) -> Iterator[Array]:
    """Each column's training values, or none where they are fewer than the floor."""
    columns = [table.values(request.outline.columns[place].name) for place in request.numbers]
    for values in columns if request.outline.labels else [*columns, table.outcomes]:
        numbers = values[table.as_index(sample.train)] if isinstance(values, np.ndarray) else _NONE
        numbers = numbers[~np.isnan(numbers)]
        yield numbers if len(numbers) >= min_count else _NONE


def _moments(numbers: Array) -> list[float]:
    """Their count and sum. If they vary, their count again and so many logs of their deviation."""
    count, deviation = len(numbers), (numbers - numbers[0]).std() if len(numbers) else 0
    return [count, numbers.sum(), *((count, count * log(deviation)) if deviation else (0, 0))]


def _means(moments: Array) -> Array:
    means: Array = moments[1] / np.maximum(moments[0], 1)
    return means


def _distance(own: Array, others: Array) -> float:
    logs = own[3] / own[2], others[3] / others[2]
    if (spread := abs(logs[0] - logs[1]) / log(_ODD_SPREAD)) >= 1:
        return float(_BY_SPREAD * spread)
    apart = abs(_means(own) - _means(others)) / (_ODD_MEAN * np.exp(logs).mean())
    return float(min(apart, _BY_SPREAD - 1))


def _count_rare(table: LocalTable, sample: Sample, column: Column) -> int:
    if not isinstance(values := table.values(column.name), Levels):
        return 0
    places = values[sample.train].translate(column.places(), unknown=-1, missing=0)
    return int(np.count_nonzero(places < 0))
