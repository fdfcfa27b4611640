"""The method of a task that needs none: its `Agreement.conclude` takes every round by itself."""

from tersefed_core.errors import InputError, PacketError
from tersefed_core.methods.ends import Lead, Turn
from tersefed_core.methods.exchange import Answer, Broadcast, Replica, Script
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.tasks.agreement import Problem


class Direct(Method[MethodSettings]):
    hands_over = True
    vectors = 8

    @classmethod
    def plan(cls, settings: MethodSettings, problem: Problem, sample: int) -> MethodSettings:
        if not problem.is_direct:
            raise InputError("direct cannot solve this task. Remove method.name.")
        if settings.codecs() or settings.step_size != "auto":
            raise InputError(
                "This task is solved directly, from exact sums, so it has no codecs and no step "
                "size. Remove them from [method]."
            )
        return settings

    @property
    def only_sums(self) -> bool:
        return True

    def lead(self, lead: Lead) -> Script[str | None]:
        yield from ()
        return "The sites' sums are complete."

    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        """It broadcasts nothing."""

    def answer(self, turn: Turn) -> Answer:
        raise PacketError("it asks for a round of a method that has none")
