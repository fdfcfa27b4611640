"""How long an operator's commands and their Python twins take, as a coordinator's data grows.

    python benchmarks/commands.py

Each coordinator is a real `tersefed serve` on loopback. Its past is made up, and its sites are
invited but away. Every run has all of the sites. A time is the median of three.
"""

import subprocess
import time
from collections import defaultdict
from dataclasses import astuple, dataclass, fields
from statistics import median

import numpy as np

from made_up import ENDLESS, first_round, rewriting_history
from rig import TERSEFED, print_table, rig
from tersefed_core.coordinator.instructions import Row
from tersefed_core.coordinator.record import Outcome
from tersefed_core.documents import Document

REPEATS = 3


@dataclass
class Size:
    sites: int
    past_runs: int
    queued_runs: int
    rounds: int
    """Of run 1, which is the one exported."""
    parameters: int


SIZES = {
    "small": Size(10, 20, 20, 2_000, 100_000),
    "large": Size(500, 1000, 1000, 100_000, 5_000_000),
}


def write_history(state, size):
    real = first_round(size.sites)
    names = sorted(real.sites)
    model = Document(real.model.fields, {"x": np.random.default_rng(0).random(size.parameters)})
    record = real.record | {"status": "finished", "rounds": size.rounds}
    rows = [
        Row(at, at / 30, 1 / at, 1 + 1 / at, at, at, at, at, {}, ())
        for at in range(1, size.rounds + 1)
    ]
    with rewriting_history(state) as (store, callers):
        for name in names:
            callers.invite(name, "site", 3600, "ada")
        entries = [
            store.accept(ENDLESS, names, None, "ada")
            for _ in range(size.past_runs + size.queued_runs)
        ]
        store.history.append(entries[0].id, names, rows)
        for entry in entries[: size.past_runs]:
            store.finish(entry, Outcome(record, model if entry.id == 1 else None))


def measure(size):
    """Seconds, by operation and by how it was asked for."""
    seconds = defaultdict(list)

    def timed(key, call, *arguments):
        start = time.perf_counter()
        answer = call(*arguments)
        seconds[key].append(time.perf_counter() - start)
        return answer

    with rig() as bench:
        write_history(bench.folder / "hub", size)
        (job := bench.folder / "job.toml").write_text('[task]\nkind = "custom"\n')

        def command(*words):
            line = [TERSEFED, *map(str, words), "--state", "hub"]
            options = {"cwd": bench.folder, "env": bench.environment, "capture_output": True}
            done = timed((words[0], "command"), lambda: subprocess.run(line, **options))
            assert not done.returncode, done.stderr
            return done.stdout

        with bench.federation() as client:
            python = {
                "invite": client.invite,
                "revoke": client.revoke,
                "submit": client.submit,
                "stop": client.stop,
                "status": lambda: client.status(ended_runs=20),  # as the command shows
                "export": lambda run, _, out: client.result(run).save(out),
            }

            def call(name, *arguments):
                return timed((name, "Python"), python[name], *arguments)

            client.status(1)  # it connects
            for trial in range(REPEATS):
                for ask in (command, call):
                    name = f"{ask.__name__}-{trial}"
                    ask("invite", name)
                    ask("revoke", name)
                    ask("stop", int(ask("submit", job)))
                    ask("status")
                    ask("export", 1, "--out", bench.folder / name)
    return {key: median(taken) for key, taken in seconds.items()}


if __name__ == "__main__":
    print_table(
        ["Coordinator", *(field.name.replace("_", " ") for field in fields(Size))],
        [[name, *(f"{count:,}" for count in astuple(size))] for name, size in SIZES.items()],
    )
    measured = {name: measure(size) for name, size in SIZES.items()}
    columns = [(way, size) for way in ("command", "Python") for size in SIZES]
    print_table(
        ["Milliseconds", *(f"{way}, {size}" for way, size in columns)],
        [
            [name, *(f"{1000 * measured[size][name, way]:,.0f}" for way, size in columns)]
            for name in ("invite", "status", "submit", "export", "stop", "revoke")
        ],
    )
