"""Parameters and buffers that stay at their site."""

from copy import deepcopy

import numpy as np
import pytest

pytest.importorskip("torch")

import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tersefed
from torch_tasks import blobs, classify, network

FEDAVG = {"name": "fedavg", "period": 3}


def simulate(task, rounds=4, init=None, **method):
    job = {"task": {"kind": "custom"}, "method": method, "stop": {"rounds": rounds}}
    return tersefed.simulate(job, task=task, sites=2, init=init)


def headed(index):
    """Each site has its own number of classes."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 2 + index))


def rows(index):
    points, labels = blobs(index).tensors
    return points, labels.clamp(max=1 + index)


def with_own_head(keep):
    def task(site):
        model, loader = headed(site.index), DataLoader(TensorDataset(*rows(site.index)), 96)
        optimizer = torch.optim.SGD(model.parameters(), 0.2)
        loss = nn.CrossEntropyLoss()
        return tersefed.TorchTask(model, loss, loader, optimizer, local="2", keep=keep, clip=0.3)

    return task


def by_hand(rounds):
    models = [headed(0), headed(1)]
    for _ in range(rounds):
        for index, model in enumerate(models):
            optimizer, (points, labels) = torch.optim.SGD(model.parameters(), 0.2), rows(index)
            for _ in range(3):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(points), labels).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.3)
                optimizer.step()
        for one, other in zip(*(model[0].parameters() for model in models), strict=True):
            one.data = other.data = (one.data + other.data) / 2
            one.data = one.data.clone()
    return models


def assert_same(model, other):
    for name, tensor in other.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name], tensor, atol=1e-5)


def test_heads_of_any_shape_are_trained_as_by_hand_and_kept(tmp_path):
    result = simulate(with_own_head(tmp_path), **FEDAVG)
    assert sorted(result.tensors) == ["0.bias", "0.weight"]
    for index, expected in enumerate(by_hand(4)):
        result.load_into(model := headed(index), local=tmp_path / f"site-{index + 1}.safetensors")
        assert_same(model, expected)
    with pytest.warns(UserWarning, match="stayed at the sites"):
        result.load_into(headed(0))


def test_a_later_run_goes_on_from_the_kept_heads(tmp_path):
    task = with_own_head(tmp_path)
    first = simulate(task, 2, **FEDAVG)
    assert simulate(task, 0, first).metrics == pytest.approx(first.metrics)
    simulate(task, 2, first, **FEDAVG).load_into(
        model := headed(1), local=tmp_path / "site-2.safetensors"
    )
    assert_same(model, by_hand(4)[1])


def test_fedbn_keeps_each_sites_statistics_even_in_a_shared_module(tmp_path):
    shared = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3))

    def task(site):
        points, labels = blobs(site.index).tensors
        loader = DataLoader(TensorDataset(points + 50 * site.index, labels), 32, shuffle=True)
        optimizer, loss = torch.optim.Adam(shared.parameters(), 0.02), nn.CrossEntropyLoss()
        return tersefed.TorchTask(
            shared, loss, loader, optimizer, local=nn.BatchNorm1d, keep=tmp_path
        )

    result = simulate(task, 10)
    assert sorted(result.tensors) == ["1.bias", "1.weight"]
    assert result.metrics["train_accuracy"] > 0.95
    for index in range(2):
        kept = safetensors.torch.load_file(tmp_path / f"site-{index + 1}.safetensors")
        mean = blobs(index).tensors[0].mean(0) + 50 * index
        np.testing.assert_allclose(kept["0.running_mean"], mean, atol=0.3)


@pytest.mark.parametrize(
    ("options", "method", "said"),
    [
        ({"local": "4"}, {}, "go together"),
        ({"local": "5", "keep": False}, {}, "has nothing named '5'"),
        ({"local": nn.Conv2d, "keep": False}, {}, "no Conv2d"),
        ({"local": [nn.Linear, "1"], "keep": False}, {}, "would share nothing"),
        ({"local": ["1", "4"], "keep": False}, {"name": "lbfgs"}, "would never train"),
    ],
)
def test_slips_are_refused(options, method, said):
    with pytest.raises(tersefed.InputError, match=said):
        simulate(lambda site: classify(site, **options), **method)


def test_another_models_file_is_not_overwritten(tmp_path):
    simulate(with_own_head(tmp_path), 1)
    before, model = (tmp_path / "site-1.safetensors").read_bytes(), network()
    with pytest.raises(tersefed.InputError, match="Name another folder"):
        simulate(lambda site: classify(site, deepcopy(model), local="4", keep=tmp_path))
    assert (tmp_path / "site-1.safetensors").read_bytes() == before


def test_what_would_pair_a_body_with_other_heads_is_refused():
    task, job = with_own_head(False), {"task": {"kind": "custom"}}
    with pytest.raises(tersefed.InputError, match="no best round to keep"):
        tersefed.simulate(job | {"stop": {"minimise": "train_loss"}}, task=task, sites=2)
    with pytest.raises(tersefed.InputError, match="would not take"):
        simulate(task, 0, headed(0))
    assert simulate(task, 0, headed(0)[:1]).status == "finished"
