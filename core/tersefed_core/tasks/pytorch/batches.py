"""One batch, in whatever containers it comes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sized
from copy import copy
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def named_parts(batch: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or a namespace."""
    if is_dataclass(batch):
        return {field.name: getattr(batch, field.name) for field in fields(batch)}
    return vars(batch) if isinstance(batch, SimpleNamespace) else None


def on_device(batch: Any, device: torch.device) -> Any:
    """A batch of the same type, with every tensor on the device."""

    def move(part: Any) -> Any:
        if isinstance(part, Tensor):
            # A blocking copy would wait for the GPU to finish the step before.
            return part.to(device, non_blocking=device.type == "cuda")
        moved = part.to(device)  # it knows best: a PackedSequence keeps its sizes on the host
        return part if moved is None else moved

    return with_tensors(batch, move, whole=lambda part: hasattr(part, "to"))


def with_tensors(
    batch: Any,
    change: Callable[[Any], Any],
    whole: Callable[[Any], bool] = lambda part: False,
) -> Any:
    """A batch of the same type, with each tensor changed, and each part that counts as `whole`."""
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        batch = torch.tensor(batch)
    if isinstance(batch, Mapping):
        changed: Any = copy(batch) if isinstance(batch, MutableMapping) else {}
        for key, value in batch.items():
            changed[key] = with_tensors(value, change, whole)
        return changed
    if isinstance(batch, Tensor) or whole(batch):
        return change(batch)
    if isinstance(batch, PackedSequence):
        return batch._replace(data=change(batch.data))
    if isinstance(batch, list | tuple):
        parts = (with_tensors(value, change, whole) for value in batch)
        return getattr(batch, "_make", type(batch))(parts)
    if named := named_parts(batch):
        batch = copy(batch)
        for name, value in named.items():
            object.__setattr__(batch, name, with_tensors(value, change, whole))  # it may be frozen
    return batch


def rows_in(batch: Any) -> int:
    """The length that most of the batch's parts have.

    Inputs may have time first, or be flat with offsets. So a part of one dimension breaks a tie,
    and the last of those, where the labels usually are.
    """
    parts = list(_sized_parts(batch))
    votes = Counter(map(len, parts))
    flat = [part for part in reversed(parts) if getattr(part, "ndim", 1) == 1]
    return max(map(len, flat + parts), key=votes.__getitem__, default=1)


def _sized_parts(batch: Any) -> Iterator[Sized]:
    if isinstance(batch, PackedSequence):
        yield range(int(batch.batch_sizes[0]))
    elif named := batch if isinstance(batch, Mapping) else named_parts(batch):
        yield from _sized_parts(list(named.values()))
    elif isinstance(batch, list | tuple) and not all(map(np.isscalar, batch)):
        for part in batch:
            yield from _sized_parts(part)
    elif (
        isinstance(batch, Sized) and not np.isscalar(batch) and getattr(batch, "shape", None) != ()
    ):
        yield batch
