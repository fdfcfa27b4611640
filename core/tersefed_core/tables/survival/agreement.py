"""What the coordinator does for both kinds: it finds the pooled times, exact or coarse."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import ClassVar

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Sum, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.agreement import Settlement
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.exhibits import Exhibit
from tersefed_core.tables.survival import crowds
from tersefed_core.tables.survival.clock import Clock, Slots, wind
from tersefed_core.tables.survival.follow_up import MOVES, Move, Tally
from tersefed_core.tables.survival.keys import SurvivalKeys
from tersefed_core.tables.survival.site import CROWDS, INTERVALS, TABLE, TIMING, TOTALS
from tersefed_core.tables.survival.times import MOST_SERIES, pool_times
from tersefed_core.tasks.agreement import Agreement, Problem, Table, TaskSpec, shares_by_rows

_MOST_BLINDED = 20_000_000


class SurvivalAgreement(Agreement):
    is_model: ClassVar[bool]

    def __init__(self, keys: SurvivalKeys, settlement: Settlement) -> None:
        self.schema, self.design = settlement.outline, Design(settlement.outline)
        self.keys = keys = keys.model_copy(update={"on_missing": keys.missing_rule})
        self.settlement, self._described, rows = settlement, settlement.description, settlement.rows
        layout = self.design.layout
        problem = Problem(layout, shares_by_rows(rows), rows, True, 1e-8, finish_after=0)
        assert isinstance(keys, TaskSpec)
        super().__init__(keys, problem, Document())
        self.first_point = layout.zeros()
        self.floor, self.size = max(settlement.min_count, 1), sum(rows.values())
        self._table = Document(
            {"schema": self.schema.dump(), "selection": settlement.selection.dump()}
        )
        self.levels = [self.schema.groups[role].known for role in keys.shared_groupings]
        """Of the shared groupings. A cell has one level of each."""
        self.cells = prod(map(len, self.levels))
        self.groups = len(self.levels[-1]) if "by" in keys.groupings else 1
        self.totals: dict[str, Array] = {}
        self.timing = Document()

    def find_times(self) -> Dialogue[None]:
        keys, most = self.keys, 2 * self.size
        if MOVES * self.cells > MOST_SERIES:
            raise InputError("task.strata makes too many strata. Use fewer columns or levels.")
        fields = {"events": count(most=most)} | self.further_totals()
        if keys.clock:
            fields |= {"time": Sum(), "square": Sum()}
        elif keys.pools_times:
            fields |= {"listed": count(most=most), "moves": count(most=most)}
        totals, timing = (yield from self._ask(TOTALS, fields, Document())), Document()
        if keys.clock:
            timing = yield from self._find_clock(totals)
        elif keys.pools_times:
            sizes = int(totals["listed"]), int(totals["moves"]), len(self.rows)
            timing = Document(arrays=vars((yield from pool_times(self._ask, *sizes))))
        self.recall(Document.nest({"totals": Document(arrays=totals), TIMING: timing}))

    def further_totals(self) -> dict[str, Sum]:
        return {}

    def saved(self) -> Document:
        own = Document.nest({"totals": Document(arrays=self.totals), TIMING: self.timing})
        return Document(self.settlement.dump() | own.fields, own.arrays)

    def recall(self, saved: Document) -> None:
        self.totals, self.timing = saved.part("totals").arrays, saved.part(TIMING)
        told = self.timing if self.is_model else Document()
        self.terms = Document.nest({TABLE: self._table, TIMING: told})
        self.notes = self._described.for_result + self._own_notes()

    def describe(self) -> tuple[list[Table], list[str]]:
        return self._described.tables, self._described.notes + self._own_notes()

    def _own_notes(self) -> list[str]:
        labels, events = self.schema.labels, int(self.totals["events"].item())
        positive = " or ".join(self.schema.positive or labels[-1:])
        event = f"'{self.schema.target.name}' is {positive}"
        if self.keys.positive_above is not None:
            event = f"'{self.schema.target.name}' is above {self.keys.positive_above:g}"
        note = f"Events: {events:,}, where {event}. Censored rows: {self.size - events:,}."
        return [note, *self._on_the_clock()]

    @property
    def clock(self) -> Clock:
        arrays, slots = self.timing.arrays, Slots.model_validate(self.timing.fields["slots"])
        return Clock(slots, arrays["lasts"], arrays["becomes"])

    @property
    def tally(self) -> Tally:
        arrays = self.timing.arrays
        return self.clock.tally(arrays["rows"]) if self.keys.clock else Tally(**arrays)

    def cell_names(self, roles: Sequence[str] | None = None) -> list[str]:
        columns = map(
            self.schema.groups.__getitem__, self.keys.shared_groupings if roles is None else roles
        )
        levels = ([f"{own.name}={level}" for level in own.known] for own in columns)
        return [", ".join(cell) or "all" for cell in product(*levels)]

    def clock_exhibits(self) -> list[Exhibit]:
        if not self.keys.clock:
            return []
        clock = self.clock
        (cells, moves), slots = np.divmod(clock.series, MOVES), clock.slots
        ends = slots.ends(clock.lasts % (slots.count + 1))
        columns = {
            "group": np.array(self.cell_names(), object)[cells],
            "rows": np.array([move.name.lower() for move in Move], object)[moves],
            "from": np.where(np.roll(clock.is_last, 1), np.nan, np.roll(ends, 1)),
            "to": ends,
            "becomes": slots.ends(clock.becomes),
        }
        caption = (
            "A time above `from` and up to `to` is taken as `becomes`, and so is an entry from "
            "`from` to below `to`. An empty bound is none, and an empty `becomes` is later than "
            "every other time."
        )
        return [Exhibit.of("clock", "The coarse clock", columns, caption)]

    def clock_methods(self) -> list[str]:
        if not self.keys.clock:
            return []
        return [
            f"To protect single patients, times were grouped on a grid of width "
            f"{self.clock.slots.width:g}, into intervals with at least {self.floor} events each."
        ]

    def _on_the_clock(self) -> list[str]:
        if not self.keys.clock:
            return []
        events = self.tally.only(Move.EVENT)
        steps = len(events) if self.is_model else np.isfinite(events.times).sum()
        return [
            f"The times are coarsened: {steps:,} intervals on a grid of {self.clock.slots.width:g}"
            f", each with at least {self.floor} events. The result is that of the coarsened times, "
            "which clock.csv defines, and not that of the exact ones."
        ]

    def _ask(
        self, topic: str, fields: Mapping[str, Sum], given: Document, keyed: bool = False
    ) -> Dialogue[dict[str, Array]]:
        both = Document.nest({TABLE: self._table, TIMING: given})
        return (yield Query(topic, fields, both, keyed=keyed)).sums

    def _find_clock(self, totals: Mapping[str, Array]) -> Dialogue[Document]:
        keys, cells, sites = self.keys, self.cells, list(self.rows)
        mean = float(totals["time"]) / self.size
        deviation = max(float(totals["square"]) / self.size - mean**2, 0) ** 0.5
        width = None if isinstance(keys.clock, str) else keys.clock
        slots = Slots.around(mean, deviation, width, int(totals["events"]) / cells / self.floor)
        shape = cells, MOVES - (not keys.entry), 2 * slots.count - 1
        if prod(shape) * self.floor > _MOST_BLINDED:
            raise InputError(
                f"{cells:,} strata or groups are too many to find a coarse clock for. Use fewer, "
                "or give task.clock a larger width."
            )
        given = Document({"slots": slots.dump(), "floor": self.floor, "sites": sites})
        fields = {"blinded": crowds.field(shape, self.floor, len(sites))}
        sums = yield from self._ask(CROWDS, fields, given, keyed=True)
        crowded = crowds.reach_the_floor(sums["blinded"])
        clock, shared = wind(slots, crowded, None if self.is_model else self.groups)
        timing = Document({"slots": slots.dump()}, {"lasts": clock.lasts, "becomes": clock.becomes})
        fields = {"rows": count(clock.lasts.shape, self.size)}
        rows = (yield from self._ask(INTERVALS, fields, timing))["rows"].astype(np.int64)
        told = timing.fields | (
            {} if self.is_model else {"shared": [own.tolist() for own in shared]}
        )
        return replace(timing, fields=told, arrays=timing.arrays | {"rows": rows})
