"""Faults in real processes: how soon they are noticed, what they cost, and whether memory grows.

    python benchmarks/recovery.py               # about two minutes
    python benchmarks/recovery.py --idle 900    # only: do idle links stay up for so many seconds?

Everything runs on loopback with the default heartbeat, through the installed command.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fleet import Fleet, paced_job
from hub import Relay, eventually
from tersefed import Client
from tersefed_client.connection import Connection
from tersefed_client.remote import Remote
from tersefed_proto import service
from tersefed_proto.identity import IDENTITY_FILE, Identity
from tersefed_proto.tersefed_pb2 import SubmitPart

SITES, TRIALS = 3, 4
OUTAGE_SECONDS = 4
"""Long enough for the workers' pauses between attempts to reach their longest."""


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def show_seconds(measure, seconds, target):
    show(measure, f"{min(seconds):.2f} to {max(seconds):.2f} s", target)


@contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder, closing(Fleet(Path(folder))) as fleet:
        fleet.serve()
        yield fleet


def submit_endless(fleet, pause):
    job = paced_job(step_size=1e-6, pause=pause) | {"stop": {"tolerance": 0, "rounds": 10**9}}
    run = fleet.client.submit(job)
    fleet.advances(run)
    return run


def online(client):
    return {site["name"] for site in client.status()["sites"] if site["online"]}


def seconds_until(condition):
    start = time.perf_counter()
    eventually(condition, 120)
    return time.perf_counter() - start


def crash_once(fleet, run):
    """Seconds until the workers are back, from then until a new round, and of lost work."""
    before = fleet.record(run)
    fleet.coordinator.kill()
    time.sleep(OUTAGE_SECONDS)
    fleet.serve()
    with Client(fleet.state) as client:  # the old one is still pausing between attempts
        back = seconds_until(lambda: len(online(client)) == SITES)
        resumed = [e for e in client.describe(run)["events"] if e["kind"] == "resumed"][-1]["round"]
        going = seconds_until(lambda: client.describe(run)["record"]["rounds"] > resumed)
    with closing(Remote(fleet.state / IDENTITY_FILE)) as remote:
        kept = next(remote.curve(run, resumed - 1)).values[0, 1] if resumed else 0.0
    return back, going, max(before["seconds"] - kept, 0.0)


def crashes(fleet, run):
    rng, trials = random.Random(0), []
    for _ in range(TRIALS):
        time.sleep(rng.uniform(2, 4))
        trials.append(crash_once(fleet, run))
    back, going, lost = zip(*trials, strict=True)
    show_seconds("Coordinator started again → all workers are back", back, "")
    show_seconds("Workers are back → the run goes on", going, "5 s")
    show_seconds("Work lost to `kill -9` of the coordinator", lost, "5 s, or one round")


def lost_workers(fleet, run, workers):
    def noticed(name):
        return seconds_until(lambda: name not in online(fleet.client))

    killed = []
    with closing(Relay(fleet.address)) as relay:
        for _ in range(TRIALS):
            workers[0].kill()
            killed.append(noticed("s0"))
            workers[0] = fleet.bowl(0)
            fleet.advances(run)
        show_seconds("A killed worker is noticed", killed, "1 s")

        workers[1].kill()
        noticed("s1")
        fleet.bowl(1, "--address", relay.address)
        fleet.advances(run)
        workers[0].send_signal(signal.SIGSTOP)
        relay.swallowing, start, seconds = True, time.perf_counter(), {}

        def both_noticed():
            for name in {"s0", "s1"} - online(fleet.client):
                seconds.setdefault(name, time.perf_counter() - start)
            return len(seconds) == 2

        eventually(both_noticed, 120)
    show("A frozen worker (`SIGSTOP`) is noticed", f"{seconds['s0']:.1f} s", "30 s")
    show("A silently cut worker is noticed", f"{seconds['s1']:.1f} s", "30 s")


def resident_mib(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024


def narrow_connection(fleet):
    """With gRPC's own window, the caller's library would swallow a whole curve unasked."""
    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with mock.patch.object(service, "CLIENT_OPTIONS", [*narrow, *service.CLIENT_OPTIONS]):
        return Remote(fleet.state / IDENTITY_FILE)


def memory(fleet):
    """A worker is killed and started again every 1,000 rounds, and a reader stalls at 3,000."""
    workers, sizes = [fleet.bowl(index) for index in range(SITES)], {}
    run = submit_endless(fleet, pause=0)
    with closing(narrow_connection(fleet)) as reader:
        curve = reader.curve(run, with_sites=True)
        for thousands in range(1, 21):
            while fleet.record(run)["rounds"] < 1000 * thousands:
                time.sleep(0.1)
            sizes[thousands] = resident_mib(fleet.coordinator)
            if thousands == 3:  # the second of its two blocks is left waiting
                next(curve)
            index = thousands % SITES
            workers[index].kill()
            workers[index] = fleet.bowl(index)
        assert list(curve)[-1].values[-1, 0] > 19_000, "the reader's call was not held up"
    early, late = sizes[2], sizes[20]
    figure = f"{early:.1f} → {late:.1f} MiB ({late / early - 1:+.1%})"
    show("Coordinator's memory, round 2,000 → 20,000", figure, "+10%")


def idle(fleet, seconds):
    """A worker has only heartbeats on its link, and a call that sends nothing has only pings."""

    def hesitant():
        time.sleep(seconds)
        yield SubmitPart(job_json=json.dumps(paced_job()))

    worker = fleet.bowl(0)
    worker.says("is connected")
    connection = Connection(Identity.load(fleet.state / IDENTITY_FILE))
    with closing(connection), connection.explained():
        run = connection.call("Submit", hesitant()).run
    show(f"A call that was silent for {seconds:g} s", fleet.client.wait(run).status, "converged")
    show("Reconnections of an idle worker", str(worker.output.count("is connected") - 1), "0")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--idle", type=float, metavar="SECONDS")
    idle_seconds = parser.parse_args().idle
    os.environ["OMP_NUM_THREADS"] = "1"
    show("Measure", "Result", "Target")
    show("---", "---", "---")
    if idle_seconds:
        with serving() as fleet:
            return idle(fleet, idle_seconds)
    with serving() as fleet:
        workers = [fleet.bowl(index) for index in range(SITES)]
        run = submit_endless(fleet, pause=0.02)
        crashes(fleet, run)
        lost_workers(fleet, run, workers)
    with serving() as fleet:
        return memory(fleet)


if __name__ == "__main__":
    main()
