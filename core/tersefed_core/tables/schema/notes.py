"""Notes on what the set-up did to the data, and on what looks wrong in it.

A job with no target is a Table 1, which withholds small counts. It gets no note that counts rows or
bounds a count, as that could give a withheld one back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from tersefed_core.errors import listing
from tersefed_core.tables.read.spellings import Vocabulary, in_order
from tersefed_core.tables.schema.codings import Ways
from tersefed_core.tables.schema.columns import Profiles, Shared
from tersefed_core.tables.schema.counts import Counts, Tally
from tersefed_core.tables.schema.identifiers import SERIAL_DATES
from tersefed_core.tables.schema.moments import Moments
from tersefed_core.tables.schema.profile import Profile
from tersefed_core.tables.schema.records import Record, Way
from tersefed_core.tables.schema.schema import Column, Schema
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.spelling import tidy

_COMPARED = 10
_MOST_NAMED = 50
CONSTANT = (
    'Constant at some sites only: {}. If that value means "not measured", declare it in '
    "task.missing."
)
_MOSTLY_MISSING = (
    "Mostly missing: {}. Leave such a column out with task.ignore, or choose in task.on_missing "
    "what becomes of its missing values."
)
_SCALES = "On very different scales between sites: {}. Check the units."
_DATES = "Numbers that could be a spreadsheet's dates: {}. If they are, list them in task.ignore."
_STRANGERS = (
    "With no value in common between two sites: {}. Check that the sites spell the values alike."
)
_SWAPPED = (
    "Two sites each have a level that the other lacks: {}. If those mean the same, recode one in "
    "[task.columns]."
)
_FROM_ONE = (
    "Small whole numbers that start at 0 at some sites, but at 1 at others: {}. If they are "
    "numbered differently, recode them in [task.columns]."
)
_NA = (
    "NA is read as missing, though it looks like one of the codes: {}. If it is one, list the "
    "levels in [task.columns]."
)


@dataclass(frozen=True)
class Seen:
    """One of the model's columns, with what the set-up found."""

    shared: Shared
    column: Column
    tally: Tally | None = None
    rare: int = 0
    """The training rows that count as "(other)"."""
    constant: list[str] = field(default_factory=list)
    """The sites where it is constant, if it varies at others."""
    moments: Moments | None = None


def odd_ways(seen: Sequence[Seen]) -> Iterator[Way]:
    """Those that a note is about."""
    for own in seen:
        for check in (_strangers, _swapped, _from_one):
            yield from check(own.shared.ways)


def on_left_out(left_out: Mapping[str, str]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(f"'{name}'")
    for reason, names in by_reason.items():
        yield f"Left out: {listing(names, _MOST_NAMED)}, as {reason}."


def on_sites(
    settings: TableSettings, schema: Schema, profiles: Profiles, counts: Counts
) -> Iterator[str]:
    checks: dict[str, Callable[[Profile], object]] = {
        "Rows above the table are taken as a title at {}.": lambda p: p.titles,
        "Extra header rows, with words where the columns hold numbers, are skipped at {}.": (
            lambda p: p.captions
        ),
        "Columns with no name are left out at {}.": lambda p: p.unnamed,
        "Merged cells give their value to each of their rows at {}.": lambda p: p.merged_cells,
        "No test metrics at {}: it would hold out fewer rows than its floor (--min-rows), so all "
        "of its rows are used to train. Raise task.holdout.": lambda p: (
            settings.holdout and not p.test_rows
        ),
        f"Some labels{' or groups' * bool(schema.groups)} are too rare to report at {{}} "
        "(--min-count), and their rows are left out. "
        "Recode them in [task.columns] to keep them.": lambda p: (
            p.unlabelled and settings.has_target
        ),
        "Index 0 is in use, but not at {}. If only the other sites count from 0, list them in "
        "task.zero_based.": lambda p: (
            schema.indices and p.indices and p.indices.first > schema.indices[0]
        ),
    }
    for text, check in checks.items():
        if sites := [site for site, profile in profiles.items() if check(profile)]:
            yield text.format(listing(sites))
    if sites := [site for site, own in counts.sites.items() if own.one_class]:
        yield (
            f"Only one class is reported at {listing(sites)}. The intercept of such a site has no "
            "finite estimate."
        )
    if counts.unknown and settings.has_target:
        yield (
            "Some labels are too rare to report (--min-count). Those that are not in "
            "task.positive count as negative."
        )


def on_levels(seen: Sequence[Seen], may_count: bool) -> Iterator[str]:
    for own in (own for own in seen if own.column.levels is not None):
        column, name = own.column, own.column.name
        declared = own.shared.entry.levels or []
        if merges := _merges(own):
            yield f"Read as one level of '{name}': {'; '.join(merges)}."
        groups = [alike for alike in Vocabulary(column.known).groups.values() if len(alike) > 1]
        if groups and not declared:
            apart = listing((" / ".join(in_order(alike)) for alike in groups), _MOST_NAMED)
            yield f"Kept apart in '{name}': {apart}. To join them, recode them in [task.columns]."
        absent = [level for level in declared if tidy(level) not in column.known]
        if absent and column.reference and may_count:
            yield (
                f"Too few rows have these levels of '{name}' (--min-count), so they have no term: "
                f"{listing(absent, _MOST_NAMED)}. The reference is {column.reference}."
            )
    counted = [f"'{own.column.name}' ({own.rare:,} rows)" for own in seen if own.rare]
    if counted and may_count:
        yield (
            "These columns have categories too rare to report (--min-count), which count as "
            f'"(other)": {listing(counted, _MOST_NAMED)}. Recode them in [task.columns] to keep '
            "them apart."
        )


def _merges(seen: Seen) -> list[str]:
    column = seen.column
    spellings: dict[str, dict[str, None]] = {level: {} for level in column.known}
    for spelling, level in column.aliases.items():
        spellings[level][spelling] = None
    for record in seen.shared.spellings:
        name = record.name
        if (level := column.aliases.get(name, name)) in spellings:
            own = (f"{name} with stray spaces" if each == name else each for each in record.merged)
            spellings[level] |= dict.fromkeys(each for each in own if each != level)
    return [" = ".join([level, *others]) for level, others in spellings.items() if others]


def on_columns(
    settings: TableSettings, seen: Sequence[Seen], holders: Mapping[Record, list[str]]
) -> Iterator[str]:
    def one_of_each(check: Callable[[Ways], list[Way]]) -> Callable[[Seen], list[str]]:
        return lambda own: sorted(s for way in check(own.shared.ways) for s in holders[way][:1])

    def furthest(own: Seen) -> list[str]:
        odd = own.moments.odd if own.moments else {}
        return [site for site, distance in odd.items() if distance == max(odd.values())]

    def like_dates(own: Seen) -> list[str]:
        if not own.moments:
            return []
        ends = (own.moments.mean + side * own.moments.deviation for side in (-2, 2))
        return list(own.shared.views) if all(round(end) in SERIAL_DATES for end in ends) else []

    def from_one(own: Seen) -> list[str]:
        return sorted(site for way in _from_one(own.shared.ways) for site in holders[way])

    def could_be_na(own: Seen) -> list[str]:
        return [site for site, view in own.shared.views.items() if view.could_be_na]

    may_count = settings.has_target
    # A comparison bounds a site's own counts, which a Table 1 by site has as its columns.
    may_compare = may_count or settings.groupings.get("by") != SITE
    checks: list[tuple[str, Callable[[Seen], Sequence[str]], bool]] = [
        (CONSTANT, lambda own: own.constant, may_count),
        (_MOSTLY_MISSING, lambda own: own.shared.facts.mostly_missing, may_count),
        (_SCALES, furthest, may_compare),
        (_DATES, like_dates, True),
        (_STRANGERS, one_of_each(_strangers), may_compare),
        (_SWAPPED, one_of_each(_swapped), may_compare),
        (_FROM_ONE, from_one, may_compare),
        (_NA, could_be_na, True),
    ]
    for text, check, may_tell in checks:
        found = [
            f"'{own.column.name}' ({listing(sites, 4)})" for own in seen if (sites := check(own))
        ]
        if found and may_tell:
            yield text.format(listing(found, _MOST_NAMED))


def _from_one(ways: Ways) -> list[Way]:
    from_zero = any(way.coding[:1] == (0,) for way in ways)
    return [way for way in ways if from_zero and way.coding[:1] == (1,)]


def _strangers(ways: Ways) -> list[Way]:
    levels = {way: Vocabulary(way.levels).groups.keys() for way in ways if way.levels[1:]}
    if not levels or any(way.long for way in ways):
        return []
    richest = max(levels, key=lambda way: len(levels[way]))
    apart = (way for way, own in levels.items() if own.isdisjoint(levels[richest]))
    return next(([richest, way] for way in apart if not way.scattered), [])


def _swapped(ways: Ways) -> list[Way]:
    """Two lists of levels that differ in just one each, which no site has together."""
    lists = {frozenset(Vocabulary(way.levels).groups): way for way in ways if not way.scattered}
    for one, other in combinations(list(lists)[:_COMPARED], 2):
        odd = one ^ other
        if len(odd) == 2 and len(one) == len(other) > 1 and not any(odd <= own for own in lists):
            return [lists[one], lists[other]]
    return []
