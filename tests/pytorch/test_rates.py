"""Schedulers give the rates of a plain loop, wherever in the run a site comes in."""

from functools import partial, reduce

import pytest

pytest.importorskip("torch")

import operator

import torch
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler as lr

from bench import Bench
from local_tasks import simulate
from plain_torch import (
    assert_same,
    at_one_site,
    linear,
    loader,
    plain_loop,
    point_of,
)
from tersefed import InputError, Period, TorchTask


def sequential(optimizer):
    parts = [lr.LinearLR(optimizer, 0.1, total_iters=3), lr.CosineAnnealingLR(optimizer, 9)]
    return lr.SequentialLR(optimizer, parts, [3])


def chained(optimizer):
    return lr.ChainedScheduler([lr.ConstantLR(optimizer, 0.5, 5), lr.ExponentialLR(optimizer, 0.9)])


def nested(optimizer):
    return lr.ChainedScheduler([sequential(optimizer), lr.StepLR(optimizer, 2, 0.5)])


def warm_up(optimizer):
    return lr.LambdaLR(optimizer, lambda step: min(step / 5, 1))


SCHEDULERS = {
    "LambdaLR": warm_up,
    "MultiplicativeLR": lambda o: lr.MultiplicativeLR(o, lambda step: 0.9),
    "StepLR": lambda o: lr.StepLR(o, 3, 0.5),
    "MultiStepLR": lambda o: lr.MultiStepLR(o, [2, 7]),
    "ConstantLR": lr.ConstantLR,
    "LinearLR": lr.LinearLR,
    "ExponentialLR": lambda o: lr.ExponentialLR(o, 0.8),
    "PolynomialLR": lambda o: lr.PolynomialLR(o, 10, 2),
    "CosineAnnealingLR": lambda o: lr.CosineAnnealingLR(o, 7, 0.001),
    "CosineAnnealingWarmRestarts": lambda o: lr.CosineAnnealingWarmRestarts(o, 3, 2),
    "CyclicLR": lambda o: lr.CyclicLR(o, 0.01, 0.2, 3, mode="triangular2"),
    "OneCycleLR": lambda o: lr.OneCycleLR(o, 0.3, total_steps=12),
    "SequentialLR": sequential,
    "ChainedScheduler": chained,
    "nested": nested,
    "SWALR": lambda o: torch.optim.swa_utils.SWALR(o, 0.01, 5),
}
each_scheduler = pytest.mark.parametrize("build", SCHEDULERS.values(), ids=SCHEDULERS)


def parts(build, kind=torch.optim.AdamW, rate=0.1):
    model = linear()
    optimizer = kind([{"params": [model.weight]}, {"params": [model.bias]}], rate)
    return model, optimizer, build(optimizer)


def task_of(build, kind=torch.optim.AdamW, **options):
    model, optimizer, scheduler = parts(build, kind)
    return TorchTask(model, cross_entropy, loader(), optimizer, scheduler=scheduler, **options)


def plainly(build, kind=torch.optim.AdamW, every=1, rate=0.1):
    model, optimizer, scheduler = parts(build, kind, rate)
    return plain_loop(model, loader(), [optimizer], 12, lambda t: t % every or scheduler.step())


def record(optimizer):
    """A list that gets the rate and the momentum of each step."""
    seen = []
    optimizer.register_step_pre_hook(
        lambda o, *_: seen.append((o.param_groups[0]["lr"], o.param_groups[0]["betas"][0]))
    )
    return seen


def plain_rates(build, steps=12):
    model, optimizer, scheduler = parts(build)
    seen = record(optimizer)
    plain_loop(model, loader(), [optimizer], steps, lambda step: scheduler.step())
    return seen


@each_scheduler
@pytest.mark.parametrize("kind", [torch.optim.AdamW, partial(torch.optim.SGD, momentum=0.9)])
def test_one_site_is_a_plain_loop(build, kind):
    assert_same(at_one_site(task_of(build, kind)), plainly(build, kind))


@each_scheduler
def test_a_period_has_the_runs_rates_whatever_came_before_it(build):
    expected, task = plain_rates(build), task_of(build)
    seen = record(task.optimizer)
    for start in (4, 10, 10, 2, 0, 2, 7):
        task.train_in_place(point_of(task), Period(2, start))
        assert seen[-2:] == expected[start : start + 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "linear",
        "cosine",
        "cosine_with_restarts",
        "polynomial",
        "constant_with_warmup",
        "inverse_sqrt",
    ],
)
def test_the_warm_ups_of_transformers(name):
    build = partial(
        pytest.importorskip("transformers").get_scheduler,
        name,
        num_warmup_steps=3,
        num_training_steps=12,
    )
    assert_same(at_one_site(task_of(build)), plainly(build))


def test_sites_that_are_sampled_have_the_runs_rates():
    seen = []

    def task(site):
        made = task_of(SCHEDULERS["OneCycleLR"])
        seen.append(record(made.optimizer))
        return made

    simulate(task, 4, fraction=0.25, name="fedavg", total_steps=12, period=2)
    assert sum(map(bool, seen)) > 1
    assert sorted(reduce(operator.iadd, seen, [])) == sorted(plain_rates(SCHEDULERS["OneCycleLR"]))


@pytest.mark.parametrize("restart", ["site", "coordinator"])
def test_a_restart_keeps_the_position(restart):
    seen = {}

    class Recorded(TorchTask):
        def train_in_place(self, point, period):
            loss = super().train_in_place(point, period)
            seen[period.start] = self.rates[-period.steps :]
            return loss

    def task(site):
        model, optimizer, scheduler = parts(sequential)
        made = Recorded(model, cross_entropy, loader(), optimizer, scheduler=scheduler)
        made.rates = record(optimizer)
        return made

    method = {"name": "fedavg", "total_steps": 12, "period": 1}
    bench = Bench({"task": {"kind": "custom"}, "method": method}, 1, task)
    bench.connect()
    bench.play_to_round(3)
    bench.checkpoint = bench.run.checkpoint()
    bench.play_to_round(6)
    bench.restart_site("s00") if restart == "site" else bench.restart_coordinator()
    bench.connect()
    bench.play()
    assert [seen[step][0] for step in range(12)] == plain_rates(sequential)


@pytest.mark.parametrize(("every", "steps"), [("step", 1), ("epoch", 3), (5, 5)])
def test_a_scheduler_steps_as_often_as_it_is_told(every, steps):
    build = SCHEDULERS["ExponentialLR"]
    assert_same(at_one_site(task_of(build, scheduler_every=every)), plainly(build, every=steps))


def test_a_scheduler_that_seems_to_count_epochs_is_asked_about():
    def build(optimizer):
        return lr.CosineAnnealingLR(optimizer, 5)

    with pytest.raises(InputError, match=r'by step 5 of 60.*scheduler_every="epoch"'):
        at_one_site(task_of(build), 60)
    task = task_of(build, scheduler_every="step")
    seen = record(task.optimizer)
    at_one_site(task, 60)
    assert seen == plain_rates(build, 60)


def test_a_look_ahead_at_the_rates_leaves_no_trace():
    task = task_of(sequential)
    seen = record(task.optimizer)
    at_one_site(task, 40)
    assert seen == plain_rates(sequential, 40)


def test_two_schedulers_on_one_optimiser():
    def build(optimizer):
        return [lr.ConstantLR(optimizer, 0.5, 5), lr.ExponentialLR(optimizer, 0.9)]

    assert_same(at_one_site(task_of(build)), plainly(chained))


@pytest.mark.parametrize(
    "name", ["LambdaLR", "SequentialLR", "ChainedScheduler", "CosineAnnealingLR"]
)
def test_the_jobs_step_size_is_the_rate_that_a_scheduler_starts_from(name):
    build = SCHEDULERS[name]
    assert_same(at_one_site(task_of(build), step_size=0.03), plainly(build, rate=0.03))


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("build", [warm_up, sequential, chained])
def test_a_scheduler_that_the_user_steps_follows_the_run_too(build, passed):
    def task():
        model, optimizer, scheduler = parts(build)
        optimizer.register_step_post_hook(lambda *_: scheduler.step())
        given = scheduler if passed else None
        return TorchTask(model, cross_entropy, loader(), optimizer, scheduler=given)

    assert_same(at_one_site(task()), plainly(build))
    late = task()
    seen = record(late.optimizer)
    late.train_in_place(point_of(late), Period(3, 6))
    assert seen == plain_rates(build)[6:9]


@pytest.mark.filterwarnings("ignore:Detected call")
def test_a_subclass_may_build_and_step_its_own():
    class Own(TorchTask):
        def __init__(self):
            super().__init__(linear(), cross_entropy, loader(), test=loader())
            self.scheduler = chained(self.optimizer)

        def batch_loss(self, batch):
            self.scheduler.step()  # even when it is only measured
            return super().batch_loss(batch)

    own = Own()
    model = plain_loop(own.model, loader(), [own.optimizer], 12, loss=own.batch_loss)
    assert_same(at_one_site(Own()), model)


def test_an_override_of_train_finds_its_scheduler_at_the_runs_step():
    class OwnLoop(TorchTask):
        def train(self, z, period):
            plain_loop(model, loader(), [optimizer], period.steps, lambda step: scheduler.step())
            return model.state_dict(), 1.0

    model, optimizer, scheduler = parts(sequential)
    task = OwnLoop(model, cross_entropy, loader(), optimizer, scheduler=scheduler)
    seen = record(optimizer)
    for start in (2, 4, 10):
        task.train_in_place(point_of(task), Period(2, start))
    expected = plain_rates(sequential)
    assert seen == expected[2:6] + expected[10:]


def test_a_rate_that_the_users_code_sets_lasts_from_round_to_round():
    def build():
        model, optimizer, plateau = parts(partial(lr.ReduceLROnPlateau, factor=0.5, patience=2))
        optimizer.register_step_post_hook(lambda *_: plateau.step(1.0))
        return model, optimizer

    model, optimizer = build()
    result = at_one_site(TorchTask(model, cross_entropy, loader(), optimizer))
    model, optimizer = build()
    assert_same(result, plain_loop(model, loader(), [optimizer], 12))
    assert optimizer.param_groups[0]["lr"] == 0.1 / 8


@pytest.mark.parametrize("kept", [False, True])
def test_a_scheduler_that_nobody_steps_is_refused(kept):
    model, optimizer, scheduler = parts(warm_up)
    if not kept:
        del scheduler
    with pytest.raises(InputError, match="was not given it"):
        at_one_site(TorchTask(model, cross_entropy, loader(), optimizer))


def stepped_twice():
    model, optimizer, scheduler = parts(warm_up)
    optimizer.register_step_post_hook(lambda *_: [scheduler.step() for _ in range(2)])
    return at_one_site(TorchTask(model, cross_entropy, loader(), optimizer, scheduler=scheduler))


MISTAKES = {
    "not once in each step": stepped_twice,
    "ReduceLROnPlateau.step needs 'metrics'": lambda: task_of(lr.ReduceLROnPlateau),
    "ends after 12 steps, and the run takes 13": lambda: at_one_site(
        task_of(SCHEDULERS["OneCycleLR"]), 13
    ),
    "sets its own rates": lambda: at_one_site(task_of(SCHEDULERS["CyclicLR"]), step_size=0.1),
    "another optimizer": lambda: task_of(lambda optimizer: parts(warm_up)[2]),
    "goes in schedule=": lambda: task_of(lambda optimizer: lambda step: 1.0),
    "Keep one of them": lambda: at_one_site(task_of(warm_up, schedule=lambda step: 1.0)),
    '"step", "epoch" or a number': lambda: task_of(warm_up, scheduler_every="round"),
    "needs a scheduler": lambda: task_of(lambda optimizer: None, scheduler_every="epoch"),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_named(words):
    with pytest.raises(InputError, match=words):
        MISTAKES[words]()
