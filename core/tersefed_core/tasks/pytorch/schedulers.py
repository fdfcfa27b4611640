"""Finds, checks and looks inside PyTorch's schedulers."""

import gc
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, signature
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tersefed_core.errors import InputError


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
                "that goes by the step, such as CosineAnnealingLR. Or do not pass it, and step it "
                "in your own code: each site then has its own rate."
            )


def required_arguments(method: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, each in signature(method).parameters.items()
        if each.default is Parameter.empty and each.kind is Parameter.POSITIONAL_OR_KEYWORD
    ]


def has_scheduler(optimizer: Optimizer) -> bool:
    """Building one leaves these two marks."""
    return "step" in vars(optimizer) and "initial_lr" in optimizer.param_groups[0]


def built_on(optimizer: Optimizer) -> list[Any]:
    """The schedulers of an optimiser that the task was not given. It holds no link to them."""
    alive = [each for each in gc.get_objects() if issubclass(type(each), LRScheduler)]
    built = [each for each in alive if getattr(each, "optimizer", None) is optimizer]
    inner = [part for each in built for part in getattr(each, "_schedulers", ())]
    return [each for each in built if each not in inner and not required_arguments(each.step)]


def leaves(schedulers: Sequence[Any]) -> Iterator[Any]:
    for scheduler in schedulers:
        if hasattr(scheduler, "_schedulers"):
            yield from leaves(scheduler._schedulers)
        else:
            yield scheduler


def steps_of(scheduler: Any) -> int:
    """How often it has stepped. A ChainedScheduler leaves that to its parts."""
    counter = scheduler if hasattr(scheduler, "last_epoch") else next(leaves([scheduler]))
    return int(getattr(counter, "last_epoch", 0))
