"""The keeper counts the memory that a job's processes share once."""

import subprocess
import sys
import threading

import pytest

from tersefed_client.jobs import keeper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

JOB = """
import os, subprocess, sys
hoard = bytearray(b"x") * 150_000_000
{}
"""
FORKS = """
for count in range(150):
    if not os.fork():
        sum(range(2000 * count))
        os._exit(0)
    os.wait()
"""
SPAWNS = """
for _ in range(500):
    subprocess.run(["true"])
"""
WRITES = """
if not os.fork():
    hoard[::4096] = bytes(len(hoard[::4096]))
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("work", "verdict"),
    [(FORKS, 0), (SPAWNS, 0), (WRITES, keeper.OVER_MEMORY)],
    ids=["brief forks", "spawned programs", "a fork that writes"],
)
@pytest.mark.slow
def test_a_child_counts_for_its_own_pages_alone(monkeypatch, work, verdict):
    monkeypatch.setattr(keeper, "_SEARCH_SHARE", 1e9)
    monkeypatch.setattr(keeper, "_LONGEST_PAUSE", 0)
    with subprocess.Popen([sys.executable, "-c", JOB.format(work)], stdin=subprocess.PIPE) as job:
        assert keeper.keep(job.pid, 250_000_000, threading.Event()) == verdict
