"""The coordinator's peak memory in a run, beside what it works out beforehand. Linux only.

python benchmarks/footprint.py [METHOD[,CODEC] ...]
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tersefed
from tersefed_core.coordinator.footprint import footprint
from tersefed_core.coordinator.plan import make_plan
from tersefed_core.job import Job

SIZE, SITES, ROUNDS = 5_000_000, 2, 12
METHODS = ["lbfgs", "mixed-extragradient", "masha1", "masha2", "fedavg", "diloco", "scaffold"]


class Bowl(tersefed.Task):
    rows = 100

    def __init__(self, site):
        size, rng = site.params["size"], np.random.default_rng(site.index)
        self.blocks = {"x": tersefed.Block((size // 1000, 1000))}
        self.centre, self.curvature = rng.random((2, size // 1000, 1000))

    def operator(self, z):
        return {"x": self.curvature * (z["x"] - self.centre)}

    def batch_operator(self, z, batch):
        return self.operator(z)

    def loss(self, z):
        return (self.curvature * (z["x"] - self.centre) ** 2).sum() / 2

    def lipschitz(self, batch=None):
        return 1.0


def make_job(spec, size):
    name, _, codec = spec.partition(",")
    method = {"name": name} | ({"codec_up": codec, "codec_down": codec} if codec else {})
    method |= {"period": 1} if name in ("fedavg", "diloco", "scaffold") else {}
    task = {"kind": "custom", "params": {"size": size}}
    return Job.load({"task": task, "method": method, "stop": {"rounds": ROUNDS}})


def estimate(job):
    summaries = {"site": job.task.open(tersefed.Site("site"), Bowl).summary}
    return footprint(make_plan(job, summaries, job.task.restore(summaries, None, job.method.name)))


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def measure(spec):
    """The rise of the peak, over that after the same job on a tiny model."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        serve = ["serve", "--state", folder / "hub", "--listen", "127.0.0.1:0"]
        command = [sys.executable, "-m", "tersefed", *serve]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
        stack.callback(process.terminate)
        process.stderr.readline()
        client = stack.enter_context(tersefed.Client(folder / "hub"))
        pool = stack.enter_context(ThreadPoolExecutor(SITES))
        for index in range(SITES):
            token, part = client.invite(f"s{index}"), (index, SITES)
            worker = tersefed.Worker(folder / str(index), join=token, task=Bowl, part=part)
            stack.callback(worker.stop)
            pool.submit(worker.run)
        peaks = []
        for size in (1000, SIZE):
            result = client.wait(client.submit(make_job(spec, size)))
            assert result.rounds, result.message
            peaks.append(peak(process))
        return peaks[1] - peaks[0]


if __name__ == "__main__":
    print("| Method | Measured, MB | Worked out, MB |\n|---|--:|--:|")
    for spec in sys.argv[1:] or METHODS:
        measured, expected = measure(spec), estimate(make_job(spec, SIZE))
        print(f"| `{spec}` | {measured / 1e6:,.0f} | {expected / 1e6:,.0f} |", flush=True)
