"""What a run has cost: rounds, seconds, operator calls and bytes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from tersefed_core.codecs.codec import Codec
from tersefed_core.protocol.messages import Kind, Message, float32_excess


@dataclass(slots=True)
class SiteTraffic:
    """One site's part of the cost."""

    rounds: int = 0
    updates: int = 0
    """The rounds in which it sent a vector, and so had a say in the model."""
    bytes_up: int = 0
    bytes_down: int = 0
    hurried: int = 0
    """The rounds in which it was asked for the steps that it had taken so far, and sent them."""
    non_finite: int = 0
    """The rounds that went on without it, as it met a NaN or an infinity."""


@dataclass(slots=True)
class Traffic:
    """The totals of a run, over all of its epochs."""

    sites: dict[str, SiteTraffic] = field(default_factory=dict)
    rounds: int = 0
    repeats: int = 0
    """Further trips within rounds, to size a masked sum or to repeat one that did not fit."""
    fewest_summed: int = 0
    """The fewest sites in any sum that the coordinator has read, or 0 before the first."""
    seconds: float = 0.0
    operator_calls: float = 0.0
    local_steps: int = 0
    """Over all sites, as they counted them."""
    bytes_up: int = 0
    bytes_down: int = 0
    bytes_setup: int = 0
    saved_up: int = 0
    saved_down: int = 0
    """How many more bytes the same messages would have taken with their vectors in float32."""

    @classmethod
    def starting(cls, sites: Iterable[str]) -> Self:
        return cls({site: SiteTraffic() for site in sites})

    @property
    def bytes_float32(self) -> int:
        return self.bytes_up + self.bytes_down + self.saved_up + self.saved_down

    def sent(self, site: str, message: Message, size: int) -> None:
        self.sites[site].bytes_down += size
        self.bytes_down += size
        if not self.rounds:
            self._count_setup(message, size)

    def received(self, site: str, message: Message, size: int, codecs: Sequence[Codec]) -> None:
        self.sites[site].bytes_up += size
        self.bytes_up += size
        self.saved_up += float32_excess(message, codecs)
        if not self.rounds:
            self._count_setup(message, size)

    def answered(
        self, sites: Iterable[str], shares: Mapping[str, float], calls: float, updates: bool
    ) -> None:
        """These sites answered a round, at `calls` passes over their rows each."""
        share = 0.0
        for site in sites:
            own = self.sites[site]
            own.rounds += 1
            own.updates += updates
            share += shares[site]
        self.operator_calls += calls * share

    def summed(self, sites: int) -> None:
        self.fewest_summed = min(self.fewest_summed or sites, sites)

    def _count_setup(self, message: Message, size: int) -> None:
        if message.kind != Kind.ROUND:
            self.bytes_setup += size
