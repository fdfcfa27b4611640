"""`site`: what a site's owner does with its state folder, whether or not the worker runs."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from tersefed_core.errors import InputError, TersefedError

if TYPE_CHECKING:
    from tersefed_client.owner.decisions import Decisions
    from tersefed_client.owner.requests import Request

site = Typer(
    help="""See and control what jobs do with your site's data.

    Run these commands on the site's own machine. The worker need not be running.

    Example: tersefed site log --state site
    """,
    no_args_is_help=True,
    rich_markup_mode=None,
)

State = Annotated[Path, Option(metavar="DIR", help="The worker's state folder.")]
Which = Annotated[
    str,
    Argument(
        metavar="JOB",
        help="The job's id or its run's number, from `tersefed site pending`.",
        show_default=False,
    ),
]
Reason = Annotated[
    str, Option(metavar="TEXT", help="Your reason. It goes into the log, and the operator sees it.")
]
_MOST_REASON = 500
_LEAST_ID = 8


@site.command()
def log(
    state: State,
    run: Annotated[int | None, Option("--run", metavar="RUN", help="Show only this run.")] = None,
    html: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the log as a web page instead, such as for a data protection officer.",
        ),
    ] = None,
    seal: Annotated[
        str | None,
        Option(
            "--seal",
            metavar="SEAL",
            help="Also check the log against the seal that this command printed earlier.",
        ),
    ] = None,
) -> None:
    """Show each job's use of your data.

    For each run, the log says who asked, which rows and columns were used, and what was sent.
    The command exits with 1 if the log has been altered.

    Example: tersefed site log --state site --html log.html
    """
    from tersefed.display import make_console, say
    from tersefed.owner import history, page, terminal
    from tersefed_client.owner.chain import open_to_read
    from tersefed_core.files import writing_to
    from tersefed_core.masking.site_keys import key_line

    if html and html.is_file() and html.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"{html} exists and is not a web page, so it was left alone. Give --html a name "
            "that ends in .html."
        )
    name, site_log = _name_of(state), open_to_read(state)
    reading, console = site_log.read(), make_console(stderr=False)
    if seal is not None:
        reading.check_seal(seal)
    found = history.gather(reading.entries)
    if run is not None:
        found = history.History([own for own in found.runs if own.request.run == run], [])
    about = [("Privacy budget", _budget_line(state))]
    about += [("Signed with", key_line(name, site_log.public.public_bytes_raw()))]
    about += [("Seal", own) for own in reading.seals[-1:]]
    about += [("Shown", f"Only run {run}")] * (run is not None)
    if html:
        with writing_to(html):
            html.write_text(page.render(name, reading, found, about), "utf-8")
        say(console, f"The page is in {html}")
    else:
        terminal.show_history(console, found)
        if not found.runs:
            say(console, f"The log of {name} has no run{'' if run is None else f' {run}'}.")
    terminal.show_facts(console, about)
    if faults := reading.faults:
        more = f" And {len(faults) - 5:,} more." if len(faults) > 5 else ""
        raise TersefedError(f"The log has been altered. {' '.join(faults[:5])}{more}")
    say(console, f"The log is intact: all {len(reading.entries):,} entries were checked.", "green")


@site.command()
def pending(state: State) -> None:
    """Show the jobs that await your approval.

    For each job, it says what would be read and what would be sent.

    Example: tersefed site pending --state site
    """
    from tersefed.display import make_console, say
    from tersefed.owner.terminal import show_request
    from tersefed_client.owner.decisions import Decisions
    from tersefed_client.owner.requests import Pending

    _name_of(state)
    decisions, console = Decisions.load(state), make_console(stderr=False)
    by_job: dict[str, list[Request]] = {}
    for request in Pending.load(state).requests.values():
        if decisions.verdict(request)[0] == "undecided":
            by_job.setdefault(request.job, []).append(request)
    for requests in by_job.values():
        show_request(console, requests[0], [own.run for own in requests])
        if refusal := _beyond_budget(state, decisions.max_epsilon, requests[0]):
            say(console, f"This site will refuse it even if you approve. {refusal}", "yellow")
    if by_job:
        say(console, f"Privacy budget: {_budget_line(state)}")
        say(
            console,
            "No row has been read for these jobs. Judge each by what it reads and sends, "
            "because its author can give it any name.",
        )
        say(console, f"Decide with `tersefed site approve JOB --state {state}`, or `refuse`.")
    else:
        say(console, "No job waits for approval.")
    if decisions.paused is not None:
        say(
            console,
            "The site is paused, so new jobs appear only after `tersefed site resume`.",
            "yellow",
        )


@site.command()
def approve(which: Which, state: State) -> None:
    """Let a job run on your data.

    The approval also holds whenever the same person submits that job to the same sites again.

    Example: tersefed site approve 3f9a1c2b77de --state site
    """
    request = _find(state, which)
    with _deciding(state, "approved", **_about(request)) as decisions:
        decisions.approve(request)
    _tell(f"{_title(request)} is approved.")


@site.command()
def refuse(which: Which, state: State, reason: Reason = "") -> None:
    """Refuse a job, or withdraw your approval.

    The refusal also holds if the job is submitted again. If the job is running, this site stops
    working on it.

    Example: tersefed site refuse 3f9a1c2b77de --state site --reason "hiv is not in the protocol"
    """
    request = _find(state, which)
    with _deciding(state, "refused", **_about(request), reason=_checked(reason)) as decisions:
        decisions.refuse(request, reason)
    _tell(f"{_title(request)} is refused.")


@site.command()
def leave(
    run: Annotated[int, Argument(metavar="RUN", help="The run's number.")],
    state: State,
    reason: Reason = "",
) -> None:
    """Take this site out of one run.

    You cannot undo this. The run goes on without the site if its quorum allows, or else fails.

    Example: tersefed site leave 7 --state site
    """
    request = _asked(state, str(run), by_run=True)[-1]
    with _deciding(state, "left", **_about(request), reason=_checked(reason)) as decisions:
        decisions.left[request.uid] = reason
    _tell(f"The site has left run {run}. What it has already sent cannot be taken back.")


@site.command()
def pause(state: State, reason: Reason = "") -> None:
    """Stop all work at this site until you resume it.

    Runs treat the site as offline. The pause also holds after the worker restarts.

    Example: tersefed site pause --state site --reason "audit until Friday"
    """
    name = _name_of(state)
    with _deciding(state, "paused", reason=_checked(reason)) as decisions:
        decisions.paused = reason
    _tell(f"{name} is paused.")


@site.command()
def resume(state: State) -> None:
    """End a pause, so that waiting runs continue.

    Example: tersefed site resume --state site
    """
    from tersefed_client.owner.decisions import Decisions

    name = _name_of(state)
    if Decisions.load(state).paused is None:
        return _tell(f"{name} is not paused.")
    with _deciding(state, "resumed") as decisions:
        decisions.paused = None
    return _tell(f"{name} is no longer paused.")


@site.command()
def budget(
    state: State,
    lift: Annotated[
        bool,
        Option(
            "--lift",
            help="Remove the limit. Once the worker restarts, jobs without noise run again.",
        ),
    ] = False,
) -> None:
    """Show what is left of the privacy budget.

    You set the budget with `tersefed worker --max-epsilon`.

    Example: tersefed site budget --state site
    """
    from tersefed_client.owner.decisions import Decisions

    _name_of(state)
    if lift and Decisions.load(state).max_epsilon is not None:
        with _deciding(state, "budget", max_epsilon=None) as decisions:
            decisions.max_epsilon = None
        return _tell(
            "The budget is lifted. For this to take effect, restart the worker without "
            "--max-epsilon."
        )
    return _tell(f"Privacy budget: {_budget_line(state)}")


@site.command()
def key(state: State) -> None:
    """Print this site's public key, for its partners.

    Each partner puts the line in its --partners file. The key is not secret, but give it to them
    yourself, because the coordinator's operator could swap it for another.

    Example: tersefed site key --state site
    """
    from tersefed_core.masking.site_keys import key_line, own_key

    name = _name_of(state)
    print(key_line(name, own_key(state).public_key().public_bytes_raw()))


def _name_of(state: Path) -> str:
    from tersefed_proto.identity import IDENTITY_FILE, Identity

    if not (state / IDENTITY_FILE).exists():
        raise InputError(
            f"{state} is not a site's state folder. Give the worker's --state, or first run "
            f"`tersefed join TOKEN --state {state}`."
        )
    identity = Identity.load(state / IDENTITY_FILE)
    if identity.role != "site":
        raise InputError(
            f"{state} has the role {identity.role}, so it is not a site's state folder. Give "
            "the worker's --state."
        )
    return identity.name


def _deciding(state: Path, event: str, **facts: object) -> AbstractContextManager["Decisions"]:
    from tersefed_client.owner.decisions import deciding
    from tersefed_proto.identity import IDENTITY_FILE

    owner = (state / IDENTITY_FILE).stat().st_uid
    if hasattr(os, "geteuid") and os.geteuid() != owner:
        raise InputError(
            f"The worker would not be able to read what this user writes to {state}. Run the "
            f"command as the worker's user, as with `sudo -u '#{owner}'`."
        )
    return deciding(state, event, **facts)


def _beyond_budget(state: Path, max_epsilon: float | None, request: "Request") -> str:
    from tersefed_core.privacy.budget import Budget
    from tersefed_core.privacy.settings import Privacy

    try:
        if request.is_private:
            promise = Privacy.parse(request.section("privacy"), "privacy").promise
            Budget(state, max_epsilon).require_room(request.uid, promise)
    except InputError as error:
        return str(error)
    return ""


def _budget_line(state: Path) -> str:
    from tersefed_client.owner.decisions import Decisions
    from tersefed_core.privacy.budget import Budget

    try:
        own = Budget(state, Decisions.load(state).max_epsilon)
        spent = f"Private jobs have spent ε = {own.spent():g}."
    except InputError as error:  # the log must still be readable
        return str(error)
    if own.max_epsilon is None:
        return f"None is set, so jobs without differential privacy run too. {spent}"
    return f"ε = {own.left():g} of {own.max_epsilon:g} is left. {spent}"


def _asked(state: Path, which: str, by_run: bool = False) -> list["Request"]:
    """The logged requests with that run's number, or else that job's id."""
    from tersefed_client.owner.chain import open_to_read
    from tersefed_client.owner.requests import Request

    name, start = _name_of(state), which.strip().lower()
    entries = open_to_read(state).read().entries
    asked = [Request.model_validate(entry) for entry in entries if entry["event"] == "asked"]
    if by_run or len(start) < _LEAST_ID:
        found = [request for request in asked if str(request.run) == start]
    else:
        found = [request for request in asked if request.job.startswith(start)]
    if not found:
        raise InputError(
            f"The log of {name} has no {'run' if by_run else 'job or run'} '{which}'. "
            "`tersefed site pending` and `tersefed site log` list them."
        )
    return found


def _find(state: Path, which: str) -> "Request":
    """A coordinator could put another job under a number that the owner has just read."""
    found = _asked(state, which)
    if len(jobs := sorted({request.job for request in found})) > 1:
        raise InputError(
            f"'{which}' matches {len(jobs)} different jobs. Read `tersefed site pending` "
            f"again, and give the id of one: {', '.join(jobs)}."
        )
    return found[-1]


def _about(request: "Request") -> dict[str, object]:
    return {"run": request.run, "uid": request.uid, "job": request.job}


def _title(request: "Request") -> str:
    from tersefed.owner.prospect import asker, name

    return f"Job {request.id} ('{name(request)}' by {asker(request)}, run {request.run})"


def _checked(reason: str) -> str:
    if len(reason) > _MOST_REASON or not reason.isprintable():
        raise InputError(f"--reason takes one line of at most {_MOST_REASON} characters.")
    return reason


def _tell(text: str) -> None:
    from tersefed.display import make_console, say

    say(make_console(stderr=False), text)
