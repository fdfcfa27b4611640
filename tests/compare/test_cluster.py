"""A real Dask cluster on loopback gives what one process does, without the user's files."""

import shutil
import socket
import sys

import numpy as np
import pytest

import bowls
import tersefed
from tersefed.comparison import cluster

distributed = pytest.importorskip("distributed", reason="Dask is not installed")

TASK = """
import numpy as np
import tersefed
from far_helper import CURVATURE

@tersefed.register("far")
class Far(tersefed.Codec):
    forms = ("unbiased",)

    def encode(self, vector, seed):
        return vector.tobytes()

    def decode(self, payload, seed):
        return np.frombuffer(payload).copy()

class Pull(tersefed.Task):
    blocks = {"x": tersefed.Block(3)}

    def __init__(self, site):
        self.centre = np.loadtxt(site.data / "deep" / "centre.txt") + site.index

    def operator(self, z):
        return {"x": CURVATURE * (z["x"] - self.centre)}
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        n_workers=2,
        threads_per_worker=1,
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as local:
        yield local.scheduler_address


def on_both(job, data, address, folder, monkeypatch, **options):
    """The cluster's runs begin only once the user's folder is gone."""
    here, pack = tersefed.compare(job, data, **options), cluster._pack

    def pack_and_delete(*arguments):
        files = pack(*arguments)
        shutil.rmtree(folder)
        return files

    monkeypatch.setattr(cluster, "_pack", pack_and_delete)
    there = tersefed.compare(job, data, scheduler=address, **options)
    assert [run | {"seconds": 0} for run in there.runs] == [r | {"seconds": 0} for r in here.runs]
    for theirs, ours in zip(there.entries, here.entries, strict=True):
        assert list(map(untimed, theirs.trials)) == list(map(untimed, ours.trials))
    return there


def untimed(trial):
    return {name: curve | {"seconds": 0} for name, curve in trial.curves.items()}


@pytest.mark.slow
def test_a_built_in_task(address, tmp_path, monkeypatch):
    rng, files = np.random.default_rng(0), [tmp_path / "north.npz", tmp_path / "south.npz"]
    for file in files:
        np.savez(file, A=rng.normal(size=(5, 5)), a=rng.normal(size=5), b=rng.normal(size=5))
    job = {"task": {"kind": "bilinear", "l2": 1}}
    init = tersefed.simulate(job | {"stop": {"tolerance": 0.01}}, files)
    options = {"methods": "masha1,masha2", "codecs": "topk:0.5", "seeds": 2, "init": init}
    there = on_both(job, files, address, tmp_path, monkeypatch, **options)
    assert [row["status"] for row in there.rows] == ["converged", "refused"]


@pytest.mark.slow
def test_the_users_own_code_and_folder_travel(address, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "data" / "deep").mkdir(parents=True)
    (tmp_path / "data" / "deep" / "centre.txt").write_text("1 2 3")
    (tmp_path / "far_helper.py").write_text("CURVATURE = 2.0\n")
    (tmp_path / "far_task.py").write_text(TASK)
    options = {"task": f"{tmp_path / 'far_task.py'}:Pull", "sites": 2, "seeds": 1}
    options |= {"methods": "masha1", "codecs": "far"}
    job = {"task": {"kind": "custom"}}
    there = on_both(job, tmp_path / "data", address, tmp_path, monkeypatch, **options)
    assert [(row["codec"], row["status"]) for row in there.rows] == [("far", "converged")]


def test_an_address_with_no_scheduler(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(tersefed.InputError, match="No Dask scheduler answers"):
            tersefed.compare(bowls.job(), task=bowls.Bowl, sites=2, scheduler=address)
