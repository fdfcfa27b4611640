"""Which sites are connected, and when each was last heard."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

import grpc

from tersefed_core.protocol.standing import Standing
from tersefed_server.callers import Callers
from tersefed_server.disk import WRITE_ERRORS
from tersefed_server.streams import Stream

log = logging.getLogger("tersefed.coordinator")

GRACE_SECONDS = 5.0
"""A site counts as absent once it has been offline so long. A sound worker is back within 3 s."""
_SAVE_SECONDS = 60.0
"""How often the times of contact are saved, for a coordinator that is killed."""
_SUPERSEDED = "A newer worker connected with this identity. Give each worker its own token."


class Listener(Protocol):
    """Hears of each site that comes or goes."""

    def connected(self, site: str) -> None: ...

    def disconnected(self, stream: Stream) -> None: ...


class Connections:
    """One stream for each site that is online."""

    listener: Listener

    def __init__(self, callers: Callers) -> None:
        self.streams: dict[str, Stream] = {}
        self.holding: dict[str, Standing] = {}
        """The sites that are online, and whose owners hold some run back."""
        self.budgets: dict[str, Standing] = {}
        """The last word of each site that has a privacy budget."""
        self._callers = callers
        self._superseded: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=16))
        self._began = self._saved_at = time.monotonic()
        self._left_at: dict[str, float] = {}
        self._unsaved: dict[str, float] = {}

    def attach(self, stream: Stream) -> None:
        site = stream.site
        if older := self.streams.get(site):
            if stream.daemon in self._superseded[site]:
                return stream.cut(grpc.StatusCode.ABORTED, _SUPERSEDED)
            if older.daemon != stream.daemon:
                self._superseded[site].append(older.daemon)
            self.cut(site, grpc.StatusCode.ABORTED, _SUPERSEDED)
        self.streams[site] = stream
        log.info("%s is online.", site, extra={"site": site})
        return self.listener.connected(site)

    def detach(self, stream: Stream) -> None:
        site = stream.site
        if self.streams.get(site) is stream:
            del self.streams[site]
            self.holding.pop(site, None)
            self._left_at[site] = time.monotonic()
            log.info("%s is offline.", site, extra={"site": site})
            self._save([stream])
            self.listener.disconnected(stream)

    def hear(self, site: str, standing: Standing) -> None:
        holds = standing.paused or standing.undecided or standing.refused
        for known, belongs in ((self.holding, holds), (self.budgets, standing.max_epsilon)):
            known.pop(site, None)
            if belongs:
                known[site] = standing

    def holds(self, uid: str) -> dict[str, str]:
        """The sites that do not work for that run yet, each with the reason."""
        return {site: why for site, own in self.holding.items() if (why := own.hold(uid))}

    def cut(self, site: str, code: grpc.StatusCode, reason: str) -> None:
        if stream := self.streams.get(site):
            stream.cut(code, reason)
            self.detach(stream)

    def close(self) -> None:
        for site in list(self.streams):
            self.cut(site, grpc.StatusCode.UNAVAILABLE, "The coordinator is shutting down.")

    def tick(self) -> None:
        for stream in self.streams.values():
            stream.tick()
        is_due = time.monotonic() - self._saved_at >= _SAVE_SECONDS
        if is_due:
            self._saved_at = time.monotonic()
        self._save(s for s in self.streams.values() if is_due or s.ticks == 1)

    def absent(self, sites: Iterable[str]) -> set[str]:
        lately = time.monotonic() - GRACE_SECONDS
        offline = (site for site in sites if site not in self.streams)
        return {site for site in offline if self._left_at.get(site, self._began) <= lately}

    def last_contact(self, site: str) -> float | None:
        """None if the database has the latest."""
        return self.streams[site].heard_at if site in self.streams else self._unsaved.get(site)

    def _save(self, streams: Iterable[Stream]) -> None:
        self._unsaved |= {stream.site: stream.heard_at for stream in streams}
        with suppress(*WRITE_ERRORS):
            self._callers.seen(self._unsaved)
            self._unsaved = {}
