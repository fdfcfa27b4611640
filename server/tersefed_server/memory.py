"""Shares the coordinator's memory among the runs under way."""

from tersefed_core.coordinator.footprint import NoRoomError, check_fits
from tersefed_core.coordinator.plan import Plan


class Memory:
    """The bytes that each run holds, and that each paused one is waiting for."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._held: dict[int, int] = {}
        self._wanted: dict[int, int] = {}

    def claim(self, run: int, plan: Plan) -> None:
        self._wanted[run] = check_fits(plan, self.limit)
        if self.blockers(run):
            # Holding nothing while it waits, it can never be what another waiting run waits for.
            self._held.pop(run, None)
            raise NoRoomError
        self._held[run] = self._wanted.pop(run)

    def release(self, run: int) -> None:
        self._held.pop(run, None)
        self._wanted.pop(run, None)

    def blockers(self, run: int) -> list[int]:
        """The runs that hold memory, if they leave too little for what this one wants."""
        others = {other: held for other, held in self._held.items() if other != run}
        fits = run not in self._wanted or self._wanted[run] + sum(others.values()) <= self.limit
        return [] if fits else sorted(others)
