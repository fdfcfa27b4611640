"""SIGKILL of the coordinator at 50 seeded moments loses no accepted job and no finished result."""

import random
import signal
from contextlib import closing, suppress

import numpy as np
import pytest

import bowls
from fleet import SUDDEN_DEATH, paced_job
from hub import eventually
from tersefed import Result
from tersefed_client.connection import UnreachableError
from tersefed_client.remote import Remote
from tersefed_core.job import Job

# The function to die in, which of its calls, and the most lines into it.
PHASES = {
    "submit": ("Scheduler.submit", range(1, 2), 200),
    "set-up": ("Scheduler.deliver", range(1, 3), 40),
    "rounds": ("Scheduler.deliver", range(5, 150), 15),
    "saves": ("RunFiles.save_checkpoint", range(1, 3), 36),
    "end": ("Store.finish", range(1, 2), 90),
}


def moments(count):
    rng = random.Random(0)
    phases = list(PHASES.values()) * (count // len(PHASES))
    rng.shuffle(phases)
    return [f"{place} {rng.choice(calls)} {rng.randint(1, most)}" for place, calls, most in phases]


class Witness:
    """Keeps the queue supplied, and remembers all that the coordinator ever told it."""

    def __init__(self, remote, start):
        self.remote, self.start = remote, start
        self.attempts, self.accepted, self.results = 0, {}, {}

    def submit(self):
        """Each job has an answer of its own, and every second one a model to start from."""
        self.attempts += 1
        job, init = Job.load(paced_job(0.2, shift=self.attempts)), self.attempts % 2
        run = self.remote.submit(job, self.start if init else None)
        assert run not in self.accepted
        self.accepted[run] = self.attempts

    def look(self):
        """Checks what it has been told before, and returns whether every run has ended."""
        runs = {run["id"]: run for run in self.remote.status()["runs"]}
        assert runs.keys() >= self.accepted.keys()
        assert all(runs[run]["ended"] for run in self.results)
        for run in runs.keys() - self.results.keys():
            if runs[run]["ended"]:
                self.results[run] = self.result(run)
        return all(run["ended"] for run in runs.values())

    def result(self, run):
        return self.remote.describe(run)["record"], b"".join(self.remote.model_bytes(run))


@pytest.mark.slow
def test_fifty_kills_lose_nothing(fleet):
    workers = [fleet.bowl(0), fleet.bowl(1)]
    start = fleet.client.wait(fleet.client.submit(paced_job(shift=-100))).model
    fleet.coordinator.kill()
    fleet.coordinator.wait()

    serve = ["serve", "--state", fleet.state, "--listen", fleet.address]
    with closing(Remote(fleet.state / "identity.json")) as remote:
        witness = Witness(remote, start)
        for moment in moments(50):
            coordinator = fleet.start(*serve, "--plugin", SUDDEN_DEATH, KILL_AT=moment)

            def died(coordinator=coordinator):
                with suppress(UnreachableError):
                    if witness.look():
                        witness.submit()
                return coordinator.poll() is not None

            eventually(died)
            coordinator.ends(-signal.SIGKILL)

        fleet.serve()
        eventually(lambda: remote.persist(witness.look, 10))
        assert len(witness.accepted) >= 10
        assert all(witness.result(run) == seen for run, seen in witness.results.items())

    assert all(worker.poll() is None for worker in workers)
    for run in witness.results:
        result = fleet.client.result(run)
        assert_whole(result, witness.accepted.get(run))
    assert sum(fleet.client.describe(run)["starts"] > 1 for run in witness.results) >= 10


def assert_whole(result: Result, accepted_shift):
    """A job whose acceptance was never heard of may be there too, and is then as good as any."""
    shift = result.record["job"]["task"]["params"]["shift"]
    assert accepted_shift in (None, shift)
    assert result.status == "converged"
    np.testing.assert_allclose(result.tensors["x"], bowls.solution([0, 1]) + shift, atol=1e-3)
    assert [point["round"] for point in result.curve] == list(range(1, result.rounds + 1))
    # Only a run that kept its model to start from was ever this far from its answer.
    if shift > 0 and shift % 2:
        assert max(point["loss"] or 0 for point in result.curve) > 4 * (shift + 90) ** 2
