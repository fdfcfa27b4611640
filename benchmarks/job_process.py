"""What it buys and costs that a daemon runs its jobs in a process of their own. About a minute.

Memory and CPU time are those of the daemon, its job's process and the keeper together.
"""

import os
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import unruly
from fleet import Fleet
from hub import eventually

ADDING = {"name": "fedavg", "codec_up": "none", "codec_down": "none", "step_size": 1, "period": 1}
TASK = """
import numpy as np, tersefed

class Adding(tersefed.Task):
    def __init__(self, site):
        self.blocks, self.dtype = {"x": tersefed.Block(site.params["size"])}, "float32"
        self.gradient = np.full(site.params["size"], -1, np.float32)

    def operator(self, z):
        return {"x": self.gradient}

    def loss(self, z):
        return -float(z["x"][0])
"""


def total(worker, measure):
    daemon, found = psutil.Process(worker.pid), 0
    for process in [daemon, *daemon.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            found += measure(process)
    return found


def megabytes(worker):
    return total(worker, lambda process: process.memory_info().rss) / 1e6


def submit(fleet, site, job):
    return fleet.client.submit(job | {"sites": {"names": [site]}})


def round_costs(fleet):
    Path("adding.py").write_text(TASK)
    worker = fleet.worker("adding", "--task", "adding.py:Adding")
    worker.says("is connected")
    print(f"Idle: {megabytes(worker):.0f} MB")
    for size in (100, 10_000_000):
        job = unruly.job(size=size) | {"method": ADDING, "stop": {"rounds": 10**6}}
        fleet.advances(run := submit(fleet, "adding", job))
        marks, peak = [], 0
        for samples in (300, 0):
            cpu = total(worker, lambda process: sum(process.cpu_times()[:2]))
            marks.append((cpu, fleet.record(run)["rounds"]))
            for _ in range(samples):
                peak = max(peak, megabytes(worker))
                time.sleep(0.02)
        seconds, rounds = (after - before for before, after in zip(*marks, strict=True))
        print(f"{size:,} floats: {1e3 * seconds / rounds:.2f} ms of CPU a round, {peak:.0f} MB")
        fleet.client.stop(run)
    time.sleep(3)
    print(f"Idle again: {megabytes(worker):.0f} MB")


def stops(fleet):
    limits = "--max-memory", "300MB", "--allow-unmasked"  # its jobs name only this site
    worker = fleet.worker("unruly", "--task", f"{unruly.__file__}:Unruly", *limits)
    for deed in ("spin", "one C call") * 2:
        Path("begun").unlink(missing_ok=True)
        run = submit(fleet, "unruly", unruly.job(step=deed))
        eventually(Path("begun").exists)
        following, start = submit(fleet, "unruly", unruly.job()), time.monotonic()
        fleet.client.stop(run)
        assert fleet.client.wait(following).status == "converged"
        print(f"Stop during {deed} → the next job has ended: {time.monotonic() - start:.2f} s")
    run, peak = submit(fleet, "unruly", unruly.job(step="hoard")), 0
    while fleet.record(run)["status"] != "failed":
        peak = max(peak, megabytes(worker))
    print(f"A job that takes 600 MB, under a limit of 300 MB: at most {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Fleet(Path(folder))) as fleet:
        os.chdir(folder)
        fleet.serve()
        round_costs(fleet)
        stops(fleet)
