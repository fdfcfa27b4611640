"""`compare`: several methods, codecs and steps on one job."""

from typing import Annotated

from typer import Exit, Option

from tersefed.commands.local_job import LocalJob, takes_local_job


@takes_local_job
def compare(
    given: LocalJob,
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="NAME", help="Or 'NAME KEY=VALUE ...'."),
    ] = None,
    codecs: Annotated[
        list[str] | None,
        Option("--codec", metavar="CODEC", help="Used both ways."),
    ] = None,
    steps: Annotated[
        list[str] | None,
        Option("--step", metavar="STEP", help="A number, auto or theory."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Runs of each, from the job's seed on.")] = 3,
    processes: Annotated[bool, Option("--processes", help="Over real workers, as `run`.")] = False,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Copy the data to a Dask cluster."),
    ] = None,
) -> None:
    """Run several methods and codecs on one job, with a report.

    Repeat --method, --codec and --step, or list their values with commas.
    With none named, the job's method meets the usual rivals.
    Ctrl-C keeps the runs that have ended.

    Example: tersefed compare job.toml --data a.npz --data b.npz --method masha1,masha2 --out report
    """
    from rich.filesize import decimal

    from tersefed.comparison.compare import Contest, hold
    from tersefed.comparison.outcome import Comparison
    from tersefed.comparison.standings import Entry, for_reading
    from tersefed.display import make_console, say, table

    def watch(entry: Entry, ended: int, count: int) -> None:
        row = entry.row
        cost = f"{row['rounds']:,} rounds, {decimal(row['bytes'])}"
        say(console, f"{ended}/{count} {entry.label}: {row['status']}, {cost}", "dim")

    contest = Contest(methods or (), codecs or (), steps or (), seeds, processes, scheduler)
    (job, setup), console = given.load(), make_console()
    Comparison.check_vacant(given.out, given.overwrite)
    with console.status("Comparing"):
        comparison = hold(contest, job, setup, given.init, watch)
    comparison.save(given.out, given.overwrite)
    columns, rows = for_reading(comparison.entries)
    make_console(stderr=False).print("", table(columns, rows, most=len(rows)), "")
    for note in comparison.notes:
        say(console, note, "yellow")
    say(console, f"The report is {given.out / 'report.html'}")
    raise Exit(3 if comparison.missing else 0)
