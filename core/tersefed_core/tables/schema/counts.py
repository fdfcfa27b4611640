"""The counts of the rows that a job uses. Both halves of the query are here."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.schema.profile import Profile, RowCounts
from tersefed_core.tables.schema.records import count_pair
from tersefed_core.tables.schema.sample import LocalTable, Sample, Selection
from tersefed_core.tables.schema.schema import Column, Fields, Schema

COUNTS = "counts"
_OCTAVES = 1100


class Request(Fields):
    selection: Selection = Selection()
    outline: Schema
    """The target and each column, with the levels of the census."""
    pairs: list[int] = Field(default_factory=list)
    """The places of the columns of 0 and 1, or the like. The target's is the last."""

    @property
    def columns(self) -> list[Column]:
        return [*self.outline.columns, self.outline.target]


class Flags(RowCounts):
    """A site's own."""

    constant: list[int] = Field(default_factory=list)
    """The places of the categories that have one level here, and more in all."""
    one_class: bool = False


@dataclass(frozen=True)
class Tally:
    """Of one column, over the training rows."""

    missing: int
    levels: list[int]
    """Those of a category's known levels, or of a pair's two values."""
    rest: int
    """With any other value."""
    octave: int = 0
    """The usual size of its numbers, as a power of two."""

    @property
    def values(self) -> int:
        return sum(self.levels) + self.rest


@dataclass(frozen=True)
class Counts:
    columns: list[Tally]
    """A target of numbers is the last."""
    groups: dict[str, Array]
    """By role and level, the rows of the training sites, whatever the holdout."""
    labels: Array
    """By class, the training rows."""
    labelled: Array
    """By class, the rows of the training sites, whatever the holdout."""
    unknown: bool
    """Whether rows with a label that is too rare to name count as negative."""
    found: list[bool]
    """For each positive label, whether any site has it."""
    filled: int
    """Rows that lack a feature, test rows too."""
    sites: dict[str, Flags]


def take_counts(request: Request, profiles: Mapping[str, Profile]) -> Dialogue[Counts]:
    """The coordinator's half."""
    schema, rows = request.outline, sum(own.usable for own in profiles.values())
    columns, classes = request.columns[: -1 if schema.labels else None], len(schema.labels)
    widths = [2 + (2 if n in request.pairs else len(c.known)) for n, c in enumerate(columns)]
    widths += [len(own.known) for own in schema.groups.values()]
    widths += [classes, classes, 1 + len(schema.positive or ()), 1]
    fields = {"counts": count((sum(widths),), rows)}
    if numbers := [place for place, column in enumerate(columns) if column.levels is None]:
        fields["octaves"] = count((len(numbers), 2), rows * _OCTAVES)
    field = PerSite(lambda own: Flags.model_validate(own.fields))
    totals = yield Query(COUNTS, {**fields, "flags": field}, Document(request.dump()))
    parts = np.split(totals.sums["counts"].astype(int), np.cumsum(widths)[:-1])
    *by_column, labels, labelled, named, filled = parts
    groups = dict(zip(schema.groups, by_column[len(columns) :], strict=True))
    sizes = zip(numbers, totals.sums.get("octaves", ()), strict=True)
    octaves = {place: int(total // max(nonzero, 1)) for place, (total, nonzero) in sizes}
    tallies = [
        Tally(int(own[0]), own[2:].tolist(), int(own[1]), octaves.get(place, 0))
        for place, own in enumerate(by_column[: len(columns)])
    ]
    unknown, *found = map(bool, named)
    return Counts(
        tallies, groups, labels, labelled, unknown, found, int(filled[0]), totals.per_site["flags"]
    )


def tell_counts(table: LocalTable, given: Document) -> Reply:
    request, least = Request.model_validate(given.fields), table.floor.min_count
    schema, sample = request.outline, table.select(request.selection)
    train, lacking = table.as_index(sample.train), np.zeros(len(table), bool)
    counts, octaves, constant = [], [], []
    for place, column in enumerate(request.columns[: -1 if schema.labels else None]):
        values = table.values(column.name) if place < len(schema.columns) else table.outcomes
        values = None if values is None else values[train]
        if place < len(schema.columns):
            lacking |= table.gaps(column.name)
        if column.levels is None:
            numbers = values[~np.isnan(values)] if isinstance(values, np.ndarray) else np.zeros(0)
            own = [0, *count_pair(numbers)] if place in request.pairs else [len(numbers)]
            octaves.append([np.frexp(numbers)[1].sum(), np.count_nonzero(numbers)])
        else:
            own = _count_levels(values, column)
            if len(own) > 2 and max(own[1:]) == sum(own) >= least:
                constant.append(place)
        counts += [len(sample.train) - sum(own), *own]
    rows = np.append(sample.train, sample.test) if len(sample.train) else sample.train
    for role, column in schema.groups.items():
        counts += list(np.bincount(table.groups(role, column)[rows], minlength=len(column.known)))
    labels, labelled, named = _count_labels(table, sample, schema)
    filled = lacking[sample.train].sum() + lacking[sample.test].sum()
    one_class = schema.site_intercepts and np.count_nonzero(labels) == 1
    flags = Flags(**sample.counts().model_dump(), constant=constant, one_class=bool(one_class))
    return {
        "counts": np.array([*counts, *labels, *labelled, *named, filled]),
        "flags": Document(flags.dump()),
        **({"octaves": np.array(octaves)} if octaves else {}),
    }


def _count_levels(values: Values | None, column: Column) -> list[int]:
    """The rows with an unknown level, and then those with each known one."""
    if not isinstance(values, Levels):
        return [0] * (1 + len(column.known))
    places = values.translate(column.places(), unknown=-1, missing=-2)
    return list(np.bincount(places + 2, minlength=len(column.known) + 2)[1:].tolist())


def _count_labels(
    table: LocalTable, sample: Sample, schema: Schema
) -> tuple[Array, Array, list[bool]]:
    if not schema.labels:
        return np.zeros(0), np.zeros(0), [False]
    classes, size = table.classes(schema), len(schema.labels)
    train, test = (np.bincount(classes[own], minlength=size) for own in (sample.train, sample.test))
    unknown, *held = _count_levels(table.outcomes, schema.target)
    found = [held[schema.target.known.index(label)] > 0 for label in schema.positive or ()]
    return train, train + test * bool(len(sample.train)), [bool(unknown and found), *found]
