"""The tensors that do not travel. They must be the same everywhere, and stay so."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from tersefed_core.documents import fingerprint
from tersefed_core.errors import InputError, listing
from tersefed_core.tasks.pytorch.names import state_of
from tersefed_core.tasks.pytorch.weights import to_numpy

_SAMPLED = 1024
_OBSERVER = "activation_post_process."
"""A quantiser's observer starts at ±∞ and stays at its site. The scale that it finds travels."""


def fingerprints(state: Mapping[str, Tensor], travelling: Collection[str]) -> dict[str, str]:
    return {name: fingerprint(to_numpy(state[name])) for name in state if name not in travelling}


def combined(each: Iterable[str]) -> str:
    listed = list(each)
    return fingerprint(np.array(listed, "S")) if listed else ""


def in_use(each: Mapping[str, str], travelling: Collection[str]) -> dict[str, str]:
    """PEFT trains a copy of a classifier's head, and keeps the random original, which is unused."""
    copied = {name.split("modules_to_save.")[0] for name in travelling if "modules_to_save" in name}
    unused = tuple(f"{head}original_module." for head in copied)
    return {name: mark for name, mark in each.items() if not name.startswith(unused)}


@contextmanager
def unchanged(module: nn.Module, travelling: Collection[str]) -> Iterator[None]:
    """Refuses training that changes a tensor that no other site, and no result, would get."""
    before = _samples(module, travelling)
    yield
    after = _samples(module, travelling)
    if odd := [name for name, sample in after.items() if before.get(name) != sample]:
        raise InputError(
            f"Training changed {listing(odd, 3)}, which is not shared between the sites, so the "
            "result would not hold it. A parameter is shared if it requires a gradient and is in "
            "the optimizer when the task is built, and a buffer if it starts finite and fits "
            "float32. Make a buffer persistent=False for each site to keep its own."
        )


def _samples(module: nn.Module, travelling: Collection[str]) -> dict[str, str]:
    """Of some entries only, as a base model may be far larger than what is trained."""
    return {
        name: fingerprint(to_numpy(tensor.detach().flatten()[:: tensor.numel() // _SAMPLED + 1]))
        for name, tensor in state_of(module).items()
        if name not in travelling and tensor.layout == torch.strided and _OBSERVER not in name
    }
