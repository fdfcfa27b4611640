"""`dashboard` and `run --dashboard`, as processes."""

import json
import os
import re
import signal
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.error import URLError

import pytest

import bowls
from fleet import Fleet
from hub import eventually
from shell import COMMAND, tersefed
from watching import api_url, fetch

URL = r"http://127\.0\.0\.1:\d+/\?token=\w+"


def answer(url, path):
    with fetch(api_url(url, path)) as response:
        return response.status, json.load(response)


@pytest.mark.slow
def test_it_waits_for_its_coordinator_and_keeps_its_token_to_itself(hub, tmp_path):
    state, invitation = tmp_path / "viewer", hub.client.invite("screen", "viewer")
    hub.coordinator.close()
    with closing(Fleet(tmp_path)) as fleet:
        arguments = ["dashboard", "--state", state, "--listen", "127.0.0.1:0", "--join", invitation]
        first = fleet.start(*arguments)
        first.says("Trying again")
        [url] = re.findall(URL, first.output)
        assert answer(url, "/healthz")[0] == 200
        assert answer(url, "/api/runs")[0] == 503
        hub.restart()
        eventually(lambda: answer(url, "/api/runs") == (200, []))
        assert answer(url, "/api/runs/nonsense")[0] == 422
        with fetch(api_url(url, "/api/stream")):  # an open page must not keep it from stopping
            first.terminate()
            first.ends(0)
        token = url.partition("=")[2]
        assert first.output.count(token) == 1
        assert (state / "dashboard.token").stat().st_mode & 0o077 == 0
        fleet.start(*arguments).says(token)


@pytest.fixture
def short_run(tmp_path):
    """The arguments of a run that ends as unconverged, so with exit code 3."""
    job = tmp_path / "job.toml"
    job.write_text('[task]\nkind = "custom"\n[stop]\nrounds = 2\n')
    task = f"{Path(bowls.__file__)}:Bowl"
    return ["run", job, "--task", task, "--sites", "1", "--out", tmp_path / "out", "--dashboard"]


@pytest.mark.slow
def test_off_a_terminal_run_prints_the_url_and_exits(short_run):
    [url] = re.findall(URL, tersefed(*short_run, code=3).stdout)
    with pytest.raises(URLError):
        fetch(url)


@pytest.mark.slow
def test_on_a_terminal_the_page_stays_until_ctrl_c_and_the_exit_code_is_the_runs(short_run):
    screen, terminal = pytest.importorskip("pty").openpty()
    with subprocess.Popen([COMMAND, *short_run], stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"Ctrl-C" not in shown:
                shown += os.read(screen, 4096)
            [url] = re.findall(URL, shown.decode())
            assert answer(url, "/api/runs/1")[1]["status"] == "unconverged"
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 3
    os.close(screen)
