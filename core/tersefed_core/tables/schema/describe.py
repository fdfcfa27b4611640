"""The schema as people see it before round 1, with all that was done to the data or looks wrong."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations

from pydantic import Field

from tersefed_core.errors import listing
from tersefed_core.tables.read.spellings import Vocabulary, in_order
from tersefed_core.tables.schema.codings import BySite
from tersefed_core.tables.schema.columns import Profiles, gather
from tersefed_core.tables.schema.identifiers import SERIAL_DATES
from tersefed_core.tables.schema.moments import Pooled
from tersefed_core.tables.schema.profile import ColumnProfile, Profile
from tersefed_core.tables.schema.schema import Column, Fields, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import tidy
from tersefed_core.tasks.agreement import Table

_SIDE_BY_SIDE = 10
"""With more sites, a column shows only its least and its greatest missing share."""
_MOST_NAMED = 50


class Description(Fields):
    tables: list[Table] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    """Each is a reason to look at the data. Clean data has none."""
    rows: str = ""
    """How many rows are used, left out and filled in."""


def describe(
    settings: TableSettings,
    schema: Schema,
    first: Profiles,
    profiles: Profiles,
    left_out: Mapping[str, str],
    pooled: Pooled,
) -> Description:
    """`first` are the profiles of all rows with a target, and `profiles` of those that are used."""
    columns = sorted(schema.columns, key=lambda column: column.position)
    shared = {column.name: column for column in gather(settings, first)}
    missing = {
        column.name: {s: _missing(v, first[s]) for s, v in shared[column.name].views.items()}
        for column in columns
    }
    views = {c.name: c.views for c in gather(settings, profiles) if c.name in missing}
    views[schema.target.name] = {site: profile.target for site, profile in profiles.items()}
    tables = [_sites(settings, profiles), _columns(columns, missing), _target(settings, schema)]
    rows, touched = _rows(settings, profiles, pooled.filled, missing)
    declared = {name: column.entry.levels for name, column in shared.items() if name in missing}
    notes = [
        *[rows] * touched,
        *_left_out(left_out),
        *_on_sites(settings, schema, profiles),
        *_on_levels([*columns, schema.target], views, declared, pooled.rare),
        *_on_columns(schema, views, missing, pooled),
    ]
    return Description(tables=[table for table in tables if table.rows], notes=notes, rows=rows)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _sites(settings: TableSettings, profiles: Profiles) -> Table:
    counts = _counts(settings, profiles)
    shown = {title: [f"{n:,}" for n in column] for title, column in counts.items() if any(column)}
    rows = zip(profiles, *shown.values(), strict=True)
    return Table("Sites", ["site", *shown], [list(row) for row in rows])


def _counts(settings: TableSettings, profiles: Profiles) -> dict[str, list[int]]:
    return {
        "training rows": [
            0 if s in settings.holdout_sites else p.rows for s, p in profiles.items()
        ],
        "test rows": [profile.test_rows for profile in profiles.values()],
        "left out: no target": [profile.no_target for profile in profiles.values()],
        "left out: incomplete": [profile.incomplete for profile in profiles.values()],
        "left out: rare label": [profile.unlabelled for profile in profiles.values()],
    }


def _rows(
    settings: TableSettings,
    profiles: Profiles,
    filled: int,
    missing: Mapping[str, Mapping[str, float]],
) -> tuple[str, bool]:
    """The sentence, and whether any row is left out or filled in."""
    train, test, *lost = map(sum, _counts(settings, profiles).values())
    gappy = sorted(missing, key=lambda name: -sum(missing[name].values()))
    gaps = listing((f"'{name}'" for name in gappy if any(missing[name].values())), 4) or "a feature"
    causes = "with no target", f"that lack {gaps}", "with a label that no site reports"
    text = f"Rows: {train + test:,} used"
    text += f" ({train:,} to train and {test:,} to test)" if test else ""
    text += f", {sum(lost):,} left out"
    if any(lost):
        text += f" ({'; '.join(f'{n:,} {why}' for n, why in zip(lost, causes, strict=True) if n)})"
    text += f", {filled:,} filled in"
    if filled:
        text += f' (they lack {gaps}: a number becomes the mean, and a category "(missing)")'
    return f"{text}.", bool(filled or any(lost))


def _columns(columns: list[Column], missing: Mapping[str, Mapping[str, float]]) -> Table:
    sites = list(next(iter(missing.values()), ()))
    few, rows = len(sites) <= _SIDE_BY_SIDE, []
    for column in columns:
        shares = list(missing[column.name].values())
        shown = shares if few else [min(shares), max(shares)]
        rows.append([column.name, _type(column), *map(percent, shown)])
    heads = sites if few else ["least at a site", "most at a site"]
    return Table("Columns, and the share of each that is missing", ["column", "type", *heads], rows)


def _missing(view: ColumnProfile, profile: Profile) -> float:
    return 1.0 if view.kind == "empty" else view.missing / profile.rows


def _type(column: Column) -> str:
    if column.levels is None:
        return "number" if column.scale else "constant, no weight"
    return f"category ({len(column.known):,}, against {column.reference})"


def _target(settings: TableSettings, schema: Schema) -> Table:
    target, rule = schema.target, settings.positive_above
    shares = zip(schema.labels, schema.prior, strict=True)
    values = listing((f"{label} ({percent(share)})" for label, share in shares), most=20)
    row = [target.name if rule is None else f"{target.name} above {rule:g}"]
    row.append(values or f"mean {target.mean:.4g}")
    if schema.indices:
        features = f"{schema.indices[1] - schema.indices[0]:,}, sparse and not scaled"
        return Table("Target", ["column", "values", "LIBSVM features"], [[*row, features]])
    return Table("Target", ["column", "values"], [row])


def _left_out(left_out: Mapping[str, str]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(f"'{name}'")
    for reason, names in by_reason.items():
        yield f"Left out: {listing(names, _MOST_NAMED)}, as {reason}."


def _on_sites(settings: TableSettings, schema: Schema, profiles: Profiles) -> Iterator[str]:
    checks: dict[str, Callable[[Profile], object]] = {
        "Rows above the table are taken as a title at {}.": lambda p: p.titles,
        "Extra header rows, with words where the columns hold numbers, are skipped at {}.": (
            lambda p: p.captions
        ),
        "Columns with no name are left out at {}.": lambda p: p.unnamed,
        "Merged cells give their value to each of their rows at {}.": lambda p: p.merged_cells,
        "No test metrics at {}: its holdout would be under its floor (--min-rows), so all its rows "
        "train. Raise task.holdout.": lambda p: settings.holdout and not p.test_rows,
        "Some labels are too rare to report at {} (--min-count), and their rows are left out. "
        "Recode them in [task.columns] to keep them.": lambda p: p.unlabelled,
        "Some labels are too rare to report at {} (--min-count). Those that are not in "
        "task.positive count as negative.": lambda p: schema.positive and p.target.withheld,
        "Index 0 is in use, but not at {}. If only the other sites count from 0, list them in "
        "task.zero_based.": lambda p: (
            schema.indices and p.indices and p.indices.first > schema.indices[0]
        ),
        "Only one class is reported at {}. With no other there, its intercept has no finite "
        "value.": lambda p: settings.site_intercepts and len(p.target.levels) == 1,
    }
    for text, check in checks.items():
        if sites := [site for site, profile in profiles.items() if check(profile)]:
            yield text.format(listing(sites))


def _on_levels(
    columns: Sequence[Column],
    views: Mapping[str, BySite],
    declared: Mapping[str, list[str] | None],
    rare: Mapping[str, int],
) -> Iterator[str]:
    for column in (column for column in columns if column.levels is not None):
        name = column.name
        if merges := _merges(column, views[name]):
            yield f"Read as one level of '{name}': {'; '.join(merges)}."
        groups = [own for own in Vocabulary(column.known).groups.values() if len(own) > 1]
        if groups and not declared.get(name):
            apart = listing((" / ".join(in_order(own)) for own in groups), _MOST_NAMED)
            yield f"Kept apart in '{name}': {apart}. To join them, recode them in [task.columns]."
        if absent := [own for own in declared.get(name) or () if tidy(own) not in column.known]:
            yield (
                f"No site reports these levels of '{name}' (--min-count), so they have no term: "
                f"{listing(absent, _MOST_NAMED)}. The reference is {column.reference}."
            )
    if counted := [f"'{name}' ({count:,} rows)" for name, count in rare.items() if count]:
        yield (
            'With categories too rare to report (--min-count), which count as "(other)": '
            f"{listing(counted, _MOST_NAMED)}. Recode them in [task.columns] to keep them apart."
        )


def _merges(column: Column, views: BySite) -> list[str]:
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    for spelling, level in column.aliases.items():
        spellings[level][spelling] = None
    for view in views.values():
        for name, others in view.merged.items():
            level = column.aliases.get(name, name)
            own = (f"{name} with stray spaces" if each == name else each for each in others)
            spellings[level] |= dict.fromkeys(each for each in own if each != level)
    return [" = ".join([level, *others]) for level, others in spellings.items() if others]


def _on_columns(
    schema: Schema,
    views: Mapping[str, BySite],
    missing: Mapping[str, Mapping[str, float]],
    pooled: Pooled,
) -> Iterator[str]:
    numbers = [column.name for column in schema.columns if column.levels is None]
    places = {
        name: n for n, name in enumerate(numbers + [schema.target.name] * (not schema.labels))
    }

    def where(test: Callable[[ColumnProfile], object]) -> Callable[[str], list[str]]:
        return lambda name: [site for site, view in views[name].items() if test(view)]

    def constant(name: str) -> list[str]:
        if name in places:
            return [site for site, own in pooled.flags.items() if places[name] in own.constant]
        single = where(lambda view: len(view.levels) == 1 and not view.withheld)(name)
        return single if any(len(view.levels) > 1 for view in views[name].values()) else []

    def furthest(name: str) -> list[str]:
        odd = {site: own.odd.get(places.get(name, -1), 0) for site, own in pooled.flags.items()}
        most = max(odd.values(), default=0)
        return [site for site, distance in odd.items() if distance == most > 0]

    def from_one(name: str) -> list[str]:
        firsts = {site: view.coding[0] for site, view in views[name].items() if view.coding}
        return [site for site in firsts if firsts[site] == 1] if 0 in firsts.values() else []

    def like_dates(name: str) -> list[str]:
        if name not in places:
            return []
        mean, deviation = pooled.means[places[name]], pooled.deviations[places[name]]
        dates = all(round(mean + side * deviation) in SERIAL_DATES for side in (-2, 2))
        return list(views[name]) if dates else []

    checks: dict[str, Callable[[str], list[str]]] = {
        'Constant at some sites only: {}. If that value means "not measured", declare it in '
        "task.missing.": constant,
        "Mostly missing: {}. Consider task.on_missing or task.ignore.": lambda name: [
            site for site, share in missing.get(name, {}).items() if share > 0.5
        ],
        "On very different scales between sites: {}. Check the units.": furthest,
        "Numbers that could be a spreadsheet's dates: {}. If they are, list them in "
        "task.ignore.": like_dates,
        "With no value in common between two sites: {}. Check the spelling.": lambda name: (
            _strangers(views[name])
        ),
        "Two sites each have a level that the other lacks: {}. If those mean the same, recode one "
        "in [task.columns].": lambda name: _swapped(views[name]),
        "Small whole numbers that start at 0 at some sites, but at 1 at others: {}. If they are "
        "numbered differently, recode them in [task.columns].": from_one,
        "Too few values for a mean (--min-count), so the other sites' is used: {}.": where(
            lambda view: view.withheld and view.kind == "number"
        ),
        "NA is read as missing, though it looks like one of the codes: {}. If it is one, list the "
        "levels in [task.columns].": where(lambda view: view.could_be_na),
    }
    for text, check in checks.items():
        if found := [f"'{name}' ({listing(sites, 4)})" for name in views if (sites := check(name))]:
            yield text.format(listing(found, _MOST_NAMED))


def _strangers(views: BySite) -> list[str]:
    levels = {s: Vocabulary(v.levels).groups.keys() for s, v in views.items() if v.levels[1:]}
    richest = max(levels, key=lambda site: len(levels[site]), default="")
    apart = (site for site, own in levels.items() if own.isdisjoint(levels[richest]))
    return next(([richest, site] for site in apart), [])


def _swapped(views: BySite) -> list[str]:
    """Two sites whose lists of levels differ in just one each, which no site has together."""
    lists = {frozenset(Vocabulary(v.levels).groups): s for s, v in views.items() if not v.withheld}
    for one, other in combinations(list(lists)[:_SIDE_BY_SIDE], 2):
        odd = one ^ other
        if len(odd) == 2 and len(one) == len(other) > 1 and not any(odd <= own for own in lists):
            return [lists[one], lists[other]]
    return []
