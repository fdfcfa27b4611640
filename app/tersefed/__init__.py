"""Federated optimisation that gives the pooled answer, with no tuning, in few bytes."""

import ast
from importlib import import_module
from pathlib import Path

# The stub lists the public names. Each is imported on first use, so that a command or a worker
# loads only what it needs.
_HOMES = {
    alias.name: line.module
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for alias in line.names
}
__all__ = sorted(_HOMES.keys() - {"TorchTask"})  # `import *` must work without PyTorch


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tersefed' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
