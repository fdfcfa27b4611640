"""`TorchTask`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tersefed_core.arrays import Tensors, Vector
from tersefed_core.constraints import Constraint
from tersefed_core.errors import InputError
from tersefed_core.floor import Floor
from tersefed_core.tasks.custom import seed_globals
from tersefed_core.tasks.pytorch.batches import Batches, on_device, rows_in
from tersefed_core.tasks.pytorch.weights import (
    assign,
    follow,
    frozen_fingerprint,
    layout_of,
    on_devices,
    put,
    state_of,
    to_numpy,
)
from tersefed_core.tasks.task import Batch, Correction, Period, Task


class TorchTask(Task):
    """Your module, loss and loader at one site. Only what the optimizer trains travels.

    A batch is `(inputs, ..., targets)` or a dict with "labels", and is moved to the model's device.
    `loss(outputs, targets)` is a mean over the batch. With `loss=None` the model gets the whole
    batch and returns its own loss. For anything else, override `batch_loss`.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Any, Any], Tensor] | None,
        loader: Iterable[Any],
        optimizer: torch.optim.Optimizer | None = None,
        *,
        test: Iterable[Any] | None = None,
        metrics: Callable[[Any], Mapping[str, float]] | None = None,
        maximise: str | Collection[str] = (),
        within: Mapping[str, Constraint] | None = None,
        clip: float | None = None,
        schedule: Callable[[int], float] | None = None,
        rows: int | None = None,
        version: str = "",
    ) -> None:
        _check_arguments(model, loss, optimizer, schedule)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if optimizer:
            trained = [each for group in optimizer.param_groups for each in group["params"]]
        maximise = [maximise] if isinstance(maximise, str) else maximise
        self.layout = layout = layout_of(model, trained, maximise, within or {})
        self.blocks, self.dtype, self.version = layout.blocks, layout.dtype, version
        self.model, self.optimizer = model, optimizer
        if not optimizer and not maximise:
            # Adam's usual ε is zero in float16.
            half = any(each.dtype == torch.float16 for each in trained)
            self.optimizer = torch.optim.Adam(trained, eps=1e-4 if half else 1e-8)
        self._fresh = deepcopy(self.optimizer.state_dict()) if self.optimizer else {}
        state = state_of(model)
        self._parameters = {n: state[n] for n in layout.blocks if n not in layout.statistics}
        self.frozen = frozen_fingerprint(state, layout.blocks)
        self._criterion, self._metrics, self._clip, self._schedule = loss, metrics, clip, schedule
        self._train = Batches(loader, rows)
        self._test = None if test is None else Batches(test)
        self.rows, self.batch_size = self._train.rows, self._train.size

    @property
    def _device(self) -> torch.device:
        return next(iter(self._parameters.values())).device

    def batch_loss(self, batch: Any) -> Tensor:
        """The mean loss on one batch, which is already on the device."""
        return self._forward(batch)[0]

    def _forward(self, batch: Any) -> tuple[Tensor, Any, Any]:
        """The loss, the model's outputs and the targets."""
        if isinstance(batch, Mapping):
            inputs, targets = [dict(batch)], batch.get("labels")
            if self._criterion:
                inputs[0].pop("labels", None)
        else:
            inputs, targets = list(batch) if isinstance(batch, list | tuple) else [batch], None
            if self._criterion and len(inputs) > 1:
                targets = inputs.pop()
        if self._criterion and targets is None:
            raise InputError(
                'The loss needs batches like (inputs, targets), or dicts with "labels". '
                "Otherwise pass loss=None, and let the model return its loss."
            )
        by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        returned = self.model(**inputs[0]) if by_name else self.model(*inputs)
        outputs = getattr(returned, "logits", returned)
        if self._criterion:
            loss = self._criterion(outputs, targets)
        else:
            loss = getattr(returned, "loss", returned)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError("The loss must be one number in a tensor: the mean over the batch.")
        return loss, outputs, targets

    def respect_floor(self, floor: Floor) -> None:
        self.min_batch = floor.min_rows
        for part, batches in (("training", self._train), ("test", self._test)):
            if batches and batches.rows < floor.min_rows:
                raise InputError(
                    f"The {part} data has fewer than {floor.min_rows} rows, the site's floor. "
                    "Add rows, or have its owner lower --min-rows."
                )

    def first_point(self) -> Tensors:
        state = state_of(self.model)
        return {name: to_numpy(state[name]) for name in self.blocks}

    @property
    def has_loss(self) -> bool:
        return not self.layout.is_game

    @property
    def trains(self) -> bool:
        return self.optimizer is not None

    def _begin(self, point: Vector, seed: int, training: bool) -> None:
        put(self.model, self.layout, point)
        self.model.train(training)
        self.model.zero_grad()
        seed_globals(seed)
        self._train.seed(seed)

    def train_in_place(self, point: Vector, period: Period) -> float:
        optimizer = self.optimizer
        assert optimizer
        self._begin(point, period.seed, training=True)
        optimizer.load_state_dict(period.memory or deepcopy(self._fresh))
        rates = [period.step_size or group.get("lr") for group in self._fresh["param_groups"]]
        losses: list[Tensor] = []
        with on_devices(period, self._parameters) as correct:
            for step in range(period.start, period.start + period.steps):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * self._schedule(step) if self._schedule else rate
                batch = on_device(self._train.next(), self._device)
                closure: Any = partial(self._backward, batch, correct, losses)
                optimizer.step(closure)
                self._project()
        period.memory = optimizer.state_dict()
        self.model.zero_grad()
        follow(self.model, self.layout, point)
        return float(torch.stack(losses).mean())

    def _backward(self, batch: Any, correct: Correction | None, losses: list[Tensor]) -> Tensor:
        """Leaves the operator in the parameters' `grad`."""
        for parameter in self._parameters.values():
            parameter.grad = None
        loss = self.batch_loss(batch)
        torch.autograd.backward(loss)
        if self._clip:
            nn.utils.clip_grad_norm_(self._parameters.values(), self._clip)
        for name, parameter in self._parameters.items():
            if self.blocks[name].maximise and parameter.grad is not None:
                parameter.grad.neg_()
            if correct:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                corrected = correct(name, parameter.detach(), gradient.to_dense())
                parameter.grad = corrected.to(parameter.dtype)
        losses.append(loss.detach().float().reshape(()))
        return loss

    def _project(self) -> None:
        for name, parameter in self._parameters.items():
            if held := self.blocks[name].within:
                assign(
                    parameter, held.project(to_numpy(parameter).ravel()).reshape(parameter.shape)
                )

    def loss_and_operator(
        self, point: Vector, batch: Batch | None = None
    ) -> tuple[float | None, Vector]:
        """The exact methods need the same answer to the same question, so dropout is off."""
        if batch is not None and len(batch) < self.min_batch:
            raise InputError(f"This site computes on no fewer than {self.min_batch} rows at once.")
        self._begin(point, seed=0, training=False)
        total, rows = 0.0, 0
        for part in self._train.one_pass() if batch is None else self._train.of_rows(batch):
            loss = self.batch_loss(on_device(part, self._device)) * rows_in(part)
            torch.autograd.backward(loss)
            total, rows = total + loss.item(), rows + rows_in(part)
        operator = self.layout.zeros()
        views = self.layout.split(operator)
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                sign = -1 if self.blocks[name].maximise else 1
                views[name][...] = to_numpy(parameter.grad) * (sign / rows)
        return total / rows, operator

    def metrics(self, z: Tensors) -> Mapping[str, float]:
        self._begin(self.layout.join(z), seed=0, training=False)
        with torch.no_grad():
            found = self._means("test", self._test) if self._test else {}
            own = self._metrics(self.model) if self._metrics else {}
            if not isinstance(own, Mapping):
                raise InputError('metrics(model) must return a dict, such as {"accuracy": 0.9}.')
            return {**found, **own} or self._means("train", self._train)

    def _means(self, prefix: str, batches: Batches) -> dict[str, float]:
        sums: dict[str, float] = {}
        rows = 0
        for batch in batches.one_pass():
            for name, mean in self._judge(on_device(batch, self._device)).items():
                sums[name] = sums.get(name, 0.0) + mean * rows_in(batch)
            rows += rows_in(batch)
        return {f"{prefix}_{name}": total / rows for name, total in sums.items()}

    def _judge(self, batch: Any) -> dict[str, float]:
        """The loss, and the accuracy where each row has a score for every class and a label."""
        if type(self).batch_loss is not TorchTask.batch_loss:
            return {"loss": self.batch_loss(batch).item()}
        loss, scores, labels = self._forward(batch)
        tensors = isinstance(scores, Tensor) and isinstance(labels, Tensor)
        if tensors and (scores.ndim, labels.ndim) == (2, 1) and not labels.is_floating_point():
            right = scores.argmax(1) == labels
            return {"loss": loss.item(), "accuracy": right.float().mean().item()}
        return {"loss": loss.item()}


def _check_arguments(model: object, loss: object, optimizer: object, schedule: object) -> None:
    """Each of these slips would otherwise fail later, deep inside PyTorch."""
    for name, given in (("model", model), ("loss", loss), ("optimizer", optimizer)):
        if isinstance(given, type):
            raise InputError(f"The {name} is a class. Give an instance: {given.__name__}(...).")
    fits = isinstance(model, nn.Module) and (loss is None or callable(loss))
    if not fits or not (optimizer is None or hasattr(optimizer, "param_groups")):
        raise InputError("TorchTask takes (model, loss, loader, optimizer), in that order.")
    if not (schedule is None or callable(schedule)):
        raise InputError(
            "The schedule must be a function from the step to a factor on the rate, such as "
            "lambda step: 0.5 ** (step // 1000), and not a scheduler."
        )
