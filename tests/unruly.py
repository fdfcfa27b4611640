"""A task that does what its job's params say, to the process that it runs in."""

import logging
import mmap
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import bowls

HOARD = []
"""Outlives any task."""
HOARDER = "import time; x = b'x' * 400_000_000; time.sleep(600)"


def hoard(megabytes):
    HOARD.extend(np.ones(1_250_000) for _ in range(megabytes // 10))


def hoard_shared():
    np.frombuffer(shared := mmap.mmap(-1, 600_000_000), np.uint8)[:] = 1
    time.sleep(len(shared))


def map_a_file():
    with Path("holes").open("wb") as file:
        file.truncate(400_000_000)
    HOARD.append(np.memmap("holes", mode="r"))
    HOARD[-1][::4096].sum()
    time.sleep(0.5)  # so that the keeper looks


def spin():
    while True:
        pass


def hoard_and_sleep():
    hoard(600)
    for _ in range(6000):
        time.sleep(0.1)


def leave_a_child_and_block():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path("child-started").touch()
    sum(range(10**13))


def crash_twice():
    with Path("crashes").open("a") as file:
        file.write("x")
    if Path("crashes").stat().st_size < 3:
        os.abort()


def chatter():
    print("to stdout", sys.stdin.read())
    os.write(1, b"from C\n")
    logging.getLogger("theirs").warning("to the log")


DEEDS = {
    "spin": spin,
    "one C call": lambda: sum(range(10**13)),  # it never lets go of the GIL
    "a child and a C call": leave_a_child_and_block,
    "keep 200 MB": lambda: HOARD or hoard(200),
    "hoard": hoard_and_sleep,
    "hoard in one C call": lambda: sum(range(len(b"x" * 600_000_000) ** 2)),
    "hoard in a child": lambda: subprocess.run([sys.executable, "-c", HOARDER]),
    "hoard shared memory": hoard_shared,
    "map a file": map_a_file,
    "reserve": lambda: HOARD.append(np.empty(1 << 30, np.uint8)),
    "abort": os.abort,
    "exit": lambda: os._exit(0),
    "crash twice": crash_twice,
    "chatter": chatter,
}


class Unruly(bowls.Bowl):
    def __init__(self, site):
        super().__init__(site)
        self._params = site.params
        if size := site.params.get("size"):
            self.blocks = {"x": bowls.tersefed.Block(size)}
        self._misbehave("build")

    def operator(self, z):
        self._misbehave("step")
        return super().operator(z)

    def _misbehave(self, when):
        if deed := self._params.get(when):
            Path("begun").write_text(str(os.getpid()))
            DEEDS[deed]()


def job(**params):
    return {"task": {"kind": "custom", "params": params}}


def loading(site):
    """Its DataLoader has subprocesses, each of which maps all of this process's memory."""
    import torch

    hoard(150)
    rows = torch.utils.data.TensorDataset(torch.randn(64, 3), torch.randn(64, 1))
    loader = torch.utils.data.DataLoader(rows, 16, num_workers=2, persistent_workers=True)
    return bowls.tersefed.TorchTask(torch.nn.Linear(3, 1), torch.nn.functional.mse_loss, loader)
