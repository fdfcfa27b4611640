"""What a comparison runs, and what it says."""

import csv
import re
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
import pytest

import bowls
import tersefed
from local_tasks import Softmax
from masha_tracing import Game
from tersefed.comparison.compare import Contest, hold
from tersefed.federation import Setup
from tersefed_core.job import Job

QUICK = bowls.job(stop={"tolerance": 1e-3})


def compare(job=QUICK, **options):
    return tersefed.compare(job, **{"task": bowls.Bowl, "sites": 2, "seeds": 1} | options)


def names(comparison, *keys):
    return {tuple(row[key] for key in keys) for row in comparison.rows}


@pytest.mark.slow
def test_figures_are_medians_of_the_runs_that_simulate_gives():
    method = "pp-masha1 codec=randk:0.5 sites.fraction=0.5"
    comparison = compare(QUICK | {"seed": 5}, methods=method, seeds=3)
    job = QUICK | {"sites": {"fraction": 0.5}}
    job["method"] = {"name": "pp-masha1", "codec_up": "randk:0.5", "codec_down": "randk:0.5"}
    alone = [tersefed.simulate(job | {"seed": s}, task=bowls.Bowl, sites=2) for s in (5, 6, 7)]
    assert [(run["seed"], run["bytes"]) for run in comparison.runs] == [
        (seed, result.bytes) for seed, result in enumerate(alone, 5)
    ]
    [row] = comparison.rows
    assert len({result.bytes for result in alone}) == 3
    assert (row["method"], row["codec"]) == ("pp-masha1 sites.fraction=0.5", "randk:0.5")
    assert row["bytes"] == median(result.bytes for result in alone)
    assert row["rounds"] == median(result.rounds for result in alone)


def test_the_default_rivals_suit_the_job():
    assert names(compare(), "method") == {("lbfgs",), ("masha1",)}
    game = compare(QUICK | {"method": {"name": "vr-masha1"}}, task=Game(sites=2).task)
    expected = ["vr-masha1", "mixed-extragradient", "masha1", "masha2", "extragradient"]
    assert names(game, "method") == {(name,) for name in expected}
    assert ("mixed-extragradient", "none") in names(game, "method", "codec")
    training = compare(bowls.job(method={"name": "fedavg", "period": 2}, stop={"rounds": 3}))
    assert names(training, "method", "status") == {("fedavg", "finished"), ("adaptive", "finished")}


def test_a_note_names_the_masked_rows_if_others_are_not_masked():
    [note] = compare(methods="auto,masha1").notes
    assert "with masks" in note
    assert "lbfgs" in note
    assert "masha1" not in note
    for masks in (False, True):
        job = QUICK | {"privacy": {"secure_aggregation": masks}}
        assert compare(job, methods="auto,masha1").notes == []


def test_under_sampling_the_rival_is_the_default_for_fleets():
    job = {"task": {"kind": "custom"}, "sites": {"fraction": 0.5}, "stop": {"rounds": 3}}
    sampled = compare(job | {"method": {"name": "fedavg", "period": 2}}, task=Softmax, sites=6)
    assert names(sampled, "status") == {("finished",)}
    compressing = {name for name, codec in names(sampled, "method", "codec") if codec != "none"}
    assert compressing == {"fleet"}


def test_a_codec_that_does_not_suit_one_method_spares_the_others():
    comparison = compare(methods=["masha1,masha2", "ceg codec=none"], codecs="topk:0.5, none")
    assert names(comparison, "method", "codec", "status") == {
        ("masha1", "topk:0.5", "refused"),
        ("masha1", "none", "converged"),
        ("masha2", "topk:0.5", "converged"),
        ("masha2", "none", "converged"),
        ("ceg", "none", "converged"),
    }
    assert comparison.rows[-1]["status"] == "refused"
    assert "not unbiased" in comparison.notes[0]


def test_a_grid_of_steps_is_ranked():
    job = bowls.job(stop={"tolerance": 1e-3, "rounds": 120})
    rows = compare(job, methods="extragradient", steps=[9, 0.001, 0.15, 0.3]).rows
    assert [(row["step"], row["status"]) for row in rows] == [
        ("0.3", "converged"),
        ("0.15", "converged"),
        ("0.001", "unconverged"),
        ("9", "diverged"),
    ]


def test_each_method_keeps_those_of_the_jobs_keys_that_it_has():
    job = QUICK | {"method": {"name": "masha1", "batches": 2}}
    comparison = compare(job, methods=["masha2", "lbfgs", "fedavg stop.rounds=2"])
    records = {e.row["method"]: e.trials[0].record for e in comparison.entries}
    assert records["masha2"]["job"]["method"]["batches"] == 2
    assert records["lbfgs"]["status"] == "converged"
    assert records["fedavg stop.rounds=2"]["rounds"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "lbfgs,mahsa1"}, "Did you mean 'masha1'"),
        ({"methods": ["lbfgs", "masha1 bacthes=2"]}, "Did you mean 'batches'"),
        ({"methods": "masha1 masha2"}, "KEY=VALUE"),
        ({"methods": "masha1 codec='none"}, "Cannot read"),
        ({"methods": ["lbfgs", "masha1 codec=topk:0.3"]}, "not unbiased"),
        ({"codecs": "none,rotat:4"}, "Did you mean 'rotate'"),
        ({"codecs": "none,rotate:99"}, "rotate"),
        ({"steps": "0.1,fast"}, "step_size"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": [0, 1]}, "a count"),
        ({"methods": [{"name": "masha1"}]}, "as text"),
        ({"method": "masha1"}, "key of the job"),
        ({"plugin": ["mine.py"]}, "Did you mean 'plugins'"),
        ({"processes": True, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_a_slip_is_named_before_anything_runs(options, message):
    built = []
    with pytest.raises(tersefed.InputError, match=message):
        compare(task=built.append, **options)
    assert not built


@pytest.mark.parametrize("task", [bowls.Bowl(tersefed.Site("a")), lambda: None, tersefed.Task])
def test_a_task_that_does_not_take_the_site_is_named(task):
    with pytest.raises(tersefed.InputError, match="takes one argument"):
        compare(task=task)


def test_a_codec_that_returns_no_bytes_spares_the_others():
    @tersefed.register("array")
    class Array(tersefed.Codec):
        forms, delta = ("contractive",), 1.0

        def encode(self, vector, seed):
            return vector

        def decode(self, payload, seed):
            return payload

    comparison = compare(methods="masha2", codecs="array,none")
    assert [row["status"] for row in comparison.rows] == ["converged", "refused"]
    assert "must return bytes" in comparison.notes[0]


def test_a_fault_in_the_data_is_an_error_and_not_a_table(tmp_path):
    (tmp_path / "a.npz").write_text("no archive")
    for methods in ((), "masha1,masha2"):
        with pytest.raises(tersefed.InputError, match=r"not an \.npz"):
            tersefed.compare({"task": {"kind": "bilinear"}}, tmp_path / "a.npz", methods=methods)


def test_an_interruption_keeps_the_runs_that_ended():
    def watch(entry, ended, count):
        if ended == 3:
            raise KeyboardInterrupt

    contest, setup = Contest(["lbfgs", "masha1"]), Setup(task=bowls.Bowl, sites=2)
    comparison = hold(contest, Job.load(QUICK), setup, watch=watch)
    assert names(comparison, "method", "seeds") == {("lbfgs", 2), ("masha1", 1)}
    assert comparison.notes[0] == "Interrupted: 3 of the runs did not end."


@pytest.mark.slow
def test_real_processes_give_the_same_table():
    options = {"methods": ["lbfgs", "masha1", "ceg step_size=theory"], "seeds": 2}
    real, simulated = compare(processes=True, **options), compare(**options)
    assert [run | {"seconds": 0} for run in real.runs] == [
        run | {"seconds": 0} for run in simulated.runs
    ]
    assert real.rows[-1]["status"] == "refused"


@pytest.mark.slow
def test_the_command(tmp_path):
    (tmp_path / "job.toml").write_text('[task]\nkind = "custom"\n')
    command = [sys.executable, "-m", "tersefed", "compare", "job.toml", "--out", "out"]
    command += ["--task", f"{bowls.__file__}:Bowl", "--sites", "2", "--seeds", "2"]
    command += ["--method", "masha1", "--method", "lbfgs", "--set", "stop.tolerance=1e-3"]
    first = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert first.returncode == 0, first.stderr
    assert re.search(r"lbfgs .* converged .*\n.*masha1 +rotate:4 +converged", first.stdout)
    tables = {
        name: list(csv.DictReader((tmp_path / "out" / name).read_text().splitlines()))
        for name in ("comparison.csv", "runs.csv")
    }
    assert [row["method"] for row in tables["comparison.csv"]] == ["lbfgs", "masha1"]
    assert [row["seed"] for row in tables["runs.csv"]] == ["0", "1", "0", "1"]
    with pytest.raises(tersefed.InputError, match="already holds"):
        compare(out=tmp_path / "out")


def test_a_method_with_keys_of_its_own():
    @tersefed.register("plain-descent")
    class Descent(tersefed.Method):
        class Settings(tersefed.Method.Settings):
            rate: float = 1e-3

        def lead(self, lead):
            point = lead.state.point
            while True:
                broadcast = tersefed.Broadcast(packets=[lead.encode(self.lossless, point)])
                [operator] = (yield tersefed.Ask(broadcast, [self.space])).vectors
                lead.observe(point, self.layout.residual(point, operator))
                point = self.layout.project(point - self.settings.rate * operator)

        def apply(self, replica, broadcast):
            replica["point"] = broadcast.packets[0].decode()

        def answer(self, turn):
            _, operator = turn.task.loss_and_operator(turn.replica["point"])
            return tersefed.Answer([turn.encode(self.lossless, operator)])

    job = bowls.job(stop={"tolerance": 1e-3, "rounds": 100})
    assert names(compare(job, methods=["plain-descent", "plain-descent rate=0.3"]), "status") == {
        ("converged",),
        ("unconverged",),
    }


def test_the_manuals_own_method_solves_a_game():
    page = (Path(__file__).parents[2] / "docs/researcher/methods.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {"__name__": "manual"})
    game = Game(twist=2)
    result = game.solve("optimistic", codec_up="rotate:4", codec_down="rotate:4", step_size=0.2)
    assert result.status == "converged"
    np.testing.assert_allclose(result.tensors["z"], game.solution, atol=1e-5)
