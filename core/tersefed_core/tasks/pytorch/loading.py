"""Gives a module the tensors of a result."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from tersefed_core.documents import Document
from tersefed_core.errors import InputError, listing
from tersefed_core.tasks.matching import frozen_difference, renamed
from tersefed_core.tasks.pytorch.frozen import combined, fingerprints, in_use
from tersefed_core.tasks.pytorch.local import read_local
from tersefed_core.tasks.pytorch.names import state_of
from tersefed_core.tasks.pytorch.weights import assign, statistic_type


def read_state(path: Path) -> object:
    """Only tensors and plain values, so that no file can run code."""
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)


def load_into(
    module: nn.Module, model: Document, check_frozen: bool = True, local: Path | None = None
) -> None:
    """Copies a result's tensors into `module`, which changes only if all of them fit."""
    state: dict[str, Any] = state_of(module)
    arrays = renamed(model.arrays, state)
    if odd := [
        name
        for name, values in arrays.items()
        if name not in state or not (is_lazy(state[name]) or state[name].shape == values.shape)
    ]:
        raise InputError(
            f"The module has no tensor of the right shape for {listing(odd, 3)}. "
            "Build it as the task does."
        )
    if empty := [name for name in arrays if not is_lazy(state[name]) and state[name].is_meta]:
        raise InputError(
            f"The module has {listing(empty, 3)} on the meta device, which holds no values. "
            "Move it to a real one first."
        )
    own = [name for name in model.fields.get("local", ()) if name in state]
    if check_frozen:
        _check_frozen(module, state, [*arrays, *own], model.fields)
    if local:
        arrays = arrays | read_local(local, {name: tuple(state[name].shape) for name in own})
    elif own:
        warnings.warn(
            f"{listing(own, 3)} stayed at the sites, and keep their present values here. "
            "local=FILE loads those that a site has kept.",
            stacklevel=3,
        )
    for name, values in arrays.items():
        if is_lazy(state[name]):
            state[name].materialize(values.shape)
        assign(state[name], values)


def _check_frozen(
    module: nn.Module,
    state: Mapping[str, Tensor],
    stored: Collection[str],
    fields: Mapping[str, Any],
) -> None:
    if lazy := [name for name in state if name not in stored and is_lazy(state[name])]:
        raise InputError(
            f"The result does not hold {listing(lazy, 3)}, which is lazy and has no values yet. "
            "Load the base model first."
        )
    own = fingerprints(state, stored)
    if "frozen_tensors" in fields:
        odd = frozen_difference(fields, {"frozen_tensors": in_use(own, stored)})
    else:
        odd = _by_one_fingerprint(module, state, own, fields.get("frozen", ""))
    if odd:
        raise InputError(
            "The result holds only what was trained, and this module's other weights are not "
            f"those that the sites had: it differs in its {odd}. Load the same base model first, "
            "or pass check_frozen=False."
        )


def _by_one_fingerprint(
    module: nn.Module, state: Mapping[str, Tensor], own: Mapping[str, str], wanted: str
) -> str:
    """A result with no `frozen_tensors` has no trace of the buffers under a checkpoint_wrapper."""
    saved = module.state_dict()
    hidden = {id(buffer) for name, buffer in module.named_buffers() if name not in saved}
    buffers = [name for name in own if not isinstance(state[name], nn.Parameter)]
    wrapped_here = [name for name in buffers if id(state[name]) in hidden]
    could_travel = [name for name in buffers if statistic_type(state[name], wide=False)]
    for lost in ([], wrapped_here, could_travel):
        if combined(mark for name, mark in own.items() if name not in lost) == wanted:
            if lost:
                warnings.warn(
                    f"The result does not hold the buffers {listing(lost, 3)}, "
                    "so they keep their present values.",
                    stacklevel=5,
                )
            return ""
    return f"frozen weights (among {listing(own, 3)})" if own else "frozen weights (it has none)"
