"""All that a site says about its table before round 1. Nothing in it rests on few values."""

from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from tersefed_core.arrays import Array
from tersefed_core.tasks.tables.agreeing.kinds import Kind
from tersefed_core.tasks.tables.reading.cells import LARGEST, Levels, Values, is_missing
from tersefed_core.tasks.tables.reading.libsvm import MAX_INDEX
from tersefed_core.tasks.tables.reading.spelling import in_order, tidy

Count = Annotated[int, Field(ge=0, le=2**53)]
Shown = Annotated[str, AfterValidator(tidy)]
"""Text from another machine that people will see."""


class Fields(BaseModel):
    """A document's fields, checked wherever they arrive."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def dump(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Moments(Fields):
    count: Annotated[Count, Field(ge=1)]
    mean: Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
    deviation: Annotated[float, Field(ge=0, le=LARGEST)]

    @classmethod
    def of(cls, numbers: Array) -> Self:
        offsets, count = numbers - numbers[0], len(numbers)  # so that a constant is exactly one
        shift = offsets.sum() / count
        offsets -= shift
        deviation = (np.square(offsets).sum() / count) ** 0.5
        return cls(count=count, mean=float(numbers[0] + shift), deviation=float(deviation))

    @classmethod
    def pooled(cls, parts: list["Moments"]) -> Self:
        count, first = sum(part.count for part in parts), parts[0].mean
        mean = first + sum(part.count * (part.mean - first) for part in parts) / count
        squares = sum(part.count * (part.deviation**2 + (part.mean - mean) ** 2) for part in parts)
        return cls(count=count, mean=mean, deviation=(squares / count) ** 0.5)


class ColumnProfile(Fields):
    name: Shown
    kind: Kind
    missing: Count = 0
    moments: Moments | None = None
    levels: list[Shown] = Field(default_factory=list)
    withheld: bool = False
    """Whether the floor kept back its moments, or some of its levels."""

    @classmethod
    def of(cls, name: str, kind: Kind, values: Values | None, min_count: int) -> Self:
        if values is None or kind == "text":
            return cls(name=name, kind=kind)
        absent = is_missing(values)
        moments, levels = None, []
        if isinstance(values, Levels):
            counts = values.counts()
            levels = in_order(values.names[code] for code in np.flatnonzero(counts >= min_count))
            withheld = int(np.count_nonzero(counts)) > len(levels)
        else:
            numbers = values[~absent]
            moments = Moments.of(numbers) if len(numbers) >= min_count else None
            withheld = moments is None and len(numbers) > 0
        return cls(
            name=name,
            kind=kind,
            missing=int(np.count_nonzero(absent)),
            moments=moments,
            levels=levels,
            withheld=withheld,
        )


class Profile(Fields):
    rows: Annotated[Count, Field(ge=1)]
    """That the figures describe: the training rows, or all of a site that is held out."""
    test_rows: Count = 0
    no_target: Count = 0
    incomplete: Count = 0
    titles: Count = 0
    unnamed: Count = 0
    min_rows: Count
    min_count: Count
    target: ColumnProfile
    label_counts: list[Annotated[Count, Field(ge=1)]] = Field(default_factory=list)
    """Of the target's levels."""
    columns: list[ColumnProfile] = Field(default_factory=list)
    unused: list[Shown] = Field(default_factory=list)
    """The columns that the job names but does not use."""
    indices: (
        tuple[Annotated[int, Field(ge=0, le=1)], Annotated[Count, Field(le=MAX_INDEX)]] | None
    ) = None
    """A LIBSVM file's first index, and one past its last."""

    @model_validator(mode="after")
    def _counts_every_label(self) -> Self:
        if len(self.label_counts) != len(self.target.levels):
            raise ValueError("labels and counts differ")
        return self
