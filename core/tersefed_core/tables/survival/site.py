"""What a site does for both kinds: it answers the set-up, and holds to the job's clock."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import ClassVar

import numpy as np

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.settings import SITE
from tersefed_core.tables.survival import crowds
from tersefed_core.tables.survival.clock import Clock, Slots
from tersefed_core.tables.survival.follow_up import MOVES, FollowUp, Tally, tidy_times
from tersefed_core.tables.survival.keys import SurvivalKeys
from tersefed_core.tables.survival.times import TIMES, tell_times
from tersefed_core.tasks.agreement import LocalData
from tersefed_core.tasks.task import Site, Task

TOTALS, CROWDS, INTERVALS = "follow-up", "crowds", "intervals"
TABLE, TIMING = "table", "timing"
"""The two parts of the terms, and of a query in the set-up."""


def with_survival(data: LocalData) -> LocalData:
    """The set-up's further queries are about the model's rows, so the task itself answers them."""
    held: dict[str, SurvivalTask] = {}

    def task_of(terms: Document) -> SurvivalTask:
        table = terms.part(TABLE)
        if (key := table.checksum()) not in held:
            held.clear()
            task = data.build(table)
            assert isinstance(task, SurvivalTask)
            held[key] = task
        return held[key]

    def answer(topic: str, given: Document, secret: bytes) -> Reply:
        if topic not in (TOTALS, TIMES, CROWDS, INTERVALS):
            return data.answer(topic, given, secret)
        own = secret and sha256(secret + given.checksum().encode()).digest()
        return task_of(given).answer(topic, given.part(TIMING), own)

    def build(terms: Document) -> Task:
        task = task_of(terms)
        task.begin(terms.part(TIMING))
        return task

    return replace(data, answer=answer, build=build)


class SurvivalTask(Task):
    is_model: ClassVar[bool]
    """Whether sums of the rows' features leave time by time, and not only counts."""

    def __init__(self, design: Design, keys: SurvivalKeys, site: Site, rows: Rows) -> None:
        self.design, self.keys, self.site, self.data = design, keys, site, rows
        self.blocks, self.rows = design.layout.blocks, len(rows)
        cells, self._cells = np.zeros(len(rows), np.int64), 1
        for role in keys.shared_groupings:
            size = len(design.schema.groups[role].known)
            cells, self._cells = cells * size + rows.roles[role], self._cells * size
        entries = tidy_times(rows.roles["entry"]) if keys.entry else None
        self.exact = FollowUp(cells, tidy_times(rows.roles["time"]), rows.targets == 1, entries)

    def own_strata(self) -> Array:
        """Where no stratum reaches beyond the site."""
        strata = np.zeros(self.rows, np.int64)
        for role in self.keys.strata_columns:
            strata = np.unique(strata * self.rows + self.data.roles[role], return_inverse=True)[1]
        return strata

    def begin(self, timing: Document) -> None:
        """Takes the times that the sites agreed on."""

    def answer(self, topic: str, given: Document, secret: bytes) -> Reply:
        if topic == TOTALS:
            return self.totals()
        if not self.keys.pools_times or (topic == TIMES) == bool(self.keys.clock):
            raise PacketError("it asks for times in a way that the job does not name")
        answers: dict[str, Callable[[], Reply]] = {
            TIMES: lambda: tell_times(self._tally, given, self.site),
            CROWDS: lambda: self._crowds(given, secret),
            INTERVALS: lambda: self._intervals(given),
        }
        return answers[topic]()

    def totals(self) -> Reply:
        times, lists = self.exact.times, self.keys.pools_times and not self.keys.clock
        told: dict[str, Array] = {"events": self.exact.events.sum()}
        if lists:
            told |= {"listed": np.array(len(self._tally)), "moves": self._tally.rows.sum()}
        return told | ({"time": times.sum(), "square": times @ times} if self.keys.clock else {})

    def checked_clock(self, timing: Document) -> Clock:
        """The pooled counts are the coordinator's word, held to all that this site knows."""
        clock, pooled = self._clock(timing), timing.arrays["rows"]
        if pooled.shape != clock.lasts.shape or (pooled < self._counts(clock)).any():
            raise PacketError("its clock counts fewer rows than this site alone has")
        self._require_full(clock, pooled)
        return clock

    def _require_full(self, clock: Clock, counts: Array) -> None:
        if clock.thin(counts, self.site.floor.min_count, self.is_model).any():
            raise PacketError("its clock has an interval with fewer rows than this site's floor")

    def _intervals(self, given: Document) -> Reply:
        counts = self._counts(clock := self._clock(given))
        if self.keys.groupings.get("by") == SITE:  # the pooled counts are then its own
            self._require_full(clock, counts)
        return {"rows": counts}

    @cached_property
    def _tally(self) -> Tally:
        return self.exact.tally(events_only=self.is_model)

    def _slots(self, given: Document) -> Slots:
        slots = Slots.model_validate(given.fields["slots"])
        if self.keys.clock not in ("auto", slots.width):
            raise PacketError("its clock has another width than the job's")
        return slots

    def _clock(self, given: Document) -> Clock:
        lasts, becomes = (given.arrays[name].astype(np.int64) for name in ("lasts", "becomes"))
        if lasts.shape != becomes.shape or lasts.ndim != 1 or (np.diff(lasts) <= 0).any():
            raise PacketError("its clock's intervals are out of order")
        return Clock(self._slots(given), lasts, becomes)

    def _counts(self, clock: Clock) -> Array:
        return np.bincount(clock.intervals(self.exact), minlength=len(clock.lasts))

    def _crowds(self, given: Document, secret: bytes) -> Reply:
        slots, floor, sites = self._slots(given), int(given.fields["floor"]), given.fields["sites"]
        if not secret or floor < max(self.site.floor.min_count, 1) or self.site.name not in sites:
            raise PacketError("it asks which times are crowded in a way that would show more")
        size = 2 * MOVES * self._cells * slots.count * floor
        self.site.require_memory(80 * size, "The search for a coarse clock")
        counts = slots.span_counts(self.exact, self._cells)
        return {"blinded": crowds.blind(counts, floor, sites, self.site.name, secret)}
