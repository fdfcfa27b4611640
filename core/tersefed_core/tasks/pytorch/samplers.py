"""Which rows a `DataLoader` has, whatever order its samplers draw them in."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeGuard

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler

from tersefed_core.errors import InputError

Groups = list[list[Any]]
"""The row numbers of each batch."""

_LONGEST_PASS = 20
"""A sampler of no length that draws this many times the dataset's rows is taken to have no end."""


def is_plain(loader: object) -> TypeGuard[DataLoader[Any]]:
    """Whether another `DataLoader` of the same parts gives the same batches."""
    return getattr(type(loader), "__iter__", None) is DataLoader.__iter__


def groups_of(loader: object) -> Groups | None:
    """The batches of a full pass. None if the loader numbers no rows, or never ends."""
    if not is_plain(loader) or isinstance(loader.dataset, IterableDataset):
        return None
    batcher: Any = loader.batch_sampler
    if batcher is None:
        batcher = loader.sampler  # then the dataset is indexed by a whole batch at once
        if not isinstance(batcher, BatchSampler):
            return None
    if type(batcher).__iter__ is not BatchSampler.__iter__:
        drawn = _drawn(batcher, loader.dataset)
        return drawn and [list(group) for group in drawn]
    sampler, size = batcher.sampler, batcher.batch_size
    if type(sampler) is RandomSampler:
        rows: list[Any] | None = list(range(len(sampler.data_source)))
    else:
        rows = _drawn(sampler, loader.dataset)
    if rows is None:
        return None
    groups = [rows[at : at + size] for at in range(0, len(rows), size)]
    if batcher.drop_last and len(groups) > 1 and len(groups[-1]) == 1 < size:
        groups[-2:] = [groups[-2] + groups[-1]]  # the model may never have met a lone row
    return groups


def _drawn(sampler: Iterable[Any], dataset: object) -> list[Any] | None:
    if isinstance(sampler, Sized) or not isinstance(dataset, Sized):
        return list(sampler) if isinstance(sampler, Sized) else None
    if isinstance(sampler, Iterator):
        return None  # a look at it would use it up
    drawn = list(islice(sampler, most := _LONGEST_PASS * len(dataset)))
    return drawn if len(drawn) < most else None


def loader_of(loader: DataLoader[Any], groups: Groups | None, workers: int = 0) -> DataLoader[Any]:
    """A loader of just these batches. With none, that of a stream, which drops no last batch."""
    how: dict[str, Any] = {"batch_size": loader.batch_size}
    if groups is not None and loader.batch_sampler is None:
        how["sampler"] = groups
    elif groups is not None:
        how = {"batch_sampler": groups}
    return DataLoader(
        loader.dataset,
        collate_fn=loader.collate_fn,
        num_workers=workers,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context if workers else None,
        **how,
    )


def require_same_rows(first: Groups, second: Groups | None) -> None:
    if sorted(row for group in first for row in group) != sorted(
        row for group in second or [] for row in group
    ):
        raise InputError(
            "This method needs the same rows in every pass, and the loader's sampler draws other "
            "ones each time. Use a sampler that only orders the rows, or a local-step method."
        )


def parts_of(loader: object) -> list[Any]:
    """The loader, its dataset and its samplers, each once."""
    found = {id(loader): loader}
    for name in ("sampler", "batch_sampler"):
        if (part := getattr(loader, name, None)) is not None:
            found |= {id(each): each for each in parts_of(part)}
    if isinstance(loader, DataLoader):
        found[id(loader.dataset)] = loader.dataset
    return list(found.values())


@contextmanager
def undisturbed(loader: object) -> Iterator[None]:
    """Puts back the loader's own generators, so that a look at it changes no batch of training."""
    generators = [getattr(part, "generator", None) for part in parts_of(loader)]
    states = [(each, each.get_state()) for each in generators if isinstance(each, torch.Generator)]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for generator, state in states:
            generator.set_state(state)
