"""A loss or a metric over many batches is what one batch of all the rows gives."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.functional import cross_entropy, nll_loss
from torch.utils.data import (
    DataLoader,
    TensorDataset,
)

import tersefed
from local_tasks import simulate
from plain_torch import (
    assert_same,
    at_one_site,
    gradient_of,
    linear,
    loader,
    metrics_of,
    plain_loop,
    point_of,
    rows,
    seeded,
)
from tersefed import InputError, TorchTask

POINTS, LABELS = rows(50).tensors
WEIGHTS = torch.tensor([0.2, 1.0, 5.0], dtype=torch.float64)


def hidden(mark):
    """The labels, with a whole batch of them ignored, and some of the others."""
    return LABELS.where((torch.arange(50) > 20) & (torch.arange(50) % 7 > 0), mark)


def masked(scores, labels):
    return cross_entropy(scores[labels != 9], labels[labels != 9])


LOSSES = {
    "default": (nn.CrossEntropyLoss(), -100),
    "a class": (nn.CrossEntropyLoss(ignore_index=0), 0),
    "weights": (nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1), -100),
    "partial": (partial(cross_entropy, weight=WEIGHTS, ignore_index=1), 1),
    "lambda": (lambda s, y: 2 * nll_loss(s.log_softmax(1), y, WEIGHTS, ignore_index=255), 255),
    "masked": (masked, 9),
    "two heads": (lambda s, y: sum(cross_entropy(k * s, y, ignore_index=2) for k in (1, 3)), 2),
}


@pytest.mark.parametrize(("loss", "mark"), LOSSES.values(), ids=LOSSES)
def test_ignored_labels_and_class_weights(loss, mark):
    model, labels = linear(), hidden(mark)
    batches = DataLoader(TensorDataset(POINTS, labels), 16)
    task = TorchTask(model, loss, batches, test=batches)
    value, gradient = task.loss_and_operator(point_of(task))
    expected = loss(model(POINTS), labels)
    right = (model(POINTS).argmax(1) == labels)[labels != mark].double()
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, gradient_of(model, expected))
    assert metrics_of(task) == pytest.approx(
        {"test_loss": value, "test_accuracy": right.mean().item()}
    )
    assert task.measured_on["test_accuracy"] == len(right)


@pytest.mark.parametrize("period", [1, 4])
def test_a_batch_with_no_label_does_not_end_the_training(period):
    batches, model = DataLoader(TensorDataset(POINTS, hidden(-100).flip(0)), 16), linear()
    plain_loop(model, batches, [torch.optim.Adam(model.parameters())], 12)
    assert_same(at_one_site(TorchTask(linear(), cross_entropy, batches), period=period), model)


class NextWord(nn.Embedding):
    def forward(self, words, labels):
        return cross_entropy(super().forward(words)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_loss_inside_the_model_is_a_mean_over_its_shifted_labels(compiled):
    model = seeded(NextWord, 5, 5)
    words = torch.randint(5, (30, 7))
    labels = words.where(torch.arange(7) < torch.arange(30)[:, None] // 4 + 2, -100)
    batches = DataLoader(TensorDataset(words, labels), 8)
    given = torch.compile(model, backend="eager") if compiled else model
    right = (model.weight[words].argmax(2)[:, :-1] == labels[:, 1:])[labels[:, 1:] >= 0]
    expected = {
        "train_loss": model(words, labels).item(),
        "train_accuracy": right.double().mean().item(),
    }
    assert metrics_of(TorchTask(given, None, batches)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(reduction="sum"), partial(cross_entropy, reduction="sum")]
)
def test_a_summed_loss_is_reported_for_a_row(loss):
    found = metrics_of(TorchTask(linear(), loss, loader(50)))["train_loss"]
    assert found == pytest.approx(cross_entropy(linear()(POINTS), LABELS).item())


def test_accuracy_needs_a_score_for_each_class():
    def binary(scores, labels):
        return nn.functional.binary_cross_entropy_with_logits(scores[:, 0], (labels > 0).double())

    assert metrics_of(TorchTask(seeded(nn.Linear, 8, 1), binary, loader())).keys() == {"train_loss"}
    found = metrics_of(TorchTask(linear(), nn.MultiMarginLoss(), loader(50)))["train_accuracy"]
    assert found == pytest.approx((linear()(POINTS).argmax(1) == LABELS).double().mean().item())


def test_a_loss_that_holds_a_derivative_is_measured():
    class Slope(nn.Linear):
        def forward(self, points, labels):
            points = points.clone().requires_grad_()
            height = super().forward(points).sum()
            return torch.autograd.grad(height, points, create_graph=True)[0].square().mean()

    model = seeded(Slope, 8, 1)
    found = metrics_of(TorchTask(model, None, loader()))
    assert found == pytest.approx({"train_loss": model.weight.square().mean().item()})


@pytest.mark.parametrize("value", ["0.9", None, [0.1, 0.2], torch.eye(2), np.ones(2), {"a": 1}, 1j])
@pytest.mark.parametrize("overridden", [False, True])
def test_a_metric_that_is_no_number_is_refused_before_training(value, overridden):
    class Own(TorchTask):
        def metrics(self, z):
            return {"odd": value}

    kind = Own if overridden else TorchTask
    task = kind(linear(), cross_entropy, loader(), metrics=lambda model: {"odd": value})
    with pytest.raises(InputError, match="'odd' must be one number"):
        at_one_site(task)
    assert not task.optimizer.state


def test_other_slips_in_measuring_show_before_training():
    with pytest.raises(InputError, match="must return a dict"):
        at_one_site(TorchTask(linear(), cross_entropy, loader(), metrics=lambda model: 0.9))
    with pytest.raises(InputError, match="batches like"):
        at_one_site(TorchTask(linear(), cross_entropy, loader(), test=[POINTS]))


def test_a_metric_may_be_any_kind_of_number_and_undefined_at_first():
    first = linear().bias.sum().item()

    def metrics(model):
        moved = model.bias.sum().item() - first
        return {"a": torch.tensor([2.0]), "b": np.float32(3), "c": True, "d": moved / moved}

    result = at_one_site(TorchTask(linear(), cross_entropy, loader(), metrics=metrics))
    assert result.metrics == {"a": 2, "b": 3, "c": 1, "d": 1}


def test_a_model_that_has_a_loss_only_in_train_mode_is_measured_without_dropout():
    class Detector(nn.Sequential):
        def forward(self, points, labels):
            scores = super().forward(points)
            return (scores, cross_entropy(scores, labels)) if self.training else scores.argmax(1)

    task = TorchTask(Detector(nn.Dropout(), linear()), None, loader(50))
    expected = pytest.approx(cross_entropy(linear()(POINTS), LABELS).item())
    assert metrics_of(task)["train_loss"] == expected
    assert task.estimate_loss(point_of(task), 4) == expected


def test_metrics_that_switch_the_mode_change_nothing_else():
    def metrics(model):
        return {"training": model.train()[0].training}

    model = nn.Sequential(nn.Dropout().eval(), linear())
    found = metrics_of(TorchTask(model, cross_entropy, loader(), test=loader(50), metrics=metrics))
    assert found["test_loss"] == pytest.approx(cross_entropy(linear()(POINTS), LABELS).item())
    assert (model.training, model[0].training) == (True, False)


def test_an_estimate_of_the_loss_is_over_no_fewer_rows_than_the_floor():
    task = TorchTask(linear(), cross_entropy, loader(10, 1))
    task.respect_floor(tersefed.Site("a").floor)
    points, labels = rows(10).tensors
    expected = cross_entropy(linear()(points), labels).item()
    assert task.estimate_loss(point_of(task), 2) == pytest.approx(expected)


def test_pooled_metrics_are_over_all_test_labels_and_leave_out_a_nan():
    labels = hidden(-100)
    held_out = [(POINTS[:25], labels[:25]), (POINTS[25:], labels[25:])]

    def task(site):
        def metrics(model):
            return {"own": [float("nan"), 0.25][site.index]}

        train, test = loader(80 - 60 * site.index), [held_out[site.index]]
        return TorchTask(linear(), cross_entropy, train, test=test, metrics=metrics)

    result = simulate(task, 2, 2, name="fedavg", period=2)
    result.load_into(model := linear())
    right = (model(POINTS).argmax(1) == labels)[labels >= 0].double().mean().item()
    loss = cross_entropy(model(POINTS), labels).item()
    assert result.metrics == pytest.approx({"test_loss": loss, "test_accuracy": right, "own": 0.25})
    assert any("'own'" in note and "site-1" in note for note in result.record["notes"])
