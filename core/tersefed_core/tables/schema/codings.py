"""Stops a job whose sites write one thing in two ways, and joins the spellings that are one.

The census does not say which site writes a column in which way. Only a stop asks that.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, product

from tersefed_core.errors import InputError, listing
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.read.spellings import (
    YES_OR_NO,
    Vocabulary,
    in_order,
    is_by_habit,
    is_same,
    likeness,
    plainest,
)
from tersefed_core.tables.schema.profile import ColumnProfile
from tersefed_core.tables.schema.records import Record, Spelling, Way
from tersefed_core.tables.schema.words import are_synonyms

BySite = Mapping[str, ColumnProfile]
Spellings = Mapping[Spelling, int]
Ways = Mapping[Way, int]
"""Each with the number of its sites."""
_FEW_WORDS = 3
_COMPARED = 16
"""Only so many of the commonest lists are compared in pairs."""


class ClashError(Exception):
    """Some records do not go together. `explain` takes the sites of each, for the message."""

    def __init__(
        self, records: Iterable[Record], explain: Callable[[list[list[str]]], str]
    ) -> None:
        super().__init__()
        self.records, self.explain = list(records), explain


def unite(name: str, spellings: Spellings) -> dict[str, str]:
    """The level of every spelling."""
    records, votes = defaultdict(list), Counter[str]()
    for own, sites in spellings.items():
        records[own.name].append(own)
        votes[own.name] += sites
    apart = {own.name for own in spellings if own.apart}
    by_habit = {own.name for own in spellings if own.habit}
    exact = {own.name for own in spellings if own.exact}

    def are_one(one: str, other: str, strict: bool) -> bool:
        if is_same(one, other):
            return not {one, other} <= apart
        habit = any(a in by_habit and is_by_habit(a, b) for a, b in ((one, other), (other, one)))
        return habit and not strict and not {one, other} & exact

    level_of: dict[str, str] = {}
    for alike in Vocabulary(records).groups.values():
        levels: list[list[str]] = []
        strict = not apart.isdisjoint(alike)
        for spelling in alike:
            if known := next((own for own in levels if are_one(spelling, own[0], strict)), None):
                known.append(spelling)
            else:
                levels.append([spelling])
        if len(levels) > 1 and not strict:
            raise _two_ways(name, {records[own][0]: [own] for own, *_ in levels}, "levels = [...]")
        for known in levels:
            level = plainest([own for own in known for _ in range(votes[own])])
            level_of |= dict.fromkeys(known, level)
    return level_of


def ordered(
    level_of: Mapping[str, str], spellings: Spellings, declared: Sequence[str]
) -> list[str]:
    """The levels as the codebook or the labelled files have them, or else by name."""
    ranks = dict.fromkeys(in_order(set(level_of.values())), -1)
    for own in spellings:
        # A file that lacks some labels gives the later ones too low a rank.
        ranks[level_of[own.name]] = max(ranks[level_of[own.name]], own.rank)
    stored = sorted((level for level in ranks if ranks[level] >= 0), key=ranks.__getitem__)
    return [level for level in dict.fromkeys([*(declared or stored), *ranks]) if level in ranks]


def require_one_unit(name: str, views: BySite, fractions: Mapping[str, bool]) -> None:
    units = {view.unit: site for site, view in views.items() if view.unit}
    plain = [site for site in fractions if site in views and not views[site].unit]
    # 0.45 goes with 45%, but 0.5 could be 0.5% as well as 50%.
    tiny = any(fractions.get(site) for site, view in views.items() if view.unit == "%")
    if "%" in units and (unclear := [site for site in plain if tiny or not fractions[site]]):
        units["plain numbers"] = unclear[0]
    if len(units) > 1:
        ways = "; ".join(f"{unit} at {site}" for unit, site in units.items())
        remedy = entry_for(name, f'unit = "{next(iter(units))}"')
        raise InputError(
            f"Column '{name}' has different units: {ways}. If the numbers mean the same without "
            f"their signs, write {remedy}. If not, list it in task.ignore."
        )


def require_one_numbering(name: str, views: BySite, ways: Ways, pairs: bool = True) -> None:
    """0 and 1 here, and 1 and 2 there. `pairs` also refuses any two pairs, such as −1 and 1."""

    def clash(one: Sequence[int], other: Sequence[int]) -> bool:
        shifted = (one[0], other[0]) == (0, 1) and other[-1] > one[-1]
        return shifted or (pairs and len(one) == len(other) == 2)

    examples = {way.coding: way for way in ways if len(way.coding) > 1}
    counts = {own: sum(n for way, n in ways.items() if way.coding == own) for own in examples}
    for one, other in combinations(sorted(counts), 2):
        # Small sites miss a value by chance, but then most sites show a wider range.
        usual = 2 * (counts[one] + counts[other]) >= len(views)
        if clash(one, other) and usual:
            numeric = any(view.kind == "number" for view in views.values())
            raise _two_ways(
                name,
                {examples[own]: list(map(str, own)) for own in (one, other)},
                "range = [least, greatest]" if numeric else "levels = [...]",
            )


def require_one_wording(
    name: str, spellings: Spellings, ways: Ways, level_of: Mapping[str, str], fewest: int = 2
) -> None:
    """M and F here, and male and female there. `fewest` levels of its own set a site apart."""
    lists = {way: frozenset(level_of.get(own, own) for own in way.levels) for way in ways}
    examples: dict[frozenset[str], Record] = {own: way for way, own in lists.items() if own}
    counts = Counter({own: sum(ways[w] for w in ways if lists[w] == own) for own in examples})
    whole = {own for way, own in lists.items() if not way.scattered}
    # A long list could hold the levels of both.
    compared = [] if any(way.long for way in ways) else counts.most_common(_COMPARED)
    for (one, _), (other, _) in combinations(compared, 2):
        here, there = one - other, other - one
        apart = min(len(here), len(there)) >= fewest and min(len(one), len(other)) > 1
        strangers = apart and {one, other} <= whole
        synonyms = any(are_synonyms(*pair) for pair in product(here, there))
        # Among the letters of a longer list, F and K are no words for one sex.
        synonyms &= max(len(one), len(other)) <= _FEW_WORDS or max(map(len, here | there)) > 1
        if (strangers or synonyms) and not _meet(here, there, set(lists.values())):
            found = {examples[own]: in_order(own) for own in (one, other)}
            raise _two_ways(name, found, "levels = [...]")
    keys = {likeness(level) for level in level_of.values()}
    if len(keys) > 2 and keys <= YES_OR_NO:
        found = {examples[own]: in_order(own) for own, _ in counts.most_common(4)}
        listed = frozenset[str]().union(*counts)
        found |= {own: [own.name] for own in spellings if level_of[own.name] not in listed}
        raise _two_ways(name, found, "levels = [...]")


def require_same_captions(name: str, ways: Ways) -> None:
    """A label whose code is 1 here and 5 there."""
    seen: dict[str, tuple[Way, str]] = {}
    for way in ways:
        for label, code in way.captions:
            first, known = seen.setdefault(likeness(label), (way, code))
            if known != code:
                raise _two_codes(name, label, [first, way], [known, code])


def _meet(here: frozenset[str], there: frozenset[str], lists: set[frozenset[str]]) -> bool:
    """Whether other sites' levels form a chain from one to the other, so that all are one list."""
    neighbours: dict[str, set[str]] = defaultdict(set)
    common = frozenset.intersection(*filter(None, lists))
    for own in lists:
        for level in own - common:
            neighbours[level] |= own - common
    reached = set(here)
    while more := set().union(*(neighbours[level] for level in reached)) - reached:
        reached |= more
    return bool(reached & there)


def _two_codes(name: str, label: str, ways: list[Way], codes: list[str]) -> ClashError:
    def explain(holders: list[list[str]]) -> str:
        (first, known), (sites, code) = sorted(zip(holders, codes, strict=True))
        recode = f'recode = {{ "{code}" = "{known}", ... }}, {_at(sites)}'
        return (
            f"Column '{name}' is written in different ways: '{label}' is {known} at "
            f"{listing(first)}, and {code} at {listing(sites)}. Write {entry_for(name, recode)}."
        )

    return ClashError(ways, explain)


def _two_ways(name: str, ways: Mapping[Record, list[str]], declaration: str) -> ClashError:
    def explain(holders: list[list[str]]) -> str:
        found = sorted(zip(holders, ways.values(), strict=True))
        listed = "; ".join(f"{listing(values)} at {listing(sites)}" for sites, values in found)
        fewest, values = min(reversed(found), key=lambda way: len(way[0]))
        recode = entry_for(name, f'recode = {{ "{values[0]}" = "..." }}, {_at(fewest)}')
        return (
            f"Column '{name}' is written in different ways: {listed}. If they mean the same, "
            f"write {recode}. If the values differ in truth, give its {declaration} there."
        )

    return ClashError(ways, explain)


def _at(sites: list[str]) -> str:
    return f"sites = {json.dumps(sites, ensure_ascii=False)}"
