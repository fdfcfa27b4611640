"""Tells a dead link from a slow one.

gRPC's own pings queue behind bulk data, so a timeout short enough to notice a frozen peer would
also cut a slow transfer. Here each end sends a heartbeat at every tick, and any frame counts too.
"""

_SILENT_TICKS = 6
_SLOWDOWN = 12
"""How many times longer than the last chunk the next may take. It may be four times as large."""


class Heartbeat:
    """Counts ticks and not seconds, so that a stall at this end is not held against the other."""

    TICK_SECONDS = 4.0

    def __init__(self) -> None:
        self._silent, self._patience = 0, _SILENT_TICKS

    def heard(self, more_to_come: bool = False) -> None:
        self._patience = max(_SILENT_TICKS, _SLOWDOWN * self._silent * more_to_come)
        self._silent = 0

    def tick(self) -> bool:
        """Whether the other end still counts as alive."""
        self._silent += 1
        return self._silent <= self._patience
