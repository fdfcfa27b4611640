"""Ten kinds of neural network, each small enough that a run takes seconds.

`task` builds one site's task from the job's `work`, `optimizer` and `split`. Every site is tested
on the same held-out rows. Data: Fashion-MNIST (Xiao, Rasul and Vollgraf), Tiny Shakespeare, SST-2
(Socher and others), scikit-learn's digits, and two made-up sets.
"""

import gzip
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits, make_friedman1
from torch import nn
from torch.nn.functional import avg_pool2d, cross_entropy, mse_loss
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import tersefed

USERS, ITEMS, WORDS, LETTERS, CONTEXT = 800, 400, 4096, 65, 12


@dataclass(frozen=True)
class Rows:
    """Inputs and then targets. Skewed sites each get a range of `key`."""

    train: list
    test: list
    key: torch.Tensor


def held_out(tensors, key, count):
    return Rows([t[count:] for t in tensors], [t[:count] for t in tensors], key[count:])


@cache
def small_images(folders):
    """Fashion-MNIST at 14 × 14."""

    def read(kind, header):
        packed = (folders[1] / f"train-{kind}-ubyte.gz").read_bytes()
        return torch.tensor(np.frombuffer(gzip.decompress(packed), np.uint8, offset=header))

    pixels = read("images-idx3", 16).view(-1, 1, 28, 28)[:22_000] / 255
    return (avg_pool2d(pixels, 2) - 0.286) / 0.32, read("labels-idx1", 8)[:22_000].long()


@cache
def clothes(folders):
    images, labels = small_images(folders)
    return held_out([images, labels], labels, 2000)


@cache
def clothes_on_their_side(folders):
    images, labels = small_images(folders)
    return held_out([images.transpose(2, 3).contiguous(), labels], labels, 2000)


@cache
def clothes_unlabelled(folders):
    images, labels = small_images(folders)
    return held_out([images.flatten(1)] * 2, labels, 2000)


@cache
def plays(folders):
    text = np.fromfile(folders[0] / "shakespeare" / "input.txt", np.uint8)
    letters = torch.tensor(np.unique(text, return_inverse=True)[1])
    pieces = letters.unfold(0, CONTEXT + 1, CONTEXT + 1)
    order = torch.randperm(len(pieces), generator=torch.Generator().manual_seed(0))[:21_000]
    return held_out([pieces[order, :-1], pieces[order, 1:]], order, 1000)


@cache
def reviews(folders):
    """Each phrase's first 24 words, hashed. Zero pads."""

    def read(name):
        lines = (folders[0] / "sst2" / name).read_text("utf-8").splitlines()[1:]
        words = torch.zeros(len(lines), 24, dtype=torch.long)
        for row, line in zip(words, lines, strict=True):
            codes = [1 + zlib.crc32(word.encode()) % (WORDS - 1) for word in line.split()[1:25]]
            row[: len(codes)] = torch.tensor(codes)
        return [words, torch.tensor([int(line[0]) for line in lines])]

    train = read("train.tsv")
    return Rows(train, read("dev.tsv"), train[1])


@cache
def ratings(_):
    """Of rank 6, with a few items that most users rate."""
    rng, count = np.random.default_rng(0), 54_000
    users, items = rng.integers(USERS, size=count), (ITEMS * rng.random(count) ** 2).astype(int)
    liking = rng.standard_normal((USERS, 6)) @ rng.standard_normal((6, ITEMS)) / 6**0.5
    stars = torch.tensor(liking[users, items] + rng.normal(0, 0.3, count), dtype=torch.float32)
    return held_out([torch.tensor(users), torch.tensor(items), stars], torch.tensor(users), 4000)


@cache
def friedman(_):
    x, y = (torch.tensor(a).float() for a in make_friedman1(12_000, noise=1.0, random_state=0))
    return held_out([3.5 * (x - 0.5), (y[:, None] - 14) / 5], x[:, 3], 2000)


@cache
def digits(_):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    labels = torch.tensor(y[order])
    return held_out([torch.tensor(x[order] / 16).float(), labels], labels, 500)


def dense(*widths):
    layers = [nn.Flatten()]
    for index in range(1, len(widths)):
        layers += [nn.Linear(widths[index - 1], widths[index]), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def convolutional(_):
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 4, stride=2, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 24, 3), nn.ReLU(), dense(24 * 4 * 4, 32, 10)),
    )


class Transformer(nn.Module):
    def __init__(self, _, width=32):
        super().__init__()
        self.embed = nn.Embedding(LETTERS, width)
        self.position = nn.Parameter(0.1 * torch.randn(CONTEXT, width))
        self.block = nn.TransformerEncoderLayer(width, 2, 3 * width, 0.0, batch_first=True)
        self.head = nn.Linear(width, LETTERS)
        self.future = torch.ones(CONTEXT, CONTEXT, dtype=torch.bool).triu(1)

    def forward(self, letters):
        return self.head(self.block(self.embed(letters) + self.position, self.future, None, True))


class Recurrent(nn.Module):
    def __init__(self, _, width=40):
        super().__init__()
        self.embed, self.head = nn.Embedding(LETTERS, 16), nn.Linear(width, LETTERS)
        self.lstm = nn.LSTM(16, width, batch_first=True)

    def forward(self, letters):
        return self.head(self.lstm(self.embed(letters))[0])


def next_letter_loss(scores, letters):
    return cross_entropy(scores.flatten(0, 1), letters.flatten())


class Recommender(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.user, self.item = (nn.Parameter(0.1 * torch.randn(n, 12)) for n in (USERS, ITEMS))

    def forward(self, user, item):
        return torch.linalg.vecdot(self.user.index_select(0, user), self.item.index_select(0, item))


def bag_of_words(_):
    words = nn.EmbeddingBag(WORDS, 8, padding_idx=0)
    nn.init.normal_(words.weight, std=0.1)
    return nn.Sequential(words, nn.Linear(8, 2))


class Adapted(nn.Module):
    """A frozen layer, and a change of rank 4 that starts at zero (Hu and others, 2021)."""

    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen.requires_grad_(False)
        self.down = nn.Linear(frozen.in_features, 4, bias=False)
        self.up = nn.Linear(4, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.frozen(x) + 2 * self.up(self.down(x))


@cache
def pretrained(folders):
    """On upright clothes, which the adapters then see on their side."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, (images, labels) = dense(196, 128, 128, 10), clothes(folders).train
        optimizer = torch.optim.Adam(model.parameters())
        for rows in torch.arange(len(labels)).split(50):
            optimizer.zero_grad()
            cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    return model.state_dict()


def lora(folders):
    model = dense(196, 128, 128, 10)
    model.load_state_dict(pretrained(folders))
    model[1], model[3] = Adapted(model[1]), Adapted(model[3])
    return model


@dataclass(frozen=True)
class Work:
    model: Callable
    rows: Callable
    loss: Callable
    batch: int
    sgd_rate: float
    """With momentum 0.9, a fifth of it."""
    adamw_rate: float


WORKS = {
    "mlp": Work(lambda _: dense(196, 96, 48, 10), clothes, cross_entropy, 32, 0.1, 2e-3),
    "cnn": Work(convolutional, clothes, cross_entropy, 16, 0.05, 2e-3),
    "transformer": Work(Transformer, plays, next_letter_loss, 8, 0.3, 3e-3),
    "recurrent": Work(Recurrent, plays, next_letter_loss, 8, 1.0, 5e-3),
    "recommender": Work(Recommender, ratings, mse_loss, 128, 3.0, 1e-2),
    "bag-of-words": Work(bag_of_words, reviews, cross_entropy, 16, 0.3, 1e-3),
    "autoencoder": Work(
        lambda _: dense(196, 64, 24, 64, 196), clothes_unlabelled, mse_loss, 32, 0.5, 2e-3
    ),
    "regression": Work(lambda _: dense(10, 64, 64, 1), friedman, mse_loss, 32, 0.05, 3e-3),
    "lora": Work(lora, clothes_on_their_side, cross_entropy, 32, 0.02, 2e-3),
    "tiny": Work(lambda _: dense(64, 10), digits, cross_entropy, 16, 0.2, 1e-2),
}


def optimizer_for(name, model, work):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if name == "adamw":
        return torch.optim.AdamW(trained, work.adamw_rate, fused=True)
    if name == "momentum":
        return torch.optim.SGD(trained, work.sgd_rate / 5, momentum=0.9)
    return torch.optim.SGD(trained, work.sgd_rate)


def dealt(rows, site):
    """The numbers of this site's rows. Skewed, nine in ten of them come from its range of keys."""
    rng, count = np.random.default_rng(site.seed), len(rows.key)
    owners = rng.integers(site.count, size=count)
    if site.params["split"] == "skewed":
        by_key = rows.key.argsort(stable=True).argsort().numpy() * site.count // count
        owners = np.where(rng.random(count) < 0.9, by_key, owners)
    return np.flatnonzero(owners == site.index)


def pieces(site):
    """One site's model, loss, batches and optimiser, and the held-out rows."""
    work, folders = WORKS[site.params["work"]], (site.data, Path(site.params["images"]))
    rows, model = work.rows(folders), work.model(folders)
    mine = dealt(rows, site)
    own = TensorDataset(*(tensor[mine] for tensor in rows.train))
    batches = BatchSampler(RandomSampler(own), work.batch, drop_last=True)
    optimizer = optimizer_for(site.params["optimizer"], model, work)
    train = DataLoader(own, sampler=batches, batch_size=None)
    return model, work.loss, train, optimizer, rows.test


def task(site):
    *training, test = pieces(site)
    return tersefed.TorchTask(*training, test=[test])
