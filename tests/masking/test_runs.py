"""Whole runs among sites that insist on masks. Every sum is held to the true one on the way."""

import random
from collections import Counter

import numpy as np
import pytest

import bowls
import mock_coordinator
import table_helpers
import tersefed
from audit import AuditedBench
from bench import Bench
from tersefed_core.methods import METHODS
from tersefed_core.protocol.messages import Kind
from weather import calm, draw_dead, draw_partners, storm

LOCAL = {"period": 3, "step_size": 0.3}
BUILT_IN = sorted(
    name for name in METHODS._built_in if not name.startswith(("dp-", "private", "direct"))
)


def played(job, count=3, task=bowls.Bowl, **options):
    bench = AuditedBench(job, count, task, **{"consent": False} | options)
    bench.connect()
    bench.play()
    assert not bench.faults
    return bench


def assert_masked(bench, fewest):
    privacy = bench.record["privacy"]
    assert privacy["secure_aggregation"] and privacy["fewest_in_a_sum"] == fewest
    assert not privacy["exceptions"]
    assert bench.audited > 1


def distance(bench, indices):
    best = bowls.solution(indices)
    return np.linalg.norm(bench.point - best) / np.linalg.norm(best)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_method_runs_masked_and_comes_as_near_as_without(name):
    exact = METHODS.find(name).exact
    method = {"name": name} | ({} if exact else LOCAL)
    method |= {"step_size": 0.4} if name == "descent-ascent" else {}
    stop = {"rounds": 40} | ({"tolerance": 1e-3} if exact else {})
    sites = {"fraction": 0.6} if name.startswith("pp-") else {}
    job = bowls.job(method=method, stop=stop, sites=sites)
    masked = played(job)
    plain = played(job | {"privacy": {"secure_aggregation": False}}, consent=True)
    assert_masked(masked, 2 if sites else 3)
    assert masked.record["status"] in ("converged", "unconverged", "finished")
    assert distance(masked, range(3)) <= max(1.5 * distance(plain, range(3)), 2e-3) < 1


@pytest.mark.parametrize("name", ["fedavg", "scaffold", "adaptive"])
def test_a_sampled_round_is_a_sum_of_its_sample_and_never_of_one(name):
    job = bowls.job(method={"name": name, **LOCAL}, sites={"fraction": 0.2}, stop={"rounds": 12})
    bench = played(job, 5)
    assert bench.record["status"] == "finished"
    assert_masked(bench, 2)


def test_partners_are_sampled_together_and_as_often_as_the_others():
    method = {"name": "fedavg", "period": 1, "step_size": 0.1}
    job = bowls.job(method=method, sites={"fraction": 0.4}, stop={"rounds": 200})
    bench = played(job, 7, partners=[["s00", "s01", "s02"]])
    asked = Counter(site for row in bench.rows for site in row.answers)
    assert asked["s00"] == asked["s01"] == asked["s02"]
    assert asked["s00"] == pytest.approx(np.mean([asked[f"s0{i}"] for i in range(3, 7)]), rel=0.15)


def test_a_ring_goes_on_without_its_late_sites():
    sites = {"quorum": 30, "deadline": 1}
    job = bowls.job(method={"name": "fedavg", **LOCAL}, sites=sites, stop={"rounds": 8})
    bench = AuditedBench(job, 36, consent=False, partners=[["s00", "s20"], ["s05", "s30"]])
    bench.connect()
    bench.play_to_round(2)
    while not bench.run.outcome:
        bench.play(frozen={"s03", "s05", "s17"})
        bench.wait(5)
    assert not bench.faults
    assert_masked(bench, 32)
    assert distance(bench, sorted({*range(36)} - {3, 5, 17, 30})) < 1e-3


def test_partners_stay_in_step_when_one_misses_a_report_that_has_no_sum():
    sections = {
        "sites": {"quorum": 2, "deadline": 1},
        "report": {"every": 1},
        "stop": {"rounds": 9},
    }
    job = bowls.job(method={"name": "fedavg", **LOCAL}, **sections)
    bench = AuditedBench(job, 4, consent=False, partners=[["s00", "s01"]])
    bench.connect()
    unread = bench.links["s01"][0]
    bench.play(lambda: any(own.kind == Kind.REPORT for own in unread), lambda busy: busy[:1])
    bench.play(frozen={"s01"})
    bench.wait(60)
    bench.play()
    assert bench.record["status"] == "finished" and not bench.faults
    assert "s01" in bench.rows[-1].answers and distance(bench, range(4)) < 1e-3


@pytest.mark.slow
def test_a_table_among_partners_comes_through_faults_to_the_same_model(tmp_path):
    files = table_helpers.write_sites(tmp_path, [table_helpers.clinic(s, 80) for s in range(5)])
    data, wanted = {f"s{index:02}": file for index, file in enumerate(files)}, {}
    for seed in range(6):
        rng = random.Random(seed)
        job = {"task": table_helpers.task(l2=0), "report": {"every": 2}}
        job["sites"] = {"quorum": 2, "deadline": 5}
        bench = AuditedBench(job, 5, None, data, consent=False, partners=draw_partners(rng, 5))
        bench.connect()
        storm(bench, rng, rng.randint(50, 600))
        calm(bench, draw_dead(rng, bench, 2)[0])
        assert bench.record["status"] == "converged" and not bench.faults
        used = tuple(data[name] for name in bench.record["sites"])
        if used not in wanted:
            wanted[used] = table_helpers.predicted(table_helpers.fit(list(used), l2=0), used)
        result = tersefed.Result(bench.record, bench.run.outcome.model, [])
        np.testing.assert_allclose(table_helpers.predicted(result, used), wanted[used], atol=1e-5)


class Extreme(bowls.Bowl):
    """`scale` multiplies the gradients. The first site has `ratio` times the others' rows."""

    def __init__(self, site):
        super().__init__(site)
        self.scale, self.rows = site.params["scale"], 10 * site.params["ratio"] ** (not site.index)

    def operator(self, z):
        return {"x": self.scale * super().operator(z)["x"]}

    def loss(self, z):
        return self.scale * super().loss(z)

    def lipschitz(self, batch=None):
        return self.scale * super().lipschitz()


@pytest.mark.parametrize("name", ["auto", "extragradient", "fedavg"])
@pytest.mark.parametrize(("scale", "ratio"), [(1e-12, 1), (1e12, 1), (1e-12, 10**6), (1e12, 10**6)])
def test_no_size_of_gradient_or_of_site_overflows_or_is_clipped(name, scale, ratio):
    local = name == "fedavg"
    method = {"name": name} | ({"period": 10, "step_size": 0.5 / scale} if local else {})
    job = bowls.job(method=method, stop={"rounds": 5} if local else {"tolerance": 1e-10})
    job["task"]["params"] = {"scale": scale, "ratio": ratio}
    bench = played(job, 3, Extreme)
    assert bench.record["status"] == ("finished" if local else "converged")
    assert_masked(bench, 3)
    # The small sites move the answer by a millionth, and that has to show.
    best = np.average([bowls.centre(index) for index in range(3)], axis=0, weights=[ratio, 1, 1])
    np.testing.assert_allclose(bench.point, best, rtol=0, atol=3e-7 if local else 1e-9)


def test_a_plug_in_that_declares_its_sums_runs_masked_even_among_sites_that_consent():
    bench = played(bowls.job(method={"name": "declared-descent"}), consent=True)
    bench.assert_solved(range(3))
    assert_masked(bench, 3)


@tersefed.register("undeclared-descent")
class UndeclaredDescent(mock_coordinator.DeclaredDescent):
    """It has one vector and one scalar, and does not say what they are."""

    fields = tersefed.Method.fields

    def lead(self, lead):
        packets = []
        while True:
            total = yield tersefed.Ask(tersefed.Broadcast(0, packets), [self.space], scalars=1)
            lead.observe(lead.replica["point"], np.linalg.norm(total.vectors[0]))
            packets = [lead.encode(self.lossless, -0.6 * total.vectors[0])]

    def answer(self, turn):
        fields = super().answer(turn).fields
        return tersefed.Answer([fields["operator"]], [fields["loss"]])


def test_a_plug_in_that_does_not_needs_consent():
    job = bowls.job(method={"name": "undeclared-descent"})
    consenting = played(job, consent=True)
    consenting.assert_solved(range(3))
    assert "does not declare its fields as sums" in consenting.record["privacy"]["summary"]
    record = played(job).record
    assert record["status"] == "failed"
    assert "Declare them as sums" in record["message"] and "--allow-unmasked" in record["message"]


def test_a_site_that_sends_other_bytes_never_gives_a_wrong_model():
    bench = Bench(bowls.job(), consent=False)
    bench.connect()
    while not bench.run.outcome:
        bench.play(frozen={"s00"})
        if not bench.run.outcome:
            reply = bench.reply_of("s00")
            if reply.kind == Kind.ROUND:
                reply.payloads = [(number, bytes(len(data))) for number, data in reply.payloads]
            bench.hear("s00", reply)
    assert bench.record["status"] in ("failed", "diverged")
    assert "does not open" in bench.record["message"]
