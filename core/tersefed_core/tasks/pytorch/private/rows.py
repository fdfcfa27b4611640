"""A loader's rows, each as a batch of its own, so that no padding or collating joins two."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import mode
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only
from torch.utils.data import DataLoader, TensorDataset, default_collate

from tersefed_core.tasks.pytorch.batches import with_tensors

_LOOKED_AT = 32
"""The usual form is the commonest among this many rows, so one odd row does not set it."""


class Rows:
    def __init__(self, loader: DataLoader[Any], numbers: Sequence[Any]) -> None:
        self._loader, self._numbers = loader, numbers

    def __getitem__(self, place: int) -> Any:
        loader, number = self._loader, self._numbers[place]
        if loader.batch_sampler is None:  # the dataset is indexed by a whole batch
            return loader.collate_fn(loader.dataset[[number]])
        if fetch := getattr(loader.dataset, "__getitems__", None):
            return loader.collate_fn(fetch([number]))
        return loader.collate_fn([loader.dataset[number]])

    @property
    def are_slices(self) -> bool:
        """Of tensors. Then they are all of one form, and none can fail to load."""
        loader = self._loader
        return type(loader.dataset) is TensorDataset and loader.collate_fn is default_collate

    def slices(self, places: Sequence[int]) -> list[Tensor]:
        """What `joined` would make of these rows, in a fraction of the time."""
        return list(self._loader.dataset[[self._numbers[place] for place in places]])

    def usual(self) -> Any:
        """A row of the usual form."""
        rows, errors = [], []
        for place in range(min(len(self._numbers), _LOOKED_AT)):
            try:
                rows.append(self[place])
            except Exception as error:
                errors.append(error)
        if not rows:
            raise errors[0]
        form = mode(map(form_of, rows))
        return next(row for row in rows if form_of(row) == form)


def form_of(row: Any) -> Hashable:
    """Equal for rows that `joined` makes one batch of, and None for one that it cannot take."""
    parts, nesting = tree_flatten(_plain(row))
    if all(isinstance(part, Tensor) and part.shape[:1] == (1,) for part in parts):
        return nesting, *((part.shape, part.dtype) for part in parts)
    return None


def joined(rows: Sequence[Any]) -> Any:
    flat = [tree_flatten(_plain(row)) for row in rows]
    columns = zip(*(parts for parts, _ in flat), strict=True)
    return flat[0][1].unflatten(map(torch.cat, columns))


def parted(batch: Any, count: int) -> list[Any]:
    """Undoes `joined`."""
    parts, nesting = tree_flatten(batch)
    return [nesting.unflatten(part[row : row + 1] for part in parts) for row in range(count)]


def made_up(row: Any, count: int) -> Iterator[list[Any]]:
    """Lists of rows of the same form: with 0 or 1 for a whole number, and then with 1 for each.

    Those suit as labels, tokens and masks, and the second as lengths too.
    """
    draws = torch.Generator().manual_seed(0)

    def like(part: Tensor, least: int) -> Tensor:
        if part.is_floating_point():
            return torch.rand(part.shape, generator=draws).to(part)
        return torch.randint(least, 2, part.shape, generator=draws).to(part)

    for least in (0, 1):
        yield [with_tensors(row, lambda part: like(part, least)) for _ in range(count)]  # noqa: B023


def scaled(row: Any, factor: float) -> Any:
    return tree_map_only(Tensor, lambda x: x * factor if x.is_floating_point() else x, _plain(row))


def as_batch(row: Any) -> Any:
    """Undoes what `vmap` takes from a row."""
    return tree_map(lambda part: part[None], row)


def _plain(row: Any) -> Any:
    return dict(row) if isinstance(row, Mapping) else row
