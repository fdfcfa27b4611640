"""Flower's SecAgg+ workflow and client mod, joined in one process, to count their bytes.

Usage: flower_secagg.py SITES VALUES. It prints a site's bytes up in a round, the trips and the
relative error. Only the messages' content counts, and none of their headers.
"""

import logging
import sys
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
from flwr.app import Context, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters
from flwr.common.serde import recorddict_to_proto
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.supercore.task_identity import TaskIdentity

SITES, VALUES = map(int, sys.argv[1:])
CHANGES = [np.random.default_rng(n).standard_normal(VALUES, np.float32) for n in range(SITES)]
FIRST_NODE = 10


class Adding(NumPyClient):
    def __init__(self, index):
        self.change = CHANGES[index]

    def fit(self, parameters, config):
        return [parameters[0] + self.change], 1, {}


class InProcess:
    """The part of a Grid that the workflow uses."""

    run = SimpleNamespace(run_id=1)

    def __init__(self):
        nodes = range(FIRST_NODE, FIRST_NODE + SITES)
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in nodes}
        self.app = ClientApp(self.client, mods=[secaggplus_mod])
        self.bytes_up = self.trips = 0

    @staticmethod
    def client(context):
        return Adding(context.node_id - FIRST_NODE).to_client()

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, timeout=None):
        copies = map(deepcopy, messages)  # they share their content, and the mod changes it
        replies = [self.app(own, self.contexts[own.metadata.dst_node_id]) for own in copies]
        self.bytes_up += sum(recorddict_to_proto(reply.content).ByteSize() for reply in replies)
        self.trips += bool(replies)
        return replies


logging.getLogger("flwr").setLevel(logging.ERROR)
TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 1, 1, 1
strategy = FedAvg(
    fraction_evaluate=0.0,
    min_fit_clients=SITES,
    min_available_clients=SITES,
    initial_parameters=ndarrays_to_parameters([np.zeros(VALUES, np.float32)]),
)
grid = InProcess()
context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(num_rounds=1), strategy)
DefaultWorkflow(SecAggPlusWorkflow(1.0, SITES - 1, max_weight=1))(grid, context)
[mean] = context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
true = np.mean(CHANGES, axis=0, dtype=float)
print(grid.bytes_up / SITES, grid.trips, np.linalg.norm(mean - true) / np.linalg.norm(true))
