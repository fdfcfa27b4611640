"""`demo`: a whole federation on this machine, with nothing to download."""

from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from tersefed.commands import options as o
from tersefed.commands.dashboard import dashboard_beside, staying_open

if TYPE_CHECKING:
    from rich.table import Table

    from tersefed.result import Result


def demo(out: o.OptionalOut = None, overwrite: o.Overwrite = False) -> None:
    """Train three models on handwritten digits, over real workers.

    --out gets the pooled model, and a folder inside it for each of the others.

    Example: tersefed demo --out digits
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
        say(console, f"{len(sites)} workers each hold their own, uneven share of 1,797 digits.")
        say(console, "They talk to a coordinator over gRPC with TLS, and no row leaves its site.")
        console.print()
        for job in jobs:
            with progress(console, with_agreement=False) as watch:
                result = federation.run(job, watch=watch)
            results.append(result)
            say(console, f"{job.name}: {result.status}. {result.message}")
            if exit_code(result):
                break
        for result, folder in zip(results, folders, strict=False):
            result.save(folder, overwrite)
        with staying_open(results[-1].status != "stopped"):
            if code := exit_code(results[-1]):
                raise Exit(code)
            console.print("", _tabulate(results), "")
            say(console, "pooled is the model that putting all rows in one place would give.")
            say(console, "worst-site gives more weight to the sites that are served worst.")
            say(console, "pp-masha1 asks half of the sites in each round, with a stronger penalty.")
            say(console, "Each has a report for co-authors: click its name in the dashboard.")
            if out:
                say(console, f"To read or to send on: {out / REPORT}")
                say(console, f"The results are in {out}")
            else:
                say(console, f"`tersefed demo --out digits` keeps it, as digits/{REPORT}.")


def _tabulate(results: "list[Result]") -> "Table":
    from rich.filesize import decimal

    from tersefed.display import saving, table

    def row(result: "Result") -> list[str]:
        worst = max(site["metrics"]["train_log_loss"] for site in result.sites.values())
        return [
            result.record["name"],
            f"{result.metrics['test_accuracy']:.1%}",
            f"{worst:.4f}",
            f"{result.rounds:,}",
            f"{result.record['seconds']:.1f}",
            decimal(result.bytes),
            f"{saving(result.record):.1f}×",
        ]

    columns = ["job", "test accuracy", "worst site's loss", "rounds", "seconds", "bytes", "saved"]
    return table(columns, [row(result) for result in results])
