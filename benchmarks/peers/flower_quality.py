"""Flower's FedAvg and FedAdam on a real problem: tuned in one process, then timed over the link.

Usage: flower_quality.py PROBLEM FOLDER (tune STRATEGY | server PORT SETTINGS | worker PORT INDEX)
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import flwr
import numpy as np
from flower_direct import everyone, serve, work
from flwr.common import FitRes, ndarrays_to_parameters, parameters_to_ndarrays
from problems import PROBLEMS

KIND, FOLDER = sys.argv[1], Path(sys.argv[2])
SITES = sorted(FOLDER.glob("site-*.npz"))
GRIDS = {
    ("logistic", "FedAvg"): {"steps": [100, 30, 10, 1], "rate": [1.0, 2.0, 0.5]},
    ("logistic", "FedAdam"): {"steps": [10, 1, 30], "rate": [0.5, 0.1], "eta": [1.0, 0.3, 3.0]},
    ("mlp", "FedAvg"): {"steps": [300, 100, 1000], "rate": [0.2, 0.1, 0.4]},
    ("mlp", "FedAdam"): {"steps": [100, 300, 30], "rate": [0.1], "eta": [0.03, 0.01, 0.1]},
}


class Client(flwr.client.NumPyClient):
    def __init__(self, index):
        self.index, self.problem = index, PROBLEMS[KIND](SITES[index])

    def fit(self, parameters, config):
        model = [tensor.astype(np.float32) for tensor in parameters]
        self.problem.train(model, config["steps"], config["rate"], [config["round"], self.index])
        return model, len(self.problem.labels), {}


def strategy(settings, judge, **hooks):
    config = {"steps": settings["steps"], "rate": settings["rate"]}
    common = everyone(len(SITES), judge.first()) | hooks
    common["on_fit_config_fn"] = lambda number: config | {"round": number}
    if "eta" in settings:
        return flwr.server.strategy.FedAdam(eta=settings["eta"], **common)
    return flwr.server.strategy.FedAvg(**common)


def rehearse(settings, clients, judge, most_seconds):
    """The rounds to the goal, and the seconds that they would take over the link."""
    chosen, model, seconds = strategy(settings, judge), judge.first(), 0.0
    wire = float(os.environ["BENCH_ROUND_TRIP"])
    wire += 2 * sum(tensor.nbytes for tensor in model) / float(os.environ["BENCH_BYTES_PER_SECOND"])
    number = 0
    while True:
        number += 1
        began = time.process_time()
        fits = [client.fit(model, chosen.on_fit_config_fn(number)) for client in clients]
        seconds += wire + (time.process_time() - began) / min(os.cpu_count(), len(clients))
        results = [(None, FitRes(None, ndarrays_to_parameters(m), n, {})) for m, n, _ in fits]
        model = parameters_to_ndarrays(chosen.aggregate_fit(number, results, [])[0])
        if seconds > most_seconds or not np.isfinite(model[0]).all():
            return None
        if judge.reached(model):
            return settings | {"rounds": number, "seconds": seconds}


def tune(name, judge):
    clients, grid, best = [Client(index) for index in range(len(SITES))], GRIDS[KIND, name], None
    for values in itertools.product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        limit = best["seconds"] if best else judge.longest_seconds
        best = rehearse(settings, clients, judge, limit) or best
    print(json.dumps(best))


def time_to_goal(port, settings, judge):
    """Keeps each round's model, and judges them afterwards, so that judging takes no time."""
    starts, models = [], []

    def keep(number, model, config):
        models.append((time.time(), model))

    chosen = strategy(settings, judge, evaluate_fn=keep)
    configure = chosen.configure_fit

    def timed_configure(**arguments):
        instructions = configure(**arguments)  # returns once every worker has connected
        starts.append(time.time())
        return instructions

    chosen.configure_fit = timed_configure
    serve(port, settings["rounds"] + 3, chosen, threads=len(SITES))
    number = next(number for number, (_, model) in enumerate(models) if judge.reached(model))
    found = {"rounds": number, "seconds": models[number][0] - starts[0], "of": len(starts)}
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    role, *rest = sys.argv[3:]
    if role == "worker":
        work(rest[0], Client(int(rest[1])))
    elif role == "tune":
        tune(rest[0], PROBLEMS[KIND](FOLDER / "judge.npz"))
    else:
        time_to_goal(rest[0], json.loads(rest[1]), PROBLEMS[KIND](FOLDER / "judge.npz"))
