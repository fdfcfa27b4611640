"""What a site says about its table by name: its counts of rows, its columns' types, and flags."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.read.libsvm import MAX_INDEX
from tersefed_core.tables.schema.kinds import Kind, Typed
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tables.spelling import tidy

Count = Annotated[int, Field(ge=0, le=2**53)]
Shown = Annotated[str, AfterValidator(tidy)]
"""Text from another machine that people will see."""


class ColumnProfile(Fields):
    name: Shown
    kind: Kind
    unit: Shown = ""
    digits: bool = False
    """Whether its levels are codes of digits."""
    could_be_na: bool = False
    serial: bool = False
    """Whether its whole numbers hardly repeat, as serial ones would."""

    @classmethod
    def of(cls, column: Typed) -> Self:
        names = column.values.names if isinstance(column.values, Levels) else [""]
        return cls(
            name=column.name,
            kind=column.kind,
            unit=column.unit,
            digits=all(map(str.isdecimal, names)),
            could_be_na=column.could_be_na,
            serial=column.serial > 0,
        )


class Indices(Fields):
    """Of a LIBSVM file."""

    first: Annotated[int, Field(ge=0, le=1)]
    stop: Annotated[Count, Field(le=MAX_INDEX + 1)]
    """One past the last."""


class RowCounts(Fields):
    train_rows: Count = 0
    test_rows: Count = 0
    incomplete: Count = 0
    unlabelled: Count = 0
    """Left out, as their label or their group is under the floor at all sites together."""
    weightless: Count = 0
    """Left out, as they have a weight of 0 or no time at risk."""

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not self.rows:
            raise ValueError("it has no rows")
        return self

    @property
    def rows(self) -> int:
        """The training rows, or all of a site that is held out."""
        return self.train_rows or self.test_rows

    @property
    def usable(self) -> int:
        """The rows with a target."""
        return (
            self.train_rows + self.test_rows + self.incomplete + self.unlabelled + self.weightless
        )


class Profile(RowCounts):
    outside: Count = 0
    """Left out by `where`."""
    no_target: Count = 0
    titles: Count = 0
    captions: Count = 0
    unnamed: Count = 0
    merged_cells: bool = False
    min_rows: Count
    min_count: Count
    target: ColumnProfile
    columns: list[ColumnProfile] = Field(default_factory=list)
    inputs: list[ColumnProfile] = Field(default_factory=list)
    """What the job's expressions are made from."""
    groups: dict[str, ColumnProfile] = Field(default_factory=dict)
    """By role, the columns whose levels the sites share."""
    lacking: list[Shown] = Field(default_factory=list)
    """The columns with a role that some rows have no value in."""
    unused: list[Shown] = Field(default_factory=list)
    """The columns that the job names but does not use."""
    indices: Indices | None = None
