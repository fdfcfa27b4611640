"""TorchTask on the things that real models hold."""

import gc
import weakref

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler

import tersefed
from local_tasks import both, simulate
from torch_tasks import Saddle, accuracy, blobs, classify, network


def test_auto_trains_and_the_result_loads_and_continues(tmp_path):
    result = simulate(classify, rounds=6, period=3)
    result.save(tmp_path)
    model = network()
    tersefed.Result.load(tmp_path).load_into(model)
    assert (result.status, result.record["method"]) == ("finished", "adaptive")
    assert accuracy(model) == pytest.approx(result.metrics["test_accuracy"])
    assert accuracy(model) > 0.95
    more = simulate(classify, rounds=2, period=3, init=tmp_path)
    assert more.curve[0]["loss"] < result.curve[0]["loss"] / 3
    assert more.tensors["1.num_batches_tracked"] == 24


def test_a_finished_run_frees_its_models_and_loaders_at_once():
    left = []

    def task(site):
        loader = DataLoader(blobs(0), 16)
        left.extend(map(weakref.ref, (loader, model := network())))
        return tersefed.TorchTask(model, cross_entropy, loader)

    gc.disable()
    try:
        simulate(task, 1, 2, period=1)
        assert [each() for each in left] == [None, None]
    finally:
        gc.enable()


def test_a_seed_fixes_the_bits_and_params_reach_the_task():
    def weights(seed=0, lr=0.02):
        job = {"seed": seed, "task": {"kind": "custom", "params": {"lr": lr}}}
        job |= {"method": {"period": 2}, "stop": {"rounds": 2}}
        return tersefed.simulate(job, task=classify, sites=2).tensors["0.weight"].tobytes()

    assert weights() == weights()
    assert len({weights(), weights(seed=1), weights(lr=0.01)}) == 3


def linear(site, optimizer=None, **options):
    model = nn.Linear(8, 3).double()
    batches = list(DataLoader(blobs(site.index, dtype=torch.float64), 32))
    made = optimizer(model.parameters()) if optimizer else None
    return tersefed.TorchTask(model, cross_entropy, batches, made, **options)


def test_one_site_is_plain_training_with_the_optimisers_state_a_schedule_and_clipping():
    first = []

    def task(site):
        made = linear(site, torch.optim.AdamW, clip=0.1, schedule=lambda step: 1 / (1 + step))
        first.append({name: value.clone() for name, value in made.model.state_dict().items()})
        return made

    result = simulate(task, 1, 4, name="fedavg", period=2, step_size=0.1, **both("none:64"))
    model = nn.Linear(8, 3).double()
    model.load_state_dict(first[0])
    optimizer = torch.optim.AdamW(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    for points, labels in (list(DataLoader(blobs(0, dtype=torch.float64), 32)) * 3)[:8]:
        optimizer.zero_grad()
        cross_entropy(model(points), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(result.tensors["weight"], model.weight.detach(), atol=1e-12)


def regression(site, **options):
    """Least squares, where each site has its own scale and so local steps drift."""
    points, labels = blobs(site.index, 40 + 8 * site.index, torch.float64).tensors
    model = nn.Linear(8, 1, bias=False).double()
    data = torch.utils.data.TensorDataset(points / (2 + site.index), labels[:, None].double())
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    return tersefed.TorchTask(model, mse_loss, DataLoader(data, **options), optimizer)


@pytest.mark.parametrize(
    ("batch", "method"),
    [
        (16, {"name": "lbfgs"}),
        (64, {"name": "scaffold", "period": 10, "rounds": 50}),
    ],
)
def test_least_squares_is_solved_exactly(batch, method):
    sites = [blobs(index, 40 + 8 * index, torch.float64).tensors for index in range(2)]
    points = torch.cat([x / (2 + index) for index, (x, _) in enumerate(sites)])
    best = np.linalg.lstsq(points, torch.cat([y for _, y in sites]))[0]
    result = simulate(lambda site: regression(site, batch_size=batch, shuffle=True), 2, **method)
    np.testing.assert_allclose(result.tensors["weight"][0], best, atol=1e-4)


def test_a_batchs_operator_is_the_mean_over_exactly_its_rows():
    task = regression(tersefed.Site("a"), batch_size=16, shuffle=True)
    batch, w = np.arange(3, 40, 2), np.linspace(-1, 1, 8)
    points, labels = (tensor.numpy()[batch] for tensor in blobs(0, 40, torch.float64).tensors)
    expected = points.T @ (points @ w / 2 - labels) / len(batch)
    np.testing.assert_allclose(task.loss_and_operator(w, batch)[1], expected)


@pytest.mark.parametrize("own_optimizer", [False, True])
def test_maximised_parameters_make_a_game(own_optimizer):
    def task(site):
        model, loader = Saddle(), DataLoader(blobs(site.index), 96)
        optimizer = torch.optim.SGD(model.parameters(), 0.3) if own_optimizer else None
        within = {"y": tersefed.Box(-0.3, 0.3)}
        return tersefed.TorchTask(model, None, loader, optimizer, maximise="y", within=within)

    keys = {"period": 1, "rounds": 40} if own_optimizer else {}
    result = simulate(task, 2, **keys)
    mean = torch.cat([blobs(index).tensors[0] for index in range(2)]).mean(0).numpy()
    y = np.clip(mean / 2, -0.3, 0.3)
    assert result.record["method"] == ("fedavg" if own_optimizer else "mixed-extragradient")
    np.testing.assert_allclose(result.tensors["y"], y, atol=0.02)
    np.testing.assert_allclose(result.tensors["x"], mean - y, atol=0.02)


class Oddments(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.second.weight = self.first.weight
        self.scale, self.unused = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.ones(2))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("empty", torch.zeros(0, 4))
        self.register_buffer("mask", torch.arange(8) < 6)
        self.register_buffer("huge", torch.tensor([2**40 + 1]))
        self.register_buffer("floor", torch.tensor(-torch.inf))
        self.register_buffer("scratch", torch.zeros(3), persistent=False)

    def forward(self, points):
        self.steps = self.steps + self.training
        return self.scale * self.last(self.second(self.first(points * self.mask).relu()))


@pytest.mark.parametrize("name", ["adaptive", "fedprox"])
def test_tied_weights_and_odd_buffers(name):
    keys = {"name": name, "period": 3, **both("rotate:3")}
    result = simulate(lambda site: classify(site, Oddments()), rounds=6, **keys)
    tensors, model = result.tensors, Oddments()
    assert not {"second.weight", "scratch", "huge", "floor"} & tensors.keys()
    kinds = {
        name: (tensors[name].shape, tensors[name].dtype) for name in ("steps", "empty", "mask")
    }
    assert kinds == {"steps": ((), np.int64), "empty": ((0, 4), np.float32), "mask": ((8,), bool)}
    result.load_into(model)
    assert (model.steps.item(), model.huge.item()) == (18, 2**40 + 1)
    assert model.second.weight is model.first.weight
    assert accuracy(model) > 0.9


@pytest.mark.parametrize("name", ["diloco", "fedadam"])
def test_running_statistics_are_the_mean_of_the_sites_whatever_the_outer_optimiser(name):
    def task(site):
        model = nn.Sequential(nn.BatchNorm1d(8, momentum=1.0), nn.Linear(8, 3))
        points, labels = blobs(site.index).tensors
        points[:, 0] = 1  # a variance of zero, which any overshoot would make negative
        return tersefed.TorchTask(model, cross_entropy, [(points, labels)])

    keys = {"name": name, "period": 1, "momentum": 0.9, **both("sparse:0.1")}
    variance = simulate(task, rounds=5, **keys).tensors["0.running_var"]
    mean = np.mean([blobs(index).tensors[0].var(0).numpy() for index in range(3)], 0)
    assert variance[0] == 0
    np.testing.assert_allclose(variance[1:], mean[1:], rtol=1e-5)


def test_bfloat16_trains_and_is_summed_in_float32():
    result = simulate(lambda site: classify(site, dtype=torch.bfloat16), rounds=6, period=3)
    weight, model = torch.tensor(result.tensors["0.weight"]), network().bfloat16()
    assert weight.dtype == torch.float32
    assert (weight != weight.bfloat16()).float().mean() > 0.5
    result.load_into(model)
    assert accuracy(model) > 0.9


def test_rounding_to_bfloat16_is_no_part_of_a_sites_change():
    task = classify(tersefed.Site("a", params={"lr": 0.0}), nn.Linear(8, 3), torch.bfloat16)
    point = np.linspace(0.1, 0.9, task.layout.size, dtype=np.float32)
    moved = point.copy()
    task.train_in_place(moved, tersefed.Period(2))
    assert np.array_equal(moved, point)


def test_the_default_optimiser_trains_float16():
    def task(site):
        loader = DataLoader(blobs(site.index, dtype=torch.float16), 16)
        return tersefed.TorchTask(network().half(), cross_entropy, loader)

    assert simulate(task, 1, 3, period=30).metrics["train_accuracy"] > 0.9


def test_a_wrapped_model_loads_into_the_bare_one():
    result = simulate(lambda site: classify(site, nn.DataParallel(network())), 1, 3, period=6)
    result.load_into(model := network())
    assert accuracy(model) > 0.9


def partly_frozen(base_seed):
    model = nn.Sequential(nn.Linear(8, 400), nn.ReLU(), nn.Linear(400, 3))
    for tensor in model[0].requires_grad_(False).parameters():
        nn.init.normal_(tensor, std=0.2, generator=torch.Generator().manual_seed(base_seed))
    return model


def test_frozen_weights_stay_at_home_and_must_match():
    result = simulate(lambda site: classify(site, partly_frozen(0)), rounds=3, period=3)
    assert set(result.tensors) == {"2.weight", "2.bias"}
    result.load_into(model := partly_frozen(0))
    assert accuracy(model) > 0.9
    with pytest.raises(tersefed.InputError, match="other weights are not"):
        result.load_into(partly_frozen(1))
    with pytest.raises(tersefed.InputError, match=r"trained with frozen weights .* that differ"):
        simulate(lambda site: classify(site, partly_frozen(1)), init=result)
    with pytest.raises(tersefed.InputError, match=r"site-2 differs .* frozen weights"):
        simulate(lambda site: classify(site, partly_frozen(site.index % 2)))
    with pytest.raises(tersefed.InputError, match=r"right shape for 2\."):
        result.load_into(network())


@pytest.mark.slow
def test_of_a_transformer_with_lora_only_the_adapters_travel():
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")

    def task(site):
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
        model = peft.get_peft_model(transformers.BertForSequenceClassification(config), lora)
        words = torch.randint(20, (64, 3), generator=torch.Generator().manual_seed(site.index))
        rows = [{"input_ids": row, "labels": row[0] % 2} for row in words]
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        return tersefed.TorchTask(model, None, DataLoader(rows, 32, shuffle=True), optimizer)

    result = simulate(task, 2, 10, period=6)
    assert all("lora_" in name or "classifier" in name for name in result.tensors)
    assert result.metrics["train_accuracy"] > 0.8


class Recording(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.seen = set()

    def forward(self, points):
        if self.training:
            self.seen |= set(points[:, 0].tolist())
        return super().forward(points)


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield from blobs(0)


@pytest.mark.parametrize(
    ("loader", "given", "rows"),
    [
        (lambda: DataLoader(blobs(0), 16), None, 96),
        (lambda: DataLoader(blobs(0), 16, sampler=SubsetRandomSampler(range(40))), None, 40),
        (lambda: list(DataLoader(blobs(0), 20)), None, 96),
        (lambda: DataLoader(Endless(), 16), 96, 96),
        (lambda: [[tensor.numpy() for tensor in blobs(0).tensors]], None, 96),
    ],
)
def test_every_row_of_any_loader_is_counted_and_used(loader, given, rows):
    model = Recording()
    task = tersefed.TorchTask(model, cross_entropy, loader(), rows=given)
    result = simulate(lambda site: task, 1, 3, period=2)
    assert result.sites["site-1"]["rows"] == len(model.seen) == rows
    assert "train_accuracy" in result.metrics


def with_loader(loader, loss=cross_entropy, **options):
    return lambda site: tersefed.TorchTask(nn.Linear(8, 3), loss, loader, **options)


LOADER = DataLoader(blobs(0), 16)
MISTAKES = {
    "only those of the model": with_loader(
        LOADER, optimizer=torch.optim.SGD(network().parameters(), 0.1)
    ),
    "Did you mean 'weight'": with_loader(LOADER, maximise="weights"),
    "rows=N": with_loader(DataLoader(Endless(), 16)),
    "fewer than 10 rows": with_loader(DataLoader(blobs(0, 9), 4)),
    "gives no batch": with_loader(DataLoader(blobs(0), 100, drop_last=True)),
    "one number": with_loader(LOADER, nn.CrossEntropyLoss(reduction="none")),
    "batches like": with_loader([torch.zeros(16, 8)]),
    "in that order": lambda site: tersefed.TorchTask(network(), LOADER, cross_entropy),
    "is a class": with_loader(LOADER, nn.CrossEntropyLoss),
    "gives rows, not batches": with_loader(LOADER, test=blobs(0)),
    "not a scheduler": with_loader(LOADER, schedule=[1.0, 0.5]),
    "lazy layers": lambda site: tersefed.TorchTask(nn.LazyLinear(3), cross_entropy, LOADER),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_named(words):
    with pytest.raises(tersefed.InputError, match=words):
        simulate(MISTAKES[words], 1, 2)


def test_a_job_cannot_ask_for_a_batch_below_the_floor():
    task = regression(tersefed.Site("a"), batch_size=16)
    task.respect_floor(tersefed.Site("a").floor)
    with pytest.raises(tersefed.InputError, match="no fewer than 10 rows"):
        task.loss_and_operator(task.layout.zeros(), np.arange(9))
    with pytest.raises(tersefed.InputError, match="draws its own batches"):
        simulate(classify, batch=1)
