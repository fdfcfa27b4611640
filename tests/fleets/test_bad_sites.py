"""A NaN, a false count of rows, or garbage at some of the sites."""

import tracemalloc

import numpy as np
import pytest
from scipy.stats import trim_mean

import bowls
import tersefed
from bench import Bench
from local_tasks import Softmax
from tersefed_core.aggregation.robust import Pile

pytestmark = pytest.mark.filterwarnings("ignore::tersefed.DataWarning")
FEDAVG = {"name": "fedavg", "period": 5}


def spoiling(sites, rounds=range(1000)):
    class Spoiling(bowls.Bowl):
        def __init__(self, site):
            super().__init__(site)
            self.is_bad = site.index in sites

        def train(self, z, period):
            for _ in period:
                z["x"] -= 0.3 * period.correct("x", z["x"], self.operator(z)["x"])
            return {"x": z["x"] * (np.nan if self.is_bad and period.round in rounds else 1)}, 0.0

    return Spoiling


def simulate(task, count=4, masks=True, method=FEDAVG, rounds=30, **sites):
    job = bowls.job(method=method, sites=sites, privacy={"secure_aggregation": masks})
    return tersefed.simulate(job | {"stop": {"rounds": rounds}}, task=task, sites=count)


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("method", [FEDAVG, {}])
def test_a_site_with_a_nan_is_left_out_of_that_round_and_named(masks, method):
    result = simulate(spoiling({1}, {3, 4}), masks=masks, method=method, quorum=3)
    assert (result.status, result.rounds) == ("finished", 30)
    assert [(own["updates"], own["non_finite"]) for own in result.sites.values()][:2] == [
        (30, 0),
        (28, 2),
    ]
    assert any("NaN" in note and "site-2 (2×)" in note for note in result.notes)
    np.testing.assert_allclose(result.tensors["x"], bowls.solution(range(4)), atol=0.02)


@pytest.mark.parametrize("method", [FEDAVG, FEDAVG | {"name": "scaffold"}])
def test_a_site_that_is_always_bad_is_in_no_round(method):
    result = simulate(spoiling({3}), method=method, quorum=2)
    assert result.status == "finished"
    assert "NaN" in result.record["left_out"]["site-4"]
    np.testing.assert_allclose(result.tensors["x"], bowls.solution(range(3)), atol=0.01)


def test_an_exact_method_goes_on_without_it():
    class Holed(bowls.Bowl):
        def operator(self, z):
            return {"x": super().operator(z)["x"] * (np.nan if self.rows == 40 else 1)}

    result = simulate(Holed, method={}, rounds=100, quorum=3)
    assert (result.status, [*result.record["left_out"]]) == ("converged", ["site-4"])
    np.testing.assert_allclose(result.tensors["x"], bowls.solution(range(3)), atol=1e-4)


def test_a_masked_pair_with_a_nan_is_drawn_again():
    result = simulate(spoiling({0}), 6, quorum=2, fraction=0.3)
    assert (result.status, result.rounds) == ("finished", 30)
    assert result.sites["site-1"]["non_finite"] > result.sites["site-1"]["updates"] == 0
    assert result.record["privacy"]["fewest_in_a_sum"] == 2


def test_its_partner_sits_the_round_out_too():
    job = bowls.job(method=FEDAVG, sites={"quorum": 2}, stop={"rounds": 10})
    bench = Bench(job, 5, spoiling({0}, {3}), consent=False, partners=[("s00", "s01")])
    bench.connect()
    bench.play()
    assert [own["updates"] for own in bench.record["sites"].values()] == [9, 9, 10, 10, 10]


@pytest.mark.parametrize(
    ("bad", "sites"),
    [({1}, {}), ({0, 1}, {"quorum": 3}), (range(4), {"quorum": 2, "fraction": 0.5})],
)
def test_more_nans_than_the_quorum_can_spare_are_a_divergence(bad, sites):
    result = simulate(spoiling(bad, range(3, 99)), **sites)
    assert result.status == "diverged"
    assert np.isfinite(result.tensors["x"]).all()


class Boasting(bowls.Bowl):
    def __init__(self, site):
        super().__init__(site)
        self.rows = 10**9 if site.index == 3 else self.rows


def test_a_site_that_outweighs_the_rest_is_named():
    result = simulate(Boasting, method={})
    assert result.sites["site-4"]["share"] == pytest.approx(1)
    assert "site-4 says that it has 1,000,000,000 rows" in result.notes[0]


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize(
    ("cap", "rows"), [(0.4, [10, 20, 30, 40]), (0.3, [10, 20, 22, 22]), (0.1, [10] * 4)]
)
def test_a_job_caps_the_shares(masks, cap, rows):
    result = simulate(Boasting, masks=masks, method={}, rounds=100, max_share=cap)
    assert [own["share"] for own in result.sites.values()] == [own / sum(rows) for own in rows]
    centres = [bowls.centre(index) for index in range(4)]
    np.testing.assert_allclose(result.tensors["x"], np.average(centres, 0, rows), atol=1e-4)
    assert result.sites["site-4"]["rows"] == 10**9


@pytest.mark.parametrize("sites", [1, 2, 5, 8, 12])
def test_the_median_and_the_trimmed_mean_are_scipys(sites):
    values = np.random.default_rng(sites).standard_cauchy((sites, 33))
    piles = Pile(33, "float64", 0.5), Pile(33, "float64", 0.25)
    for pile in piles:
        for row in values:
            pile.add(row, 1 / sites)
    np.testing.assert_allclose(piles[0].total(), np.median(values, 0))
    if sites % 4 == 0:  # SciPy rounds the number that it cuts down, and we round it up
        np.testing.assert_allclose(piles[1].total(), trim_mean(values, 0.25))


def test_the_sites_vectors_are_never_all_in_memory():
    pile, vector = Pile(500_000, "float32", 0.5), np.ones(500_000, "f4")
    tracemalloc.start()
    for site in range(41):
        pile.add(vector * site, 1 / 41)
    total, peak = pile.total(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(total, 20, rtol=1e-6)
    assert peak < 8 * vector.nbytes


def attacked(attack):
    class Attacked(Softmax):
        def __init__(self, site):
            super().__init__(site)
            self.x, self.y = self.draw(np.random.default_rng([1, site.index]), None)
            self.is_bad = site.index % 5 == 0
            if self.is_bad and attack == "flipped":
                self.y, self.rows = (self.y + 1) % 10, 4000

        def train(self, z, period):
            if self.is_bad and attack == "garbage":
                return {"w": np.random.default_rng(period.seed).normal(0, 9, z["w"].shape)}, 1e9
            self.rows = 400
            return super().train(z, period)

        def metrics(self, z):
            return {} if self.is_bad else super().metrics(z)

    return Attacked


@pytest.mark.parametrize("attack", ["flipped", "garbage"])
@pytest.mark.slow
def test_robust_rules_withstand_a_fifth_of_the_sites(attack):
    def loss(task, **method):
        result = simulate(task, 10, False, {"period": 5, **method}, 40)
        return result.metrics["test_loss"] if result.status == "finished" else np.inf

    clean = loss(attacked(None))
    assert loss(attacked(attack)) > 2 * clean
    assert loss(attacked(attack), aggregate="trimmed-mean") < 1.6 * clean
    assert loss(attacked(attack), aggregate="median") < 1.6 * clean


@pytest.mark.parametrize("consent", [False, True])
def test_a_median_needs_the_owners_consent_and_says_that_it_is_unmasked(consent):
    bench = Bench(bowls.job(method=FEDAVG | {"aggregate": "Median"}), 3, consent=consent)
    bench.connect()
    bench.play()
    said = bench.record["privacy"]["summary"] if consent else bench.record["message"]
    assert bench.record["status"] == ("finished" if consent else "failed")
    assert "a median needs each site's own update" in said
