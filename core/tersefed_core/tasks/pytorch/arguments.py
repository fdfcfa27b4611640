"""Slips in `TorchTask`'s arguments, each of which would otherwise fail later or never."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from torch import nn

from tersefed_core.errors import InputError
from tersefed_core.tasks.pytorch.training import needs_closure


def listed(given: Any) -> list[Any]:
    """An argument that may be one thing, several or none."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def check_parts(model: object, loss: object, optimizers: list[Any]) -> None:
    for name, given in (("model", model), ("loss", loss), *(("optimizer", o) for o in optimizers)):
        if isinstance(given, type):
            raise InputError(f"The {name} is a class. Give an instance: {given.__name__}(...).")
    if isinstance(model, list | tuple | dict):
        raise InputError("The model must be one module. Hold its parts in an nn.Module of yours.")
    fits = isinstance(model, nn.Module) and (loss is None or callable(loss))
    if not fits or not all(hasattr(optimizer, "param_groups") for optimizer in optimizers):
        raise InputError("TorchTask takes (model, loss, loader, optimizer), in that order.")
    if len(optimizers) > 1 and any(map(needs_closure, optimizers)):
        raise InputError("An optimizer that needs a closure, such as LBFGS, must be the only one.")


def check_options(schedule: object, metrics: object, clip: object) -> None:
    if not (schedule is None or callable(schedule)):
        raise InputError(
            "The schedule must be a function from the step to a factor on the rate, such as "
            "lambda step: 0.5 ** (step // 1000), and not a scheduler, which goes in scheduler=."
        )
    if not (metrics is None or callable(metrics)):
        raise InputError("metrics must be a function from the model to a dict of numbers.")
    if isinstance(clip, int | float) and clip < 0:
        raise InputError("clip is the largest norm of a gradient, so it cannot be negative.")


def check_train(train: Any, **unused: object) -> None:
    if train is None:
        return
    try:
        signature(train).bind("model", "batches", "period")
    except TypeError:
        raise InputError("train must be a function: def train(model, batches, period).") from None
    for name in filter(unused.get, unused):
        raise InputError(f"With train=, your function takes the steps. Move {name} into it.")


def numbers(metrics: object) -> dict[str, float]:
    """What the user's `metrics` returned, as plain numbers."""
    if not isinstance(metrics, Mapping):
        raise InputError('metrics(model) must return a dict, such as {"accuracy": 0.9}.')
    found = {}
    for name, value in metrics.items():
        try:
            found[str(name)] = float(value.item() if hasattr(value, "item") else value + 0)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f"The metric '{name}' must be one number, and is of type {type(value).__name__}. "
                "Give each figure its own name."
            ) from None
    return found
