"""Accuracy and bytes of the two PyTorch examples, under several methods and codecs.

python benchmarks/networks.py [mlp cnn mlp-sampled cnn-sampled text] [--processes N] [--cache DIR]

The examples train on a GPU if there is one; CUDA_VISIBLE_DEVICES="" hides it.
"""

import argparse
import hashlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import tersefed
from tersefed_core.job import Job

CHECKOUT = Path(__file__).resolve().parents[1]
EXAMPLES = CHECKOUT / "examples"


def both(codec):
    return {"codec_up": codec, "codec_down": codec}


FEDAVG = {"`fedavg`, float32": {"method.name": "fedavg"}}
FEDAVG_RATE = 0.2
"""Its best of 0.1, 0.2 and 0.4 on the MLP at 8 sites. All else keeps the example's 0.1."""
METHODS = {**FEDAVG, "`auto`": {}, "`auto`, unmasked": {"privacy.secure_aggregation": False}}
FEDADAM = {"`fedadam`, `outer_step = 0.03`": {"method.name": "fedadam", "method.outer_step": 0.03}}
TEXT = {
    "Plain, uncompressed": ({"adversarial": False}, both("none")),
    "Adversarial, uncompressed": ({}, both("none")),
    "Adversarial, `int8`": ({}, both("int8")),
    "Adversarial, `lowrank:4`": ({}, both("lowrank:4")),
}


def outcome(example, changes, data, sites, cache):
    """The run's metrics and bytes. `changes` replaces keys of the example's job."""
    sets = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
    job, code = Job.load(EXAMPLES / example / "job.toml", sets), EXAMPLES / example / "task.py"
    key = hashlib.sha256(json.dumps([job.as_dict(), sites]).encode()).hexdigest()[:16]
    if cache and (cache / key).exists():
        return json.loads((cache / key).read_text())
    result = tersefed.simulate(job, data, task=f"{code}:task", sites=sites)
    found = result.metrics | {"bytes": result.bytes, "status": result.status}
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        (cache / key).write_text(json.dumps(found))
    return found


def under(section, values):
    return {f"{section}.{key}": value for key, value in values.items()}


def start_images(case, options, pool):
    """The table's title, and each row's runs."""
    model, _, sampled = case.partition("-")
    sites, fraction = (100, 0.1) if sampled else (8, 1.0)
    methods = METHODS | FEDADAM if options.fedadam and not sampled else METHODS
    rows = {}
    for label, method in methods.items():
        changes = {"task.params.model": model, "sites.fraction": fraction} | method
        if label in FEDAVG and not sampled:
            changes["task.params.lr"] = FEDAVG_RATE
        each = [changes | {"seed": seed} for seed in range(options.seeds)]
        rows[label] = [
            pool.submit(outcome, "fashion_mnist", own, options.images, sites, options.cache)
            for own in each
        ]
    return f"{model.upper()}, {sites * fraction:g} of {sites} sites, {options.seeds} seeds", rows


def print_images(title, rows):
    print(f"\n{title}\n")
    print("| Method | Test accuracy, % | Range | MB | Times fewer |\n|---|--:|--:|--:|--:|")
    baseline = None
    for label, futures in rows.items():
        runs = [future.result() for future in futures]
        if failed := [run["status"] for run in runs if run["status"] != "finished"]:
            print(f"| {label} | {len(failed)} {failed[0]} | | | |", flush=True)
            continue
        scores = [100 * run["test_accuracy"] for run in runs]
        size = fmean(run["bytes"] for run in runs)
        baseline = baseline or size
        print(
            f"| {label} | {fmean(scores):.2f} | {min(scores):.1f} to {max(scores):.1f} "
            f"| {size / 1e6:,.1f} | {baseline / size:.1f} |",
            flush=True,
        )


def start_text(options, pool):
    rows, data = {}, options.data / "sst2"
    for label, (params, method) in TEXT.items():
        changes = under("task.params", params) | under("method", {"name": "diloco"} | method)
        rows[label] = pool.submit(outcome, "adversarial_text", changes, data, 2, options.cache)
    return rows


def print_text(rows):
    print("\nMiniLM on SST-2, 2 sites, one seed\n")
    print("| Training | Clean, % | Attacked, % | MB | Times fewer |\n|---|--:|--:|--:|--:|")
    baseline = None
    for label, future in rows.items():
        run = future.result()
        baseline = baseline or run["bytes"]
        print(
            f"| {label} | {100 * run['clean_accuracy']:.1f} | {100 * run['attacked_accuracy']:.1f} "
            f"| {run['bytes'] / 1e6:,.0f} | {baseline / run['bytes']:.1f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["mlp", "cnn", "mlp-sampled", "cnn-sampled", "text"]
    parser.add_argument("cases", nargs="*", default=every, help=", ".join(every))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fedadam", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--data", type=Path, default=CHECKOUT.parent / "shared" / "data")
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--cache", type=Path, help="keeps finished runs; empty it to run again")
    parser.add_argument("--processes", type=int, default=1, help="set OMP_NUM_THREADS=1 with it")
    options = parser.parse_args()
    pool = ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn"))
    try:
        images = [start_images(case, options, pool) for case in options.cases if case != "text"]
        text = start_text(options, pool) if "text" in options.cases else None
        for title, rows in images:
            print_images(title, rows)
        if text:
            print_text(text)
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
