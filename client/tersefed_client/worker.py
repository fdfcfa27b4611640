"""The worker daemon: dials out, answers for one site, and comes back after any outage."""

import logging
import secrets
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tersefed_client.connection import Connection, UnreachableError, pauses
from tersefed_client.enrolment import enrol
from tersefed_client.jobs.runner import Death, Runner
from tersefed_client.jobs.supervisor import Supervisor
from tersefed_client.owner.desk import Desk
from tersefed_client.stream import Stream
from tersefed_core.errors import InputError, PacketError
from tersefed_core.memory import reuse_freed_blocks
from tersefed_core.tasks.task import Site
from tersefed_proto.frames import MAX_FRAME_BYTES
from tersefed_proto.identity import IDENTITY_FILE, Identity

log = logging.getLogger("tersefed.worker")


class Worker:
    def __init__(
        self,
        state: Path,
        site: Site,
        launch: Callable[[Site, Callable[[Runner, Death], None]], Runner],
        token: str | None = None,
        address: str | None = None,
        health_file: Path | None = None,
        desk: Desk | None = None,
    ) -> None:
        """The site's name comes from the identity. `health_file` is there while connected."""
        self._state, self._site, self._launch = state, site, launch
        self._token, self._address = token, address
        self._health_file, self._desk = health_file, desk
        self._daemon = secrets.token_hex(8)
        self._stopping = threading.Event()
        self._stream: Stream | None = None
        self._waits = pauses()
        self._complaints: set[str] = set()

    def run(self) -> None:
        """Works until `stop`. Raises a TersefedError where trying again cannot help."""
        if self._health_file:
            _check_health_file(self._health_file)
        reuse_freed_blocks()
        known = Identity.from_token(self._token) if self._token else self._identity()
        site = replace(self._site, name=known.name)
        with closing(Supervisor(site, partial(self._launch, site), self._desk)) as supervisor:
            supervisor.wait_until_ready()  # before the token is spent
            while not self._stopping.is_set():
                try:
                    self._work(self._identity(), supervisor)
                except (UnreachableError, PacketError) as error:
                    self._complain(error)
                self._stream = None
                self._stopping.wait(next(self._waits))

    def stop(self) -> None:
        """From any thread. A step that is under way is cut short."""
        self._stopping.set()
        if stream := self._stream:
            stream.close()

    def _identity(self) -> Identity:
        if self._token:
            enrol(self._state, self._token, self._address)
            self._token = None
        identity = Identity.load(self._state / IDENTITY_FILE)
        if identity.role != "site":
            raise InputError(
                f"The identity in {self._state} has the role {identity.role}. "
                "A worker needs its own state folder, and a site's token."
            )
        return replace(identity, address=self._address or identity.address)

    def _work(self, identity: Identity, supervisor: Supervisor) -> None:
        with (
            closing(Connection(identity, MAX_FRAME_BYTES)) as connection,
            connection.explained(),
            closing(Stream(connection, self._daemon, self._health_file)) as stream,
        ):
            self._stream = stream
            if self._stopping.is_set():
                return
            supervisor.attach(stream)
            for count, frame in enumerate(stream.frames):
                if not count:
                    log.info("%s is connected to %s.", identity.name, identity.address)
                    self._complaints.clear()
                    stream.show_health()
                elif count == 2:  # a stream that breaks at once earns no fresh start
                    self._waits = pauses()
                stream.heartbeat.heard(supervisor.feed(frame))

    def _complain(self, error: Exception) -> None:
        """Once in an outage for each kind of cause."""
        refused = isinstance(error, PacketError)
        text = f"A message was refused, as {error}." if refused else str(error)
        meant = self._stopping.is_set() or (self._stream and self._stream.restarting)
        if not meant and (kind := text[:12]) not in self._complaints:
            self._complaints.add(kind)
            log.info("%s Trying again until it works.", text)


def _check_health_file(path: Path) -> None:
    try:
        path.touch()
        path.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Change --health-file.") from None
