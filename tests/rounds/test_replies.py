"""A reply counts once and whole, or not at all."""

import random
from dataclasses import replace

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from tersefed_core.protocol.messages import Kind

FEDAVG = {"name": "fedavg", "period": 2, "step_size": 0.2}


def finished(job, **playing):
    bench = Bench(job, 4)
    bench.connect()
    bench.play(**playing)
    return bench


def at_round(job, number=3, count=3):
    bench = Bench(job, count)
    bench.connect()
    bench.play_to_round(number)
    return bench


@pytest.mark.parametrize("method", [{}, {"name": "masha2"}, FEDAVG], ids=str)
def test_the_order_of_arrival_changes_no_bit(method):
    job, rng = bowls.job(method=method, stop={"rounds": 30}), random.Random(0)
    in_order = finished(job)
    shuffled = finished(job, order=lambda names: rng.sample(names, len(names)))
    assert in_order.point.tobytes() == shuffled.point.tobytes()
    assert in_order.record["bytes_up"] == shuffled.record["bytes_up"]


def nan_vector(reply):
    codec, data = reply.payloads[0]
    return replace(reply, payloads=[(codec, np.full(len(data) // 4, np.nan, "<f4").data)])


DAMAGE = {
    "torn": lambda r: replace(r, payloads=[(r.payloads[0][0], b"\0\0\0\0")]),
    "no vector": lambda r: replace(r, payloads=[]),
    "two vectors": lambda r: replace(r, payloads=[*r.payloads, *r.payloads]),
    "unknown codec": lambda r: replace(r, payloads=[(99, r.payloads[0][1])]),
    "extra scalar": lambda r: replace(r, scalars=[*r.scalars, 1.0]),
    "wrong kind": lambda r: replace(r, kind=Kind.SNAPSHOT),
    "NaN": nan_vector,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_misshapen_reply_changes_nothing_and_its_sender_is_named(damage):
    job = bowls.job(method=FEDAVG | {"codec_up": "none"}, stop={"rounds": 8})
    clean, bench = at_round(job), at_round(job)
    bench.hear("s01", damage(bench.reply_of("s01")))
    assert [event.site for event in bench.events if event.kind == "rejected"] == ["s01"]
    clean.play()
    bench.play()
    assert bench.point.tobytes() == clean.point.tobytes()


def test_a_repeated_or_stale_reply_counts_once():
    clean, bench = at_round(bowls.job()), at_round(bowls.job())
    reply = bench.reply_of("s00")
    bench.hear("s00", reply)
    bench.hear("s00", reply)
    bench.play_to_round(4)
    bench.hear("s00", reply)
    clean.play()
    bench.play()
    assert bench.point.tobytes() == clean.point.tobytes()


def test_a_reply_lost_on_the_way_is_sent_again_and_not_computed_again():
    calls = []

    class Counting(bowls.Bowl):
        def operator(self, z):
            calls.append(self.rows)
            return super().operator(z)

    bench = Bench(bowls.job(), 2, Counting)
    bench.connect()
    bench.play_to_round(3)
    bench.reply_of("s00")
    before = calls.count(10)
    bench.cut("s00")
    bench.connect("s00")
    bench.play(frozen=["s01"])
    assert calls.count(10) == before
    assert bench.waiting_for() == ["s01 (working)"]


def failing(problem, after=2):
    class Failing(bowls.Bowl):
        calls = 0

        def operator(self, z):
            self.calls += 1
            if self.rows == 20 and self.calls > after:
                return problem(z)
            return super().operator(z)

    return Failing


@pytest.mark.parametrize("method", [{}, {"name": "masha1"}, FEDAVG], ids=str)
def test_a_nan_never_enters_the_model(method):
    task = failing(lambda z: {"x": z["x"] * np.nan})
    result = tersefed.simulate(bowls.job(method=method), task=task, sites=3)
    assert result.status == "diverged"
    assert "site-2" in result.message
    assert np.isfinite(result.tensors["x"]).all()


def test_three_task_errors_fail_the_run_and_quote_no_data():
    task = failing(lambda z: float("the secret cell"))
    result = tersefed.simulate(bowls.job(), task=task, sites=3)
    assert result.status == "failed"
    assert "site-2 failed 3 times" in result.message
    assert "ValueError" in result.message
    assert "secret" not in str(result.record)


def test_a_passing_task_error_costs_nothing():
    hiccups = iter([True, True])

    class Hiccuping(bowls.Bowl):
        def operator(self, z):
            if self.rows == 20 and z["x"].any() and next(hiccups, False):
                raise OSError
            return super().operator(z)

    result = tersefed.simulate(bowls.job(), task=Hiccuping, sites=3)
    clean = tersefed.simulate(bowls.job(), task=bowls.Bowl, sites=3)
    assert next(hiccups, None) is None
    assert result.tensors["x"].tobytes() == clean.tensors["x"].tobytes()


def test_a_site_with_no_weight_is_named():
    def task(site):
        bowl = bowls.Bowl(site)
        bowl.rows *= site.index != 1
        return bowl

    with pytest.raises(tersefed.InputError, match="site-2: a site needs at least one row"):
        tersefed.simulate(bowls.job(), task=task, sites=3)


def test_an_operator_of_the_wrong_shape_is_named():
    with pytest.raises(tersefed.InputError, match=r"site-2.*shape \(1,\), not \(6,\)"):
        tersefed.simulate(bowls.job(), task=failing(lambda z: {"x": [1.0]}, after=0), sites=3)
