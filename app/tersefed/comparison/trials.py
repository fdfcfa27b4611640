"""One run of a comparison, cut down to what the report needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tersefed.result import Result
from tersefed_core.coordinator.record import Record, make_record
from tersefed_core.errors import InputError
from tersefed_core.job import Job
from tersefed_core.results import COLUMNS

COSTS = ("round", "seconds", "bytes_up", "bytes_down", "operator_calls")
CURVE_POINTS = 240

Curve = dict[str, list[float]]
"""The COSTS, and the "value" of one measure."""


@dataclass(frozen=True)
class Trial:
    """One variant's run with one seed."""

    record: Record
    """The run's record, as in result.json."""
    curves: dict[str, Curve]
    """Thinned, by measure: the residual, the loss, and any metric taken along the way."""

    @classmethod
    def of(cls, job: Job, solve: Callable[[Job], Result]) -> Self:
        """A method that does not suit the job is a finding too, so the others go on."""
        try:
            result = solve(job)
        except InputError as error:
            return cls(make_record("failed", str(error), job.as_dict(), bad_input=True), {})
        names = dict.fromkeys(name for point in result.curve for name in point)
        curves = {}
        for name in ("residual", "loss", *(name for name in names if name not in COLUMNS)):
            points = [point for point in result.curve if point.get(name) is not None]
            if len(points) > (name not in COLUMNS) and not name.startswith("baseline_"):
                points = [points[index] for index in _thinned(len(points))]
                columns = {cost: cost for cost in COSTS} | {"value": name}
                curves[name] = {
                    key: [point[column] or 0 for point in points] for key, column in columns.items()
                }
        return cls(result.record, curves)


Runner = Callable[[Sequence[Job]], Iterator[tuple[int, Trial]]]
"""Runs jobs, and yields each one's place and trial as it ends."""


def one_by_one(solve: Callable[[Job], Result]) -> Runner:
    return lambda jobs: enumerate(Trial.of(job, solve) for job in jobs)


def _thinned(count: int) -> list[int]:
    """Indices that are dense enough on a linear axis and on a logarithmic one."""
    if count <= CURVE_POINTS:
        return list(range(count))
    even = np.linspace(1, count, CURVE_POINTS * 3 // 4)
    early = np.geomspace(1, count, CURVE_POINTS // 4)
    return sorted({round(place) - 1 for place in (*even.tolist(), *early.tolist())})
