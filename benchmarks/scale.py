"""Start-up, a thousand workers on real streams, and ten thousand sites in simulation. Linux."""

import argparse
import subprocess
import sys
import time
import tomllib

import numpy as np

import tersefed
from rig import PEERS, TERSEFED, print_table, rig

VALUES = 10_000
FEDAVG = """
task.kind = "custom"
method = {name = "fedavg", codec_up = "none", codec_down = "none", period = 1}
"""
MASKED = {
    "method": {"name": "fedavg", "codec_up": "shared:8", "codec_down": "none", "period": 1},
    "privacy": {"secure_aggregation": True},
}
CROWD_RUNS = (0.1, 60, True), (0.1, 60, False)
ADDING = ["job.toml", "--task", "ours:Adding", "--out", "result", "--overwrite"]


def timed(stand, *arguments):
    """The command's seconds, and when it began."""
    began = time.time()
    command = [TERSEFED, *map(str, arguments)]
    subprocess.run(
        command, cwd=stand.folder, env=stand.environment, check=True, capture_output=True
    )
    return time.time() - began, began


def start_up(stand):
    helps, first_rounds = [], []
    for _ in range(7):
        helps.append(timed(stand, "--help")[0])
        (stand.folder / "clock").write_text("")
        _, began = timed(stand, "run", *ADDING, "--sites", 4, "--set", "stop.rounds=2")
        # Worker 0 is called for the second time just after round 1 has ended.
        first_rounds.append(float((stand.folder / "clock").read_text().split()[1]) - began)
    rows = [("`tersefed --help`", helps), ("`run` to the end of round 1, 4 workers", first_rounds)]
    print_table(["Start-up", "Median s"], [(name, f"{np.median(t):.2f}") for name, t in rows])


def table_worker(stand):
    rng = np.random.default_rng(0)
    rows = [
        f"{x:.3f},{rng.choice(['a', 'b'])},{int(x + rng.normal() > 0)}"
        for x in rng.normal(size=500)
    ]
    (stand.folder / "small.csv").write_text("\n".join(["x,kind,y", *rows]))
    with stand.federation() as client:
        stand.worker(client, 0, "--data", "small.csv")
        client.wait(client.submit({"task": {"kind": "logistic", "target": "y"}}))
    stand.weigh()
    print(f"A worker with 500 rows peaks at {stand.peak_megabytes['worker-0000']:.0f} MB.\n")


def round_milliseconds(curve):
    """Of the later rounds, in which most sites are no longer asked for the first time."""
    return 1000 * np.mean(np.diff([point["seconds"] for point in curve])[len(curve) // 2 :])


def crowd(stand, workers=1000, processes=20):
    rows = []
    with stand.federation() as client:
        each = workers // processes
        for first in range(0, workers, each):
            tokens = [client.invite(f"site-{index:04}") for index in range(first, first + each)]
            (stand.folder / f"{first}").write_text("\n".join(tokens))
            stand.start(f"crowd-{first}", sys.executable, PEERS / "crowd.py", first, first)
        stand.until(lambda: all(site["online"] for site in client.status()["sites"]))
        for fraction, rounds, masked in CROWD_RUNS:
            sets = {"sites": {"fraction": fraction}, "stop": {"rounds": rounds}}
            sets |= MASKED if masked else {}
            run = client.submit(tomllib.loads(FEDAVG) | sets)
            result = client.wait(run)
            assert (result.status, result.rounds) == ("finished", rounds), result.message
            stand.weigh()
            sampled, taken = round(fraction * workers), round_milliseconds(result.curve)
            dropped = sum(event["kind"] == "left" for event in client.describe(run)["events"])
            peak = f"{stand.peak_megabytes['server']:.0f}"
            slowest = 1000 * np.diff([point["seconds"] for point in result.curve]).max()
            times = f"{taken:.0f}", f"{taken / sampled:.2f}", f"{slowest:.0f}"
            rows.append([sampled, "yes" if masked else "no", rounds, *times, dropped, peak])
    columns = ["Masked", "Rounds", "ms a round", "ms a site", "Slowest, ms", "Streams lost", "MB"]
    print_table([f"Sampled of {workers:,} workers", *columns], sorted(rows))


def simulation(stand):
    rows = []
    for sites, fraction in ((1000, 0.1), (10_000, 0.01), (10_000, 0.02)):
        sets = ["--set", f"sites.fraction={fraction}", "--set", "stop.rounds=200"]
        name = f"{sites}-{fraction}"
        stand.start(name, TERSEFED, "simulate", *ADDING, "--sites", sites, *sets)
        stand.until(lambda name=name: stand.processes[name].poll() is not None)
        taken = round_milliseconds(tersefed.Result.load(stand.folder / "result").curve)
        peak = stand.peak_megabytes[name]
        rows.append([f"{sites:,}", round(sites * fraction), f"{taken:.0f}", f"{peak:,.0f}"])
    print_table(["Simulated sites", "Sampled", "ms a round", "MB"], rows)


PARTS = {part.__name__: part for part in (start_up, table_worker, crowd, simulation)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(PARTS), choices=PARTS)
    for part in parser.parse_args().only:
        with rig(BENCH_SIZE=VALUES, BENCH_CLOCK="clock") as stand:
            (stand.folder / "job.toml").write_text(FEDAVG)
            PARTS[part](stand)
