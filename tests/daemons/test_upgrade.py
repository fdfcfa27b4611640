"""The present code goes on from all that the release stored, with no new token."""

import json
import tarfile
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


def write_tables(names, seed):
    """Each has a category and missing ages. Returns the coefficients of the complete rows."""
    rng, size = np.random.default_rng(seed), 200 * len(names)
    age, shift = rng.normal(55, 10, size).round(1), rng.choice(["day", "night"], size)
    ill = 1 * (rng.random(size) < expit((age - 55) / 8 + (shift == "night")))
    known = rng.random(size) > 0.1
    for name, rows in zip(names, np.split(np.arange(size), len(names)), strict=True):
        lines = [f"{age[row] if known[row] else ''},{shift[row]},{ill[row]}" for row in rows]
        Path(f"{name}.csv").write_text("\n".join(["age,shift,ill", *lines]))
    model = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
    return model.fit(np.c_[age, shift == "night"][known], ill[known]).coef_[0]


@pytest.mark.slow
def test_ended_running_and_queued_runs_and_enrolled_workers_all_go_on(release):
    of_clinics, of_wards = write_tables(released.CLINICS, 0), write_tables(released.WARDS, 1)
    left = release(released.__file__)
    assert left.returncode == 0, left.stderr

    # A backup taken for the upgrade leaves the folder as the release can open it, and restores.
    assert tersefed.backup("hub", "hub.tar").runs == 5
    with tarfile.open("hub.tar") as tar:
        copy = tar.extractfile("tersefed.db").read()
    for database in (Path("hub/tersefed.db").read_bytes(), copy):
        assert int.from_bytes(database[60:64]) == 1  # SQLite's user_version
    tersefed.restore("hub.tar", "restored")
    model = Path("restored/runs/1/model.safetensors")
    model.write_bytes(model.read_bytes()[:-4] + bytes(4))
    with tersefed.Coordinator("restored", "127.0.0.1:0"), tersefed.Client("restored") as client:
        assert client.describe(2)["record"]["rounds"] >= 3
        with pytest.raises(tersefed.TersefedError, match="Run 1's model is damaged"):
            client.result(1)

    with ExitStack() as stack:
        coordinator = stack.enter_context(tersefed.Coordinator("hub", "127.0.0.1:0"))
        client = stack.enter_context(tersefed.Client("hub"))
        records = [client.describe(run)["record"] for run in (2, 3, 4, 5)]
        assert [record["status"] for record in records] == [*["waiting"] * 3, "queued"]
        assert min(record["rounds"] for record in records[:3]) >= 3

        refused = release(released.__file__, coordinator.address)
        assert "older protocol 1. Upgrade tersefed on this machine" in refused.stderr

        pool = stack.enter_context(ThreadPoolExecutor(len(released.SITES)))
        for name in released.SITES:
            worker = released.worker(name, address=coordinator.address)
            stack.callback(worker.stop)
            pool.submit(worker.run)
        ended, table, local, unpenalised, queued = (client.wait(run) for run in range(1, 6))
        for run in (2, 3, 4):
            assert "resumed" in [event["kind"] for event in client.describe(run)["events"]]

    predicted, folder = (
        json.loads(Path("predicted.json").read_text()),
        tersefed.Result.load("result"),
    )
    assert (ended.record, ended.curve) == (folder.record, folder.curve)
    for result in (ended, folder):
        np.testing.assert_allclose(result.predict("east.csv")["p_1"], predicted, rtol=1e-12)

    assert {table.status, unpenalised.status, queued.status} == {"converged"}
    assert table.rounds > records[0]["rounds"]
    np.testing.assert_allclose(table.predict("east.csv")["p_1"], predicted, atol=1e-6)
    for result, wanted in ((unpenalised, of_wards), (queued, of_clinics)):
        found = result.coefficients()
        np.testing.assert_allclose([found["age"], found["shift=night"]], wanted, rtol=1e-5)

    # The optimiser's moments came along, or the last rounds would have gone elsewhere.
    job = released.LOCAL | {"sites": {}, "stop": {"rounds": 11}}
    unbroken = tersefed.simulate(job, task=bowls.Bowl, sites=2)
    assert (local.status, local.rounds) == ("finished", 12)
    np.testing.assert_allclose(local.tensors["x"], unbroken.tensors["x"], atol=1e-4)
