"""A small network on Fashion-MNIST (Xiao, Rasul and Vollgraf), dealt to sites with skewed labels.

--data is the folder of the four gzipped IDX files, such as Debian's dataset-fashion-mnist.
"""

import gzip
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import tersefed

torch.backends.cudnn.deterministic = True  # so that runs on a GPU repeat too


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 4, stride=3), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def task(site):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = {"cnn": cnn, "mlp": mlp}[site.params.get("model", "cnn")]().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=site.params.get("lr", 0.1))
    train, test = loader(site, "train"), loader(site, "t10k")
    return tersefed.TorchTask(model, nn.CrossEntropyLoss(), train, optimizer, test=test)


def loader(site, part):
    """This site's rows. Each label is shared out by one draw from Dirichlet(skew)."""
    images = read(site.data / f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = read(site.data / f"{part}-labels-idx1-ubyte.gz", 8)
    rng = np.random.default_rng(site.seed)
    shares = rng.dirichlet([site.params.get("skew", 0.5)] * site.count, size=10)
    mine = []
    for label in range(10):
        rows = np.flatnonzero(labels == label)
        cuts = np.rint(shares[label].cumsum()[:-1] * len(rows)).astype(int)
        mine.extend(np.split(rows, cuts)[site.index])
    pixels = (torch.tensor(images[mine]) / 255 - 0.286) / 0.353
    data = TensorDataset(pixels, torch.tensor(labels[mine]).long())
    # Any DataLoader will do. This one takes each batch in one indexing, and so is quick.
    batches = BatchSampler(RandomSampler(data), site.params.get("batch", 64), drop_last=False)
    return DataLoader(data, sampler=batches, batch_size=None)


@cache
def read(path, header):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
