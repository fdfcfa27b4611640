"""What a run asks its driver to do, in order."""

from dataclasses import dataclass

from tersefed_core.documents import Document
from tersefed_core.rounds.messages import Parcel
from tersefed_core.tasks.agreement import Metrics


@dataclass(slots=True)
class Send:
    site: str
    parcel: Parcel


@dataclass(slots=True)
class Save:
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
    """Both directions, had every vector been sent in float32."""
    operator_calls: float
    answers: dict[str, float]
    """Seconds that each site took to answer."""
    late: tuple[str, ...] = ()
    """Asked, and not waited for."""
    absent: tuple[str, ...] = ()
    """Offline or left out."""


@dataclass(slots=True)
class Measured:
    """The task's pooled metrics after a round."""

    round: int
    metrics: Metrics


@dataclass(slots=True)
class Event:
    round: int
    kind: str
    """joined, left, late, rejected, error, agreed, members, restarted, resumed or ended."""
    text: str
    site: str = ""


Output = Send | Save | Row | Measured | Event
