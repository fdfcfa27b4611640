"""A site's file, read as one job and its owner allow."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tables.codebook import Entry, entry_at
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.formats import open_source
from tersefed_core.tables.read.header import Header, Hints
from tersefed_core.tables.read.libsvm import for_training, from_one, is_libsvm, read_libsvm
from tersefed_core.tables.read.quantities import Notation, entry_for, marks_proved, without_unit
from tersefed_core.tables.read.recode import recode
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names
from tersefed_core.tasks.task import Site

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class RawColumn:
    """A column after the job's recodes and missing codes, with what the job says that it is."""

    cells: Cells
    entry: Entry = field(default_factory=Entry)
    notation: Notation = field(default_factory=Notation)
    categorical: bool = False


@dataclass(frozen=True)
class RawTable:
    form: str
    target: RawColumn | None
    header: Header = field(default_factory=lambda: Header([], None))
    columns: list[RawColumn] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    merged: int = 0
    sparse: "csr_array | None" = None
    roles: dict[str, RawColumn] = field(default_factory=dict)
    rows: int = 0


def hints_of(settings: TableSettings, *names: str) -> Hints:
    others = [entry.name for entries in settings.columns.values() for entry in entries]
    own = [settings.outcome, *(settings.features or []), *settings.roles.values()]
    expected = filter(None, [*own, *others, *names])
    return Hints(list(expected), settings.header, settings.sheet, settings.decimal)


def read_table(path: Path, settings: TableSettings, owner: Site, labelled: bool) -> RawTable:
    """`labelled` says whether the target holds labels."""
    if is_libsvm(path, owner.encoding):
        return _read_sparse(path, settings, owner)
    with open_source(path, owner, hints_of(settings)) as source:
        excluded = excluded_places(source.header, owner.exclude)
        names = study_names(source.header, settings, owner.name)
        target = locate(names, [settings.outcome] if settings.outcome else [])
        if excluded.intersection(target):
            raise InputError(
                f"The site's owner excludes '{settings.outcome}'. Choose another target."
            )
        roles = {role: locate(names, [name])[0] for role, name in settings.roles.items()}
        for role, place in roles.items():
            if place in excluded:
                raise InputError(
                    f"The site's owner excludes '{names.names[place]}'. Change task.{role}."
                )
        used = _features(names, settings, target, roles.values())
        allowed = [place for place in used if place not in excluded]
        literal = target if labelled else []
        groups = [place for role, place in roles.items() if role in settings.groupings]
        places = list(dict.fromkeys([*allowed, *target, *roles.values()]))
        columns = read_columns(source, names, places, settings, owner.name, literal, groups)
    return RawTable(
        source.form,
        columns[target[0]] if target else None,
        replace(source.header, names=names.names),
        [columns[place] for place in allowed],
        [names.names[place] for place in used if place in excluded],
        source.merged,
        roles={role: columns[place] for role, place in roles.items()},
        rows=max((len(own.cells) for own in columns.values()), default=0),
    )


def study_names(header: Header, settings: TableSettings, site: str | None) -> Names:
    """The file's names, with the codebook's in place of the site's own, or of any site's."""
    own, names, renamed = Names(header.names), list(header.names), set()
    for name, entries in settings.columns.items():
        places = own.find(entry_at(site, entries).name or "")
        if site is None and not own.find(name):
            places = [place for entry in entries for place in own.find(entry.name or "")][:1]
        if places:
            renamed.update(places)
            # The file's column of that name, if it has one too, is something else.
            for place in set(own.find(name)) - renamed:
                names[place] = ""
            for place in places:
                names[place] = name
    return Names(names)


def locate(names: Names, wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is."""
    found = {name: names.find(name) for name in wanted}
    if absent := [name for name in wanted if not found[name]]:
        known = list(filter(None, names.names))
        hint, other = suggest(absent[0], known), entry_for(absent[0], 'name = "..."')
        # What stands in place of a header might be a row of data, so no list of it leaves.
        raise InputError(
            f"The file has no column {listing(map(repr, absent))}. "
            + (hint if hint.endswith("?") else "Check its header, and the names given.")
            + f" If it has another name there, write {other}.",
            f"The file's columns are: {listing(known, most=40)}.",
        )
    if twice := [name for name in wanted if len(found[name]) > 1]:
        raise InputError(
            f"The file has two columns named '{twice[0]}'. Spell the name as the file does if "
            "they differ in letter case, and otherwise rename one or list it in task.ignore."
        )
    return list(dict.fromkeys(found[name][0] for name in wanted))


def read_columns(
    source: Source,
    names: Names,
    places: Sequence[int],
    settings: TableSettings,
    site: str | None,
    literal: Collection[int] = (),
    groups: Collection[int] = (),
) -> dict[int, RawColumn]:
    """The `literal` columns are categories whatever the job says. `groups` keep their spelling."""
    entries = {place: settings.entry_of(names.names[place], names, site) for place in places}
    categories = {*literal, *(place for name in settings.categorical for place in names.find(name))}
    categories.update(place for place in places if entries[place].levels)
    cells = source.read(places, {*categories, *groups})
    cells |= {n: without_unit(cells[n], entry.unit) for n, entry in entries.items() if entry.unit}
    proved = [marks_proved(cells[place]) for place in places if place not in {*categories, *groups}]
    notation = Notation(frozenset().union(*proved) or source.marks, settings.decimal, source.point)
    columns = {}
    for place, entry in entries.items():
        own, name = replace(cells.pop(place), name=names.names[place]), names.names[place]
        codes = set(settings.missing_codes(name, names)).difference(entry.levels or ())
        for changes in filter(None, [entry.recode, dict.fromkeys(sorted(codes), "")]):
            own = recode(own, changes, notation.mark_of(own), place in categories)
        columns[place] = RawColumn(own, entry, notation, place in categories)
    return columns


def _features(
    names: Names, settings: TableSettings, target: list[int], roles: Collection[int]
) -> list[int]:
    if not settings.has_features:
        return []
    ignored = {place for name in settings.ignore for place in names.find(name)}
    listed = locate(names, settings.features or [])
    if ignored.union(listed).intersection(target):
        raise InputError(f"'{settings.outcome}' is the target. Take it out of features and ignore.")
    used = listed or [
        place for place, name in enumerate(names.names) if name and place not in roles
    ]
    return locate(names, [names.names[n] for n in used if n not in ignored and n not in target])


def excluded_places(header: Header, exclude: tuple[str, ...]) -> set[int]:
    """A slip must not let a column out, so whatever is not found stops the job."""
    places, names = set[int](), Names(header.names if header.row else ())
    for name in exclude:
        named = names.alike(name)
        if not named and name.isdecimal() and 1 <= int(name) <= len(header.names):
            named = [int(name) - 1]
        if not named:
            raise InputError(
                "The site's --exclude names a column that the file's header lacks. Correct it; "
                "where a file has no header, give the column's number, from 1.",
                f"--exclude {name} matches no column.",
            )
        places.update(named)
    return places


def _read_sparse(path: Path, settings: TableSettings, owner: Site) -> RawTable:
    named = settings.named_columns()
    named["columns"] = [name for name in named["columns"] if name != "label"]
    if settings.features or settings.missing or any(named.values()):
        raise InputError(
            "A LIBSVM file has no named columns. Remove features, ignore, categorical, reference "
            "and missing from the job, and all but `label` from [task.columns]."
        )
    for key in [*settings.roles, *["kind"] * (not settings.has_target)]:
        raise InputError(f"A LIBSVM file has no named columns, which task.{key} needs.")
    if not all(index.isdecimal() for index in owner.exclude):
        raise InputError("For a LIBSVM file, the site's --exclude must give features' indices.")
    labels, matrix = read_libsvm(path, owner.encoding, owner.max_memory)
    matrix = for_training(matrix, list(map(int, owner.exclude)))
    if settings.counts_from_zero(owner.name):
        matrix = from_one(matrix)
    entry = entry_at(owner.name, settings.columns.get("label", ()))
    target = RawColumn(recode(labels, entry.recode, ".", literal=False), entry)
    return RawTable("LIBSVM", target, sparse=matrix, rows=len(labels))
