"""The process in which a worker daemon runs its jobs. Only this one loads the owner's code."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from tersefed.children.child import IN_CHILD
from tersefed.offers import load_offer
from tersefed.plugins import load_module
from tersefed_client.jobs.inside import serve_daemon
from tersefed_client.owner.scribe import LoggedGate
from tersefed_core.floor import Floor
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import Choices
from tersefed_core.tasks.task import Site

_FOR_TABLES = (
    "tersefed_core.tables.spec",
    "tersefed_core.tables.local_data",
    "tersefed_core.tables.agreement",
    "tersefed_core.tables.objectives.objectives",
    "tersefed_core.methods.solvers.lbfgs",
    "scipy.sparse",
)
_FOR_TASKS = "tersefed_core.tasks.custom", "tersefed_core.methods.local.adaptive"
"""Loaded while the site is idle, so that a job does not wait for them."""


def load(orders: dict[str, Any]) -> Participant:
    os.environ[IN_CHILD] = "1"
    sys.path += [path for path in orders["path"] if path not in sys.path]
    for source in orders["plugins"]:
        load_module(source)
    for module in _FOR_TASKS if orders["tasks"] else _FOR_TABLES:
        import_module(module)
    own = orders["site"]
    own |= {"data": own["data"] and Path(own["data"]), "floor": Floor(**own["floor"])}
    own |= {"exclude": tuple(own["exclude"])}
    gate = LoggedGate(Choices(**orders["choices"]).rules())
    return Participant(Site(**own), gate=gate, offer=load_offer(orders["tasks"], orders["data"]))


if __name__ == "__main__":
    serve_daemon(load)
