"""A user's data loader, or any iterable of batches, as the methods need it."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import cached_property
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from tersefed_core.errors import InputError
from tersefed_core.tasks.task import Batch


class Batches:
    def __init__(self, loader: Iterable[Any], rows: int | None = None) -> None:
        if isinstance(loader, Dataset) and not isinstance(loader, IterableDataset):
            raise InputError("A Dataset gives rows, not batches. Use DataLoader(dataset, 64).")
        if not isinstance(loader, Iterable):
            raise InputError("The loader must be a DataLoader, or another iterable of batches.")
        self._loader = loader
        self._stream = _for_ever(self._loader)
        self.size: int = getattr(loader, "batch_size", None) or rows_in(
            next(_for_ever(self._loader))
        )
        self.rows = rows or self._count()

    def _count(self) -> int:
        if self._indexed is not None and isinstance(self._indexed.sampler, Sized):
            return len(self._indexed.sampler)
        try:
            len(self._loader)  # type: ignore[arg-type]  # one that has no length may have no end
        except TypeError:
            raise InputError("The loader has no length, so give TorchTask(..., rows=N).") from None
        return sum(map(rows_in, self._loader))

    @property
    def _indexed(self) -> DataLoader[Any] | None:
        """The loader, if it makes its batches from rows that have numbers."""
        loader = self._loader
        if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
            return loader if loader.batch_size else None
        return None

    def seed(self, seed: int) -> None:
        if generator := getattr(self._loader, "generator", None):
            generator.manual_seed(seed)

    def next(self) -> Any:
        """Goes on from round to round, so that a loader that does not shuffle is still all used."""
        try:
            return next(self._stream)
        except BaseException:
            self._stream = _for_ever(self._loader)  # a generator that has raised is spent
            raise

    def one_pass(self) -> Iterable[Any]:
        if self._indexed is not None or isinstance(self._loader, list | tuple):
            return self._loader
        return islice(self._loader, ceil(self.rows / self.size))

    def of_rows(self, batch: Batch) -> Iterable[Any]:
        if (loader := self._indexed) is None:
            raise InputError("This method picks rows by number, so it needs a DataLoader.")
        chosen = [self._order[row] for row in batch]
        groups = [chosen[at : at + self.size] for at in range(0, len(chosen), self.size)]
        return DataLoader(loader.dataset, batch_sampler=groups, collate_fn=loader.collate_fn)

    @cached_property
    def _order(self) -> list[int]:
        assert self._indexed is not None
        return sorted(self._indexed.sampler)


def _for_ever(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise InputError(
                "The loader gives no batch. It needs rows, at least a batch of them if "
                "drop_last is set, and must be iterable more than once."
            )


def rows_in(batch: Any) -> int:
    """The length of the batch's first tensor."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    if isinstance(batch, list | tuple) and batch and not isinstance(batch[0], str):
        return rows_in(batch[0])
    return len(batch) if isinstance(batch, Sized) and getattr(batch, "ndim", None) != 0 else 1


def on_device(batch: Any, device: torch.device) -> Any:
    if isinstance(batch, Mapping):
        return {key: on_device(value, device) for key, value in batch.items()}
    if type(batch) in (list, tuple):
        return [on_device(value, device) for value in batch]
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        batch = torch.tensor(batch)
    if isinstance(batch, torch.Tensor):
        # A blocking copy would wait for the GPU to finish the step before.
        return batch.to(device, non_blocking=device.type == "cuda")
    return batch.to(device) if hasattr(batch, "to") else batch
