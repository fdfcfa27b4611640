"""The default solver for games against tuned extragradient and tuned sparse MASHA.

python benchmarks/games.py [--sides 100 1000] [--sites 4 16 64] [--seed N]
python benchmarks/games.py --nonlinear
python benchmarks/games.py --masha [--cap TIMES]
"""

import argparse
import itertools
import tempfile
from math import ceil, inf
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

import tersefed
from nonlinear_games import Coupled, Fair
from tersefed_core.protocol.messages import Kind, Message
from tersefed_proto.frames import pack

TOLERANCE = 1e-6
UNCOMPRESSED = {"codec_up": "none", "codec_down": "none"}
SPARSE_MASHA = {"masha1": "randk:0.3", "masha2": "topk:0.3"}


def definite(rng, sites, side):
    """Unrelated positive definite matrices, and next to no l2."""
    roots = (rng.standard_normal((side, side)) for _ in range(sites))
    matrices = [root @ root.T / side for root in roots]
    largest = max(svds(matrix, 1, v0=np.ones(side))[1][0] for matrix in matrices)
    return matrices, 1e-5 * largest


def rotating(rng, sites, side):
    """Their mean has singular values from 1/30 to 1, in random directions."""
    left, right = np.linalg.qr(rng.standard_normal((2, side, side)))[0]
    matrices = rng.normal(0, 0.25 / side**0.5, (sites, side, side))
    matrices += left * np.geomspace(1 / 30, 1, side) @ right.T - matrices.mean(0)
    return matrices, 0.01


class Cost(NamedTuple):
    rounds: int
    size: float
    """Bytes a site, both ways, set-up aside."""
    residual: float = 0.0


def solve(job, rounds, data=None, **given):
    stop = {"tolerance": TOLERANCE, "rounds": rounds or 1_000_000}
    result = tersefed.simulate(job | {"stop": stop}, data, **given)
    assert rounds or result.status == "converged", result.message
    size = (result.bytes - result.record["bytes_setup"]) / len(result.record["sites"])
    return Cost(result.rounds, size, inf if result.status == "diverged" else result.residual)


class Nonlinear:
    def __init__(self, task, sites, seed):
        self.task, self.sites, self.seed = task, sites, seed

    def solve(self, method, rounds=None):
        job = {"seed": self.seed, "task": {"kind": "custom"}, "method": method}
        return solve(job, rounds, task=self.task, sites=self.sites)

    def best_extragradient(self):
        """Walks down a fine grid of steps, from one that fails, until they get slower."""
        best = Cost(2500, inf, inf)
        for step in 2 ** np.arange(1.5, -4, -1 / 4):
            cost = self.solve(
                {"name": "extragradient", "step_size": step} | UNCOMPRESSED, best.rounds
            )
            if cost.residual <= TOLERANCE:
                best = cost
            elif best.residual <= TOLERANCE:
                break
        assert best.residual <= TOLERANCE
        return best


class Game:
    def __init__(self, family, sites, side, seed, folder):
        rng = np.random.default_rng([seed, sites, side])
        matrices, self.l2 = family(rng, sites, side)
        a, b = rng.standard_normal((2, sites, side))
        self.files = [folder / f"site-{m:02}.npz" for m in range(sites)]
        for m, file in enumerate(self.files):
            np.savez(file, A=matrices[m], a=a[m], b=b[m])
        left, values, right = np.linalg.svd(sum(matrices) / sites)
        self.eigenvalues = self.l2 + 1j * values
        self.energies = (a.mean(0) @ left) ** 2 + (right @ b.mean(0)) ** 2
        self.lipschitz, self.side, self.seed = abs(self.eigenvalues[0]), side, seed

    def solve(self, method, rounds=None):
        job = {"seed": self.seed, "task": {"kind": "bilinear", "l2": self.l2}, "method": method}
        return solve(job, rounds, self.files)

    def best_extragradient(self):
        """From the spectrum: each step multiplies the residual's parts by 1 − γλ + (γλ)²."""

        def iterations(step):
            shrink = abs(1 - step * self.eigenvalues + (step * self.eigenvalues) ** 2) ** 2
            goal, low, high = TOLERANCE**2 * self.energies.sum(), 0, 1 << 24
            while high - low > 1 and shrink.max() < 1:
                middle = (low + high) // 2
                low, high = (
                    (low, middle) if self.energies @ shrink**middle < goal else (middle, high)
                )
            return high

        step = min(2 ** np.arange(0.25, -2, -1 / 32) / self.lipschitz, key=iterations)
        rounds, vector = 2 * iterations(step) + 1, [(0, bytes(8 * self.side))]
        down = Message(Kind.ROUND, 1, 1, rounds // 2, payloads=vector)
        up = Message(Kind.ROUND, 1, 1, rounds // 2, payloads=vector, scalars=[1.0])
        cost = Cost(rounds, rounds * (pack(down).size + pack(up).size))
        if self.side <= 100 and len(self.files) <= 16:
            real = self.solve({"name": "extragradient", "step_size": step})
            np.testing.assert_allclose(cost[:2], real[:2], rtol=0.02)
        return cost

    def best_masha(self, name, budget):
        """Walks down a grid of steps until they get worse. A run gets `budget` bytes a site."""
        method = {"name": name, "codec_up": SPARSE_MASHA[name], "codec_down": SPARSE_MASHA[name]}
        pilot = self.solve(method | {"step_size": 0.01 / self.lipschitz}, 100)
        best, rounds = Cost(0, inf, inf), ceil(budget / pilot.size * pilot.rounds)

        def rank(cost):
            return max(cost.residual, TOLERANCE), cost.size

        for step in 2 ** np.arange(1, -7, -0.5) / self.lipschitz:
            cost = self.solve(method | {"step_size": step}, rounds)
            if rank(cost) < rank(best):
                best = cost
            elif best.residual < 0.1:
                break
        return best


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def shown(cost):
    above = "> " if cost.residual > TOLERANCE else ""
    return f"{above}{cost.rounds:,} / {above}{cost.size / 1e3:,.0f}"


def nonlinear_games(options):
    for (task, side), sites in itertools.product(((Coupled, 100), (Fair, 650)), options.sites):
        yield (task.__name__.lower(), side, sites), Nonlinear(task, sites, options.seed)


def games(options):
    for side, family, sites in itertools.product(
        options.sides, (definite, rotating), options.sites
    ):
        with tempfile.TemporaryDirectory() as folder:
            game = Game(family, sites, side, options.seed, Path(folder))
            yield (family.__name__, side, sites), game


def against_extragradient(options):
    heads = ["Extragradient", "Default, uncompressed", "Default", "Fewer rounds", "Fewer bytes"]
    row("Game", "Side", "Sites", *heads)
    row("---", *["--:"] * 7)
    savings = []
    for title, game in (nonlinear_games if options.nonlinear else games)(options):
        base, plain, ours = game.best_extragradient(), game.solve(UNCOMPRESSED), game.solve({})
        savings.append((base.rounds / ours.rounds, base.size / ours.size))
        row(*title, *map(shown, (base, plain, ours)), *(f"{x:.1f}×" for x in savings[-1]))
    means = (f"{geometric_mean(column):.1f}×" for column in zip(*savings, strict=True))
    row("Geometric mean", *[""] * 5, *means)


def against_masha(options):
    heads = [f"`{name}`, `{codec}`" for name, codec in SPARSE_MASHA.items()]
    row("Game", "Side", "Sites", *heads, "Default, uncompressed", "Default", "Fewer bytes")
    row("---", *["--:"] * 7)
    for title, game in games(options):
        plain, ours = game.solve(UNCOMPRESSED), game.solve({})
        tuned = [game.best_masha(name, options.cap * ours.size) for name in SPARSE_MASHA]
        least = min(tuned, key=lambda cost: cost.size)
        saving = f"{'> ' * (least.residual > TOLERANCE)}{least.size / ours.size:.1f}×"
        row(*title, *map(shown, (*tuned, plain, ours)), saving)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--masha", action="store_true")
    parser.add_argument("--nonlinear", action="store_true")
    parser.add_argument("--sides", type=int, nargs="+")
    parser.add_argument("--sites", type=int, nargs="+", default=[4, 16, 64])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cap", type=float, default=20, help="MASHA's budget, in our bytes")
    options = parser.parse_args()
    options.sides = options.sides or ([100] if options.masha else [100, 1000])
    print("Each cell is rounds / kB a site.\n")
    (against_masha if options.masha else against_extragradient)(options)


if __name__ == "__main__":
    main()
