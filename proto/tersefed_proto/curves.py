"""A run's rounds as arrays, and as the blocks that carry them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import isnan
from typing import Self

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.coordinator.instructions import Row
from tersefed_core.coordinator.record import Record
from tersefed_core.results import COLUMNS, COUNTS, CurvePoint
from tersefed_proto.tersefed_pb2 import CurveBlock

LATE, ABSENT = -1.0, -2.0
"""Marks that stand in place of a site's seconds. NaN means that it was not asked."""
_LONGEST = float(np.finfo(np.float16).max)


def pack_sites(row: Row, places: Mapping[str, int]) -> bytes:
    seconds = [np.nan] * len(places)
    for site, taken in row.answers.items():
        seconds[places[site]] = min(taken, _LONGEST)
    for sites, code in ((row.late, LATE), (row.absent, ABSENT)):
        for site in sites:
            seconds[places[site]] = code
    return np.array(seconds, "<f2").tobytes()


@dataclass(frozen=True)
class Curve:
    """Consecutive rounds of one run."""

    values: Array
    """One row a round, with the `COLUMNS` of metrics.csv."""
    sites: Array
    """One row a round, and one column for each of the run's sites if they were asked for."""

    @classmethod
    def from_block(cls, block: CurveBlock) -> Self:
        values = np.frombuffer(block.values, "<f8").reshape(-1, len(COLUMNS))
        return cls(values, np.frombuffer(block.sites, "<f2").reshape(len(values), -1))


def curve_points(parts: Iterable[Curve], measurements: Iterable[Record]) -> Iterator[CurvePoint]:
    """The rows of metrics.csv."""
    measured = {each["round"]: each["metrics"] for each in measurements}
    for part in parts:
        for values in part.values.tolist():
            yield measured.get(values[0], {}) | {
                name: None if isnan(value) else int(value) if name in COUNTS else value
                for name, value in zip(COLUMNS, values, strict=True)
            }
