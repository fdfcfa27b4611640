"""`serve`, `worker` and `join`: the processes that stay up, and their identities."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tersefed.commands import options as o
from tersefed.descriptors import raise_descriptor_limit
from tersefed.logs import start_logging
from tersefed.threads import SHARING_CORES, thread_environment
from tersefed_core.errors import InputError, TersefedError, printable
from tersefed_core.floor import Floor

log = logging.getLogger("tersefed")

_LOOPBACK = "127.0.0.1:7433"

Threads = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="The number of threads for linear algebra. Default: 1, but PyTorch gets every core.",
    ),
]


def serve(
    state: o.OwnState,
    listen: Annotated[
        str,
        Option(
            metavar="HOST:PORT",
            help="The address to listen on. Use 0.0.0.0:7433 to let other machines connect.",
        ),
    ] = _LOOPBACK,
    advertise: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            help="The address at which the sites reach this machine. It goes into join tokens.",
        ),
    ] = None,
    plugins: o.Plugins = None,
    threads: Threads = None,
    max_memory: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="The most memory for all runs together, as in 8GB. Default: nearly 3/4 of the "
            "machine's.",
        ),
    ] = None,
    log_json: o.LogJson = False,
) -> None:
    """Start the coordinator, which queues jobs and combines the sites' answers.

    It runs until you stop it, and sets up TLS by itself. Add sites with `tersefed invite`.

    Example: tersefed serve --state hub --listen 0.0.0.0:7433 --advertise hub.example.org:7433
    """
    start_daemon(threads, plugins, log_json=log_json)
    raise_descriptor_limit()
    from tersefed_server.authority import AUTHORITY_FILE
    from tersefed_server.coordinator import Coordinator

    before, is_first = _own_address(state), not (state / AUTHORITY_FILE).exists()
    coordinator = Coordinator(state, listen, advertise, max_memory)
    with suppress(KeyboardInterrupt), coordinator:
        log.info("The coordinator is at %s, with its state in %s.", coordinator.address, state)
        if is_first:
            log.info("This is its first start, so it has no sites. Add one with `tersefed invite`.")
        if before not in (None, _own_address(state)):
            log.warning(
                "It last listened on %s, and its sites still look for it there. Use the earlier "
                "--listen, or start each worker with --address.",
                before,
            )
        if listen == _LOOPBACK:
            log.info("Only this machine can reach it. To let others in, add --listen 0.0.0.0:7433.")
        sleep_until_stopped()
    log.info("The coordinator has stopped. Unfinished runs continue when it starts again.")


def worker(
    state: o.OwnState,
    join: o.Join = None,
    join_file: o.JoinFile = None,
    data: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]PATH",
            help="This site's data file or folder. To offer several, repeat this with a name for "
            "each.",
        ),
    ] = None,
    task: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]FILE.py:FUNCTION",
            help="The code for custom jobs. To offer several tasks, repeat this with a name for "
            "each.",
        ),
    ] = None,
    part: Annotated[
        str,
        Option(metavar="I/N", help="Tell --task to use only part I of N of its data, as in 2/4."),
    ] = "1/1",
    plugins: o.Plugins = None,
    address: o.Address = None,
    threads: Threads = None,
    health_file: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="For health checks: touch this file every few seconds while connected.",
        ),
    ] = None,
    min_rows: o.MinRows = Floor.min_rows,
    min_count: o.MinCount = Floor.min_count,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    exclude: o.Exclude = None,
    max_memory: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="The most memory that a job may use, as in 8GB. Default: 3/4 of the machine's.",
        ),
    ] = None,
    allow_unmasked: Annotated[
        bool,
        Option(
            "--allow-unmasked",
            help="Allow jobs in which the coordinator sees this site's own figures, and not only "
            "sums over sites.",
        ),
    ] = False,
    partners: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A file with the keys of sites that you trust, from `tersefed site key`. This "
            "site then contributes only to sums that include all of them.",
        ),
    ] = None,
    approve: Annotated[
        bool,
        Option(
            "--approve", help="Hold each new job until you accept it with `tersefed site approve`."
        ),
    ] = False,
    max_epsilon: Annotated[
        float | None,
        Option(
            metavar="E",
            help="Run only differentially private jobs, and only until their ε adds up to E. The "
            "limit also holds after a restart.",
        ),
    ] = None,
    stay_up: Annotated[
        bool,
        Option(
            "--stay-up",
            help="If the site is revoked or replaced, stay idle instead of exiting. Use this "
            "under Docker.",
        ),
    ] = False,
    log_json: o.LogJson = False,
) -> None:
    """Start a site's worker, which runs jobs on the data of this machine.

    It opens no port. It connects to the coordinator, and reconnects whenever the link is lost.

    Example: tersefed worker --state site --join TOKEN --data patients.csv
    """
    start_daemon(threads, own_task=bool(task), log_json=log_json)
    from tersefed.daemons import Worker
    from tersefed.offers import from_options

    with suppress(KeyboardInterrupt), _staying_up() if stay_up else nullcontext():
        Worker(
            state,
            join=read_token(join, join_file, state),
            data=from_options(data or (), "--data"),
            task=from_options(task or (), "--task"),
            part=_parse_part(part),
            min_rows=min_rows,
            min_count=min_count,
            encoding=encoding,
            sheet=sheet,
            exclude=exclude or (),
            address=address,
            health_file=health_file,
            max_memory=max_memory,
            allow_unmasked=allow_unmasked,
            partners=partners,
            approve=approve,
            max_epsilon=max_epsilon,
            plugins=plugins or (),
        ).run()


@contextmanager
def _staying_up() -> Iterator[None]:
    """For supervisors that start a worker again whatever its exit code, as Docker does."""
    try:
        yield
    except InputError:
        raise  # a new start may mend it, as when the data's disk is mounted late
    except TersefedError as error:
        log.error("%s The worker stays idle until it is started again.", printable(str(error)))
        sleep_until_stopped()


def join(
    state: o.OwnState,
    token: Annotated[str | None, Argument(help="The join token from `tersefed invite`.")] = None,
    join_file: o.JoinFile = None,
    address: o.Address = None,
) -> None:
    """Join a federation with a token, and save your identity in a state folder.

    Operators and viewers do this once. A site need not, because `worker --join` does the same.

    Example: tersefed join TOKEN --state me
    """
    from tersefed.display import make_console, say
    from tersefed_client.enrolment import enrol

    if not (token := read_token(token, join_file)):
        raise InputError(
            "The join token is missing. Give the one from `tersefed invite`, or --join-file."
        )
    identity = enrol(state, token, address)
    say(
        make_console(),
        f"Joined as {identity.name} ({identity.role}). Give --state {state} to later commands.",
    )


def read_token(token: str | None, file: Path | None, state: Path | None = None) -> str | None:
    """The file may have been deleted since `state` joined, as a used token is worth nothing."""
    from tersefed_proto.identity import IDENTITY_FILE

    if token and os.path.isfile(token):  # noqa: PTH113 (a Path refuses a name as long as a token)
        raise InputError(f"{token} is a file, and not a token. Give it with --join-file.")
    if file is None:
        return token
    if token:
        raise InputError("You gave both a token and --join-file. Give only one of them.")
    if state and (state / IDENTITY_FILE).exists() and not file.exists():
        log.info(
            "The token file %s is gone, but %s has already joined and does not need it.",
            file,
            state,
        )
        return None
    try:
        return file.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"Cannot read the token in {file}: {error.strerror}.") from None


def start_daemon(
    threads: int | None = None,
    plugins: list[str] | None = None,
    own_task: bool = False,
    log_json: bool = False,
) -> None:
    """Call it before NumPy is imported, which reads the thread settings once."""
    if threads:
        os.environ.update(thread_environment(threads))
    elif "OMP_NUM_THREADS" not in os.environ:
        os.environ.update((SHARING_CORES if own_task else thread_environment(1)) | os.environ)
    start_logging(log_json)
    from tersefed.plugins import load_module

    for source in plugins or ():
        load_module(source)


def sleep_until_stopped() -> None:
    """Until Ctrl-C or SIGTERM, which both raise KeyboardInterrupt."""
    while True:
        time.sleep(3600)


def _own_address(state: Path) -> str | None:
    from tersefed_proto.identity import IDENTITY_FILE, Identity

    path = state / IDENTITY_FILE
    return Identity.load(path).address if path.exists() else None


def _parse_part(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise InputError(f"--part needs I/N with I from 1 to N, as in 2/4, but got '{text}'.")
    return int(number) - 1, int(count)
