"""PyTorch and JAX on a CUDA device. Only run by name: pytest tests/pytorch/on_gpu.py"""

import re
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import tersefed
from local_tasks import both, simulate
from torch_tasks import Saddle, accuracy, blobs, classify, network

GPU = "cuda"
Pair = namedtuple("Pair", "points labels")


def on_both(task, **keys):
    """The same job on the GPU and on the CPU. `task` takes the site and the device."""
    return [simulate(lambda site, at=at: task(site, at), 2, **keys) for at in (GPU, "cpu")]


def assert_close(first, second, tolerance):
    assert first.status == second.status in ("finished", "converged")
    for name, values in first.tensors.items():
        np.testing.assert_allclose(values, second.tensors[name], atol=tolerance, err_msg=name)


def without_dropout(site, device):
    """A GPU draws other random numbers than a CPU."""
    hidden = nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh()
    model = nn.Sequential(*hidden, nn.Linear(16, 3)).to(device)
    loader = DataLoader(blobs(site.index), 16, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    return tersefed.TorchTask(model, cross_entropy, loader, optimizer, clip=1.0)


@pytest.mark.parametrize("name", ["fedavg", "fedprox", "scaffold", "adaptive"])
def test_training_agrees_with_the_cpu(name):
    keys = {"name": name, **both("none")} | ({"proximal": 1.0} if name == "fedprox" else {})
    assert_close(*on_both(without_dropout, rounds=5, period=4, **keys), 1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_the_optimisers_state_goes_on_from_round_to_round(fused):
    def task(site):
        model = nn.Linear(8, 3).to(GPU)
        optimizer = torch.optim.Adam(model.parameters(), 0.05, fused=fused)
        return tersefed.TorchTask(model, cross_entropy, [blobs(0).tensors], optimizer)

    cut, whole = (simulate(task, 1, r, name="fedavg", period=12 // r) for r in (4, 1))
    assert_close(cut, whole, 1e-5)


@pytest.mark.parametrize("name", ["adaptive", "fedprox", "scaffold"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_each_type_trains_and_loads_on_either_device(dtype, name):
    def task(site):
        model = network().to(GPU, dtype)
        loader = DataLoader(blobs(site.index, dtype=dtype), 16, shuffle=True, pin_memory=True)
        return tersefed.TorchTask(model, cross_entropy, loader)

    result = simulate(task, 2, 5, name=name, period=10, step_size=0.01)
    assert result.tensors["1.num_batches_tracked"] == 50
    for device in (GPU, "cpu"):
        result.load_into(model := network().to(device, dtype))
        assert accuracy(model.cpu().float()) > 0.9


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    seen = set()

    def task(site):
        model = network().to(GPU)
        model.forward = torch.autocast(GPU, dtype)(model.forward)
        model.register_forward_hook(lambda module, inputs, outputs: seen.add(outputs.dtype))
        loader = DataLoader(blobs(site.index), 16)
        return tersefed.TorchTask(model, cross_entropy, loader)

    assert simulate(task, 2, 5, period=10, step_size=0.01).metrics["train_accuracy"] > 0.9
    assert seen == {dtype}


@pytest.mark.parametrize("within", [tersefed.Box(-0.3, 0.3), tersefed.Ball(0.5)])
@pytest.mark.parametrize("own_optimizer", [False, True])
def test_a_game_agrees_with_the_cpu(own_optimizer, within):
    def task(site, device):
        model, loader = Saddle().to(device), DataLoader(blobs(site.index), 96)
        optimizer = torch.optim.SGD(model.parameters(), 0.3) if own_optimizer else None
        return tersefed.TorchTask(
            model, None, loader, optimizer, maximise="y", within={"y": within}
        )

    assert_close(*on_both(task, **({"period": 2, "rounds": 20} if own_optimizer else {})), 1e-3)


def test_a_scheduler_class_weights_and_namedtuples_agree_with_the_cpu():
    def task(site, device):
        model = nn.Linear(8, 3).to(device)
        loss = nn.CrossEntropyLoss(torch.tensor([0.2, 1.0, 5.0]), ignore_index=1).to(device)
        pairs = [Pair(*batch) for batch in DataLoader(blobs(site.index), 20)]
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
        return tersefed.TorchTask(model, loss, pairs, optimizer, scheduler=scheduler, test=pairs)

    gpu, cpu = on_both(task, name="fedavg", total_steps=20, period=4)
    assert_close(gpu, cpu, 1e-4)
    assert gpu.metrics == pytest.approx(cpu.metrics, abs=1e-3)


def test_frozen_weights_match_between_devices():
    def task(site):
        model = network().to([GPU, "cpu"][site.index])
        model[0].requires_grad_(False)
        return tersefed.TorchTask(model, cross_entropy, DataLoader(blobs(site.index), 16))

    assert simulate(task, 2, 2, period=2).status == "finished"


def test_run_and_simulate_have_the_same_bits_with_dropout_and_loader_processes():
    job = {"task": {"kind": "custom", "params": {"device": GPU, "workers": 1}}}
    job |= {"method": {"period": 6}, "stop": {"rounds": 4}}
    real, simulated = (f(job, task=classify, sites=2) for f in (tersefed.run, tersefed.simulate))
    assert real.metrics["test_accuracy"] > 0.9
    assert real.bytes == simulated.bytes
    assert_close(real, simulated, 0)


@pytest.fixture
def manuals_jax_task(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    page = (Path(__file__).parents[2] / "docs/engineer/jax.md").read_text("utf-8")
    [code] = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "jax" in code]

    def read(path):
        rng = np.random.default_rng(0)
        labels = rng.integers(10, size=500)
        return (rng.normal(0, 0.1, (500, 784)) + np.eye(784)[labels]).astype("f4"), labels

    names = {"read": read, "tersefed": tersefed, "np": np}
    exec(code, names)
    assert names["jax"].default_backend() == "gpu"
    return names["Softmax"], *read(None)


@pytest.mark.parametrize("name", ["auto", "fedprox", "scaffold"])
def test_the_manuals_jax_task_trains(manuals_jax_task, name):
    task, x, y = manuals_jax_task
    result = simulate(task, 2, 10, name=name, period=20)
    assert np.mean((x @ result.tensors["w"]).argmax(1) == y) > 0.95


def test_a_jax_operator_gives_the_exact_answer(manuals_jax_task):
    import jax

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 50, 6)).astype("f4"), rng.normal(size=(2, 50)).astype("f4")

    class Squares(tersefed.Task):
        dtype = "float32"

        def __init__(self, site):
            self.blocks, self.site = {"w": tersefed.Block(6)}, site.index

        def loss(self, z):
            return ((x[self.site] @ jax.numpy.asarray(z["w"]) - y[self.site]) ** 2).mean()

        def operator(self, z):
            return jax.grad(self.loss)(z)

    result = simulate(Squares, 2)
    assert result.status == "converged"
    best = np.linalg.lstsq(x.reshape(100, 6), y.ravel())[0]
    np.testing.assert_allclose(result.tensors["w"], best, atol=1e-3)
