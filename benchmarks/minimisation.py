"""The default solver against SciPy's L-BFGS-B and federated Newton, over 8 skewed sites.

python benchmarks/minimisation.py [small | wide | held-out | TABLE ...] [--data DIR] [--images DIR]
"""

import argparse
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy.optimize import minimize

import tersefed
from table_problems import HELD_OUT, PROBLEMS, SMALL, WIDE, Places
from tersefed.federation import Setup
from tersefed_core.documents import Document
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Kind, Message
from tersefed_proto.frames import pack

SITES, SKEW, TOLERANCE = 8, 0.5, 1e-6
UNCOMPRESSED = {"codec_up": "none", "codec_down": "none"}
UNMASKED = {"secure_aggregation": False}
NEWTON_UP_TO = 400
"""Parameters. Beyond them, one triangle is the bytes of more rounds than SciPy needs in all."""
GROUPS = {"small": SMALL, "wide": WIDE, "held-out": HELD_OUT}
SOLVERS = ["SciPy", "Newton", "Uncompressed", "No masks", "Default"]
HISTORY = 200
"""SciPy's own default is 10, but a longer history costs it no bytes."""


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
        costs = {"SciPy": pooled.race(scipy_lbfgsb)}
        if pooled.size <= NEWTON_UP_TO:
            costs["Newton"] = pooled.race(newton)
        _, best, reached = min(costs.values(), key=lambda own: own[1])
        costs["Default"] = cost(default)
        costs["No masks"] = cost(tersefed.simulate(job | {"privacy": UNMASKED}, files))
        costs["Uncompressed"] = cost(tersefed.simulate(job | {"method": UNCOMPRESSED}, files))
    above = "" if reached else "> "
    cells = [
        f"{'> ' * (not done)}{rounds:,} / {size / SITES / 1e3:,.1f}"
        for rounds, size, done in (costs.get(label, (0, 0, True)) for label in SOLVERS)
    ]
    cells = [cell if label in costs else "" for cell, label in zip(cells, SOLVERS, strict=True)]
    savings = [best / costs[label][1] for label in ("Default", "No masks")]
    cells += [f"{above}{saving:.1f}×" for saving in savings]
    print(f"| {name} | {pooled.size:,} | {' | '.join(cells)} |", flush=True)
    return savings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=GROUPS)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--images", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--cap", type=int, default=15_000, help="the most rounds that SciPy gets")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", tersefed.DataWarning)
    columns = ["Table", "Parameters", *SOLVERS, "Fewer bytes", "With no masks"]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for group in options.problems:
        savings = []
        for name in GROUPS.get(group, [group]):
            with tempfile.TemporaryDirectory() as scratch:
                path, keys = PROBLEMS[name](Places(options.data, options.images, Path(scratch)))
                savings.append(measure(name, path, {"kind": "logistic"} | keys, options))
        if group in GROUPS:
            means = " | ".join(f"{geometric_mean(own):.1f}×" for own in zip(*savings, strict=True))
            print(f"| Geometric mean, {group} |{' |' * (1 + len(SOLVERS))} {means} |", flush=True)


if __name__ == "__main__":
    main()
