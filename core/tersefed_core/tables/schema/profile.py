"""What a site says about its table by name. No value in it rests on fewer rows than the floor."""

from itertools import takewhile
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field

from tersefed_core.arrays import Array
from tersefed_core.tables.read.levels import Levels, Values, is_missing
from tersefed_core.tables.read.libsvm import MAX_INDEX
from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.read.quantities import are_fractions
from tersefed_core.tables.read.spellings import Vocabulary, likeness
from tersefed_core.tables.schema.kinds import Kind, Typed
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tables.spelling import tidy

Count = Annotated[int, Field(ge=0, le=2**53)]
Shown = Annotated[str, AfterValidator(tidy)]
"""Text from another machine that people will see."""

USUAL_PAIRS = ([0, 1], [1, 2], [-1, 1])
_CODES = range(-1, 11)
_FIRST_UNKNOWN, _OTHER_CODES = 7, 3
_ENOUGH_EVIDENCE = 100


class ColumnProfile(Fields):
    name: Shown
    kind: Kind
    missing: Count = 0
    withheld: bool = False
    """Whether the floor keeps back its moments, or some of its levels."""

    levels: list[Shown] = Field(default_factory=list)
    scattered: bool = False
    """Whether over a tenth of its rows have a level that the floor keeps back."""
    merged: dict[Shown, list[Shown]] = Field(default_factory=dict)
    """The other spellings of a level in this file."""
    apart: list[Shown] = Field(default_factory=list)
    """The levels that this file tells from another only by their spelling."""
    stored: dict[Shown, Shown] | None = None
    """The code that the file stores for each label, in its order, if it has labels."""
    captions: dict[Shown, Shown] = Field(default_factory=dict)
    """The code of each label, where the model uses the codes and not the labels."""
    could_be_na: bool = False

    coding: Annotated[list[int], Field(max_length=len(_CODES))] = Field(default_factory=list)
    """Its values, if they are a pair, or a run of small whole numbers."""
    unit: Shown = ""
    fractions: bool = False
    """Whether most of its numbers, as they are written, are at most 1."""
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
            common = np.array(values.names)[values.counts() >= min_count]
            told["captions"] = {
                own: code for own, code in column.captions.items() if code in common
            }
        else:
            told["captions"] = column.captions
            numbers = values[~absent]
            told |= {"withheld": 0 < len(numbers) < min_count, "unit": column.unit}
            if len(numbers) >= min_count:
                told["fractions"] = are_fractions(numbers, column.unit) and not column.in_percent
                told["serial"] = float(f"{min(column.serial, _ENOUGH_EVIDENCE):.1g}")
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
        "scattered": sum(map(counts.__getitem__, levels)) < 0.9 * sum(counts.values()),
        "merged": {name: values.merged[name] for name in levels if name in values.merged},
        "apart": [name for name in levels if len(held.groups[likeness(name)]) > 1],
        "stored": stored and {name: stored[name] for name in levels if name in stored},
    }


def _coding(values: Values, min_count: int) -> list[int]:
    """Its common values from 0 or 1 up, or its only two. Of 0 and 1, one may be under the floor."""
    if isinstance(values, Levels):
        names = np.array([*map(parse_number, values.names)], float)
        held, counts = np.nan_to_num(names, nan=np.inf), values.counts()
    elif len(np.unique(values[:100])) > len(_CODES) + _OTHER_CODES:
        return []
    else:
        held, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    count = {code: int(counts[held == code].sum()) for code in _CODES if counts[held == code].any()}
    others = np.count_nonzero(counts[~np.isin(held, _CODES)])
    if len(count) == 2 and not others:
        usual = list(count) in USUAL_PAIRS and counts.sum() >= 2 * min_count
        return list(count) if usual or min(count.values()) >= min_count else []
    first = 0 if count.get(0, 0) >= min_count else 1
    run = list(takewhile(lambda code: count.get(code, 0) >= min_count, range(first, _CODES.stop)))
    # A few slips do not hide a coding, and nor do codes for "unknown" such as 9 or −99.
    slips = sum(n for code, n in count.items() if code not in run and 0 <= code < _FIRST_UNKNOWN)
    clear = slips <= 0.1 * sum(count[code] for code in run) and others <= _OTHER_CODES
    return run if clear else []


def _association(numbers: Array, target: Values) -> float:
    outcomes = target.codes if isinstance(target, Levels) else target
    ranks = numbers.argsort().argsort()
    r = np.corrcoef(ranks, outcomes)[0, 1] if np.ptp(outcomes) else 0.0
    return float(min(round(len(ranks) * r**2), _ENOUGH_EVIDENCE))
