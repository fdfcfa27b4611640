"""A site's file, read as one job and its owner allow."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tersefed_core.errors import InputError
from tersefed_core.tables.codebook import Entry, entry_at
from tersefed_core.tables.notation.functions import columns_in
from tersefed_core.tables.notation.syntax import Call, Node
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.choice import Choice, choose, locate
from tersefed_core.tables.read.formats import open_source
from tersefed_core.tables.read.header import Header, Hints
from tersefed_core.tables.read.libsvm import for_training, from_one, is_libsvm, read_libsvm
from tersefed_core.tables.read.quantities import Notation, marks_proved, without_unit
from tersefed_core.tables.read.recode import recode
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.settings import TARGET_ROLE, TableSettings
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
    inputs: list[RawColumn] = field(default_factory=list)
    computed: dict[str, Node] = field(default_factory=dict)
    derived: list[Call] = field(default_factory=list)
    """All three as in a `Choice`."""


def hints_of(settings: TableSettings, *names: str) -> Hints:
    others = [entry.name for entries in settings.columns.values() for entry in entries]
    own = [settings.outcome, *(settings.features or []), *settings.roles.values()]
    variables = settings.model.variables.values() if settings.model else ()
    own += columns_in(*filter(None, [*variables, *settings.expressions, settings.condition]))
    expected = dict.fromkeys(filter(None, [*own, *others, *names]))
    return Hints([*expected], settings.header, settings.sheet, settings.decimal)


def read_table(path: Path, settings: TableSettings, owner: Site, labelled: bool) -> RawTable:
    """`labelled` says whether the target holds labels."""
    if is_libsvm(path, owner.encoding):
        return _read_sparse(path, settings, owner)
    with open_source(path, owner, hints_of(settings)) as source:
        excluded = excluded_places(source.header, owner.exclude)
        names = study_names(source.header, settings, owner.name)
        chosen = choose(names, settings)
        _require_allowed(chosen, names, excluded)
        allowed = [place for place in chosen.features if place not in excluded]
        literal = [n for role, n in chosen.roles.items() if role == TARGET_ROLE and labelled]
        groups = [place for role, place in chosen.roles.items() if role in settings.groupings]
        places = list(dict.fromkeys([*allowed, *chosen.roles.values(), *chosen.inputs]))
        columns = read_columns(source, names, places, settings, owner.name, literal, groups)
    roles = {role: columns[place] for role, place in chosen.roles.items()}
    return RawTable(
        source.form,
        roles.pop(TARGET_ROLE, None),
        replace(source.header, names=names.names),
        [columns[place] for place in allowed],
        [names.names[place] for place in chosen.features if place in excluded],
        source.merged,
        roles=roles,
        rows=max((len(own.cells) for own in columns.values()), default=0),
        inputs=[columns[place] for place in chosen.inputs],
        computed=chosen.computed,
        derived=chosen.derived,
    )


def read_named(owner: Site, settings: TableSettings, wanted: Sequence[str]) -> list[RawColumn]:
    """For the site's own use, so its --exclude does not apply."""
    assert owner.data
    with open_source(owner.data, owner, hints_of(settings, *wanted)) as source:
        names = study_names(source.header, settings, owner.name)
        return [*read_columns(source, names, locate(names, wanted), settings, owner.name).values()]


def _require_allowed(chosen: Choice, names: Names, excluded: set[int]) -> None:
    for role, place in [*chosen.roles.items(), *((None, place) for place in chosen.inputs)]:
        if place in excluded:
            remedy = f"Change task.{role}" if role else "Take it out of the job's expressions"
            remedy = "Choose another target" if role == TARGET_ROLE else remedy
            raise InputError(f"The site's owner excludes '{names.names[place]}'. {remedy}.")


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
    needs = {"kind": not settings.has_target, "formula": settings.formula, "where": settings.where}
    for key in [*settings.roles, *(key for key, is_set in needs.items() if is_set)]:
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
