"""From the sites' profiles and the pooled counts to the model's columns, but for their moments."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tables.codebook import Entry
from tersefed_core.tables.read.libsvm import is_stray
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.read.spellings import Vocabulary, plainest
from tersefed_core.tables.schema.codings import (
    BySite,
    Spellings,
    Ways,
    ordered,
    require_one_numbering,
    require_one_unit,
    require_one_wording,
    require_same_captions,
    unite,
)
from tersefed_core.tables.schema.counts import Tally
from tersefed_core.tables.schema.identifiers import Hint
from tersefed_core.tables.schema.profile import ColumnProfile, Profile
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.schema.survey import Facts
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold, tidy

Profiles = Mapping[str, Profile]
_MOST_LEVELS = 1000
_SERIAL, _ENOUGH_ROWS = 8, 30
"""Evidence and rows that make numbers serial ones. A short run may be an experiment's design."""
_FREE_TEXT = "it holds free text or codes with very many values (task.categorical can ask for it)"
_TOO_FEW = "all sites together have too few of any of its values (--min-count)"
_ONE_SIDED = "all sites together have too few rows with one of its two values (--min-count)"
_IF_NOT = "(if not, give its range in [task.columns], or list it in task.categorical)"


@dataclass(frozen=True)
class Shared:
    """One column as all sites and the job see it."""

    name: str
    position: int
    views: BySite
    entry: Entry
    categorical: bool
    reference: str | None
    facts: Facts = field(default_factory=Facts)
    """From the survey."""
    spellings: Spellings = field(default_factory=dict)
    ways: Ways = field(default_factory=dict)
    """Both from the census."""

    @property
    def is_number(self) -> bool:
        return any(view.kind == "number" for view in self.views.values())


def name_of(settings: TableSettings, views: Mapping[str, ColumnProfile]) -> str:
    """Of the sites' spellings of a column's name, a formula's own comes first."""
    spellings, written = [view.name for view in views.values()], settings.written
    return plainest([own for own in spellings if own in written] or spellings)


def gather(settings: TableSettings, profiles: Profiles) -> list[Shared]:
    """In the order of the first site that has each."""
    twins = set[str]()
    for profile in profiles.values():
        counts = Counter(fold(view.name) for view in profile.columns)
        twins.update(key for key, count in counts.items() if count > 1)
    by_key: dict[str, dict[str, ColumnProfile]] = defaultdict(dict)
    for site, profile in profiles.items():
        for view in profile.columns:
            by_key[view.name if fold(view.name) in twins else fold(view.name)][site] = view
    names = Names(name_of(settings, own) for own in by_key.values())
    unused = (name for profile in profiles.values() for name in profile.unused)
    target = next(iter(profiles.values())).target.name
    everything = Names([*names.names, *dict.fromkeys(unused), target])
    _check_names(settings, everything)
    categorical = {place for name in settings.categorical for place in everything.find(name)}
    wishes = {n: wish for name, wish in settings.reference.items() for n in everything.find(name)}
    return [
        Shared(name, n, views, settings.entry_of(name, everything), n in categorical, wishes.get(n))
        for n, (name, views) in enumerate(zip(names.names, by_key.values(), strict=True))
    ]


def screen(columns: list[Shared], profiles: Profiles) -> dict[str, str]:
    """Why columns are left out, as far as their types show that."""
    left_out = {}
    for column in columns:
        if reason := _unusable(column, profiles):
            left_out[column.name] = reason
        elif not may_be_serial(column, profiles):
            require_one_kind(column, profiles, columns)
    return left_out


def choose(columns: list[Shared], profiles: Profiles, floor: int) -> dict[str, str]:
    """Why more are left out, after the survey and the census."""
    left_out = {}
    for column in columns:
        if not (reason := _serial(column, profiles)):
            require_one_kind(column, profiles, columns)
            reason = too_few_or_many(column, floor)
        if reason:
            left_out[column.name] = reason
    return left_out


def without(
    settings: TableSettings, columns: list[Shared], left_out: Mapping[str, str]
) -> list[Shared]:
    """Stops if the job lists one that is left out, or if none remains."""
    for name, reason in left_out.items() if settings.features is not None else ():
        raise InputError(f"task.features lists '{name}', but {reason}. Take it out.")
    kept = [column for column in columns if column.name not in left_out]
    if not kept and not settings.is_analysis:
        reasons = "".join(f" '{name}': {reason}." for name, reason in list(left_out.items())[:3])
        raise InputError(f"The tables have no column to predict from.{reasons}")
    return kept


def merge(column: Shared) -> Column:
    """With every level of the census."""
    name, declared = column.name, column.entry.levels or column.entry.range
    require_same_captions(name, column.ways)
    if not declared:
        require_one_numbering(name, column.views, column.ways)
    if column.is_number:
        if column.reference is not None:
            raise InputError(f"task.reference names '{name}'. List it in task.categorical too.")
        require_one_unit(name, column.views, dict(column.facts.fractions))
        return Column(name=name)
    levels, level_of = merge_levels(column)
    if not declared:
        require_one_wording(name, column.spellings, column.ways, level_of)
    return with_levels(column, levels, level_of)


def too_thin(column: Column, tally: Tally, floors: Sequence[int]) -> str:
    """Why its training rows do not bear a column out. A level's name has met a floor already."""
    if column.levels is not None:
        return "" if max(tally.levels) >= max(min(floors), 1) else _TOO_FEW
    if 0 < min(tally.levels, default=0) < max(floors):
        return _ONE_SIDED
    return "" if tally.values >= max(*floors, 1) else _TOO_FEW


def finish(
    settings: TableSettings, shared: Shared, column: Column, tally: Tally, floor: int
) -> Column:
    """With the levels that enough training rows have."""
    told: dict[str, object] = {"position": shared.position}
    if column.levels is None:
        told["flag"] = settings.missing_rule == "indicator" and tally.missing > 0
        told["percent"] = any(view.unit == "%" for view in shared.views.values())
        return column.model_copy(update=told)
    kept = {
        own: n for own, n in zip(column.levels, tally.levels, strict=True) if n >= max(floor, 1)
    }
    column = with_levels(shared, list(kept), column.aliases)
    wish = shared.reference
    reference = column.known[0] if wish is None else find_level(wish, column)
    told |= {
        "levels": [level for level in kept if settings.weighs_references or level != reference],
        "reference": reference,
        "other": sum(kept.values()) < tally.values,
        "flag": tally.missing > 0,
    }
    return column.model_copy(update=told)


def merge_levels(column: Shared) -> tuple[list[str], dict[str, str]]:
    """The levels in order, and the level of each spelling."""
    declared = [tidy(level) for level in column.entry.levels or ()]
    level_of = {own.name: own.name for own in column.spellings}
    if not declared:
        level_of = unite(column.name, column.spellings)
    return ordered(level_of, column.spellings, declared), level_of


def with_levels(column: Shared, levels: list[str], level_of: Mapping[str, str]) -> Column:
    labels, kept = defaultdict(set), set(levels)
    for own in column.spellings:
        if own.rank >= 0:
            labels[own.code].add(level_of.get(own.name, own.name))
    sure = {code: min(own) for code, own in labels.items() if len(own) == 1 and own <= kept}
    taken = kept | level_of.keys()
    return Column(
        name=column.name,
        levels=levels,
        aliases={own: level for own, level in level_of.items() if level in kept and level != own},
        codes={code: level for code, level in sure.items() if code not in taken},
    )


def look_up(wish: str, column: Column) -> str | None:
    """The level that a job names, by one of its spellings or by its code."""
    places, wish = column.places(), tidy(wish)
    own = Vocabulary([wish])
    found = own.counterpart(wish, Vocabulary(places))
    found = found or own.counterpart(wish, Vocabulary(column.known))
    return None if found is None else column.known[places[found]]


def find_level(wish: str, column: Column) -> str:
    if (found := look_up(wish, column)) is None:
        raise no_such_level(tidy(wish), column.name, column.known)
    return found


def no_such_level(wish: str, name: str, known: Sequence[str]) -> InputError:
    return InputError(f"No site reports '{wish}' as a value of '{name}'. {suggest(wish, known)}")


def merge_indices(
    settings: TableSettings, profiles: Profiles, trainers: Sequence[str], zeros: int = 0
) -> tuple[int, int] | None:
    """For LIBSVM files: the first index, and one past the last. So many `zeros` have index 0."""
    sparse = {site: own.indices for site, own in profiles.items() if own.indices}
    if not sparse:
        return None
    if named := [site for site in profiles if site not in sparse]:
        raise InputError(
            f"The data is LIBSVM at {listing(sparse)}, but has named columns at "
            f"{listing(named)}. Use one form everywhere."
        )
    zero, one = ([site for site in sparse if sparse[site].first == first] for first in (0, 1))
    if zero and one:
        tops = [max(sparse[site].stop for site in sites) for sites in (zero, one)]
        rows = [sum(profiles[site].usable for site in sites) for sites in (zero, one)]
        missed = zeros * rows[1] / rows[0]
        if settings.zero_based or tops[1] == tops[0] + 1 or missed > _SERIAL:
            raise InputError(
                f"The LIBSVM indices start at 0 at {listing(zero)}, and seem to start at 1 at "
                f"{listing(one)}. If so, set task.zero_based = {json.dumps(zero)}. If all sites "
                "count from 0, set task.zero_based = true."
            )
    *others, widest = sorted(trainers, key=lambda site: sparse[site].stop)
    stop = sparse[widest].stop
    if others and is_stray(stop, sparse[others[-1]].stop):
        raise InputError(
            f"The indices at {widest} reach {stop - 1:,}, and those elsewhere only "
            f"{sparse[others[-1]].stop - 1:,}. Number the features alike everywhere."
        )
    return min(sparse[site].first for site in trainers), stop


def looks_serial(evidence: float, rows: int) -> bool:
    """Whether a column's whole numbers are too even to be measured."""
    return evidence >= _SERIAL and rows >= _ENOUGH_ROWS


def may_be_serial(column: Shared, profiles: Profiles) -> bool:
    """Whether the sites that flag it so have nearly all of its rows."""
    numeric = sum(profiles[s].usable for s, view in column.views.items() if view.kind == "number")
    return _serial_rows(column, profiles) >= max(0.9 * numeric, _ENOUGH_ROWS)


def too_few_or_many(column: Shared, floor: int) -> str:
    if column.is_number:
        if column.facts.in_doubt and len(column.spellings) < 2:
            return _ONE_SIDED
        return "" if column.facts.values >= floor else _TOO_FEW
    levels = {fold(own.name) for own in column.spellings}
    if len(levels) > _MOST_LEVELS and not (column.categorical or column.entry.levels):
        return _FREE_TEXT
    return "" if levels else _TOO_FEW


def _check_names(settings: TableSettings, known: Names) -> None:
    for key, names in settings.named_columns().items():
        for name in names:
            if not known.find(name):
                hint = suggest(name, known.names)
                raise InputError(
                    f"task.{key} names '{name}', but no site has such a column. {hint}"
                )


def _unusable(column: Shared, profiles: Profiles) -> str:
    sites = defaultdict(list)
    for site, view in column.views.items():
        sites[view.kind].append(site)
    if sites["excluded"]:
        return f"the owner of {listing(sites['excluded'])} excludes it"
    if len(sites["empty"]) == len(column.views):
        return "it is empty"
    if sites["identifier"]:
        return (
            "it is an identifier: its values tell rows or people apart at "
            f"{listing(sites['identifier'])} {_IF_NOT}"
        )
    if sites["date"]:
        return f"it holds dates or times at {listing(sites['date'])} {_IF_NOT}"
    text, categories = (sum(profiles[s].usable for s in sites[k]) for k in ("text", "category"))
    return _FREE_TEXT if text > categories and not sites["number"] else ""


def _serial_rows(column: Shared, profiles: Profiles) -> int:
    return sum(profiles[site].usable for site, view in column.views.items() if view.serial)


def _serial(column: Shared, profiles: Profiles) -> str:
    if not looks_serial(column.facts.serial, _serial_rows(column, profiles)):
        return ""
    sites = sum(view.kind == "number" for view in column.views.values())
    # Far out in the tail of χ² with one degree of freedom for each site.
    bound = sites + 6 * sites**0.5 + 4
    if Hint(column.name).counts or column.facts.association > bound:
        quantity = entry_for(column.name, "range = [least, greatest]")
        raise InputError(
            f"Column '{column.name}' has a different whole number in every row, as identifiers "
            "do, and yet it may bear on the target. If it is an identifier, list it in "
            f"task.ignore. If it is a quantity, such as a day's number, write {quantity}."
        )
    return (
        "it is an identifier: it has a different whole number in every row, which measured values "
        "would not (if it is a quantity, give its range in [task.columns])"
    )


def require_one_kind(column: Shared, profiles: Profiles, columns: list[Shared]) -> None:
    if absent := [site for site in profiles if site not in column.views]:
        spare = (c for c in columns if absent[0] in c.views and len(c.views) < len(profiles))
        hint = suggest(column.name, [other.views[absent[0]].name for other in spare])
        entry = entry_for(column.name, f'name = "...", sites = ["{absent[0]}"]')
        raise InputError(
            f"Column '{column.name}' is missing at {listing(absent)}. "
            f"{hint + ' ' if hint.endswith('?') else ''}"
            f"If it has another name there, write {entry}. If not, list it in task.ignore."
        )
    name, views = column.name, column.views
    wordy = [site for site, view in views.items() if view.kind in ("text", "category")]
    if wordy and column.is_number:
        numeric = [site for site, view in views.items() if view.kind == "number"]
        what = "codes" if views[wordy[0]].digits else "text"
        raise InputError(
            f"Column '{name}' holds numbers at {listing(numeric)} but {what} at "
            f"{listing(wordy)}. Recode one kind in [task.columns], give its range there if it is a "
            "quantity, or list it in task.categorical or task.ignore."
        )
