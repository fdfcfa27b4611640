"""`demo`: a whole federation on this machine, with nothing to download."""

from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from tersefed.commands import options as o
from tersefed.commands.dashboard import dashboard_beside, staying_open

if TYPE_CHECKING:
    from rich.console import Console

    from tersefed.result import Result

_TERMS = {
    "I(age/10)": "10 more years of age",
    "sex=m": "male",
    "glucose": "1 mmol/l more glucose",
    "smoker=yes": "smoker",
}


def demo(out: o.OptionalOut = None, overwrite: o.Overwrite = False) -> None:
    """See tersefed at work: fit three models across four made-up clinics.

    --out gets the model of readmission, and a folder inside it for each of the others.

    Example: tersefed demo --out clinics
    """
    from tersefed.commands.endings import exit_code
    from tersefed.demo import demo_jobs, demo_sites
    from tersefed.display import make_console, progress, say
    from tersefed.processes import local_federation
    from tersefed_core.results import REPORT, check_vacant

    console, jobs, results = make_console(), demo_jobs(), []
    folders: list[Path] = [out, *(out / job.name for job in jobs[1:])] if out else []
    for folder in folders:
        check_vacant(folder, overwrite)
    with (
        demo_sites() as sites,
        local_federation(sites) as federation,
        dashboard_beside(federation.state),
    ):
        say(console, f"{len(sites)} clinics each keep a file of made-up patients to themselves.")
        say(console, "Each runs a worker, which talks to one coordinator over gRPC with TLS.")
        console.print()
        for job in jobs:
            with progress(console, with_agreement=False) as watch:
                result = federation.run(job, watch=watch)
            results.append(result)
            ending = result.message if exit_code(result) else f"It took {result.rounds} rounds."
            say(console, f"{job.name}: {result.status}. {ending}", "dim")
            if exit_code(result):
                break
        for result, folder in zip(results, folders, strict=False):
            result.save(folder, overwrite)
        with staying_open(results[-1].status != "stopped"):
            if code := exit_code(results[-1]):
                raise Exit(code)
            readmission, diagnosis, plain = results
            _show_odds(console, readmission)
            _show_masks(console, readmission)
            _show_saving(console, diagnosis, plain)
            _heading(console, "Where is the report?")
            say(console, "In the dashboard, click a job's name to read its report.")
            if out:
                say(console, f"The report is in {out / REPORT}")
                say(console, f"The results are in {out}")
            else:
                say(console, f"`tersefed demo --out clinics` keeps it, as clinics/{REPORT}.")


def _heading(console: "Console", text: str) -> None:
    console.print()
    console.print(text, style="bold")


def _show_odds(console: "Console", result: "Result") -> None:
    from tersefed.display import say, table

    found = result.coefficient_table()
    columns = ("term", "odds_ratio", "odds_ratio_low", "odds_ratio_high")
    rows = [
        [_TERMS[term], f"{ratio:.2f}", f"{low:.2f} to {high:.2f}"]
        for term, ratio, low, high in zip(*(found[name] for name in columns), strict=True)
        if term in _TERMS
    ]
    patients = sum(site["rows"] for site in result.sites.values())
    _heading(console, "Who is readmitted within a year?")
    say(console, f"A logistic regression, as if all {patients:,} patients were in one file:")
    console.print("", table(["", "odds ratio", "95% interval"], rows))


def _show_masks(console: "Console", result: "Result") -> None:
    from tersefed.display import say

    privacy = result.record["privacy"]
    fewest = f"{privacy['fewest_in_a_sum']} of the {privacy['sites']}"
    _heading(console, "What did the coordinator see?")
    say(console, "Clinics add random masks to their numbers, which cancel only in the total.")
    say(console, f'The run\'s record says: "{privacy["summary"]}"')
    say(console, f"Every sum that it read included at least {fewest} clinics.")
    say(console, "It also saw each clinic's columns, size, and how well the model fits there.")


def _show_saving(console: "Console", terse: "Result", plain: "Result") -> None:
    from rich.filesize import decimal

    from tersefed.demo import DIAGNOSES, LAB_TESTS
    from tersefed.display import say, table

    def row(name: str, result: "Result") -> list[object]:
        accuracy = f"{result.metrics['test_accuracy']:.1%}"
        return [name, accuracy, result.rounds, decimal(result.bytes)]

    rows = [row("masked and compressed (the default)", terse), row("plain float32", plain)]
    _heading(console, "How many bytes does it save?")
    say(console, f"A wider model tells {DIAGNOSES} diagnoses apart by {len(LAB_TESTS)} lab tests.")
    say(console, f"Its {terse.record['parameters']:,} parameters were fitted twice:")
    console.print("", table(["messages", "test accuracy", "rounds", "bytes sent"], rows), "")
    say(console, f"The default sent {plain.bytes / terse.bytes:.1f} times fewer bytes.")
