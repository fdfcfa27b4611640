"""What operators and viewers see: the status, one run, and one site."""

from collections.abc import Mapping
from dataclasses import dataclass

from tersefed_core.coordinator.record import Record, headline, make_record
from tersefed_core.errors import InputError
from tersefed_core.protocol.standing import WILLING
from tersefed_server.callers import Callers
from tersefed_server.connections import Connections
from tersefed_server.disk import Disk
from tersefed_server.scheduler import Scheduler
from tersefed_server.store import Store

_SITE_RUNS, _SITE_EVENTS = 20, 50
_ABOUT_A_RUN = ("id", "submitter", "submitted", "ended", "waiting_since")


@dataclass
class Views:
    """Joins what is stored with what is live."""

    store: Store
    callers: Callers
    sites: Connections
    scheduler: Scheduler
    disk: Disk

    def status(self, ended_runs: int) -> Record:
        runs = self.store.headlines(ended_runs)
        for run in runs:
            if not run["ended"]:
                run |= headline(self._live_record(run))
        everyone = self.everyone()
        return {
            "runs": runs,
            "run_count": self.store.count(),
            "sites": [caller for caller in everyone if caller["role"] == "site"],
            "users": [caller for caller in everyone if caller["role"] != "site"],
            "disk": self.disk.usage(),
        }

    def run(self, number: int, after_event: int, measured_since: int) -> Record:
        run, history = self.live(self.store.describe(number)), self.store.history
        run["events"] = history.events(number, after_event)
        return run | {"measurements": history.measurements(number, measured_since)}

    def live(self, run: Record) -> Record:
        """A stored description, with a record even if the run is unfinished."""
        run["record"] = run["record"] or self._live_record(run)
        return run

    def site(self, name: str) -> Record:
        """Its state, its part in its latest runs, and the latest events about it."""
        for site in self.everyone():
            if (site["name"], site["role"]) == (name, "site"):
                runs = [self._part(name, run) for run in self.store.latest_at(name, _SITE_RUNS)]
                events = self.store.history.events_at(name, _SITE_EVENTS)
                return site | {"runs": runs, "events": events}
        raise InputError(f"There is no site '{name}'. `tersefed status` lists the sites.")

    def _part(self, site: str, run: Record) -> Record:
        record = self.live(run)["record"]
        return (
            {key: run[key] for key in _ABOUT_A_RUN}
            | {key: record[key] for key in ("name", "status", "message", "method", "rounds")}
            | {"site": record["sites"].get(site), "left_out": record["left_out"].get(site)}
        )

    def _live_record(self, run: Record) -> Record:
        """Also clears `waiting_since`, if the run is not waiting."""
        number, scheduler = run["id"], self.scheduler
        if (driver := scheduler.drivers.get(number)) is None:
            return make_record("queued", scheduler.holdup(number), scheduler.unfinished[number].job)
        record = driver.record()
        if driver.run.paused:
            record["message"] = record["message"] or scheduler.holdup(number)
        if record["status"] != "waiting":
            run["waiting_since"] = None
        return record

    def everyone(self) -> list[Record]:
        drivers = self.scheduler.drivers.items()
        run_at = {site: n for n, d in drivers for site in d.sites_in_use()}
        numbers = {entry.uid: number for number, entry in self.scheduler.unfinished.items()}
        everyone = self.callers.everyone()
        for caller in everyone:
            name, online = caller["name"], caller["name"] in self.sites.streams
            if (caller["role"], caller["state"]) == ("site", "enrolled"):
                caller["state"] = "online" if online else "offline"
            seen = self.sites.last_contact(name) or caller["last_seen"]
            caller |= {"online": online, "last_seen": seen, "run": run_at.get(name)}
            if caller["role"] == "site":
                caller |= self._standing(name, numbers)
        return everyone

    def _standing(self, site: str, numbers: Mapping[str, int]) -> Record:
        """`numbers` are those of the unfinished runs, by uid."""
        held, budget = self.sites.holding.get(site, WILLING), self.sites.budgets.get(site, WILLING)
        return {
            "paused": held.paused or None,
            "to_approve": sorted(numbers[uid] for uid in held.undecided if uid in numbers),
            "max_epsilon": budget.max_epsilon,
            "epsilon_left": budget.epsilon_left,
        }
