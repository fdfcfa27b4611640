"""From the sites' profiles and the pooled counts to the model's columns, but for their moments."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tersefed_core.errors import InputError, suggest
from tersefed_core.tables.codebook import Entry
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
from tersefed_core.tables.schema.profile import ColumnProfile, Profile
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.schema.survey import Facts
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold, tidy

Profiles = Mapping[str, Profile]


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


def merge(column: Shared) -> Column:
    """With every level of the census."""
    name, declared = column.name, column.entry.levels or column.entry.range
    require_same_captions(name, column.ways)
    if not declared:
        require_one_numbering(name, column.views, column.ways)
    if column.is_number:
        if column.reference is not None:
            raise InputError(
                f"task.reference names '{name}'. That column is read as numbers, which have no "
                "reference level. List it in task.categorical too."
            )
        require_one_unit(name, column.views, dict(column.facts.fractions))
        return Column(name=name)
    levels, level_of = merge_levels(column)
    if not declared:
        require_one_wording(name, column.spellings, column.ways, level_of)
    return with_levels(column, levels, level_of)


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


def _check_names(settings: TableSettings, known: Names) -> None:
    for key, names in settings.named_columns().items():
        for name in names:
            if not known.find(name):
                hint = suggest(name, known.names)
                raise InputError(
                    f"task.{key} names '{name}', but no site has such a column. {hint}"
                )
