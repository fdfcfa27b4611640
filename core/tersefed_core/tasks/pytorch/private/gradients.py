"""Two ways to each row's gradient. Both give a matrix for each parameter, with a line a row."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from opacus import GradSampleModule
from torch import Tensor, nn
from torch.func import vmap

from tersefed_core.tasks.pytorch.batches import on_device
from tersefed_core.tasks.pytorch.forward import Criterion, Forward
from tersefed_core.tasks.pytorch.private.rows import as_batch

Gradients = list[Tensor]


class Alone:
    """Plain autograd on one batch. With one row in it, no other can have any part."""

    def __init__(self, loss: Callable[[Any], Tensor], parameters: Sequence[Tensor]) -> None:
        self._loss, self.parameters = loss, parameters

    def loss(self, batch: Any) -> Tensor:
        return self._loss(on_device(batch, self.parameters[0].device))

    def __call__(self, batch: Any) -> Gradients:
        for parameter in self.parameters:
            parameter.grad = None
        torch.autograd.backward(self.loss(batch))
        found = (torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters)
        return [_lines(gradient.to_dense(), 1) for gradient in found]


class Together:
    """Opacus on many rows of one form. Its hooks go on a copy that shares the model's tensors."""

    def __init__(
        self, model: nn.Module, criterion: Criterion, parameters: Sequence[Tensor]
    ) -> None:
        self._model, self._criterion, self._parameters = model, criterion, parameters
        self._hooked: Forward | None = None

    def __call__(self, batch: Any, rows: int) -> Gradients:
        forward, self._hooked = self._hooked or self._hook(), None  # a failure spoils the hooks
        for parameter in self._model.parameters():
            parameter.grad = parameter.grad_sample = None  # type: ignore[attr-defined]
        with warnings.catch_warnings(action="ignore"):  # that the inputs need no gradient
            torch.autograd.backward(forward(on_device(batch, self._parameters[0].device))[0])
        found = [_lines(p.grad_sample, rows) for p in self._parameters]  # type: ignore[attr-defined]
        self._hooked = forward
        return found

    def _hook(self) -> Forward:
        for parameter in self._model.parameters():
            vars(parameter).pop("_current_grad_sample", None)
        shared = {id(each): each for each in (*self._model.parameters(), *self._model.buffers())}
        copy = deepcopy(self._model, shared)
        for layer in copy.modules():
            if isinstance(layer, nn.Conv2d):  # Opacus misreads an input with its channels last
                layer.register_forward_pre_hook(lambda layer, inputs: inputs[0].contiguous())
            if getattr(layer, "inplace", False):  # which its hooks cannot follow
                layer.inplace = False  # type: ignore[assignment]
        GradSampleModule(copy, loss_reduction="sum")
        return Forward(copy, self._total)

    def _total(self, outputs: Any, targets: Any) -> Tensor:
        """Of each row's own loss, as a mean with class weights would tie a row to the others."""
        each = vmap(lambda *row: self._criterion(*map(as_batch, row)))
        total: Tensor = each(outputs, targets).sum()
        return total


def _lines(gradients: Tensor, rows: int) -> Tensor:
    return gradients.reshape(rows, -1).to(torch.promote_types(gradients.dtype, torch.float32))
