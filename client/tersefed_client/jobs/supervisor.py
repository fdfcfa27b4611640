"""Gives each job a runner, ends it with the run, and speaks for a job that can no longer speak."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tersefed_client.jobs.runner import NEW_STREAM, Death, Runner, Send
from tersefed_client.stream import Stream
from tersefed_core.memory import show_size
from tersefed_core.protocol.messages import Error, Kind, Message, size_limit
from tersefed_core.site.gate import Failure, Gate
from tersefed_core.tasks.task import Site
from tersefed_proto.frames import HEARTBEAT, Assembler, pack

log = logging.getLogger("tersefed.worker")

MAX_DEATHS = 3
GRACE_SECONDS = 0.25
"""For a step to end by itself once its run is over."""
LINGER_SECONDS = 1.0
"""A used runner waits this long for a job that is queued, which then needs no new process."""

_NO_PROCESS = Failure(Error.IN_TASK, "It cannot start a process. The site's log has the details.")

Launch = Callable[[Callable[[Runner, Death], None]], Runner]


@dataclass
class _Job:
    run: int
    opening: bytes
    """Its OPEN's first frame. After a restore, two runs can share a number."""
    data_changed_at: int | None
    deaths: int = 0
    failure: Failure | None = None
    """The answer to all that it is asked from now on."""
    is_open: bool = False


class _Nowhere:
    """Room for a payload that only passes through."""

    def __init__(self, size: int) -> None: ...

    def append(self, piece: memoryview) -> None: ...

    def close(self) -> memoryview:
        return memoryview(b"")


class Supervisor:
    """One thread feeds it the stream. Deaths and timers come from others."""

    def __init__(self, site: Site, launch: Launch) -> None:
        self._site, self._launch, self._gate = site, launch, Gate()
        self._lock = threading.RLock()
        self._runner: Runner | None = launch(self._hear_death)
        self._job: _Job | None = None
        self._stream: Stream | None = None
        self._send: Send | None = None
        self._assembler, self._frames_heard = Assembler(_Nowhere), 0
        self._passing, self._asked = False, False
        """Whether the message under way goes to the runner, and whether it wants an answer."""
        self._linger: threading.Timer | None = None
        self._retired: list[Runner] = []

    def wait_until_ready(self) -> None:
        if runner := self._runner:
            runner.wait_until_ready()

    def attach(self, stream: Stream) -> None:
        with self._lock:
            self._stream, self._assembler, self._frames_heard = stream, Assembler(_Nowhere), 0
            self._send = stream.send
            if self._runner and self._passing:
                self._runner.feed(NEW_STREAM)

    def feed(self, frame: bytes) -> bool:
        """Returns whether more of its message is to come. Raises a PacketError."""
        with self._lock:
            self._frames_heard += 1
            assembler = self._assembler
            if not assembler.midway and frame == HEARTBEAT:
                # A run's OPEN follows the first heartbeat at once, so any other ended unheard.
                if self._frames_heard == 2:
                    self._end_job()
                return False
            is_head = not assembler.midway
            # The runner knows the run's own limit. No honest message is near this one.
            whole = assembler.feed(frame, size_limit(self._site.max_memory // 32))
            if is_head:
                self._begin_message(whole[0] if whole else assembler.head, frame)
            if self._passing and self._runner:
                self._runner.feed(frame, self._send if whole else None)
            elif whole and self._asked:
                self._tell_failure()
            return not whole

    def close(self) -> None:
        with self._lock:
            runners, self._runner, self._job = [*self._retired, self._runner], None, None
            if self._linger:
                self._linger.cancel()
        for runner in filter(None, runners):
            if runner.settles(0):
                runner.retire(wait=True)
            runner.kill()

    def _begin_message(self, head: Message, frame: bytes) -> None:
        if head.kind == Kind.OPEN:
            self._open_job(head.run, frame)
        job = self._job if self._job and self._job.run == head.run else None
        if job and head.kind == Kind.CLOSE:
            self._end_job()
        self._asked = bool(job and job.is_open and not head.silent)
        self._passing = bool(job and job.is_open and not job.failure)

    def _open_job(self, run: int, opening: bytes) -> None:
        if self._job is None or self._job.opening != opening:
            self._end_job()
            self._job = _Job(run, opening, None)
        if not self._job.is_open:
            log.info("Run %d opens.", run, extra={"run": run})
            self._job.is_open, self._job.data_changed_at = True, _changed_at(self._site.data)
        if self._linger:
            self._linger.cancel()
            self._linger = None
        if self._runner is None and not self._job.failure:
            self._runner = self._new_runner()
            self._job.failure = None if self._runner else _NO_PROCESS

    def _new_runner(self) -> Runner | None:
        try:
            return self._launch(self._hear_death)
        except OSError as error:
            log.warning("No process can be started for a job: %s", error)
            return None

    def _end_job(self) -> None:
        job, runner = self._job, self._runner
        if job is None or not job.is_open:
            return
        job.is_open = self._passing = False
        log.info("Run %d is over.", job.run, extra={"run": job.run})
        if _changed_at(data := self._site.data) != job.data_changed_at:
            log.warning("%s changed during run %d, which kept what it had read.", data, job.run)
        if runner is None or job.failure:
            return
        runner.feed(pack(Message(Kind.CLOSE, job.run)).head, lambda frames: None)
        if not runner.settles(GRACE_SECONDS):
            log.info("Its step under way is cut short.", extra={"run": job.run})
            self._kill(runner)
            self._runner = self._new_runner()
        elif runner.is_clean():
            self._linger = threading.Timer(LINGER_SECONDS, self._stop_lingering)
            self._linger.daemon = True
            self._linger.start()
        else:
            self._renew()

    def _kill(self, runner: Runner) -> None:
        runner.kill()
        if self._stream:
            self._stream.give_up_sending()

    def _stop_lingering(self) -> None:
        with self._lock:
            if self._linger is threading.current_thread():
                self._renew()

    def _renew(self) -> None:
        """Only a process that ends gives all of its memory back."""
        if self._runner:
            self._runner.retire()
            self._retired = [*self._retired[-7:], self._runner]
            self._runner = self._new_runner()

    def _hear_death(self, runner: Runner, death: Death) -> None:
        with self._lock:
            if runner is not self._runner:
                return
            self._runner, job = None, self._job
            self._kill(runner)
            if death.detail:
                log.warning("%s", death.detail)
            if job is None or not job.is_open or job.failure:
                return  # the next job starts another, so that broken code is not loaded in a loop
            self._runner, self._passing = self._new_runner(), False
            job.deaths += 1
            job.failure = self._failure_after(job, death)
            text = job.failure.text if job.failure else f"The job's process {death.how}."
            log.warning("Run %d: %s", job.run, text, extra={"run": job.run})
            if job.failure:
                self._tell_failure()
            elif self._stream:
                self._stream.restart()  # the coordinator then opens the run again, and catches up

    def _failure_after(self, job: _Job, death: Death) -> Failure | None:
        if death.over_memory:
            return Failure(
                Error.BAD_INPUT,
                f"The job passed the {show_size(self._site.max_memory)} of memory that the site's "
                "--max-memory allows, and was ended. Make it smaller, or have that raised.",
            )
        if job.deaths < MAX_DEATHS:
            return None
        return Failure(
            Error.IN_TASK,
            f"The job has taken its process down {MAX_DEATHS} times. The last {death.how}. "
            "The site's log has the details.",
        )

    def _tell_failure(self) -> None:
        """As the answer to an OPEN, which the coordinator hears at any time."""
        if self._stream and self._job and self._job.failure:
            reply = self._gate.release(Message(Kind.OPEN, self._job.run), self._job.failure)
            self._stream.send(pack(reply).frames())


def _changed_at(data: Path | None) -> int | None:
    with suppress(OSError):
        if data and data.is_file():
            return data.stat().st_mtime_ns
    return None
