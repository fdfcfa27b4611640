"""`run`, `simulate` and `demo`, through the installed command."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import bowls
import tersefed as api
from shell import COMMAND, EXAMPLES, tersefed
from tersefed.demo import demo_sites
from tersefed.display import traffic
from tersefed.threads import threads_per_site

DATA = ["--data", "east.csv", "--data", "north.csv", "--data", "south.csv"]
ENDLESS = """
import sys, tersefed

class Endless(tersefed.Task):
    blocks = {"x": tersefed.Block(3)}

    def __init__(self, site):
        self.index, self.calls = site.index, 0

    def operator(self, z):
        self.calls += 1
        if (self.index, self.calls) == (1, 20):
            print("under way", flush=True)
        return {"x": z["x"] - 1}

    def loss(self, z):
        return 0.0
"""
ENDLESS_JOB = """
task.kind = "custom"
method = {name = "fedavg", step_size = 0.1, period = 1}
stop.rounds = 1_000_000
"""


def record(folder):
    return json.loads(Path(folder, "result.json").read_text())


@pytest.mark.parametrize(
    "extra",
    [
        [],
        ["--set", "method.name=pp-masha1", "--set", "sites.fraction=0.5", "--set", "task.l2=0.2"],
        ["--plugin", EXAMPLES / "plugin_codec.py", "--set", "method.codec_up=float16"],
    ],
    ids=["default", "sampled", "plug-in codec"],
)
@pytest.mark.slow
def test_run_and_simulate_give_the_same_bits_and_bytes(folder, extra):
    shown = tersefed("run", "job.toml", *DATA, *extra, "--out", "real")
    tersefed("simulate", "job.toml", *DATA, *extra, "--out", "simulated")
    real, simulated = record("real"), record("simulated")
    assert real["status"] == "converged"
    assert real | {"seconds": 0} == simulated | {"seconds": 0}
    model = "model.safetensors"
    assert Path("real", model).read_bytes() == Path("simulated", model).read_bytes()
    assert shown.stdout == ""
    assert all(word in shown.stderr for word in ("converged", "north", "rounds in", "ward"))


@pytest.fixture
def endless(folder):
    (folder / "endless.py").write_text(ENDLESS)
    (folder / "job.toml").write_text(ENDLESS_JOB)
    arguments = ["run", "job.toml", "--task", "endless:Endless", "--sites", "2", "--out", "result"]
    with subprocess.Popen(
        [COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as command:
        assert command.stdout.readline() == "under way\n"
        workers = psutil.Process(command.pid).children()
        assert len(workers) == 2
        yield command, workers
        command.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_run_keeps_its_model_and_leaves_no_process(endless, stop):
    command, workers = endless
    command.send_signal(stop)
    assert "Traceback" not in command.communicate(timeout=60)[1]
    assert command.returncode == 3
    assert not any(worker.is_running() for worker in workers)
    result = api.Result.load("result")
    assert result.status == "stopped"
    assert (result.tensors["x"] > 0.5).all()


def test_workers_end_with_a_command_that_is_killed(endless):
    command, _ = endless
    command.kill()
    assert command.communicate(timeout=60)  # the pipes close only when every worker has ended


def test_run_fails_when_a_worker_dies(endless):
    command, workers = endless
    workers[0].kill()
    assert "its worker ended with exit code -9" in command.communicate(timeout=60)[1]
    assert command.returncode == 1
    assert not workers[1].is_running()


def limited(limit, *command):
    line = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *command]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.mark.slow
def test_run_raises_a_soft_limit_on_open_files_and_names_a_hard_one(folder):
    command = [COMMAND, "run", "job.toml", *DATA, "--out", "result"]
    assert "ulimit -Hn" in limited("-n 16", *command).stderr
    assert "converged" in limited("-Sn 16", *command).stderr


def test_a_task_finds_stdin_empty(folder):
    (folder / "nosy.py").write_text(
        "import bowls, sys\ndef task(site):\n    return sys.stdin.read() or bowls.Bowl(site)"
    )
    assert api.run(bowls.job(), task="nosy.py:task", sites=1).status == "converged"


def test_threads_are_shared_out_of_the_cores_that_may_be_used(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(8)), raising=False)
    assert [threads_per_site(sites) for sites in (1, 4, 9)] == [8, 2, 1]


@pytest.mark.slow
def test_python_runs_a_task_and_a_codec_from_a_script(folder):
    script = f"""
import sys
sys.path.append({str(Path(bowls.__file__).parent)!r})
import bowls, tersefed

class Mine(bowls.Bowl):
    pass

@tersefed.register("doubles")
class Doubles(tersefed.Codec):
    forms = ("contractive",)
    encode = lambda self, vector, seed: vector.tobytes()
    decode = lambda self, payload, seed: bowls.np.frombuffer(payload).copy()

if __name__ == "__main__":
    tersefed.run(bowls.job(method={{"codec_up": "doubles"}}), task=Mine, sites=2, out="result")
"""
    (folder / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], check=True)
    found = api.Result.load("result").tensors["x"]
    np.testing.assert_allclose(found, bowls.solution([0, 1]), atol=1e-5)


def test_a_task_that_no_other_process_can_import_is_refused():
    with pytest.raises(api.InputError, match="at the top level"):
        api.run(bowls.job(), task=lambda site: bowls.Bowl(site), sites=2)


@pytest.mark.slow
def test_a_run_goes_on_from_an_earlier_result(folder):
    tersefed("simulate", "job.toml", *DATA, "--set", "stop.rounds=6", "--out", "half", code=3)
    again = api.simulate("job.toml", DATA[1::2], init="half")
    afresh = api.simulate("job.toml", DATA[1::2])
    assert again.curve[0]["residual"] == pytest.approx(record("half")["residual"], rel=0.5)
    np.testing.assert_allclose(again.tensors["weights"], afresh.tensors["weights"], atol=1e-5)


@pytest.mark.slow
def test_the_demo_shows_the_figures_of_its_own_runs(tmp_path):
    import pandas as pd
    import statsmodels.formula.api as smf

    shown = " ".join(tersefed("demo", "--out", tmp_path).stderr.split())
    odds, terse, plain = (record(tmp_path / name) for name in ("", "diagnosis", "diagnosis-plain"))

    with demo_sites() as sites:
        rows = pd.concat([pd.read_csv(site.data).assign(site=site.name) for site in sites])
    formula = "y ~ I(age / 10) + sex + glucose + smoker + site"
    pooled = smf.logit(formula, rows.assign(y=1 * (rows["readmitted"] == "yes"))).fit(disp=False)
    for words, term in [("years of age", "I(age / 10)"), ("smoker", "smoker[T.yes]")]:
        ratio, low, high = np.exp([pooled.params[term], *pooled.conf_int().loc[term]])
        assert f"{words} {ratio:.2f} {low:.2f} to {high:.2f}" in shown

    assert [each["privacy"]["fewest_in_a_sum"] for each in (odds, terse, plain)] == [4, 4, 1]
    assert odds["privacy"]["summary"] in shown

    assert terse["metrics"]["test_accuracy"] == plain["metrics"]["test_accuracy"] > 0.8
    saving = traffic(plain) / traffic(terse)
    assert saving > 4 and f"{saving:.1f} times fewer bytes" in shown

    assert "made-up" in shown and str(tmp_path / "report.html") in shown
    assert "regression of readmitted" in (tmp_path / "report.html").read_text()
