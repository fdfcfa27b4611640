"""What a run asks its driver to do, in order."""

from dataclasses import dataclass

from tersefed_core.coordinator.traffic import Traffic
from tersefed_core.documents import Document
from tersefed_core.errors import printable
from tersefed_core.protocol.messages import Pack, Parcel
from tersefed_core.tasks.metrics import Metrics


@dataclass(slots=True)
class Send:
    """Send a message to a site."""

    site: str
    parcel: Parcel


@dataclass(slots=True)
class Save:
    """Write a checkpoint."""

    checkpoint: Document
    opens_epoch: bool
    """If so, it must be on disk before the messages that follow it are sent."""


@dataclass(slots=True)
class Row:
    """One point of the run's curve. Counts are totals so far."""

    round: int
    seconds: float
    residual: float | None
    loss: float | None
    bytes_up: int
    bytes_down: int
    bytes_float32: int
    """The bytes in both directions, had every vector been sent in float32."""
    operator_calls: float
    answers: dict[str, float]
    """Seconds that each site took to answer."""
    late: tuple[str, ...] = ()
    """The sites that were asked, and missed the deadline."""
    absent: tuple[str, ...] = ()
    """The sites that were offline or left out."""


@dataclass(slots=True)
class Measured:
    """The task's pooled metrics after a round."""

    round: int
    metrics: Metrics


@dataclass(slots=True)
class Event:
    """A line of the run's history, for people to read."""

    round: int
    kind: str
    """joined, left, late, rejected, error, agreed, members, restarted, paused, resumed, damaged
    or ended."""
    text: str
    site: str = ""


Instruction = Send | Save | Row | Measured | Event


class Outbox:
    """Collects one run's instructions for its driver, and counts the bytes that they send."""

    def __init__(self, run: int, traffic: Traffic, pack: Pack) -> None:
        self.run, self.traffic, self.pack = run, traffic, pack
        self._instructions: list[Instruction] = []

    def put(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def send(self, site: str, parcel: Parcel) -> None:
        self.traffic.sent(site, parcel.message, parcel.size)
        self._instructions.append(Send(site, parcel))

    def note(self, kind: str, text: str, site: str = "") -> None:
        self.put(Event(self.traffic.rounds, kind, printable(text), site))

    def drain(self) -> list[Instruction]:
        instructions, self._instructions = self._instructions, []
        return instructions
