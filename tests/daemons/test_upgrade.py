"""The present code goes on from all that the release stored, with no new token."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import bowls
import released_folder as released
import tersefed

RELEASE = "fe95e16"
ROOT = Path(__file__).parents[2]
PACKAGES = ["app", "client", "core", "proto", "server"]


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Runs released_folder.py in the working folder, under the release's code."""
    archive = subprocess.run(["git", "archive", RELEASE, *PACKAGES], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("It needs git, and the repository's history.")
    code = tmp_path / "release"
    code.mkdir()
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    monkeypatch.chdir(tmp_path)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(code / p) for p in PACKAGES)}
    command = [sys.executable, released.__file__]
    return lambda *arguments: subprocess.run(
        [*command, *arguments], env=environment, capture_output=True, text=True, timeout=120
    )


def write_clinics():
    """Returns the pooled features and labels, with east's rows first."""
    rng = np.random.default_rng(0)
    age, ward = rng.normal(55, 10, 600).round(1), rng.choice(["day", "night"], 600)
    ill = 1 * (rng.random(600) < expit((age - 55) / 8 + (ward == "night")))
    for name, rows in zip(released.CLINICS, np.split(np.arange(600), 3), strict=True):
        lines = [f"{age[row]},{ward[row]},{ill[row]}" for row in rows]
        Path(f"{name}.csv").write_text("\n".join(["age,ward,ill", *lines]))
    return np.c_[age, ward == "night"], ill


def test_ended_running_and_queued_runs_and_enrolled_workers_all_go_on(release):
    features, labels = write_clinics()
    left = release()
    assert left.returncode == 0, left.stderr

    with ExitStack() as stack:
        coordinator = stack.enter_context(tersefed.Coordinator("hub", "127.0.0.1:0"))
        client = stack.enter_context(tersefed.Client("hub"))
        records = [client.describe(run)["record"] for run in (2, 3, 4)]
        assert [record["status"] for record in records] == ["waiting", "waiting", "queued"]
        assert min(record["rounds"] for record in records[:2]) >= 3

        refused = release(coordinator.address)
        assert "older protocol 1. Upgrade tersefed on this machine" in refused.stderr

        pool = stack.enter_context(ThreadPoolExecutor(5))
        for name in released.CLINICS + released.BOWLS:
            worker = released.worker(name, address=coordinator.address)
            stack.callback(worker.stop)
            pool.submit(worker.run)
        ended, table, local, queued = (client.wait(run) for run in (1, 2, 3, 4))
        for run in (2, 3):
            assert "resumed" in [event["kind"] for event in client.describe(run)["events"]]

    predicted, folder = (
        json.loads(Path("predicted.json").read_text()),
        tersefed.Result.load("result"),
    )
    assert (ended.record, ended.curve) == (folder.record, folder.curve)
    for result in (ended, folder):
        np.testing.assert_allclose(result.predict("east.csv")["p_1"], predicted, rtol=1e-12)

    assert (table.status, queued.status) == ("converged", "converged")
    assert table.rounds > records[0]["rounds"]
    np.testing.assert_allclose(table.predict("east.csv")["p_1"], predicted, atol=1e-6)
    pooled = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12).fit(features, labels)
    wanted = pooled.predict_proba(features[:200])[:, 1]
    np.testing.assert_allclose(queued.predict("east.csv")["p_1"], wanted, atol=1e-6)

    # The optimiser's moments came along, or the last rounds would have gone elsewhere.
    job = released.LOCAL | {"sites": {}, "stop": {"rounds": 11}}
    unbroken = tersefed.simulate(job, task=bowls.Bowl, sites=2)
    assert (local.status, local.rounds) == ("finished", 12)
    np.testing.assert_allclose(local.tensors["x"], unbroken.tensors["x"], atol=1e-4)
