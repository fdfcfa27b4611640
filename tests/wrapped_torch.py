"""One network under each of PyTorch's wrappers. Its frozen tensors depend on no generator."""

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

WRAPPERS = {
    "bare": lambda module: module,
    "compile": lambda module: torch.compile(module, backend="eager"),
    "checkpoint": checkpoint_wrapper,
    "parallel": nn.DataParallel,
}


def wrapped(wrapper="bare", base=1.0):
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Tanh())
    inner[0].bias.requires_grad_(False).copy_(base * torch.arange(4))
    return nn.Sequential(WRAPPERS[wrapper](inner), nn.Linear(4, 3)).double()
