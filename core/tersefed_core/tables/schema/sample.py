"""A site's columns for one job, and which of its rows train and test."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.seeds import derive_seed
from tersefed_core.tables.read.levels import Levels, Values, is_missing
from tersefed_core.tables.read.table import RawColumn, RawTable
from tersefed_core.tables.schema.blocks import deal, last_blocks, random_blocks
from tersefed_core.tables.schema.kinds import Typed, settle, settle_target
from tersefed_core.tables.schema.profile import ColumnProfile, Indices, Profile, RowCounts
from tersefed_core.tables.schema.schema import Column, Fields, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names
from tersefed_core.tasks.agreement import StandAside
from tersefed_core.tasks.task import Site

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TARGET = ""
"""What a query calls the target, as no column that is read has this name."""


class Selection(Fields):
    """The rows to use, of those that have a target. Only all sites together can say which."""

    complete: list[str] = Field(default_factory=list)
    """A row must have a value in each of these columns."""
    target: Column | None = None
    """If set, a row must have one of its levels."""


@dataclass(frozen=True)
class Sample:
    """Row numbers, and how many rows were left out on the way to them."""

    train: Array
    test: Array
    incomplete: int
    unlabelled: int

    def counts(self) -> RowCounts:
        return RowCounts(
            train_rows=len(self.train),
            test_rows=len(self.test),
            incomplete=self.incomplete,
            unlabelled=self.unlabelled,
        )


class LocalTable:
    def __init__(self, table: RawTable, settings: TableSettings, site: Site, labelled: bool):
        """`labelled` says whether the target holds labels."""
        if table.target is None:
            raise InputError('The job needs task.target, the column to predict: target = "name".')
        self._settings, self.site, self.floor = settings, site, site.floor
        self._header, self._merged = table.header, table.merged
        self.sparse: csr_array | None = table.sparse
        self.target = settle_target(table.target, labelled, settings.positive_above)
        assert self.target.values is not None
        self.outcomes: Values = self.target.values
        self._has_target = ~is_missing(self.outcomes)
        self.with_target = np.flatnonzero(self._has_target)
        self.columns = []
        while table.columns:  # one at a time, so that a column's cells and values do not add up
            self.columns.append(self._settle(table.columns.pop(0)))
        self.columns += [Typed(name, "excluded") for name in table.excluded]

    def __len__(self) -> int:
        return len(self._has_target)

    def column(self, name: str) -> Typed | None:
        if name == TARGET:
            return self.target
        places = self._names.find(name)
        return self.columns[places[0]] if places else None

    def values(self, name: str) -> Values | None:
        """None for a column that holds nothing to use here."""
        column = self.column(name)
        return column.values if column else None

    def gaps(self, name: str) -> Array:
        values = self.values(name)
        return np.ones(len(self), bool) if values is None else is_missing(values)

    def classes(self, schema: Schema) -> Array:
        """Each row's place among the model's labels, or -1."""
        assert isinstance(self.outcomes, Levels)
        places, known = schema.target.places(), schema.target.known
        if schema.positive is None:
            return self.outcomes.translate(places, unknown=-1, missing=-1)
        positive = {spelling: int(known[n] in schema.positive) for spelling, n in places.items()}
        return self.outcomes.translate(positive, unknown=0, missing=-1)

    def select(self, selection: Selection) -> Sample:
        kept, floor, cause = self._has_target.copy(), self.floor.min_rows, ""
        if kept.sum() < floor <= len(kept):
            cause = f" The target '{self.target.name}' is missing in the others."
        elif gaps := {name: self.gaps(name) & kept for name in selection.complete}:
            kept &= ~np.any(list(gaps.values()), axis=0)
            cause = (
                f" Only complete rows are used, and '{max(gaps, key=lambda n: gaps[n].sum())}' is "
                'missing most often: list it in task.ignore, or set task.on_missing = "mean".'
            )
        self._require(kept.sum(), f"it has fewer usable rows than its floor of {floor}", cause)
        complete = int(kept.sum())
        if selection.target:
            kept &= self.classes(Schema(target=selection.target)) >= 0
            problem = f"fewer than {floor} of its rows have a label that is common enough to use"
            self._require(kept.sum(), problem, " Merge the rare labels.")
        train, test = self._hold_out(kept)
        return Sample(train, test, len(self.with_target) - complete, complete - int(kept.sum()))

    def profile(self) -> Profile:
        names, used = Names(self._header.names), {column.name for column in self.columns}
        named = (name for own in self._settings.named_columns().values() for name in own)
        mentioned = {names.names[place] for name in named for place in names.find(name)}
        return Profile(
            **self.select(Selection()).counts().model_dump(),
            no_target=len(self) - len(self.with_target),
            titles=self._header.titles,
            captions=self._header.captions,
            unnamed=names.names.count(""),
            merged_cells=bool(self._merged),
            min_rows=self.floor.min_rows,
            min_count=self.floor.min_count,
            target=ColumnProfile.of(self.target),
            columns=list(map(ColumnProfile.of, self.columns)),
            unused=sorted(mentioned - used - {self.target.name}),
            indices=None if self.sparse is None else _indices(self.sparse),
        )

    def as_index(self, rows: Array) -> Array | slice:
        """A slice where that will do, as it copies nothing."""
        return slice(None) if len(rows) == len(self) else rows

    @cached_property
    def _names(self) -> Names:
        return Names(column.name for column in self.columns)

    def _settle(self, column: RawColumn) -> Typed:
        """Only the rows that have a target have a say in a column's type."""
        if not self._has_target.all():
            column = replace(column, cells=column.cells.only(self._has_target))
        return settle(column, wanted=self._settings.features is not None)

    def _hold_out(self, usable: Array) -> tuple[Array, Array]:
        settings, floor, rows = self._settings, self.floor.min_rows, np.flatnonzero(usable)
        if self.site.name in settings.holdout_sites:
            return rows[:0], rows
        if round(wanted := settings.holdout * len(rows)) < max(floor, 1):
            return rows, rows[:0]
        problem = f"task.holdout leaves it fewer training rows than its floor of {floor}"
        self._require(len(rows) - round(wanted), problem)
        if len(sizes := deal(usable, floor)) < 2:
            return rows, rows[:0]
        if settings.holdout_rows == "last":
            chosen = last_blocks(sizes, wanted)
        else:
            chosen = random_blocks(sizes, wanted, derive_seed(self.site.seed, "holdout"))
        tested = np.repeat(chosen, sizes)
        return rows[~tested], rows[tested]

    def _require(self, count: int, problem: str, cause: str = "") -> None:
        if count < self.floor.min_rows:
            reason = f"{problem} (--min-rows).{cause}"
            if self._settings.skip_small_sites:
                raise StandAside(reason)
            raise InputError(
                f"The table is too small: {reason} Add rows, or set task.skip_small_sites = true."
            )


def _indices(matrix: "csr_array") -> Indices:
    return Indices(first=int(matrix.indices.all()), stop=matrix.shape[1])
