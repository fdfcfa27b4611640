"""`dashboard`, and the dashboard that `demo` and `run` keep beside them."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tersefed.commands import options as o
from tersefed.commands.daemons import read_token, sleep_until_stopped, start_daemon
from tersefed_core.errors import InputError, TersefedError

log = logging.getLogger("tersefed")

_File = Path | None


def dashboard(
    state: o.State,
    listen: Annotated[
        str,
        Option(
            metavar="HOST:PORT",
            help="The address to listen on. Use 0.0.0.0:8470 to let other machines connect, over "
            "HTTPS.",
        ),
    ] = "127.0.0.1:8470",
    join: o.Join = None,
    join_file: o.JoinFile = None,
    address: o.Address = None,
    token_file: Annotated[
        _File,
        Option(
            metavar="FILE",
            help="A file with the page's password. Default: dashboard.token in the state folder.",
        ),
    ] = None,
    tls_cert: Annotated[
        _File,
        Option(metavar="FILE", help="Your HTTPS certificate, in PEM. Default: a self-signed one."),
    ] = None,
    tls_key: Annotated[
        _File, Option(metavar="FILE", help="The private key for --tls-cert.")
    ] = None,
    behind_proxy: Annotated[
        bool,
        Option(
            "--behind-proxy",
            help="Serve plain HTTP on any address. Use this only if a reverse proxy or a port "
            "mapping guards the port.",
        ),
    ] = False,
    log_json: o.LogJson = False,
) -> None:
    """Serve a read-only web page that shows the sites and runs live.

    It prints the page's URL. The token in that URL is the page's password.

    Example: tersefed dashboard --state hub
    """
    start_daemon(log_json=log_json)
    import socket

    from tersefed_dashboard import access, tls
    from tersefed_dashboard.server import Dashboard
    from tersefed_proto.identity import split_address

    invitation = read_token(join, join_file, state)
    _check_identity(state, invitation, address)
    if (tls_cert is None) != (tls_key is None):
        raise InputError("Give both --tls-cert and --tls-key, or neither.")
    token = access.read_token(token_file) if token_file else access.kept_token(state)
    with suppress(KeyboardInterrupt), closing(access.listen_on(listen)) as listener:
        host, certificate = split_address(listen)[0], None
        if host in ("0.0.0.0", "::"):
            host = "localhost" if behind_proxy else socket.gethostname()
        if tls_cert and tls_key:
            certificate = tls.Certificate(tls_cert, tls_key)
            certificate.check()
        elif not (behind_proxy or access.is_loopback(listener)):
            certificate = tls.self_signed(state, [host])
        with Dashboard(state, listener, token, certificate, address):
            scheme = "https" if certificate else "http"
            _announce(access.page_url(scheme, host, listener.getsockname()[1], token))
            if invitation:
                _enrol(state, invitation, address)
            sleep_until_stopped()


@contextmanager
def dashboard_beside(state: Path) -> Iterator[None]:
    """It runs in another process, as the coordinator's rounds need this one's interpreter."""
    from subprocess import PIPE

    from tersefed.children.child import Child

    with Child("dashboard", threads=1, stdout=PIPE) as child:
        child.give_orders(state=str(state))
        assert child.stdout
        if not (url := child.stdout.readline().decode().strip()):
            raise TersefedError("The dashboard could not start. The lines above say why.")
        _announce(url)
        yield


@contextmanager
def staying_open(wanted: bool) -> Iterator[None]:
    """Around a command's ending. On a terminal, its exit code then waits for Ctrl-C."""

    def wait() -> None:
        if wanted and sys.stdout.isatty() and sys.stderr.isatty():
            with suppress(KeyboardInterrupt):
                print("The dashboard stays open. Press Ctrl-C to close it.", file=sys.stderr)
                sleep_until_stopped()

    try:
        yield
    except Exit:
        wait()
        raise
    wait()


def _announce(url: str) -> None:
    print(f"The dashboard is at {url}", flush=True)


def _check_identity(state: Path, invitation: str | None, address: str | None) -> None:
    """Before enrolling, which would use up a site's token."""
    from tersefed_dashboard.source import identity_file
    from tersefed_proto.identity import Identity, split_address

    found = Identity.from_token(invitation) if invitation else Identity.load(identity_file(state))
    split_address(address or found.address)
    if found.role == "site":
        raise InputError(
            f"{found.name} is a site, so it may not run the dashboard. Give the coordinator's "
            "folder, or join with a token from `tersefed invite NAME --role viewer`."
        )


def _enrol(state: Path, invitation: str, address: str | None) -> None:
    from tersefed_client.connection import UnreachableError, pauses
    from tersefed_client.enrolment import enrol

    for attempt, pause in enumerate(pauses()):
        try:
            enrol(state, invitation, address)
            return
        except UnreachableError as error:
            if not attempt:
                log.info("%s Trying again until it works.", error)
        time.sleep(pause)
