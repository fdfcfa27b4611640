"""The commands that read one table: `predict` and `check`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tersefed.commands.options import Encoding, Exclude, MinCount, MinRows, Sets, Sheet
from tersefed_core.errors import DataWarning, InputError, printable
from tersefed_core.floor import Floor

File = Annotated[Path, Argument(metavar="FILE", help="The table.", show_default=False)]


def predict(
    result: Annotated[Path, Argument(metavar="RESULT_DIR", help="A result.", show_default=False)],
    file: File,
    site: Annotated[
        str | None, Option(metavar="NAME", help="Whose intercept and codes apply.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this column too; repeat for more.")
    ] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Apply a model to a table, and print one CSV row for each of its rows.

    Example: tersefed predict result new.csv --keep patient_id > predictions.csv
    """
    import io
    import warnings

    from tersefed.result import Result
    from tersefed_core.csv_text import write_columns

    loaded = Result.load(result)
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as notes:
        columns = loaded.predict(file, site=site, keep=keep or (), encoding=encoding, sheet=sheet)
    for note in notes:
        print(printable(str(note.message)), file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write_columns(sys.stdout, columns)


def check(
    file: File,
    job: Annotated[
        Path | None, Option("--job", metavar="JOB", help="Read the file as this job would.")
    ] = None,
    sets: Sets = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary as it is sent.")] = False,
    min_rows: MinRows = Floor.min_rows,
    min_count: MinCount = Floor.min_count,
    encoding: Encoding = None,
    sheet: Sheet = None,
    exclude: Exclude = None,
    site: Annotated[
        str | None, Option(metavar="NAME", help="The site's name, if not the file's.")
    ] = None,
) -> None:
    """Show how a file is read, and what a worker would send about it. Nothing is sent.

    Example: tersefed check patients.csv --exclude postcode
    """
    import json

    from tersefed.display import make_console, say, table
    from tersefed.sites import name_files
    from tersefed_core.job import Job
    from tersefed_core.tables.check import inspect
    from tersefed_core.tables.spec import TableSpec
    from tersefed_core.tasks.task import Site

    spec, seed = None, 0
    if job or sets:
        loaded = Job.load(job or {"task": {"kind": "logistic"}}, sets or ())
        if not isinstance(loaded.task, TableSpec):
            raise InputError("`check` reads tables. Give a logistic or a linear job.")
        spec, seed = loaded.task, loaded.seed
    [name], floor = name_files(file), Floor(min_rows, min_count)
    hidden = tuple(exclude or ())
    owner = Site(
        site or name, file, seed=seed, floor=floor, encoding=encoding, exclude=hidden, sheet=sheet
    )
    found = inspect(owner, spec)
    if as_json:
        print(json.dumps(found.summary, indent=2))
    else:
        console, shown = make_console(stderr=False), found.table
        for line in found.reading:
            say(console, line)
        console.print("", table(shown.columns, shown.rows, shown.title, len(shown.rows)), "")
        for line in found.notes:
            say(console, line)
    for problem in found.problems:
        say(make_console(), f"error: {problem} {problem.detail}".strip(), "red")
    if found.problems:
        raise Exit(2)
