"""Whether saved tensors are those of a model: by their names, and by the frozen ones beside them.

The coordinator needs this as well as the sites, so it imports no framework.
"""

from collections.abc import Collection, Mapping
from typing import Any

from tersefed_core.arrays import Tensors
from tersefed_core.errors import listing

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
