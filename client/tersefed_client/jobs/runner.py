"""What a job runs in: frames go in, and each whole message gets one answer, which may be empty."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tersefed_core.site.participant import Participant
from tersefed_proto.frames import Assembler, pack

Send = Callable[[Iterable[bytes]], None]
"""Takes the frames of one answer."""
NEW_STREAM = b""
"""In place of a frame: the rest of any message under way will never come."""


@dataclass(frozen=True)
class Death:
    """Why a runner ended by itself."""

    how: str = ""
    """Like "ended with SIGSEGV". It may travel to the coordinator."""
    over_memory: bool = False
    detail: str = ""
    """For the site's own log."""


class Runner(ABC):
    """Serves one job at a time, and tells `on_death`, from any thread, if it can serve no more."""

    def __init__(self, on_death: Callable[["Runner", Death], None]) -> None:
        self._on_death = on_death
        self._owed: deque[Send] = deque()
        """For each message that has not been answered in full, the stream that it came on."""
        self._answered = threading.Condition()
        self._hurried = False

    def feed(self, frame: bytes, completes: Send | None = None) -> None:
        """Never waits for a step. `completes` is where the answer goes, if this ends a message."""
        idle = not self._owed
        if self._hurried:  # the coordinator has gone on to something else
            self._hurried = False
            self._show_hurry(False)
        if completes:
            self._owed.append(completes)
        self._put(frame, idle)

    def hurry(self) -> None:
        """Has the local steps under way end early. It cannot queue behind them as a frame does."""
        self._hurried = True
        self._show_hurry(True)

    def settles(self, seconds: float) -> bool:
        """Whether it has answered everything within that time."""
        with self._answered:
            return self._answered.wait_for(lambda: not self._owed, seconds)

    def _answer(self, frames: Iterable[bytes]) -> None:
        self._owed[0](frames)
        with self._answered:
            self._owed.popleft()
            self._answered.notify()

    @abstractmethod
    def _put(self, frame: bytes, idle: bool) -> None: ...

    @abstractmethod
    def _show_hurry(self, hurried: bool) -> None: ...

    @abstractmethod
    def wait_until_ready(self) -> None:
        """Raises an InputError if it cannot load the owner's code."""

    @abstractmethod
    def is_clean(self) -> bool:
        """Whether the job that it has closed left so little behind that the next may follow."""

    def is_stale(self) -> bool:
        """Whether the owner's code may have been edited since it was loaded."""
        return False

    @abstractmethod
    def retire(self, wait: bool = False) -> None:
        """Lets an idle runner end in good order."""

    @abstractmethod
    def kill(self) -> None:
        """Ends it whatever it is doing."""


def serve(participant: Participant, frames: Iterable[bytes], answer: Send) -> None:
    """The inside of every runner. Raises a PacketError at a message over the run's limit."""
    assembler = Assembler()
    for frame in frames:
        if frame == NEW_STREAM:
            assembler = Assembler()
        elif whole := assembler.feed(frame, participant.size_limit):
            reply = participant.handle(whole[0])
            del whole
            answer(pack(reply).frames() if reply else ())
            del reply
