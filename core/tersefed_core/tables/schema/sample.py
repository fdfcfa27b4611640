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
from tersefed_core.tables.schema.kinds import Typed, settle, settle_target
from tersefed_core.tables.schema.profile import ColumnProfile, Indices, Profile
from tersefed_core.tables.schema.schema import Column, Fields, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names
from tersefed_core.tasks.agreement import StandAside
from tersefed_core.tasks.task import Site

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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

    @property
    def described(self) -> Array:
        return self.train if len(self.train) else self.test


class LocalTable:
    def __init__(self, table: RawTable, settings: TableSettings, site: Site, labelled: bool):
        """`labelled` says whether the target holds labels."""
        if table.target is None:
            raise InputError('The job needs task.target, the column to predict: target = "name".')
        self._settings, self._site = settings, site
        self._header, self._merged = table.header, table.merged
        self.sparse: csr_array | None = table.sparse
        self.target = settle_target(table.target, labelled, settings.positive_above)
        assert self.target.values is not None
        self.outcomes: Values = self.target.values
        self._has_target = ~is_missing(self.outcomes)
        self.columns = []
        while table.columns:  # one at a time, so that a column's cells and values do not add up
            self.columns.append(self._settle(table.columns.pop(0)))
        self.columns += [Typed(name, "excluded") for name in table.excluded]

    def __len__(self) -> int:
        return len(self._has_target)

    def values(self, name: str) -> Values | None:
        """None for a column that holds nothing to use here."""
        places = self._names.find(name)
        return self.columns[places[0]].values if places else None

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
        kept, floor, cause = self._has_target.copy(), self._site.floor.min_rows, ""
        if kept.sum() < floor <= len(kept):
            cause = f" The target '{self.target.name}' is missing in the others."
        elif gaps := {name: self.gaps(name) & kept for name in selection.complete}:
            kept &= ~np.any(list(gaps.values()), axis=0)
            cause = (
                f" Only complete rows are used, and '{max(gaps, key=lambda n: gaps[n].sum())}' is "
                'missing most often: list it in task.ignore, or set task.on_missing = "mean".'
            )
        self._require(kept.sum(), f"it has fewer usable rows than its floor of {floor}", cause)
        train, test = self._hold_out(np.flatnonzero(kept))
        if selection.target:
            labelled = self.classes(Schema(target=selection.target)) >= 0
            train, test = train[labelled[train]], test[labelled[test]]
            if len(train) and len(test) < floor:
                train, test = np.union1d(train, test), test[:0]
            problem = f"fewer than {floor} of its rows have a label that any site reports"
            self._require(len(train) or len(test), problem, " Merge the rare labels.")
        complete = int(kept.sum())
        unlabelled = complete - len(train) - len(test)
        return Sample(train, test, int(self._has_target.sum()) - complete, unlabelled)

    def profile(self, sample: Sample) -> Profile:
        floor, names = self._site.floor, Names(self._header.names)
        rows, used = self.as_index(sample.described), {column.name for column in self.columns}
        named = (name for own in self._settings.named_columns().values() for name in own)
        mentioned = {names.names[place] for name in named for place in names.find(name)}
        return Profile(
            rows=len(sample.described),
            test_rows=len(sample.test),
            no_target=int((~self._has_target).sum()),
            incomplete=sample.incomplete,
            unlabelled=sample.unlabelled,
            odd_test_rows=self._has_odd_test_rows(sample),
            titles=self._header.titles,
            captions=self._header.captions,
            unnamed=names.names.count(""),
            merged_cells=self._merged,
            min_rows=floor.min_rows,
            min_count=floor.min_count,
            target=ColumnProfile.of(self.target, rows, None, floor.min_count),
            columns=[
                ColumnProfile.of(c, rows, self.outcomes, floor.min_count) for c in self.columns
            ],
            unused=sorted(mentioned - used - {self.target.name}),
            indices=None if self.sparse is None else _indices(self.sparse, floor.min_count),
        )

    def as_index(self, rows: Array) -> Array | slice:
        """A slice where that will do, as it copies nothing."""
        return slice(None) if len(rows) == len(self) else rows

    @cached_property
    def _names(self) -> Names:
        return Names(column.name for column in self.columns)

    def _has_odd_test_rows(self, sample: Sample) -> bool:
        if not (len(sample.train) and len(sample.test)):
            return False
        if isinstance(labels := self.outcomes, Levels):
            rare = labels[sample.train].counts() < self._site.floor.min_count
            if labels[sample.test].counts()[rare].any():
                return True
        held = (column.values for column in self.columns if column.values is not None)
        drops = self._settings.missing_rule == "drop"
        return drops and any(is_missing(values[sample.test]).any() for values in held)

    def _settle(self, column: RawColumn) -> Typed:
        """Only the rows that have a target have a say in a column's type."""
        if not self._has_target.all():
            column = replace(column, cells=column.cells.only(self._has_target))
        return settle(column, wanted=self._settings.features is not None)

    def _hold_out(self, rows: Array) -> tuple[Array, Array]:
        settings, site, floor = self._settings, self._site, self._site.floor.min_rows
        if site.name in settings.holdout_sites:
            return rows[:0], rows
        count = round(settings.holdout * len(rows))
        if count < floor:
            return rows, rows[:0]
        problem = f"task.holdout leaves it fewer training rows than its floor of {floor}"
        self._require(len(rows) - count, problem)
        if settings.holdout_rows == "random":
            # Raw words, as NumPy keeps no other stream the same between its versions.
            draws = np.random.PCG64(derive_seed(site.seed, "holdout")).random_raw(len(rows))
            rows = rows[np.argsort(draws, kind="stable")]
        return np.sort(rows[:-count]), np.sort(rows[-count:])

    def _require(self, count: int, problem: str, cause: str = "") -> None:
        if count < self._site.floor.min_rows:
            reason = f"{problem} (--min-rows).{cause}"
            if self._settings.skip_small_sites:
                raise StandAside(reason)
            raise InputError(
                f"The table is too small: {reason} Add rows, or set task.skip_small_sites = true."
            )


def _indices(matrix: "csr_array", min_count: int) -> Indices:
    zeros = int(np.count_nonzero(matrix.indices == 0))
    return Indices(first=int(not zeros), stop=matrix.shape[1], zeros=zeros * (zeros >= min_count))
