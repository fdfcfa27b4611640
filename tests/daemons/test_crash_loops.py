"""A run that keeps taking the coordinator down fails, and the run beside it does not."""

import json
import signal
from pathlib import Path

import pytest

from fleet import paced_job
from shell import tersefed

POISON = Path(__file__).parents[1] / "poison.py"


@pytest.mark.slow
def test_only_the_run_that_killed_the_coordinator_three_times_fails(fleet):
    fleet.bowl(0, "--allow-unmasked"), fleet.bowl(1, "--allow-unmasked")
    healthy = fleet.client.submit(paced_job(1e-4, pause=0.02) | {"sites": {"names": ["s0"]}})
    fleet.client.invite("absent")
    waiting = fleet.client.submit(paced_job() | {"sites": {"names": ["absent"]}})
    poison = fleet.client.submit(
        paced_job(pause=0.3) | {"name": "poison", "sites": {"names": ["s1"]}}
    )
    fleet.coordinator.kill()
    fleet.coordinator.wait()
    for _ in range(3):
        serve = ["serve", "--state", fleet.state, "--listen", fleet.address, "--plugin", POISON]
        fleet.start(*serve).ends(-signal.SIGKILL)
    fleet.serve("--plugin", POISON, "--log-json")
    assert "died 3 times while it worked on this run's round 3" in fleet.client.wait(poison).message
    fleet.advances(healthy)
    assert fleet.record(waiting)["status"] == "waiting"

    lines = [json.loads(line) for line in fleet.coordinator.output.splitlines()]
    assert {"level": "warning", "run": poison}.items() <= lines[0].items()
    errors = [(line["run"], line["status"]) for line in lines if line["level"] == "error"]
    assert errors == [(poison, "failed")]
    assert any(line.get("site") == "s0" for line in lines)


def test_a_daemons_last_words_are_json_too(fleet):
    done = tersefed("serve", "--state", fleet.state, code=2, TERSEFED_LOG_JSON="1")
    assert "Another coordinator" in json.loads(done.stderr)["message"]


def test_a_grpc_that_cannot_be_imported_is_explained(tmp_path, monkeypatch):
    (tmp_path / "grpc.py").write_text("raise ImportError('libstdc++.so.6: cannot open')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    said = tersefed("serve", "--state", tmp_path / "hub", code=1).stderr
    assert said.startswith("error: Cannot import grpc: libstdc++.so.6: cannot open.")


def test_a_lack_of_memory_is_explained(tmp_path, monkeypatch):
    (tmp_path / "grpc.py").write_text("bytes(1 << 60)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    said = tersefed("serve", "--state", tmp_path / "hub", code=1).stderr
    assert said.startswith("error: There is not enough memory.")
