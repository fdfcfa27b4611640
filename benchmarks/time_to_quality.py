"""Seconds to the answer over slow links, for tersefed's defaults and with its set-up counted.

    python benchmarks/time_to_quality.py tables [--megabits 2 20]    against federated Newton
    python benchmarks/time_to_quality.py networks [--megabits 2]     against a tuned Flower

Each worker has a link of its own, with that rate each way and a round trip of 40 ms. Linux.
"""

import argparse
import json
import subprocess
import sys
import sysconfig
import tempfile
import time
import warnings
from math import inf
from pathlib import Path
from statistics import geometric_mean

import tersefed
import workloads
from minimisation import SITES, SKEW, TOLERANCE
from rig import CACHE, PEERS, free_port, isolate, peer_environment, print_table, rig
from rounds import FLOWER
from shaped import ROUND_TRIP, ShapedLinks
from suite import HALVES, LOSS_MARGIN
from table_problems import PROBLEMS, Places
from tersefed.federation import Setup
from tersefed_core.job import Job

TABLES = ["cancer", "adult", "a9a", "w8a", "race", "digits", "vowels", "genes"]
NETWORKS = {c.work: c for c in HALVES["held-out"] if (c.sites, c.rounds) == ("all", 100)}
NETWORK_SITES = 4


def ours(stand, job, workers, megabits):
    """The result, and the seconds from submitting the job to holding it. Workers are idle."""
    with stand.federation() as client:
        links = ShapedLinks(int(client.status()["address"].rpartition(":")[2]), megabits)
        for index, options in enumerate(workers):
            stand.worker(client, index, "--address", f"127.0.0.1:{links.port}", *options)
        stand.until(lambda: all(site["online"] for site in client.status()["sites"]))
        began = time.monotonic()
        result = client.wait(client.submit(job))
        return result, time.monotonic() - began


def peer(stand, script, settings, workers, megabits):
    """Its seconds and rounds. Its clock starts once every worker has connected."""
    port = free_port()
    stand.certificates()
    stand.start("server", *script, "server", port, *settings)
    stand.listening(port)
    links = ShapedLinks(port, megabits)
    for index, argument in enumerate(workers):
        stand.start(f"worker-{index}", *script, "worker", links.port, argument)
    stand.until((found := stand.folder / "found.json").exists)
    return json.loads(found.read_text())


def table(name, options):
    with tempfile.TemporaryDirectory() as scratch:
        path, keys = PROBLEMS[name](Places(options.data, options.images, Path(scratch)))
        job = {"task": {"kind": "logistic"} | keys, "stop": {"tolerance": TOLERANCE}}
        with Setup(path, sites=SITES, skew=SKEW).members(Job.load(job)) as sites:
            for megabits in options.megabits or (2, 20):
                yield [name, megabits, *race_newton(job, [site.data for site in sites], megabits)]


def race_newton(job, files, megabits):
    with rig() as stand:
        result, seconds = ours(stand, job, [["--data", file] for file in files], megabits)
    assert result.status == "converged", result.message
    terms, size = (
        {"schema": result.model.fields["schema"], "selection": {}},
        result.record["parameters"],
    )
    with rig() as stand:
        (stand.folder / "agreed.json").write_text(json.dumps({"job": job, "terms": terms}))
        newton = peer(stand, [sys.executable, PEERS / "newton.py"], [SITES, size], files, megabits)
    return size, newton["rounds"], newton["seconds"], result.rounds, seconds


def remembered(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def rehearse(job, options):
    """The goal, from FedAvg's last model, and the default's first round that reaches it."""

    def simulate(keys):
        return tersefed.simulate(job | keys, options.data, task=workloads.task, sites=NETWORK_SITES)

    fedavg = simulate({"method": {"name": "fedavg"}, "privacy": {"secure_aggregation": False}})
    goal, curve = (
        LOSS_MARGIN * fedavg.metrics["test_loss"],
        simulate({"report": {"every": 1}}).curve,
    )
    return goal, next(point["round"] for point in curve if point.get("test_loss", inf) <= goal)


def network(name, options):
    case = NETWORKS[name]
    params = {"work": name, "optimizer": case.optimizer, "split": case.split}
    params["images"] = str(options.images)
    job = {"task": {"kind": "custom", "params": params}, "stop": {"rounds": case.rounds}}
    goal, reached_in = remembered(CACHE / f"{name}.json", lambda: rehearse(job, options))
    for megabits in options.megabits or (2,):
        told = {"params": params, "data": str(options.data), "sites": NETWORK_SITES, "goal": goal}
        environment = {
            "BENCH_CASE": json.dumps(told | {"megabits": megabits, "round_trip": ROUND_TRIP}),
            "BENCH_LIBRARIES": sysconfig.get_path("purelib"),
            "PYTHONPATH": f"{PEERS}:{PEERS.parent}",
        }
        flower = tuned_flower(environment, CACHE / f"{name}-{megabits}.json", megabits, options)
        if options.tune_only:
            continue
        workers = [
            ["--task", "warm_suite:task", "--data", options.data, "--part", f"{n}/{NETWORK_SITES}"]
            for n in range(1, NETWORK_SITES + 1)
        ]
        with rig(**environment) as stand:
            result, seconds = ours(stand, job, workers, megabits)
        clock = {point["round"]: point["seconds"] for point in result.curve}
        seconds -= clock[case.rounds] - clock[reached_in]
        size = result.record["parameters"]
        yield [name, megabits, size, flower["label"], flower["seconds"], reached_in, seconds]


def tuned_flower(environment, kept, megabits, options):
    script = [peer_environment(*FLOWER) / "python", PEERS / "flower_quality.py"]
    with rig(**environment) as stand:

        def tune():
            return json.loads(subprocess.check_output([*script, "tune"], env=stand.environment))

        settings = remembered(kept, tune)
        if options.tune_only:
            return None
        found = peer(stand, script, [json.dumps(settings)], range(NETWORK_SITES), megabits)
    method = "FedAdam" if "eta" in settings else "FedAvg"
    return found | {"label": f"{method}, {found['rounds']} × {settings['steps']} steps"}


PARTS = {"tables": (table, TABLES, "Newton"), "networks": (network, NETWORKS, "Flower")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--megabits", type=int, nargs="+")
    parser.add_argument("--tune-only", action="store_true", help=f"tuning is kept in {CACHE}")
    parser.add_argument("--data", type=Path, default=PEERS.parents[2] / "shared" / "data")
    parser.add_argument("--images", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", tersefed.DataWarning)
    measure, names, rival = PARTS[options.part]
    if rival == "Flower":
        peer_environment(*FLOWER)
    isolate()
    rows, ratios = [], {}
    for name in options.only or names:
        for *cells, theirs, rounds, seconds in measure(name, options):
            ratios.setdefault(cells[1], []).append(ratio := theirs / seconds)
            rows.append([*cells, f"{theirs:.1f}", rounds, f"{seconds:.1f}", f"{ratio:.1f}"])
            print(*rows[-1], file=sys.stderr, flush=True)
    heads = [f"{rival}'s rounds", "Seconds", "Our rounds", "Seconds", "Times sooner"]
    print_table(["Problem", "Mbit/s", "Parameters", *heads], rows)
    for megabits, own in ratios.items():
        print(f"Geometric mean at {megabits} Mbit/s: {geometric_mean(own):.1f} times sooner")


if __name__ == "__main__":
    main()
