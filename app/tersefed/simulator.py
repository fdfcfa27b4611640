"""Drives a run and its sites in one process, with the same messages as the network would carry."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial

from threadpoolctl import threadpool_limits

from tersefed.result import Result
from tersefed.rounds import Follower, OnRound
from tersefed.threads import cores, threads_per_site
from tersefed_core.coordinator.footprint import check_fits, default_limit
from tersefed_core.coordinator.instructions import Event, Measured, Row, Send
from tersefed_core.coordinator.record import Record, finite
from tersefed_core.coordinator.run import Run
from tersefed_core.documents import Document
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Message
from tersefed_core.results import CurvePoint, curve_point
from tersefed_core.site.gate import Gate
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import ONE_OWNER
from tersefed_core.site.task_errors import TaskErrors
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site
from tersefed_proto.frames import pack

_WORTH_A_THREAD = 1e-3
"""Seconds per site. Below this, handing work to a thread costs more than it saves."""
_WATCH_SECONDS = 0.25


def drive(
    job: Job,
    sites: Sequence[Site],
    factory: TaskFactory | None = None,
    init: Document | None = None,
    watch: Callable[[Record], None] | None = None,
    on_round: OnRound | None = None,
) -> Result:
    """With `watch`, as a command has, Ctrl-C stops the run and keeps its best model."""
    claim = partial(check_fits, limit=default_limit())
    names = [site.name for site in sites]
    run = Run(1, job, names, pack, init, durable=False, claim=claim, alone=len(names) == 1)
    errors = TaskErrors()
    participants = {
        site.name: Participant(site, factory, errors, Gate(ONE_OWNER)) for site in sites
    }
    simulation = _Simulation(
        run, participants, watch, None if on_round is None else Follower(on_round)
    )
    threads = threads_per_site(len(sites))
    # Users' tasks may share state, such as a global random generator, so they take turns.
    parallel = 1 if factory else max(1, cores() // threads)
    with threadpool_limits(threads), ThreadPoolExecutor(parallel) as pool:
        try:
            simulation.play(pool if parallel > 1 else None)
        except KeyboardInterrupt:
            if watch is None:
                raise
            run.stop(time.perf_counter())
    assert run.outcome
    return Result(run.outcome.record, run.outcome.model, simulation.curve)


class _Simulation:
    """Carries a run's messages to its participants and back, and keeps the curve."""

    def __init__(
        self,
        run: Run,
        sites: dict[str, Participant],
        watch: Callable[[Record], None] | None,
        follower: Follower | None,
    ) -> None:
        self._run, self._sites, self._watch, self._follower = run, sites, watch, follower
        self.curve: list[CurvePoint] = []
        self._events: deque[Record] = deque(maxlen=100)
        self._watched = 0.0

    def play(self, pool: ThreadPoolExecutor | None) -> None:
        run, slowest, skipped = self._run, 0.0, 0.0
        for site in self._sites:
            run.connect(site, time.perf_counter())
        while True:
            inboxes = self._collect()
            if run.outcome:
                return
            each = pool.map if pool and slowest > _WORTH_A_THREAD else map
            slowest, now = 0.0, time.perf_counter()
            for site, replies, seconds in each(self._answer, inboxes.items()):
                slowest = max(slowest, seconds)
                # The clock stands still until the last, or waiting its turn could make a site late.
                if site == next(reversed(inboxes)):
                    now = time.perf_counter()
                for reply in replies:
                    run.receive(site, reply, pack(reply).size, now + skipped)
            if not inboxes:
                # Every site has had its say, so only a deadline can move the run on.
                assert run.wake_at is not None, "the run waits for nothing"
                skipped = run.wake_at - time.perf_counter()
                run.tick(run.wake_at)

    def _collect(self) -> dict[str, list[Message]]:
        inboxes, latest = defaultdict(list), max(len(self.curve) - 1, 0)
        for output in self._run.drain():
            if isinstance(output, Send):
                inboxes[output.site].append(output.parcel.message)
            elif isinstance(output, Row):
                self.curve.append(curve_point(output))
            elif isinstance(output, Measured) and self.curve:
                self.curve[-1] = finite(output.metrics) | self.curve[-1]
            elif isinstance(output, Event):
                last = self._events[-1]["id"] if self._events else 0
                self._events.append({"id": last + 1} | asdict(output))
                self._watched = 0.0
        if self._follower:
            self._follower.see(self.curve[latest:], ended=bool(self._run.outcome))
        if self._watch and time.perf_counter() - self._watched > _WATCH_SECONDS:
            self._watch(
                {"record": self._run.record(time.perf_counter()), "events": list(self._events)}
            )
            self._watched = time.perf_counter()
        return inboxes

    def _answer(self, delivery: tuple[str, list[Message]]) -> tuple[str, list[Message], float]:
        site, messages = delivery
        started = time.perf_counter()
        replies = [reply for each in messages if (reply := self._sites[site].handle(each))]
        return site, replies, time.perf_counter() - started
