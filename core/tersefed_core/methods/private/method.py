"""A method that sees the rows only through sums that are clipped, and then noisy."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import ClassVar, TypeVar

from tersefed_core.aggregation.fields import Sum
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Array
from tersefed_core.errors import NonFiniteError
from tersefed_core.methods.ends import State, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Script
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.privacy import noise
from tersefed_core.privacy.clipped import NOISY, TALLY, TALLY_FIELD, Clipped, ClippedSum
from tersefed_core.privacy.settings import Privacy
from tersefed_core.tasks.agreement import Findings
from tersefed_core.tasks.task import Batch

S = TypeVar("S", bound=MethodSettings)


class Spent(Exception):
    """A site has used the run's whole ε, as faults took some of it. The run ends where it is."""


@dataclass(frozen=True)
class Noisy:
    """A clipped sum over all members' rows, with no weights."""

    total: Array
    deviation: float
    """Of the noise that each value really has."""
    excess: float
    """That, over what one curator would add."""


def on_excess(excess: float) -> list[str]:
    """A note, if the sites add more noise than sharing it explains."""
    note = (
        f"The noise is {excess:.1f} times what it would be with all rows in one place, because a "
        "site with a budget or partners splits the noise only with its partners. Owners can list "
        "each other with --partners."
    )
    return [note] if excess > 1.5 else []


class PrivateMethod(Method[S]):
    """Give `declare`, `lead`, `apply` and `clipped_sum`. In `lead`, ask with `release`.

    Every member answers every round, so no mask is ever opened. One that is late is left out, and
    the others go on in a new epoch.
    """

    exact: ClassVar[bool] = False
    keeps_sums: ClassVar[bool] = False
    saves_every_round: ClassVar[bool] = False
    """For a method with few rounds, as one that a restart forgets is paid for again."""
    privacy: Privacy
    sums: Sequence[ClippedSum]
    partners = 0
    """At the coordinator, the fewest that any member with partners has."""
    _wanted: Sum

    @abstractmethod
    def declare(self) -> Sequence[ClippedSum]:
        """The sum that answers each action, from the privacy, the settings and the layout alone."""

    @abstractmethod
    def clipped_sum(self, turn: Turn, batch: Batch | None) -> Array:
        """The sum over `batch`, or over all rows, of one vector for each row.

        That vector has a norm of at most 1 and rests on no other row, whatever was broadcast and
        whatever the row holds. No row may raise an error. A batch may be empty.
        """

    def findings(self, state: State) -> Findings:
        """What the noisy sums say of the model. A private run asks for no report."""
        return Findings()

    def keep_within(self, privacy: Privacy) -> None:
        """Each end calls it before round 1."""
        self.privacy = privacy
        self.sums = self.declare()

    def release(
        self, broadcast: Broadcast, within: tuple[float, float] | None = None
    ) -> Script[Noisy]:
        """One round, for the sum of the broadcast's action. `within` is as for a `Sum`."""
        own = self.sums[broadcast.action]
        self._wanted = Sum((own.size,), within or (own.deviation / 256, 2**32))
        told = Broadcast(broadcast.action, broadcast.packets, [*broadcast.scalars, self.partners])
        try:
            total = yield Ask(told, fields=(NOISY, TALLY), calls=own.mechanism.rate)
        except NonFiniteError:
            # A site that lost its place has drawn other noise than its partners count on.
            again = Broadcast(told.action, (), told.scalars)
            total = yield Ask(again, fields=(NOISY, TALLY), calls=own.mechanism.rate)
        counted, variance = total[TALLY]
        if round(counted) < len(total.sites):
            raise Spent
        return Noisy(total[NOISY], own.deviation * sqrt(variance), sqrt(variance))

    def answer(self, turn: Turn) -> Answer:
        own = self.sums[turn.action]

        def total() -> Array:
            rate = own.mechanism.rate
            batch = None if rate == 1 else noise.poisson_sample(turn.task.rows, rate)
            return self.clipped_sum(turn, batch)

        return Answer(noisy=Clipped(own, total, int(turn.scalars[-1])))

    @property
    def only_sums(self) -> bool:
        return True

    def layout_of_ask(self, ask: Ask) -> ReplyLayout:
        return ReplyLayout({NOISY: self._wanted, TALLY: TALLY_FIELD} if ask.fields else {})

    def lay_out(self, answer: Answer) -> tuple[dict[str, Clipped], ReplyLayout]:
        size = answer.fields[NOISY].sum.size
        return answer.fields, ReplyLayout({NOISY: Sum((size,)), TALLY: TALLY_FIELD})
