"""What masks cost: against the same solvers without them, federated Newton and Flower's SecAgg+.

    python benchmarks/masks.py solvers [--sites 4 16 100] [--seed N]
    python benchmarks/masks.py newton [--seed N]
    python benchmarks/masks.py flower

A trip that sizes a sum, or repeats one that did not fit, counts as a round here.
"""

import argparse
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets

import games
import minimisation
import tersefed
from rig import PEERS, QUIET_FLOWER, peer_environment, print_table
from rounds import FLOWER
from table_problems import SMALL, Places
from tables import HEART_TASK
from tersefed.federation import Setup
from tersefed_core.job import Job

LOGISTIC, STOP = {"kind": "logistic"}, {"tolerance": minimisation.TOLERANCE}


def trips(result):
    assert result.status == "converged", result.message
    return result.rounds + result.record["repeats"]


def bundled(load, folder):
    load(as_frame=True).frame.to_csv(path := folder / f"{load.__name__}.csv", index=False)
    return path


def problems_without_hessians(options, sites, folder):
    split = {"sites": sites, "skew": minimisation.SKEW}
    yield "w8a", LOGISTIC, options.data / "libsvm/w8a", split
    digits = bundled(datasets.load_digits, folder)
    small = {"skip_small_sites": True} if sites > 16 else {}
    labels = {"target": "target", "columns": {"target": {"levels": [*"0123456789"]}}}
    yield "Digits", LOGISTIC | labels | small, digits, split
    for family in (games.definite, games.rotating):
        game = games.Game(family, sites, 100, options.seed, folder)
        yield f"Game, {family.__name__}", {"kind": "bilinear", "l2": game.l2}, game.files, {}


def solvers(options, folder):
    rows = []
    for sites in options.sites:
        for name, task, data, split in problems_without_hessians(options, sites, folder):
            job = {"seed": options.seed, "task": task, "stop": STOP}
            plain, masked = (
                tersefed.simulate(job | {"privacy": {"secure_aggregation": on}}, data, **split)
                for on in (False, True)
            )
            ratios = trips(masked) / trips(plain), masked.bytes / plain.bytes
            rows.append([name, sites, trips(plain), trips(masked), *(f"{r:.2f}" for r in ratios)])
    columns = ["Problem", "Sites", "Rounds, no masks", "Rounds, masked", "Rounds", "Bytes"]
    print_table(columns, sorted(rows))


def small_tables(options, folder):
    data, skewed = options.data, {"sites": 8, "skew": minimisation.SKEW}
    for name in SMALL:
        path, keys = SMALL[name](Places(data, None, folder))
        yield name, LOGISTIC | keys, path, skewed
    yield "heart", HEART_TASK, sorted((data / "heart_disease").iterdir()), {}
    wines, quality = sorted((data / "wine_quality").iterdir()), {"target": "quality"}
    yield "wine, good or not", LOGISTIC | quality | {"positive_above": 5}, wines, {}
    yield "wine, 7 classes", LOGISTIC | quality, wines, {}
    yield "wine, linear", {"kind": "linear"} | quality, wines, {}
    digits = bundled(datasets.load_digits, folder)
    yield "digits, above 4", LOGISTIC | {"target": "target", "positive_above": 4}, digits, skewed
    yield "digits, linear", {"kind": "linear", "target": "target"}, digits, {"sites": 8}
    # No constant was chosen on those that follow.
    for name, load in (("iris", datasets.load_iris), ("cultivars", datasets.load_wine)):
        yield f"{name} †", LOGISTIC | {"target": "target"}, bundled(load, folder), {"sites": 4}
    diabetes = bundled(datasets.load_diabetes, folder)
    yield "diabetes, linear †", {"kind": "linear", "target": "target"}, diabetes, {"sites": 4}
    features, labels = datasets.load_svmlight_file(data / "libsvm/w8a")
    for width in (60, 149):
        path = folder / f"w8a-{width}.svm"
        datasets.dump_svmlight_file(features[:, :width], labels, str(path), zero_based=False)
        yield f"w8a's first {width} columns †", LOGISTIC, path, skewed


def newton(options, folder):
    rows = []
    for name, task, data, split in small_tables(options, folder):
        parsed = Job.load(job := {"seed": options.seed, "task": task, "stop": STOP})
        with Setup(data, **split).members(parsed) as sites:
            ours = tersefed.simulate(job, {site.name: site.data for site in sites})
            pooled = minimisation.Pooled(parsed.task, sites, ours, cap=100)
            rounds, size, _ = pooled.race(minimisation.newton)
        fit = ours.curve[-1]["bytes_up"] + ours.curve[-1]["bytes_down"]
        shares = ((own - ours.record["bytes_setup"]) / size for own in (fit, ours.bytes))
        cells = ours.record["parameters"], rounds, trips(ours), *(f"{own:.2f}" for own in shares)
        rows.append([name, *cells])
    columns = ["Table", "Parameters", "Newton's rounds", "Ours", "Bytes of the fit", "With reports"]
    print_table(columns, rows)


class Adding(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.blocks = {"x": tersefed.Block(size := site.params["values"])}
        self.change = np.random.default_rng(site.index).standard_normal(size, np.float32)

    def train(self, z, period):
        return {"x": z["x"] + self.change}, 1.0


def flower(options, folder, rounds=20):
    rows, python = [], peer_environment(*FLOWER) / "python"
    for sites, values in ((8, 124), (4, 10**6)):
        command = [python, PEERS / "flower_secagg.py", str(sites), str(values)]
        told = subprocess.check_output(command, env=os.environ | QUIET_FLOWER, text=True)
        theirs, their_trips, error = map(float, told.split())
        case = f"{sites} × {values:,}"
        rows.append(
            [case, "Flower SecAgg+", f"{theirs:,.0f}", "", f"{their_trips:g}", f"{error:.0e}"]
        )
        changes = [
            np.random.default_rng(n).standard_normal(values, np.float32) for n in range(sites)
        ]
        true = np.mean(changes, axis=0, dtype=float)
        for label, up, quorum in (
            ("`shared:8`", "shared:8", sites),
            ("`shared:8`, one site may be late", "shared:8", sites - 1),
            ("`none`", "none", sites),
        ):
            job = {
                "task": {"kind": "custom", "params": {"values": values}},
                "method": {"name": "fedavg", "codec_up": up, "period": 1},
                "sites": {"quorum": quorum},
                "stop": {"rounds": rounds},
                "privacy": {"secure_aggregation": True},
            }
            result = tersefed.simulate(job, task=Adding, sites=sites)
            ours = result.record["bytes_up"] / sites / rounds  # the set-up and repeats too
            # The rounds' errors are independent, so this is one round's.
            error = np.linalg.norm(result.tensors["x"] / rounds - true) * rounds**0.5
            error /= np.linalg.norm(true)
            cells = f"{ours:,.0f}", f"{theirs / ours:.1f}×", 1 + (quorum < sites), f"{error:.0e}"
            rows.append([case, label, *cells])
    print_table(["Sites × values", "System", "Bytes up", "Fewer", "Trips", "Error"], rows)


PARTS = {part.__name__: part for part in (solvers, newton, flower)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--sites", type=int, nargs="+", default=[4, 16, 100])
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", tersefed.DataWarning)
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[arguments.part](arguments, Path(scratch))
