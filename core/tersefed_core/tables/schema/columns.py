"""From the sites' profiles to the model's columns, but for their moments."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tables.codebook import Entry
from tersefed_core.tables.read.libsvm import is_stray
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.read.spellings import Vocabulary, plainest
from tersefed_core.tables.schema.codings import (
    BySite,
    ordered,
    require_one_numbering,
    require_one_unit,
    require_one_wording,
    require_same_captions,
    unite,
)
from tersefed_core.tables.schema.identifiers import Hint
from tersefed_core.tables.schema.profile import ColumnProfile, Profile
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold, tidy

Profiles = Mapping[str, Profile]
_MOST_LEVELS = 1000
_SERIAL, _ENOUGH_ROWS = 8, 30
"""Evidence and rows that make numbers serial ones. A short run may be an experiment's design."""
_FREE_TEXT = "it holds free text or codes with very many values (task.categorical can ask for it)"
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

    def at(self, sites: Sequence[str]) -> BySite:
        return {site: self.views[site] for site in sites if site in self.views}

    @property
    def is_number(self) -> bool:
        return any(view.kind == "number" for view in self.views.values())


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
    names = Names(plainest([view.name for view in own.values()]) for own in by_key.values())
    unused = (name for profile in profiles.values() for name in profile.unused)
    target = next(iter(profiles.values())).target.name
    everything = Names([*names.names, *dict.fromkeys(unused), target])
    _check_names(settings, everything)
    categorical = {place for name in settings.categorical for place in everything.find(name)}
    wishes = {n: wish for name, wish in settings.reference.items() for n in everything.find(name)}
    return [
        Shared(name, n, views, settings.entry(name, everything), n in categorical, wishes.get(n))
        for n, (name, views) in enumerate(zip(names.names, by_key.values(), strict=True))
    ]


def choose(settings: TableSettings, profiles: Profiles, trainers: Sequence[str]) -> dict[str, str]:
    """Why each column that is no feature is left out."""
    columns, left_out = gather(settings, profiles), {}
    for column in columns:
        if not (reason := _unusable(column, profiles)):
            _require_everywhere(column, profiles, columns)
            reason = _too_few_or_many(column, trainers)
        if reason and settings.features is not None:
            raise InputError(f"task.features lists '{column.name}', but {reason}. Take it out.")
        if reason:
            left_out[column.name] = reason
    if len(left_out) == len(columns):
        reasons = "".join(f" '{name}': {reason}." for name, reason in list(left_out.items())[:3])
        raise InputError(f"The tables have no column to predict from.{reasons}")
    return left_out


def merge(settings: TableSettings, column: Shared, trainers: Sequence[str]) -> Column:
    name, views, trained = column.name, column.views, column.at(trainers)
    gaps = any(view.missing or view.kind == "empty" for view in trained.values())
    require_same_captions(name, views)
    if not (column.entry.levels or column.entry.range):
        require_one_numbering(name, views)
    if column.is_number:
        _require_only_numbers(column)
        flag = settings.missing_rule == "indicator" and gaps
        percent = any(view.unit == "%" for view in views.values())
        return Column(name=name, position=column.position, flag=flag, percent=percent)
    levels, aliases = merge_levels(column, trainers)
    if not levels:
        raise InputError(
            f"Among the rows that are used, no site has enough of any value of '{name}' "
            "(--min-count). List it in task.ignore."
        )
    if not column.entry.levels:
        require_one_wording(name, views, {level: level for level in _reported(views)} | aliases)
    merged = with_levels(column, levels, aliases)
    wish = column.reference
    reference = levels[0] if wish is None else find_level(wish, merged)
    return merged.model_copy(
        update={
            "position": column.position,
            "levels": [level for level in levels if settings.l2 != 0 or level != reference],
            "reference": reference,
            "other": any(view.withheld or view.kind == "text" for view in trained.values()),
            "flag": gaps,
        }
    )


def merge_levels(column: Shared, trainers: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The training sites' levels in order, and the level of each other spelling at any site."""
    declared = [tidy(level) for level in column.entry.levels or ()]
    level_of = {level: level for level in _reported(column.views)}
    if not declared:
        level_of = unite(column.name, column.views)
    aliases = {spelling: level for spelling, level in level_of.items() if spelling != level}
    return ordered(level_of, column.at(trainers), declared), aliases


def with_levels(column: Shared, levels: list[str], aliases: Mapping[str, str]) -> Column:
    labels = defaultdict(set)
    for view in column.views.values():
        for label, code in (view.stored or {}).items():
            labels[code].add(aliases.get(label, label))
    sure = {code: min(own) for code, own in labels.items() if len(own) == 1 and own <= {*levels}}
    return Column(
        name=column.name,
        levels=levels,
        aliases={spelling: level for spelling, level in aliases.items() if level in levels},
        codes={code: level for code, level in sure.items() if code not in {*levels, *aliases}},
    )


def find_level(wish: str, column: Column) -> str:
    """The level that a job names, by one of its spellings or by its code."""
    places, wish = column.places(), tidy(wish)
    own = Vocabulary([wish])
    found = own.counterpart(wish, Vocabulary(places))
    if (found := found or own.counterpart(wish, Vocabulary(column.known))) is None:
        hint = suggest(wish, column.known)
        raise InputError(f"No site reports '{wish}' as a value of '{column.name}'. {hint}")
    return column.known[places[found]]


def merge_indices(
    settings: TableSettings, profiles: Profiles, trainers: Sequence[str]
) -> tuple[int, int] | None:
    """For LIBSVM files: the first index, and one past the last."""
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
        rows = [sum(profiles[site].rows for site in sites) for sites in (zero, one)]
        missed = sum(sparse[site].zeros for site in zero) * rows[1] / rows[0]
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


def looks_serial(views: Sequence[tuple[ColumnProfile, int]]) -> bool:
    """Whether a column's whole numbers are too even to be measured. Each view has its rows."""
    unique = sum(rows for view, rows in views if view.serial)
    everywhere = unique >= max(_ENOUGH_ROWS, 0.9 * sum(rows for _, rows in views))
    return everywhere and sum(view.serial for view, _ in views) >= _SERIAL


def _reported(views: BySite) -> list[str]:
    return [level for view in views.values() for level in view.levels]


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
    text, categories = (sum(profiles[s].rows for s in sites[k]) for k in ("text", "category"))
    if text > categories and not sites["number"]:
        return _FREE_TEXT
    return _serial(column, profiles)


def _serial(column: Shared, profiles: Profiles) -> str:
    views = {site: view for site, view in column.views.items() if view.kind == "number"}
    if not looks_serial([(view, profiles[site].rows) for site, view in views.items()]):
        return ""
    # Far out in the tail of χ² with one degree of freedom for each site.
    bound = len(views) + 6 * len(views) ** 0.5 + 4
    if Hint(column.name).counts or sum(view.association for view in views.values()) > bound:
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


def _require_everywhere(column: Shared, profiles: Profiles, columns: list[Shared]) -> None:
    if absent := [site for site in profiles if site not in column.views]:
        spare = (c for c in columns if absent[0] in c.views and len(c.views) < len(profiles))
        hint = suggest(column.name, [other.views[absent[0]].name for other in spare])
        entry = entry_for(column.name, f'name = "...", sites = ["{absent[0]}"]')
        raise InputError(
            f"Column '{column.name}' is missing at {listing(absent)}. "
            f"{hint + ' ' if hint.endswith('?') else ''}"
            f"If it has another name there, write {entry}. If not, list it in task.ignore."
        )


def _too_few_or_many(column: Shared, trainers: Sequence[str]) -> str:
    trained = column.at(trainers)
    if column.is_number:
        enough = any(view.kind == "number" and not view.withheld for view in trained.values())
    else:
        enough = bool(levels := {fold(level) for level in _reported(trained)})
        if len(levels) > _MOST_LEVELS and not (column.categorical or column.entry.levels):
            return _FREE_TEXT
    return "" if enough else "no site has enough of any of its values (--min-count)"


def _require_only_numbers(column: Shared) -> None:
    name, views = column.name, column.views
    if wordy := [site for site, view in views.items() if view.kind in ("text", "category")]:
        numeric = [site for site, view in views.items() if view.kind == "number"]
        what = "codes" if all(map(str.isdecimal, views[wordy[0]].levels or [""])) else "text"
        raise InputError(
            f"Column '{name}' holds numbers at {listing(numeric)} but {what} at "
            f"{listing(wordy)}. Recode one kind in [task.columns], give its range there if it is a "
            "quantity, or list it in task.categorical or task.ignore."
        )
    if column.reference is not None:
        raise InputError(f"task.reference names '{name}'. List it in task.categorical too.")
    require_one_unit(name, views)
