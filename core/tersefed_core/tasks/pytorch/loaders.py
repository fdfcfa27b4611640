"""A user's data loader, or any iterable of batches, as the methods need it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, count, islice
from math import ceil
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler

from tersefed_core.errors import InputError
from tersefed_core.privacy.errors import PublicError
from tersefed_core.tasks.pytorch.batches import rows_in
from tersefed_core.tasks.pytorch.samplers import (
    Groups,
    is_plain,
    loader_of,
    numbers_in,
    parts_of,
    passes_of,
    undisturbed,
)
from tersefed_core.tasks.task import Batch

Counted = Iterable[tuple[Any, int]]
"""Batches, each with its number of rows."""

_LONGEST_TEST = 100_000
"""A test loader of no length that gives this many batches is taken to have no end."""
_ROUGHNESS = 10
"""Likewise a training loader that gives this many times its `rows`."""


class Loader:
    def __init__(self, given: Iterable[Any], rows: int | None = None, test: bool = False) -> None:
        if isinstance(given, Dataset) and not isinstance(given, IterableDataset):
            raise InputError("A Dataset gives rows, not batches. Use DataLoader(dataset, 64).")
        if not isinstance(given, Iterable):
            raise InputError("The loader must be a DataLoader, or another iterable of batches.")
        if isinstance(given, Mapping | Tensor):
            raise InputError(f"The loader must give batches, and is a {type(given).__name__}.")
        if test and isinstance(given, Iterator):
            raise InputError("The test data is read more than once, so give list(batches).")
        self._given, self._stream = given, _for_ever(given)
        self._length: int | None = None
        with suppress(TypeError):
            self._length = len(given)  # type: ignore[arg-type]
        with undisturbed(given):
            self._passes = passes_of(given)
            self._groups = next(self._passes, None)
            self._ends = not rows
            """Otherwise it may go on for ever, and a pass is `rows` long."""
            if not (rows or test) and self._length is None and self._groups is None:
                raise InputError("The loader has no length, so give TorchTask(..., rows=N).")
            self.size: int = getattr(given, "batch_size", None) or self._usual_size()
            self.rows: int = rows or self._count()
        self.steps = self._length or len(self._groups or ()) or ceil(self.rows / self.size)
        """Batches in one pass of training."""
        self._is_checked = False

    def _usual_size(self) -> int:
        if self._groups:
            return max(map(len, self._groups))
        if isinstance(self._given, Iterator):
            first = self.next()
            self._stream = chain([first], self._stream)
            return rows_in(first)
        return rows_in(next(_for_ever(self._given)))

    def _count(self) -> int:
        if self._groups is not None:
            return sum(map(len, self._groups))
        most = None if self._length is not None else _LONGEST_TEST
        sizes = [rows for _, rows in islice(self.one_pass(), most)]
        if len(sizes) == most:
            raise InputError("The test loader seems to have no end. Give it a finite one.")
        return sum(sizes)

    @property
    def distinct_rows(self) -> int:
        """A sampler may draw many more rows than there are."""
        if isinstance(self._given, DataLoader) and self._groups:
            with suppress(TypeError):
                return min(self.rows, len(self._given.dataset))  # type: ignore[arg-type]
        return self.rows

    def next(self) -> Any:
        """Goes on from round to round, so that a loader that does not shuffle is still all used."""
        try:
            return next(self._stream)
        except BaseException:
            self._stream = _for_ever(self._given)  # a generator that has raised is spent
            raise

    def one_pass(self) -> Counted:
        """Every row, even those that `drop_last` keeps from a pass of training."""
        given = self._given
        if is_plain(given) and self._groups is not None:
            yield from self._of_groups(self._groups, given.num_workers)
            return
        if is_plain(given) and given.drop_last and isinstance(given.dataset, IterableDataset):
            given = loader_of(given, None, given.num_workers)
        seen = 0
        with undisturbed(given):
            for number, batch in enumerate(given, 1):
                yield batch, (rows := rows_in(batch))
                seen += rows
                if not self._ends and seen >= self.rows and number >= (self._length or 0):
                    return

    def exact_pass(self) -> Counted:
        """`one_pass`, for a method that needs the same answer to the same question."""
        if isinstance(self._given, Iterator):
            raise InputError(
                "This method reads all rows many times, and an iterator gives them only once. "
                "Give a DataLoader or a list of batches."
            )
        if not self._is_checked:
            self._check_passes()
        return self.one_pass()

    def _check_passes(self) -> None:
        if self._draws_other_rows():
            raise InputError(
                "This method needs the same rows in every pass, and the loader's sampler draws "
                "other ones each time. Use a sampler that only orders the rows, or a local-step "
                "method."
            )
        if not self._groups and not self._ends:  # `rows` may be a rough figure, and too low
            with undisturbed(self._given):
                most = _ROUGHNESS * self.steps
                self._ends = sum(1 for _ in islice(self._given, most)) < most
        self._is_checked = True

    def _draws_other_rows(self) -> bool:
        return any(numbers_in(later) != self._numbers for later in islice(self._passes, 2))

    def of_rows(self, batch: Batch) -> Counted:
        if self._groups is None:
            raise InputError("This method picks rows by number, so it needs a DataLoader.")
        if self.rows != len(self._numbers):
            raise InputError("This method picks rows by number, so remove TorchTask's rows=.")
        if not self._is_checked:
            self._check_passes()
        chosen = [self._numbers[row] for row in batch]
        return self._of_groups(
            [chosen[at : at + self.size] for at in range(0, len(chosen), self.size)]
        )

    def numbered(self) -> tuple[DataLoader[Any], list[Any]]:
        """The loader, and the number of each of its rows once, for a private run to sample."""
        if self._groups is None or not isinstance(self._given, DataLoader):
            raise PublicError(
                "A private run draws its own sample of rows, so it needs a plain DataLoader with "
                "a batch size, of a dataset that can be indexed. A stream or a list of batches "
                "will not do."
            )
        weighted = any(isinstance(part, WeightedRandomSampler) for part in parts_of(self._given))
        if weighted or self._draws_other_rows():
            raise PublicError(
                "A private run gives each row the same chance, and the loader's sampler does not. "
                "Remove the sampler."
            )
        return self._given, list(dict.fromkeys(self._numbers))

    def sample(self, batches: int) -> Counted:
        """About this many batches, from all over the data where its rows have numbers."""
        if isinstance(self._given, Iterator):
            first = [self.next() for _ in range(batches)]
            self._stream = chain(first, self._stream)
            return [(batch, rows_in(batch)) for batch in first]
        if self._groups:
            return list(self._of_groups(_spread(self._groups, batches)))
        if isinstance(self._given, list | tuple):
            return [(batch, rows_in(batch)) for batch in _spread(self._given, batches)]
        return list(islice(self.one_pass(), batches))

    def _of_groups(self, groups: Groups, workers: int = 0) -> Counted:
        assert isinstance(self._given, DataLoader)
        return zip(loader_of(self._given, groups, workers), map(len, groups), strict=True)

    @cached_property
    def _numbers(self) -> list[Any]:
        return numbers_in(self._groups or [])


def _spread(items: Any, most: int) -> list[Any]:
    return [items[at] for at in np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]


def _for_ever(loader: Iterable[Any]) -> Iterator[Any]:
    for epoch in count():
        for part in parts_of(loader):
            if hasattr(part, "set_epoch"):  # or a DistributedSampler repeats its order
                part.set_epoch(epoch)
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise InputError(
                "The loader gives no batch. It needs rows, at least a batch of them if "
                "drop_last is set, and must be iterable more than once."
            )
