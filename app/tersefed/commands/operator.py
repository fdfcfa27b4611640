"""What an operator tells a running coordinator, and asks of it."""

import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tersefed.commands import options as o

if TYPE_CHECKING:
    from tersefed.client import Client
    from tersefed.result import Result
    from tersefed.rounds import OnRound

Name = Annotated[
    str, Argument(metavar="NAME", help="The name of the site or person.", show_default=False)
]
_ENDED_RUNS_SHOWN = 20


def invite(
    name: Name,
    state: o.State,
    role: Annotated[
        str,
        Option(
            "--role",
            metavar="ROLE",
            help="site (runs a worker), viewer (may see every run) or operator (may also submit "
            "jobs and invite others). An analyst needs the role operator.",
        ),
    ] = "site",
    expires: Annotated[
        float, Option(metavar="HOURS", help="The token must be used within this many hours.")
    ] = 168,
) -> None:
    """Print a join token, which lets one site or person join.

    The token works once. Until it is used, keep it as secret as a password.

    Example: tersefed invite north --state hub
    """
    from tersefed_proto.identity import Identity

    with connect(state) as client:
        token = client.invite(name, role.lower(), expires * 3600)
    print(token, flush=True)
    if sys.stderr.isatty():
        invited = Identity.from_token(token)
        tell(
            f"Send this token to {name}. It works once, for the coordinator at "
            f"{invited.address}, and must be used within {expires:g} hours:"
        )
        if invited.role == "site":
            tell("  tersefed worker --state DIR --join TOKEN --data FILE")
            tell(f"New jobs will wait for {name}, unless their sites.names leaves it out.")
        else:
            tell("  tersefed join TOKEN --state DIR")


def revoke(name: Name, state: o.State) -> None:
    """Remove the access of a site or a person, at once.

    A run that needs that site fails. To let the name back in, invite it again.

    Example: tersefed revoke north --state hub
    """
    with connect(state) as client:
        voided = client.revoke(name)
    tell(f"{name} is revoked.")
    if voided:
        tell(
            f"This also cancelled the unused invitations that {name} made for "
            f"{', '.join(voided)}. Invite them again if they should still join."
        )


def submit(
    job: o.JobFile,
    state: o.State,
    wait: o.Wait = False,
    out: o.OptionalOut = None,
    sets: o.Sets = None,
    init: o.Init = None,
    overwrite: o.Overwrite = False,
    plugins: o.Plugins = None,
    curves: o.Curves = None,
) -> None:
    """Send a job to the coordinator, and print the number of its run.

    With --wait, --out or --tensorboard, the command also waits until the run ends.

    Example: tersefed submit job.toml --state hub --wait --out result
    """
    from tersefed.api import load_job, unless_bad_input
    from tersefed.commands.endings import conclude
    from tersefed.federation import Setup
    from tersefed.rounds import TensorBoard
    from tersefed_core.results import check_vacant

    parsed = load_job(job, Setup(plugins=plugins or ()), sets or ())
    if out is not None:
        check_vacant(out, overwrite)
    on_round = TensorBoard(curves) if curves else None
    with connect(state) as client:
        run = client.submit(parsed, init)
        print(run, flush=True)
        if wait or on_round or out is not None:
            conclude(unless_bad_input(_follow(client, run, on_round)), out, overwrite)


def export(
    run: o.RunId,
    state: o.State,
    out: o.Out,
    wait: o.Wait = False,
    now: Annotated[
        bool, Option("--now", help="Take the current model of a run that is still going.")
    ] = False,
    overwrite: o.Overwrite = False,
    curves: o.Curves = None,
) -> None:
    """Download the result of a run into a folder.

    Example: tersefed export 7 --state hub --wait --out result
    """
    from tersefed.commands.endings import conclude
    from tersefed.rounds import TensorBoard
    from tersefed_core.errors import InputError
    from tersefed_core.results import check_vacant

    if wait and now:
        raise InputError(
            "Give only one of --wait, for the final model, and --now, for the current one."
        )
    check_vacant(out, overwrite)
    on_round = TensorBoard(curves) if curves else None
    with connect(state) as client:
        result = _follow(client, run, on_round) if wait else client.result(run, now)
    if on_round and not wait:
        for point in result.curve:
            on_round(point)
    conclude(result, out, overwrite, wait)


def stop(run: o.RunId, state: o.State) -> None:
    """Stop a run, and keep its best model for `export`.

    Example: tersefed stop 7 --state hub
    """
    with connect(state) as client:
        client.stop(run)
    tell(f"Run {run} is stopped.")


def status(
    state: o.State,
    as_json: Annotated[bool, Option("--json", help="Print every run and site as JSON.")] = False,
) -> None:
    """Show the sites and the runs, and why a run is waiting.

    Example: tersefed status --state hub
    """
    from tersefed.display import make_console, say
    from tersefed.overview import show_status

    with connect(state) as client:
        if as_json:
            print(json.dumps(client.status(), indent=2))
            return
        overview, console = client.status(_ENDED_RUNS_SHOWN), make_console(stderr=False)
    say(console, f"Coordinator at {overview['address']}")
    show_status(console, overview)


def _follow(client: "Client", run: int, on_round: "OnRound | None") -> "Result":
    from tersefed.display import make_console, progress

    try:
        with progress(make_console()) as watch:
            return client.wait(run, watch, on_round)
    except KeyboardInterrupt:
        tell(
            f"Run {run} goes on. Get its result with `tersefed export {run} --wait`, or end "
            f"it with `tersefed stop {run}`."
        )
        raise Exit(130) from None


def connect(state: Path) -> "Client":
    from tersefed.client import Client
    from tersefed_proto.identity import IDENTITY_FILE

    # A script may start `serve` and go straight on, before the first start has written its files.
    give_up = time.monotonic() + 3
    while not (state / IDENTITY_FILE).exists() and time.monotonic() < give_up:
        time.sleep(0.1)
    return Client(state)


def tell(text: str) -> None:
    from tersefed.display import make_console, say

    say(make_console(), text)
