"""Milliseconds per FedAvg round and peak memory: tersefed, the wire's floor and the peers.

Every system runs as real processes on loopback, one after the other, with one BLAS thread. Linux.
"""

import argparse
import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np

from rig import PEERS, free_port, isolate, peer_environment, print_table, rig

FLOWER, FLARE = ("flower", "flwr==1.42.*"), ("flare", "nvflare==2.9.*")
CASES = {
    "4x1k": (4, 1000),
    "16x1k": (16, 1000),
    "4x1M": (4, 10**6),
    "4x25M": (4, 25 * 10**6),
    "16x25M": (16, 25 * 10**6),
}
ROUNDS = {1000: 200, 10**6: 40, 25 * 10**6: 6}
SMALL_REPEATS = 4
"""Small rounds vary twofold with the host's other work, so the systems take turns at them."""
POLLING_ROUNDS = 3
"""For the peers that poll, whose rounds take seconds at any size."""


def fedavg(up, down):
    return {"name": "fedavg", "codec_up": up, "codec_down": down}


def ours(method, stand, workers, rounds, masks=True, late=0):
    """With `masks` the daemons insist on them. Where a site may be `late`, it is two trips."""
    client, consent = stand.federation(), [] if masks else ["--allow-unmasked"]
    for index in range(workers):
        part = f"{index + 1}/{workers}"
        stand.worker(client, index, "--task", "ours:Adding", "--part", part, *consent)
    job = {"task": {"kind": "custom"}, "method": method | {"period": 1}, "stop": {"rounds": rounds}}
    client.submit(job | {"sites": {"quorum": workers - late}})
    client.close()


def script(python, name, stand, workers, rounds):
    port = free_port()
    stand.certificates()
    stand.start("server", python(), PEERS / name, "server", port, workers, rounds)
    stand.listening(port)
    for index in range(workers):
        stand.start(f"worker-{index}", python(), PEERS / name, "worker", port, index)


def superlink(stand, workers, rounds):
    tools, port = peer_environment(*FLOWER), free_port()
    stand.environment["PATH"] = f"{tools}:{stand.environment['PATH']}"
    stand.environment["FLWR_HOME"] = str(stand.folder)
    offline = "--disable-runtime-dependency-installation"
    stand.start("server", tools / "flower-superlink", "--insecure", "--port", port, offline)
    stand.listening(port)
    for index in range(workers):
        options = ["--superlink", f"127.0.0.1:{port}", "--node-config", f"index={index}"]
        node = tools / "flower-supernode"
        stand.start(f"worker-{index}", node, "--insecure", "--port", free_port(), *options)
    link = f'[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    (stand.folder / "config.toml").write_text(f'[superlink]\ndefault = "here"\n{link}')
    shutil.copytree(PEERS / "flower_app", stand.folder / "adding")
    stand.start("submit", tools / "flwr", "run", "adding", "here")


def flare(stand, workers, rounds):
    tools, port, admin = peer_environment(*FLARE), free_port(), "admin@example.org"
    sites = [f"site-{index}" for index in range(workers)]
    participants = [
        {"name": "localhost", "type": "server", "fed_learn_port": port},
        {"name": admin, "type": "admin", "role": "project_admin"},
        *({"name": site, "type": "client"} for site in sites),
    ]
    builders = ("workspace.Workspace", "static_file.StaticFile", "cert.Cert", "signature.Signature")
    project = {
        "api_version": 3,
        "name": "bench",
        "participants": [each | {"org": "bench"} for each in participants],
        "builders": [{"path": f"nvflare.lighter.impl.{builder}Builder"} for builder in builders],
    }
    (stand.folder / "project.yml").write_text(json.dumps(project))
    provision = [tools / "nvflare", "provision", "-p", "project.yml"]
    subprocess.run(
        provision, cwd=stand.folder, env=stand.environment, check=True, capture_output=True
    )
    kits = stand.folder / "workspace/bench/prod_00"

    def start(name, side, kit, *settings):
        module = f"nvflare.private.fed.app.{side}.{side}_train"
        options = ["-m", kits / kit, "-s", f"fed_{side}.json", "--set", "secure_train=true"]
        common = ["config_folder=config", "org=bench"]
        stand.start(name, tools / "python", "-m", module, *options, *common, *settings)

    start("server", "server", "localhost")
    stand.listening(port)
    for site in sites:
        start(f"worker-{site}", "client", site, f"uid={site}")
    stand.start("submit", tools / "python", PEERS / "flare_job.py", kits / admin)


SYSTEMS = {
    "floor": partial(script, lambda: sys.executable, "floor.py"),
    "tersefed": partial(ours, fedavg("none", "none"), masks=False),
    "tersefed rotate:4": partial(ours, fedavg("rotate:4", "rotate:4"), masks=False),
    "tersefed int8": partial(ours, fedavg("int8", "int8"), masks=False),
    "tersefed default": partial(ours, {}),
    "tersefed masked": partial(ours, fedavg("shared:8", "rotate:4")),
    "tersefed masked, int8 down": partial(ours, fedavg("shared:8", "int8")),
    "tersefed masked, two trips": partial(ours, fedavg("shared:8", "rotate:4"), late=1),
    "Flower start_server": partial(
        script, lambda: peer_environment(*FLOWER) / "python", "flower_direct.py"
    ),
    "Flower SuperLink": superlink,
    "NVIDIA FLARE": flare,
}
POLLING = ("Flower SuperLink", "NVIDIA FLARE")


def measure(system, workers, size):
    """The median round in milliseconds, and the coordinator's and a worker's peak megabytes."""
    rounds = POLLING_ROUNDS if system in POLLING else ROUNDS[size]
    # Spare rounds keep every process alive until it has been weighed.
    budget = 10 * rounds + 5000 * (size == 1000)
    with rig(BENCH_SIZE=size, BENCH_WORKERS=workers, BENCH_ROUNDS=budget) as stand:
        clock = stand.folder / "clock"
        clock.touch()
        stand.environment["BENCH_CLOCK"] = str(clock)
        SYSTEMS[system](stand, workers, budget)
        stand.until(lambda: clock.read_text().count("\n") > rounds)
        times = np.array(clock.read_text().split()[: rounds + 1], float)
        peaks = stand.peak_megabytes
        worker = max(peak for name, peak in peaks.items() if name.startswith("worker"))
        return 1000 * np.median(np.diff(times)[1:]), peaks["server"], worker


def wanted(system, case):
    """Sixteen large workers are only for our own memory: the peers' would not fit a small host."""
    return case != "16x25M" or system == "tersefed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", default=list(SYSTEMS), choices=SYSTEMS)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    options = parser.parse_args()
    for name, peer in (("Flower", FLOWER), ("FLARE", FLARE)):
        if any(name in system for system in options.systems):
            peer_environment(*peer)
    isolate()
    found = {}
    for case in options.cases:
        steady = [system for system in options.systems if system not in POLLING]
        for system in options.systems + steady * (SMALL_REPEATS - 1) * case.endswith("x1k"):
            if wanted(system, case):
                figures = measure(system, *CASES[case])
                found[system, case] = min(figures, found.get((system, case), figures))
                print(case, system, np.round(figures, 2), file=sys.stderr)
    for title, show in (
        (
            "Milliseconds a round",
            lambda ms, *_: f"{ms:,.{2 if ms < 10 else 1 if ms < 100 else 0}f}",
        ),
        ("Coordinator / worker MB", lambda _, server, worker: f"{server:,.0f} / {worker:,.0f}"),
    ):
        cells = [
            [system, *(show(*found[system, c]) if wanted(system, c) else "" for c in options.cases)]
            for system in options.systems
        ]
        print_table([title, *options.cases], cells)


if __name__ == "__main__":
    main()
