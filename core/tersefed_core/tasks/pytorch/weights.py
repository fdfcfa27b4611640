"""Which of a module's tensors travel, and how they move to and from the flat point."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import cast, get_args

import numpy as np
import torch
from torch import Tensor, nn

from tersefed_core.arrays import Array, Vector
from tersefed_core.constraints import Constraint
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.layout import Block, Layout, StatisticType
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


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """What `state_dict` saves, but tied tensors only once. A module may replace its buffers."""
    # Wrappers change the names, and a result must load into the bare module.
    module = getattr(module, "_orig_mod", module)  # torch.compile's
    if isinstance(module, nn.DataParallel):
        return state_of(module.module)
    saved = module.state_dict(keep_vars=True)
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in saved}
    return dict(module.named_parameters()) | buffers


def frozen_fingerprint(state: Mapping[str, Tensor], travelling: Collection[str]) -> str:
    each = [fingerprint(to_numpy(state[name])) for name in state if name not in travelling]
    return fingerprint(np.array(each, "S")) if each else ""


def layout_of(
    module: nn.Module,
    trained: Iterable[Tensor],
    maximise: Collection[str],
    within: Mapping[str, Constraint],
) -> Layout:
    """The trained parameters as blocks, and the buffers as statistics."""
    state = state_of(module)
    if any(map(nn.parameter.is_lazy, state.values())):
        raise InputError("The model has lazy layers. Pass one batch through it first.")
    names = {id(tensor): name for name, tensor in state.items()}
    chosen = {id(tensor) for tensor in trained if tensor.requires_grad}
    if not chosen or not chosen <= names.keys():
        raise InputError(
            "The optimizer must hold at least one parameter that requires a gradient, and only "
            "those of the model. Build it from model.parameters(), after any change of layers."
        )
    parameters = [name for identity, name in names.items() if identity in chosen]
    if any(state[name].is_complex() for name in parameters):
        raise InputError("Complex parameters cannot travel. Store them with torch.view_as_real.")
    wide = any(state[name].dtype == torch.float64 for name in parameters)
    maximised = {name for prefix in maximise for name in _under(prefix, parameters)}
    sets = {name: held for prefix, held in within.items() for name in _under(prefix, parameters)}
    blocks = {
        name: Block(tuple(state[name].shape), name in maximised, sets.get(name))
        for name in parameters
    }
    for name, tensor in state.items():
        if not isinstance(tensor, nn.Parameter) and (kind := _statistic_type(tensor, wide)):
            blocks[name] = Block(tuple(tensor.shape), statistic=kind)
    return Layout(blocks, "float64" if wide else "float32")


def _under(prefix: str, parameters: list[str]) -> list[str]:
    """The parameter of that name, or all of the submodule of that name."""
    if found := [name for name in parameters if f"{name}.".startswith(f"{prefix}.")]:
        return found
    raise InputError(f"The model trains nothing named '{prefix}'. {suggest(prefix, parameters)}")


def _statistic_type(buffer: Tensor, wide: bool) -> StatisticType | None:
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


def load_into(module: nn.Module, model: Document, check_frozen: bool = True) -> None:
    """Copies a result's tensors into `module`, which changes only if all of them fit."""
    state = state_of(module)
    if odd := [n for n, a in model.arrays.items() if n not in state or state[n].shape != a.shape]:
        raise InputError(
            f"The module has no tensor of the right shape for {listing(odd, 3)}. "
            "Build it as the task does."
        )
    if check_frozen and frozen_fingerprint(state, model.arrays) != model.fields.get("frozen", ""):
        raise InputError(
            "The result holds only what was trained, and this module's other weights are not "
            "those that the sites had. Load the same base model first, or pass check_frozen=False."
        )
    for name, values in model.arrays.items():
        assign(state[name], values)
