"""A task with no work in it, and a coordinator's store to write a made-up past into."""

from contextlib import closing, contextmanager

import tersefed
from tersefed_server.callers import Callers
from tersefed_server.database import open_database
from tersefed_server.store import Store

ENDLESS = {
    "task": {"kind": "custom"},
    "method": {"name": "descent-ascent", "step_size": 1e-6},
    "stop": {"rounds": 10**9},
}


class Bowl(tersefed.Task):
    def __init__(self, site):
        self.blocks, self.centre = {"x": tersefed.Block(100)}, site.index + 1.0

    def operator(self, z):
        return {"x": z["x"] - self.centre}

    def loss(self, z):
        return ((z["x"] - self.centre) ** 2).sum() / 2


def first_round(sites):
    """A real result, to model the made-up ones on."""
    return tersefed.simulate(ENDLESS | {"stop": {"rounds": 1}}, task=Bowl, sites=sites)


@contextmanager
def rewriting_history(state):
    """The Store and the Callers of a coordinator that is not running."""
    tersefed.Coordinator(state, "127.0.0.1:0").start().close()
    with closing(open_database(state)) as database:
        database.execute("PRAGMA synchronous = OFF")
        yield Store(database, state), Callers(database)
