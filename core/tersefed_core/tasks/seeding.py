"""Seeding the global generators, so that users' code repeats from run to run."""

import random
import sys

import numpy as np

from tersefed_core.seeds import derive_seed
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site, Task


def seed_globals(seed: int) -> None:
    """Seeds the generators that users' code draws from without naming one."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        # For each kind of device that is absent, `torch.manual_seed` would format a stack trace.
        cpu_only = hasattr(torch, "accelerator") and not torch.accelerator.is_available()
        (torch.default_generator if cpu_only else torch).manual_seed(seed)


def build_seeded(factory: TaskFactory, site: Site) -> Task:
    """Every site builds under the same seed, so that their first models are usually equal."""
    had_torch = "torch" in sys.modules
    seed_globals(derive_seed(site.seed, "build"))
    task = factory(site)
    if "torch" in sys.modules and not had_torch:
        del task  # the function itself imported torch, which therefore had no seed
        return build_seeded(factory, site)
    return task
