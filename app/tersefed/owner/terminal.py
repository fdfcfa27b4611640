"""The log and the waiting jobs, as the `site` commands print them."""

from sys import maxsize
from textwrap import wrap

from rich.console import Console
from rich.padding import Padding

from tersefed.display import plain, say, table
from tersefed.owner import prospect
from tersefed.owner.history import COLUMNS, History, act, moment
from tersefed_client.owner.requests import Request
from tersefed_core.errors import printable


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
    margin = max(len(label) for label, _ in facts) + 4
    width = max(console.width - margin, 20) if console.is_terminal else maxsize
    for label, text in facts:
        for place, line in enumerate(wrap(printable(text), width)):
            head = plain(f"  {'' if place else label}".ljust(margin), "dim")
            console.print(head + plain(line), soft_wrap=True)


def _show_job(console: Console, facts: prospect.Facts, request: Request) -> None:
    lines = prospect.whole_job(request)
    show_facts(
        console, facts + [("" if at else "The whole job", own) for at, own in enumerate(lines)]
    )
