from contextlib import closing

import pytest

import bowls
from hub import Hub
from table_helpers import clinic, task, write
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


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A dashboard over one ended fit of a table, with its `hub`. A level's name is hostile."""
    folder = tmp_path_factory.mktemp("study")
    with closing(Hub(folder)) as hub:
        for index in range(2):
            rows = [row | {"ward": row["ward"].replace("south", MARKUP)} for row in clinic(index)]
            hub.worker(index, None, data=write(folder / f"{index}.csv", rows))
        hub.client.wait(hub.client.submit({"task": task(l2=0)}))
        with closing(Watcher(hub.state)) as watcher:
            watcher.hub = hub
            yield watcher
