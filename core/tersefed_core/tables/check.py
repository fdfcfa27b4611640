"""For a site's owner: how a file is read, and what a worker would say about it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.local_data import read, summarise
from tersefed_core.tables.read.header import NamesError
from tersefed_core.tables.read.levels import Levels, is_missing
from tersefed_core.tables.read.table import RawTable
from tersefed_core.tables.schema.kinds import Typed, settle
from tersefed_core.tables.schema.profile import ColumnProfile
from tersefed_core.tables.schema.records import count_pair, is_pair
from tersefed_core.tables.schema.sample import LocalTable
from tersefed_core.tables.schema.screening import looks_serial
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import Table
from tersefed_core.tasks.task import Site

_NOTES = (
    "The coordinator receives these under the site's name: its columns' names and types, its "
    "counts of rows, its floor, a hash of the file, and flags on columns that look odd. It also "
    "receives the site's own metrics, unless a class has fewer than {min_count} rows. If the "
    "sites write a column in different ways, it learns how this site writes it, but only from "
    "values that at least {min_count} of the site's rows have.",
    "Everything else is masked, so the coordinator sees only its sum over the sites: the figures "
    "above, the counts of missing values, the loss with its gradient and Hessian, which columns "
    "are collinear, and counts for the metrics. A rare value is counted under a keyed hash, and "
    "its name leaves only if all sites together have it in {min_count} rows. If the site is the "
    "only one, or its owner allows a job with no masks (--allow-unmasked), the coordinator sees "
    "this site's own sums.",
    "No row is sent, but this is not anonymity: a sum can reveal a row that is alone in a "
    "category at all sites together. A job can use any column as its target or as a category. To "
    "keep a column from every job, name it with --exclude.",
)


@dataclass(frozen=True)
class Inspection:
    reading: list[str]
    table: Table
    notes: list[str]
    summary: dict[str, Any]
    """What leaves first, by name. With a job, exactly that."""
    problems: list[InputError]


def inspect(site: Site, settings: TableSettings | None) -> Inspection:
    table, problems, least = _read(site, settings), [], site.floor.min_count
    used: Array | slice = slice(None)
    if settings is not None or table.sparse is not None:
        local = LocalTable(table, settings or TableSettings(kind="logistic"), site)
        typed, used = [local.target, *local.columns], local.with_target
        rows, summary = len(used), summarise(local.profile(), site).to_document().fields
    else:
        rows, typed = len(table.columns[0].cells) if table.columns else 0, []
        for column in table.columns:
            try:
                typed.append(settle(column))
            except InputError as problem:
                problems.append(problem)
        typed += [Typed(name, "excluded") for name in table.excluded]
        summary = {"rows": rows, "columns": [ColumnProfile.of(own).dump() for own in typed]}
        if rows < site.floor.min_rows:
            problems.append(
                InputError(f"The file has fewer than {site.floor.min_rows} rows (--min-rows).")
            )
    lines = [[own.name, own.kind, _leaves(own, used, least)] for own in typed]
    return Inspection(
        _reading(table, rows),
        Table(
            "What would leave about each column",
            ["column", "type", "in sums over the sites"],
            lines,
        ),
        [note.format(min_count=least) for note in _NOTES],
        summary,
        problems,
    )


def _read(site: Site, settings: TableSettings | None) -> RawTable:
    try:
        return read(settings or TableSettings(kind="logistic"), site)
    except NamesError as error:
        if settings is not None:
            raise
        numbered = [f"column {number}" for number in range(1, error.width + 1)]
        return read(TableSettings(kind="logistic", header=numbered), site)


def _reading(table: RawTable, rows: int) -> list[str]:
    header = table.header
    width = len(header.names) if table.sparse is None else table.sparse.shape[1] - 1
    lines = [f"Read as {table.form}: {rows:,} rows to use, and {width:,} columns."]
    if header.titles:
        lines.append(f"Rows above the table, taken as a title: {header.titles}.")
    if header.captions:
        lines.append(f"Extra header rows, which are skipped: {header.captions}.")
    if table.merged:
        lines.append(f"Cells that take the value of a merged cell above: {table.merged:,}.")
    if header.names and header.row is None:
        lines.append("It has no header, so a job must name its columns in task.header.")
    if unnamed := header.names.count(""):
        lines.append(f"Columns with no name, which are never read: {unnamed}.")
    return lines


def _leaves(column: Typed, used: Array | slice, least: int) -> str:
    if column.values is None or column.kind == "text":
        return "nothing" if column.values is None else "its counts of the other sites' levels"
    values, pooled = column.values[used], f"only if all sites together have {least} rows"
    missing, parts = is_missing(values), []
    if isinstance(values, Levels):
        counts = dict(zip(values.names, values.counts(), strict=True))
        if common := [name for name in counts if counts[name] >= least]:
            parts.append(", ".join(" = ".join([n, *values.merged.get(n, ())]) for n in common))
        if rare := sum(0 < count < least for count in counts.values()):
            parts.append(f"{rare:,} rare {'value' if rare == 1 else 'values'}, {pooled} of it")
    elif looks_serial(column.serial, len(values)):
        parts.append("that it looks like a serial number; its sums only if a job uses it")
    elif is_pair(values) and 0 < min(count_pair(values)) < least:
        parts.append(f"its sums, {pooled} of each of its two values")
    elif np.count_nonzero(~missing) < least:
        parts.append(f"its sums, {pooled} with a value")
    else:
        parts.append("its sums, for the pooled mean and deviation")
    return "; ".join(parts + [f"{missing.sum():,} missing"] * bool(missing.any()))
