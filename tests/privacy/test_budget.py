import json
import re
import subprocess
import sys

import numpy as np
import pytest

import private_tables as study
from private_tables import PrivateBench
from tersefed_core.coordinator.run import Run
from tersefed_core.errors import DamagedError, InputError
from tersefed_core.job import Job
from tersefed_core.methods.method import MethodSettings
from tersefed_core.methods.private.descent import Action, DpDescent
from tersefed_core.privacy import budget
from tersefed_core.privacy.accountant import Mechanism
from tersefed_core.privacy.budget import Budget
from tersefed_core.tables.private.study import Study
from tersefed_proto.frames import pack


@pytest.fixture
def submit(tmp_path):
    """Runs a job on new processes of three sites, of which s01 has a budget of 2."""
    data = study.files(tmp_path)

    def run(job, uid):
        bench = PrivateBench(job, data, tmp_path, {"s01": 2})
        bench.run = Run(1, bench.job, bench.names, pack, uid=uid)
        return bench.finish().record

    return run


def spent(folder):
    return [Budget(folder / name).spent() for name in ("s00", "s01", "s02")]


def test_a_job_past_the_budget_is_refused_before_any_site_spends(submit, tmp_path):
    assert submit(study.job(epsilon=1.5), "a")["status"] == "finished"
    study.write(tmp_path / "s01.csv", study.lines(99, seed=5))
    refused = submit(study.job(epsilon=0.6), "b")
    assert "epsilon = 0.6, and the site's privacy budget has 0.5 of 2 left" in refused["message"]
    assert spent(tmp_path) == [1.5] * 3
    assert submit(study.job(epsilon=0.5, min_rows=1, rows=999), "c")["status"] == "finished"
    assert Budget(tmp_path / "s01", 2).left() == 0


def test_a_budget_takes_no_exact_job_and_no_large_delta(submit, tmp_path):
    assert "takes only private jobs" in submit({"task": study.job()["task"]}, "a")["message"]
    assert "delta = 0.0001" in submit(study.job(delta=1e-4), "b")["message"]
    assert spent(tmp_path) == [0] * 3


def test_a_restored_coordinator_gets_no_more_of_a_run_that_is_paid_for(submit, tmp_path, used):
    submit(study.job(), "a")
    assert "used up the run's ε" in submit(study.job(), "a")["message"]
    assert (spent(tmp_path), used("s01")) == ([1] * 3, pytest.approx(1))


def test_too_few_rows_cost_nothing_if_declared_and_little_if_not(submit, tmp_path):
    with pytest.raises(InputError, match=r"120 rows are too few.* needs about 380 rows"):
        submit(study.job(min_rows=None, rows=120), "a")
    assert spent(tmp_path) == [0] * 3
    assert "min_rows asks for 5,000" in submit(study.job(min_rows=5000), "b")["message"]
    assert spent(tmp_path) == [0.06] * 3


@pytest.mark.parametrize("levels", [1, 10, 200])
def test_the_count_is_sharp_enough_to_tell_too_few_rows_from_enough(levels):
    columns = {"ward": {"levels": [*range(levels)]}, "outcome": study.TARGETS["logistic"]}
    job = Job.load(study.job(task={"columns": columns}, min_rows=None))
    own = Study.of(job.task)
    method = DpDescent(MethodSettings(), own.layout)
    method.keep_within(job.privacy)
    assert method.sums[Action.COUNT].deviation < own.rows_needed(job.privacy) / 3.5


def test_sites_that_cannot_share_the_noise_need_more_rows_and_are_told_why(tmp_path):
    data = study.files(tmp_path, 9, 100)
    budgets = dict.fromkeys(data, 9)
    stopped, finished, shared = (
        PrivateBench(study.job(epsilon=epsilon, min_rows=fewest), data, None, own).finish()
        for epsilon, fewest, own in ((0.2, None, budgets), (1, 0, budgets), (1, 0, {}))
    )
    alone = Study.of(stopped.job.task).rows_needed(stopped.job.privacy)
    needed = re.search(r"needs about ([\d,]+) rows", stopped.record["message"])[1]
    assert int(needed.replace(",", "")) == pytest.approx(3 * alone, rel=0.05)
    assert "noise is 3.0 times" in stopped.record["message"]
    assert "noise is 3.0 times" in str(finished.record["notes"])
    assert "noise is" not in str(shared.record["notes"])


def test_nothing_leaves_if_its_cost_cannot_be_saved(submit, monkeypatch, draws):
    def full(path):
        raise OSError("No space left on device")

    monkeypatch.setattr(budget, "replacing", full)
    assert "cannot record the ε that it spends" in submit(study.job(), "a")["message"]
    assert not draws


def test_a_second_allowance_cannot_take_a_run_past_its_epsilon():
    accounts, promise = Budget(None), (1.0, 1e-9)
    steps = [accounts.charge("a", promise, Mechanism.sampled(*promise, 0.1, 3)) for _ in range(4)]
    assert steps == [1, 0, 0, None]
    assert accounts.charge("a", promise, Mechanism.sampled(*promise, 0.2, 3)) is None
    assert accounts.charge("b", promise, Mechanism(2.0, 1e-9)) is None


@pytest.mark.parametrize(
    "damage", [lambda text: text[:40], lambda text: text.replace("1.0", "0.1")]
)
def test_a_damaged_account_is_never_taken_for_an_empty_one(damage, tmp_path):
    Budget(tmp_path).charge("a", (1.0, 1e-9), Mechanism(1.0, 1e-9))
    path = tmp_path / budget.FILE
    path.write_text(damage(path.read_text()))
    with pytest.raises(DamagedError):
        Budget(tmp_path, 5).require_room("b", (1.0, 1e-9))


_SPENDER = """
import sys
from pathlib import Path
from tersefed_core.privacy.accountant import Mechanism
from tersefed_core.privacy.budget import Budget
while Budget(Path(sys.argv[1]), 1).charge("a", (1, 1e-9), Mechanism(1, 1e-9, 1e-4)) is not None:
    print(flush=True)
"""


def test_all_that_was_sent_is_on_disk_after_a_kill(tmp_path):
    sent = 0
    for kills, wanted in enumerate([1, 7, 20], 1):
        with subprocess.Popen(
            [sys.executable, "-c", _SPENDER, tmp_path], stdout=subprocess.PIPE
        ) as own:
            sent += len(own.stdout.read(wanted))
            own.kill()
            sent += len(own.stdout.read())
        [account] = json.loads((tmp_path / budget.FILE).read_text())["accounts"]
        assert sent <= round(account["used"] * 1e4) <= sent + kills
        assert Budget(tmp_path, 1).left() == 0


@pytest.mark.parametrize("seed", range(8))
def test_faults_neither_lose_a_run_nor_take_it_past_its_epsilon(seed, tmp_path, used):
    rng, job = np.random.default_rng(seed), study.job(epsilon=4) | {"sites": {"quorum": 2}}
    partners = [("s00", "s01")] * (seed % 2)
    bench = PrivateBench(job, study.files(tmp_path, 3, 700), tmp_path, {"s00": 4}, partners)
    bench.connect()
    for round in [seed % 6 + 1, *sorted(rng.choice(range(8, 22), 2))]:
        bench.play_to_round(round)
        for name in rng.permutation(bench.names)[:2]:
            while bench.links[name][0]:
                bench.work(name)
        fault = (seed // 2 + round) % 4
        if fault == 0:
            bench.restart_coordinator()
        elif fault == 1:
            bench.restart_site(rng.choice(bench.names))
        for name in list(bench.links):
            bench.cut(name)
        if fault == 2:
            bench.connect("s00", "s01")
            bench.play(until=lambda round=round: bench.record["rounds"] > round + 1)
            bench.wait(200)
            bench.play_to_round(bench.record["rounds"] + 2)
        bench.connect()
    bench.play()
    assert bench.record["status"] == "finished", bench.record["message"]
    assert max(map(used, bench.names)) < 1 + 1e-9 and spent(tmp_path) == [4] * 3
    weights = bench.run.outcome.model.arrays["weights"][:2, 0]
    assert weights == pytest.approx([0.05 * 50, -0.5 * 5], rel=0.3)


def test_a_run_says_why_it_has_no_metrics(tmp_path):
    few = PrivateBench(study.job(), study.files(tmp_path)).finish()
    bench = PrivateBench(study.job(epsilon=4), study.files(tmp_path, 3, 700), tmp_path)
    bench.connect()
    bench.play_to_round(9)
    bench.work("s00")
    bench.restart_site("s00")
    assert "as the run ended before them" in str(bench.finish().record["notes"])
    assert "as they would be mostly noise" in str(few.record["notes"])
