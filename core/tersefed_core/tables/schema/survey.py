"""The first sums, over all rows with a target. Both halves of the query are here.

They show which columns can be used, and how large the census of their levels will be.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.read.quantities import are_fractions
from tersefed_core.tables.schema.census import Extent
from tersefed_core.tables.schema.profile import Profile
from tersefed_core.tables.schema.records import Scope, count_pair, holdings, is_pair
from tersefed_core.tables.schema.sample import LocalTable
from tersefed_core.tables.schema.schema import Fields

SURVEY = "survey"
ENOUGH_EVIDENCE = 100


class Request(Fields):
    columns: list[str]
    """The target comes first."""
    serial: list[int] = Field(default_factory=list)
    """The places of those that the sites have flagged as serial numbers."""
    percent: list[int] = Field(default_factory=list)
    """Those that are percentages at some site."""
    zeros: bool = False
    """Whether only some of the LIBSVM files have index 0."""


class Flags(Fields):
    """A site's own, by a column's place."""

    mostly_missing: list[int] = Field(default_factory=list)
    fractions: dict[int, bool] = Field(default_factory=dict)
    """Of the percentages: whether most of its numbers, as they are written, are at most 1."""


@dataclass(frozen=True)
class Facts:
    """Of one column, over all sites."""

    values: int = 0
    missing: int = 0
    is_pair: bool = False
    """Whether it has the two values 0 and 1, or the like, and no other."""
    in_doubt: bool = False
    """Whether one of those two is under the floor at every site."""
    serial: int = 0
    """The evidence that its numbers are serial ones."""
    association: int = 0
    """For those, the sum of the sites' n·r² with the target: 1 each if they say nothing of it."""
    mostly_missing: tuple[str, ...] = ()
    fractions: tuple[tuple[str, bool], ...] = ()


@dataclass(frozen=True)
class Survey:
    facts: list[Facts]
    extent: Extent
    zeros: int
    """The rows that have index 0."""


def take_survey(request: Request, profiles: Mapping[str, Profile]) -> Dialogue[Survey]:
    """The coordinator's half."""
    size, sites = len(request.columns), len(profiles)
    rows = sum(own.usable for own in profiles.values())
    fields = {
        "missing": count((size,), rows),
        "pairs": count((size, 4), sites),
        "sizes": count((3,), max(rows, 1 << 20)),
    }
    if request.serial:
        fields["serial"] = count((len(request.serial), 2), sites * ENOUGH_EVIDENCE)
    field = PerSite(lambda own: Flags.model_validate(own.fields))
    totals = yield Query(SURVEY, {**fields, "flags": field}, Document(request.dump()))
    sums = {name: own.astype(int).tolist() for name, own in totals.sums.items()}
    flags: dict[str, Flags] = totals.per_site["flags"]
    serial, facts = dict(zip(request.serial, sums.get("serial", ()), strict=True)), []
    for place, (missing, sides) in enumerate(zip(sums["missing"], sums["pairs"], strict=True)):
        no_pair, others, ones, both_common = sides
        pair, (evidence, association) = (
            bool(others and ones and not no_pair),
            serial.get(place, (0, 0)),
        )
        facts.append(
            Facts(
                rows - missing,
                missing,
                pair,
                pair and not both_common,
                evidence,
                association,
                tuple(site for site, own in flags.items() if place in own.mostly_missing),
                tuple(
                    (s, own.fractions[place]) for s, own in flags.items() if place in own.fractions
                ),
            )
        )
    records, rare, zeros = sums["sizes"]
    doubts = sum(own.in_doubt for own in facts)
    floors = [own.min_count for own in profiles.values()]
    return Survey(facts, Extent(records + 2 * sites * doubts, bool(rare or doubts), floors), zeros)


def tell_survey(table: LocalTable, given: Document) -> Reply:
    request, least = Request.model_validate(given.fields), table.floor.min_count
    rows, size = table.as_index(table.with_target), len(request.columns)
    missing = np.array([np.count_nonzero(table.gaps(name)[rows]) for name in request.columns])
    pairs, serial, fractions = np.zeros((size, 4)), np.zeros((size, 2)), {}
    for place, column in enumerate(map(table.column, request.columns)):
        if column is None or not isinstance(column.values, np.ndarray):
            continue
        values = column.values[rows]
        if is_pair(values):
            sides = count_pair(values)
            pairs[place, 1:] = *map(bool, sides), min(sides) >= least
        else:
            pairs[place, 0] = 1
        if place in request.serial and column.serial:
            association = _association(values, table.outcomes[rows])
            serial[place] = np.round(np.minimum([column.serial, association], ENOUGH_EVIDENCE))
        if place in request.percent and len(numbers := values[~np.isnan(values)]) >= least:
            fractions[place] = are_fractions(numbers, column.unit) and not column.in_percent
    held = list(holdings(table, Scope(columns=request.columns)))
    zeros = (
        np.count_nonzero(table.sparse.indices == 0)
        if request.zeros and table.sparse is not None
        else 0
    )
    sparse = np.flatnonzero(2 * missing > len(table.with_target)).tolist()
    return {
        "missing": missing,
        "pairs": pairs,
        "sizes": np.array([len(held), any(own.is_rare(least) for own in held), zeros]),
        "flags": Document(Flags(mostly_missing=sparse, fractions=fractions).dump()),
        **({"serial": serial[request.serial]} if request.serial else {}),
    }


def _association(numbers: Array, target: Values) -> float:
    known = ~np.isnan(numbers)
    outcomes = (target.codes if isinstance(target, Levels) else target)[known]
    ranks = numbers[known].argsort().argsort()
    return len(ranks) * float(np.corrcoef(ranks, outcomes)[0, 1] if np.ptp(outcomes) else 0) ** 2
