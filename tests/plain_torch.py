"""A plain PyTorch loop, and the same work at one site, for tests to compare."""

from itertools import chain, islice, repeat

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from local_tasks import both, simulate
from torch_tasks import blobs


def seeded(build, *arguments):
    torch.manual_seed(0)
    return build(*arguments).double()


def linear():
    return seeded(nn.Linear, 8, 3)


def rows(count=48, seed=0):
    return blobs(seed, count, torch.float64)


def loader(count=48, size=16, **options):
    return DataLoader(rows(count), size, **options)


def plain_loop(model, batches, optimizers, steps, after=lambda step: None, loss=None, clip=None):
    for step, batch in enumerate(islice(chain.from_iterable(repeat(batches)), steps), 1):
        model.zero_grad()
        (loss(batch) if loss else cross_entropy(model(*batch[:-1]), batch[-1])).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        for optimizer in optimizers:
            optimizer.step()
        after(step)
    return model


def at_one_site(task, steps=12, period=4, name="fedavg", **method):
    """Nothing is averaged or compressed, so only the cuts between rounds are left."""
    keys = {"name": name, "total_steps": steps, "period": period, **both("none:64"), **method}
    result = simulate(lambda site: task, 1, **keys)
    assert result.status == "finished", result.message
    return result


def assert_same(result, model):
    state = model.state_dict()
    for name, values in result.tensors.items():
        np.testing.assert_allclose(values, state[name], rtol=1e-9, atol=1e-11, err_msg=name)


def metrics_of(task):
    return task.metrics(task.layout.split(point_of(task)))


def point_of(task):
    return task.layout.join(task.first_point())


def gradient_of(model, loss):
    return torch.cat([part.ravel() for part in torch.autograd.grad(loss, model.parameters())])
