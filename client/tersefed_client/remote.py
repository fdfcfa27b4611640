"""An operator's or a viewer's calls to a coordinator."""

import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, TypeVar

from tersefed_client.connection import Connection, UnreachableError, pauses
from tersefed_core.coordinator.record import Record
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError
from tersefed_core.files import writing_to
from tersefed_core.job import Job
from tersefed_core.results import MODEL, load_model, save_model
from tersefed_proto import tersefed_pb2 as pb
from tersefed_proto.curves import Curve
from tersefed_proto.frames import CHUNK_BYTES
from tersefed_proto.identity import Identity

log = logging.getLogger("tersefed.client")

T = TypeVar("T")
TIMEOUT_SECONDS = 30.0


class Remote:
    """Each call is made once, and raises UnreachableError if the coordinator is down."""

    def __init__(self, identity_file: Path, address: str | None = None) -> None:
        """`address` is used in place of the identity's."""
        self._identity_file, self._address = identity_file, address
        self._connection = Connection(self._identity())

    def close(self) -> None:
        self._connection.close()

    def persist(self, call: Callable[[], T], seconds: float) -> T:
        """Repeats `call` for up to `seconds` while the coordinator cannot be reached."""
        give_up, waits = time.monotonic() + seconds, pauses(1.0)
        must_tell = seconds == inf
        while True:
            try:
                return call()
            except UnreachableError as error:
                if time.monotonic() >= give_up:
                    raise
                if must_tell:
                    must_tell = False
                    log.warning("%s Trying again until it works.", error)
            time.sleep(next(waits))
            self.refresh()

    def refresh(self) -> None:
        """Follows a coordinator that has written another address into its own folder."""
        identity = self._identity()
        if identity != self._connection.identity:
            self.close()
            self._connection = Connection(identity)

    def invite(self, name: str, role: str, valid_seconds: float) -> str:
        request = pb.InviteRequest(name=name, role=role, valid_seconds=valid_seconds)
        return str(self._unary("Invite", request).token)

    def revoke(self, name: str) -> list[str]:
        return list(self._unary("Revoke", pb.Name(name=name)).names)

    def submit(self, job: Job, init: Document | None) -> int:
        with _scratch_model() as path:
            if init:
                save_model(init, path)
            return int(self._unary("Submit", _submission(job, path if init else None), None).run)

    def stop(self, run: int) -> None:
        self._unary("Stop", pb.RunNumber(run=run))

    def delete(self, runs: Sequence[int], older_than: float, dry_run: bool) -> list[int]:
        request = pb.DeleteRequest(runs=runs, older_than_seconds=older_than, dry_run=dry_run)
        return list(self._unary("Delete", request, None).runs)

    def audit(self, since: float) -> list[Record]:
        entries: list[Record] = []
        request = pb.AuditRequest(since=since)
        while page := json.loads(self._unary("Audit", request).text):
            entries += page
            request.after_id = page[-1]["id"]
        return entries

    def site(self, name: str) -> Record:
        return dict(json.loads(self._unary("Site", pb.Name(name=name)).text))

    def status(self, ended_runs: int = 0) -> Record:
        return dict(json.loads(self._unary("Status", pb.StatusRequest(ended_runs=ended_runs)).text))

    def describe(
        self, run: int, wait_seconds: float = 0.0, after_event: int = 0, measured_since: int = 0
    ) -> Record:
        request = pb.DescribeRequest(
            run=run,
            wait_seconds=wait_seconds,
            after_event=after_event,
            measured_since=measured_since,
        )
        answer = self._unary("Describe", request, TIMEOUT_SECONDS + wait_seconds)
        return dict(json.loads(answer.text))

    def curve(self, run: int, after_round: int = 0, with_sites: bool = False) -> Iterator[Curve]:
        """A run's curve in parts, so that a long one need not be held whole."""
        request = pb.CurveRequest(run=run, after_round=after_round, with_sites=with_sites)
        with self._connection.explained():
            yield from map(Curve.from_block, self._connection.call("Curve", request))

    def model_bytes(self, run: int, now: bool = False) -> Iterator[bytes]:
        with self._connection.explained():
            for part in self._connection.call("Model", pb.ModelRequest(run=run, now=now)):
                yield part.data

    def model(self, run: int, now: bool = False) -> Document | None:
        """None if the run ended before it had one."""
        with _scratch_model() as path:
            with path.open("wb") as file:
                file.writelines(self.model_bytes(run, now))
            try:
                return load_model(path) if path.stat().st_size else None
            except DamagedError:
                raise DamagedError(
                    f"Run {run}'s model is damaged at the coordinator. Get it from a backup."
                ) from None

    def _identity(self) -> Identity:
        identity = Identity.load(self._identity_file)
        return replace(identity, address=self._address or identity.address)

    def _unary(self, name: str, request: Any, timeout: float | None = TIMEOUT_SECONDS) -> Any:
        with self._connection.explained():
            return self._connection.call(name, request, timeout)


@contextmanager
def _scratch_model() -> Iterator[Path]:
    with writing_to("the temporary folder (TMPDIR)"), tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch, MODEL)


def _submission(job: Job, init: Path | None) -> Iterator[pb.SubmitPart]:
    yield pb.SubmitPart(job_json=json.dumps(job.as_given()))
    if init:
        with init.open("rb") as file:
            while data := file.read(CHUNK_BYTES):
                yield pb.SubmitPart(init_model=data)
    yield pb.SubmitPart(last=True)
