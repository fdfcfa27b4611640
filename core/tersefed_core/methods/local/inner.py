"""A site's work on its task: projected SGD where it has no optimiser, and measuring its loss."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from math import cbrt

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.codecs.parts.floats import require_finite
from tersefed_core.errors import InputError
from tersefed_core.methods.local.settings import LocalSettings, step_rule
from tersefed_core.tasks.task import Batch, Period, Task

_POWER_STEPS = 20
"""Enough for L to within a few percent, which the factor of 2 up to instability covers."""
_BATCHES_TRIED = 256
"""The search for a steep batch stops here, so that it costs no more than a few periods."""
_STEPS_FOR_A_BATCH = 5
"""The shared model's loss is taken on one batch for this many steps, at a few percent's cost."""
_FEWEST_BATCHES, _MOST_BATCHES = 2, 32


@dataclass(frozen=True)
class Curvature:
    """L and μ."""

    lipschitz: float
    monotonicity: float
    """0 if none is known."""

    def covering(self, other: "Curvature") -> "Curvature":
        """Constants that hold for both."""
        return Curvature(
            max(self.lipschitz, other.lipschitz), min(self.monotonicity, other.monotonicity)
        )


def measure(settings: LocalSettings, task: Task, point: Vector) -> Curvature:
    """A site's own L and μ, where the job gives none."""
    mu = task.monotonicity() if settings.monotonicity is None else settings.monotonicity
    lipschitz = settings.lipschitz or task.lipschitz()
    if lipschitz is None:
        lipschitz = _largest_curvature(task, point)
    elif not settings.lipschitz and (size := _batch_size(settings, task)):
        # One wild row makes its batch far steeper than the whole, and steps above 2/L blow up.
        batches = _fixed_batches(task, size, _BATCHES_TRIED)
        lipschitz = max(lipschitz, *((task.lipschitz(batch) or 0.0) / 2 for batch in batches))
    return Curvature(lipschitz, mu or 0.0)


def _fixed_batches(task: Task, size: int, most: int) -> list[Batch]:
    """The same in every call, and with no row twice until all are taken."""
    count = min(task.rows, size * most)
    rows = np.random.default_rng(0).choice(task.rows, count, replace=False)
    return [rows.take(range(at, at + size), mode="wrap") for at in range(0, count, size)]


def _largest_curvature(task: Task, point: Vector) -> float:
    """Power iteration on differences of the operator, so it holds near `point` only."""
    base = task.loss_and_operator(point)[1]
    reach = cbrt(np.finfo(point.dtype).eps) * (1 + norm(point))
    change = np.random.default_rng(0).standard_normal(point.size).astype(point.dtype)
    for _ in range(_POWER_STEPS):
        if change.any():
            change = task.loss_and_operator(point + change * (reach / norm(change)))[1] - base
    return norm(change) / reach


def require_step(settings: LocalSettings, curvature: Curvature) -> None:
    if not curvature.lipschitz:
        raise InputError(
            "The operator is constant, so no step size can be worked out from it. Check the task's "
            "gradient, or give method.step_size."
        )
    if step_rule(settings) == "theory" and not curvature.monotonicity:
        raise InputError(
            'step_size = "theory" needs a strongly convex loss, and the task knows no μ. '
            'Give method.monotonicity, or use step_size = "auto".'
        )


def step_sizes(
    settings: LocalSettings, period: Period, curvature: Curvature | None
) -> Iterable[float]:
    """η_t for each step of the period, one by one, as a period may have any length."""
    if curvature is None:
        assert period.step_size
        return repeat(period.step_size, period.steps)
    assert settings.period and period.total
    steps, total = range(period.start, period.start + period.steps), period.total
    lipschitz, mu = curvature.lipschitz, curvature.monotonicity
    require_step(settings, curvature)
    if step_rule(settings) == "auto":
        return ((1 - t / total) / lipschitz for t in steps)
    # The theorem has a = ατ + 4. Its bound also needs a ≥ 4L/μ, or the first steps blow up.
    a = max(settings.period + 4, 4 * lipschitz / mu)
    return (4 / (mu * (t + a)) for t in steps)


def descend(
    settings: LocalSettings, task: Task, point: Vector, period: Period, sizes: Iterable[float]
) -> float | None:
    """As `Task.train_in_place`, but the task's steps may give no loss."""
    rng, size = np.random.default_rng(period.seed), _batch_size(settings, task)
    layout, moved, losses, count = task.layout, point, 0.0, 0
    for _, step in zip(period, map(float, sizes), strict=False):
        batch = rng.choice(task.rows, size, replace=False) if size else None
        loss, gradient = task.loss_and_operator(moved, batch)
        if period.correction:
            gradient, z = gradient.copy(), layout.split(moved)
            for name, part in layout.split(gradient).items():
                if name not in layout.statistics:
                    part[...] = period.correct(name, z[name], part)
        moved = layout.project(moved - step * gradient)
        if loss is not None:
            losses, count = losses + loss, count + 1
    point[:] = moved
    return losses / count if count else None


def estimate_loss(
    settings: LocalSettings, task: Task, point: Vector, closely: bool = False
) -> float | None:
    """On the same rows in every round, so that a change in it is the model's."""
    assert settings.period
    if not task.has_loss:
        return None
    count = max(settings.period // _STEPS_FOR_A_BATCH, _FEWEST_BATCHES)
    count = _MOST_BATCHES if closely else min(count, _MOST_BATCHES)
    if settings.batch and (size := _batch_size(settings, task)):
        rows = np.concatenate(_fixed_batches(task, size, count))
        if (loss := task.loss_and_operator(point, rows)[0]) is not None:
            return loss
    return task.estimate_loss(point, count)


def inspect(task: Task, point: Vector) -> float:
    """The loss on all rows. Raises NonFiniteError if their operator is not finite."""
    try:
        loss, operator = task.loss_and_operator(point)
    except InputError:  # a task that trains by itself need not have an operator
        return task.loss(task.layout.split(point.copy())) or 0.0
    require_finite(operator)
    return loss or 0.0


def _batch_size(settings: LocalSettings, task: Task) -> int | None:
    """None where a step takes all of the rows."""
    assert settings.batch
    return settings.batch if task.has_batches and settings.batch < task.rows else None
