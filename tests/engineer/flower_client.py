"""A client as Flower's users write one. As a script, it compares our FedAvg with theirs."""

import json

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.server.strategy.aggregate import aggregate
from torch import nn

import tersefed
from torch_tasks import accuracy, blobs


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))


class Client(NumPyClient):
    def __init__(self, index):
        self.net, (self.x, self.y) = network(), blobs(index, 32 * (index + 1)).tensors

    def get_parameters(self, config):
        return [tensor.numpy().copy() for tensor in self.net.state_dict().values()]

    def _take(self, parameters):
        self.net.load_state_dict(
            dict(zip(self.net.state_dict(), map(torch.tensor, parameters), strict=True))
        )

    def fit(self, parameters, config):
        self._take(parameters)
        optimizer = torch.optim.SGD(self.net.train().parameters(), config["lr"])
        for x, y in zip(self.x.split(16), self.y.split(16), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.net(x), y).backward()
            optimizer.step()
        return self.get_parameters({}), len(self.x), {}

    def evaluate(self, parameters, config):
        self._take(parameters)
        x, y = blobs(100).tensors
        loss = nn.functional.cross_entropy(self.net.eval()(x), y).item()
        return loss, len(x), {"accuracy": accuracy(self.net)}


def rate(round):
    return {"lr": 0.3 / round**0.5}


def task(site):
    client = Client(site.index)
    return tersefed.FlowerTask(
        client.to_client() if site.index else client, len(client.x), config=rate
    )


if __name__ == "__main__":
    job = {"task": {"kind": "custom"}, "stop": {"rounds": 10}}
    ours = tersefed.simulate(job | {"method": {"name": "fedavg"}}, task=task, sites=3)
    clients = [*map(Client, range(3))]
    theirs = clients[0].get_parameters({})
    for round in range(1, 11):
        theirs = aggregate([client.fit(theirs, rate(round))[:2] for client in clients])
    pairs = zip(network().state_dict(), theirs, strict=True)
    gap = max(np.abs(ours.tensors[name] - own).max() for name, own in pairs if np.ndim(own))
    auto = tersefed.run(job, task=task, sites=3)
    auto.load_into(model := network())
    found = {"gap": float(gap), "steps": ours.record["local_steps"], "accuracy": accuracy(model)}
    print(json.dumps(found | {"auto": auto.record}))
