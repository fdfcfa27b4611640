"""A result says whose data it holds, and what its figures refer to."""

import numpy as np

import bowls
import tersefed
from bench import Bench

FEDAVG = {"name": "fedavg", "period": 3, "step_size": 0.3}


def test_a_site_that_was_never_sampled_is_not_in_the_model():
    job = bowls.job(method={"name": "fedavg"}, sites={"fraction": 0.2}, stop={"rounds": 3})
    result = tersefed.simulate(job, task=bowls.Bowl, sites=5)
    unused = [name for name, site in result.sites.items() if not site["updates"]]
    assert len(unused) >= 3
    assert list(result.record["left_out"]) == unused


def test_a_member_that_dropped_out_is_named_for_its_rounds_and_its_metrics():
    bench = Bench.started(method=FEDAVG, sites={"quorum": 2}, stop={"rounds": 20})
    bench.cut("s01")
    bench.play()
    bench.wait(60)
    bench.play()
    assert bench.record["notes"] == [
        "The metrics leave out s01, which sent no report.",
        "Sites that missed rounds weigh less in the model: s01 (in 2 of 20).",
    ]


def test_a_revoked_sites_earlier_rounds_are_not_passed_over():
    bench = Bench.started(method=FEDAVG, sites={"quorum": 2}, stop={"rounds": 20})
    bench.tell(bench.run.expel, "s01", "it was revoked")
    bench.play()
    assert bench.record["left_out"] == {"s01": "it was revoked"}
    assert bench.record["notes"] == ["The model keeps what it learned in earlier rounds from s01."]


def test_with_no_tolerance_the_residual_still_refers_to_the_first_point():
    job = bowls.job(stop={"tolerance": 0, "rounds": 3})
    first = tersefed.simulate(job, task=bowls.Bowl, sites=3)
    again = tersefed.simulate(job, task=bowls.Bowl, sites=3, init=first)
    best = bowls.solution([0, 1, 2])
    true = np.linalg.norm(bowls.CURVATURE * (again.tensors["x"] - best))
    assert true / np.linalg.norm(bowls.CURVATURE * best) <= again.residual <= first.residual


def test_metrics_on_the_way_are_those_of_the_round_that_they_name():
    def after(rounds, **sections):
        bench = Bench.started(round=1, method=FEDAVG, stop={"rounds": rounds}, **sections)
        bench.play()
        return {each.round: each.metrics for each in bench.measured}

    measured = after(7, report={"every": 3})
    assert list(measured) == [3, 6, 7]
    assert measured[3] == after(3)[3]
