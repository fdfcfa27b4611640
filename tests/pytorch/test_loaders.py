"""Any loader trains as in a plain loop, and a full pass has each of its rows once."""

from collections import UserDict, namedtuple
from dataclasses import dataclass
from itertools import cycle
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

from local_tasks import simulate
from plain_torch import (
    assert_same,
    at_one_site,
    gradient_of,
    linear,
    loader,
    metrics_of,
    plain_loop,
    point_of,
    rows,
    seeded,
)
from tersefed import InputError, TorchTask
from tersefed_core.tasks.pytorch.batches import on_device

DATA = rows(49)
POINTS, LABELS = DATA.tensors
UNEVEN = [list(range(start, end)) for start, end in ((0, 30), (30, 33), (33, 35), (35, 49))]


class Unsized:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)

    def __len__(self):
        return len(DATA)


class Reversed(BatchSampler):
    def __iter__(self):
        return reversed(UNEVEN)

    def __len__(self):
        return len(UNEVEN)


class Buckets:
    def __init__(self):
        self.groups, self.random = list(UNEVEN), Random(0)

    def __iter__(self):
        self.random.shuffle(self.groups)
        return iter(self.groups)


class Endless:
    def __iter__(self):
        return cycle(range(49))

    def __len__(self):
        return 49


def dice():
    return torch.Generator().manual_seed(1)


def in_batches(drop_last):
    return BatchSampler(RandomSampler(DATA, generator=dice()), 20, drop_last)


LOADERS = {
    "drop_last": lambda: DataLoader(DATA, 20, drop_last=True),
    "drop_last, a lone row": lambda: DataLoader(DATA, 16, drop_last=True),
    "shuffled": lambda: DataLoader(DATA, 20, shuffle=True, generator=dice(), drop_last=True),
    "subset": lambda: DataLoader(DATA, 20, sampler=SubsetRandomSampler(range(49), dice())),
    "with replacement": lambda: DataLoader(DATA, 20, sampler=RandomSampler(DATA, True, 90, dice())),
    "unsized sampler": lambda: DataLoader(DATA, 20, sampler=Unsized(range(49))),
    "uneven": lambda: DataLoader(DATA, batch_sampler=UNEVEN),
    "uneven, unsized": lambda: DataLoader(DATA, batch_sampler=Unsized(UNEVEN)),
    "own BatchSampler": lambda: DataLoader(DATA, batch_sampler=Reversed(range(49), 30, False)),
    "own generator": lambda: DataLoader(DATA, batch_sampler=Buckets()),
    "endless sampler": lambda: DataLoader(DATA, 20, sampler=Endless()),
    "BatchSampler": lambda: DataLoader(DATA, batch_sampler=in_batches(True)),
    "indexed by batches": lambda: DataLoader(DATA, None, sampler=in_batches(True)),
    "indexed by uneven batches": lambda: DataLoader(DATA, None, sampler=UNEVEN),
    "stream": lambda: DataLoader(Stream(), 20, drop_last=True),
    "list": lambda: [DATA[group] for group in UNEVEN],
    "loader of batches": lambda: DataLoader(
        [DATA[g] for g in UNEVEN], None, True, generator=dice()
    ),
}
each_loader = pytest.mark.parametrize("build", LOADERS.values(), ids=LOADERS)


@each_loader
def test_a_full_pass_is_the_mean_over_all_rows(build):
    model = linear()
    task = TorchTask(model, cross_entropy, build(), test=build())
    loss, gradient = task.loss_and_operator(point_of(task))
    expected = cross_entropy(model(POINTS), LABELS)
    right = (model(POINTS).argmax(1) == LABELS).double().mean().item()
    assert (task.rows, loss) == (49, pytest.approx(expected.item()))
    np.testing.assert_allclose(gradient, gradient_of(model, expected))
    assert metrics_of(task) == pytest.approx({"test_loss": loss, "test_accuracy": right})
    assert task.measured_on == {"test_loss": 49, "test_accuracy": 49}


@each_loader
def test_training_draws_a_plain_loops_batches_whatever_else_looks_at_the_loader(build):
    task, model = TorchTask(linear(), cross_entropy, build()), linear()
    point = point_of(task)
    losses = [task.estimate_loss(point, 2) for _ in range(2)]
    task.loss_and_operator(point)
    result = at_one_site(task)
    assert_same(result, plain_loop(model, build(), [torch.optim.Adam(model.parameters())], 12))
    assert losses == [task.estimate_loss(point, 2)] * 2
    assert task.estimate_loss(point, 9) == pytest.approx(
        cross_entropy(linear()(POINTS), LABELS).item()
    )


def test_lbfgs_fits_all_rows_of_uneven_batches():
    data = TensorDataset(POINTS, LABELS[:, None].double())

    def task(site):
        model = nn.Linear(8, 1, bias=False).double()
        return TorchTask(model, mse_loss, DataLoader(data, batch_sampler=UNEVEN))

    weight = simulate(task, 1, name="lbfgs").tensors["weight"]
    np.testing.assert_allclose(weight.T, np.linalg.lstsq(*data.tensors)[0], atol=1e-5)


@pytest.mark.parametrize("name", ["uneven", "indexed by batches"])
def test_rows_are_picked_by_number_under_a_batch_sampler(name):
    model, chosen = linear(), np.arange(1, 49, 2)
    task = TorchTask(model, cross_entropy, LOADERS[name]())
    expected = gradient_of(model, cross_entropy(model(POINTS[chosen]), LABELS[chosen]))
    np.testing.assert_allclose(task.loss_and_operator(point_of(task), chosen)[1], expected)


def test_an_exact_method_refuses_rows_that_differ_from_pass_to_pass():
    def task(site):
        sampler = WeightedRandomSampler(LABELS + 1.0, 49)
        return TorchTask(linear(), cross_entropy, DataLoader(DATA, 20, sampler=sampler))

    with pytest.raises(InputError, match="the same rows in every pass"):
        simulate(task, 1, name="lbfgs")
    assert simulate(task, 1, 2, period=2).status == "finished"


def test_drawing_rows_many_times_does_not_pass_the_floor():
    few = DataLoader(rows(5), 20, sampler=WeightedRandomSampler([1.0] * 5, 100))
    with pytest.raises(InputError, match="fewer than 10 rows"):
        at_one_site(TorchTask(linear(), cross_entropy, few))


def test_iterables_of_no_length():
    batches, model = LOADERS["list"](), linear()
    task = TorchTask(linear(), cross_entropy, cycle(batches), rows=49, test=Unsized(batches))
    task.estimate_loss(point_of(task), 2)
    result = at_one_site(task)
    assert_same(result, plain_loop(model, batches, [torch.optim.Adam(model.parameters())], 12))
    expected = cross_entropy(model(POINTS), LABELS).item()
    assert result.metrics["test_loss"] == pytest.approx(expected)
    task = TorchTask(model, cross_entropy, Unsized(batches), rows=30)  # a rough figure
    assert task.loss_and_operator(point_of(task))[0] == pytest.approx(expected)
    with pytest.raises(InputError, match=r"list\(batches\)"):
        TorchTask(model, cross_entropy, batches, test=iter(batches))


def test_a_distributed_sampler_is_told_the_epoch():
    def build():
        return DataLoader(DATA, 9, sampler=DistributedSampler(DATA, 2, 0))

    model, plain = linear(), build()
    optimizer = torch.optim.Adam(model.parameters())
    plain_loop(model, plain, [optimizer], 12, lambda step: plain.sampler.set_epoch(step // 3))
    assert_same(at_one_site(TorchTask(linear(), cross_entropy, build())), model)


def normalised():
    return seeded(
        lambda: nn.Sequential(
            nn.Unflatten(1, (2, 4)),
            nn.BatchNorm1d(2),
            nn.Flatten(),
            nn.BatchNorm1d(8),
            nn.Linear(8, 3),
        )
    )


def test_a_lone_row_that_batchnorm_cannot_train_on_is_skipped():
    model = normalised()
    plain_loop(model, loader(49, drop_last=True), [torch.optim.Adam(model.parameters())], 12)
    assert_same(at_one_site(TorchTask(normalised(), cross_entropy, loader(49))), model)
    with pytest.raises(InputError, match="Raise the batch size"):
        at_one_site(TorchTask(normalised(), cross_entropy, loader(49, 1)))


def test_a_lone_row_that_batchnorm_can_train_on_is_used():
    model, own = (nn.Sequential(*normalised()[:3], linear()) for _ in range(2))
    plain_loop(model, loader(49), [torch.optim.Adam(model.parameters())], 12)
    assert_same(at_one_site(TorchTask(own, cross_entropy, loader(49))), model)


Pair = namedtuple("Pair", "points labels")
Backwards = namedtuple("Backwards", "labels points")


@dataclass(frozen=True, slots=True)
class Record:
    points: torch.Tensor
    labels: torch.Tensor


class Named(nn.Linear):
    def forward(self, points):
        return super().forward(points)


class TakesAll(nn.Linear):
    def forward(self, batch):
        batch = SimpleNamespace(**batch) if isinstance(batch, dict | UserDict) else batch
        return {"loss": cross_entropy(super().forward(batch.points), batch.labels)}


CONTAINERS = [Pair, Backwards, Record, SimpleNamespace, dict, UserDict]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("kind", "loss"), [(Named, cross_entropy), (TakesAll, None)])
def test_batches_come_in_any_container(container, kind, loss):
    batches, model = [container(points=x, labels=y) for x, y in LOADERS["list"]()], linear()
    result = at_one_site(TorchTask(seeded(kind, 8, 3), loss, batches))
    plain_loop(model, LOADERS["list"](), [torch.optim.Adam(model.parameters())], 12)
    assert_same(result, model)
    assert result.metrics["train_loss"] == pytest.approx(
        cross_entropy(model(POINTS), LABELS).item()
    )


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_batch_moves_whole_and_keeps_its_type(container):
    def parts(batch):
        return SimpleNamespace(**batch) if isinstance(batch, dict | UserDict) else batch

    inner = (POINTS.numpy(), ["a", "b"], pack_sequence([POINTS, POINTS]))
    batch = container(points=inner, labels=LABELS)
    moved = on_device(batch, torch.device("meta"))
    points, names, packed = parts(moved).points
    assert (type(moved), type(parts(moved).points), names) == (container, tuple, ["a", "b"])
    assert (points.is_meta, parts(moved).labels.is_meta, packed.data.is_meta) == (True,) * 3
    assert not (packed.batch_sizes.is_meta or parts(batch).labels.is_meta)


@pytest.mark.parametrize(
    "batch",
    [
        (torch.zeros(35, 12, 4), torch.zeros(12)),
        (torch.zeros(90), torch.zeros(12), torch.zeros(12)),
        (torch.zeros(12, 4), torch.zeros(2, 50)),
        {"task": "a", "scale": torch.tensor(1.0), "x": torch.zeros(12, 4)},
        (pack_sequence([torch.zeros(3, 2)] * 12),),
        (["a"] * 12, [0] * 12),
    ],
)
def test_rows_are_counted_in_batches_of_other_shapes(batch):
    assert TorchTask(linear(), None, [batch, batch]).rows == 24


def test_inputs_that_the_model_does_not_take_are_named():
    with pytest.raises(InputError, match="does not take the batch's inputs"):
        at_one_site(TorchTask(linear(), cross_entropy, [{"image": POINTS, "labels": LABELS}]))
