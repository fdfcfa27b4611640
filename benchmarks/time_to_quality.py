"""Seconds to a given quality over slow links, for tersefed's defaults and for a tuned Flower.

Eight workers, each with its own link of 20 Mbit/s each way and a round trip of 40 ms. Linux.
"""

import argparse
import gzip
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression

import tersefed
from peers.problems import PROBLEMS
from rig import CACHE, PEERS, free_port, isolate, peer_environment, print_table, rig
from rounds import FLOWER
from shaped import BYTES_PER_SECOND, ROUND_TRIP, ShapedLinks
from tersefed.federation import Setup
from tersefed_core.job import Job

SITES, SKEW = 8, 0.5
LOGISTIC = {"task": {"kind": "logistic"}}
UNMASKED = {"privacy": {"secure_aggregation": False}}
"""As Flower is here."""
LINK = {"BENCH_BYTES_PER_SECOND": BYTES_PER_SECOND, "BENCH_ROUND_TRIP": ROUND_TRIP, "BENCH_SIZE": 0}


def both(codec):
    return {"codec_up": codec, "codec_down": codec}


def grid(*codecs):
    return [
        (both(codec) | {"period": period, "momentum": 0.6, "outer_step": 1.0}, 0.2)
        for codec in codecs
        for period in (50, 100, 30)
    ]


DEFAULTS = {"tersefed": [({}, 0.1)], "tersefed, uncompressed": [(both("none"), 0.1)]}
TUNED = {
    "tersefed, tuned": grid("rotate:4", "lowrank:8"),
    "tersefed, tuned, uncompressed": grid("none"),
}
"""For the network, which Flower too runs with its best period and rate."""


def prepare_a9a(folder, options, skew):
    """Each site's rows as a LIBSVM file for the built-in task, and as arrays for Flower."""
    parts = []
    with Setup(options.data / "libsvm/a9a", sites=SITES, skew=skew).members(
        Job.load(LOGISTIC)
    ) as s:
        for site in s:
            (folder / f"{site.name}.svm").write_bytes(site.data.read_bytes())
            features, labels = load_svmlight_file(site.data, n_features=123, zero_based=False)
            parts.append((features.toarray().astype(np.float32), (labels > 0).astype(np.float32)))
    features, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    best = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(
        features.astype(float), labels
    )
    scores, l2 = best.decision_function(features), 1 / len(labels)
    least = np.mean(np.logaddexp(0, scores) - labels * scores) + l2 / 2 * (best.coef_**2).sum()
    save(folder, parts, (features, labels), l2, 1.001 * least)


def prepare_images(folder, options, skew):
    def read(part):
        images, labels = (
            np.frombuffer(gzip.decompress((options.images / name).read_bytes()), np.uint8, -1, skip)
            for name, skip in (
                (f"{part}-images-idx3-ubyte.gz", 16),
                (f"{part}-labels-idx1-ubyte.gz", 8),
            )
        )
        return (images.reshape(-1, 784).astype(np.float32) / 255 - 0.286) / 0.353, labels

    (features, labels), rng = read("train"), np.random.default_rng(0)
    owners = np.zeros(len(labels), int)
    for label in range(10):
        rows = labels == label
        owners[rows] = rng.choice(SITES, rows.sum(), p=rng.dirichlet([skew] * SITES))
    parts = [(features[owners == site], labels[owners == site]) for site in range(SITES)]
    save(folder, parts, read("t10k"), 0, 0.83)


def save(folder, parts, judged, l2, goal):
    named = {f"site-{number}": part for number, part in enumerate(parts, 1)} | {"judge": judged}
    for name, (features, labels) in named.items():
        np.savez(folder / name, features=features, labels=labels, l2=l2, goal=goal)


def remembered(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def flower(kind, folder, strategy, options):
    script = [peer_environment(*FLOWER) / "python", PEERS / "flower_quality.py", kind, folder]
    with rig(**LINK) as stand:

        def tune():
            command = [*script, "tune", strategy]
            return json.loads(subprocess.check_output(command, env=stand.environment))

        settings = remembered(folder / f"{strategy}.json", tune)
        if settings is None or options.tune_only:
            return settings, None
        port = free_port()
        stand.certificates()
        stand.start("server", *script, "server", port, json.dumps(settings))
        stand.listening(port)
        links = ShapedLinks(port)
        for index in range(SITES):
            stand.start(f"worker-{index}", *script, "worker", links.port, index)
        stand.until(lambda: stand.processes["server"].poll() is not None)
        found = json.loads((stand.folder / "found.json").read_text())
    return settings, (
        found["seconds"],
        found["rounds"],
        "",
        links.bytes * found["rounds"] / found["of"],
    )


def network_job(folder, files, choices):
    """Of the `choices` of method and rate, the one that a rehearsal finds soonest at the goal."""
    judge, best, soonest = PROBLEMS["mlp"](folder / "judge.npz"), None, math.inf
    sites = {f"worker-{index:04}": file for index, file in enumerate(files)}
    for method, rate in choices:
        for rounds in (2, 3, 4, 5, 6, 8, 10, 12, 15, 20):
            task = {"kind": "custom", "params": {"rate": rate}}
            job = {"task": task, "method": method, "stop": {"rounds": rounds}} | UNMASKED
            result = tersefed.simulate(job, sites, task=f"{PEERS / 'ours.py'}:Network")
            wire = (result.bytes - result.record["bytes_setup"]) / SITES / BYTES_PER_SECOND
            seconds = rounds * ROUND_TRIP + wire + result.record["seconds"] / os.cpu_count()
            if seconds > soonest:
                break
            if reaches(judge, result):
                best, soonest = job, seconds
    return best


def reaches(judge, result):
    return judge.reached([result.tensors[name] for name in sorted(result.tensors)])


def ours(kind, folder, name, choices, options):
    judge = PROBLEMS[kind](folder / "judge.npz")
    files = sorted(folder.glob("site-*.npz" if kind == "mlp" else "site-*.svm"))
    job, task = LOGISTIC | {"method": choices[0][0]} | UNMASKED, ["--allow-unmasked"]
    if kind == "mlp":
        job = remembered(folder / f"{name}.json", lambda: network_job(folder, files, choices))
        task += ["--task", "ours:Network"]
        print(name, job, file=sys.stderr)
    if options.tune_only:
        return None
    with rig(**LINK) as stand, stand.federation() as client:
        links = ShapedLinks(int(client.status()["address"].rpartition(":")[2]))
        for index, file in enumerate(files):
            stand.worker(
                client, index, "--data", file, "--address", f"127.0.0.1:{links.port}", *task
            )
        stand.until(lambda: all(site["online"] for site in client.status()["sites"]))
        before = links.bytes
        result = client.wait(client.submit(job))
        crossed = links.bytes - before
    if kind == "mlp":
        assert reaches(judge, result)
        point = result.curve[-1]
    else:
        point = next(p for p in result.curve if p["loss"] is not None and p["loss"] <= judge.goal)
    reported = point["bytes_up"] + point["bytes_down"]
    return point["seconds"], point["round"], reported, reported * crossed / result.bytes


CASES = {
    "a9a-skewed": ("logistic", prepare_a9a, SKEW),
    "a9a-even": ("logistic", prepare_a9a, None),
    "mlp": ("mlp", prepare_images, SKEW),
}


def row(label, found, longest=None):
    if found is None:
        return [label, f"over {longest}", "", "", ""]
    seconds, rounds, reported, crossed = found
    return [
        label,
        f"{seconds:.2f}",
        rounds,
        reported and f"{reported / 1e3:,.0f}",
        f"{crossed / 1e3:,.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--tune-only", action="store_true", help=f"tuning is kept in {CACHE}")
    parser.add_argument("--data", type=Path, default=PEERS.parents[2] / "shared" / "data")
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    options = parser.parse_args()
    peer_environment(*FLOWER)
    isolate()
    for case in options.cases:
        (kind, prepare, skew), folder = CASES[case], CACHE / case
        if not (folder / "judge.npz").exists():
            folder.mkdir(exist_ok=True)
            prepare(folder, options, skew)
        variants = DEFAULTS | (TUNED if kind == "mlp" else {})
        rows = [row(name, ours(kind, folder, name, variants[name], options)) for name in variants]
        for strategy in ("FedAvg", "FedAdam"):
            settings, found = flower(kind, folder, strategy, options)
            tuned = [
                f"{k} {settings[k]:g}" for k in ("steps", "rate", "eta") if k in (settings or {})
            ]
            label = ", ".join([f"Flower {strategy}", *tuned])
            rows.append(row(label, found, PROBLEMS[kind].longest_seconds))
        if not options.tune_only:
            print_table([case, "Seconds", "Rounds", "kB reported", "kB on the links"], rows)


if __name__ == "__main__":
    main()
