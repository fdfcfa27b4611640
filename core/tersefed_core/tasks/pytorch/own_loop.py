"""A period that the user's own function takes, perhaps with a library's trainer inside."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from tersefed_core.errors import InputError
from tersefed_core.tasks.pytorch.batches import on_device
from tersefed_core.tasks.pytorch.loaders import Loader
from tersefed_core.tasks.pytorch.modes import keeping_modes
from tersefed_core.tasks.task import Period


class Batches:
    """One period's. Each loop over them goes on through the loader, and ends early if hurried."""

    def __init__(self, loader: Loader, period: Period, device: torch.device) -> None:
        self._loader, self._period, self._device = loader, period, device
        self.served = 0

    def __len__(self) -> int:
        return self._period.steps

    def __iter__(self) -> Iterator[Any]:
        for _ in self._period:
            self.served += 1
            yield on_device(self._loader.next(), self._device)


Train = Callable[[Any, Batches, Period], Any]
"""`train(model, batches, period)`. It may return the mean loss."""


@contextmanager
def counting_steps() -> Iterator[Callable[[], int]]:
    """Gives a function that tells the most steps that any one optimiser has taken inside."""
    steps: Counter[int] = Counter()

    def count(optimizer: Optimizer, *arguments: object) -> None:
        # One that is built anew for each epoch still moves the same parameters.
        if getattr(optimizer, "optimizer", None) is None:  # or it only wraps the one that counts
            steps[id(optimizer.param_groups[0]["params"][0])] += 1

    with register_optimizer_step_post_hook(count):
        yield lambda: max(steps.values(), default=0)


class OwnLoop:
    def __init__(self, train: Train, model: nn.Module, loader: Loader) -> None:
        self._train, self._model, self._loader = train, model, loader
        self._seeded: tuple[int, int] | None = None
        """The last period's round, and the seed that it left PyTorch with."""

    def run(self, period: Period) -> Any:
        """Returns what the function does, and leaves the true count in `period.taken`."""
        if period.step_size:
            raise InputError(
                "The train function sets its own learning rate. Remove method.step_size."
            )
        hurried, heard = period.hurried, False

        def listen() -> bool:
            nonlocal heard
            return (heard := heard or hurried())

        period.hurried = listen
        batches = Batches(self._loader, period, next(self._model.parameters()).device)
        with counting_steps() as steps, keeping_modes(self._model):
            loss = self._train(self._model, batches, period)
        period.hurried = lambda: heard  # a function that never asked has done all of its work
        if not (heard and batches.served):
            period.taken = steps() or period.taken
        self._require_new_batches(period, batches)
        return loss

    def _require_new_batches(self, period: Period, batches: Batches) -> None:
        before, self._seeded = self._seeded, (period.round, torch.initial_seed())
        repeats = before and before[0] != period.round and before[1] == self._seeded[1]
        stops_short = period.taken == period.steps and period.passes < 1
        if repeats and stops_short and not batches.served:
            raise InputError(
                "The train function sets the same seed in every round, so it would see the same "
                "few batches each time. Give its trainer seed=period.seed % 2**32."
            )
