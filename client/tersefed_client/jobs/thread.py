"""A job in a thread, for a task that no other process could load.

Python cannot kill a thread. This one is left behind at once, and ends at its next line of Python.
"""

import ctypes
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import psutil

from tersefed_client.jobs.keeper import held, pause_within
from tersefed_client.jobs.runner import Death, Runner, serve
from tersefed_core.errors import PacketError
from tersefed_core.site.participant import Participant


class _Abandoned(BaseException):
    """No Exception, so that neither the task nor the participant takes it for a fault."""


class ThreadRunner(Runner):
    """The job's memory is taken to be all that this process has gained since the job opened."""

    def __init__(
        self, participant: Participant, max_memory: int, on_death: Callable[[Runner, Death], None]
    ) -> None:
        super().__init__(on_death)
        self._max_memory, self._ended = max_memory, threading.Event()
        self._frames: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, args=[participant], daemon=True)
        self._answering = False
        participant.hurried = lambda: self._hurried

    def _show_hurry(self, hurried: bool) -> None:
        """The participant reads `_hurried` itself."""

    def _put(self, frame: bytes, idle: bool) -> None:
        if self._thread.ident is None:
            before = held(psutil.Process())
            threading.Thread(target=self._watch, args=[before], daemon=True).start()
            self._thread.start()
        self._frames.put(frame)

    def wait_until_ready(self) -> None:
        """The owner's code is loaded already."""

    def is_clean(self) -> bool:
        return False  # a new thread costs nothing

    def retire(self, wait: bool = False) -> None:
        self._ended.set()
        self._frames.put(None)

    def kill(self) -> None:
        self._ended.set()
        self._frames.put(None)
        if not self._thread.is_alive() or self._thread is threading.current_thread():
            return  # it has ended, or is telling of its own death
        if self._owed and not self._answering:
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Abandoned))
        self._thread.join(1)

    def _serve(self, participant: Participant) -> None:
        with suppress(_Abandoned):
            try:
                serve(participant, self._until_ended(iter(self._frames.get, None)), self._send)
            except PacketError as error:
                self._on_death(self, Death(f"refused a message, as {error}"))
            except MemoryError:
                self._on_death(self, Death(over_memory=True))
            except KeyboardInterrupt:
                self._on_death(self, Death("ended with KeyboardInterrupt"))

    def _send(self, frames: Iterable[bytes]) -> None:
        if self._ended.is_set():
            raise _Abandoned
        self._answering = True
        self._answer(self._until_ended(frames))
        self._answering = False

    def _until_ended(self, frames: Iterable[bytes]) -> Iterator[bytes]:
        for frame in frames:
            if self._ended.is_set():
                raise _Abandoned
            yield frame

    def _watch(self, before: int) -> None:
        process = psutil.Process()
        while (room := self._max_memory - held(process) + before) >= 0:
            if self._ended.wait(pause_within(room)):
                return
        self._on_death(self, Death(over_memory=True))
