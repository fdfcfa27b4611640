"""One tensor above 2 GiB is sent, checkpointed, restored after kill -9 and exported.

python benchmarks/large_tensor.py [--values N]

At the default size it needs about 18 GB of memory. The coordinator's cautious estimate is 28 GB,
so it raises --max-memory, and changes no other setting.
"""

import argparse
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import safe_open

import tersefed
from rig import print_table, rig
from tersefed_client.connection import UnreachableError

ROUNDS = 4
PATTERN = np.arange(1, 1010, dtype=np.float32)
"""Of prime length, so that a chunk in the wrong place would show."""


class Adding(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.blocks = {"x": tersefed.Block((site.params["rows"], len(PATTERN)))}

    def train(self, z, period):
        z["x"] += PATTERN
        return z, 0.0


def saved_steps(state):
    path = state / "runs/1/checkpoint.safetensors"
    with suppress(FileNotFoundError), safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["tersefed"])["numbers"].get("steps", 0)
    return 0


def has_ended(client, run):
    with suppress(UnreachableError):  # it is still starting
        return client.describe(run)["ended"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=2**29 + 2**20)
    rows = parser.parse_args().values // len(PATTERN)
    job = {"task": {"kind": "custom", "params": {"rows": rows}}, "stop": {"rounds": 2 * ROUNDS}}
    job["method"] = {"name": "fedavg", "period": 1, "total_steps": ROUNDS}
    with rig(TERSEFED_MAX_MEMORY="30GB") as stand, stand.federation() as client:
        stand.worker(client, 0, "--task", f"{Path(__file__).resolve()}:Adding")
        run = client.submit(job)
        saved = stand.until(lambda: saved_steps(stand.folder / "hub"))
        server = stand.processes.pop("server")
        command = server.cmdline()
        server.kill()
        server.wait()
        stand.start("server", *command)
        stand.until(lambda: has_ended(client, run))
        stand.processes.pop("worker-0000").kill()  # makes room for the result
        result, events = client.wait(run), client.describe(run)["events"]
        stand.weigh()
    x = result.tensors["x"]
    right = all((x[at : at + 1000] == ROUNDS * PATTERN).all() for at in range(0, rows, 1000))
    resumed = any(event["kind"] == "resumed" for event in events)
    peaks = [f"{megabytes / 1000:.1f}" for megabytes in stand.peak_megabytes.values()]
    print_table(
        ["Tensor, GiB", "Status", "Resumed at step", "Exact", "Coordinator, GB", "Worker, GB"],
        [[f"{x.nbytes / 2**30:.3f}", result.status, resumed and saved, right, *peaks]],
    )
    if not (right and resumed):
        raise SystemExit("The tensor did not come through a restart whole.")


if __name__ == "__main__":
    main()
