"""The exchanges before round 1, from the sites' first profiles to a schema.

A site cannot know by itself which of its rows count. That depends on the columns that all sites
can use, and on the labels that any site reports. So where either leaves rows out, the sites give
their profiles again, and every level, count and moment is that of the rows that are really used.
"""

from collections.abc import Container
from dataclasses import dataclass
from math import frexp, ldexp

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.schema.columns import Profiles, choose, gather, merge, merge_indices
from tersefed_core.tables.schema.describe import Description, describe
from tersefed_core.tables.schema.moments import (
    COUNTS,
    Pooled,
    Request,
    pool,
    tell_counts,
    tell_spread,
)
from tersefed_core.tables.schema.profile import Profile
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.schema.schema import VERSION, Column, Schema
from tersefed_core.tables.schema.target import merge_target
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import fold

PROFILE = "profile"


@dataclass(frozen=True)
class Negotiated:
    schema: Schema
    """But for the penalty and the objective."""
    selection: Selection
    profiles: Profiles
    """Of the rows that are used."""
    description: Description


def negotiate(settings: TableSettings, first: Profiles) -> Dialogue[Negotiated]:
    """The coordinator's half."""
    if not (trainers := [site for site in first if site not in settings.holdout_sites]):
        raise InputError("task.holdout_sites holds out every site. Leave some to train on.")
    indices = merge_indices(settings, first, trainers)
    left_out = {} if indices else choose(settings, first, trainers)
    selection, profiles = Selection(), first
    if settings.missing_rule == "drop" and (gappy := _with_gaps(settings, first, left_out)):
        selection = Selection(complete=gappy)
        profiles = yield from _profiles(selection)
    schema = merge_target(settings, profiles, trainers)
    if schema.labels and not schema.positive and _has_unknown_labels(schema, profiles):
        selection = Selection(complete=selection.complete, target=schema.target)
        profiles = yield from _profiles(selection)
    shared = [column for column in gather(settings, profiles) if column.name not in left_out]
    shared.sort(key=lambda column: (fold(column.name), column.name))
    columns = [merge(settings, column, trainers) for column in shared]
    schema = schema.model_copy(update={"version": VERSION, "columns": columns, "indices": indices})
    pooled = yield from pool(schema, selection)
    rows = sum(profiles[site].rows for site in trainers)
    schema = _with_moments(schema, pooled, rows, exact=settings.l2 == 0)
    description = describe(settings, schema, first, profiles, left_out, pooled)
    return Negotiated(schema, selection, profiles, description)


def answer(table: LocalTable, min_count: int, topic: str, given: Document, secret: bytes) -> Reply:
    """A site's half."""
    if topic == PROFILE:
        profile = table.profile(table.select(Selection.model_validate(given.fields)))
        return {PROFILE: Document(profile.dump())}
    request = Request.model_validate(given.fields)
    sample = table.select(request.selection)
    if topic == COUNTS:
        return tell_counts(table, sample, request, min_count)
    return tell_spread(table, sample, request, given.arrays["moments"], min_count)


def read_profile(document: Document) -> Profile:
    return Profile.model_validate(document.fields)


def _profiles(selection: Selection) -> Dialogue[Profiles]:
    totals = yield Query(PROFILE, {PROFILE: PerSite(read_profile)}, Document(selection.dump()))
    return totals.per_site[PROFILE]


def _with_gaps(settings: TableSettings, profiles: Profiles, left_out: Container[str]) -> list[str]:
    """Every feature if any lacks a value."""
    used = [column for column in gather(settings, profiles) if column.name not in left_out]
    views = (view for column in used for view in column.views.values())
    gaps = any(view.missing or view.kind in ("empty", "text") for view in views)
    if gaps or any(own.odd_test_rows for own in profiles.values()):
        return [column.name for column in used]
    return []


def _has_unknown_labels(schema: Schema, profiles: Profiles) -> bool:
    """Whether some row may have a label that is no class."""
    known = schema.target.places()
    return any(
        own.target.withheld or own.odd_test_rows or not known.keys() >= set(own.target.levels)
        for own in profiles.values()
    )


def _with_moments(schema: Schema, pooled: Pooled, rows: int, exact: bool) -> Schema:
    moments = iter(zip(pooled.means, pooled.deviations, pooled.counts, strict=True))
    columns = []
    for column in schema.columns:
        if column.levels is None:
            mean, deviation, count = next(moments)
            # Missing numbers become the mean, and so add rows but no spread.
            columns.append(_standard(column, mean, deviation * (count / rows) ** 0.5, exact))
        else:
            columns.append(column.model_copy(update={"other": bool(pooled.rare.get(column.name))}))
    if schema.labels:
        prior = (pooled.labels / rows).tolist()
        return schema.model_copy(update={"columns": columns, "prior": prior})
    mean, deviation, _ = next(moments)
    if not deviation:
        name = schema.target.name
        raise InputError(f"The target '{name}' never varies, so there is nothing to learn.")
    target = _standard(schema.target, mean, deviation, exact)
    return schema.model_copy(update={"columns": columns, "target": target})


def _standard(column: Column, mean: float, deviation: float, exact: bool) -> Column:
    """With no penalty any centre and scale give one fit, so `exact` picks some that round nothing.

    The scale is a power of two, and the centre a multiple of it. So one far row, which moves the
    mean by less than the deviation, costs the other rows no digits.
    """
    told = {"mean": float(mean), "scale": float(deviation)}
    if exact and deviation:
        scale = ldexp(1.0, frexp(deviation)[1])
        told |= {"scale": scale, "centre": round(2 * mean / scale) * scale / 2}
    return column.model_copy(update=told)
