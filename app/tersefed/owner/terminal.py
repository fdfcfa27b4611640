"""The log and the waiting jobs, as the `site` commands print them."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from tersefed.display import plain, say, table
from tersefed.owner import prospect
from tersefed.owner.history import COLUMNS, History, act, moment
from tersefed_client.owner.requests import Request


def show_request(console: Console, request: Request, runs: list[int]) -> None:
    """`runs` are all that wait with this job."""
    numbers = f"run{'s' * (len(runs) > 1)} {', '.join(map(str, runs))}"
    say(console, f"Job {request.id}, for {numbers}, asked on {moment(request.time)}", "bold")
    _show_job(console, prospect.prospect(request), request)
    console.print()


def show_history(console: Console, history: History) -> None:
    for run in history.runs:
        say(console, run.title, "bold")
        _show_job(console, run.facts(), run.request)
        if rows := [own.row() for own in run.sendings]:
            console.print("", Padding.indent(table(COLUMNS, rows, most=len(rows)), 2))
        console.print()
    for entry in history.acts:
        if "run" not in entry:
            say(console, act(entry))


def show_facts(console: Console, facts: prospect.Facts) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in facts:
        grid.add_row(plain(label), plain(text))
    console.print(Padding.indent(grid, 2))


def _show_job(console: Console, facts: prospect.Facts, request: Request) -> None:
    lines = prospect.whole_job(request)
    show_facts(
        console, facts + [("" if at else "The whole job", own) for at, own in enumerate(lines)]
    )
