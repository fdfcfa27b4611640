"""Whether saved tensors are those of a model: by their names, and by the frozen ones beside them.

The coordinator needs this as well as the sites, so it imports no framework.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tersefed_core.arrays import Tensors
from tersefed_core.documents import fingerprint
from tersefed_core.errors import InputError, listing

WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")
"""What `torch.compile` and `checkpoint_wrapper` put into names. `DataParallel` puts "module"."""


def renamed(tensors: Tensors, names: Collection[str]) -> Tensors:
    """Each tensor under the one of `names` that differs from its own only by wrappers, if any."""
    by_core: dict[str, list[str]] = {}
    for name in names:
        by_core.setdefault(_core(name), []).append(name)
    found = {}
    for name, tensor in tensors.items():
        near = [each for each in by_core.get(_core(name), []) if each not in tensors]
        found[near[0] if name not in names and len(near) == 1 else name] = tensor
    return found if len(found) == len(tensors) else tensors


def _core(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in (*WRAPPERS, "module"))


def frozen_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    """Words for what differs in two records of `frozen` and `frozen_tensors`, or "" for nothing."""
    one, other = first.get("frozen_tensors"), second.get("frozen_tensors")
    if one is None or other is None:
        return "frozen weights" if first.get("frozen", "") != second.get("frozen", "") else ""
    odd = [name for name in one | other if one.get(name) != other.get(name)]
    return f"frozen weights ({listing(odd, 3)})" if odd else ""


def trained_part(state: Tensors, blocks: Collection[str], beside: Mapping[str, Any]) -> Tensors:
    """The blocks out of a whole state dict. Its other tensors must be those that the sites have.

    `beside` is the sites' record of their `frozen_tensors`, and of the `local` ones.
    """
    frozen, local = beside.get("frozen_tensors", {}), beside.get("local", ())
    state = renamed(state, [*blocks, *frozen, *local])
    if missing := [name for name in blocks if name not in state]:
        raise InputError(
            f"The model to start from lacks {listing(missing, 3)}. It has {listing(state, 3)}. "
            "Save the state dict of the very module that the task is given."
        )
    if odd := [
        name for name in frozen if name in state and fingerprint(state[name]) != frozen[name]
    ]:
        raise InputError(
            f"The model to start from differs from the sites' in {listing(odd, 3)}, which they "
            "keep frozen and so cannot take. Load those weights in the task."
        )
    if own := [name for name in local if name in state]:
        raise InputError(
            f"The model to start from has {listing(own, 3)}, which each site keeps for itself and "
            "would not take. Load those in the task's function, and leave them out of this model."
        )
    known = [state[name] for name in (*blocks, *frozen) if name in state]
    # A tied tensor is saved under each of its names, and PEFT keeps a head that it never uses.
    if unknown := [
        name
        for name in state.keys() - {*blocks, *frozen}
        if "original_module." not in name
        and not any(np.array_equal(state[name], own) for own in known)
    ]:
        raise InputError(
            f"The model to start from has {listing(sorted(unknown), 3)}, which the sites' model "
            "lacks. Give a state dict of the same architecture."
        )
    if not all(np.isfinite(state[name]).all() for name in blocks):
        raise InputError("The model to start from holds a NaN or an infinity. Give another.")
    return {name: state[name] for name in blocks}
