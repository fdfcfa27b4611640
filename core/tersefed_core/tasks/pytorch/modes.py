"""Which submodules are in `train` mode, and which the user keeps in `eval`."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from tersefed_core.tasks.pytorch.names import bare


def start_training(model: nn.Module) -> None:
    """A model that is wholly in `eval` mode came so from its library. A part that is, is meant."""
    meant = any(part.training for part in bare(model).modules())
    _train_but(model, _resting(model) if meant else [])


@contextmanager
def keeping_modes(model: nn.Module) -> Iterator[None]:
    resting = _resting(model)
    try:
        yield
    finally:
        _train_but(model, resting)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with keeping_modes(model):
        model.eval()
        yield


@contextmanager
def as_if_training(model: nn.Module) -> Iterator[None]:
    """Inside `evaluating`, for a model that computes its loss only in `train` mode."""
    _train_but(
        model, [part for part in model.modules() if isinstance(part, _BatchNorm | _DropoutNd)]
    )
    try:
        yield
    finally:
        model.eval()


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    dropping = [part for part in model.modules() if isinstance(part, _DropoutNd) and part.training]
    for part in dropping:
        part.eval()
    try:
        yield
    finally:
        for part in dropping:
            part.train()


def _resting(model: nn.Module) -> list[nn.Module]:
    return [part for part in model.modules() if not part.training]


def _train_but(model: nn.Module, resting: list[nn.Module]) -> None:
    model.train()  # which a module may override
    for part in resting:
        part.training = False
