"""The workload on Flower's start_server and start_client, with TLS.

Usage: flower_direct.py server PORT WORKERS ROUNDS | flower_direct.py worker PORT INDEX
"""

import logging
import os
import sys
from pathlib import Path

import flwr
import numpy as np
from workload import Step

TLS = Path(os.environ["BENCH_TLS"])
logging.getLogger("flwr").setLevel(logging.ERROR)  # its log takes up to half of a small round


def serve(port, rounds, strategy, threads=None):
    """By default Flower asks only so many workers at once as there are cores, plus four."""
    server = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    server.set_max_workers(threads)
    flwr.server.start_server(
        server_address=f"127.0.0.1:{port}",
        config=flwr.server.ServerConfig(num_rounds=rounds),
        server=server,
        certificates=tuple((TLS / f).read_bytes() for f in ("ca.pem", "server.pem", "server.key")),
    )


def everyone(workers, first_model):
    """A strategy's settings: every worker trains in every round, and none evaluates."""
    return {
        "min_fit_clients": workers,
        "min_available_clients": workers,
        "fraction_evaluate": 0.0,
        "initial_parameters": flwr.common.ndarrays_to_parameters(first_model),
    }


def work(port, client):
    flwr.client.start_client(
        server_address=f"127.0.0.1:{port}",
        client=client.to_client(),
        root_certificates=(TLS / "ca.pem").read_bytes(),
    )


class Adding(flwr.client.NumPyClient):
    def __init__(self, index):
        self.step = Step(index)

    def fit(self, parameters, config):
        return [self.step(parameters[0])], 1, {}


if __name__ == "__main__":
    role, port, *numbers = sys.argv[1:]
    if role == "server":
        workers, rounds = map(int, numbers)
        zeros = [np.zeros(int(os.environ["BENCH_SIZE"]), np.float32)]
        serve(port, rounds, flwr.server.strategy.FedAvg(**everyone(workers, zeros)))
    else:
        work(port, Adding(int(numbers[0])))
