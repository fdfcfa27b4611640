"""Looking after a coordinator: its audit trail, its old runs and its backups."""

import json
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tersefed.commands import options as o
from tersefed.commands.operator import connect, tell
from tersefed_core.errors import InputError, listing, printable

if TYPE_CHECKING:
    from tersefed_server.archive import Backup

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_STREAM = Path("-")

AsJson = Annotated[bool, Option("--json", help="Print the output as JSON.")]


def audit(
    state: o.State,
    since: Annotated[
        str | None,
        Option(metavar="AGE", help="List only entries newer than this, as in 12h or 30d."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List who submitted, stopped, invited, revoked, exported and deleted what, and when.

    Example: tersefed audit --state hub --since 30d
    """
    start = 0.0 if since is None else time.time() - _parse_age(since, "--since")
    with connect(state) as client:
        entries = client.audit(start)
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    # One whole line an entry, whatever the terminal's width, so that grep finds it.
    who = max((len(entry["who"]) for entry in entries), default=0)
    for entry in entries:
        act = f"{entry['who']:<{min(who, 24)}}  {entry['action']:<7}  {entry['subject']}".rstrip()
        notes = filter(None, [entry["detail"], "this entry is damaged" * entry["damaged"]])
        print(printable(f"{_moment(entry['time'])}  {act}" + "".join(f"  ({n})" for n in notes)))
    if not entries:
        tell("The audit trail has no such entries.")


def delete(
    state: o.State,
    runs: Annotated[
        list[int] | None,
        Argument(metavar="[RUN]...", help="The numbers of the runs to delete.", show_default=False),
    ] = None,
    older_than: Annotated[
        str | None,
        Option(
            metavar="AGE",
            help="Delete every run that ended longer ago than this, as in 12h or 90d.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs, but do not delete them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete ended runs, with their models and curves.

    Example: tersefed delete --older-than 90d --state hub
    """
    seconds = None if older_than is None else _parse_age(older_than, "--older-than")
    with connect(state) as client:
        gone = client.delete(*runs or (), older_than=seconds, dry_run=dry_run)
    if as_json:
        print(json.dumps(gone))
    verb = "Would delete" if dry_run else "Deleted"
    which = f"{verb} {_runs(len(gone))}: {listing(map(str, gone), 30)}."
    tell(which if gone else "No run ended that long ago, so there is nothing to delete.")


def backup(
    state: Annotated[
        Path, Option(metavar="DIR", help="The coordinator's own state folder.", show_default=False)
    ],
    out: Annotated[
        Path,
        Option(metavar="FILE", help="The tar file to write, or - for stdout.", show_default=False),
    ],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
) -> None:
    """Write a backup of the coordinator's state folder, and verify it.

    The coordinator may be running. Keep the backup secret, because whoever holds it can pose as
    the coordinator.

    Example: tersefed backup --state hub --out hub.tar
    """
    from tersefed_server.backup import backup

    if out == _STREAM and sys.stdout.isatty():
        raise InputError(
            "A backup cannot be written to a terminal. Redirect stdout, or give --out FILE."
        )
    made = backup(state, sys.stdout.buffer if out == _STREAM else out, overwrite)
    place = "" if out == _STREAM else f" It is in {out}"
    tell(f"The backup is verified: {_contents(made)}.{place}")


def restore(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="The file that `tersefed backup` wrote, or - for stdin."),
    ],
    state: Annotated[
        Path | None, Option(metavar="DIR", help="The new or empty folder to restore into.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Verify the backup, and write nothing.")] = False,
) -> None:
    """Restore the coordinator's state folder from a backup.

    Example: tersefed restore hub.tar --state hub
    """
    from tersefed_server.restore import restore

    if state is None and not check:
        raise InputError("Give --state DIR to restore into, or --check to verify only.")
    made = restore(sys.stdin.buffer if file == _STREAM else file, None if check else state)
    if check:
        tell(f"The backup is whole: {_contents(made)}.")
    else:
        tell(f"{state} is restored: {_contents(made)}. Start it with `tersefed serve`.")
        tell(
            "Revoke again everyone who was revoked after the backup, and invite again "
            "everyone who joined after it."
        )


def _parse_age(text: str, option: str) -> float:
    """A bare number is refused, as a wrong guess at its unit would delete the wrong runs."""
    if found := re.fullmatch(r"(\d*\.?\d+) *([smhdw])", text.strip()):
        return float(found[1]) * _SECONDS[found[2]]
    raise InputError(
        f"{option} needs an age with its unit, as in 30s, 15m, 12h, 90d or 2w, but got '{text}'."
    )


def _contents(made: "Backup") -> str:
    from tersefed_core.memory import show_size

    return f"{_runs(made.runs)} in {show_size(made.bytes)}, as of {_moment(made.time)}"


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S%z", time.localtime(seconds))
