"""A module's tensors, under the names that they have without its wrappers."""

from collections.abc import Iterator

from torch import Tensor, nn

from tersefed_core.errors import InputError, suggest
from tersefed_core.tasks.matching import WRAPPERS

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """What `state_dict` saves, but tied tensors only once. A module may replace its buffers."""
    parameters: dict[int, tuple[str, Tensor]] = {}
    buffers: dict[int, tuple[str, Tensor]] = {}
    for prefix, part in _parts(module):
        for name, parameter in part.named_parameters(recurse=False):
            parameters.setdefault(id(parameter), (prefix + name, parameter))
        for name, buffer in part.named_buffers(recurse=False):
            if name not in part._non_persistent_buffers_set:
                buffers.setdefault(id(buffer), (prefix + name, buffer))
    return dict([*parameters.values(), *buffers.values()])


def under(prefix: str, names: list[str], verb: str) -> list[str]:
    """The tensor of that name, or all of the submodule of that name."""
    stem = ".".join(part for part in prefix.split(".") if part not in WRAPPERS)
    if found := [name for name in names if f"{name}.".startswith(f"{stem}.")]:
        return found
    raise InputError(f"The model {verb} nothing named '{prefix}'. {suggest(prefix, names)}")


def bare(module: nn.Module) -> nn.Module:
    """The module inside any wrappers."""
    for name, child in module.named_children():
        if _wraps(module, name):
            return bare(child)
    return module


def _parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    yield prefix, module
    for name, child in module.named_children():
        yield from _parts(child, prefix if _wraps(module, name) else f"{prefix}{name}.")


def _wraps(module: nn.Module, child: str) -> bool:
    return child in WRAPPERS or (child == "module" and isinstance(module, _PARALLEL))
