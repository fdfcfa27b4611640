"""The keys that all local-step methods share, and their defaults."""

from math import ceil
from statistics import fmean
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt

from tersefed_core.errors import InputError
from tersefed_core.methods.constants import TheorySettings
from tersefed_core.tasks.agreement import Problem

ROUNDS = 100
"""Of training, where the job gives no budget."""
BATCH = 128
"""Rows in a step of SGD, as in LUPA's experiments."""
PASSES = 10
"""An automatic period takes the run through the data about this often, within `PERIODS`."""
PERIODS = (20, 500)
"""Fewer steps would hardly pay for a round's trip, and more let the sites drift apart."""
SMALL_MODEL = 4096
"""Below this many parameters, a message's header takes much of what a strong codec would save."""
TRIM = 0.25
"""A little more than the fifth of the sites that it is meant to withstand."""

Momentum = Annotated[float, Field(ge=0, lt=1)]


class LocalSettings(TheorySettings):
    """The [method] section of a local-step method."""

    period: PositiveInt | None = None
    """τ: local steps in each round."""
    passes: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """Or else each site's period is this many passes over its own rows, and τ is their mean."""
    total_steps: PositiveInt | None = None
    """T: local steps in the whole run."""
    batch: PositiveInt | None = None
    """B: rows in each step, unless the task trains by itself."""
    keep_optimizer: bool | None = None
    """Whether a site's own optimiser keeps its state from round to round."""
    outer_step: PositiveFloat = 1.0
    momentum: Momentum = 0.0
    anneal: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The last share of the run, over which the outer step falls towards zero."""
    aggregate: Literal["mean", "trimmed-mean", "median"] = "mean"
    trim: Annotated[float, Field(gt=0, le=0.5)] | None = None
    """The share of the sites that a trimmed mean leaves out at each end."""

    def codecs_up(self) -> set[str]:
        """All that a site may be given."""
        up = self.codec_up
        return {up} if isinstance(up, str) else {*up.values(), self.codec_of("default")}


S = TypeVar("S", bound=LocalSettings)


def filled(settings: S, **defaults: Any) -> S:
    """`settings` with these values wherever the job gave none."""
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    return settings.model_copy(update={k: v for k, v in defaults.items() if k not in given})


def fit_to_task(settings: S, problem: Problem, sample: int) -> S:
    """Resolves what does not depend on the budget, or refuses a problem that does not suit."""
    name, own = settings.name, problem.own_batch
    if problem.weight_penalty is not None or (problem.layout.is_game and not own):
        raise InputError(
            f"{name} needs a loss to minimise, and this is a game. Remove method.name."
        )
    if own and settings.batch:
        raise InputError(
            "The task draws its own batches, so method.batch has no effect. Remove it, and pass "
            "the size to the task in [task.params]."
        )
    if own and settings.step_size == "theory":
        raise InputError(
            'The task has its own optimiser, so step_size = "theory" does not apply. Remove '
            "method.step_size."
        )
    if (settings.batch or problem.min_batch) < problem.min_batch:
        raise InputError(
            f"method.batch is {settings.batch}, but the sites compute on no fewer than "
            f"{problem.min_batch} rows. Raise it."
        )
    if settings.trim and settings.aggregate != "trimmed-mean":
        raise InputError(
            'method.trim is for aggregate = "trimmed-mean". Add that, or remove method.trim.'
        )
    if settings.passes and (settings.period or settings.total_steps):
        raise InputError(
            "method.passes sets the period. Remove method.period and method.total_steps, and "
            "give the run's length as stop.rounds."
        )
    if settings.aggregate != "mean":
        settings = filled(settings, trim=TRIM if settings.aggregate == "trimmed-mean" else 0.5)
    # State that is many rounds old points the wrong way.
    settings = filled(settings, keep_optimizer=sample == len(problem.shares) if own else None)
    settings = filled(settings, batch=None if own else max(BATCH, problem.min_batch))
    if settings.passes:
        mean = fmean(ceil(rows / batch_of(settings, problem)) for rows in problem.rows.values())
        settings = filled(settings, period=ceil(settings.passes * mean))
    return settings


def step_rule(settings: LocalSettings) -> Literal["own", "constant", "auto", "theory"]:
    """Where the inner step comes from, for settings that are fitted to their task."""
    if settings.batch is None:
        return "own"
    return settings.step_size if isinstance(settings.step_size, str) else "constant"


def rounds_to_measure(settings: LocalSettings, rounds: int | None) -> int:
    """1 if a round goes to asking the sites for L and μ, and otherwise 0."""
    needed = {"auto": [settings.lipschitz], "theory": [settings.lipschitz, settings.monotonicity]}
    return int(None in needed.get(step_rule(settings), []) and rounds != 1)


def batch_of(settings: LocalSettings, problem: Problem) -> int:
    return problem.own_batch or settings.batch or 1


def automatic_period(settings: LocalSettings, problem: Problem, sample: int, rounds: int) -> int:
    batches = sum(ceil(rows / batch_of(settings, problem)) for rows in problem.rows.values())
    return min(max(ceil(PASSES * batches / (sample * rounds)), PERIODS[0]), PERIODS[1])


def calls_per_step(settings: LocalSettings, problem: Problem) -> float:
    return min(batch_of(settings, problem) / fmean(problem.rows.values()), 1.0)
