"""Flower's `NumPyClient` as a task."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bowls
import tersefed


@pytest.mark.slow
def test_with_flower_itself(tmp_path, torch):
    """Flower holds several of our libraries at older versions, so it is installed apart."""
    uv = Path(sys.executable).with_name("uv")
    subprocess.run(
        [uv, "pip", "install", "--python", sys.executable, "--target", tmp_path, "flwr"], check=True
    )
    path = os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[1]]))
    script = [sys.executable, Path(__file__).with_name("flower_client.py")]
    quiet = {"PYTHONPATH": path, "FLWR_TELEMETRY_ENABLED": "0"}
    found = json.loads(subprocess.check_output(script, env=os.environ | quiet))
    assert found["gap"] < 1e-5
    assert found["steps"] == found["auto"]["local_steps"] == 10 * (2 + 4 + 6)
    assert found["auto"]["privacy"]["secure_aggregation"]
    assert found["auto"]["metrics"]["accuracy"] == pytest.approx(found["accuracy"])
    assert found["accuracy"] > 0.95
    assert found["auto"]["metrics"].keys() == {"test_loss", "accuracy"}


class Client:
    """Of no framework. Its second array is a variance, which falls fast."""

    def __init__(self, index):
        self.centre, self.least = bowls.centre(index), 1.0

    def get_parameters(self, config):
        return [np.zeros(bowls.SIZE), np.ones(2), np.array(0)]

    def fit(self, parameters, config):
        x, variance, count = parameters
        assert (variance > 0).all()
        assert count == config["server_round"] - 1
        return [(x + self.centre) / 2, variance / 10 + 1e-3, count + 1], 1, {"steps": 7}


def test_a_client_of_another_framework():
    def task(site):
        return tersefed.FlowerTask(Client(site.index), bowls.rows(site.index))

    result = tersefed.simulate(bowls.job(stop={"rounds": 40}), task=task, sites=3)
    np.testing.assert_allclose(result.tensors["0"], bowls.solution(range(3)), atol=0.01)
    assert (result.tensors["2"], result.record["local_steps"]) == (40, 40 * 3 * 7)


def test_a_class_in_place_of_a_client_is_refused():
    with pytest.raises(tersefed.InputError, match="an instance"):
        tersefed.FlowerTask(Client, 10)
