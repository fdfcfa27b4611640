"""A site's file, read as one job and its owner allow."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tasks.tables.reading.cells import Cells
from tersefed_core.tasks.tables.reading.files import open_grid
from tersefed_core.tasks.tables.reading.header import Header, Hints
from tersefed_core.tasks.tables.reading.libsvm import for_training, is_libsvm, read_libsvm
from tersefed_core.tasks.tables.reading.spelling import fold
from tersefed_core.tasks.tables.spec import TableSpec
from tersefed_core.tasks.task import Site

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class RawTable:
    form: str
    target: Cells | None
    header: Header = field(default_factory=lambda: Header([], 0, None))
    columns: list[Cells] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    sparse: "csr_array | None" = None


def hints_of(spec: TableSpec, *names: str) -> Hints:
    expected = [*filter(None, [spec.target]), *(spec.features or []), *names]
    return Hints(expected, spec.header, spec.sheet, spec.decimal)


def read_table(path: Path, spec: TableSpec, owner: Site) -> RawTable:
    if is_libsvm(path, owner.encoding):
        return _read_sparse(path, spec, owner)
    with open_grid(path, owner.encoding, hints_of(spec)) as grid:
        names = grid.header.names
        excluded = _excluded(grid.header, owner.exclude)
        target = None if spec.target is None else locate(grid.header, [spec.target])[0]
        if target in excluded:
            raise InputError(f"The site's owner excludes '{spec.target}'. Choose another target.")
        wanted = [name for name in names if name and spec.uses(name)]
        used = locate(grid.header, spec.features or wanted)
        used = [place for place in used if spec.uses(names[place])]
        allowed = [place for place in used if place not in excluded]
        cells = grid.read(allowed if target is None else [*allowed, target])
    cells = {n: each.without(spec.missing_codes(each.name)) for n, each in cells.items()}
    return RawTable(
        grid.form,
        None if target is None else cells[target],
        grid.header,
        [cells[place] for place in allowed],
        [names[place] for place in used if place in excluded],
    )


def locate(header: Header, wanted: list[str]) -> list[int]:
    """Where each wanted column is."""
    keys = [fold(name) for name in header.names]
    places, counts = {key: place for place, key in enumerate(keys) if key}, Counter(keys)
    if absent := [name for name in wanted if fold(name) not in places]:
        known = list(filter(None, header.names))
        hint = suggest(absent[0], known)
        # What stands in place of a header might be a row of data, so no list of it leaves.
        raise InputError(
            f"The file has no column {listing(map(repr, absent))}. "
            + (hint if hint.endswith("?") else "Check its header, and the names given."),
            f"The file's columns are: {listing(known, most=40)}.",
        )
    if twice := [name for name in wanted if counts[fold(name)] > 1]:
        raise InputError(f"The file has two columns named '{twice[0]}'. Rename one.")
    return list(dict.fromkeys(places[fold(name)] for name in wanted))


def _excluded(header: Header, exclude: tuple[str, ...]) -> set[int]:
    """A slip must not let a column out, so whatever is not found stops the job."""
    places = set()
    for name in exclude:
        named = {n for n, own in enumerate(header.names) if fold(own) == fold(name) and header.row}
        if not named and name.isdecimal() and 1 <= int(name) <= len(header.names):
            named = {int(name) - 1}
        if not named:
            raise InputError(
                "The site's --exclude names a column that the file's header lacks. Correct it; "
                "where a file has no header, give the column's number, from 1.",
                f"--exclude {name} matches no column.",
            )
        places |= named
    return places


def _read_sparse(path: Path, spec: TableSpec, owner: Site) -> RawTable:
    if spec.features or spec.ignore or spec.categorical or spec.reference or spec.missing:
        raise InputError(
            "A LIBSVM file has no named columns. Remove features, ignore, categorical, reference "
            "and missing from the job."
        )
    if not all(index.isdecimal() for index in owner.exclude):
        raise InputError("For a LIBSVM file, the site's --exclude must give features' indices.")
    labels, matrix = read_libsvm(path, owner.encoding)
    return RawTable("LIBSVM", labels, sparse=for_training(matrix, list(map(int, owner.exclude))))
