"""Stops a job whose sites write one thing in two ways, and joins the spellings that are one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product

from tersefed_core.errors import InputError, listing
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.read.spellings import (
    YES_OR_NO,
    Vocabulary,
    in_order,
    is_same,
    likeness,
    plainest,
)
from tersefed_core.tables.schema.profile import ColumnProfile
from tersefed_core.tables.schema.words import are_synonyms

BySite = Mapping[str, ColumnProfile]
_SHORT_LIST = 12
"""Longer lists of levels, such as each hospital's doctors, differ between sites by nature."""
_FEW_WORDS = 3
_COMPARED = 16
"""Only so many of the commonest lists are compared in pairs."""


def unite(name: str, views: BySite) -> dict[str, str]:
    """The level of every spelling that a site reports."""
    lists = {tuple(view.levels): site for site, view in views.items()}
    homes = {level: Vocabulary(own) for own in lists for level in own}
    votes = Counter(level for view in views.values() for level in view.levels)
    exact = {likeness(level) for view in views.values() for level in view.apart}
    level_of: dict[str, str] = {}
    for key, spellings in Vocabulary(homes).groups.items():
        levels: list[list[str]] = []
        for spelling in spellings:
            for known in levels:
                same = homes[spelling].counterpart(spelling, homes[known[0]]) == known[0]
                together = known[0] in homes[spelling].names
                if not together and (is_same(spelling, known[0]) if key in exact else same):
                    known.append(spelling)
                    break
            else:
                levels.append([spelling])
        if len(levels) > 1 and key not in exact:
            ways = {next(s for own, s in lists.items() if w in own): [w] for w, *_ in levels}
            raise _two_ways(name, ways, "levels = [...]")
        for known in levels:
            level = plainest([own for own in known for _ in range(votes[own])])
            level_of |= dict.fromkeys(known, level)
    return level_of


def ordered(level_of: Mapping[str, str], views: BySite, declared: Sequence[str]) -> list[str]:
    """The levels of `views`: as the codebook or the fullest file has them, or else by name."""
    held = {level_of[level] for view in views.values() for level in view.levels}
    given = max((v.levels for v in views.values() if v.stored is not None), key=len, default=[])
    order = dict.fromkeys([*(declared or map(level_of.get, given)), *in_order(held)])
    return [level for level in order if level in held and level is not None]


def require_one_unit(name: str, views: BySite) -> None:
    units = {view.unit: site for site, view in views.items() if view.unit}
    plain = [s for s, v in views.items() if v.kind == "number" and not (v.unit or v.withheld)]
    # 0.45 goes with 45%, but 0.5 could be 0.5% as well as 50%.
    tiny = any(view.fractions for view in views.values() if view.unit == "%")
    if "%" in units and (unclear := [site for site in plain if tiny or not views[site].fractions]):
        units["plain numbers"] = unclear[0]
    if len(units) > 1:
        ways = "; ".join(f"{unit} at {site}" for unit, site in units.items())
        remedy = entry_for(name, f'unit = "{next(iter(units))}"')
        raise InputError(
            f"Column '{name}' has different units: {ways}. If the numbers mean the same without "
            f"their signs, write {remedy}. If not, list it in task.ignore."
        )


def require_one_numbering(name: str, views: BySite, pairs: bool = True) -> None:
    """0 and 1 here, and 1 and 2 there. `pairs` also refuses any two pairs, such as −1 and 1."""

    def clash(one: Sequence[int], other: Sequence[int]) -> bool:
        shifted = (one[0], other[0]) == (0, 1) and other[-1] > one[-1]
        return shifted or (pairs and len(one) == len(other) == 2)

    codings = {site: tuple(view.coding) for site, view in views.items()}
    counts = Counter(own for own in codings.values() if len(own) > 1)
    for one, other in combinations(sorted(counts), 2):
        # Small sites miss a value by chance, but then most sites show a wider range.
        usual = 2 * (counts[one] + counts[other]) >= len(views)
        if clash(one, other) and usual:
            ways = {_first(codings, own.__eq__): list(map(str, own)) for own in (one, other)}
            numeric = any(view.kind == "number" for view in views.values())
            raise _two_ways(
                name, ways, "range = [least, greatest]" if numeric else "levels = [...]"
            )


def require_one_wording(
    name: str, views: BySite, level_of: Mapping[str, str], fewest: int = 2
) -> None:
    """M and F here, and male and female there. `fewest` levels of its own set a site apart."""
    lists = {site: frozenset(map(level_of.__getitem__, v.levels)) for site, v in views.items()}
    counts = Counter(own for own in lists.values() if 0 < len(own) <= _SHORT_LIST)
    whole = {lists[site] for site, view in views.items() if not view.scattered}
    for (one, _), (other, _) in combinations(counts.most_common(_COMPARED), 2):
        here, there = one - other, other - one
        apart = min(len(here), len(there)) >= fewest and min(len(one), len(other)) > 1
        strangers = apart and {one, other} <= whole
        synonyms = any(are_synonyms(*pair) for pair in product(here, there))
        # Among the letters of a longer list, F and K are no words for one sex.
        synonyms &= max(len(one), len(other)) <= _FEW_WORDS or max(map(len, here | there)) > 1
        if (strangers or synonyms) and not _meet(here, there, set(lists.values())):
            ways = {_first(lists, own.__eq__): in_order(own) for own in (one, other)}
            raise _two_ways(name, ways, "levels = [...]")
    keys = {likeness(level) for level in level_of.values()}
    if len(keys) > 2 and keys <= YES_OR_NO:
        ways = {_first(lists, own.__eq__): in_order(own) for own, _ in counts.most_common(4)}
        raise _two_ways(name, ways, "levels = [...]")


def require_same_captions(name: str, views: BySite) -> None:
    """A label whose code is 1 here and 5 there."""
    seen: dict[str, tuple[str, str]] = {}
    for site, view in views.items():
        for label, code in view.captions.items():
            first, known = seen.setdefault(likeness(label), (site, code))
            if known != code:
                recode = f'recode = {{ "{code}" = "{known}", ... }}, sites = ["{site}"]'
                raise InputError(
                    f"Column '{name}' is written in different ways: '{label}' is {known} at "
                    f"{first}, and {code} at {site}. Write {entry_for(name, recode)}."
                )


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


def _first(by_site: Mapping[str, object], test: Callable[[object], bool]) -> str:
    return next(site for site, own in by_site.items() if test(own))


def _two_ways(name: str, ways: Mapping[str, list[str]], declaration: str) -> InputError:
    listed = "; ".join(f"{listing(values)} at {site}" for site, values in ways.items())
    *_, last = ways
    recode = entry_for(name, f'recode = {{ "{ways[last][0]}" = "..." }}, sites = ["{last}"]')
    return InputError(
        f"Column '{name}' is written in different ways: {listed}. If they mean the same, write "
        f"{recode}. If the values differ in truth, give its {declaration} there."
    )
