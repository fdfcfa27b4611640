"""A site's columns for one job, and which of its rows train and test."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError, listing
from tersefed_core.seeds import derive_seed
from tersefed_core.tables.notation.syntax import label
from tersefed_core.tables.read.levels import Levels, Values, is_missing
from tersefed_core.tables.read.table import RawColumn, RawTable
from tersefed_core.tables.schema.blocks import deal, last_blocks, random_blocks
from tersefed_core.tables.schema.inputs import Inputs
from tersefed_core.tables.schema.kinds import Typed, settle, settle_target
from tersefed_core.tables.schema.profile import ColumnProfile, Indices, Profile, RowCounts
from tersefed_core.tables.schema.roles import (
    add_nothing,
    numbered,
    require_no_proportions,
    settle_grouping,
    settle_quantity,
)
from tersefed_core.tables.schema.schema import Column, Fields, Schema
from tersefed_core.tables.schema.subsets import admit
from tersefed_core.tables.settings import SITE, TARGET_ROLE, TableSettings
from tersefed_core.tables.spelling import Names, fold
from tersefed_core.tasks.agreement import StandAside
from tersefed_core.tasks.task import Site

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TARGET = ""
"""What a query calls the target, as no column that is read has this name."""


def role_key(role: str) -> str:
    """What a query calls the column that has a role. No column's name starts with a space."""
    return f" {role}"


def input_key(name: str) -> str:
    """Likewise, a column that expressions are made from."""
    return f"  {name}"


class Selection(Fields):
    """The rows to use, of those that have a target. Only all sites together can say which."""

    complete: list[str] = Field(default_factory=list)
    """A row must have a value in each of these columns."""
    target: Column | None = None
    """If set, a row must have one of its levels."""
    groups: dict[str, Column] = Field(default_factory=dict)
    """Likewise, by role."""


@dataclass(frozen=True)
class Sample:
    """Row numbers, and how many rows were left out on the way to them."""

    train: Array
    test: Array
    incomplete: int
    unlabelled: int
    weightless: int

    def counts(self) -> RowCounts:
        return RowCounts(
            train_rows=len(self.train),
            test_rows=len(self.test),
            incomplete=self.incomplete,
            unlabelled=self.unlabelled,
            weightless=self.weightless,
        )


class LocalTable:
    def __init__(self, table: RawTable, settings: TableSettings, site: Site):
        if settings.has_target and not (table.target or TARGET_ROLE in table.computed):
            raise InputError('The job needs task.target, the column to predict: target = "name".')
        self.settings, self.site, self.floor = settings, site, site.floor
        self._header, self._merged = table.header, table.merged
        self.sparse: csr_array | None = table.sparse
        where, expressions = settings.condition, [*table.computed.values(), *table.derived]
        self.inputs = inputs = Inputs(table.inputs, filter(None, [*expressions, where]), table.rows)
        self.inside = inputs.subset(where) if where else np.ones(table.rows, bool)
        blanks = _blanks(table, inputs) if where else {}
        target = table.target
        if node := table.computed.get(TARGET_ROLE):
            target = inputs.as_read(node, self.inside)
        self.target = self._settle_target(target)
        assert self.target.values is not None
        self.outcomes: Values = self.target.values
        self._has_target = needed = ~is_missing(self.outcomes) & self.inside
        self.with_target = np.flatnonzero(needed)
        roles = {
            r: inputs.as_read(own, needed) for r, own in table.computed.items() if r != TARGET_ROLE
        }
        self.roles = {
            role: self._settle_role(role, own) for role, own in (table.roles | roles).items()
        }
        self.columns = []
        while table.columns:  # one at a time, so that a column's cells and values do not add up
            self.columns.append(self._settle(table.columns.pop(0)))
        self.columns += [inputs.as_typed(call, needed) for call in table.derived]
        self.columns += [Typed(name, "excluded") for name in table.excluded]
        if where:
            self.select(Selection())  # a subset that is too small for any job is not remembered
            admit(settings, site, inputs, self.inside, self._usable(blanks))

    def __len__(self) -> int:
        return len(self._has_target)

    def column(self, name: str) -> Typed | None:
        if name == TARGET:
            return self.target
        if name.startswith(input_key("")):
            return self.inputs.column(name.strip())
        if name.startswith(role_key("")):
            return self.roles.get(role) if (role := name.strip()) in self._shared else None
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

    def groups(self, role: str, column: Column) -> Array:
        """Each row's place among the levels of a shared grouping, or -1."""
        values = self.values(role_key(role))
        if isinstance(values, Levels):
            return values.translate(column.places(), unknown=-1, missing=-1)
        return np.full(len(self), column.places().get(self.site.name, -1))

    def role_values(self, schema: Schema, sample: Sample) -> dict[str, Array]:
        """For `Rows.roles`, of every row in the file. Only those of the sample mean anything."""
        found = {role: np.asarray(self.roles[role].values) for role in self.settings.quantities}
        for role in self.settings.groupings:
            if role in schema.groups:
                found[role] = self.groups(role, schema.groups[role])
            elif role in self.roles:
                found[role] = numbered(
                    np.asarray(self.roles[role].values), sample.train, sample.test
                )
            else:
                found[role] = np.zeros(len(self), int)
        if self.settings.folds or self.settings.l1:
            usable, found["block"] = np.zeros(len(self), bool), np.zeros(len(self), int)
            usable[sample.train] = usable[sample.test] = True
            sizes = deal(usable, self.floor.min_rows)
            found["block"][usable] = np.repeat(np.arange(len(sizes)), sizes)
        return found

    def select(self, selection: Selection) -> Sample:
        kept, floor, cause = self._has_target.copy(), self.floor.min_rows, ""
        if self.inside.sum() < floor <= len(kept):
            cause = " task.where leaves out the others, so check its values."
        elif kept.sum() < floor <= len(kept):
            cause = f" The target '{self.target.name}' is missing in the others."
        elif lacking := self._lacking():
            kept &= ~np.any(list(lacking.values()), axis=0)
            cause = f" The others lack {listing(map(repr, lacking))}."
        if kept.sum() >= floor and (
            gaps := {name: self.gaps(name) & kept for name in selection.complete}
        ):
            kept &= ~np.any(list(gaps.values()), axis=0)
            remedy = 'list it in task.ignore, or set task.on_missing = "mean"'
            remedy = "take it out of the formula" if self.settings.formula else remedy
            cause = (
                f" Only complete rows are used, and '{max(gaps, key=lambda n: gaps[n].sum())}' is "
                f"missing most often: {remedy}."
            )
        self._require(kept.sum(), f"it has fewer usable rows than its floor of {floor}", cause)
        complete = int(kept.sum())
        kept &= np.logical_not(add_nothing(self.roles))
        self._require(kept.sum(), f"fewer than {floor} of its rows have any weight or time at risk")
        weighty = int(kept.sum())
        if selection.target or selection.groups:
            if selection.target:
                kept &= self.classes(Schema(target=selection.target)) >= 0
            for role, column in selection.groups.items():
                kept &= self.groups(role, column) >= 0
            problem = f"fewer than {floor} of its rows have a label that is common enough to use"
            self._require(kept.sum(), problem, " Merge the rare labels.")
        train, test = self._hold_out(kept)
        lost = len(self.with_target) - complete, weighty - int(kept.sum()), complete - weighty
        return Sample(train, test, *lost)

    def profile(self) -> Profile:
        names, used = Names(self._header.names), {column.name for column in self.columns}
        named = (name for own in self.settings.named_columns().values() for name in own)
        mentioned = {names.names[place] for name in named for place in names.find(name)}
        return Profile(
            **self.select(Selection()).counts().model_dump(),
            outside=len(self) - int(self.inside.sum()),
            no_target=int(self.inside.sum()) - len(self.with_target),
            titles=self._header.titles,
            captions=self._header.captions,
            unnamed=names.names.count(""),
            merged_cells=bool(self._merged),
            min_rows=self.floor.min_rows,
            min_count=self.floor.min_count,
            target=ColumnProfile.of(self.target),
            columns=list(map(ColumnProfile.of, self.columns)),
            inputs=list(map(ColumnProfile.of, self.inputs.columns)),
            groups={role: ColumnProfile.of(self.roles[role]) for role in self._shared},
            lacking=list(self._lacking()),
            unused=sorted(mentioned - used - {self.target.name}),
            indices=None if self.sparse is None else _indices(self.sparse),
        )

    def as_index(self, rows: Array) -> Array | slice:
        """A slice where that will do, as it copies nothing."""
        return slice(None) if len(rows) == len(self) else rows

    @cached_property
    def _names(self) -> Names:
        return Names(column.name for column in self.columns)

    @property
    def _shared(self) -> list[str]:
        groupings = self.settings.groupings
        return [
            role for role in self.settings.shared_groupings if groupings.get(role, SITE) != SITE
        ]

    def _lacking(self) -> dict[str, Array]:
        """By column, the rows with a target that have no value for a role."""
        given = ((own.name, own.values) for own in self.roles.values() if own.values is not None)
        gaps = {name: is_missing(values) & self._has_target for name, values in given}
        return {name: rows for name, rows in gaps.items() if rows.any()}

    def _narrowed(self, column: RawColumn) -> RawColumn:
        """Only the rows that have a target have a say in a column's type."""
        return _only(column, self._has_target)

    def _settle_target(self, column: RawColumn | None) -> Typed:
        settings = self.settings
        if column is None:
            return Typed(TARGET, "empty", np.zeros(len(self.inside)))
        if settings.weights and settings.kind == "logistic" and settings.positive_above is None:
            require_no_proportions(column)
        return settle_target(_only(column, self.inside), settings.labelled, settings.positive_above)

    def _usable(self, blanks: dict[str, Array]) -> list[Array]:
        """In the whole file: the rows that have a target, and those that have all that is used."""
        settings = self.settings
        features = [own.name for own in self.columns if own.kind in ("number", "category")]
        needed = [own.name for own in self.roles.values()]
        needed += features if settings.missing_rule == "drop" else []
        masks = []
        for names in ([self.target.name], [self.target.name, *needed]):
            gaps = [blanks[name] for name in names if name in blanks]
            masks.append(~np.any([np.zeros(len(self), bool), *gaps], axis=0))
        return masks

    def _settle(self, column: RawColumn) -> Typed:
        formula = self.settings.model
        named = formula and fold(column.cells.name) in map(fold, formula.variables)
        return settle(self._narrowed(column), wanted=bool(named or self.settings.features))

    def _settle_role(self, role: str, column: RawColumn) -> Typed:
        if role in self.settings.quantities:
            return settle_quantity(role, self._narrowed(column))
        return settle_grouping(self._narrowed(column), role in self._shared)

    def _hold_out(self, usable: Array) -> tuple[Array, Array]:
        settings, floor, rows = self.settings, self.floor.min_rows, np.flatnonzero(usable)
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
            if self.settings.skip_small_sites:
                raise StandAside(reason)
            raise InputError(
                f"The table is too small: {reason} Add rows, or set task.skip_small_sites = true."
            )


def _only(column: RawColumn, rows: Array) -> RawColumn:
    return column if rows.all() else replace(column, cells=column.cells.only(rows))


def _blanks(table: RawTable, inputs: Inputs) -> dict[str, Array]:
    """By name, the rows of the whole file that lack a column or an expression."""
    columns = filter(None, [table.target, *table.roles.values(), *table.columns])
    nodes = [*table.computed.values(), *table.derived]
    return {own.cells.name: own.cells.blanks() for own in columns} | {
        label(node): inputs.gaps(node) for node in nodes
    }


def _indices(matrix: "csr_array") -> Indices:
    return Indices(first=int(matrix.indices.all()), stop=matrix.shape[1])
