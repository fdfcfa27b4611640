"""Which of a module's tensors travel, and how they move to and from the flat point."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import cast, get_args

import numpy as np
import torch
from torch import Tensor, nn

from tersefed_core.arrays import Array, Vector
from tersefed_core.constraints import Constraint
from tersefed_core.errors import InputError
from tersefed_core.layout import Block, Layout, StatisticType
from tersefed_core.tasks.pytorch.names import state_of, under
from tersefed_core.tasks.task import Correction, Period


def to_numpy(tensor: Tensor) -> Array:
    """Shares memory with the tensor where it can. NumPy has no bfloat16, so that is widened."""
    tensor = tensor.detach().to_dense().cpu()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).numpy()


def beside(tensor: Tensor, values: Array) -> Tensor:
    """`values` on the tensor's device, in their own type. On a CPU it may share their memory."""
    return torch.from_numpy(np.require(values, requirements="W")).to(tensor.device)


def assign(tensor: Tensor, values: Array) -> None:
    if not tensor.is_floating_point() and values.dtype.kind == "f":
        values = np.rint(values)
    tensor.detach().copy_(beside(tensor, values))


def layout_of(
    module: nn.Module,
    trained: Iterable[Tensor],
    maximise: Collection[str],
    within: Mapping[str, Constraint],
    local: Collection[str],
) -> Layout:
    """The trained parameters as blocks, and the buffers as statistics."""
    state = state_of(module)
    if any(map(nn.parameter.is_lazy, state.values())):
        raise InputError("The model has lazy layers. Pass one batch through it first.")
    if any(tensor.is_meta for tensor in state.values()):
        raise InputError("The model is on the meta device, which holds no values. Move it first.")
    names = {id(tensor): name for name, tensor in state.items()}
    chosen = {id(tensor) for tensor in trained if tensor.requires_grad}
    if not chosen or not chosen <= names.keys():
        raise InputError(
            "The optimizer must hold at least one parameter that requires a gradient, and only "
            "those of the model. Build it from model.parameters(), after any change of layers. A "
            "loss that has parameters belongs inside the model."
        )
    parameters = [
        name for identity, name in names.items() if identity in chosen and name not in local
    ]
    if not parameters:
        raise InputError("Every trained parameter is in local=, so the sites would share nothing.")
    if any(state[name].is_complex() for name in parameters):
        raise InputError(
            "Complex parameters cannot be sent between sites. Store them with torch.view_as_real."
        )
    wide = any(state[name].dtype == torch.float64 for name in parameters)
    maximised = {name for prefix in maximise for name in under(prefix, parameters, "trains")}
    sets = {
        name: held
        for prefix, held in within.items()
        for name in under(prefix, parameters, "trains")
    }
    blocks = {
        name: Block(tuple(state[name].shape), name in maximised, sets.get(name))
        for name in parameters
    }
    for name, tensor in state.items():
        if name in local or isinstance(tensor, nn.Parameter):
            continue
        if kind := statistic_type(tensor, wide):
            blocks[name] = Block(tuple(tensor.shape), statistic=kind)
    return Layout(blocks, "float64" if wide else "float32")


def statistic_type(buffer: Tensor, wide: bool) -> StatisticType | None:
    """None for a buffer that the point cannot hold exactly, which then counts as frozen."""
    kind = str(buffer.dtype).removeprefix("torch.").replace("bfloat16", "float32")
    if kind not in get_args(StatisticType) or buffer.layout != torch.strided:
        return None
    held = buffer.cpu().to(torch.float64 if wide else torch.float32)
    exact = held.isfinite().all() and torch.equal(held.to(buffer.dtype), buffer.cpu())
    return cast(StatisticType, kind) if exact else None


def put(module: nn.Module, layout: Layout, point: Vector) -> None:
    state = state_of(module)
    for name, values in layout.split(point).items():
        assign(state[name], values)


def follow(module: nn.Module, layout: Layout, point: Vector) -> None:
    """Moves `point` as far as the module has moved since `put` gave it that point."""
    state = state_of(module)
    for name, part in layout.split(point).items():
        tensor = state[name].detach()
        if tensor.shape != part.shape:
            raise InputError(f"Training changed the shape of '{name}'. Make it persistent=False.")
        if tensor.element_size() < 4 and name not in layout.statistics:
            # The module started from a rounded point, and that rounding is no part of the move.
            start = beside(tensor, part)
            tensor = start + (tensor.to(start.dtype) - start.to(tensor.dtype))
        torch.from_numpy(part).copy_(tensor)


@contextmanager
def on_devices(period: Period, parameters: Mapping[str, Tensor]) -> Iterator[Correction | None]:
    """The period's correction beside the parameters, so that no step copies to the host."""
    if (given := period.correction) is None:
        yield None
        return
    anchor, shift, sums = (
        {name: beside(parameters[name], part[name]) for name in parameters if name in part}
        for part in (given.anchor, given.shift, given.sums)
    )
    yield Correction(given.pull, anchor, shift, sums)
    for name, total in sums.items():
        torch.from_numpy(given.sums[name]).copy_(total)
    period.corrected = True
