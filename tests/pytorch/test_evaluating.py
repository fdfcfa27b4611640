"""A given model is measured at the sites, with no training."""

import numpy as np
import pytest

pytest.importorskip("torch")

import safetensors.torch
import torch
from torch import nn

import shell
import tersefed
import torch_tasks
from torch_tasks import accuracy, blobs, classify, network

JOB = {"task": {"kind": "custom"}, "stop": {"rounds": 0}}


def evaluate(init, task=classify, job=JOB):
    return tersefed.simulate(job, task=task, sites=3, init=init)


@pytest.fixture
def model():
    torch.manual_seed(5)
    model = network()
    model(blobs(0).tensors[0])  # which moves BatchNorm's statistics
    return model.eval()


def check(result, model):
    points, labels = blobs(100).tensors
    loss = nn.functional.cross_entropy(model.eval()(points), labels).item()
    assert (result.status, result.rounds, result.record["local_steps"]) == ("finished", 0, 0)
    assert result.metrics == pytest.approx(
        {"test_loss": loss, "test_accuracy": accuracy(model)}, 1e-5
    )


SAVED = {
    "model.pt": torch.save,
    "last.ckpt": lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path),
    "wrapped.pth": lambda state, path: torch.save(
        {f"module.{n}": t for n, t in state.items()}, path
    ),
    "model.safetensors": safetensors.torch.save_file,
    "model.npz": lambda state, path: np.savez(path, **state),
}


@pytest.mark.parametrize("name", SAVED)
def test_from_a_file(tmp_path, model, name):
    SAVED[name](model.state_dict(), tmp_path / name)
    check(evaluate(tmp_path / name), model)


def test_from_a_module_a_dict_or_a_result(tmp_path, model):
    check(evaluate(model), model)
    check(evaluate(model.state_dict(), job=JOB | {"sites": {"fraction": 0.3}}), model)
    trained = evaluate(model, job=JOB | {"stop": {"rounds": 3}})
    trained.load_into(model)
    trained.save(tmp_path)
    for init in (trained, tmp_path, tmp_path / "model.safetensors"):
        check(evaluate(init), model)


@pytest.mark.slow
def test_through_the_command(tmp_path, model):
    torch.save(model.state_dict(), tmp_path / "model.pt")
    (tmp_path / "job.toml").write_text('[task]\nkind = "custom"')
    shell.tersefed(
        *("run", "job.toml", "--task", f"{torch_tasks.__file__}:classify", "--sites", 2),
        *("--set", "stop.rounds=0", "--init", "model.pt", "--out", "result"),
        cwd=tmp_path,
    )
    check(tersefed.Result.load(tmp_path / "result"), model)


def test_frozen_weights_must_be_the_sites(model):
    def task(site):
        own = network()
        own[0].load_state_dict(base)
        own[0].requires_grad_(False)
        return classify(site, own)

    base = {name: tensor.clone() for name, tensor in model[0].state_dict().items()}
    check(evaluate(model, task), model)
    nn.init.zeros_(model[0].bias)
    with pytest.raises(tersefed.InputError, match=r"0\.bias, which they keep frozen"):
        evaluate(model, task)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda state: {n: t for n, t in state.items() if n != "0.bias"}, r"lacks 0\.bias"),
        (lambda state: state | {"5.weight": torch.rand(3)}, r"has 5\.weight, which the sites'"),
        (lambda state: state | {"0.bias": torch.zeros(3)}, "has shape"),
        (lambda state: state | {"0.bias": state["0.bias"] / 0}, "a NaN or an infinity"),
        (lambda state: {"model": state, "ema": state}, "2 state dicts"),
        (lambda state: [*state.values()], "no state dicts"),
    ],
)
def test_another_model_is_refused(model, change, said):
    with pytest.raises(tersefed.InputError, match=said):
        evaluate(change(model.state_dict()))


def test_a_file_that_is_no_state_dict_is_refused(tmp_path, model):
    torch.save(model, tmp_path / "whole.pt")
    with pytest.raises(tersefed.InputError, match="could run code"):
        evaluate(tmp_path / "whole.pt")
    for name in ("a.pt", "a.npz", "a.safetensors"):
        for content in (b"", b"name,age\n"):
            (tmp_path / name).write_bytes(content)
            with pytest.raises(tersefed.InputError, match=name):
                evaluate(tmp_path / name)
