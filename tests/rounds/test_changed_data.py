"""A site comes back with other rows. No model is a mixture of the two unless it says so."""

from functools import partial

import numpy as np
import pytest

import bowls
from bench import Bench

ROUNDS = 30
METHODS = {
    "fedavg": {"name": "fedavg", "period": 2, "batch": 1000},
    "with memory": {"name": "fedavg", "period": 2, "batch": 1000, "codec_up": "topk:0.5"},
    "lupa": {"name": "lupa", "batch": 1000},
    "out of budget": {"name": "descent-ascent", "step_size": 0.01},
}


def write(path, seed, flip=False):
    """`flip` changes no column's statistics, only which label goes with which row."""
    features = np.random.default_rng(seed).normal(size=(40, 2))
    labels = (features[:, 0] > np.median(features[:, 0])) != flip
    np.savetxt(path, np.c_[features, labels], "%.6g", ",", header="a,b,y", comments="")


@pytest.fixture
def files(tmp_path):
    files = {f"s{index:02}": tmp_path / f"{index}.csv" for index in range(3)}
    for seed, path in enumerate(files.values()):
        write(path, seed)
    return files


def started(files, method, **sections):
    job = {"task": {"kind": "logistic", "target": "y"}, "stop": {"rounds": ROUNDS}}
    bench = Bench(job | {"method": METHODS[method]} | sections, task=None, data=files)
    bench.connect()
    return bench


def assert_as_if_new(bench, files, method, atol=1e-6):
    bench.play()
    (fresh := started(files, method)).play()
    assert bench.record["status"] == fresh.record["status"]
    for name, tensor in fresh.run.outcome.model.arrays.items():
        np.testing.assert_allclose(bench.run.outcome.model.arrays[name], tensor, atol=atol)
    [note] = set(bench.record["notes"]) - set(fresh.record["notes"])
    assert "The data at s00 changed" in note
    assert "started again" in note


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("change", [{"seed": 9}, {"seed": 0, "flip": True}], ids=["rows", "labels"])
@pytest.mark.slow
def test_a_table_run_starts_again_however_late(files, method, change):
    bench = started(files, method)
    bench.play_to_round(ROUNDS - 2)
    write(files["s00"], **change)
    bench.restart_site("s00")
    bench.connect()
    assert_as_if_new(bench, files, method)


def test_even_if_the_site_was_away_and_the_coordinator_restarts(files):
    bench = started(files, "fedavg", sites={"quorum": 2, "deadline": 1})
    bench.play_to_round(10)
    bench.restart_site("s00")
    bench.play()
    bench.wait(3)
    bench.play_to_round(20)
    write(files["s00"], 9)
    for round in (25, 45):  # the second is past the first budget
        bench.checkpoint = bench.run.checkpoint()
        bench.restart_coordinator()
        bench.connect()
        bench.play_to_round(round)
    assert_as_if_new(bench, files, "fedavg", atol=0.01)  # the restart cost a round


def test_a_restart_with_the_same_rows_costs_nothing(files):
    bench = started(files, "fedavg")
    bench.play_to_round(20)
    write(files["s00"], 0)
    bench.restart_site("s00")
    bench.connect()
    bench.play()
    assert bench.record["rounds"] <= ROUNDS
    assert not any("changed" in note for note in bench.record["notes"])


@pytest.mark.parametrize("folder", [False, True])
def test_a_custom_task_goes_on_and_its_result_says_so(tmp_path, folder):
    (file := tmp_path / "cats" / "1.png").parent.mkdir()
    file.write_text("old")
    job = bowls.job(method={"name": "fedavg"}, stop={"rounds": ROUNDS})
    bench = Bench(job, data=tmp_path if folder else file)
    bench.connect()
    bench.play_to_round(20)
    file.write_text("newer")
    bench.restart_site("s00")
    bench.connect()
    bench.play()
    assert bench.record["rounds"] <= ROUNDS
    [note] = [note for note in bench.record["notes"] if "The data at s00 changed" in note]
    assert "both the old and the new" in note


def test_a_site_that_restarts_for_each_new_file_is_not_taken_for_one_that_a_step_kills(files):
    bench = started(files, "fedavg")
    for seed, rounds in enumerate((20, 10, 5), 10):
        bench.play_to_round(bench.run.traffic.rounds + rounds)
        write(files["s00"], seed)
        del bench.links["s00"]
        bench.tell(partial(bench.run.disconnect, worker=f"worker {seed}"), "s00")
        bench.restart_site("s00")
        bench.connect()
    bench.play()
    assert bench.record["status"] == "finished"
