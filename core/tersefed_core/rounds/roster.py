"""Who a run expects, who is there, and who has been left out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tersefed_core.errors import printable
from tersefed_core.tasks.agreement import Summary

MAX_ERRORS = 3
"""In a row, from one site."""
MAX_STRIKES = 3
"""A site that has cost this many epochs stays out, or flapping could stall the run for ever."""
MAX_REPEATS = 10
"""How often a site may have itself asked again with no error, or that could go on for ever."""


@dataclass(slots=True)
class Seat:
    online: bool = False
    summary: Summary | None = None
    errors: int = 0
    repeats: int = 0
    drops: int = 0
    """How often it has gone offline while it owed its current answer."""
    strikes: int = 0
    left_out: str = ""
    """Why the run no longer waits for it."""
    barred: bool = False
    """It cannot come back."""


class Roster:
    def __init__(self, names: Iterable[str], quorum: int | None) -> None:
        self.seats = {name: Seat() for name in sorted(names)}
        self.away = set(self.seats)
        """Those that cannot be asked now: offline, still reading their data, late or barred."""
        self.skipped: list[str] = []
        self._quorum = quorum

    @property
    def quorum(self) -> int:
        return self._quorum or max(len(self.seats) - len(self.skipped), 1)

    @property
    def present(self) -> int:
        return len(self.seats) - len(self.away)

    @property
    def coming(self) -> int:
        """Those present, and those still reading their data."""
        return self.present + sum(self.seats[site].online for site in self.expected())

    def skip(self, site: str, reason: str) -> None:
        """The job itself lets the site stand aside, so it no longer counts towards "all"."""
        self.skipped.append(site)
        self.bar(site, reason)

    def bar(self, site: str, reason: str) -> None:
        self.seats[site].left_out, self.seats[site].barred = printable(reason), True
        self.away.add(site)

    @property
    def spare(self) -> int:
        """How many more sites could be barred before the quorum is out of reach."""
        return sum(not seat.barred for seat in self.seats.values()) - self.quorum

    def leave_out(self, sites: Iterable[str], strike: bool) -> None:
        for site in sites:
            seat = self.seats[site]
            seat.left_out = "it missed the deadline" if seat.online else "it was offline"
            seat.strikes += strike
            self.away.add(site)

    def expected(self) -> list[str]:
        """The sites that are away and still waited for."""
        return sorted(site for site in self.away if not self.seats[site].left_out)

    def choose_members(self, kept: Collection[str] = ()) -> dict[str, Summary]:
        """Those present or `kept`. A flapping site is taken only to make up the quorum."""
        present = {name: seat for name, seat in self.seats.items() if name not in self.away}
        steady = {name for name, seat in present.items() if seat.strikes < MAX_STRIKES}
        chosen = steady if len(steady) >= self.quorum else present.keys()
        for name, seat in present.items():
            seat.left_out = "" if name in chosen else "it dropped out too often"
        return {
            name: seat.summary
            for name, seat in self.seats.items()
            if seat.summary and (name in chosen or (name in kept and not seat.barred))
        }

    def left_out(self) -> dict[str, str]:
        return {name: seat.left_out for name, seat in self.seats.items() if seat.left_out}

    def describe(self, sites: Iterable[str]) -> list[str]:
        return [f"{site} ({self._doing(site)})" for site in sorted(sites)]

    def _doing(self, site: str) -> str:
        seat = self.seats[site]
        if not seat.online:
            return "offline"
        if site not in self.away:
            return "working"
        return "late" if seat.left_out else "reading its data"
