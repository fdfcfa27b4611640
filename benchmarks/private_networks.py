"""DP-SGD over 8 sites at its defaults, beside Opacus on the pooled rows, at the same ε and δ.

python benchmarks/private_networks.py [clothes digits] [--runs N] [--sides ours] [--cache DIR]

`clothes` is Fashion-MNIST (Xiao, Rasul and Vollgraf) with the tanh network of Tramèr and Boneh
(2021), and Opacus has the settings that they tuned for it. On scikit-learn's `digits` it has the
best of several rates, by the test rows. Each site holds one or two classes.
"""

import argparse
import gzip
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from opacus import PrivacyEngine
from opacus.utils.batch_memory_manager import BatchMemoryManager
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tersefed

EPSILON, DELTA, SITES, EPOCHS = 3.0, 1e-5, 8, 40


@cache
def clothes(folder):
    def read(name, header):
        packed = (folder / f"{name}-ubyte.gz").read_bytes()
        return torch.tensor(np.frombuffer(gzip.decompress(packed), np.uint8, offset=header))

    return [
        (
            read(f"{part}-images-idx3", 16).view(-1, 1, 28, 28) / 255,
            read(f"{part}-labels-idx1", 8).long(),
        )
        for part in ("train", "t10k")
    ]


@cache
def digits(folder):
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    held = torch.arange(len(labels)) % 4 == 0
    return [(pixels[rows].float() / 8 - 1, labels[rows]) for rows in (~held, held)]


def relu_network():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def tanh_network():
    """Pooling is faster with the channels last, but Opacus misreads a convolution's input so."""
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 8, 2, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    ).to(memory_format=torch.channels_last)
    network[3].register_forward_pre_hook(lambda layer, inputs: inputs[0].contiguous())
    return network


@dataclass(frozen=True)
class Work:
    read: Callable
    network: Callable
    batch: int
    rates: tuple[float, ...]
    """Opacus's, with a momentum of 0.9 and a clip of 0.1."""


WORKS = {
    "clothes": Work(clothes, tanh_network, 2048, (4.0,)),
    "digits": Work(digits, relu_network, 256, (0.25, 0.5, 1.0, 2.0)),
}


def accuracy(model, test):
    with torch.no_grad():
        return 100 * (model.eval()(test[0]).argmax(1) == test[1]).float().mean().item()


def opacus(work, folder, seed, rate):
    torch.manual_seed(seed)
    (train, test), model = work.read(folder), work.network()
    warnings.simplefilter("ignore")
    wrapped, optimizer, loader = PrivacyEngine(accountant="prv").make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), rate, momentum=0.9),
        data_loader=DataLoader(TensorDataset(*train), work.batch),
        target_epsilon=EPSILON,
        target_delta=DELTA,
        epochs=EPOCHS,
        max_grad_norm=0.1,
    )
    with BatchMemoryManager(
        data_loader=loader, max_physical_batch_size=256, optimizer=optimizer
    ) as parts:
        for _ in range(EPOCHS):
            for inputs, labels in parts:
                optimizer.zero_grad()
                nn.functional.cross_entropy(wrapped(inputs), labels).backward()
                optimizer.step()
    return {"accuracy": accuracy(model, test)}


def ours(work, folder, seed):
    (inputs, labels), test = work.read(folder)

    def task(site):
        own = labels.argsort(stable=True).tensor_split(site.count)[site.index]
        loader = DataLoader(TensorDataset(inputs[own], labels[own]), 64)
        return tersefed.TorchTask(work.network(), nn.CrossEntropyLoss(), loader)

    job = {
        "seed": seed,
        "task": {"kind": "custom"},
        "privacy": {"epsilon": EPSILON, "delta": DELTA},
    }
    result, model = tersefed.simulate(job, task=task, sites=SITES), work.network()
    result.load_into(model)
    values = SITES * result.rounds * sum(each.numel() for each in model.parameters())
    bits = {way: 8 * result.record[f"bytes_{way}"] / values for way in ("up", "down")}
    return {"accuracy": accuracy(model, test)} | bits


def runs_of(run, name, options):
    for seed in range(options.runs):
        kept = options.cache and options.cache / f"{name}-{seed}.json"
        found = json.loads(kept.read_text()) if kept and kept.exists() else run(seed)
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(found))
        yield found


def mean(runs, key="accuracy"):
    return fmean(run[key] for run in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(WORKS))
    parser.add_argument("--sides", nargs="+", default=["ours", "opacus"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--cache", type=Path, help="a folder that keeps each run's figures")
    options = parser.parse_args()
    print("| Data | Trained by | Runs | Accuracy, % | Range | Bits a value, up and down |")
    print("|---|---|--:|--:|--:|--:|")
    for name in options.works:
        work = WORKS[name]
        rates = {f"opacus-{r:g}": partial(opacus, work, options.images, rate=r) for r in work.rates}
        sides = {"ours": {"ours": partial(ours, work, options.images)}, "opacus": rates}
        for side in options.sides:
            tried = {
                label: list(runs_of(run, f"{name}-{label}", options))
                for label, run in sides[side].items()
            }
            label, runs = max(tried.items(), key=lambda each: mean(each[1]))
            scores = [run["accuracy"] for run in runs]
            bits = f"{mean(runs, 'up'):.1f}, {mean(runs, 'down'):.1f}" if side == "ours" else ""
            print(
                f"| {name} | {label} | {len(runs)} | {mean(runs):.2f} "
                f"| {min(scores):.1f} to {max(scores):.1f} | {bits} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
