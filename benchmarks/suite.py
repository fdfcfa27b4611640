"""The default for networks against FedAvg and FedAdam, on the ten kinds of work in workloads.py.

OMP_NUM_THREADS=1 python benchmarks/suite.py [tuning held-out] [--only WORK] [--cache DIR]

The default's constants are chosen on the half named "tuning" alone. Each half has every kind of
work, optimiser, split, participation and budget. It exits with 1 if a target is missed.
"""

import argparse
import hashlib
import json
import sys
from math import inf
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import tersefed
import workloads


class Case(NamedTuple):
    work: str
    optimizer: str
    split: str
    sites: str
    """"all" of 4, or a "tenth" of 20."""
    rounds: int


def cases(text):
    return [Case(*words[:4], int(words[4])) for words in map(str.split, text.strip().splitlines())]


HALVES = {
    "tuning": cases("""
        mlp           sgd       skewed  all    100
        cnn           adamw     even    all    100
        transformer   adamw     skewed  all    100
        recurrent     momentum  even    all    100
        recommender   adamw     skewed  all    100
        bag-of-words  sgd       even    all    100
        autoencoder   momentum  skewed  all    100
        regression    sgd       even    all    100
        lora          adamw     skewed  all    100
        tiny          momentum  skewed  all    100
        mlp           adamw     skewed  tenth  100
        recommender   sgd       even    tenth  100
        recommender   adamw     skewed  tenth  100
        regression    momentum  skewed  tenth  100
        transformer   adamw     even    tenth   20
        cnn           momentum  skewed  all     20
        bag-of-words  adamw     skewed  all     20
        autoencoder   adamw     even    all      5
        lora          sgd       skewed  tenth    5
    """),
    "held-out": cases("""
        mlp           adamw     even    all    100
        cnn           sgd       skewed  all    100
        transformer   momentum  even    all    100
        recurrent     adamw     skewed  all    100
        recommender   sgd       even    all    100
        bag-of-words  adamw     even    all    100
        autoencoder   adamw     even    all    100
        regression    adamw     skewed  all    100
        lora          momentum  even    all    100
        tiny          sgd       even    all    100
        mlp           sgd       even    tenth  100
        recommender   momentum  even    tenth  100
        regression    adamw     even    tenth  100
        bag-of-words  sgd       skewed  tenth  100
        autoencoder   sgd       skewed  tenth  100
        tiny          adamw     skewed  tenth  100
        recurrent     sgd       even    tenth   20
        mlp           momentum  skewed  all     20
        lora          adamw     even    all     20
        regression    momentum  skewed  all      5
        cnn           adamw     even    tenth    5
    """),
}
FEDADAM_STEPS = 0.01, 0.03, 0.1
"""FedAdam gets the best of these outer steps for each case, by its first seed's held-out loss."""
LOSS_MARGIN, ACCURACY_MARGIN = 1.05, 0.01
MASKED, UNMASKED = "`auto`", "Unmasked"
FEWER_BYTES = {MASKED: 12, UNMASKED: 25}
FEWER_WHEN_SAMPLED = 12
"""With no masks."""


def run(case, method, seed, options, masks=False):
    params = {"work": case.work, "optimizer": case.optimizer, "split": case.split}
    job = {
        "seed": seed,
        "task": {"kind": "custom", "params": params | {"images": str(options.images)}},
        "method": method,
        "sites": {"fraction": 1.0 if case.sites == "all" else 0.1},
        "stop": {"rounds": case.rounds},
        "privacy": {"secure_aggregation": masks},
    }
    name = hashlib.sha256(json.dumps(job).encode()).hexdigest()[:16]
    kept = options.cache and options.cache / f"{method['name']}-{name}"
    if kept and kept.exists():
        return json.loads(kept.read_text())
    sites = 4 if case.sites == "all" else 20
    result = tersefed.simulate(job, options.data, task=workloads.task, sites=sites)
    finished = result.status == "finished"
    found = {
        "loss": result.metrics["test_loss"] if finished else inf,
        "accuracy": result.metrics.get("test_accuracy", 0) if finished else 0,
        "bytes": result.bytes,
    }
    if kept:
        options.cache.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return found


def mean_of_seeds(case, method, options, masks=False):
    """A run that did not finish makes the loss infinite."""
    runs = [run(case, method, seed, options, masks) for seed in range(options.seeds)]
    return {key: fmean(each[key] for each in runs) for key in runs[0]}


def tuned_fedadam(case, options):
    methods = [{"name": "fedadam", "outer_step": step} for step in FEDADAM_STEPS]
    return min(methods, key=lambda method: run(case, method, 0, options)["loss"])


def holds(auto, fedavg):
    as_accurate = 0 < fedavg["accuracy"] <= auto["accuracy"] + ACCURACY_MARGIN
    return auto["loss"] <= LOSS_MARGIN * fedavg["loss"] or as_accurate


def shown(found):
    accuracy = f" ({100 * found['accuracy']:.1f}%)" if found["accuracy"] else ""
    return f"{found['loss']:#.3g}{accuracy}" if found["loss"] < inf else "diverged"


def measure(case, options):
    """The baselines, which have no masks, and then the default with masks and without."""
    found = {"FedAvg": mean_of_seeds(case, {"name": "fedavg"}, options)}
    if options.fedadam:
        found["FedAdam"] = mean_of_seeds(case, tuned_fedadam(case, options), options)
    for label in FEWER_BYTES:
        auto = mean_of_seeds(case, {"name": "auto"}, options, masks=label == MASKED)
        found[label] = auto | {"fewer": found["FedAvg"]["bytes"] / auto["bytes"]}
    return found


def report(half, options):
    """Prints one half's table, and says whether it meets every target."""
    print(f"\n{half}, {options.seeds} seeds\n")
    numbers = ["Rounds", "FedAvg", *["FedAdam"] * options.fedadam, *FEWER_BYTES]
    numbers += ["Times fewer bytes", UNMASKED]
    print("| Work | Optimiser | Split | Sites |", " | ".join(numbers), "|")
    print("|---" * 4 + "|--:" * len(numbers) + "|")
    rows = {}
    for case in HALVES[half]:
        if options.only in (None, case.work, case.sites):
            found = rows[case] = measure(case, options)
            fewer = [f"{found[label]['fewer']:.1f}" for label in FEWER_BYTES]
            cells = [*case, *map(shown, found.values()), *fewer]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    met = [summarise(label, rows) for label in FEWER_BYTES]
    return all(met)


def summarise(label, rows):
    missed = [case for case, row in rows.items() if not holds(row[label], row["FedAvg"])]
    print(f"\n{label}: FedAvg's quality on {len(rows) - len(missed)} of {len(rows)}")
    print(f"Missed: {missed}")
    for name, baselines in ("FedAvg's", ["FedAvg"]), ("the better one's", ["FedAvg", "FedAdam"]):
        if all(row.keys() >= {*baselines} for row in rows.values()):
            ratios = [
                r[label]["loss"] / min(r[b]["loss"] for b in baselines) for r in rows.values()
            ]
            print(f"Loss over {name}: {geometric_mean(ratios):.3f}, at worst {max(ratios):.3f}")
    fewer = {case: row[label]["fewer"] for case, row in rows.items()}
    met = not missed
    if long := [fewer[case] for case in rows if case.sites == "all" and case.rounds >= 60]:
        print(f"Times fewer bytes, with all sites and 100 rounds: {geometric_mean(long):.1f}")
        met &= geometric_mean(long) >= FEWER_BYTES[label]
    if sampled := [fewer[case] for case in rows if case.sites == "tenth"]:
        print(f"With a tenth of the sites: {geometric_mean(sampled):.1f}")
        met &= label == MASKED or geometric_mean(sampled) >= FEWER_WHEN_SAMPLED
    print(f"Over all cases: {geometric_mean(fewer.values()):.1f}")
    return met


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    shared = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("halves", nargs="*", default=list(HALVES), help=", ".join(HALVES))
    parser.add_argument("--only", choices=[*workloads.WORKS, "all", "tenth"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fedadam", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--data", type=Path, default=shared, help="holds shakespeare/ and sst2/")
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--cache", type=Path, help="keeps finished runs; empty it to run again")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    options = parse()
    met = [report(half, options) for half in options.halves]
    sys.exit(not all(met))
