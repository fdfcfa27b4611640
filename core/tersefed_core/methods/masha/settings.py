"""MASHA's keys, and the paper's choices for them."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from tersefed_core.errors import InputError
from tersefed_core.methods.constants import TheorySettings
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Batch

DEFAULT_BATCHES = 8
"""Near the default codec's ratio, beyond which more batches would make refreshes rarer."""


class MashaSettings(TheorySettings):
    """The [method] section of the six MASHA methods."""

    refresh_probability: Annotated[float, Field(gt=0, le=1)] | None = None
    """1 − τ: the chance that an iteration ends with an uncompressed round at a new w."""
    batches: PositiveInt | None = None
    """r: a site works on one of this many parts of its rows in each round."""
    average: bool = False
    """A run that uses its budget ends at the mean of the z^{k+1/2}, even if w is better."""


def count_batches(settings: MashaSettings, problem: Problem, by_default: bool) -> int:
    smallest = min(problem.shares, key=problem.rows.__getitem__)
    rows = problem.rows[smallest]
    most = max(rows // problem.min_batch, 1)
    count = settings.batches or (max(min(DEFAULT_BATCHES, most), 2) if by_default else 1)
    if count > most:
        remedy = f"Set method.batches to {most} or less"
        if most == 1:
            remedy = "Use masha1 or masha2 with no batches, or set `rows` in your task"
        raise InputError(
            f"{settings.name} cuts each site's rows into {count} batches of at least "
            f"{problem.min_batch}, but {smallest} has only {rows}. {remedy}."
        )
    return count


def refresh_probability(ratios: list[float], batches: int, sample: int) -> float:
    """1 − τ = b / (M·max(β, r)), at which refreshes cost as much as the rounds between them."""
    return sample / len(ratios) * min(float(np.mean(np.reciprocal(ratios))), 1 / batches)


def batch_of(rows: int, count: int, index: int) -> tuple[Batch, float]:
    """A batch's rows, and the weight that makes the mean over batches the site's operator."""
    first, end = rows * index // count, rows * (index + 1) // count
    return np.arange(first, end), count * (end - first) / rows
