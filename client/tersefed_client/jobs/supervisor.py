"""Gives each job a runner, ends it with the run, and speaks for a job that can no longer speak."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tersefed_client.jobs.notices import Notices
from tersefed_client.jobs.runner import NEW_STREAM, Death, Runner, Send
from tersefed_client.owner.desk import Desk
from tersefed_client.owner.requests import Request
from tersefed_client.owner.scribe import Scribe
from tersefed_client.stream import Stream
from tersefed_core.errors import InputError, PacketError
from tersefed_core.memory import show_size
from tersefed_core.protocol.messages import Error, Kind, Message, size_limit
from tersefed_core.protocol.standing import ended_in
from tersefed_core.site.gate import Failure, Gate
from tersefed_core.tasks.task import Site
from tersefed_proto.frames import HEARTBEAT, Assembler, MemoryRoom, Room, pack

log = logging.getLogger("tersefed.worker")

MAX_DEATHS = 3
GRACE_SECONDS = 0.25
"""For a step to end by itself once its run is over."""
CLOSING_SECONDS = 10.0
"""For an idle job to write the end of its log, on a slow disk or a busy machine."""
LINGER_SECONDS = 1.0
"""A used runner waits this long for a job that is queued, which then needs no new process."""

_NO_PROCESS = Failure(Error.IN_TASK, "It cannot start a process. The site's log has the details.")
_NO_LOG = Failure(Error.IN_TASK, "It cannot write its log, so it runs nothing. Free space.")
_PRIVATE_DEATH = Failure(Error.BAD_INPUT, "The job's process died. The site's log has the details.")
"""How it died could depend on the rows."""
_READ_HERE, _MOST_READ = (Kind.OPEN, Kind.NOTICE, Kind.HURRY), 16 << 20

Launch = Callable[[Callable[[Runner, Death], None]], Runner]


@dataclass
class _Job:
    run: int
    opening: bytes
    """All of its OPEN. After a restore, two runs can share a number."""
    request: Request | None = None
    data_changed_at: int | None = None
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
    """One thread feeds it the stream. Deaths, timers and the owner's decisions come from others."""

    def __init__(self, site: Site, launch: Launch, desk: Desk | None) -> None:
        """The sites of `run` have no `desk`, as their owner is the one who asks."""
        self._site, self._launch, self._desk = site, launch, desk
        self._lock = threading.RLock()
        self._runner: Runner | None = launch(self._hear_death)
        self._job: _Job | None = None
        self._stream: Stream | None = None
        self._send: Send | None = None
        self._assembler, self._frames_heard = Assembler(self._room), 0
        self._passing, self._asked = False, False
        """Whether the message under way goes to the runner, and whether it wants an answer."""
        self._linger: threading.Timer | None = None
        self._retired: list[Runner] = []
        self._notices = Notices(self._look) if desk else None

    def wait_until_ready(self) -> None:
        if runner := self._runner:
            runner.wait_until_ready()

    def attach(self, stream: Stream) -> None:
        with self._lock:
            self._stream, self._assembler, self._frames_heard = stream, Assembler(self._room), 0
            self._send = stream.send
            if self._runner and self._passing:
                self._runner.feed(NEW_STREAM)
            self._tell_standing()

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
            head = whole[0] if whole else assembler.head
            if is_head:
                self._heed_owner()
            if head.kind in _READ_HERE:
                self._passing = False
                if whole:
                    self._read(head)
            else:
                if is_head:
                    self._begin_message(head)
                self._pass_on(frame, bool(whole))
            return not whole

    def close(self) -> None:
        with self._lock:
            if self._notices:
                self._notices.close()
            if self._runner and self._job and self._job.is_open and self._runner.settles(0):
                _closes(self._runner, self._job.run)  # so that the log gets its counts
            runners, self._runner, self._job = [*self._retired, self._runner], None, None
            if self._linger:
                self._linger.cancel()
        for runner in filter(None, runners):
            if runner.settles(0):
                runner.retire(wait=True)
            runner.kill()

    def _room(self, size: int) -> Room:
        if self._assembler.head.kind not in _READ_HERE:
            return _Nowhere(size)
        if size > _MOST_READ:
            raise PacketError(f"it holds a job of {size:,} bytes")
        return MemoryRoom(size)

    def _pass_on(self, frame: bytes, is_last: bool) -> None:
        if self._passing and self._runner:
            self._runner.feed(frame, self._send if is_last else None)
        elif is_last and self._asked:
            self._tell_failure()

    def _read(self, message: Message) -> None:
        if message.kind == Kind.OPEN:
            self._hear_opening(message)
        elif message.kind == Kind.HURRY:
            if self._runner and self._job and self._job.run == message.run:
                self._runner.hurry()
        elif self._desk:
            self._desk.forget(ended_in(message))
        self._tell_standing()

    def _hear_opening(self, opening: Message) -> None:
        frames, desk = [*pack(opening).frames()], self._desk
        if self._job is None or self._job.opening != b"".join(frames):
            self._end_job()
            self._job = _Job(opening.run, b"".join(frames))
        job = self._job
        if desk and not job.failure:
            try:
                job.request = desk.hear(job.run, opening.document().fields)
                if not desk.admits(job.request):
                    return self._end_job()
            except OSError as error:
                log.error("Run %d is not run, as it cannot be logged: %s", job.run, error)
                job.failure = _NO_LOG
            except InputError as error:
                job.failure = Failure(Error.BAD_INPUT, str(error))
            except (ValueError, RecursionError):
                job.failure = Failure(Error.BAD_INPUT, "It cannot log so malformed a job.")
        self._open_job(job)
        self._begin_message(opening)
        for count, frame in enumerate(frames, 1):
            self._pass_on(frame, count == len(frames))
        return None

    def _look(self) -> None:
        with self._lock:
            self._heed_owner()
            if self._desk and self._desk.recount():
                self._tell_standing()

    def _heed_owner(self) -> None:
        if self._desk and self._desk.refresh():
            job = self._job
            if job and job.is_open and job.request and not self._desk.admits(job.request):
                self._end_job()
            self._tell_standing()

    def _tell_standing(self) -> None:
        if self._desk and self._notices and self._stream:
            self._notices.tell(self._stream, self._desk.standing())

    def _begin_message(self, head: Message) -> None:
        job = self._job if self._job and self._job.run == head.run else None
        if job and head.kind == Kind.CLOSE:
            self._end_job()
        self._asked = bool(job and job.is_open and not head.silent)
        self._passing = bool(job and job.is_open and not job.failure)

    def _open_job(self, job: _Job) -> None:
        if not job.is_open:
            log.info("Run %d opens.", job.run, extra={"run": job.run})
            job.is_open, job.data_changed_at = True, _changed_at(self._site.data)
            if self._runner and self._runner.is_stale():
                self._renew()
        if self._linger:
            self._linger.cancel()
            self._linger = None
        if self._runner is None and not job.failure:
            self._runner = self._new_runner()
            job.failure = None if self._runner else _NO_PROCESS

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
        if self._passing and self._assembler.midway and runner:
            runner.feed(NEW_STREAM)  # the rest of that message is not for it
        job.is_open = self._passing = self._asked = False
        log.info("Run %d is over.", job.run, extra={"run": job.run})
        if _changed_at(data := self._site.data) != job.data_changed_at:
            log.warning("%s changed during run %d, which kept what it had read.", data, job.run)
        if runner and not job.failure:
            self._release(runner, job)
        with suppress(OSError, InputError):
            if self._desk:
                log.info("The site's log has the seal %s.", self._desk.log.seal)

    def _release(self, runner: Runner, job: _Job) -> None:
        if not _closes(runner, job.run):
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
        is_last = death.over_memory or job.deaths >= MAX_DEATHS
        if is_last and job.request and job.request.is_private:
            log.warning("The job's process %s.", death.how or "passed --max-memory")
            return _PRIVATE_DEATH
        if death.over_memory:
            return Failure(
                Error.BAD_INPUT,
                f"The job passed the {show_size(self._site.max_memory)} of memory that the site's "
                "--max-memory allows, and was ended. Make it smaller, or have that raised.",
            )
        if not is_last:
            return None
        return Failure(
            Error.IN_TASK,
            f"The job has taken its process down {MAX_DEATHS} times. The last {death.how}. "
            "The site's log has the details.",
        )

    def _tell_failure(self) -> None:
        """As the answer to an OPEN, which the coordinator hears at any time."""
        if self._stream and (job := self._job) and job.failure:
            gate = Gate(save=Scribe(self._desk.log).save if self._desk else None)
            reply = gate.release(Message(Kind.OPEN, job.run), job.failure)
            self._stream.send(pack(reply).frames())


def _closes(runner: Runner, run: int) -> bool:
    """Tells it that the run is over, and returns whether it has finished in time."""
    seconds = CLOSING_SECONDS if runner.settles(0) else GRACE_SECONDS
    runner.feed(pack(Message(Kind.CLOSE, run)).head, lambda frames: None)
    return runner.settles(seconds)


def _changed_at(data: Path | None) -> int | None:
    with suppress(OSError):
        if data and data.is_file():
            return data.stat().st_mtime_ns
    return None
