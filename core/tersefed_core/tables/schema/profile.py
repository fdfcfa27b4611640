"""What a site says about its table by name. No value in it rests on fewer rows than the floor."""

from math import ceil
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field

from tersefed_core.arrays import Array
from tersefed_core.tables.read.levels import Levels, Values, is_missing
from tersefed_core.tables.read.libsvm import MAX_INDEX
from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.read.spellings import Vocabulary, likeness
from tersefed_core.tables.schema.kinds import Kind, Typed
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tables.spelling import tidy

Count = Annotated[int, Field(ge=0, le=2**53)]
Shown = Annotated[str, AfterValidator(tidy)]
"""Text from another machine that people will see."""

USUAL_PAIRS = ([0, 1], [1, 2], [-1, 1])
_CODES = np.arange(-1, 11)
_ENOUGH_EVIDENCE = 100


class ColumnProfile(Fields):
    name: Shown
    kind: Kind
    missing: Count = 0
    withheld: bool = False
    """Whether the floor keeps back its moments, or some of its levels."""

    levels: list[Shown] = Field(default_factory=list)
    merged: dict[Shown, list[Shown]] = Field(default_factory=dict)
    """The other spellings of a level in this file."""
    apart: list[Shown] = Field(default_factory=list)
    """The levels that this file tells from another only by their spelling."""
    stored: dict[Shown, Shown] | None = None
    """Where the file gives the levels' names and order, the code that it stores for each."""
    could_be_na: bool = False

    coding: Annotated[list[int], Field(max_length=len(_CODES))] = Field(default_factory=list)
    """Its values, if they are a pair or a run of small whole numbers."""
    unit: Shown = ""
    fractions: bool = False
    """Whether its numbers could be shares, to go with another site's percentages."""
    serial: Annotated[float, Field(ge=0, le=_ENOUGH_EVIDENCE)] = 0
    association: Annotated[float, Field(ge=0, le=_ENOUGH_EVIDENCE)] = 0
    """For serial numbers, n·r² with the target: about 1 if they say nothing about it."""

    @classmethod
    def of(cls, column: Typed, rows: Array | slice, target: Values | None, min_count: int) -> Self:
        told: dict[str, object] = {"name": column.name, "kind": column.kind}
        if column.values is None or column.kind == "text":
            return cls.model_validate(told)
        values = column.values[rows]
        absent = is_missing(values)
        told["missing"] = int(np.count_nonzero(absent))
        if isinstance(values, Levels):
            told |= _levels(values, min_count) | {"could_be_na": column.could_be_na}
        else:
            numbers = values[~absent]
            told |= {"withheld": 0 < len(numbers) < min_count, "unit": column.unit}
            if len(numbers) >= min_count:
                told["fractions"] = bool(np.median(abs(numbers[:1000])) <= 1)
                told["serial"] = ceil(10 * min(column.serial, _ENOUGH_EVIDENCE)) / 10
            if told.get("serial") and target is not None:
                told["association"] = _association(numbers, target[rows][~absent])
        told["coding"] = _coding(values if column.raw is None else column.raw[rows], min_count)
        return cls.model_validate(told)


class Indices(Fields):
    """Of a LIBSVM file."""

    first: Annotated[int, Field(ge=0, le=1)]
    stop: Annotated[Count, Field(le=MAX_INDEX + 1)]
    """One past the last."""
    zeros: Count = 0
    """The rows that have index 0, unless they are fewer than the floor."""


class Profile(Fields):
    rows: Annotated[Count, Field(ge=1)]
    """That the figures describe: the training rows, or all of a site that is held out."""
    test_rows: Count = 0
    no_target: Count = 0
    incomplete: Count = 0
    unlabelled: Count = 0
    """Left out, as no site reported their label."""
    odd_test_rows: bool = False
    """Whether a test row lacks a value, or has a label that the figures do not show."""
    titles: Count = 0
    captions: Count = 0
    unnamed: Count = 0
    merged_cells: Count = 0
    min_rows: Count
    min_count: Count
    target: ColumnProfile
    columns: list[ColumnProfile] = Field(default_factory=list)
    unused: list[Shown] = Field(default_factory=list)
    """The columns that the job names but does not use."""
    indices: Indices | None = None


def _levels(values: Levels, min_count: int) -> dict[str, object]:
    counts = dict(zip(values.names, values.counts().tolist(), strict=True))
    held = Vocabulary(name for name, count in counts.items() if count)
    levels = [name for name in held.names if counts[name] >= min_count]
    stored = values.stored
    return {
        "levels": levels,
        "withheld": len(held.names) > len(levels),
        "merged": {name: values.merged[name] for name in levels if name in values.merged},
        "apart": [name for name in levels if len(held.groups[likeness(name)]) > 1],
        "stored": stored and {name: stored[name] for name in levels if name in stored},
    }


def _coding(values: Values, min_count: int) -> list[int]:
    """A run's ends reach the floor. Of a usual pair such as 0 and 1, one may be rarer."""
    if isinstance(values, Levels):
        numbers = np.array([*map(parse_number, values.names), None], float)[values.codes]
        numbers[np.isnan(numbers) & (values.codes >= 0)] = np.inf
    else:
        numbers = values
    numbers = numbers[~np.isnan(numbers)]
    if not all(np.isin(part, _CODES).all() for part in (numbers[:100], numbers)):
        return []
    counts = np.bincount((numbers - _CODES[0]).astype(int), minlength=len(_CODES))
    codes = _CODES[counts > 0].tolist()
    if len(codes) > 2:  # what follows a gap, such as 9, is likely a code for "unknown"
        codes = [code for place, code in enumerate(codes) if code == codes[0] + place]
    if codes in USUAL_PAIRS and len(numbers) >= 2 * min_count:
        return list(codes)
    common = len(codes) > 1 and min(counts[code - _CODES[0]] for code in (codes[0], codes[-1]))
    return list(codes) if common >= min_count else []


def _association(numbers: Array, target: Values) -> float:
    outcomes = target.codes if isinstance(target, Levels) else target
    ranks = numbers.argsort().argsort()
    r = np.corrcoef(ranks, outcomes)[0, 1] if np.ptp(outcomes) else 0.0
    return float(min(round(len(ranks) * r**2), _ENOUGH_EVIDENCE))
