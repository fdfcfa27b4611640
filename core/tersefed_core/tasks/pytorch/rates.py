"""The learning rate at each step of the run, from a scheduler or a `schedule`.

A site may sit out rounds, restart, or take a round again. So a scheduler keeps no count of its
own: before each period it is brought to the run's step, from its first state if need be.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Literal, NamedTuple

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from tersefed_core.errors import InputError
from tersefed_core.tasks.pytorch.schedulers import built_on, has_scheduler, leaves, steps_of
from tersefed_core.tasks.task import Period

Every = Literal["step", "epoch"] | int
_SCHEDULED = ("lr", "initial_lr", "momentum", "betas", "weight_decay")
"""The keys of a parameter group that belong to the run's position, and not to a site's memory."""

_ADVICE = "Give it as TorchTask(..., scheduler=...), and do not step it yourself."


class _Position(NamedTuple):
    groups: list[dict[str, Any]]
    schedulers: list[dict[str, Any]]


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
        passed_for = [scheduler.optimizer for scheduler in schedulers]
        others = [built_on(o) for o in optimizers if o not in passed_for and has_scheduler(o)]
        self._unpassed = [scheduler for found in others for scheduler in found]
        self._forgotten = not all(others)
        """Whether one was built and then dropped, so that nothing can step it."""
        self._schedulers = [*schedulers, *self._unpassed]
        if schedule and self._schedulers:
            raise InputError("Both a schedule and a scheduler set the rate. Keep one of them.")
        self._every = epoch if every == "epoch" else every if isinstance(every, int) else 1
        self._in_doubt = every is None and epoch > 1 and bool(schedulers)
        self._first = self._position()
        self._step_size: float | None = None
        self._step: int | None = None
        self._counts = self._count()
        self._stepped_by_user: list[bool] | None = None

    @property
    def _groups(self) -> list[dict[str, Any]]:
        """Loading an optimiser's state replaces them."""
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _position(self) -> _Position:
        groups = [{key: group[key] for key in _SCHEDULED if key in group} for group in self._groups]
        return deepcopy(_Position(groups, [each.state_dict() for each in self._schedulers]))

    def _return_to(self, position: _Position) -> None:
        groups, states = deepcopy(position)
        for group, own in zip(self._groups, groups, strict=False):  # training may have added one
            group.update(own)
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Undoes what happens inside, such as a `batch_loss` that steps as it is measured."""
        position = self._position()
        try:
            yield
        finally:
            self._return_to(position)

    def _count(self) -> list[int]:
        return [steps_of(each) for each in self._schedulers]

    def begin(self, period: Period) -> None:
        """Goes to the period's first step."""
        if self._forgotten:
            raise _not_passed()
        strayed = self._counts != self._count()
        if self._step is None or period.start == 0 or period.step_size != self._step_size:
            self._step_size = period.step_size
            self._check_length(period.total or 0)
            self._rewind()
        elif strayed:
            self._rewind()
        self._go_to(period.start)

    def before_step(self) -> None:
        assert self._step is not None
        if self._schedule:
            for group, first in zip(self._groups, self._first.groups, strict=True):
                group["lr"] = (self._step_size or first["lr"]) * self._schedule(self._step)

    def after_step(self) -> None:
        """Steps each scheduler that is due, unless the user's code has."""
        assert self._step is not None
        self._step += 1
        moves = [now - was for now, was in zip(self._count(), self._counts, strict=True)]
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
        self._counts = self._count()

    def _go_to(self, step: int) -> None:
        assert self._step is not None
        if step < self._step and self._schedulers:
            self._rewind()
        with warnings.catch_warnings(action="ignore"):  # that the optimiser did not step first
            for _ in range(self._step // self._every, step // self._every):
                for scheduler in self._schedulers:
                    scheduler.step()
        self._step, self._counts = step, self._count()

    def _rewind(self) -> None:
        self._step = 0
        self._return_to(self._first)
        if self._step_size:
            self._rebase(self._step_size)

    def _rebase(self, rate: float) -> None:
        """As if the optimisers had been built with this rate."""
        for scheduler in leaves(self._schedulers):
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


def _not_passed() -> InputError:
    return InputError(
        "A scheduler was built on the optimizer, and the task was not given it, so the rate would "
        f"stay at its first value. {_ADVICE}"
    )
