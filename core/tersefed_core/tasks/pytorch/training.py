"""The local steps of one period, as a plain training loop takes them."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, SparseAdam

from tersefed_core.errors import InputError
from tersefed_core.layout import Layout
from tersefed_core.tasks.pytorch.batches import on_device, rows_in
from tersefed_core.tasks.pytorch.loaders import Loader
from tersefed_core.tasks.pytorch.names import state_of
from tersefed_core.tasks.pytorch.rates import Rates
from tersefed_core.tasks.pytorch.schedulers import required_arguments
from tersefed_core.tasks.pytorch.weights import assign, on_devices, to_numpy
from tersefed_core.tasks.task import Correction, Period

log = logging.getLogger("tersefed.site")

_LONE_ROW = "Expected more than 1 value per channel"


class Training:
    def __init__(
        self,
        model: nn.Module,
        layout: Layout,
        loader: Loader,
        optimizers: Sequence[Optimizer],
        rates: Rates,
        clip: float | None,
        dense: bool,
        local: Sequence[Tensor],
    ) -> None:
        """`dense` says that the optimiser takes no sparse gradient."""
        self._model, self._blocks, self._loader = model, layout.blocks, loader
        self._optimizers, self._rates, self._clip, self._dense = optimizers, rates, clip, dense
        state = state_of(model)
        self._parameters = {n: state[n] for n in layout.blocks if n not in layout.statistics}
        self._trained = [*self._parameters.values(), *local]
        self._device = next(iter(self._parameters.values())).device
        self._fresh = deepcopy([optimizer.state_dict() for optimizer in optimizers])
        self._sparse_only = {
            id(parameter)
            for optimizer in optimizers
            if isinstance(optimizer, SparseAdam)
            for parameter in parameters_of(optimizer)
        }
        self._wants_closure = needs_closure(optimizers[0])
        self._has_skipped = False

    def run(self, period: Period, batch_loss: Callable[[Any], Tensor]) -> float:
        """Trains the model as it stands, and returns the mean loss."""
        states = period.memory.get("optimizers") or deepcopy(self._fresh)
        with self._rates.held():
            for optimizer, state in zip(self._optimizers, states, strict=True):
                optimizer.load_state_dict(state)
        self._rates.begin(period)
        losses: list[Tensor] = []
        with on_devices(period, self._parameters) as correct:
            for _ in period:
                self._rates.before_step()
                losses.append(self._step_on_next_batch(batch_loss, correct))
                self._project()
                self._rates.after_step()
        period.memory["optimizers"] = [optimizer.state_dict() for optimizer in self._optimizers]
        self._model.zero_grad()
        # A batch whose labels are all ignored has a NaN for a loss, and a gradient of zero.
        return float(torch.stack(losses).nanmean())

    def _step_on_next_batch(
        self, batch_loss: Callable[[Any], Tensor], correct: Correction | None
    ) -> Tensor:
        """Passes over a lone row that BatchNorm cannot train on, as `drop_last` would."""
        for _ in range(self._loader.steps + 1):
            batch = on_device(self._loader.next(), self._device)
            if rows_in(batch) > 1:
                return self._step(batch_loss, batch, correct)
            buffers = [(buffer, buffer.clone()) for buffer in self._model.buffers()]
            try:
                return self._step(batch_loss, batch, correct)
            except ValueError as error:
                if _LONE_ROW not in str(error):
                    raise
            for buffer, before in buffers:
                buffer.detach().copy_(before)
            if not self._has_skipped:
                self._has_skipped = True
                log.warning("BatchNorm cannot train on a batch of one row, so those are skipped.")
        raise InputError("BatchNorm cannot train on batches of one row. Raise the batch size.")

    def _step(
        self, batch_loss: Callable[[Any], Tensor], batch: Any, correct: Correction | None
    ) -> Tensor:
        losses: list[Tensor] = []

        def closure() -> Any:
            for parameter in self._trained:
                parameter.grad = None
            loss = batch_loss(batch)
            torch.autograd.backward(loss)
            # However often an optimiser asks, a step adds one gradient to the sums.
            self._adjust(replace(correct, sums={}) if correct and losses else correct)
            losses.append(loss.detach().float().reshape(()))
            return loss

        if self._wants_closure:
            self._optimizers[0].step(closure)
        else:
            closure()
            for optimizer in self._optimizers:
                optimizer.step()
        return losses[0]

    def _adjust(self, correct: Correction | None) -> None:
        """Turns the parameters' `grad` into the operator that the optimisers step with."""
        sparse = self._densify() if self._dense or self._clip or correct else {}
        if self._clip:
            nn.utils.clip_grad_norm_(self._trained, self._clip)
        for name, parameter in self._parameters.items():
            if self._blocks[name].maximise and parameter.grad is not None:
                parameter.grad.neg_()
            if correct:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                gradient = correct(name, parameter.detach(), gradient).to(parameter.dtype)
                only_sparse = id(parameter) in self._sparse_only
                parameter.grad = gradient.to_sparse(1) if only_sparse else gradient
                sparse.pop(parameter, None)
        for parameter, before in sparse.items() if not self._dense else ():
            assert parameter.grad is not None
            parameter.grad = parameter.grad.sparse_mask(before)

    def _densify(self) -> dict[Tensor, Tensor]:
        """Returns the sparse gradients that it replaced, by parameter."""
        sparse = {}
        for parameter in self._trained:
            if (gradient := parameter.grad) is not None and gradient.is_sparse:
                sparse[parameter], parameter.grad = gradient.coalesce(), gradient.to_dense()
        return sparse

    def _project(self) -> None:
        for name, parameter in self._parameters.items():
            if held := self._blocks[name].within:
                assign(
                    parameter, held.project(to_numpy(parameter).ravel()).reshape(parameter.shape)
                )


def needs_closure(optimizer: Optimizer) -> bool:
    return "closure" in required_arguments(optimizer.step)


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def default_optimizer(trained: Sequence[Tensor]) -> Optimizer:
    half = any(each.dtype == torch.float16 for each in trained)
    return torch.optim.Adam(trained, eps=1e-4 if half else 1e-8)  # the usual ε is zero in float16
