"""`serve`, `worker` and `join`: the processes that stay up, and their identities."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tersefed.commands import options as o
from tersefed.descriptors import raise_descriptor_limit
from tersefed.threads import SHARING_CORES, thread_environment
from tersefed_core.errors import InputError

log = logging.getLogger("tersefed")

Threads = Annotated[
    int | None,
    Option(min=1, metavar="N", help="For linear algebra. Default: 1, but every core for PyTorch."),
]


def serve(
    state: o.State,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="0.0.0.0:7433 lets other machines in.")
    ] = "127.0.0.1:7433",
    advertise: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The address that tokens carry.")
    ] = None,
    plugins: o.Plugins = None,
    threads: Threads = None,
) -> None:
    """Start the coordinator. The first start makes its certificate authority.

    Example: tersefed serve --state hub --listen 0.0.0.0:7433 --advertise hub.example.org:7433
    """
    start_daemon(threads, plugins)
    raise_descriptor_limit()
    from tersefed_server.coordinator import Coordinator

    with suppress(KeyboardInterrupt), Coordinator(state, listen, advertise) as coordinator:
        log.info("The coordinator is at %s, with its state in %s.", coordinator.address, state)
        sleep_until_stopped()
    log.info("The coordinator has stopped. Its runs go on when it starts again.")


def worker(
    state: o.State,
    join: o.Join = None,
    join_file: o.JoinFile = None,
    data: Annotated[Path | None, Option(metavar="PATH", help="This site's data.")] = None,
    task: o.TaskName = None,
    part: Annotated[
        str, Option(metavar="I/N", help="Tell --task to take part I of N, from 1.")
    ] = "1/1",
    plugins: o.Plugins = None,
    address: o.Address = None,
    threads: Threads = None,
    health_file: Annotated[
        Path | None, Option(metavar="FILE", help="Touched every few seconds while connected.")
    ] = None,
    min_rows: o.MinRows = 10,
    min_count: o.MinCount = 5,
    encoding: o.Encoding = None,
    exclude: o.Exclude = None,
) -> None:
    """Serve one site's data. It only dials out, and reconnects for ever.

    Example: tersefed worker --state site --join TOKEN --data patients.csv
    """
    start_daemon(threads, plugins, own_task=bool(task))
    from tersefed.daemons import Worker

    with suppress(KeyboardInterrupt):
        Worker(
            state,
            join=read_token(join, join_file, state),
            data=data,
            task=task,
            part=_parse_part(part),
            min_rows=min_rows,
            min_count=min_count,
            encoding=encoding,
            exclude=exclude or (),
            address=address,
            health_file=health_file,
        ).run()


def join(
    state: o.State,
    token: Annotated[str | None, Argument(help="From `tersefed invite`.")] = None,
    join_file: o.JoinFile = None,
    address: o.Address = None,
) -> None:
    """Enrol a state folder, so that an operator or a viewer can work from another machine.

    Example: tersefed join TOKEN --state me
    """
    from tersefed.display import make_console, say
    from tersefed_client.enrolment import enrol

    if not (token := read_token(token, join_file)):
        raise InputError("Give the token from `tersefed invite`, or --join-file.")
    identity = enrol(state, token, address)
    say(make_console(), f"{state} now holds the identity of {identity.name} ({identity.role}).")


def read_token(token: str | None, file: Path | None, state: Path | None = None) -> str | None:
    """The file may have been deleted since `state` joined, as a used token is worth nothing."""
    from tersefed_proto.identity import IDENTITY_FILE

    if file is None:
        return token
    if token:
        raise InputError("Give the token once: either itself or --join-file.")
    if state and (state / IDENTITY_FILE).exists() and not file.exists():
        log.info("There is no token in %s, so the identity in %s serves.", file, state)
        return None
    try:
        return file.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"Cannot read the token in {file}: {error.strerror}.") from None


def start_daemon(
    threads: int | None = None, plugins: list[str] | None = None, own_task: bool = False
) -> None:
    """Call it before NumPy is imported, which reads the thread settings once."""
    if threads:
        os.environ.update(thread_environment(threads))
    elif "OMP_NUM_THREADS" not in os.environ:
        os.environ.update((SHARING_CORES if own_task else thread_environment(1)) | os.environ)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log.setLevel(logging.INFO)
    from tersefed.plugins import load_module

    for source in plugins or ():
        load_module(source)


def sleep_until_stopped() -> None:
    """Until Ctrl-C or SIGTERM, which both raise KeyboardInterrupt."""
    while True:
        time.sleep(3600)


def _parse_part(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise InputError(f"--part needs I/N with I from 1 to N, as in 2/4, but got '{text}'.")
    return int(number) - 1, int(count)
