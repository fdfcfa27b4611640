"""Modes, optimisers and overrides do at a site what they do in a plain loop."""

import re
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler as lr
from torch.utils.data import DataLoader

import tersefed
from local_tasks import simulate
from plain_torch import (
    assert_same,
    at_one_site,
    linear,
    loader,
    metrics_of,
    plain_loop,
    rows,
    seeded,
)
from tersefed import InputError, TorchTask


def stack():
    return seeded(
        lambda: nn.Sequential(
            nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.BatchNorm1d(8), nn.Linear(8, 3)
        )
    )


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def task_of(model, kind=TorchTask, **options):
    return kind(model, cross_entropy, loader(), sgd(model), **options)


def test_a_submodule_in_eval_mode_stays_there_through_reports():
    model, own = stack(), stack()
    for each in (model, own):
        each[1].eval()
    task = task_of(own)
    metrics_of(task)
    result = at_one_site(task)
    assert_same(result, plain_loop(model, loader(), [sgd(model)], 12))
    assert [result.tensors[f"{at}.num_batches_tracked"] for at in (1, 3)] == [0, 12]


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_a_model_that_is_wholly_in_eval_mode_is_trained(wrap):
    model = stack()
    assert_same(
        at_one_site(task_of(wrap(stack().eval()))), plain_loop(model, loader(), [sgd(model)], 12)
    )


def test_a_modules_own_train_method_is_heard():
    class KeepsNorm(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[1].eval()
            return self

    model = KeepsNorm(*stack()).train()
    assert_same(
        at_one_site(task_of(KeepsNorm(*stack()))), plain_loop(model, loader(), [sgd(model)], 12)
    )


def test_two_optimisers_each_with_a_scheduler():
    def build():
        model = stack()
        optimizers = sgd(model[:2]), torch.optim.AdamW(model[2:].parameters(), 0.05)
        return model, optimizers, [lr.ExponentialLR(each, 0.9) for each in optimizers]

    model, optimizers, schedulers = build()
    result = at_one_site(
        TorchTask(model, cross_entropy, loader(), optimizers, scheduler=schedulers)
    )
    model, optimizers, schedulers = build()
    plain_loop(model, loader(), optimizers, 12, lambda step: [each.step() for each in schedulers])
    assert_same(result, model)


def test_an_optimisers_hook_sees_the_gradients():
    own = linear()
    task, model = task_of(own), linear()

    @task.optimizer.register_step_pre_hook
    def clip(*_):
        nn.utils.clip_grad_norm_(own.parameters(), 0.1)

    assert_same(at_one_site(task), plain_loop(model, loader(), [sgd(model)], 12, clip=0.1))


def test_an_optimiser_that_needs_a_closure():
    def lbfgs(model):
        return torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)

    def closure():
        model.zero_grad()
        loss = cross_entropy(model(points), labels)
        loss.backward()
        return loss

    model, own, (points, labels) = linear(), linear(), rows().tensors
    optimizer = lbfgs(model)
    for _ in range(4):
        optimizer.step(closure)
    assert_same(
        at_one_site(TorchTask(own, cross_entropy, loader(size=48), lbfgs(own)), 4, 2), model
    )
    with pytest.raises(InputError, match="must be the only one"):
        TorchTask(own, cross_entropy, loader(), [lbfgs(own), sgd(own)])


def bag(sparse):
    return seeded(lambda: nn.Sequential(nn.EmbeddingBag(200, 4, sparse=sparse), nn.Linear(4, 3)))


WORDS = [(torch.arange(48).view(16, 3) * k % 200, torch.arange(16) % 3) for k in (1, 3, 7)]
OPTIMIZERS = {
    "default": lambda model: None,
    "SGD": sgd,
    "Adagrad": lambda model: torch.optim.Adagrad(model.parameters(), 0.1),
}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize("name", ["fedavg", "fedprox", "scaffold"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_sparse_gradients_give_what_dense_ones_do(optimizer, name, clip):
    sparse, dense = (
        at_one_site(TorchTask(model, cross_entropy, WORDS, optimizer(model), clip=clip), name=name)
        for model in (bag(True), bag(False))
    )
    dense.load_into(model := bag(False))
    assert_same(sparse, model)


@pytest.mark.parametrize(
    "method", [{"name": "fedavg"}, {"name": "scaffold"}, {"name": "fedprox", "proximal": 0.5}]
)
def test_sparse_adam_beside_adam(method):
    def optimizers(model):
        return [
            torch.optim.SparseAdam(model[0].parameters(), 0.1),
            torch.optim.Adam(model[1].parameters(), 0.1),
        ]

    def pull(optimizer, *_):
        for parameter in optimizer.param_groups[0]["params"]:
            pulled = parameter.grad.to_dense() + 0.5 * (parameter.detach() - anchors[parameter])
            parameter.grad = pulled.to_sparse(1) if parameter.grad.is_sparse else pulled

    model, own = bag(True), bag(True)
    anchors, plain = {each: each.detach().clone() for each in model.parameters()}, optimizers(model)
    for optimizer in plain if "proximal" in method else []:
        optimizer.register_step_pre_hook(pull)
    result = at_one_site(TorchTask(own, cross_entropy, WORDS, optimizers(own)), 6, 6, **method)
    assert_same(result, plain_loop(model, WORDS, plain, 6))


class OwnLoop(TorchTask):
    def train(self, z, period):
        plain_loop(self.model, loader(), [self.optimizer], period.steps, clip=0.1)
        return self.model.state_dict(), torch.tensor(1.0, requires_grad=True)


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_an_override_of_train_is_the_loop(wrap):
    model = stack()
    plain_loop(model, loader(), [sgd(model)], 12, clip=0.1)
    assert_same(at_one_site(task_of(wrap(stack()), OwnLoop), period=3), model)


def test_an_override_of_train_may_build_on_the_usual_loop():
    class Halved(TorchTask):
        def train(self, z, period):
            z, loss = super().train(z, period)
            return {name: values / 2 for name, values in z.items()}, loss

    def halve(step):
        for parameter in model.parameters() if step % 4 == 0 else []:
            parameter.data /= 2

    model = linear()
    assert_same(
        at_one_site(task_of(linear(), Halved)), plain_loop(model, loader(), [sgd(model)], 12, halve)
    )


def test_overrides_that_would_have_no_effect_are_refused():
    class Forgets(OwnLoop):
        def train(self, z, period):
            return z, super().train(z, period)[1]

    class Misnamed(TorchTask):
        def loss(self, batch):
            return 0

    with pytest.raises(InputError, match="returned the z that it was given"):
        at_one_site(task_of(linear(), Forgets))
    with pytest.raises(InputError, match="never calls `loss`"):
        task_of(linear(), Misnamed)
    with pytest.raises(InputError, match=r"period\.correct"):
        at_one_site(task_of(linear(), OwnLoop), name="fedprox")


@pytest.mark.parametrize(
    "change", [lambda bias: bias.requires_grad_(), lambda bias: bias.data.mul_(0.9)]
)
def test_training_that_changes_a_frozen_tensor_is_refused(change):
    model = linear()
    model.bias.requires_grad_(False)
    task = task_of(model)
    task.optimizer.register_step_post_hook(lambda *_: change(model.bias))
    with pytest.raises(InputError, match="Training changed bias"):
        at_one_site(task)


def test_a_parameter_that_is_frozen_after_the_task_is_built_may_thaw():
    def thaw(model):
        model.bias.requires_grad_(False)
        steps = count(1)
        return lambda *_: model.bias.requires_grad_(next(steps) >= 6)

    own, model = linear(), linear()
    task = task_of(own)
    task.optimizer.register_step_post_hook(thaw(own))
    assert_same(at_one_site(task), plain_loop(model, loader(), [sgd(model)], 12, thaw(model)))


def test_simulated_sites_may_share_one_model_and_optimiser():
    def build():
        optimizer = sgd(model := linear())
        return model, optimizer, lr.ExponentialLR(optimizer, 0.8)

    def weights(parts):
        def task(site):
            model, optimizer, scheduler = parts()
            batches = DataLoader(rows(seed=site.index), 16)
            return TorchTask(model, cross_entropy, batches, optimizer, scheduler=scheduler)

        return simulate(task, 2, 3, name="fedavg", period=2).tensors["weight"]

    assert np.array_equal(weights(cache(build)), weights(build))


def test_the_manuals_loop_that_accumulates_gradients_is_one_of_larger_batches():
    page = (Path(__file__).parents[2] / "docs/engineer/torchtask.md").read_text("utf-8")
    [code] = re.findall(r"```python\n(class Accumulating.*?)```", page, re.S)
    exec(code, names := {"tersefed": tersefed, "islice": islice})
    task, model = task_of(linear(), names["Accumulating"]), linear()
    task.batches = cycle(loader(size=4))
    assert_same(at_one_site(task), plain_loop(model, loader(), [sgd(model)], 12))
