"""The worker daemon: dials out, answers for one site, and comes back after any outage."""

import logging
import queue
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tersefed_client.connection import Connection, UnreachableError, pauses
from tersefed_client.enrolment import enrol
from tersefed_core.codecs import self_test
from tersefed_core.errors import InputError, PacketError
from tersefed_core.protocol.messages import Kind, Message
from tersefed_core.site.participant import Participant
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site
from tersefed_proto import service
from tersefed_proto.frames import HEARTBEAT, MAX_FRAME_BYTES, Assembler, pack
from tersefed_proto.heartbeat import Heartbeat
from tersefed_proto.identity import IDENTITY_FILE, Identity

log = logging.getLogger("tersefed.worker")


class Worker:
    """Carries messages between one `Participant` and its coordinator, stream after stream."""

    def __init__(
        self,
        state: Path,
        site: Site,
        factory: TaskFactory | None = None,
        token: str | None = None,
        address: str | None = None,
        health_file: Path | None = None,
    ) -> None:
        """The site's name comes from the identity. `health_file` is there while connected."""
        self._state, self._site, self._factory = state, site, factory
        self._token, self._address = token, address
        self._health_file = health_file
        self._daemon = secrets.token_hex(8)
        self._participant: Participant | None = None
        self._stopping = threading.Event()
        self._stream: _Stream | None = None
        self._waits = pauses()
        self._complaint = ""
        self._data_as_read: tuple[int, int | None] = (0, None)
        """The open run, and the data's time of change when it opened."""

    def run(self) -> None:
        """Works until `stop`. Raises a TersefedError where trying again cannot help."""
        if self._health_file:
            _check_health_file(self._health_file)
        while not self._stopping.is_set():
            try:
                self._work(self._identity())
            except (UnreachableError, PacketError) as error:
                self._complain(error)
            self._stopping.wait(next(self._waits))

    def stop(self) -> None:
        """Makes `run` return, from any thread. A step that is under way runs to its end."""
        self._stopping.set()
        if self._stream:
            self._stream.close()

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

    def _work(self, identity: Identity) -> None:
        if self._participant is None:
            self._participant = Participant(replace(self._site, name=identity.name), self._factory)
        participant, assembler = self._participant, Assembler()
        with (
            closing(Connection(identity, MAX_FRAME_BYTES)) as connection,
            connection.explained(),
            closing(_Stream(connection, self._daemon, self._health_file)) as stream,
        ):
            self._stream = stream
            if self._stopping.is_set():
                return
            for count, frame in enumerate(stream.frames):
                if not count:
                    log.info("%s is connected to %s.", identity.name, identity.address)
                    self._complaint = ""
                    stream.show_health()
                elif count == 2:  # a stream that breaks at once earns no fresh start
                    self._waits = pauses()
                whole = assembler.feed(frame, participant.size_limit)
                stream.heartbeat.heard(assembler.midway)
                if whole:
                    self._answer(participant, whole[0], stream)
                    del whole

    def _answer(self, participant: Participant, message: Message, stream: "_Stream") -> None:
        if message.kind in (Kind.OPEN, Kind.CLOSE):
            verb = "opens" if message.kind == Kind.OPEN else "is over"
            log.info("Run %d %s.", message.run, verb)
            self._watch_data(message)
        stream.listening = False
        if reply := participant.handle(message):
            stream.outbox.put(pack(reply).frames())
        stream.listening = True

    def _watch_data(self, message: Message) -> None:
        data, (run, before) = self._site.data, self._data_as_read
        now = _changed_at(data)
        if message.run != run:
            self._data_as_read = message.run, now
        elif message.kind == Kind.CLOSE and now != before:
            log.warning("%s changed during run %d, which kept what it had read.", data, run)

    def _complain(self, error: Exception) -> None:
        refused = isinstance(error, PacketError)
        text = f"A message was refused, as {error}." if refused else str(error)
        if not self._complaint and not self._stopping.is_set():
            log.info("%s Trying again until it works.", text)
        self._complaint = text


def _changed_at(data: Path | None) -> int | None:
    with suppress(OSError):
        if data and data.is_file():
            return data.stat().st_mtime_ns
    return None


def _check_health_file(path: Path) -> None:
    try:
        path.touch()
        path.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Change --health-file.") from None


class _Stream:
    """One stream, with a thread that keeps its heartbeat going through a long step."""

    def __init__(self, connection: Connection, daemon: str, health_file: Path | None) -> None:
        self.outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self.heartbeat, self.listening = Heartbeat(), True
        self._health_file, self._accepted = health_file, False
        self._closed = threading.Event()
        metadata: dict[str, Any] = {service.DAEMON_KEY: daemon, service.CODECS_KEY: self_test()}
        self.frames = connection.call("Work", self._outgoing(), **metadata)
        threading.Thread(target=self._beat, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.frames.cancel()
        self.outbox.put(None)
        if self._health_file:
            with suppress(OSError):
                self._health_file.unlink()

    def show_health(self) -> None:
        self._accepted = True
        if self._health_file:
            with suppress(OSError):  # a full disk must not stop the heartbeat
                self._health_file.touch()

    def _outgoing(self) -> Iterator[bytes]:
        while frames := self.outbox.get():
            yield from frames

    def _beat(self) -> None:
        while not self._closed.wait(Heartbeat.TICK_SECONDS):
            if self.listening and not self.heartbeat.tick():
                return self.close()
            if self.outbox.empty():
                self.outbox.put([HEARTBEAT])
            if self._accepted and self.frames.is_active():
                self.show_health()
        return None
