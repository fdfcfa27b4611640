"""The budget of real workers, through all that could make them forget it."""

import shutil

import pytest

import private_tables as study
import tersefed
from hub import eventually
from tersefed_core.privacy.budget import Budget


@pytest.mark.slow
def test_a_budget_outlasts_a_restored_coordinator_a_new_token_and_a_new_file(hub, tmp_path):
    data = study.files(tmp_path, 2, 300)
    worker = hub.worker(0, None, data=data["s00"], max_epsilon=5)
    hub.worker(1, None, data=data["s01"])
    eventually(lambda: hub.site("s0")["online"] and hub.site("s1")["online"])
    tersefed.backup(hub.state, tmp_path / "before.tar")
    assert hub.client.wait(hub.client.submit(study.job(epsilon=3))).status == "finished"
    eventually(lambda: hub.site("s0")["epsilon_left"] == 2)

    hub.coordinator.close()
    shutil.rmtree(hub.state)
    tersefed.restore(tmp_path / "before.tar", hub.state)
    hub.coordinator = tersefed.Coordinator(hub.state, hub.address).start()
    worker.stop()
    worker.ending.result()
    hub.client.revoke("s0")
    study.write(data["s00"], study.lines(400, seed=7))
    hub.worker(0, None, data=data["s00"], join=hub.client.invite("s0"))

    refused = hub.client.wait(hub.client.submit(study.job(epsilon=3)))
    assert refused.status == "failed" and "has 2 of 5 left" in refused.message
    assert hub.client.wait(hub.client.submit(study.job(epsilon=2))).status == "finished"
    eventually(lambda: hub.site("s0")["epsilon_left"] == 0)
    assert [Budget(hub.folder / name).spent() for name in ("s0", "s1")] == pytest.approx([5, 5])
