"""The queue of jobs. A site works for one run at a time, and jobs take it in order.

A job may pass an earlier one in two cases: they share no site, or the earlier one is stuck, which
is to lack its quorum for sites that are absent or that their owners hold back. A stuck run that
has begun is then paused. It keeps its place, and goes on once its sites are back and free.

A run that goes on without a site which is left out or held back does not keep it from others.
"""

import asyncio
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from tersefed_core.coordinator.instructions import Event
from tersefed_core.coordinator.plan import check_job
from tersefed_core.coordinator.record import Outcome, make_record
from tersefed_core.coordinator.run import Run
from tersefed_core.errors import InputError, TersefedError, listing
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Kind, Message
from tersefed_core.protocol.standing import WILLING, Standing, notice_of_ended
from tersefed_proto.frames import pack
from tersefed_server import connections
from tersefed_server.callers import OWN_OPERATOR, Callers
from tersefed_server.connections import Connections
from tersefed_server.crashes import Crashes
from tersefed_server.disk import WRITE_ERRORS
from tersefed_server.driver import Driver, log_event
from tersefed_server.memory import Memory
from tersefed_server.store import Entry, Store
from tersefed_server.streams import Stream

MAX_QUEUED = 10_000
_UNRECORDED = "(not recorded)"
"""The submitter of a job that the first release accepted."""


class Scheduler:
    """Starts each queued job once its sites are free, and routes their messages to it."""

    def __init__(
        self, store: Store, callers: Callers, sites: Connections, crashes: Crashes, memory: Memory
    ) -> None:
        self._store, self._callers, self._sites = store, callers, sites
        self._crashes, self.memory = crashes, memory
        self.unfinished = {entry.id: entry for entry in store.unfinished()}
        self.drivers: dict[int, Driver] = {}
        self._ended = {number: asyncio.Event() for number in self.unfinished}
        self._given_up: dict[str, str] = {}
        self._stuck: dict[int, Set[str]] = {}
        """The stuck jobs, each with its absent sites."""
        self._loop, self._is_due, self._closed = asyncio.get_running_loop(), False, False
        sites.listener = self
        self._arrange()
        self._pause_the_interrupted()
        for number in store.stopped():
            with suppress(*WRITE_ERRORS):
                self.stop(number)
        self._arrange_after_grace()

    # Jobs.

    def submit(self, job: Job, init: Path | None, who: str) -> int:
        expired = () if job.sites.names else self._callers.sites("expired")
        sites = job.sites.chosen([site for site in self._callers.sites() if site not in expired])
        check_job(job, sites)
        if len(self.unfinished) >= MAX_QUEUED:
            raise InputError(
                f"{MAX_QUEUED:,} jobs are queued already. Wait for some to end, or stop them with "
                "`tersefed stop`."
            )
        entry = self._store.accept(job.as_given(), sites, init, who)
        self.unfinished[entry.id], self._ended[entry.id] = entry, asyncio.Event()
        self._arrange()
        return entry.id

    def stop(self, number: int) -> None:
        if driver := self.drivers.get(number):
            driver.tell(driver.run.stop)
        elif entry := self.unfinished.get(number):
            self._end_unstarted(entry, "stopped", "An operator stopped the run before it began.")
            self._arrange()
        else:
            status = self._store.describe(number)["record"]["status"]
            raise InputError(f"Run {number} has already ended as {status}.")

    async def wait(self, number: int, seconds: float) -> None:
        if seconds > 0 and (ended := self._ended.get(number)):
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)

    def holdup(self, number: int) -> str:
        """Why a queued or paused run is not under way."""
        if missing := self._stuck.get(number):
            holds = self._sites.holds(self.unfinished[number].uid)
            names = listing(f"{site} ({holds.get(site, 'offline')})" for site in sorted(missing))
            return f"{self._ahead_of(number)} It also needs {names}."
        return self._ahead_of(number)

    def _ahead_of(self, number: int) -> str:
        entry, verb = self.unfinished[number], "Paused" if number in self.drivers else "Queued"
        if holders := self.memory.blockers(number):
            return (
                f"Waiting for the coordinator's memory, held by run {listing(map(str, holders))}."
            )
        working = [(n, driver.sites_in_use()) for n, driver in self.drivers.items()]
        earlier = ((n, other.members) for n, other in self.unfinished.items() if n < number)
        for other, sites in chain(working, earlier):
            if shared := entry.members & sites:
                return f"{verb} behind run {other}, which uses {listing(sorted(shared))}."
        return "About to start."

    def close(self) -> None:
        self._closed = True
        for driver in self.drivers.values():
            driver.suspend()

    # Whose turn it is.

    def arrange_soon(self) -> None:
        """However many ask before the loop comes round, it is done once."""
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._arrange)

    def _arrange_after_grace(self) -> None:
        self._loop.call_later(connections.GRACE_SECONDS + 0.01, self.arrange_soon)

    def _pause_the_interrupted(self) -> None:
        """A run that has begun is never only queued, or a stop would end it without its model."""
        expired = set(self._callers.sites("expired"))
        for number, entry in list(self.unfinished.items()):
            if entry.had_begun and number not in self.drivers:
                self._start(entry, expired)
                if driver := self.drivers.get(number):
                    driver.tell(driver.run.pause)

    def _arrange(self) -> None:
        self._is_due = False
        if self._closed or not self.unfinished:
            return
        expired = set(self._callers.sites("expired"))
        for driver in list(self.drivers.values()):
            _excuse(driver, expired)
            for site in sorted(driver.run.held):
                self._is_kept_from(driver, site)
        absent = self._sites.absent(self._callers.sites()) - self._given_up.keys()
        stuck = self._stuck = {
            number: missing
            for number, entry in self.unfinished.items()
            if (missing := self._missing(entry, absent)) and self._is_stuck(entry, missing, expired)
        }
        working = {n: driver for n, driver in self.drivers.items() if not driver.run.paused}
        taken = {
            s for n, driver in working.items() if n not in stuck for s in driver.sites_in_use()
        }
        for number, entry in list(self.unfinished.items()):
            if number in working or number in stuck or self.memory.blockers(number):
                continue
            if taken.isdisjoint(entry.members):
                for other in (working[n] for n in sorted(working.keys() & stuck.keys())):
                    if not other.run.paused and not other.entry.members.isdisjoint(entry.members):
                        other.tell(other.run.pause)
                self._start(entry, expired)
            taken |= entry.members
        # Where nobody else wants its sites, a stuck job begins: it then says whom it waits for.
        taken.update(*(driver.entry.members for driver in self.drivers.values()))
        for number in sorted(stuck.keys() & self.unfinished.keys() - self.drivers.keys()):
            if taken.isdisjoint((entry := self.unfinished[number]).members):
                self._start(entry, expired)
            taken |= entry.members

    def _missing(self, entry: Entry, absent: Set[str]) -> Set[str]:
        driver = self.drivers.get(entry.id)
        held = driver.run.held if driver else self._sites.holds(entry.uid).keys()
        return entry.members & (absent | held if held else absent)

    def _is_stuck(self, entry: Entry, missing: Set[str], expired: Set[str]) -> bool:
        if driver := self.drivers.get(entry.id):
            return not driver.run.outcome and driver.run.is_stuck(missing)
        rules = entry.job.get("sites", {})
        if quorum := rules.get("quorum"):
            return bool(len(entry.members - missing) < quorum)
        return bool(rules.get("names")) or not missing <= expired

    def _start(self, entry: Entry, expired: Set[str]) -> None:
        if driver := self.drivers.get(entry.id):
            return driver.tell(driver.run.resume)
        try:
            if verdict := self._crashes.verdict(entry.id):
                raise TersefedError(verdict)
            run, fell_back = self._load(entry)
        except Exception as error:  # one bad run must not keep the others from starting
            known = isinstance(error, TersefedError)
            message = str(error) if known else f"The run cannot be loaded: {error!r}"
            with suppress(*WRITE_ERRORS):  # it is tried again at the next tick
                self._end_unstarted(entry, "failed", message)
            return None
        driver = self.drivers[entry.id] = Driver(
            entry, run, self._store, self._sites.streams, self._crashes, self._changed
        )
        driver.begin(fell_back)
        invited = set(self._callers.sites())
        for site in entry.sites:
            if site not in invited:
                driver.tell(run.expel, site, "it was revoked")
            elif site in self._given_up:
                driver.tell(run.expel, site, self._given_up[site])
            elif site in self._sites.streams and not self._is_kept_from(driver, site):
                driver.tell(run.connect, site)
        _excuse(driver, expired)
        return driver.tell(run.tick)

    def _load(self, entry: Entry) -> tuple[Run, bool]:
        self._crashes.mark(entry.id, 0)
        try:
            job, claim = self._store.job(entry.id), partial(self.memory.claim, entry.id)
            checkpoint, fell_back = self._store.checkpoint(entry)
            # A change in a site's data takes some runs back to the model that they began with.
            init = self._store.init(entry.id) if job.task.starts_again or not checkpoint else None
            row = self._store.row(entry.id)
            who = row["submitter"] or _UNRECORDED
            run = Run(
                *(entry.id, job, entry.sites, pack, init, checkpoint),
                uid=entry.uid,
                claim=claim,
                alone=len(self._callers.sites()) - len(self._callers.sites("expired")) == 1,
                submitter="" if who == OWN_OPERATOR else who,
                had_init=bool(row["init_checksum"]),
            )
            return run, fell_back
        finally:
            self._crashes.mark(0, 0)

    def _end_unstarted(self, entry: Entry, status: str, message: str) -> None:
        self._store.finish(entry, Outcome(make_record(status, message, entry.job), None))
        log_event(entry.id, Event(0, "ended", f"{status}: {message}"))
        self._forget(entry.id)

    def _changed(self, driver: Driver) -> None:
        """Its run has paused, or has ended and is saved."""
        if driver.run.outcome:
            del self.drivers[driver.entry.id]
            self._forget(driver.entry.id)
        self.arrange_soon()

    def _forget(self, number: int) -> None:
        for site in self.unfinished.pop(number).members & self._sites.holding.keys():
            self._tell_of_ended(site)
        self.memory.release(number)
        self._ended.pop(number).set()
        self.arrange_soon()

    # Sites.

    def connected(self, site: str) -> None:
        for driver in self._drivers_at(site):
            if not self._is_kept_from(driver, site):
                driver.tell(driver.run.connect, site)
        self.arrange_soon()

    def disconnected(self, stream: Stream) -> None:
        for driver in self._drivers_at(stream.site):
            driver.tell(partial(driver.run.disconnect, worker=stream.daemon), stream.site)
            if stream.refusal and not driver.run.paused:
                driver.tell(driver.run.refuse, stream.site, stream.refusal)
        self._arrange_after_grace()

    def deliver(self, stream: Stream, message: Message, size: int) -> None:
        driver, site = self.drivers.get(message.run), stream.site
        is_current = self._sites.streams.get(site) is stream
        if message.kind == Kind.NOTICE:
            if is_current:
                self._hear_notice(site, Standing.parse(message))
        elif driver and is_current and site in driver.entry.members and not driver.run.paused:
            driver.tell(driver.run.receive, site, message, size)

    def _hear_notice(self, site: str, standing: Standing) -> None:
        self._sites.hear(site, standing)
        for driver in self._drivers_at(site):
            self._is_kept_from(driver, site)
        if site in self._sites.holding:
            self._tell_of_ended(site)
        self.arrange_soon()

    def _is_kept_from(self, driver: Driver, site: str) -> bool:
        """Tells the run whether the site's owner, or another run, keeps the site from it."""
        standing, run = self._sites.holding.get(site, WILLING), driver.run
        if refusal := standing.refused.get(driver.entry.uid):
            driver.tell(run.expel, site, refusal)
            return True
        others = (own for own in self._drivers_at(site) if own is not driver and own.run.uses(site))
        busy = "" if run.paused else next((f"working for run {own.entry.id}" for own in others), "")
        driver.tell(run.hold, site, hold := standing.hold(driver.entry.uid) or busy)
        return bool(hold)

    def _tell_of_ended(self, site: str) -> None:
        """So that its owner is not asked about a run that is over."""
        standing, live = self._sites.holding[site], {own.uid for own in self.unfinished.values()}
        if ended := {*standing.undecided, *standing.refused} - live:
            self._sites.streams[site].send(pack(notice_of_ended(ended)))

    def give_up_on(self, site: str, reason: str) -> None:
        self._given_up[site] = reason
        self.expel(site, reason)

    def expel(self, site: str, reason: str) -> None:
        for driver in self._drivers_at(site):
            driver.tell(driver.run.expel, site, reason)
        self.arrange_soon()

    def _drivers_at(self, site: str) -> Iterator[Driver]:
        return (d for d in list(self.drivers.values()) if site in d.entry.members)


def _excuse(driver: Driver, expired: Set[str]) -> None:
    """A job that names its sites waits on, as a new invitation may follow."""
    if not driver.run.job.sites.names:
        for site in sorted(driver.entry.members & expired):
            driver.tell(driver.run.excuse, site, "its invitation expired unused")
