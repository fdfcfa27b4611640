"""The coordinator, as the identity in a state folder reaches it."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tersefed_client.connection import UnreachableError
from tersefed_client.remote import Remote
from tersefed_core.coordinator.record import Record
from tersefed_core.errors import InputError, TersefedError
from tersefed_proto.identity import IDENTITY_FILE, VIEWER_FILE


def identity_file(state: Path) -> Path:
    """A coordinator's own folder has a viewer's identity beside the operator's."""
    viewer = state / VIEWER_FILE
    return viewer if viewer.exists() else state / IDENTITY_FILE


def encodable(record: Record) -> Record:
    """Half a surrogate pair in one name must not break the page for everyone."""
    return dict(json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace")))


class Source:
    """The dashboard's connections to the coordinator."""

    def __init__(self, state: Path, address: str | None) -> None:
        self._state, self._address = state, address
        self._shared: Remote | None = None
        self._lock = threading.Lock()

    def connect(self) -> Remote:
        """A connection of the caller's own, so that a stalled download holds nobody else up."""
        try:
            return Remote(identity_file(self._state), self._address)
        except InputError:
            raise UnreachableError("The dashboard has not joined its coordinator yet.") from None

    @contextmanager
    def shared(self) -> Iterator[Remote]:
        """After a failure the identity is read again, as its address or secret may be new."""
        with self._lock:
            remote = self._shared = self._shared or self.connect()
        try:
            yield remote
        except (TersefedError, ValueError) as error:
            if remote is not self._shared:  # another call failed, and closed it under this one
                raise UnreachableError("The link to the coordinator broke.") from None
            if not isinstance(error, InputError):
                self.close()
            raise

    def close(self) -> None:
        """Ends every call that still waits on the shared connection."""
        with self._lock:
            remote, self._shared = self._shared, None
        if remote:
            remote.close()
