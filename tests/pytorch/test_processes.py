"""PyTorch tasks in real worker processes, and the examples as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

import shell
import tersefed
import torch_tasks

pytestmark = pytest.mark.slow
IMAGES = Path("/usr/share/datasets/fashion-mnist")


def test_a_loader_with_subprocesses_runs_100_rounds_in_a_connected_worker():
    # A period is a whole pass, so every round starts the loader's processes anew.
    job = {"task": {"kind": "custom", "params": {"workers": 1}}, "method": {"period": 6}}
    result = tersefed.run(job | {"stop": {"rounds": 100}}, task=torch_tasks.classify, sites=1)
    assert (result.status, result.rounds) == ("finished", 100)
    assert result.metrics["test_accuracy"] > 0.9


def test_the_image_example_has_the_same_bits_and_bytes_in_run_and_simulate(tmp_path):
    if not IMAGES.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    example = shell.EXAMPLES / "fashion_mnist"
    arguments = [example / "job.toml", "--task", f"{example}/task.py:task", "--data", IMAGES]
    arguments += ["--sites", 2, "--set", "stop.rounds=10", "--set", "method.period=8"]
    for command in ("run", "simulate"):
        shell.tersefed(command, *arguments, "--out", tmp_path / command)
    real, simulated = (tersefed.Result.load(tmp_path / name) for name in ("run", "simulate"))
    assert real.metrics["test_accuracy"] > 0.65
    assert real.sites == simulated.sites
    assert real.require_model().equals(simulated.require_model())


def test_the_text_example_runs(tmp_path):
    pytest.importorskip("transformers")
    lines = ["label\ttext", *["1\ta fine film", "0\ta dull film"] * 8]
    for name in ("train.tsv", "dev.tsv"):
        (tmp_path / name).write_text("\n".join(lines))
    example = shell.EXAMPLES / "adversarial_text"
    job = tersefed.simulate(
        {"task": {"kind": "custom"}, "method": {"period": 6}, "stop": {"rounds": 1}},
        tmp_path,
        task=f"{example}/task.py:task",
        sites=1,
    )
    assert job.metrics == {"clean_accuracy": 1.0, "attacked_accuracy": 1.0}
    assert not any("embeddings" in name for name in job.tensors)


def test_a_task_that_imports_torch_itself_is_seeded_and_a_plan_needs_no_torch():
    script = """
import json, sys, tersefed
from tersefed_core.job import Job
from tersefed_core.coordinator.plan import make_plan
from tersefed_core.tasks.custom import CustomSpec
import tersefed_core.methods.local.adaptive, tersefed_server.coordinator
before = "torch" in sys.modules
def task(site):
    import torch_tasks
    return torch_tasks.classify(site)
first, second = (CustomSpec(kind="custom").open(tersefed.Site("a"), task) for _ in range(2))
sys.modules["torch"] = None
job, summaries = Job.load({"task": {"kind": "custom"}}), {"a": first.summary}
plan = make_plan(job, summaries, job.task.restore(summaries, None, "auto"), "one site")
print(json.dumps([before, first.summary == second.summary, plan.method.settings.name]))
"""
    tests = Path(torch_tasks.__file__).parent
    done = subprocess.run([sys.executable, "-c", script], cwd=tests, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [False, True, "adaptive"], done.stderr
