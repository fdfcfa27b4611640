"""The best model by a metric, stopping early, a model in mid-run, and following the rounds."""

import numpy as np
import pytest

import bowls
import shell
import tersefed
from bench import Bench
from hub import Gate, eventually
from tersefed_core.coordinator.footprint import footprint

RATE = 0.05
BEST = bowls.solution(range(3))


def after(rounds):
    """FedAvg with one step a round is gradient descent."""
    return BEST * (1 - (1 - RATE * bowls.CURVATURE) ** rounds)


class Overfitting(bowls.Bowl):
    """Its metrics are best after round 7."""

    def metrics(self, z):
        gap = np.linalg.norm(z["x"] - after(7))
        return {"gap": gap, "score": -gap}


def job(**stop):
    method = {"name": "fedavg", "period": 1, "step_size": RATE}
    return bowls.job(method=method, stop={"rounds": 30, **stop})


@pytest.mark.parametrize("stop", [{"minimise": "gap"}, {"maximise": "score"}])
def test_the_best_model_is_kept_with_its_metrics(stop):
    result = tersefed.simulate(job(**stop), task=Overfitting, sites=3)
    np.testing.assert_allclose(result.tensors["x"], after(7), atol=1e-5)
    assert (result.rounds, result.metrics["gap"]) == (30, pytest.approx(0, abs=1e-5))
    assert any("after round 7" in note for note in result.notes)
    gaps = [np.linalg.norm(after(round) - after(7)) for round in range(1, 31)]
    np.testing.assert_allclose([point["gap"] for point in result.curve], gaps, atol=1e-5)
    assert result.record["job"]["stop"].items() >= stop.items()


def test_the_best_model_counts_towards_a_runs_memory():
    needs = []
    for stop in ({}, {"minimise": "gap"}):
        bench = Bench(job(**stop), task=Overfitting)
        bench.connect()
        bench.play_to_round(1)
        needs.append(footprint(bench.run._stage.state.plan))
    assert needs[1] - needs[0] == 2 * BEST.nbytes


def test_the_last_model_is_kept_if_it_is_the_best():
    result = tersefed.simulate(job(minimise="gap", rounds=5), task=Overfitting, sites=3)
    np.testing.assert_allclose(result.tensors["x"], after(5), atol=1e-5)
    assert not result.notes


def test_patience_ends_the_run():
    result = tersefed.simulate(job(minimise="gap", patience=4), task=Overfitting, sites=3)
    assert (result.status, result.message) == ("finished", "gap did not improve for 4 rounds.")
    assert result.rounds == 12
    assert [point["round"] for point in result.curve if "gap" in point] == [*range(1, 12)]
    np.testing.assert_allclose(result.tensors["x"], after(7), atol=1e-5)


@pytest.mark.parametrize("ending", ["restart", "stop"])
def test_the_best_model_outlasts(ending):
    bench = Bench(job(minimise="gap"), 3, Overfitting)
    bench.connect()
    bench.play_to_round(15)
    if ending == "stop":
        bench.tell(bench.run.stop)
    else:
        bench.checkpoint = bench.run.checkpoint()
        bench.restart_coordinator()
        bench.connect()
        bench.play()
    np.testing.assert_allclose(bench.point, after(7), atol=1e-5)
    assert bench.record["metrics"]["gap"] < 1e-5
    assert any("after round 7" in note for note in bench.record["notes"])


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (job(patience=3), "patience needs a metric"),
        (job(minimise="gap", maximise="score"), "Keep one"),
        (bowls.job(stop={"minimise": "gap"}), "the one exact answer"),
        (job(minimise="gap") | {"method": {}, "privacy": {"epsilon": 1}}, "no ε to spare"),
    ],
)
def test_slips_are_refused_at_once(asked, said):
    with pytest.raises(tersefed.InputError, match=said):
        tersefed.simulate(asked, task=Overfitting, sites=3)


def test_a_metric_that_the_task_lacks_ends_the_run_at_its_first_report():
    result = tersefed.simulate(job(minimise="gapp"), task=Overfitting, sites=3)
    assert (result.status, result.rounds, result.record["bad_input"]) == ("failed", 2, True)
    assert "Did you mean 'gap'" in result.message


@pytest.mark.slow
def test_a_model_is_exported_while_its_run_goes_on(hub, tmp_path):
    gate = Gate(at_call=10)
    for index in range(3):
        hub.worker(index, bowls.Bowl if index else gate.task)
    run = hub.client.submit(job())
    assert gate.reached.wait(60)
    with pytest.raises(tersefed.InputError, match="--now"):
        hub.client.result(run)
    shell.tersefed("export", run, "--state", hub.state, "--now", "--out", tmp_path / "early")
    shell.tersefed("join", hub.client.invite("eve", "viewer"), "--state", tmp_path / "eve")
    with tersefed.Client(tmp_path / "eve") as viewer:  # noqa: SIM117
        with pytest.raises(tersefed.InputError, match="Only an operator"):
            viewer.result(run, now=True)
    gate.opened.set()
    early = tersefed.Result.load(tmp_path / "early")
    assert (early.status, early.metrics) == ("running", {})
    np.testing.assert_allclose(early.tensors["x"], after(early.rounds - 1), atol=1e-5)
    np.testing.assert_allclose(hub.client.wait(run).tensors["x"], after(30), atol=1e-5)
    assert any(entry["detail"] == "in mid-run" for entry in hub.client.audit())


def test_a_callback_gets_each_round_once_as_the_run_goes():
    seen, calls, gate = [], [], Gate(at_call=-1)

    def on_round(point):
        seen.append(point)
        calls.append(gate.calls)

    asked = job() | {"report": {"every": 2}}
    result = tersefed.simulate(asked, task=gate.task, sites=3, on_round=on_round)
    assert seen == result.curve
    assert "distance" in seen[1]
    assert calls[0] < calls[10] < calls[-1]


@pytest.mark.slow
def test_a_client_follows_the_rounds_too(hub):
    seen, gate = [], Gate(at_call=10)
    for index in range(3):
        hub.worker(index, bowls.Bowl if index else gate.task)

    def on_round(point):
        seen.append(point)
        if point["round"] == 3:  # which must come while the run is held up
            eventually(gate.reached.is_set)
            gate.opened.set()

    result = hub.client.wait(hub.client.submit(job() | {"report": {"every": 2}}), on_round=on_round)
    assert (seen, len(seen)) == (result.curve, 30)


@pytest.mark.slow
def test_tensorboard_reads_the_curves(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (tmp_path / "job.toml").write_text(
        '[task]\nkind = "custom"\n[method]\nname = "fedavg"\n[stop]\nrounds = 9'
    )
    shell.tersefed(
        *("simulate", "job.toml", "--task", f"{bowls.__file__}:Bowl", "--sites", 3),
        *("--out", "result", "--tensorboard", "logs", "--set", "report.every=4"),
        cwd=tmp_path,
    )
    events, curve = (
        reader.EventAccumulator(str(tmp_path / "logs"), {"tensors": 0}),
        tersefed.Result.load(tmp_path / "result").curve,
    )
    events.Reload()
    for name in ("loss", "distance", "bytes_up"):
        found = {own.step: own.tensor_proto.float_val[0] for own in events.Tensors(name)}
        assert found == pytest.approx({own["round"]: own[name] for own in curve if own.get(name)})
