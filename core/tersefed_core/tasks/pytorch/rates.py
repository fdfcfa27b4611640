"""The learning rate at each step of the run, from a scheduler or a `schedule`.

A site may sit out rounds, restart, or take a round again. So a scheduler keeps no count of its
own: before each period it is brought to the run's step, from its first state if need be.
"""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from inspect import Parameter, signature
from typing import Any, Literal

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR

from tersefed_core.errors import InputError
from tersefed_core.tasks.task import Period

Every = Literal["step", "epoch"] | int
SCHEDULED = ("lr", "initial_lr", "momentum", "betas", "weight_decay")
"""The keys of a parameter group that belong to the run's position, and not to a site's memory."""

_ADVICE = "Give it as TorchTask(..., scheduler=...), and do not step it yourself."


def check_schedulers(
    schedulers: Sequence[Any], optimizers: Sequence[Optimizer], every: object
) -> None:
    if every not in (None, "step", "epoch") and not (isinstance(every, int) and every > 0):
        raise InputError('scheduler_every must be "step", "epoch" or a number of steps.')
    if every is not None and not schedulers:
        raise InputError("scheduler_every needs a scheduler. Give scheduler=... too.")
    for scheduler in schedulers:
        if not all(hasattr(scheduler, name) for name in ("step", "state_dict", "optimizer")):
            raise InputError(
                "The scheduler must be built on the optimizer, as those of torch.optim."
                "lr_scheduler are. A function from the step to a factor goes in schedule=."
            )
        if scheduler.optimizer not in optimizers:
            raise InputError("The scheduler is built on another optimizer than the task's.")
        if needed := required_arguments(scheduler.step):
            raise InputError(
                f"{type(scheduler).__name__}.step needs '{needed[0]}', which a site that restarts "
                "or sits out a round cannot know for the steps that it missed. Use a scheduler "
                "that goes by the step, such as CosineAnnealingLR."
            )


def required_arguments(method: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, each in signature(method).parameters.items()
        if each.default is Parameter.empty and each.kind is Parameter.POSITIONAL_OR_KEYWORD
    ]


class Rates:
    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        schedulers: Sequence[Any],
        schedule: Callable[[int], float] | None,
        every: Every | None,
        epoch: int,
    ) -> None:
        self._optimizers, self._schedule = optimizers, schedule
        self._unpassed = [
            found
            for optimizer in optimizers
            if all(scheduler.optimizer is not optimizer for scheduler in schedulers)
            for found in _built_on(optimizer)
        ]
        self._schedulers = [*schedulers, *self._unpassed]
        if schedule and self._schedulers:
            raise InputError("Both a schedule and a scheduler set the rate. Keep one of them.")
        self._every = epoch if every == "epoch" else every if isinstance(every, int) else 1
        self._in_doubt = every is None and epoch > 1 and bool(schedulers)
        self._first_groups = self.settings()
        self._first_states = deepcopy([each.state_dict() for each in self._schedulers])
        self._step_size: float | None = None
        self._step: int | None = None
        self._counts: list[int] = []
        self._stepped_by_user: list[bool] | None = None

    @property
    def _groups(self) -> list[dict[str, Any]]:
        """Loading an optimiser's state replaces them."""
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def settings(self) -> list[dict[str, Any]]:
        return deepcopy([{k: group[k] for k in SCHEDULED if k in group} for group in self._groups])

    def restore(self, settings: list[dict[str, Any]]) -> None:
        for group, own in zip(self._groups, deepcopy(settings), strict=True):
            group.update(own)

    def begin(self, period: Period) -> None:
        """Goes to the period's first step."""
        if self._step is None or period.start == 0 or period.step_size != self._step_size:
            self._step_size = period.step_size
            self._check_length(period.total or 0)
            self._rewind()
        self._go_to(period.start)

    def before_step(self) -> None:
        assert self._step is not None
        if self._schedule:
            for group, first in zip(self._groups, self._first_groups, strict=True):
                group["lr"] = (self._step_size or first["lr"]) * self._schedule(self._step)

    def after_step(self) -> None:
        """Steps each scheduler that is due, unless the user's code has."""
        assert self._step is not None
        self._step += 1
        moves = [_count(s) - was for s, was in zip(self._schedulers, self._counts, strict=True)]
        if self._stepped_by_user is None:
            self._stepped_by_user = [bool(moved) for moved in moves]
        for each, moved, by_user in zip(
            self._schedulers, moves, self._stepped_by_user, strict=True
        ):
            if each in self._unpassed and not by_user:
                raise _not_passed()
            if moved != by_user or (by_user and self._every != 1):
                raise InputError(
                    "Your code steps the scheduler, but not once in each step, so it cannot follow "
                    f"the run. {_ADVICE} scheduler_every says how often it steps."
                )
            if not by_user and self._step % self._every == 0:
                each.step()
        self._counts = [_count(each) for each in self._schedulers]

    def _go_to(self, step: int) -> None:
        assert self._step is not None
        if step < self._step and self._schedulers:
            self._rewind()
        with warnings.catch_warnings(action="ignore"):  # that the optimiser did not step first
            for _ in range(self._step // self._every, step // self._every):
                for scheduler in self._schedulers:
                    scheduler.step()
        self._step, self._counts = step, [_count(each) for each in self._schedulers]

    def _rewind(self) -> None:
        self._step = 0
        self.restore(self._first_groups)
        for scheduler, state in zip(self._schedulers, deepcopy(self._first_states), strict=True):
            scheduler.load_state_dict(state)
        if self._step_size:
            self._rebase(self._step_size)

    def _rebase(self, rate: float) -> None:
        """As if the optimisers had been built with this rate."""
        for scheduler in _leaves(self._schedulers):
            if isinstance(scheduler, OneCycleLR | CyclicLR) or not hasattr(scheduler, "base_lrs"):
                raise InputError(
                    f"{type(scheduler).__name__} sets its own rates, so method.step_size has no "
                    "effect. Remove it, and pass the rate to the task in [task.params]."
                )
            scheduler.base_lrs = [rate] * len(scheduler.base_lrs)
        for group in self._groups:
            base = group.get("initial_lr") if self._schedulers else None
            group["lr"] = rate * (group["lr"] / base) if base else rate
            if base:
                group["initial_lr"] = rate

    def _check_length(self, total: int) -> None:
        """Refuses at once a scheduler that does not suit a run of this many steps."""
        for each in self._schedulers:
            if isinstance(each, OneCycleLR) and total // self._every > each.total_steps:
                raise InputError(
                    f"OneCycleLR ends after {each.total_steps * self._every:,} steps, and the run "
                    f"takes {total:,}. Set method.total_steps to its length, or lengthen it."
                )
        if not self._in_doubt:
            return
        self._rewind()
        peak = 0.0
        for step in range(total // 10):
            self._go_to(step)
            rate = max(float(group["lr"] or 0) for group in self._groups)
            if rate < (peak := max(peak, rate)) / 100:
                raise InputError(
                    f"Stepped after every batch, the scheduler takes the rate below a hundredth by "
                    f'step {step:,} of {total:,}. Give TorchTask scheduler_every="epoch" if it '
                    'counts epochs, or "step" if that is meant.'
                )


def _built_on(optimizer: Optimizer) -> list[Any]:
    """The schedulers of an optimiser that the task was not given. It holds no link to them."""
    # Building one leaves these two marks.
    if "step" not in vars(optimizer) or "initial_lr" not in optimizer.param_groups[0]:
        return []
    alive = [each for each in gc.get_objects() if issubclass(type(each), LRScheduler)]
    built = [each for each in alive if getattr(each, "optimizer", None) is optimizer]
    inner = [part for each in built for part in getattr(each, "_schedulers", ())]
    if not built:
        raise _not_passed()
    return [each for each in built if each not in inner and not required_arguments(each.step)]


def _not_passed() -> InputError:
    return InputError(
        "A scheduler was built on the optimizer, and the task was not given it, so the rate would "
        f"stay at its first value. {_ADVICE}"
    )


def _leaves(schedulers: Sequence[Any]) -> Iterator[Any]:
    for scheduler in schedulers:
        if hasattr(scheduler, "_schedulers"):
            yield from _leaves(scheduler._schedulers)
        else:
            yield scheduler


def _count(scheduler: Any) -> int:
    """How often it has stepped. A ChainedScheduler leaves that to its parts."""
    counter = scheduler if hasattr(scheduler, "last_epoch") else next(_leaves([scheduler]))
    return int(getattr(counter, "last_epoch", 0))
