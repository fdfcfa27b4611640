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

Name = Annotated[str, Argument(metavar="NAME", help="A site's or a person's.", show_default=False)]
_ENDED_RUNS_SHOWN = 20


def invite(
    name: Name,
    state: o.State,
    role: Annotated[
        str, Option("--role", metavar="ROLE", help="site, operator or viewer.")
    ] = "site",
    expires: Annotated[float, Option(metavar="HOURS", help="How long the token lasts.")] = 168,
) -> None:
    """Print a join token, which enrols one worker or person.

    Example: tersefed invite north --state hub
    """
    from tersefed_proto.identity import Identity

    with connect(state) as client:
        token = client.invite(name, role.lower(), expires * 3600)
    print(token, flush=True)
    if sys.stderr.isatty():
        invited = Identity.from_token(token)
        tell(f"It enrols {name} at {invited.address}, once, within {expires:g} hours:")
        if invited.role == "site":
            tell("  tersefed worker --state DIR --join TOKEN --data FILE")
            tell(f"New jobs wait for {name}, unless they set sites.names or it is revoked.")
        else:
            tell("  tersefed join TOKEN --state DIR")


def revoke(name: Name, state: o.State) -> None:
    """Shut a site or a person out, at once. A run that needs the site fails.

    Example: tersefed revoke north --state hub
    """
    with connect(state) as client:
        voided = client.revoke(name)
    tell(f"{name} is revoked.")
    if voided:
        tell(f"The unused invitations of {', '.join(voided)} went with it. Invite them again.")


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
    """Queue a job, and print its run's id. --out and --tensorboard imply --wait.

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
    now: Annotated[bool, Option("--now", help="Take the model so far; the run goes on.")] = False,
    overwrite: o.Overwrite = False,
    curves: o.Curves = None,
) -> None:
    """Write a run's result folder.

    Example: tersefed export 7 --state hub --wait --out result
    """
    from tersefed.commands.endings import conclude
    from tersefed.rounds import TensorBoard
    from tersefed_core.errors import InputError
    from tersefed_core.results import check_vacant

    if wait and now:
        raise InputError("--wait takes the run's last model, and --now its present one. Give one.")
    check_vacant(out, overwrite)
    on_round = TensorBoard(curves) if curves else None
    with connect(state) as client:
        result = _follow(client, run, on_round) if wait else client.result(run, now)
    if on_round and not wait:
        for point in result.curve:
            on_round(point)
    conclude(result, out, overwrite, wait)


def stop(run: o.RunId, state: o.State) -> None:
    """End a run. Its best model is kept for `export`.

    Example: tersefed stop 7 --state hub
    """
    with connect(state) as client:
        client.stop(run)
    tell(f"Run {run} is stopped.")


def status(
    state: o.State,
    as_json: Annotated[bool, Option("--json", help="Every run and site, for programs.")] = False,
) -> None:
    """Show the sites and the runs, and why a run is waiting.

    Example: tersefed status --state hub
    """
    from tersefed.display import make_console, say, show_status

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
        tell(f"Run {run} goes on. `tersefed export {run} --wait` gets it; `tersefed stop` ends it.")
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
