"""The default solver against SciPy's L-BFGS-B and federated Newton, over 8 skewed sites.

python benchmarks/minimisation.py [a9a w8a adult cancer fashion-mnist] [--data DIR] [--images DIR]
"""

import argparse
import gzip
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer

import tersefed
from tersefed.federation import Setup
from tersefed_core.documents import Document
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Kind, Message
from tersefed_proto.frames import pack

SITES, SKEW, TOLERANCE = 8, 0.5, 1e-6
UNCOMPRESSED = {"codec_up": "none", "codec_down": "none"}
UNMASKED = {"secure_aggregation": False}
HISTORY = 200
"""SciPy's own default is 10, but a longer history costs it no bytes."""
ADULT = "age work weight school years marriage job family race sex gain loss hours country income"


def fashion_table(images, folder):
    """The 60,000 training images as a CSV file of 784 pixels and a label."""

    def read(name, header):
        content = gzip.decompress((images / f"train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    table = np.c_[read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)]
    header = ",".join([*(f"pixel{number}" for number in range(784)), "label"])
    np.savetxt(path := folder / "fashion.csv", table, "%d", ",", header=header, comments="")
    return path


def cancer_table(folder):
    """The Wisconsin diagnostic data (Wolberg, Street and Mangasarian), as scikit-learn ships it."""
    load_breast_cancer(as_frame=True).frame.to_csv(path := folder / "cancer.csv", index=False)
    return path


def problem(name, options, folder):
    """Its file, and its keys beside the kind."""
    if name == "fashion-mnist":
        return fashion_table(options.images, folder), {"target": "label"}
    if name == "cancer":
        return cancer_table(folder), {"target": "target"}
    if name == "adult":
        return options.data / "adult/adult.data", {"target": "income", "header": ADULT.split()}
    return options.data / "libsvm" / name, {}


def cost(result):
    """All that is sent after the set-up, the sites' final reports included."""
    assert result.status == "converged", result.message
    return (
        result.rounds + result.record["repeats"],
        result.bytes - result.record["bytes_setup"],
        True,
    )


class Enough(Exception):
    pass


class Pooled:
    """The product's own operators in float64, charged as float32 in the product's own frames."""

    def __init__(self, spec, sites, result, cap):
        terms = Document({"schema": result.model.fields["schema"], "selection": {}})
        self.tasks = [spec.open(site, None).build(terms) for site in sites]
        self.shares = np.array([task.rows for task in self.tasks]) / sum(t.rows for t in self.tasks)
        self.cap, self.size = cap, result.record["parameters"]

    def race(self, solver):
        self.norms, self.sent = [], 0
        with suppress(Enough):
            solver(self)
        return len(self.norms), self.sent, bool(self.norms[-1] <= TOLERANCE * self.norms[0])

    def loss_and_gradient(self, point):
        losses, gradients = zip(
            *(task.loss_and_operator(point) for task in self.tasks), strict=True
        )
        gradient = self.shares @ gradients
        self.norms.append(np.linalg.norm(gradient))
        vector = [(0, bytes(4 * len(point)))]
        down = Message(Kind.ROUND, 1, 1, len(self.norms), payloads=vector if point.any() else [])
        up = Message(Kind.ROUND, 1, 1, len(self.norms), payloads=vector, scalars=[1.0])
        self.sent += len(self.tasks) * (pack(down).size + pack(up).size)
        if self.norms[-1] <= TOLERANCE * self.norms[0] or len(self.norms) >= self.cap:
            raise Enough
        return self.shares @ losses, gradient

    def hessian(self, point):
        self.sent += len(self.tasks) * 4 * self.size * (self.size + 1) // 2
        return np.tensordot(self.shares, [task.hessian(point, True) for task in self.tasks], 1)


def scipy_lbfgsb(pooled):
    options = {"gtol": 0, "ftol": 0, "maxcor": HISTORY}  # only the tolerance above ends it
    start = np.zeros(pooled.size)
    minimize(pooled.loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)


def newton(pooled):
    """IRLS. The round that only confirms the tolerance is charged no Hessian."""
    point = np.zeros(pooled.size)
    while True:
        _, gradient = pooled.loss_and_gradient(point)
        point = point - np.linalg.lstsq(pooled.hessian(point), gradient)[0]


def measure(name, path, task, options):
    job = {"seed": options.seed, "task": task, "stop": {"tolerance": TOLERANCE}}
    parsed = Job.load(job)
    with Setup(path, sites=SITES, skew=SKEW).members(parsed) as sites:
        files = {site.name: site.data for site in sites}
        default = tersefed.simulate(job, files)
        pooled = Pooled(parsed.task, sites, default, options.cap)
        costs = {"SciPy L-BFGS-B": pooled.race(scipy_lbfgsb)}
        if len(default.model.fields["schema"]["labels"]) == 2:
            costs["Federated Newton"] = pooled.race(newton)
        _, best, reached = min(costs.values(), key=lambda own: own[1])
        costs["`lbfgs`"] = cost(default)
        costs["`lbfgs`, no masks"] = cost(tersefed.simulate(job | {"privacy": UNMASKED}, files))
        costs["`lbfgs`, uncompressed"] = cost(
            tersefed.simulate(job | {"method": UNCOMPRESSED}, files)
        )
    above = "" if reached else "> "
    for label, (rounds, size, done) in costs.items():
        short, saving = "" if done else "> ", f"{above * done}{best / size:.1f}×"
        cells = [name, label, f"{short}{rounds:,}", f"{short}{size / SITES / 1e3:,.1f}", saving]
        print(f"| {' | '.join(cells)} |", flush=True)
    return best / costs["`lbfgs`"][1], above


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["a9a", "w8a", "adult", "cancer"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--images", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--cap", type=int, default=15_000, help="the most rounds that SciPy gets")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", tersefed.DataWarning)
    print("| Problem | Solver | Rounds | kB a site | Fewer bytes |\n|---|---|--:|--:|--:|")
    savings = []
    for name in options.problems:
        with tempfile.TemporaryDirectory() as scratch:
            path, keys = problem(name, options, Path(scratch))
            savings.append(measure(name, path, {"kind": "logistic"} | keys, options))
    ratios, bounds = zip(*savings, strict=True)
    print(f"\nGeometric mean: {max(bounds)}{geometric_mean(ratios):.1f}× fewer bytes.")


if __name__ == "__main__":
    main()
