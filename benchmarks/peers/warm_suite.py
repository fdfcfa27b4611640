"""One case of the suite, with its data and PyTorch loaded before any system's clock starts."""

import json
import os
from pathlib import Path

import tersefed
import workloads

CASE = json.loads(os.environ["BENCH_CASE"])
task = workloads.task


def site(index):
    return tersefed.Site(
        "site", data=Path(CASE["data"]), index=index, count=CASE["sites"], params=CASE["params"]
    )


workloads.pieces(site(0))
