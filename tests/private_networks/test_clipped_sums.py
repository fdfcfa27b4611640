"""A site's clipped sum, against plain autograd on each row, and what a site refuses."""

from math import inf, nan

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

from tersefed import TorchTask
from tersefed_core.errors import InputError
from tersefed_core.methods.private.sgd import DpSgdSettings
from tersefed_core.privacy.errors import PublicError
from torch_tasks import blobs

CROSS_ENTROPY, CLIP = nn.CrossEntropyLoss(), 2.0


class Around(nn.Module):
    """`how(self, x)` on a few layers."""

    def __init__(self, how, **layers):
        super().__init__()
        self.how = how
        for name, layer in (layers or {"net": dense()}).items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.how(self, *inputs)


def dense(*between):
    return nn.Sequential(nn.Linear(8, 6), *between, nn.Tanh(), nn.Linear(6, 3))


def points():
    return list(blobs(0, 12))


def sentences(lengths=(4,) * 12):
    return [(torch.randint(9, (length,)), torch.tensor(length % 3)) for length in lengths]


def padded(rows):
    words, labels = zip(*rows, strict=True)
    return pad_sequence(words, batch_first=True), torch.stack(labels)


def bag():
    layers = {"words": nn.Embedding(9, 8), "net": dense()}
    return Around(lambda m, x: m.net(m.words(x).mean(1)), **layers)


def tied():
    model = Around(lambda m, x: m.out(m.words(x).mean(1)), words=nn.Embedding(9, 4))
    model.out = nn.Linear(4, 9, bias=False)
    model.out.weight = model.words.weight
    return model


def convolution():
    picture = nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 4, 2, padding=1), nn.GroupNorm(2, 4)
    return nn.Sequential(*picture, nn.Flatten(), nn.Linear(36, 3))


def channels_last():
    picture = nn.Unflatten(1, (1, 2, 4)), nn.Conv2d(1, 3, 2, padding=1), nn.Conv2d(3, 2, 2)
    return nn.Sequential(*picture, nn.Flatten()).to(memory_format=torch.channels_last)


def frozen_start():
    model = dense(nn.BatchNorm1d(6).eval())
    model[:2].requires_grad_(False)
    return model


def time_first():
    return Around(lambda m, x: m.net(x.expand(5, -1, -1)).mean(0))


def recurrent():
    layers = {"words": nn.Embedding(9, 8), "net": nn.GRU(8, 3, batch_first=True)}
    return Around(lambda m, x: m.net(m.words(x))[0][:, -1], **layers)


def rescales():
    return Around(lambda m, x: m.net(x / 255 if x.max() > 100 else x))


def mixes_when_huge():
    return Around(lambda m, x: m.net(x / x.abs().max().clamp(min=100) * 100))


WEIGHTED = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0, 0.2]))
OWN_LOSS = {"model": lambda: Around(lambda m, x, y: CROSS_ENTROPY(m.net(x), y)), "loss": None}
RAGGED = {"model": bag, "rows": lambda: sentences((3, 3, 7, 3, 1, 3, 9, 3)), "collate": padded}
BY_OPACUS = {
    "dense": {},
    "convolution": {"model": convolution},
    "channels last": {"model": channels_last},
    "a ReLU in place": {"model": lambda: dense(nn.ReLU(inplace=True))},
    "class weights": {"loss": WEIGHTED},
    "a loss that is a sum": {"loss": nn.CrossEntropyLoss(reduction="sum")},
    "tied weights": {"model": tied, "rows": sentences},
    "padding": RAGGED,
    "a frozen BatchNorm": {"model": frozen_start},
}
ROW_BY_ROW = {
    "the model's own loss": OWN_LOSS,
    "time first": {"model": time_first},
    "recurrent": {"model": recurrent, "rows": sentences},
    "a weight outside its layer": {"model": lambda: Around(lambda m, x: x @ m.net[0].weight.T)},
    "a branch on the batch": {"model": rescales},
    "rows that mix when one is huge": {"model": mixes_when_huge},
}
CASES = BY_OPACUS | ROW_BY_ROW


def private(model=dense, loss=CROSS_ENTROPY, rows=points, collate=default_collate, loader=None):
    torch.manual_seed(0)
    model, rows = model(), rows()
    task = TorchTask(model, loss, loader or DataLoader(rows, 4, collate_fn=collate))
    task.become_private()
    return task, [collate([row]) for row in rows]


def whole_sum(task):
    return task.clipped_sum(task.layout.join(task.first_point()), np.arange(task.rows), CLIP)


def gradients(task, batches, loss=CROSS_ENTROPY):
    trained = [each for each in task.model.parameters() if each.requires_grad]
    for x, y in batches:
        value = loss(task.model(x), y) if loss else task.model(x, y)
        parts = torch.autograd.grad(value, trained, materialize_grads=True)
        yield torch.cat([part.flatten() for part in parts]).numpy()


def by_autograd(*arguments):
    return sum(each / max(np.linalg.norm(each), CLIP) for each in gradients(*arguments))


@pytest.mark.parametrize("name", CASES)
def test_the_sum_is_that_of_each_rows_own_clipped_gradient(name):
    task, batches = private(**CASES[name])
    total, counted = whole_sum(task)
    wanted = by_autograd(task, batches, CASES[name].get("loss", CROSS_ENTROPY))
    np.testing.assert_allclose(total, wanted, atol=1e-5)
    assert (counted, task._sums.uses_opacus) == (len(batches), name in BY_OPACUS)


def test_the_clip_binds_for_some_rows_and_not_for_others():
    norms = [np.linalg.norm(each) for each in gradients(*private())]
    assert min(norms) < CLIP < max(norms)


ODD_ROWS = {
    "huge": ((torch.full((8,), 1e6), torch.tensor(0)), 1),
    "NaN": ((torch.tensor([nan, *range(7)]), torch.tensor(0)), 0),
    "infinite": ((torch.full((8,), inf), torch.tensor(0)), 0),
    "of no class": ((torch.ones(8), torch.tensor(7)), 0),
    "of another shape": ((torch.ones(5), torch.tensor(0)), 0),
    "unreadable": ((None, None), 0),
}


@pytest.mark.parametrize("odd", ODD_ROWS)
@pytest.mark.parametrize("name", ["dense", "class weights", "rows that mix when one is huge"])
def test_one_row_moves_the_sum_by_at_most_one_and_a_broken_one_not_at_all(name, odd):
    row, counts = ODD_ROWS[odd]
    before, rows = whole_sum(private(**CASES[name])[0])
    loader = DataLoader([row, *points()], 4)
    after, more = whole_sum(private(**CASES[name], loader=loader)[0])
    assert more == rows + counts
    assert np.linalg.norm(after - before) <= counts + 1e-5


@pytest.mark.parametrize("label", [0, 7])
def test_slices_of_tensors_give_the_sum_of_their_rows_even_beside_a_broken_one(label, monkeypatch):
    monkeypatch.setattr("tersefed_core.tasks.pytorch.private.sums._MOST_ROWS", 5)
    rows = blobs(0, 12)
    rows.tensors[1][3] = label
    task, batches = private(loader=DataLoader(rows, 4), rows=lambda: rows)
    total, counted = whole_sum(task)
    kept = [batch for batch in batches if batch[1] < 3]
    assert task._sums._rows.are_slices and counted == len(kept) == 12 - bool(label)
    np.testing.assert_allclose(total, by_autograd(task, kept), atol=1e-5)


def test_no_clip_that_a_job_may_name_is_so_small_that_a_row_escapes_it():
    """The square of 1e-25 is zero in float32, and so is such a gradient's norm."""
    moved = {}
    for clip in (1e-30, 1e-6):
        task, _ = private(loss=lambda *given: 1e-25 * CROSS_ENTROPY(*given))
        point = task.layout.join(task.first_point())
        moved[clip] = np.linalg.norm(task.clipped_sum(point, np.arange(1), clip)[0])
    assert moved[1e-6] < 1 < moved[1e-30]
    with pytest.raises(InputError, match="clip"):
        DpSgdSettings.parse({"name": "dp-sgd", "clip": 9e-7}, "method")


def test_a_long_sentence_changes_no_other_rows_padding():
    longer = RAGGED | {"rows": lambda: [*RAGGED["rows"](), *sentences([500])]}
    before, after = (whole_sum(private(**case)[0])[0] for case in (RAGGED, longer))
    assert 0 < np.linalg.norm(after - before) <= 1 + 1e-5


def test_a_sample_of_no_rows_and_a_model_of_nans_give_zero():
    task, _ = private()
    point = task.layout.join(task.first_point())
    for told, batch in ((point, np.arange(0)), (point * nan, np.arange(task.rows))):
        total, counted = task.clipped_sum(told, batch, CLIP)
        assert (total.any(), counted) == (False, 0)


def test_dropout_works_under_opacus_and_follows_no_seed():
    task, _ = private(lambda: dense(nn.Dropout(0.5)))
    assert task._sums.uses_opacus
    assert not np.allclose(whole_sum(task)[0], whole_sum(task)[0])


def test_only_the_samplers_rows_count_and_each_once():
    rows = blobs(0, 12)
    some = DataLoader(rows, 4, sampler=SubsetRandomSampler([0, 1, 2, 2, 3, 4]))
    drawn = BatchSampler(RandomSampler(rows, replacement=True, num_samples=50), 4, drop_last=True)
    for loader, count in ((some, 5), (DataLoader(rows, sampler=drawn, batch_size=None), 12)):
        task, batches = private(loader=loader)
        wanted = by_autograd(task, batches[:count])
        np.testing.assert_allclose(whole_sum(task)[0], wanted, atol=1e-5)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(points())

    def __len__(self):
        return 12


def contrastive(outputs, targets):
    return functional.cross_entropy(outputs @ outputs.T, torch.arange(len(outputs)))


def tracks():
    return dense(
        nn.Unflatten(1, (2, 3)), nn.InstanceNorm1d(2, track_running_stats=True), nn.Flatten()
    )


REFUSED = {
    r"BatchNorm \(1\) mixes rows": {"model": lambda: dense(nn.BatchNorm1d(6))},
    "keeps statistics of its rows in 2.running_mean": {"model": tracks},
    "as a contrastive loss does": {"loss": contrastive},
    "mixes the rows of a batch": {"model": lambda: Around(lambda m, x: m.net(x - x.mean(0)))},
    "fails on a batch of one": {"model": lambda: nn.Linear(9, 3)},
    "a dataset that can be indexed": {"loader": DataLoader(Stream(), 4)},
    "a list of batches": {"loader": list(DataLoader(points(), 4))},
    "the same chance": {
        "loader": DataLoader(points(), 4, sampler=WeightedRandomSampler([1.0] * 12, 12))
    },
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_private_is_refused(reason):
    with pytest.raises(PublicError, match=reason):
        private(**REFUSED[reason])


def test_a_game_and_a_loop_of_ones_own_are_refused():
    class Looping(TorchTask):
        def train(self, z, period):
            return z, 0.0

    parts = dense(), CROSS_ENTROPY, DataLoader(points(), 4)
    for task, reason in ((TorchTask(*parts, maximise="0"), "game"), (Looping(*parts), "own steps")):
        with pytest.raises(PublicError, match=reason):
            task.become_private()
