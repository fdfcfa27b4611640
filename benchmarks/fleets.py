"""Slow sites, bad sites and very many sites, with the Fashion-MNIST example's MLP.

python benchmarks/fleets.py [slow bad many] [--seeds N]
"""

import argparse
import runpy
import time
import warnings
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import tersefed

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/fashion_mnist/task.py"))
LOSS = torch.nn.CrossEntropyLoss()
STEP_SECONDS = np.geomspace(0.01, 0.1, 8)
"""Added to each step, by site."""


def job(seed, rounds=60, params=None, **sections):
    task = {"kind": "custom", "params": {"model": "mlp", **(params or {})}}
    return {"seed": seed, "task": task, "stop": {"rounds": rounds}, **sections}


def paced(site):
    task = EXAMPLE["task"](site)
    task.optimizer.register_step_post_hook(lambda *_: time.sleep(STEP_SECONDS[site.index]))
    return task


def slow(options):
    print(
        "| The job | Rounds | Test accuracy, % | Seconds | Steps taken, % |\n|---|--:|--:|--:|--:|"
    )
    hurried = {"quorum": 2, "deadline": 0}
    for rounds, sites in [(30, {}), *((rounds, hurried) for rounds in options.rounds)]:
        label = "Hurries" if sites else "Waits"
        results = [
            tersefed.run(
                job(seed, rounds, sites=sites, method={"period": 20}),
                options.images,
                task=paced,
                sites=8,
            )
            for seed in range(options.seeds)
        ]
        seconds = fmean(result.record["seconds"] for result in results)
        steps = fmean(result.record["local_steps"] for result in results) / (8 * 20 * rounds)
        print(
            f"| {label} | {rounds} | {accuracy(results)} | {seconds:.1f} | {100 * steps:.0f} |",
            flush=True,
        )


class Attacked(tersefed.TorchTask):
    """Every fifth site is bad. Only the honest ones' test rows count."""

    def __init__(self, site):
        model, self.attack = EXAMPLE["mlp"](), site.params["attack"] if site.index % 5 == 0 else ""
        self.is_judge, optimizer = site.index % 5 != 0, torch.optim.SGD(model.parameters(), 0.1)
        train, test = (EXAMPLE["loader"](site, part) for part in ("train", "t10k"))
        if self.attack in ("flipped", "boasting"):
            train.dataset.tensors[1].copy_(9 - train.dataset.tensors[1])
        super().__init__(model, LOSS, train, optimizer, test=test)
        self.rows *= 10 if self.attack == "boasting" else 1

    def train_in_place(self, point, period):
        if self.attack != "garbage":
            return super().train_in_place(point, period)
        point += np.random.default_rng(period.seed).standard_normal(point.size, point.dtype)
        return 0.0

    def metrics(self, z):
        return super().metrics(z) if self.is_judge else {}


def bad(options):
    print("| `aggregate` | No bad site | Flipped labels | And 10 times the rows | Garbage |")
    print("|---|--:|--:|--:|--:|")
    for rule in ("mean", "trimmed-mean", "median"):
        cells = []
        for attack in ("", "flipped", "boasting", "garbage"):
            jobs = [
                job(seed, 30, {"attack": attack}, method={"aggregate": rule, "period": 20})
                for seed in range(options.seeds)
            ]
            cells.append(
                accuracy(
                    [
                        tersefed.simulate(own, options.images, task=Attacked, sites=10)
                        for own in jobs
                    ]
                )
            )
        print(f"| `{rule}` | {' | '.join(cells)} |", flush=True)


class Device(tersefed.Task):
    """Six images, and a linear classifier. Ten thousand networks would not fit in one process."""

    dtype, rows, batch_size = "float32", 6, 6
    blocks = {"w": tersefed.Block((784, 10))}  # noqa: RUF012

    def __init__(self, site):
        self.site = site

    def _rows(self, part, count):
        own = slice(self.site.index * count, (self.site.index + 1) * count)
        images = EXAMPLE["read"](self.site.data / f"{part}-images-idx3-ubyte.gz", 16)
        labels = EXAMPLE["read"](self.site.data / f"{part}-labels-idx1-ubyte.gz", 8)
        return (images.reshape(-1, 784)[own] / np.float32(255) - 0.286) / 0.353, labels[own]

    def _loss_and_gradient(self, w):
        x, y = self._rows("train", self.rows)
        odds = np.exp((scores := x @ w) - scores.max(1, keepdims=True))
        chances = odds / odds.sum(1, keepdims=True)
        return -np.log(chances[range(len(y)), y] + 1e-30).mean(), x.T @ (
            chances - np.eye(10)[y]
        ) / len(y)

    def loss(self, z):
        return float(self._loss_and_gradient(z["w"])[0])

    def train(self, z, period):
        for _ in period:
            z["w"] -= 0.01 * self._loss_and_gradient(z["w"])[1]
        return z, self.loss(z)

    def metrics(self, z):
        x, y = self._rows("t10k", 1)
        return {"test_accuracy": float((x @ z["w"]).argmax() == y[0])}


def many(options):
    print("| Method | Test accuracy, % | MB | Median rounds a site |\n|---|--:|--:|--:|")
    for label, name, masks in (
        ("`fedavg`", "fedavg", False),
        ("`auto`", "auto", True),
        ("No masks", "auto", False),
    ):
        asked = job(0, 100, sites={"fraction": 0.01}, method={"name": name, "period": 5})
        asked["privacy"] = {"secure_aggregation": masks}
        result = tersefed.simulate(asked, options.images, task=Device, sites=10_000)
        seen = np.median([site["updates"] for site in result.sites.values()])
        print(
            f"| {label} | {accuracy([result])} | {result.bytes / 1e6:.1f} | {seen:g} |", flush=True
        )


def accuracy(results):
    if failed := [result.status for result in results if result.status != "finished"]:
        return f"{len(failed)} {failed[0]}"
    return f"{100 * fmean(result.metrics['test_accuracy'] for result in results):.1f}"


if __name__ == "__main__":
    parts = {"slow": slow, "bad": bad, "many": many}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, nargs="*", default=[30, 40, 47], help="if hurried")
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", tersefed.DataWarning)
    for part in options.parts:
        parts[part](options)
