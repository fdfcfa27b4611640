"""A task that takes every round by itself."""

from dataclasses import replace

import numpy as np
import pytest

import tersefed
from tersefed_core.aggregation.fields import Sum
from tersefed_core.documents import Document
from tersefed_core.layout import Block, Layout
from tersefed_core.tasks import TASKS
from tersefed_core.tasks.agreement import (
    Agreement,
    Findings,
    Finish,
    LocalData,
    Problem,
    Reached,
    Step,
    Summary,
    TaskSpec,
)
from tersefed_core.tasks.task import Task


class Gap(Task):
    """The sum of the sites' gaps is x − 3."""

    rows = 10

    def __init__(self, blocks):
        self.blocks = blocks

    def operator(self, z):
        raise AssertionError("no method may ask")

    def report(self, point, topic, given):
        return {"gap": (point.sum() - 3) / 2}


class Halving(Agreement):
    def conclude(self, point, spare_rounds):
        reached = None
        for _ in range(3):
            query = Step("gap", {"gap": Sum()}, point=point, is_round=True, reached=reached)
            gap = float((yield query).sums["gap"])
            if not len(point):
                return Findings({"gap": gap})
            reached, point = Reached(point, abs(gap), gap**2), point - gap / 2
        return Findings(finish=Finish(reached.point, abs(gap), gap**2, True, "Near enough."))


class Spec(TaskSpec):
    fitted: bool = True

    @property
    def blocks(self):
        return {"x": Block(1)} if self.fitted else {}

    def open(self, site, factory):
        return LocalData(Summary(10, "digest"), lambda terms: Gap(self.blocks))

    def agree(self, summaries, method):
        yield from ()
        shares, rows = dict.fromkeys(summaries, 0.5), dict.fromkeys(summaries, 10)
        problem = replace(Problem(Layout(self.blocks), shares, rows, False, 1e-8), finish_after=0)
        agreement = Halving(self, problem, Document())
        agreement.first_point = problem.layout.zeros()
        return agreement


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(TASKS, "_entries", TASKS._entries | {"halving": Spec})
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for file in files:
        file.write_text("x\n1\n")
    return lambda task, **job: tersefed.simulate({"task": {"kind": "halving"} | task} | job, files)


def test_the_tasks_steps_make_the_curve(run):
    result = run({})
    assert (result.status, result.record["method"], result.rounds) == ("converged", "direct", 3)
    assert result.record["privacy"]["secure_aggregation"]
    np.testing.assert_allclose([row["residual"] for row in result.curve], [1, 0.5, 0.25])
    np.testing.assert_allclose([row["loss"] for row in result.curve], [9, 2.25, 0.5625])


def test_a_task_may_have_no_parameters(run):
    result = run({"fitted": False})
    assert (result.status, result.residual, result.metrics) == ("finished", None, {"gap": -3})


@pytest.mark.parametrize(
    ("job", "remedy"),
    [
        ({"method": {"name": "extragradient"}}, "Remove method.name"),
        ({"method": {"codec_up": "int8"}}, "no codecs"),
        ({"report": {"every": 2}}, "Remove report.every"),
    ],
)
def test_keys_that_need_a_method_are_refused(run, job, remedy):
    with pytest.raises(tersefed.InputError, match=remedy):
        run({}, **job)
