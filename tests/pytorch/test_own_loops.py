"""A period that the user's function, Lightning or Hugging Face's trainer takes."""

from copy import deepcopy

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.utils.data import DataLoader

import tersefed
from torch_tasks import blobs

LOSS, RATE = nn.CrossEntropyLoss(), 0.05


def simulate(train=None, model=lambda: nn.Linear(8, 3), **method):
    def task(site):
        own, loader = model(), DataLoader(blobs(site.index), 16)
        optimizer = None if train else torch.optim.SGD(own.parameters(), RATE)
        return tersefed.TorchTask(own, LOSS, loader, optimizer, train=train)

    job = {"task": {"kind": "custom"}, "method": {"name": "fedavg", "period": 4, **method}}
    return tersefed.simulate(job | {"stop": {"rounds": 3}}, task=task, sites=2)


def assert_as_built_in(result):
    assert result.record["local_steps"] == 2 * 3 * 4, result.message
    for own, expected in zip(result.tensors.values(), simulate().tensors.values(), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-6)


def plain(model, batches, period):
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for points, labels in batches:
        optimizer.zero_grad()
        LOSS(model(points), labels).backward()
        optimizer.step()


def test_a_plain_loop():
    assert_as_built_in(simulate(plain))


def test_a_loop_of_its_own_length_is_counted_truly():
    def two_epochs(model, batches, period):
        for _ in range(2):
            plain(model, DataLoader(blobs(0), 16), period)

    result = simulate(two_epochs)
    assert result.record["local_steps"] == 2 * 3 * 12
    assert result.record["operator_calls"] == pytest.approx(3 * 2)
    assert result.message == "The sites trained for all 3 rounds."


@pytest.mark.parametrize(("listens", "taken"), [(True, 1), (False, 6)])
def test_only_a_loop_that_listens_is_hurried(listens, taken):
    def train(model, batches, period):
        plain(model, batches if listens else DataLoader(blobs(0), 16), period)

    task = tersefed.TorchTask(nn.Linear(8, 3), LOSS, DataLoader(blobs(0), 16), train=train)
    period = tersefed.Period(10, hurried=lambda: True)
    task.train_in_place(task.layout.join(task.first_point()), period)
    assert (period.taken, period.hurried()) == (taken, listens)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_lightning():
    lightning = pytest.importorskip("lightning")

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 3)

        def forward(self, points):
            return self.layer(points)

        def training_step(self, batch):
            return LOSS(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    def train(model, batches, period):
        lightning.Trainer(max_epochs=1, barebones=True, accelerator="cpu").fit(model, batches)

    assert_as_built_in(simulate(train, Classifier))


def hugging_face(folder, seed):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    pytest.importorskip("accelerate")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=8, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder / "base")

    def base():
        return transformers.AutoModelForSequenceClassification.from_pretrained(folder / "base")

    def build():
        return peft.get_peft_model(base(), peft.LoraConfig(task_type="SEQ_CLS", r=4))

    def task(site):
        words = torch.randint(2, 8, (64, 1), generator=torch.Generator().manual_seed(site.index))
        rows = [{"input_ids": own.repeat(3), "labels": own[0] % 2} for own in words]

        def train(model, batches, period):
            arguments = transformers.TrainingArguments(
                folder / "scratch",
                max_steps=period.steps,
                seed=seed(period),
                learning_rate=0.02,
                lr_scheduler_type="constant",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
            )
            return transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss

        return tersefed.TorchTask(build(), None, DataLoader(rows, 8), train=train)

    job = {"task": {"kind": "custom"}, "method": {"period": 6}, "stop": {"rounds": 6}}
    return tersefed.simulate(job, task=task, sites=2), base, build


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_hugging_faces_trainer_ends_in_an_adapter_that_peft_loads(tmp_path):
    result, base, build = hugging_face(tmp_path, lambda period: period.seed % 2**32)
    assert result.record["local_steps"] == 2 * 6 * 6, result.message
    result.load_into(model := build())
    model.save_pretrained(tmp_path / "adapter")
    loaded = pytest.importorskip("peft").PeftModel.from_pretrained(base(), tmp_path / "adapter")
    words = torch.arange(2, 8)
    assert torch.equal(loaded(words[:, None].repeat(1, 3)).logits.argmax(1), words % 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_trainer_that_would_repeat_its_batches_is_stopped(tmp_path):
    result = hugging_face(tmp_path, lambda period: 42)[0]
    assert result.status == "failed"
    assert "the same seed in every round" in result.message


@pytest.mark.parametrize(
    ("train", "method", "said"),
    [
        (lambda model, batches, period: plain(deepcopy(model), batches, period), {}, "not a copy"),
        (lambda model: None, {}, r"train\(model, batches, period\)"),
        (plain, {"name": "fedprox"}, "changes every gradient"),
        (plain, {"step_size": 0.1}, "Remove method.step_size"),
    ],
)
def test_slips_are_refused(train, method, said):
    with pytest.raises(tersefed.InputError, match=said):
        simulate(train, **method)


def test_a_loop_that_ends_by_validating_trains_again_in_the_next_round():
    def train(model, batches, period):
        plain(model, batches, period)
        model.eval()

    result = simulate(train, lambda: nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3)))
    assert result.tensors["0.num_batches_tracked"] == 3 * 4
