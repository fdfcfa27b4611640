"""The queue of jobs and the connected sites. A site works for one run at a time."""

import asyncio
import logging
from collections import defaultdict, deque
from contextlib import suppress
from itertools import chain
from pathlib import Path

import grpc

from tersefed_core.coordinator.plan import check_job
from tersefed_core.coordinator.record import Outcome, Record, headline, make_record
from tersefed_core.coordinator.run import Run
from tersefed_core.errors import InputError, TersefedError, listing
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Message
from tersefed_proto.frames import pack
from tersefed_server.callers import Callers
from tersefed_server.driver import Driver
from tersefed_server.store import WRITE_ERRORS, Entry, Store
from tersefed_server.streams import Stream

log = logging.getLogger("tersefed.coordinator")

MAX_QUEUED = 10_000
_SUPERSEDED = "A newer worker connected with this identity. Give each worker its own token."


class Scheduler:
    """Starts each queued job once its sites are free, and routes their messages to it."""

    def __init__(self, store: Store, callers: Callers) -> None:
        self._store, self._callers = store, callers
        self.streams: dict[str, Stream] = {}
        self._superseded: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=16))
        self._queue = {entry.id: entry for entry in store.unfinished()}
        self._drivers: dict[int, Driver] = {}
        self._driver_of: dict[str, Driver] = {}
        self._ended = {number: asyncio.Event() for number in self._queue}
        self._given_up: dict[str, str] = {}
        self._closed = False
        self._start_ready()

    # Jobs.

    def submit(self, job: Job, init: Path | None) -> int:
        sites = job.sites.chosen(self._callers.sites())
        check_job(job, sites)
        if len(self._queue) >= MAX_QUEUED:
            raise InputError(
                f"{MAX_QUEUED:,} jobs are queued already. Wait for some, or stop them."
            )
        entry = self._store.accept(job.as_given(), sites, init)
        self._queue[entry.id], self._ended[entry.id] = entry, asyncio.Event()
        self._start_ready()
        return entry.id

    def stop(self, number: int) -> None:
        if driver := self._drivers.get(number):
            driver.tell(driver.run.stop)
        elif entry := self._queue.get(number):
            self._end_unstarted(entry, "stopped", "An operator stopped the run before it began.")
            self._start_ready()
        else:
            status = self._store.describe(number)["record"]["status"]
            raise InputError(f"Run {number} has already ended as {status}.")

    async def wait(self, number: int, seconds: float) -> None:
        if seconds > 0 and (ended := self._ended.get(number)):
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)

    def _start_ready(self) -> None:
        """Starts jobs in order. One may pass another only if they share no site."""
        taken = set(self._driver_of)
        for entry in list(self._queue.values()):
            if self._closed:
                return
            if not taken.isdisjoint(entry.sites) or self._start(entry):
                taken.update(entry.sites)

    def _start(self, entry: Entry) -> bool:
        try:
            init, checkpoint = self._store.init(entry.id), self._store.checkpoint(entry.id)
            run = Run(entry.id, Job.stored(entry.job), entry.sites, pack, init, checkpoint)
        except Exception as error:  # one unreadable run must not keep the others from starting
            cause = error if isinstance(error, TersefedError) else repr(error)
            self._end_unstarted(entry, "failed", f"The run cannot be loaded: {cause}")
            return False
        with suppress(*WRITE_ERRORS):  # the driver reports a full disk
            self._store.start(entry.id, run.traffic.rounds)
        del self._queue[entry.id]
        driver = Driver(entry, run, self._store, self.streams, self._release)
        self._drivers[entry.id] = driver
        self._driver_of.update(dict.fromkeys(entry.sites, driver))
        invited = set(self._callers.sites())
        for site in entry.sites:
            if site not in invited:
                driver.tell(run.expel, site, "it was revoked")
            elif site in self._given_up:
                driver.tell(run.expel, site, self._given_up[site])
            elif site in self.streams:
                driver.tell(run.connect, site)
        driver.tell(run.tick)
        return True

    def _end_unstarted(self, entry: Entry, status: str, message: str) -> None:
        self._store.finish(entry.id, Outcome(make_record(status, message, entry.job), None))
        del self._queue[entry.id]
        self._ended.pop(entry.id).set()

    def _release(self, entry: Entry) -> None:
        del self._drivers[entry.id]
        for site in entry.sites:
            del self._driver_of[site]
        self._ended.pop(entry.id).set()
        asyncio.get_running_loop().call_soon(self._start_ready)

    def close(self) -> None:
        self._closed = True
        for driver in self._drivers.values():
            driver.suspend()
        for site in list(self.streams):
            self.cut(site, grpc.StatusCode.UNAVAILABLE, "The coordinator is shutting down.")

    # Sites.

    def attach(self, stream: Stream) -> None:
        site = stream.site
        if older := self.streams.get(site):
            if stream.daemon in self._superseded[site]:
                return stream.cut(grpc.StatusCode.ABORTED, _SUPERSEDED)
            if older.daemon != stream.daemon:
                self._superseded[site].append(older.daemon)
            self.cut(site, grpc.StatusCode.ABORTED, _SUPERSEDED)
        self.streams[site] = stream
        log.info("%s is online.", site)
        if driver := self._driver_of.get(site):
            driver.tell(driver.run.connect, site)
        return None

    def detach(self, stream: Stream) -> None:
        site = stream.site
        if self.streams.get(site) is not stream:
            return
        del self.streams[site]
        log.info("%s is offline.", site)
        with suppress(*WRITE_ERRORS):
            self._callers.seen(site)
        if driver := self._driver_of.get(site):
            driver.tell(driver.run.disconnect, site)
            if stream.refusal:
                driver.tell(driver.run.refuse, site, stream.refusal)

    def deliver(self, stream: Stream, message: Message, size: int) -> None:
        driver = self._driver_of.get(stream.site)
        if driver and message.run == driver.entry.id and self.streams.get(stream.site) is stream:
            driver.tell(driver.run.receive, stream.site, message, size)

    def cut(self, site: str, code: grpc.StatusCode, reason: str) -> None:
        if stream := self.streams.get(site):
            stream.cut(code, reason)
            self.detach(stream)

    def revoke(self, site: str) -> None:
        self._callers.revoke(site)
        advice = "This identity was revoked. Ask the operator for a new token."
        self.cut(site, grpc.StatusCode.UNAUTHENTICATED, advice)
        self._expel(site, "it was revoked")

    def give_up_on(self, site: str, reason: str) -> None:
        self._given_up[site] = reason
        self._expel(site, reason)

    def _expel(self, site: str, reason: str) -> None:
        if driver := self._driver_of.get(site):
            driver.tell(driver.run.expel, site, reason)

    # What operators and viewers see.

    def status(self, ended_runs: int) -> Record:
        runs = [
            run if run["ended"] else run | headline(self._live_record(run["id"]))
            for run in self._store.headlines(ended_runs)
        ]
        everyone = [self._caller(caller) for caller in self._callers.everyone()]
        return {
            "runs": runs,
            "sites": [caller for caller in everyone if caller["role"] == "site"],
            "users": [caller for caller in everyone if caller["role"] != "site"],
        }

    def describe(self, number: int, after_event: int, measured_since: int) -> Record:
        description = self._store.describe(number, after_event, measured_since)
        description["record"] = description["record"] or self._live_record(number)
        return description

    def _live_record(self, number: int) -> Record:
        if driver := self._drivers.get(number):
            return driver.record()
        entry = self._queue[number]
        ahead = chain((driver.entry for driver in self._drivers.values()), self._queue.values())
        sites = set(entry.sites)
        blocking = next(
            (
                f"Queued behind run {other.id}, which uses {listing(sorted(shared))}."
                for other in ahead
                if other.id < number and (shared := sites.intersection(other.sites))
            ),
            "About to start.",
        )
        return make_record("queued", blocking, entry.job)

    def _caller(self, caller: Record) -> Record:
        name, driver = caller["name"], self._driver_of.get(caller["name"])
        online = name in self.streams
        idle = "offline" if caller["role"] == "site" else "enrolled"
        state = "online" if online else idle if caller["enrolled"] else "invited"
        return {
            "name": name,
            "role": caller["role"],
            "state": "revoked" if caller["revoked"] else state,
            "online": online,
            "last_seen": caller["last_seen"],
            "run": driver.entry.id if driver else None,
        }
