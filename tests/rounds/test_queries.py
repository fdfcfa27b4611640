"""Tasks that put queries to their sites: in the set-up, in reports, and as rounds of their own."""

from dataclasses import replace

import numpy as np
import pytest

import bowls
from bench import Bench
from tersefed_core.aggregation.fields import PerSite, Query, Sum
from tersefed_core.documents import Document
from tersefed_core.layout import Block, Layout
from tersefed_core.protocol.messages import Kind
from tersefed_core.tasks import TASKS
from tersefed_core.tasks.agreement import (
    Agreement,
    Findings,
    Finish,
    LocalData,
    Problem,
    StandAside,
    Summary,
    TaskSpec,
    shares_by_rows,
)


class NewtonBowl(bowls.Bowl):
    def report(self, point, topic, given):
        if topic != "newton":
            return super().report(point, topic, given)
        gradient = self.operator({"x": point})["x"]
        return {"gradient": self.rows * gradient, "hessian": self.rows * np.diag(bowls.CURVATURE)}


def rows_of(document):
    return int(document.fields["rows"])


class Asking(TaskSpec):
    """Pools the bowls' centres and then their spread, and finishes by Newton steps."""

    finish_after: int | None = None
    aside: str = ""

    def open(self, site, factory):
        bowl = NewtonBowl(site)

        def answer(topic, given, secret):
            if topic == "mean":
                return {"sum": bowl.rows * bowl.centre, "rows": Document({"rows": bowl.rows})}
            if site.name == self.aside:
                raise StandAside("it has too few complete rows")
            return {"spread": bowl.rows * np.sum((bowl.centre - given.arrays["mean"]) ** 2)}

        return LocalData(Summary(999, "digest"), lambda terms: bowl, answer=answer)

    def agree(self, summaries, method):
        first = yield Query("mean", {"sum": Sum((bowls.SIZE,)), "rows": PerSite(rows_of)})
        rows = first.per_site["rows"]
        mean = first.sums["sum"] / sum(rows.values())
        second = yield Query("spread", {"spread": Sum()}, Document(arrays={"mean": mean}))
        return Pooled(self, Document({"rows": rows}, {"spread": second.sums["spread"]}))

    def restore(self, summaries, saved, method):
        return Pooled(self, saved)


class Pooled(Agreement):
    def __init__(self, spec, saved):
        rows, layout = saved.fields["rows"], Layout({"x": Block(bowls.SIZE)})
        problem = Problem(layout, shares_by_rows(rows), rows, True, 1e-6)
        super().__init__(spec, replace(problem, finish_after=spec.finish_after), Document())
        self.first_point, self._saved = layout.zeros(), saved
        self.notes = [f"The spread is {saved.arrays['spread']:.6f}."]

    def saved(self):
        return self._saved

    def conclude(self, point, spare_rounds):
        fields = {"gradient": Sum(point.shape), "hessian": Sum(2 * point.shape)}
        for spent in range(min(spare_rounds, 2)):
            sums = (yield Query("newton", fields, point=point, is_round=True)).sums
            if spent:
                residual = np.linalg.norm(sums["gradient"]) / sum(self.rows.values())
                return Findings(finish=Finish(point, residual, 0.5, True, "Newton did it."))
            point = point - np.linalg.solve(sums["hessian"], sums["gradient"])
        return (yield from self.evaluate(point))


@pytest.fixture(autouse=True)
def asking(monkeypatch):
    monkeypatch.setattr(TASKS, "_entries", TASKS._entries | {"asking": Asking})


def connected(count=3, task=None, **sections):
    bench = Bench({"task": {"kind": "asking"} | (task or {})} | sections, count, None)
    bench.connect()
    return bench


def at_query(bench, name="s01"):
    bench.play(until=lambda: any(each.kind == Kind.QUERY for each in bench.links[name][0]))
    return bench


def assert_agreed(bench, indices):
    mean = bowls.solution(indices)
    spread = sum(bowls.rows(i) * np.sum((bowls.centre(i) - mean) ** 2) for i in indices)
    assert bench.record["notes"][0] == f"The spread is {spread:.6f}."
    assert [site["rows"] for site in bench.record["sites"].values()] == [*map(bowls.rows, indices)]
    bench.assert_solved(indices)


def test_a_set_up_of_two_queries_gives_the_pooled_figures():
    bench = connected()
    bench.play()
    assert_agreed(bench, [0, 1, 2])
    assert not any("999" in event.text for event in bench.events)


def test_the_set_up_starts_again_without_a_site_that_stands_aside():
    bench = connected(task={"aside": "s01"})
    bench.play()
    assert_agreed(bench, [0, 2])
    assert bench.record["left_out"] == {"s01": "it has too few complete rows"}


def test_the_set_up_starts_again_without_a_site_that_misses_the_deadline():
    bench = at_query(connected(sites={"quorum": 2}))
    bench.play(frozen=["s01"])
    assert bench.record["message"].startswith("Waiting for s01 (working).")
    bench.wait(60)
    bench.play(frozen=["s01"])
    assert_agreed(bench, [0, 2])


def test_a_site_that_restarts_in_the_set_up_is_asked_again():
    bench = at_query(connected())
    bench.restart_site("s01")
    bench.connect()
    bench.play()
    assert_agreed(bench, [0, 1, 2])


def test_a_restarted_coordinator_restores_the_agreement_and_asks_nothing():
    bench = connected()
    bench.play_to_round(2)
    bench.restart_coordinator()
    assert bench.record["notes"]
    bench.connect()
    assert at_query(bench).run.outcome
    assert_agreed(bench, [0, 1, 2])


def test_local_steps_agree_with_a_newcomer_while_a_member_is_away():
    method = {"name": "fedavg", "period": 3, "step_size": 0.3}
    job = {"task": {"kind": "asking"}, "method": method, "sites": {"quorum": 1}}
    bench = Bench(job | {"stop": {"rounds": 40}}, 3, None)
    bench.connect("s00", "s01")
    bench.play()
    bench.wait(60)
    bench.play_to_round(3)
    bench.cut("s01")
    bench.connect("s02")
    bench.play()
    bench.wait(60)
    bench.play()
    np.testing.assert_allclose(bench.point, bowls.solution([0, 2]), atol=1e-4)


def with_sums(reply, data):
    return replace(reply, payloads=[(reply.payloads[0][0], data), *reply.payloads[1:]])


DAMAGE = {
    "short": lambda reply: with_sums(reply, bytes(8)),
    "NaN": lambda reply: with_sums(reply, np.full(bowls.SIZE, np.nan).tobytes()),
    "other shapes": lambda reply: replace(reply, action=reply.action ^ 1),
    "no document": lambda reply: replace(reply, payloads=reply.payloads[:1]),
    "refused by parse": lambda reply: replace(
        reply, payloads=[reply.payloads[0], (255, b'{"rows":{"rows":"many"}}')]
    ),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("masked", [False, True])
def test_a_misshapen_reply_to_a_query_is_refused_by_name(damage, masked):
    bench = at_query(connected(privacy={"secure_aggregation": masked}))
    bench.hear("s01", damage(bench.reply_of("s01")))
    assert [event.site for event in bench.events if event.kind == "rejected"] == ["s01"]
    bench.play()
    assert_agreed(bench, [0, 1, 2])


def test_a_malformed_summary_is_refused_by_name():
    bench = Bench(bowls.job())
    bench.connect()
    for _ in range(3):
        bench.hear("s01", replace(bench.reply_of("s01"), payloads=[(255, b'{"rows":1,"task":{}}')]))
    assert "s01 failed 3 times" in bench.record["message"]
    assert "its summary is malformed" in bench.record["message"]


@pytest.mark.parametrize(("fraction", "turns"), [(1, 1), (0.34, 3)])
def test_the_task_finishes_the_fit_in_rounds_of_its_own(fraction, turns):
    bench = connected(task={"finish_after": 2 * turns}, sites={"fraction": fraction})
    bench.play()
    record = bench.record
    assert (record["status"], record["message"]) == ("converged", "Newton did it.")
    assert [row.round for row in bench.rows] == [turns * n for n in (1, 2, 3, 4)]
    assert (record["rounds"], record["loss"]) == (4 * turns, 0.5)
    assert bench.rows[-1].residual == record["residual"] < 1e-14
    np.testing.assert_allclose(bench.point, bowls.solution([0, 1, 2]), rtol=1e-14)


@pytest.mark.parametrize(
    "sections", [{"stop": {"rounds": 2}}, {"method": {"name": "extragradient"}}], ids=str
)
def test_no_round_is_spare_once_the_budget_is_used_or_with_another_method(sections):
    bench = connected(task={"finish_after": 2}, **sections)
    bench.play()
    assert "distance" in bench.record["metrics"]
    assert bench.record["status"] == ("unconverged" if "stop" in sections else "converged")


def test_a_finishing_round_needs_every_member():
    bench = connected(task={"finish_after": 2}, sites={"quorum": 2})
    bench.play_to_round(3)
    bench.play(frozen=["s02"])
    bench.wait(60)
    bench.play(frozen=["s02"])
    assert bench.record["message"] == "Newton did it."
    assert_agreed(bench, [0, 1])


@pytest.mark.parametrize("name", ["__init__", "conclude", "export"])
def test_a_bug_in_the_tasks_side_at_the_coordinator_blames_no_site(name, monkeypatch):
    monkeypatch.setattr(Pooled, name, lambda *_: None.oops)
    bench = connected(sites={"quorum": 2})
    bench.play()
    assert bench.record["status"] == "failed"
    assert "a fault in tersefed" in bench.record["message"]
    assert not bench.record["left_out"]


def test_a_bug_in_a_built_in_task_at_a_site_fails_the_run_and_blames_no_site(monkeypatch):
    monkeypatch.setattr(NewtonBowl, "operator", None)
    bench = connected(sites={"quorum": 2})
    bench.play()
    assert bench.record["status"] == "failed"
    assert bench.record["message"].startswith("This is a fault in tersefed")
    assert not bench.record["left_out"]


def test_a_metric_that_is_not_finite_at_one_site_is_pooled_without_it():
    class Patchy(bowls.Bowl):
        def metrics(self, z):
            self.measured_on = {"counted": 1}
            return {"gap": np.nan if self.rows == 20 else self.rows, "counted": self.rows}

    bench = Bench(bowls.job(), 3, Patchy)
    bench.connect()
    bench.play()
    assert bench.record["metrics"] == pytest.approx({"gap": (100 + 900) / 40, "counted": 20})
    assert bench.record["notes"] == ["The metric 'gap' leaves out s01, where it is not finite."]
