"""Who did what, deleting runs, and what goes with a revoked operator."""

import json
import time
from contextlib import closing

import pytest

import bowls
import tersefed
from shell import tersefed as command
from tersefed_client.enrolment import enrol


@pytest.fixture
def ada(hub, tmp_path):
    enrol(tmp_path / "ada", hub.client.invite("ada", "operator"))
    with closing(tersefed.Client(tmp_path / "ada")) as client:
        yield client


@pytest.mark.slow
def test_every_act_is_recorded_with_its_author_and_outlasts_its_run(hub, ada, tmp_path):
    began = time.time()
    ada.invite("north")
    run = ada.submit(bowls.job(name="first"))
    assert hub.client.status()["runs"][0]["submitter"] == "ada"
    hub.client.stop(run)
    ada.result(run)
    with pytest.raises(tersefed.InputError):
        ada.stop(run)
    assert "Deleted 1 run: 1." in command("delete", run, "--state", tmp_path / "ada").stderr
    ada.revoke("north")
    tersefed.backup(hub.state, tmp_path / "hub.tar")
    hub.restart()
    entries = json.loads(command("audit", "--json", "--state", hub.state).stdout)
    assert [(each["who"], each["action"], each["subject"]) for each in entries] == [
        ("(coordinator)", "invite", "ada"),
        ("ada", "join", ""),
        ("ada", "invite", "north"),
        ("ada", "submit", "run 1"),
        ("(coordinator)", "stop", "run 1"),
        ("ada", "export", "run 1"),
        ("ada", "delete", "run 1"),
        ("ada", "revoke", "north"),
        ("(coordinator)", "backup", ""),
    ]
    assert not any(each["damaged"] for each in entries)
    assert ada.audit(since=began) == entries[2:]
    lines = command("audit", "--since", "1h", "--state", hub.state).stdout.splitlines()
    assert lines[6].split()[2:] == ["ada", "delete", "run", "1", "(first)"]


def test_deleting_takes_only_ended_runs_and_frees_no_number(hub):
    hub.worker(0)
    for _ in range(3):
        hub.client.wait(hub.client.submit(bowls.job()))
    hub.client.invite("absent")
    waiting = hub.client.submit(bowls.job())
    for runs, words in [((1, waiting), "has not ended"), ((1, 9), "no run 9"), ((), "Say which")]:
        with pytest.raises(tersefed.InputError, match=words):
            hub.client.delete(*runs)
    assert hub.client.delete(older_than=3600) == []
    assert hub.client.delete(older_than=0, dry_run=True) == [1, 2, 3]
    age = time.time() - hub.client.describe(3)["ended"]
    assert hub.client.delete(3) == [3]
    assert hub.client.delete(older_than=age) == [1, 2]
    assert [path.name for path in (hub.state / "runs").iterdir()] == [str(waiting)]
    hub.client.stop(waiting)
    hub.client.delete(waiting)
    hub.restart()
    assert hub.client.submit(bowls.job()) == waiting + 1
    with pytest.raises(tersefed.InputError, match="no run 1"):
        hub.client.result(1)


def test_an_age_needs_its_unit(tmp_path):
    assert "90d" in command("delete", "--older-than", "90", "--state", tmp_path, code=2).stderr


def test_a_revoked_operators_unused_invitations_go_with_her(hub, ada, tmp_path):
    enrol(tmp_path / "joined", ada.invite("joined"))
    kept = hub.client.invite("kept")
    tokens = [ada.invite("friend", "operator"), ada.invite("north"), ada.invite("joined")]
    assert hub.client.revoke("ada") == ["friend", "joined", "north"]
    for token in tokens:
        with pytest.raises(tersefed.TersefedError, match="unknown, replaced or revoked"):
            enrol(tmp_path / "thief", token)
    enrol(tmp_path / "kept", kept)
    states = {site["name"]: site["state"] for site in hub.client.status()["sites"]}
    assert states == {"joined": "offline", "kept": "offline", "north": "expired"}
