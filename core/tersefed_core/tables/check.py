"""For a site's owner: how a file is read, and what a worker would say about it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.local_data import read, settled, summarise
from tersefed_core.tables.read.header import NamesError
from tersefed_core.tables.read.table import RawTable
from tersefed_core.tables.schema.columns import looks_serial
from tersefed_core.tables.schema.describe import percent
from tersefed_core.tables.schema.kinds import Typed, settle
from tersefed_core.tables.schema.profile import ColumnProfile
from tersefed_core.tables.schema.sample import Selection
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import Table
from tersefed_core.tasks.task import Site

_LATER = (
    "In each round the worker sends sums over its rows: the loss and its gradient, and for a "
    "small model a few times a Hessian made from sums of at least {min_count} rows. At the end it "
    "sends sums for the metrics, the mean and variance of the scores in groups of at least "
    "{min_count} rows, which of its columns make up others, and for a job with l2 = 0 the exact "
    "Hessian. No row is sent, but this is not anonymity: such sums can reveal a row that is alone "
    "in a category."
)
_ANY_JOB = (
    "A job can make any column its target or a category. Then the values that at least "
    "{min_count} rows share leave too. --exclude keeps a column from every job."
)


@dataclass(frozen=True)
class Inspection:
    reading: list[str]
    table: Table
    notes: list[str]
    summary: dict[str, Any]
    """What leaves first. With a job, exactly that."""
    problems: list[InputError]


def inspect(site: Site, settings: TableSettings | None) -> Inspection:
    table, problems, least = _read(site, settings), [], site.floor.min_count
    described: Array | slice = slice(None)
    if settings is not None or table.sparse is not None:
        local = settled(table, settings or TableSettings(kind="logistic"), site)
        sample, typed = local.select(Selection()), [local.target, *local.columns]
        profile, described = local.profile(sample), sample.described
        summary = summarise(profile, site).to_document().fields
        rows, views = profile.rows, [profile.target, *profile.columns]
    else:
        rows, typed = len(table.columns[0].cells) if table.columns else 0, []
        for column in table.columns:
            try:
                typed.append(settle(column))
            except InputError as problem:
                problems.append(problem)
        typed += [Typed(name, "excluded") for name in table.excluded]
        views = [ColumnProfile.of(column, described, None, least) for column in typed]
        summary = {"rows": rows, "columns": [view.dump() for view in views]}
        if rows < site.floor.min_rows:
            problems.append(
                InputError(f"The file has fewer than {site.floor.min_rows} rows (--min-rows).")
            )
    lines = [
        [view.name, view.kind, _leaves(view, column, described, rows)]
        for view, column in zip(views, typed, strict=True)
    ]
    return Inspection(
        _reading(table, rows),
        Table("What leaves before round 1", ["column", "type", "what else leaves"], lines),
        [
            "With these go the counts of rows and of labels, the floor, and a hash of the file.",
            *(note.format(min_count=least) for note in (_LATER, _ANY_JOB)),
        ],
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


def _leaves(view: ColumnProfile, column: Typed, described: Array | slice, rows: int) -> str:
    parts = []
    if looks_serial([(view, rows)]):
        parts.append("that it looks like a serial number; its mean only if a job uses it")
    elif isinstance(column.values, np.ndarray) and not view.withheld and view.missing < rows:
        numbers = column.values[described]
        parts.append(f"mean {np.nanmean(numbers):.6g}, deviation {np.nanstd(numbers):.6g}")
    if view.levels:
        parts.append(", ".join(" = ".join([own, *view.merged.get(own, ())]) for own in view.levels))
    elif view.coding:
        parts.append(f"its codes {', '.join(map(str, view.coding))}")
    if view.withheld:
        parts.append("the fact that it holds some values back (--min-count)")
    if view.missing:
        parts.append(f"{view.missing:,} missing ({percent(view.missing / rows)})")
    return "; ".join(parts) or "nothing"
