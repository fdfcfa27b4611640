"""Which rows a `DataLoader` has, whatever order its samplers draw them in."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from copy import deepcopy
from itertools import islice, repeat
from typing import Any, TypeGuard

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

Groups = list[Sequence[Any]]
"""The row numbers of each batch."""

_LONGEST_PASS = 20
"""A sampler of no length that draws this many times the dataset's rows is taken to have no end."""


def is_plain(loader: object) -> TypeGuard[DataLoader[Any]]:
    """Whether another `DataLoader` of the same parts gives the same batches."""
    return getattr(type(loader), "__iter__", None) is DataLoader.__iter__


def passes_of(loader: object) -> Iterator[Groups]:
    """The batches of one full pass after another. None if it numbers no rows, or never ends."""
    if not is_plain(loader) or isinstance(loader.dataset, IterableDataset):
        return
    batcher: Any = loader.batch_sampler
    if batcher is None:
        batcher = loader.sampler  # then the dataset is indexed by a whole batch at once
        if not isinstance(batcher, BatchSampler):
            return
    if type(batcher).__iter__ is not BatchSampler.__iter__:
        for drawn in _draws(batcher, loader.dataset):
            yield [list(group) for group in drawn]
        return
    size = batcher.batch_size
    for rows in _draws(batcher.sampler, loader.dataset):
        groups = [rows[at : at + size] for at in range(0, len(rows), size)]
        if batcher.drop_last and len(groups) > 1 and len(groups[-1]) == 1 < size:
            groups[-2:] = [rows[-size - 1 :]]  # the model may never have met a lone row
        yield groups


def _draws(sampler: Any, dataset: object) -> Iterator[Sequence[Any]]:
    if type(sampler) in (RandomSampler, SequentialSampler):
        yield from repeat(range(len(sampler.data_source)))
    most = _LONGEST_PASS * len(dataset) if isinstance(dataset, Sized) else None
    try:  # a sampler may count its passes, or have a generator of its own
        sampler = deepcopy(sampler, {id(dataset): dataset})
    except (TypeError, RuntimeError):
        if isinstance(sampler, Iterator):
            return  # a look at it would use it up
    if isinstance(sampler, Sized):
        while True:  # one that has a length may still go on for ever
            yield list(islice(sampler, min(len(sampler), most or len(sampler))))  # type: ignore[call-overload]
    while most and len(drawn := list(islice(sampler, most))) < most:
        yield drawn


def loader_of(loader: DataLoader[Any], groups: Groups | None, workers: int = 0) -> DataLoader[Any]:
    """One pass over just these batches. With none, that of a stream, which drops no last batch."""
    how: dict[str, Any] = {"batch_size": loader.batch_size}
    if groups is not None and loader.batch_sampler is None:
        how["sampler"] = map(list, groups)
    elif groups is not None:
        how = {"batch_sampler": map(list, groups)}
    return DataLoader(
        loader.dataset,
        collate_fn=loader.collate_fn,
        num_workers=workers,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context if workers else None,
        **how,
    )


def numbers_in(groups: Groups) -> list[Any]:
    return sorted(row for group in groups for row in group)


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
