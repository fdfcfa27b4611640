"""What a plug-in method may rely on: fields, typed state, notes and advice."""

from dataclasses import dataclass
from inspect import cleandoc
from textwrap import dedent

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from tersefed import Answer, Ask, Broadcast
from tersefed_core.errors import DivergedError
from tersefed_core.methods import METHODS

SHARES = np.array([1, 2, 3]) / 6


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS._entries))


class Probe(tersefed.Method):
    exact = keeps_sums = False

    def apply(self, replica, broadcast):
        pass


def bench_of(method, **sections):
    METHODS.register("probe", method)
    bench = Bench(bowls.job(method={"name": "probe"}, **sections))
    bench.connect()
    return bench


def test_each_reduction_gives_its_total():
    totals = []

    class Reducing(Probe):
        def __init__(self, settings, layout):
            super().__init__(settings, layout)
            self.fields = {
                "vector": tersefed.Coded(),
                "number": tersefed.Sum(),
                "array": tersefed.Sum((2, 3)),
                "norm": tersefed.Norm(),
                "own": tersefed.PerSiteNumber(),
            }

        def lead(self, lead):
            totals.append((yield Ask(Broadcast(), fields=list(self.fields))))

        def answer(self, turn):
            centre, rows = turn.task.centre, turn.task.rows
            vector = turn.encode(self.lossless, centre)
            return Answer(
                own=rows, norm=rows, array=centre.reshape(2, 3), number=rows, vector=vector
            )

    bench_of(Reducing).play()
    [total], rows = totals, np.array([10, 20, 30])
    np.testing.assert_allclose(total["vector"], bowls.solution([0, 1, 2]))
    np.testing.assert_allclose(total["array"], bowls.solution([0, 1, 2]).reshape(2, 3))
    np.testing.assert_allclose([total["number"], total["norm"].bound], SHARES @ rows)
    np.testing.assert_allclose(total["norm"].likely, np.linalg.norm(SHARES * rows))
    assert total["own"] == {"s00": 10, "s01": 20, "s02": 30}


def test_unnamed_vectors_and_scalars_keep_their_places():
    totals = []

    class Unnamed(Probe):
        def lead(self, lead):
            totals.append((yield Ask(Broadcast(), [self.space] * 2, scalars=12)))

        def answer(self, turn):
            packets = [turn.encode(self.lossless, times * turn.task.centre) for times in (1, 2)]
            return Answer(packets, turn.task.rows + np.arange(12))

    bench_of(Unnamed).play()
    [total] = totals
    np.testing.assert_allclose(total.vectors, np.outer([1, 2], bowls.solution([0, 1, 2])))
    np.testing.assert_array_equal(total.scalars, np.add.outer([10, 20, 30], np.arange(12)))
    np.testing.assert_allclose(total.shares, SHARES)
    assert total.sum(1) == pytest.approx(SHARES @ [11, 21, 31])


def test_a_field_that_is_not_declared_is_named():
    class Misspelt(Probe):
        fields = {"loss": tersefed.Sum()}  # noqa: RUF012

        def lead(self, lead):
            yield Ask(Broadcast(), fields=["los"])

        def answer(self, turn):
            return Answer(loss=0)

    bench = bench_of(Misspelt)
    bench.play()
    assert bench.record["message"] == "Misspelt.fields has no 'los'. Did you mean 'loss'?"


@dataclass
class Saved:
    steps: int = 0
    last: float | None = None
    trail: np.ndarray | None = None


class Counting(Probe):
    fields = {"seen": tersefed.Sum()}  # noqa: RUF012

    def lead(self, lead):
        saved = lead.state.typed(Saved)
        lead.note(f"It began at step {saved.steps!r}, after {saved.last} and {saved.trail}.")
        while lead.rounds_left:
            total = yield Ask(Broadcast(), fields=["seen"])
            saved.steps, saved.last, saved.trail = saved.steps + 1, 0.5, np.arange(2)
        total = yield Ask(Broadcast(), fields=["seen"], counted=False)
        return f"The sites had counted {total['seen']:.0f}."

    def answer(self, turn):
        turn.memory["seen"] = turn.memory.get("seen", 0) + 1
        return Answer(seen=turn.memory["seen"])


@pytest.mark.parametrize(("keeps_memory", "seen"), [(False, 4), (True, 6)])
def test_typed_state_and_notes_outlast_the_coordinator(keeps_memory, seen, monkeypatch):
    monkeypatch.setattr(Counting, "keeps_memory", keeps_memory)
    bench = bench_of(Counting, stop={"rounds": 6})
    bench.play_to_round(3)
    bench.now += 10
    bench.play_to_round(4)
    bench.restart_coordinator()
    bench.connect()
    bench.play()
    assert bench.record["notes"] == [
        "It began at step 0, after None and None.",
        "It began at step 3, after 0.5 and [0 1].",
    ]
    assert bench.record["message"] == f"The sites had counted {seen}."
    assert [row.round for row in bench.rows] == [1, 2, 3, 4, 5, 6]


def test_a_method_gives_its_own_advice():
    class Doomed(Counting):
        def lead(self, lead):
            yield Ask(Broadcast(), fields=["seen"])
            raise DivergedError("it was doomed")

        def advice(self, lead):
            return "Try hope."

    bench = bench_of(Doomed)
    bench.play()
    assert bench.record["message"].endswith("it was doomed. The best point is kept. Try hope.")


def test_the_examples_in_the_docstrings_solve_a_problem():
    names = {"tersefed": tersefed, "np": np}
    for cls in (tersefed.Task, tersefed.Method):
        exec(dedent(cleandoc(cls.__doc__).partition("Example:\n")[2]), names)
    values = np.random.default_rng(0).normal(size=(30, 4))
    job = bowls.job(method={"name": "descent"})
    result = tersefed.simulate(
        job, task=lambda site: names["Mean"](values[site.index :: 4]), sites=4
    )
    np.testing.assert_allclose(result.tensors["x"], values.mean(0), atol=1e-5)
