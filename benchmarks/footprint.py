"""The coordinator's peak memory in a run, beside what it works out beforehand. Linux only.

python benchmarks/footprint.py [METHOD[,CODEC] ...]

Each job is run in both types, on a model of 40 MB.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np

import tersefed
from tersefed_core.coordinator.footprint import footprint
from tersefed_core.coordinator.plan import make_plan
from tersefed_core.job import Job
from tersefed_core.methods import METHODS as REGISTRY

BYTES, SITES, ROUNDS = 40_000_000, 2, 12
METHODS = ["lbfgs", "mixed-extragradient", "masha2", "adaptive", "fedadam", "scaffold"]


class Bowl(tersefed.Task):
    rows = 100

    def __init__(self, site):
        self.dtype, rng = site.params["dtype"], np.random.default_rng(site.index)
        shape = (site.params["bytes"] // np.dtype(self.dtype).itemsize // 1000, 1000)
        self.blocks = {"x": tersefed.Block(shape)}
        self.centre, self.curvature = rng.random((2, *shape), self.dtype)

    def operator(self, z):
        return {"x": self.curvature * (z["x"] - self.centre)}

    def batch_operator(self, z, batch):
        return self.operator(z)

    def loss(self, z):
        return (self.curvature * (z["x"] - self.centre) ** 2).sum() / 2

    def lipschitz(self, batch=None):
        return 1.0


def make_job(spec, size, dtype):
    name, _, codec = spec.partition(",")
    method = {"name": name} | ({"codec_up": codec, "codec_down": codec} if codec else {})
    method |= {"period": 1} if REGISTRY.find(name).averages else {}
    task = {"kind": "custom", "params": {"bytes": size, "dtype": dtype}}
    return Job.load({"task": task, "method": method, "stop": {"rounds": ROUNDS}})


def estimate(job):
    summary = job.task.open(tersefed.Site("site"), Bowl).summary
    summaries = {f"s{index}": summary for index in range(SITES)}
    agreement = job.task.restore(summaries, None, job.method.name)
    return footprint(make_plan(job, summaries, agreement, unmasked=""))


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def measure(spec, dtype):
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
        for size in (8000, BYTES):
            result = client.wait(client.submit(make_job(spec, size, dtype)))
            assert result.rounds, result.message
            peaks.append(peak(process))
        return peaks[1] - peaks[0]


if __name__ == "__main__":
    print("| Method | Type | Measured, MB | Worked out, MB |\n|---|---|--:|--:|")
    for spec, dtype in product(sys.argv[1:] or METHODS, ("float32", "float64")):
        sizes = measure(spec, dtype), estimate(make_job(spec, BYTES, dtype))
        print(f"| `{spec}` | {dtype} |", *(f"{size / 1e6:,.0f} |" for size in sizes), flush=True)
