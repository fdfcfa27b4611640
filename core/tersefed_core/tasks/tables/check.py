"""For a site's owner: how a file is read, and what a worker would say about it."""

from dataclasses import dataclass
from typing import Any

from tersefed_core.errors import InputError
from tersefed_core.tasks.agreement import Table
from tersefed_core.tasks.tables.agreeing.describe import percent
from tersefed_core.tasks.tables.agreeing.kinds import settle
from tersefed_core.tasks.tables.agreeing.profile import ColumnProfile
from tersefed_core.tasks.tables.holding import prepare, summarise
from tersefed_core.tasks.tables.reading.header import NamesError
from tersefed_core.tasks.tables.reading.table import RawTable, read_table
from tersefed_core.tasks.tables.spec import TableSpec
from tersefed_core.tasks.task import Site

_LATER = (
    "In each round the worker sends sums over its rows: the loss and its gradient, and for a "
    "small model a few times a Hessian made from sums of at least {min_count} rows. At the end it "
    "sends sums for the metrics, the mean and variance of the scores in groups of at least "
    "{min_count} rows, and for a job with l2 = 0, XᵀX and the Hessian. No row is sent, but this is "
    "not anonymity: such sums can reveal a row that is alone in a category."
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
    """What leaves before round 1. With a job, exactly that."""
    problems: list[InputError]


def inspect(site: Site, spec: TableSpec | None) -> Inspection:
    table, problems = _read(site, spec), []
    notes = [_LATER, _ANY_JOB]
    if spec is not None or table.sparse is not None:
        profile = prepare(table, spec or TableSpec(kind="logistic"), site).profile
        summary = summarise(profile, site).to_document().fields
        rows, columns = profile.rows, [profile.target, *profile.columns]
    else:
        rows, columns = len(table.columns[0].numbers) if table.columns else 0, []
        for cells in table.columns:
            try:
                kind, values = settle(cells, categorical=False, wanted=False)
                columns.append(ColumnProfile.of(cells.name, kind, values, site.floor.min_count))
            except InputError as problem:
                problems.append(problem)
        columns += [ColumnProfile(name=name, kind="excluded") for name in table.excluded]
        summary = {"rows": rows, "columns": [column.dump() for column in columns]}
        if rows < site.floor.min_rows:
            problems.append(
                InputError(f"The file has fewer than {site.floor.min_rows} rows (--min-rows).")
            )
    lines = [[column.name, column.kind, _leaves(column, rows)] for column in columns]
    return Inspection(
        _reading(table, rows),
        Table("What leaves before round 1", ["column", "type", "what else leaves"], lines),
        [
            "With these go the counts of rows and of labels, the floor, and a hash of the file.",
            *(note.format(min_count=site.floor.min_count) for note in notes),
        ],
        summary,
        problems,
    )


def _read(site: Site, spec: TableSpec | None) -> RawTable:
    assert site.data
    try:
        return read_table(site.data, spec or TableSpec(kind="logistic"), site)
    except NamesError as error:
        if spec is not None:
            raise
        numbered = [f"column {number}" for number in range(1, error.width + 1)]
        return read_table(site.data, TableSpec(kind="logistic", header=numbered), site)


def _reading(table: RawTable, rows: int) -> list[str]:
    header = table.header
    width = len(header.names) if table.sparse is None else table.sparse.shape[1] - 1
    lines = [f"Read as {table.form}: {rows:,} rows to use, and {width:,} columns."]
    if header.titles:
        lines.append(f"Rows above the table, taken as a title: {header.titles}.")
    if header.names and header.row is None:
        lines.append("It has no header, so a job must name its columns in task.header.")
    if unnamed := header.names.count(""):
        lines.append(f"Columns with no name, which are never read: {unnamed}.")
    return lines


def _leaves(column: ColumnProfile, rows: int) -> str:
    parts = []
    if moments := column.moments:
        parts.append(f"mean {moments.mean:.6g}, deviation {moments.deviation:.6g}")
    if column.levels:
        parts.append(", ".join(column.levels))
    if column.withheld:
        parts.append("the fact that it holds some values back (--min-count)")
    if column.missing:
        parts.append(f"{column.missing:,} missing ({percent(column.missing / rows)})")
    return "; ".join(parts) or "nothing"
