"""The schema as people see it before round 1, with what looks wrong in it."""

from collections.abc import Callable, Iterator, Mapping

from tersefed_core.errors import listing
from tersefed_core.tasks.agreement import Table
from tersefed_core.tasks.tables.agreeing.kinds import SERIAL_DATES
from tersefed_core.tasks.tables.agreeing.merge import BySite, columns_by_site
from tersefed_core.tasks.tables.agreeing.profile import ColumnProfile, Profile
from tersefed_core.tasks.tables.reading.spelling import fold, fold_value
from tersefed_core.tasks.tables.schema import Column, Schema
from tersefed_core.tasks.tables.spec import TableSpec

_SIDE_BY_SIDE = 10
"""With more sites, a column shows only its least and its greatest missing share."""

Profiles = Mapping[str, Profile]


def describe(
    spec: TableSpec, schema: Schema, profiles: Profiles, left_out: Mapping[str, str]
) -> tuple[list[Table], list[str]]:
    by_key = columns_by_site(profiles)
    columns = sorted(schema.columns, key=lambda column: column.position)
    views = {column.name: by_key[fold(column.name)] for column in columns}
    tables = [_sites(spec, profiles)]
    if columns:
        tables.append(_columns(columns, views, profiles))
    notes = [_target(spec, schema)]
    if schema.indices:
        notes.append(f"{schema.width:,} LIBSVM features, sparse and not scaled.")
    reasons: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        reasons.setdefault(reason, []).append(f"'{name}'")
    notes += [f"Left out: {listing(names)}, as {reason}." for reason, names in reasons.items()]
    views[schema.target.name] = {site: profile.target for site, profile in profiles.items()}
    return tables, [*notes, *_on_sites(spec, schema, profiles), *_on_columns(views, profiles)]


def _sites(spec: TableSpec, profiles: Profiles) -> Table:
    counts = {
        "training rows": [0 if s in spec.holdout_sites else p.rows for s, p in profiles.items()],
        "test rows": [profile.test_rows for profile in profiles.values()],
        "left out: no target": [profile.no_target for profile in profiles.values()],
        "left out: incomplete": [profile.incomplete for profile in profiles.values()],
    }
    shown = {title: [f"{n:,}" for n in column] for title, column in counts.items() if any(column)}
    rows = zip(profiles, *shown.values(), strict=True)
    return Table("Sites", ["site", *shown], [list(row) for row in rows])


def _columns(columns: list[Column], views: Mapping[str, BySite], profiles: Profiles) -> Table:
    few, rows = len(profiles) <= _SIDE_BY_SIDE, []
    for column in columns:
        shares = [_missing(view, profiles[site]) for site, view in views[column.name].items()]
        shown = shares if few else [min(shares), max(shares)]
        rows.append([column.name, _type(column), *map(percent, shown)])
    heads = [*profiles] if few else ["least at a site", "most at a site"]
    return Table("Columns, and the share of each that is missing", ["column", "type", *heads], rows)


def _missing(view: ColumnProfile, profile: Profile) -> float:
    return 1.0 if view.kind == "empty" else view.missing / profile.rows


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _type(column: Column) -> str:
    if column.levels is None:
        return "number" if column.scale else "constant, no weight"
    if column.reference is None:
        return f"category ({len(column.levels):,})"
    return f"category ({len(column.levels) + 1:,}, against {column.reference})"


def _target(spec: TableSpec, schema: Schema) -> str:
    target = schema.target
    if not schema.labels:
        return f"Target '{target.name}': mean {target.mean:.4g}, deviation {target.scale:.4g}."
    rule = "" if spec.positive_above is None else f" above {spec.positive_above:g}"
    shares = (
        f"{label} ({percent(p)})" for label, p in zip(schema.labels, schema.prior, strict=True)
    )
    return f"Target '{target.name}'{rule}: {listing(shares, most=20)}."


def _on_sites(spec: TableSpec, schema: Schema, profiles: Profiles) -> Iterator[str]:
    as_written = schema.labels and spec.positive is None and spec.positive_above is None
    checks: dict[str, Callable[[Profile], object]] = {
        "Rows above the table are taken as a title at {}.": lambda p: p.titles,
        "Columns with no name are left out at {}.": lambda p: p.unnamed,
        "No test metrics at {}: its holdout would be under its floor (--min-rows), so all its rows "
        "train. Raise task.holdout.": lambda p: spec.holdout and not p.test_rows,
        "Some labels are too rare to report at {} (--min-count). Rows whose label no site reports "
        "are left out, and counted in the result. Merge rare labels to keep them.": lambda p: (
            p.target.withheld and as_written
        ),
        "Only one class is reported at {}. With no other there, its intercept has no finite "
        "value.": lambda p: schema.site_intercepts and len(p.target.levels) == 1,
    }
    for text, check in checks.items():
        if sites := [site for site, profile in profiles.items() if check(profile)]:
            yield text.format(listing(sites))


def _on_columns(views: Mapping[str, BySite], profiles: Profiles) -> Iterator[str]:
    def where(test: Callable[[ColumnProfile, Profile], bool]) -> Callable[[BySite], str]:
        return lambda own: listing((s for s, view in own.items() if test(view, profiles[s])), 4)

    checks: dict[str, Callable[[BySite], str]] = {
        'Constant at some sites only: {}. If that value means "not measured", declare it in '
        "task.missing.": _constant_sites,
        "Mostly missing: {}. Consider task.on_missing or task.ignore.": where(
            lambda view, profile: _missing(view, profile) > 0.5
        ),
        "On very different scales between sites: {}. Check the units.": _odd_scales,
        "Numbers that could be a spreadsheet's dates: {}. If they are, list them in "
        "task.ignore.": where(lambda view, profile: _could_be_dates(view)),
        "With no value in common between two sites: {}. Check the spelling.": _strangers,
        "Too few values for a mean (--min-count), so the other sites' is used: {}.": where(
            lambda view, profile: view.withheld and view.kind == "number"
        ),
        'With categories too rare to report (--min-count), which count as "other" unless another '
        "site reports them: {}. Merge them to keep them apart.": where(
            lambda view, profile: (
                view.kind == "text"
                or (view.withheld and view.kind == "category" and view is not profile.target)
            )
        ),
    }
    for text, check in checks.items():
        if found := [f"'{name}' ({sites})" for name, own in views.items() if (sites := check(own))]:
            yield text.format(listing(found))


def _constant_sites(views: BySite) -> str:
    constant = {
        site: not view.moments.deviation if view.moments else len(view.levels) == 1
        for site, view in views.items()
        if view.moments or (view.levels and not view.withheld)
    }
    return "" if all(constant.values()) else listing(filter(constant.get, constant), 4)


def _odd_scales(views: BySite) -> str:
    """Deviations 5 times apart, or means 3 deviations apart."""
    moments = {s: v.moments for s, v in views.items() if v.moments and v.moments.deviation}
    if not moments:
        return ""
    by_mean = sorted(moments, key=lambda site: moments[site].mean)
    by_spread = sorted(moments, key=lambda site: moments[site].deviation)
    for one, other in ((by_mean[0], by_mean[-1]), (by_spread[0], by_spread[-1])):
        low, high = moments[one], moments[other]
        apart = high.mean - low.mean > 1.5 * (low.deviation + high.deviation)
        if apart or high.deviation > 5 * low.deviation:
            return " and ".join(
                f"{moments[site].mean:.3g} ± {moments[site].deviation:.2g} at {site}"
                for site in (one, other)
            )
    return ""


def _could_be_dates(view: ColumnProfile) -> bool:
    if (own := view.moments) is None:
        return False
    return all(round(own.mean + side * own.deviation) in SERIAL_DATES for side in (-2, 2))


def _strangers(views: BySite) -> str:
    levels = {s: set(map(fold_value, v.levels)) for s, v in views.items() if len(v.levels) > 1}
    richest = max(levels, key=lambda site: len(levels[site]), default="")
    apart = (site for site, own in levels.items() if own.isdisjoint(levels[richest]))
    return next((f"{richest} and {site}" for site in apart), "")
