"""Deals one file into site files, to try a federation on data that is in one place."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.csv_text import csv_lines
from tersefed_core.errors import InputError
from tersefed_core.seeds import derive_seed
from tersefed_core.tables.local_data import read
from tersefed_core.tables.notation.functions import columns_in
from tersefed_core.tables.read.choice import locate
from tersefed_core.tables.read.formats import open_source
from tersefed_core.tables.read.frames import SNAPSHOT, save_columns
from tersefed_core.tables.read.grid import Grid
from tersefed_core.tables.read.levels import Levels, Values, as_levels
from tersefed_core.tables.read.libsvm import is_libsvm, lines_of
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.read.table import hints_of
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold
from tersefed_core.tasks.task import Site, numbered_names

MAX_SITES = 100_000
_BANDS = 10
"""A numeric target is skewed by its deciles."""


def split_file(
    path: Path,
    settings: TableSettings,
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
        names, homes = _by_column(path, settings, column, owner)
    else:
        if sites is None or not 1 <= sites <= MAX_SITES:
            raise InputError(f"A split needs a number of sites, from 1 to {MAX_SITES:,}.")
        if skew is not None and not 0 < skew < np.inf:
            raise InputError("The skew must be above 0. Try 0.5; smaller is more skewed.")
        names = numbered_names(sites)
        homes = _deal(path, settings, owner, sites, skew, seed)
    folder.mkdir(parents=True, exist_ok=True)
    # A column's values are not fit to be file names.
    stems = [folder / f"part-{number}" for number in range(1, len(names) + 1)]
    if is_libsvm(path, owner.encoding):
        files = [stem.with_suffix(".svm") for stem in stems]
        _write([], lines_of(path, owner.encoding), homes, files, owner.encoding)
    else:
        with open_source(path, owner, hints_of(settings, *filter(None, [column]))) as source:
            kept = _kept(source, settings, column)
            files = _write_parts(source, kept, homes, stems, owner.encoding)
    return dict(sorted(zip(names, files, strict=True)))


def _by_column(
    path: Path, settings: TableSettings, column: str, owner: Site
) -> tuple[list[str], Array]:
    if is_libsvm(path, owner.encoding):
        raise InputError("A LIBSVM file has no column to split by. Give a number of sites.")
    if any(name.isdecimal() for name in owner.exclude):
        raise InputError(
            "A split by a column removes it from the sites' files, which changes the other "
            "columns' numbers. Exclude columns by name."
        )
    if fold(column) in map(fold, [settings.outcome or "", *(settings.features or [])]):
        raise InputError(f"'{column}' names the sites, so it cannot be the target or a feature.")
    with open_source(path, owner, hints_of(settings, column)) as source:
        places = locate(names := Names(source.header.names), [column])
        [cells] = source.read(places, literal=places).values()
    levels = as_levels(cells, settings.entry_of(column, names).levels)
    if len(absent := np.flatnonzero(levels.codes < 0)):
        raise InputError(
            f"Data row {absent[0] + 1:,} has no '{column}', so no site. Fill it in. If NA is a "
            "site's name, list the column in task.ignore, and its levels in [task.columns]."
        )
    if not settings.skip_small_sites and (small := levels.counts() < owner.floor.min_rows).any():
        raise InputError(
            f"{small.sum():,} of the {len(small):,} values of '{column}' have fewer rows than the "
            f"floor of {owner.floor.min_rows}. Split by another column, or set "
            "task.skip_small_sites = true."
        )
    return levels.names, levels.codes


def _deal(
    path: Path, settings: TableSettings, owner: Site, sites: int, skew: float | None, seed: int
) -> Array:
    """Each row's site."""
    whole = settings.model_copy(update={"holdout": 0.0, "holdout_sites": []})
    table = LocalTable(read(whole, replace(owner, data=path)), whole, owner)
    features = [own.name for own in table.columns if own.kind in ("number", "category")]
    selection = Selection(complete=features if settings.missing_rule == "drop" else [])
    usable, floor = table.select(selection).train, owner.floor.min_rows
    least = int(np.ceil((floor + 1) / (1 - settings.holdout))) if settings.holdout else floor
    if len(usable) < sites * least:
        raise InputError(
            f"{len(usable):,} rows are too few for {sites:,} sites of at least {least} rows each. "
            "Ask for fewer sites."
        )
    random = np.random.default_rng(derive_seed(seed, "split"))
    homes, order = np.arange(len(table)) % sites, random.permutation(usable)
    homes[order] = np.arange(len(order)) % sites
    if skew is not None:
        labels = _labels(table.outcomes[order])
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


def _kept(source: Source, settings: TableSettings, column: str | None) -> list[int]:
    """The column that names the sites stays only where the job ignores it or gives it a part."""
    names = Names(source.header.names)
    named = [*settings.ignore, *settings.roles.values()]
    if formula := settings.model:
        filters = filter(None, [settings.condition] * (not formula.has_dot))
        named += columns_in(*formula.variables.values(), *filters)
    gone = set(names.find(column or "")).difference(*map(names.find, named))
    return [place for place in range(len(names.names)) if place not in gone]


def _write_parts(
    source: Source, kept: list[int], homes: Array, stems: list[Path], encoding: str | None
) -> list[Path]:
    """Text stays text. Typed columns keep their types and labels in snapshots."""
    if isinstance(source, Grid):
        files = [stem.with_suffix(".csv") for stem in stems]
        head = list(csv_lines([source.header.names[place]] for place in kept))
        lines = (csv_lines(chunk[place] for place in kept) for chunk in source.chunks())
        _write(head, chain.from_iterable(lines), homes, files, encoding)
        return files
    files = [stem.with_suffix(SNAPSHOT) for stem in stems]
    columns, ends = source.read(kept).values(), np.cumsum(np.bincount(homes))[:-1]
    for file, rows in zip(files, np.split(np.argsort(homes, kind="stable"), ends), strict=True):
        save_columns([cells[rows].compact() for cells in columns], file)
    return files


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
