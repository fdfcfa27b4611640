"""The inner optimiser for a task that has none of its own: projected SGD on its operator."""

from dataclasses import dataclass
from math import cbrt

import numpy as np

from tersefed_core.arrays import Vector, norm
from tersefed_core.errors import InputError
from tersefed_core.methods.local.settings import LocalSettings, step_rule
from tersefed_core.tasks.task import Period, Task

_POWER_STEPS = 20
_BATCHES_TRIED = 256


@dataclass(frozen=True)
class Curvature:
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
        rows = np.random.default_rng(0).permutation(task.rows)
        starts = range(0, task.rows, size)[:_BATCHES_TRIED]
        batches = (rows.take(range(at, at + size), mode="wrap") for at in starts)
        lipschitz = max(lipschitz, *((task.lipschitz(batch) or 0.0) / 2 for batch in batches))
    return Curvature(lipschitz, mu or 0.0)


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
        raise InputError("The operator is constant, so it suggests no step. Give method.step_size.")
    if step_rule(settings) == "theory" and not curvature.monotonicity:
        raise InputError(
            'step_size = "theory" needs a strongly convex loss, and the task knows no μ. '
            'Give method.monotonicity, or use step_size = "auto".'
        )


def step_sizes(settings: LocalSettings, period: Period, curvature: Curvature | None) -> Vector:
    """η_t for each step of the period."""
    if curvature is None:
        return np.full(period.steps, period.step_size, float)
    assert settings.period and settings.total_steps
    t = np.arange(period.start, period.start + period.steps, dtype=float)
    lipschitz, mu = curvature.lipschitz, curvature.monotonicity
    require_step(settings, curvature)
    if step_rule(settings) == "auto":
        return np.asarray((1 - t / settings.total_steps) / lipschitz)
    # The theorem has a = ατ + 4. Its bound also needs a ≥ 4L/μ, or the first steps blow up.
    return 4 / (mu * (t + max(settings.period + 4, 4 * lipschitz / mu)))


def descend(
    settings: LocalSettings, task: Task, point: Vector, period: Period, sizes: Vector
) -> float:
    """As `Task.train_in_place`. The loss is 0 if there is none."""
    rng, size = np.random.default_rng(period.seed), _batch_size(settings, task)
    layout, moved, losses = task.layout, point, []
    for step in sizes.tolist():
        batch = rng.choice(task.rows, size, replace=False) if size else None
        loss, gradient = task.loss_and_operator(moved, batch)
        if period.correction:
            gradient, z = gradient.copy(), layout.split(moved)
            for name, part in layout.split(gradient).items():
                if name not in layout.statistics:
                    part[...] = period.correct(name, z[name], part)
        moved = layout.project(moved - step * gradient)
        if loss is not None:
            losses.append(loss)
    if not losses and task.has_loss:
        losses.append(task.loss(layout.split(point.copy())) or 0.0)
    point[:] = moved
    return sum(losses) / max(len(losses), 1)


def _batch_size(settings: LocalSettings, task: Task) -> int | None:
    """None where a step takes all of the rows."""
    assert settings.batch
    return settings.batch if task.has_batches and settings.batch < task.rows else None
