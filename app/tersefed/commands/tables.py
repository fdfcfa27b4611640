"""The commands that read one table: `predict`, `check` and `codebook`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tersefed.commands.options import Encoding, Exclude, MinCount, MinRows, Sets, Sheet
from tersefed_core.errors import DataWarning, InputError, printable
from tersefed_core.floor import Floor

if TYPE_CHECKING:
    from tersefed_core.job import Job
    from tersefed_core.tables.spec import TableSpec

File = Annotated[
    Path,
    Argument(metavar="FILE", help="The table to read, such as a CSV file.", show_default=False),
]


def predict(
    result: Annotated[
        Path,
        Argument(
            metavar="RESULT_DIR", help="The result folder that holds the model.", show_default=False
        ),
    ],
    file: File,
    site: Annotated[
        str | None,
        Option(metavar="NAME", help="Use this site's intercept and its codes for categories."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Copy this column, such as an identifier, to the output. Repeat for more.",
        ),
    ] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Apply a fitted model to a table, and print each row's prediction as CSV.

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
    as_json: Annotated[
        bool, Option("--json", help="Print the exact summary that a worker would send, as JSON.")
    ] = False,
    min_rows: MinRows = Floor.min_rows,
    min_count: MinCount = Floor.min_count,
    encoding: Encoding = None,
    sheet: Sheet = None,
    exclude: Exclude = None,
    site: Annotated[
        str | None, Option(metavar="NAME", help="The site's name. Default: the file's name.")
    ] = None,
) -> None:
    """Show how a table is read, and what a worker would send about it.

    This command itself sends nothing.

    Example: tersefed check patients.csv --exclude postcode
    """
    import json

    from tersefed.display import make_console, say, table
    from tersefed.sites import name_files
    from tersefed_core.tables.check import inspect
    from tersefed_core.tables.inspect_private import inspect_private
    from tersefed_core.tasks.task import Site

    loaded, spec = _table_job(job, sets)
    [name], floor = name_files(file), Floor(min_rows, min_count)
    hidden = tuple(exclude or ())
    owner = Site(
        site or name,
        file,
        seed=loaded.seed,
        floor=floor,
        encoding=encoding,
        exclude=hidden,
        sheet=sheet,
    )
    if loaded.privacy.epsilon:
        found = inspect_private(owner, spec, loaded.privacy)
    else:
        found = inspect(owner, spec if job or sets else None)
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


def codebook(
    file: Annotated[
        Path,
        Argument(
            metavar="SAMPLE",
            help="A made-up or public table with the same columns as the real data.",
            show_default=False,
        ),
    ],
    job: Annotated[
        Path | None, Option("--job", metavar="JOB", help="Read the file as this job would.")
    ] = None,
    sets: Sets = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Draft the columns' ranges and categories for a differentially private job.

    The draft is printed as TOML, and shows values from SAMPLE. Use a file that holds no secrets.

    Example: tersefed codebook dummy.csv --job job.toml >> job.toml
    """
    from tersefed.display import make_console, say
    from tersefed.sites import name_files
    from tersefed_core.tables.draft import WARNING, draft
    from tersefed_core.tasks.task import Site

    [name] = name_files(file)
    text = draft(Site(name, file, encoding=encoding, sheet=sheet), _table_job(job, sets)[1])
    sys.stdout.buffer.write(text.encode())  # TOML is UTF-8, whatever the terminal is
    say(make_console(), WARNING, "yellow")


def _table_job(job: Path | None, sets: list[str] | None) -> "tuple[Job, TableSpec]":
    from tersefed_core.job import Job
    from tersefed_core.tables.spec import TableSpec

    loaded = Job.load(job or {"task": {"kind": "logistic"}}, sets or ())
    if not isinstance(loaded.task, TableSpec):
        raise InputError(
            "This command reads tables, but the job is of another kind. Give a job on "
            "tables, such as a logistic or a linear one."
        )
    return loaded, loaded.task
