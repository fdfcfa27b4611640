"""Flower's FedAvg and FedAdam on a case of the suite: tuned in one process, then timed on a link.

Usage: flower_quality.py (tune | server PORT SETTINGS | worker PORT INDEX)
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path
from site import addsitedir

import flwr
import numpy as np
from flower_direct import everyone, serve, work
from flwr.common import FitRes, ndarrays_to_parameters, parameters_to_ndarrays

addsitedir(os.environ["BENCH_LIBRARIES"])  # after Flower's own, for PyTorch and the workloads

import torch
from warm_suite import CASE, site

import workloads

FIRST, LONGER, SHORTER = 500, (1000, 2000, 5000), (200, 100, 50, 20)
"""Local steps in a round."""
OUTER_STEPS = 0.01, 0.03, 0.1
MOST_SECONDS = 100


class Client(flwr.client.NumPyClient):
    """Frozen weights stay at home, and the optimiser keeps its state between rounds."""

    def __init__(self, index):
        torch.manual_seed(0)
        self.model, self.loss, loader, self.optimizer, self.test = workloads.pieces(site(index))
        torch.manual_seed(index + 1)
        self.rows = len(loader.dataset)
        self.batches = itertools.chain.from_iterable(itertools.repeat(loader))
        trained = [each for each in self.model.parameters() if each.requires_grad]
        buffers = [each for each in self.model.buffers() if each.is_floating_point()]
        self.shared = [each.detach().numpy() for each in trained + buffers]

    def load(self, parameters):
        for own, given in zip(self.shared, parameters, strict=True):
            own[...] = given

    def fit(self, parameters, config):
        self.load(parameters)
        for *inputs, target in itertools.islice(self.batches, config["steps"]):
            self.optimizer.zero_grad()
            self.loss(self.model(*inputs), target).backward()
            self.optimizer.step()
        return self.shared, self.rows, {}

    @torch.no_grad()
    def reaches_goal(self, parameters):
        self.load(parameters)
        *inputs, target = self.test
        return self.loss(self.model.eval()(*inputs), target) <= CASE["goal"]


class FedAdam(flwr.server.strategy.FedAdam):
    """Flower's own sends float64 down."""

    def aggregate_fit(self, *arguments):
        model = parameters_to_ndarrays(super().aggregate_fit(*arguments)[0])
        return ndarrays_to_parameters([tensor.astype(np.float32) for tensor in model]), {}


def strategy(settings, first, **hooks):
    common = everyone(CASE["sites"], first) | hooks
    common["on_fit_config_fn"] = lambda number: {"steps": settings["steps"]}
    if "eta" in settings:
        return FedAdam(eta=settings["eta"], **common)
    return flwr.server.strategy.FedAvg(**common)


def rehearse(settings, most_seconds):
    """The rounds to the goal, and the seconds that they would take over the link."""
    judge, *clients = (Client(index) for index in (0, *range(CASE["sites"])))
    model, seconds = [tensor.copy() for tensor in judge.shared], 0.0
    chosen = strategy(settings, model)
    wire = CASE["round_trip"] + 16e-6 * sum(tensor.nbytes for tensor in model) / CASE["megabits"]
    for number in itertools.count(1):
        began = time.process_time()
        fits = [client.fit(model, settings) for client in clients]
        seconds += wire + (time.process_time() - began) / min(os.cpu_count(), len(clients))
        results = [(None, FitRes(None, ndarrays_to_parameters(m), n, {})) for m, n, _ in fits]
        model = parameters_to_ndarrays(chosen.aggregate_fit(number, results, [])[0])
        if seconds > most_seconds or not np.isfinite(model[0]).all():
            break
        if judge.reaches_goal(model):
            return settings | {"rounds": number, "seconds": seconds}
    return None


def tune():
    """Walks FedAvg's period each way for as long as that helps, and then tries FedAdam there."""
    best = rehearse({"steps": FIRST}, MOST_SECONDS) or {"seconds": MOST_SECONDS}
    for periods in (SHORTER, LONGER):
        for steps in periods:
            if found := rehearse({"steps": steps}, best["seconds"]):
                best = found
            elif "steps" in best:
                break
    for eta in OUTER_STEPS:
        best = rehearse({"steps": best["steps"], "eta": eta}, best["seconds"]) or best
    print(json.dumps(best))


def time_to_goal(port, settings):
    """Runs the rehearsal's number of rounds, whether or not these batches are as lucky."""
    starts, ends = [], []
    chosen = strategy(settings, Client(0).shared, evaluate_fn=lambda *_: ends.append(time.time()))
    configure = chosen.configure_fit

    def timed_configure(**arguments):
        instructions = configure(**arguments)  # returns once every worker has connected
        starts.append(time.time())
        return instructions

    chosen.configure_fit = timed_configure
    serve(port, settings["rounds"], chosen, threads=CASE["sites"])
    found = {"seconds": ends[-1] - starts[0], "rounds": len(starts)}
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    role, *rest = sys.argv[1:]
    if role == "worker":
        work(rest[0], Client(int(rest[1])))
    elif role == "tune":
        tune()
    else:
        time_to_goal(rest[0], json.loads(rest[1]))
