"""`compare`: several methods, codecs and steps on one job."""

from typing import Annotated

from typer import Exit, Option

from tersefed.commands.local_job import LocalJob, takes_local_job


@takes_local_job
def compare(
    given: LocalJob,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="NAME",
            help="A method to try. To give it settings, write 'NAME KEY=VALUE ...'.",
        ),
    ] = None,
    codecs: Annotated[
        list[str] | None,
        Option(
            "--codec",
            metavar="CODEC",
            help="A compression to try in both directions, as in int8 or none.",
        ),
    ] = None,
    steps: Annotated[
        list[str] | None,
        Option("--step", metavar="STEP", help="A step size to try: a number, auto or theory."),
    ] = None,
    seeds: Annotated[
        int, Option(metavar="N", help="Run each combination with this many seeds.")
    ] = 3,
    processes: Annotated[
        bool, Option("--processes", help="Use a worker process for each site, as `run` does.")
    ] = False,
    scheduler: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Spread the runs over this Dask cluster, which gets a copy of the data.",
        ),
    ] = None,
) -> None:
    """Run one job with several methods and codecs, and write a report that compares them.

    Repeat --method, --codec and --step, or list their values with commas.
    If you name none, the job's method is compared with the usual alternatives.
    After Ctrl-C, the report covers the runs that have ended.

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
    say(console, f"The report is in {given.out / 'report.html'}")
    raise Exit(3 if comparison.missing else 0)
