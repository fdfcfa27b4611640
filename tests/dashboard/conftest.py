from contextlib import closing

import pytest

import bowls
from hub import Hub
from watching import FORMULA, MARKUP, Watcher


class OddlyNamed(bowls.Bowl):
    def metrics(self, z):
        return super().metrics(z) | {FORMULA: 2.0, MARKUP: 3.0}


@pytest.fixture
def watcher(hub):
    with closing(Watcher(hub.state)) as started:
        yield started


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A dashboard over two ended runs, with its `hub`. Every name in them is hostile."""
    with closing(Hub(tmp_path_factory.mktemp("history"))) as hub:
        for index, name in enumerate([FORMULA, MARKUP]):
            hub.worker(index, OddlyNamed, join=hub.client.invite(name))
        slow = {"name": "descent-ascent", "step_size": 0.001}
        hub.client.submit(bowls.job(name=MARKUP, report={"every": 2}))
        hub.client.wait(
            hub.client.submit(bowls.job(name=FORMULA, method=slow, stop={"rounds": 900}))
        )
        with closing(Watcher(hub.state)) as watcher:
            watcher.hub = hub
            yield watcher
