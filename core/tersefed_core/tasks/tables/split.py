"""Deals one file into site files, to try a federation on data that is in one place."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.csv_text import csv_lines
from tersefed_core.errors import InputError
from tersefed_core.seeds import derive_seed
from tersefed_core.tasks.tables.holding import prepare
from tersefed_core.tasks.tables.reading.cells import Levels, Values
from tersefed_core.tasks.tables.reading.files import open_grid
from tersefed_core.tasks.tables.reading.libsvm import is_libsvm, lines_of
from tersefed_core.tasks.tables.reading.spelling import fold, in_order
from tersefed_core.tasks.tables.reading.table import hints_of, locate, read_table
from tersefed_core.tasks.tables.spec import TableSpec
from tersefed_core.tasks.task import Site, numbered_names

MAX_SITES = 100_000
_BANDS = 10
"""A numeric target is skewed by its deciles."""


def split_file(
    path: Path,
    spec: TableSpec,
    folder: Path,
    *,
    sites: int | None,
    skew: float | None,
    column: str | None,
    seed: int,
    owner: Site,
) -> dict[str, Path]:
    """Writes the parts into `folder`, and returns them by site, in name order.

    They are `sites` even ones; or with `skew`, ones that share each label by a Dirichlet draw of
    that concentration; or one for each value of `column`, which is then no feature.
    """
    if column is not None:
        names, homes = _by_column(path, spec, column, owner)
    else:
        if sites is None or not 1 <= sites <= MAX_SITES:
            raise InputError(f"A split needs a number of sites, from 1 to {MAX_SITES:,}.")
        if skew is not None and not 0 < skew < np.inf:
            raise InputError("The skew must be above 0. Try 0.5; smaller is more skewed.")
        names = numbered_names(sites)
        homes = _deal(path, spec, owner, sites, skew, seed)
    if is_libsvm(path, owner.encoding):
        suffix, lines, head = "svm", lines_of(path, owner.encoding), []
    else:
        suffix, lines = "csv", _lines(path, spec, column, owner)
        head = [next(lines)]
    # A column's values are not fit to be file names.
    files = [folder / f"part-{number}.{suffix}" for number in range(1, len(names) + 1)]
    folder.mkdir(parents=True, exist_ok=True)
    _write(head, lines, homes, files, owner.encoding)
    return dict(sorted(zip(names, files, strict=True)))


def _by_column(path: Path, spec: TableSpec, column: str, owner: Site) -> tuple[list[str], Array]:
    if is_libsvm(path, owner.encoding):
        raise InputError("A LIBSVM file has no column to split by. Give a number of sites.")
    if any(name.isdecimal() for name in owner.exclude):
        raise InputError("A split by a column moves the others, so exclude columns by name.")
    if fold(column) in map(fold, [spec.target or "", *(spec.features or [])]):
        raise InputError(f"'{column}' names the sites, so it cannot be the target or a feature.")
    with open_grid(path, owner.encoding, hints_of(spec, column)) as grid:
        [cells] = grid.read(locate(grid.header, [column])).values()
    levels = cells.as_levels()
    if len(absent := np.flatnonzero(levels.codes < 0)):
        raise InputError(f"Data row {absent[0] + 1:,} has no '{column}', so no site. Fill it in.")
    if not spec.skip_small_sites and (small := levels.counts() < owner.floor.min_rows).any():
        raise InputError(
            f"{small.sum():,} of the {len(small):,} values of '{column}' have fewer rows than the "
            f"floor of {owner.floor.min_rows}. Split by another column, or set "
            "task.skip_small_sites = true."
        )
    names = in_order(levels.names)
    return names, levels.translate(names, -1, -1)


def _deal(
    path: Path, spec: TableSpec, owner: Site, sites: int, skew: float | None, seed: int
) -> Array:
    """Each row's site."""
    whole = spec.model_copy(update={"holdout": 0.0, "holdout_sites": []})
    data = prepare(read_table(path, whole, owner), whole, owner)
    usable, floor = data.train, owner.floor.min_rows
    least = int(np.ceil((floor + 1) / (1 - spec.holdout))) if spec.holdout else floor
    if len(usable) < sites * least:
        raise InputError(
            f"{len(usable):,} rows are too few for {sites:,} sites of at least {least} rows each. "
            "Ask for fewer sites."
        )
    random = np.random.default_rng(derive_seed(seed, "split"))
    total = len(data.target.codes if isinstance(data.target, Levels) else data.target)
    homes, order = np.arange(total) % sites, random.permutation(usable)
    homes[order] = np.arange(len(order)) % sites
    if skew is not None:
        labels = _labels(data.target[order])
        for label in np.unique(labels):
            rows, shares = order[labels == label], random.dirichlet(np.full(sites, skew))
            homes[rows] = np.repeat(np.arange(sites), random.multinomial(len(rows), shares))
        _top_up(homes, order, sites, least)
    return homes


def _labels(target: Values) -> Array:
    if isinstance(target, Levels):
        return target.codes
    return np.searchsorted(np.quantile(target, np.arange(1, _BANDS) / _BANDS), target)


def _top_up(homes: Array, order: Array, sites: int, least: int) -> None:
    """Moves rows from the sites that can spare them to those that have fewer than `least`."""
    counts = np.bincount(homes[order], minlength=sites)
    by_site = np.argsort(homes[order], kind="stable")
    ranks = np.empty(len(order), int)
    ranks[by_site] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    needs = np.repeat(np.arange(sites), np.maximum(least - counts, 0))
    homes[order[ranks >= least][: len(needs)]] = needs


def _lines(path: Path, spec: TableSpec, column: str | None, owner: Site) -> Iterator[str]:
    """The header, and then the rows."""
    with open_grid(path, owner.encoding, hints_of(spec, *filter(None, [column]))) as grid:
        gone = locate(grid.header, [column]) if column is not None and spec.uses(column) else []
        kept = [place for place in range(grid.width) if place not in gone]
        yield from csv_lines([grid.header.names[place]] for place in kept)
        for chunk in grid.chunks():
            yield from csv_lines(chunk[place] for place in kept)


def _write(
    head: list[str], lines: Iterator[str], homes: Array, files: list[Path], encoding: str | None
) -> None:
    """Opens one file at a time, as there may be more sites than a process may open files."""
    waiting = defaultdict(list, {home: list(head) for home in range(len(files))})
    for file in files:
        file.unlink(missing_ok=True)

    def flush() -> None:
        for home in list(waiting):
            if own := waiting.pop(home):
                with files[home].open("a", encoding=encoding or "utf-8", newline="") as file:
                    print("\n".join(own), file=file)

    held, most = 0, max(1 << 20, 1024 * len(files))
    for home, line in zip(homes.tolist(), lines, strict=True):
        waiting[home].append(line)
        if (held := held + len(line)) > most:
            flush()
            held = 0
    flush()
