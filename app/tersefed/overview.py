"""What `status` shows on a terminal: a coordinator's sites, people and runs."""

import time

from rich.console import Console
from rich.filesize import decimal

from tersefed.display import say, table, traffic
from tersefed_core.coordinator.record import Record
from tersefed_core.errors import listing

_QUEUED_SHOWN = 10


def show_status(console: Console, status: Record) -> None:
    from tersefed_core.tables.exhibits import UNFITTED

    sites = [
        [site["name"], site["state"], site["run"] or "", "" if site["online"] else _last_seen(site)]
        for site in status["sites"]
    ]
    heads = ["site", "state", "run", "last seen"]
    for head, cell in (("ε left", _budget), ("owner", _owners_word)):
        if any(cells := [cell(site) for site in status["sites"]]):
            heads.append(head)
            sites = [[*row, own] for row, own in zip(sites, cells, strict=True)]
    people = [[user["name"], user["role"], user["state"]] for user in status["users"]]
    queued = [run["id"] for run in status["runs"] if run["status"] == "queued"]
    far_back = set(queued[_QUEUED_SHOWN:])
    shown = [run for run in status["runs"] if run["id"] not in far_back]
    runs = [
        [
            run["id"],
            run["name"],
            run["submitter"] or "",
            run["status"],
            run["kind"] if run.get("kind") in UNFITTED else run["method"],
            _protection(run.get("privacy")),
            f"{run['rounds']:,}",
            "" if run["residual"] is None else f"{run['residual']:.1e}",
            decimal(traffic(run)),
        ]
        for run in shown
    ]
    if sites:
        console.print("", table(heads, sites, most=len(sites)))
    else:
        say(console, "No sites yet. `tersefed invite NAME` makes a token for one.")
    if people:
        console.print("", table(["person", "role", "state"], people, most=len(people)))
    if runs:
        columns = [
            "run",
            "name",
            "by",
            "status",
            "method",
            "privacy",
            "rounds",
            "residual",
            "bytes",
        ]
        console.print("", table(columns, runs, most=len(runs)), "")
    else:
        say(console, "No runs yet. `tersefed submit JOB` starts one.")
    if runs and (hidden := status["run_count"] - len(runs)):
        earlier, behind = hidden - len(far_back), len(far_back)
        say(
            console,
            f"Not shown: {earlier:,} ended runs and {behind:,} queued. Add --json to list all "
            "runs.",
        )
    for run in shown:
        if run["message"] and run["status"] not in ("converged", "finished", "stopped"):
            say(console, f"Run {run['id']}: {run['message']}")


def _protection(privacy: Record | None) -> str:
    """A run that has not begun has none, nor has one from before there were masks."""
    if not privacy:
        return ""
    masks = f"masked among {privacy['sites']:,}" if privacy["secure_aggregation"] else "not masked"
    return masks + (f", ε = {privacy['epsilon']:g}" if privacy["epsilon"] else "")


def _budget(site: Record) -> str:
    left = site["epsilon_left"]
    return "" if left is None else f"{left:.3g} of {site['max_epsilon']:g}"


def _owners_word(site: Record) -> str:
    runs = listing(map(str, site["to_approve"]))
    return "; ".join(filter(None, [site["paused"], runs and f"has yet to approve run {runs}"]))


def _last_seen(site: Record) -> str:
    seen = site["last_seen"]
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seen)) if seen else ""
