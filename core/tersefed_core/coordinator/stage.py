"""The phases of a run, and what it holds while it is in one.

    phase        waits for                       then
    GATHERING    the sites' summaries            AGREEING
    AGREEING     replies to the set-up's script  SOLVING, or CONCLUDING if the method is done
    SOLVING      replies to the method's rounds  CONCLUDING
    CONCLUDING   replies to the last report      ENDED

From AGREEING, SOLVING and CONCLUDING the run regroups, which is to go back to GATHERING, when a
needed member is left out, a summary or an owner's rules change, or a site loses a memory that
others rely on. Before CONCLUDING it also does so for a newcomer. A stop or a failure leads from any
phase to ENDED. `Stage.enter` is the only way into a phase.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from tersefed_core.coordinator.checkpoint import RunState
from tersefed_core.coordinator.deadlines import Clocks
from tersefed_core.coordinator.epoch import Epoch
from tersefed_core.coordinator.exchange import Exchange
from tersefed_core.coordinator.requests import Requests


class Phase(Enum):
    """What a run is doing. The table above has the transitions."""

    GATHERING = auto()
    AGREEING = auto()
    SOLVING = auto()
    CONCLUDING = auto()
    ENDED = auto()


TRANSITIONS = {
    Phase.GATHERING: {Phase.AGREEING, Phase.ENDED},
    Phase.AGREEING: {Phase.SOLVING, Phase.CONCLUDING, Phase.GATHERING, Phase.ENDED},
    Phase.SOLVING: {Phase.CONCLUDING, Phase.GATHERING, Phase.ENDED},
    Phase.CONCLUDING: {Phase.GATHERING, Phase.ENDED},
    Phase.ENDED: set(),
}


@dataclass(slots=True)
class Stage:
    """Where a run is."""

    state: RunState | None = None
    epochs: int = 0
    """The highest number that an epoch has had."""
    phase: Phase = Phase.GATHERING
    paused: bool = False
    epoch: Epoch | None = None
    script: Requests[Any] | None = None
    exchange: Exchange | None = None
    """The script's open request."""
    clocks: Clocks = field(default_factory=Clocks)

    def enter(self, phase: Phase, script: Requests[Any] | None = None) -> None:
        """Drops whatever the last phase was doing."""
        assert phase in TRANSITIONS[self.phase], (self.phase, phase)
        self.phase, self.script, self.exchange = phase, script, None
        self.clocks = Clocks(self.clocks.pace)
        if script is None:
            self.epoch = None

    def regroup(self) -> None:
        self.enter(Phase.GATHERING)
