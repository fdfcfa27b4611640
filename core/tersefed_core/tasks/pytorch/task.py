"""`TorchTask`."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from math import ceil, isnan, nan
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tersefed_core.arrays import Tensors, Vector
from tersefed_core.constraints import Constraint
from tersefed_core.errors import InputError
from tersefed_core.floor import Floor
from tersefed_core.privacy.errors import PublicError
from tersefed_core.tasks.matching import renamed
from tersefed_core.tasks.pytorch import frozen
from tersefed_core.tasks.pytorch.arguments import (
    check_options,
    check_parts,
    check_train,
    listed,
    numbers,
)
from tersefed_core.tasks.pytorch.batches import on_device
from tersefed_core.tasks.pytorch.forward import Criterion, Forward, one_number
from tersefed_core.tasks.pytorch.loaders import Counted, Loader
from tersefed_core.tasks.pytorch.local import Keep, LocalTensors, Part
from tersefed_core.tasks.pytorch.means import Mean, Measured, measure
from tersefed_core.tasks.pytorch.modes import (
    as_if_training,
    evaluating,
    keeping_modes,
    start_training,
)
from tersefed_core.tasks.pytorch.names import state_of
from tersefed_core.tasks.pytorch.own_loop import OwnLoop, Train
from tersefed_core.tasks.pytorch.rates import Every, Rates
from tersefed_core.tasks.pytorch.schedulers import check_schedulers
from tersefed_core.tasks.pytorch.training import Training, default_optimizer, parameters_of
from tersefed_core.tasks.pytorch.weights import follow, layout_of, put, to_numpy
from tersefed_core.tasks.seeding import seed_globals
from tersefed_core.tasks.task import Batch, Period, Task


class TorchTask(Task):
    """Your module, loss and loader at one site. Only what the optimizer trains travels.

    A site takes the steps that a plain training loop would. For another loss on a batch, override
    `batch_loss`. For another loop altogether, give `train`.

    Args:
        model: The module, on its device. Submodules that are in `eval` mode stay so.
        loss: `loss(outputs, targets)`, a mean over the batch. A batch is `(inputs, ..., targets)`,
            or has "labels". With None the model gets the whole batch and returns its own loss.
        loader: A `DataLoader`, or any iterable of batches. They are moved to the model's device.
        optimizer: One, or a list that all step after each backward pass. The default is Adam.
        scheduler: One built on the optimizer, or a list. It follows the run's count of steps.
        scheduler_every: When it steps: after each "step" (the default), each "epoch" of this
            site's loader, or each so many steps.
        schedule: Or else `schedule(step)`, a factor on the rate.
        test: A loader. Gives `test_loss` and, for class labels, `test_accuracy`.
        metrics: `metrics(model)`, a dict of numbers.
        maximise: Names of parameters or submodules that ascend, which makes the task a game.
        within: A `Box`, `Ball` or `Simplex` for each parameter under a name.
        clip: The largest norm of a gradient.
        train: `train(model, batches, period)` takes a period's steps, in any way that it likes.
        local: Names or classes of the submodules, and names of tensors, that stay at the site.
        keep: A folder in which the site saves those after each round, and finds them again.
        rows: How many rows there are, for a loader that has no length.
        version: Sites whose versions differ are refused.

    Example:
        def task(site):
            model = MyNetwork()
            loader = DataLoader(MyDataset(site.data), batch_size=64, shuffle=True)
            optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
            warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=100)
            return TorchTask(model, nn.CrossEntropyLoss(), loader, optimizer, scheduler=warm_up)
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Criterion | None,
        loader: Iterable[Any],
        optimizer: Optimizer | Sequence[Optimizer] | None = None,
        *,
        scheduler: LRScheduler | Sequence[LRScheduler] | None = None,
        scheduler_every: Every | None = None,
        schedule: Callable[[int], float] | None = None,
        test: Iterable[Any] | None = None,
        metrics: Callable[[Any], Mapping[str, float]] | None = None,
        maximise: str | Collection[str] = (),
        within: Mapping[str, Constraint] | None = None,
        clip: float | None = None,
        train: Train | None = None,
        local: Part | Collection[Part] = (),
        keep: Keep = None,
        rows: int | None = None,
        version: str = "",
    ) -> None:
        optimizers = listed(optimizer)
        check_parts(model, loss, optimizers)
        check_options(schedule, metrics, clip)
        check_train(train, scheduler=scheduler, schedule=schedule, clip=clip, within=within)
        check_schedulers(listed(scheduler), optimizers, scheduler_every)
        for name in ("loss", "operator", "batch_operator"):
            if self._overrides(name) and not any(map(self._overrides, ("batch_loss", "train"))):
                raise InputError(f"A TorchTask never calls `{name}`. Override batch_loss instead.")
        trained: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
        if optimizers:
            trained = [parameter for each in optimizers for parameter in parameters_of(each)]
        maximise = [maximise] if isinstance(maximise, str) else maximise
        self._local = LocalTensors(model, [local] if isinstance(local, str | type) else local, keep)
        self.local = self._local.names
        self.layout = layout = layout_of(model, trained, maximise, within or {}, self.local)
        self.blocks, self.dtype, self.version = layout.blocks, layout.dtype, version
        self._default = None if optimizers or maximise or train else default_optimizer(trained)
        self.model, self.optimizer = model, optimizer or self._default
        state = state_of(model)
        self._parameters = {n: state[n] for n in layout.blocks if n not in layout.statistics}
        marks = frozen.fingerprints(state, {*layout.blocks, *self.local})
        self.frozen = frozen.combined(marks.values())
        self.frozen_tensors = frozen.in_use(marks, layout.blocks)
        self._forward, self._metrics, self._clip = Forward(model, loss), metrics, clip
        self._schedulers, self._schedule, self._every = listed(scheduler), schedule, scheduler_every
        self._train = Loader(loader, rows)
        self._test = None if test is None else Loader(test, test=True)
        self.rows, self.batch_size = self._train.rows, self._train.size
        self._own_loop = OwnLoop(train, model, self._train) if train else None
        self._samples: dict[int, Counted] = {}
        self._started = False

    def batch_loss(self, batch: Any) -> Tensor:
        """The mean loss on one batch, which is already on the device."""
        return self._forward(batch)[0]

    def train(self, z: Tensors, period: Period) -> tuple[Mapping[str, Any], float]:
        """Takes `period.steps` steps from z, and returns the new tensors and the mean loss.

        When an override is called, `self.model` already holds z. It may return tensors of
        PyTorch's, such as `self.model.state_dict()`.
        """
        point = self.layout.join(z)
        loss = self._take_steps(point, period)
        return self.layout.split(point), loss

    def train_in_place(self, point: Vector, period: Period) -> float:
        with frozen.unchanged(self.model, {*self.blocks, *self.local}):
            if self._overrides("train"):
                return self._train_as_overridden(point, period)
            return self._take_steps(point, period)

    def _take_steps(self, point: Vector, period: Period) -> float:
        self._begin(point, period.seed)
        if self._own_loop:
            loss = self._run_own_loop(self._own_loop, point, period)
        else:
            loss = self._training.run(period, lambda batch: one_number(self.batch_loss(batch)))
            follow(self.model, self.layout, point)
        self._local.take()
        if isnan(loss):  # it diverged, or else no batch had a label that counts
            return self.estimate_loss(point, 4) or loss
        return loss

    def _run_own_loop(self, loop: OwnLoop, point: Vector, period: Period) -> float:
        """NaN if the function tells no loss."""
        before = point.copy() if period.round == 1 else None
        loss = loop.run(period)
        follow(self.model, self.layout, point)
        if before is not None and np.array_equal(before, point):
            raise InputError(
                "The train function left the model as it was. Have it train the module that it is "
                "given, and not a copy, at a rate above zero."
            )
        is_number = isinstance(loss, Real) or (isinstance(loss, Tensor) and loss.numel() == 1)
        return numbers({"loss": loss})["loss"] if is_number else nan

    @cached_property
    def _rates(self) -> Rates:
        """Made at first use, since a subclass may add a scheduler after `__init__`."""
        optimizers = listed(self.optimizer)
        return Rates(optimizers, self._schedulers, self._schedule, self._every, self._train.steps)

    @cached_property
    def _training(self) -> Training:
        optimizers = listed(self.optimizer)
        if not optimizers:
            raise InputError("TorchTask.train needs an optimizer in a game. Give it one.")
        rates, dense = self._rates, self.optimizer is self._default
        return Training(
            self.model,
            self.layout,
            self._train,
            optimizers,
            rates,
            self._clip,
            dense,
            self._local.parameters,
        )

    def _train_as_overridden(self, point: Vector, period: Period) -> float:
        self._begin(point, period.seed)
        if self._schedulers:
            self._rates.begin(period)
        with keeping_modes(self.model):
            answer = self.train(self.layout.split(point.copy()), period)
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[0], Mapping)):
            raise InputError(f"{type(self).__name__}.train must end with `return z, loss`.")
        given = renamed(dict(answer[0]), self.blocks)
        moved = self.layout.join(
            {n: to_numpy(torch.as_tensor(given[n])) for n in self.blocks if n in given}
        )
        held = point.copy()
        self._local.take()
        follow(self.model, self.layout, held)
        if np.array_equal(moved, point) and not np.array_equal(held, point):
            raise InputError(
                f"{type(self).__name__}.train changed the model, but returned the z that it was "
                "given. End it with `return self.model.state_dict(), loss`."
            )
        # `follow` leaves out the rounding to a narrow type, which the model's own tensors have.
        as_model = np.array_equal(moved, self.layout.join(TorchTask.first_point(self)))
        point[:] = held if as_model else moved
        return numbers({"loss": answer[1]})["loss"]

    def loss_and_operator(
        self, point: Vector, batch: Batch | None = None
    ) -> tuple[float | None, Vector]:
        """The exact methods need the same answer to the same question, so dropout is off."""
        if self._local.parameters:
            raise InputError('This method would never train the parameters in local=. Use "auto".')
        if batch is not None and len(batch) < self.min_batch:
            raise InputError(
                f"This site computes on no fewer than {self.min_batch} rows at once. Use larger "
                "batches."
            )
        loss = Mean()
        with self._evaluating(point), self._rates.held():
            for part in self._train.exact_pass() if batch is None else self._train.of_rows(batch):
                if (measured := self._measure(*part)).count:
                    torch.autograd.backward(measured.total)
                    loss += measured.loss
        operator = self.layout.zeros()
        views = self.layout.split(operator)
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                sign = -1 if self.blocks[name].maximise else 1
                views[name][...] = to_numpy(parameter.grad) * (sign / loss.count)
        return loss.value if loss.count else 0.0, operator

    def estimate_loss(self, point: Vector, batches: int) -> float | None:
        """The loss at `point` on about this many batches, which are the same in every call."""
        batches = max(batches, ceil(self.min_batch / self.batch_size))  # the owner's floor
        with self._evaluating(point):
            if batches not in self._samples:
                self._samples[batches] = self._train.sample(batches)
                seed_globals(0)  # as in later calls, which draw no batches
            loss = self._means(self._samples[batches])["loss"]
        return loss.value if loss.count else None

    def metrics(self, z: Tensors) -> Mapping[str, float]:
        point = self.layout.join(z)
        own = self._own_metrics(point)
        if own and not self._test:
            return own
        prefix, loader = ("test", self._test) if self._test else ("train", self._train)
        with self._evaluating(point):
            means = {f"{prefix}_{n}": mean for n, mean in self._means(loader.one_pass()).items()}
        self.measured_on = {
            n: mean.count for n, mean in means.items() if mean.count and n not in own
        }
        return {name: mean.value for name, mean in means.items()} | own

    def rehearse(self, point: Vector) -> None:
        if self.optimizer and not self._own_loop:
            _ = self._training  # keeps the first state, even if simulated sites share an optimiser
        if self._test:
            with self._evaluating(point):
                self._means(islice(self._test.one_pass(), 1))
        # An untrained model may leave a sound metric undefined, such as a precision of 0/0.
        with suppress(ArithmeticError, ValueError):
            if self._overrides("metrics"):
                numbers(self.metrics(self.layout.split(point.copy())))
            else:
                self._own_metrics(point)

    def _own_metrics(self, point: Vector) -> dict[str, float]:
        if not self._metrics:
            return {}
        with self._evaluating(point), torch.no_grad():
            return numbers(self._metrics(self.model))

    def _means(self, batches: Counted) -> dict[str, Mean]:
        means: dict[str, Mean] = defaultdict(Mean, loss=Mean())
        with self._rates.held():
            for batch, rows in batches:
                measured = self._measure_somehow(batch, rows)
                means["loss"] += measured.loss
                if measured.labelled:
                    means["accuracy"] += measured.labelled.accuracy()
        return means

    def _measure_somehow(self, batch: Any, rows: int) -> Measured:
        """A loss may hold a derivative, as a gradient penalty does, or need `train` mode."""
        errors = []
        for way in (torch.no_grad(), torch.enable_grad(), as_if_training(self.model)):
            try:
                with way:
                    return self._measure(batch, rows)
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _measure(self, batch: Any, rows: int) -> Measured:
        batch = on_device(batch, next(iter(self._parameters.values())).device)
        if self._overrides("batch_loss"):
            return measure(lambda: (one_number(self.batch_loss(batch)), None, None), rows, None)
        return measure(lambda: self._forward(batch), rows, self._forward.criterion)

    def _begin(self, point: Vector, seed: int) -> None:
        if not self._started:
            self._started = True
            start_training(self.model)
        put(self.model, self.layout, point)
        self._local.put()
        self.model.zero_grad()
        seed_globals(seed)

    @contextmanager
    def _evaluating(self, point: Vector) -> Iterator[None]:
        self._begin(point, seed=0)
        with evaluating(self.model):
            yield

    def _overrides(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(TorchTask, name)

    def respect_floor(self, floor: Floor) -> None:
        self.min_batch = floor.min_rows
        for part, loader in (("training", self._train), ("test", self._test)):
            if loader and loader.distinct_rows < floor.min_rows:
                raise InputError(
                    f"The {part} data has fewer than {floor.min_rows} rows, the least that the "
                    "site allows. Add rows, or ask its owner to lower --min-rows."
                )

    def settle_at(self, site: str) -> None:
        self._local.settle_at(site)

    def become_private(self) -> None:
        from tersefed_core.tasks.pytorch.private.sums import ClippedSums  # it needs Opacus

        if self.layout.is_game:
            raise PublicError("A game cannot be private. Remove maximise, or privacy.epsilon.")
        if self._own_loop or self.local:
            raise PublicError("A private run takes its own steps. Remove train= and local=.")
        if self._overrides("train"):
            raise PublicError(
                f"A private run takes its own steps, and would never call {type(self).__name__}."
                "train. Remove that, and override batch_loss for another loss."
            )
        loader, numbers = self._train.numbered()
        self.rows = len(numbers)
        self._begin(self.layout.join(self.first_point()), seed=0)
        self._sums = ClippedSums(
            self.model,
            list(self._parameters.values()),
            lambda batch: one_number(self.batch_loss(batch)),
            None if self._overrides("batch_loss") else self._forward.criterion,
            loader,
            numbers,
        )

    def clipped_sum(self, point: Vector, batch: Batch, clip: float) -> tuple[Vector, int]:
        # Under a seed that the coordinator knows, a row would shift the dropout of all after it.
        self._begin(point, secrets.randbits(63))
        return self._sums(batch.tolist(), clip)

    def first_point(self) -> Tensors:
        state = state_of(self.model)
        return {name: to_numpy(state[name]) for name in self.blocks}

    def steps_in_a_pass(self, batch: int | None) -> int:
        return super().steps_in_a_pass(batch) if batch else self._train.steps

    @cached_property
    def takes_asked_steps(self) -> bool:  # type: ignore[override]
        return not (self._own_loop or self._overrides("train"))

    @property
    def has_loss(self) -> bool:
        return not self.layout.is_game

    @property
    def trains(self) -> bool:
        return self.optimizer is not None or bool(self._own_loop) or self._overrides("train")
