"""How much of the noise each site adds, and how often a draw is used."""

from dataclasses import replace

import numpy as np
import pytest

import private_tables as study
from private_tables import PrivateBench
from tersefed_core.aggregation.terms import Attempt
from tersefed_core.methods.private.method import PrivateMethod
from tersefed_core.privacy import noise
from tersefed_core.privacy.clipped import TALLY
from tersefed_core.protocol.messages import MASKING, Kind

TRIO = ("s00", "s01", "s02")


def first_parts(bench, draws, monkeypatch):
    """Each site's part of the variance in round 1, as its sampler was asked for it."""
    asked, sample = [], noise.discrete_gaussian
    monkeypatch.setattr(noise, "discrete_gaussian", lambda v, n: asked.append(v) or sample(v, n))
    bench.connect()
    bench.play_to_round(2)
    own = draws[0][1].of.sum
    parts = [variance * (own.step / own.deviation) ** 2 for variance in asked[: len(bench.names)]]
    assert parts == pytest.approx([draw.values[TALLY][1] for _, draw in draws[: len(parts)]])
    return pytest.approx(parts)


def test_other_members_lessen_only_the_noise_of_a_site_that_trusts_them(
    tmp_path, draws, monkeypatch
):
    """s00 to s02 are partners, s03 has a budget alone, and any other member may be invented."""
    budgets = {"s00": 5, "s03": 5}
    bench = PrivateBench(study.job(), study.files(tmp_path, 12), tmp_path, budgets, [TRIO])
    assert first_parts(bench, draws, monkeypatch) == [1 / 2] * 3 + [1] + [1 / 11] * 8


def test_a_site_that_is_told_of_more_partners_than_it_has_adds_all(tmp_path, draws, monkeypatch):
    monkeypatch.setattr(PrivateMethod, "partners", property(lambda _: 100, lambda *_: None))
    bench = PrivateBench(study.job(), study.files(tmp_path, 5), tmp_path, {"s00": 5}, [TRIO])
    assert first_parts(bench, draws, monkeypatch) == [1, 1, 1, 1 / 4, 1 / 4]


def test_a_wider_window_gets_the_same_noisy_integers(tmp_path, draws, monkeypatch):
    release = PrivateMethod.release
    monkeypatch.setattr(PrivateMethod, "release", lambda m, told: release(m, told, (2**-10, 2**-8)))
    bench = PrivateBench(study.job(), study.files(tmp_path), partners=[TRIO]).finish()
    assert (bench.record["status"], bench.record["repeats"]) == ("finished", 35)
    assert len(draws) == 3 * 35


def test_no_mask_is_opened_and_so_no_noise_is_left_out(tmp_path, draws):
    bench = PrivateBench(study.job(), study.files(tmp_path))
    bench.connect()
    bench.play_to_round(2)
    request = bench.links["s00"][0][-1]
    attempt = replace(Attempt.from_bytes(request.payload(MASKING)), own_masks=True)
    reply = bench.sites["s00"].handle(replace(request, payloads=[(MASKING, attempt.to_bytes())]))
    assert (reply.kind, len(draws)) == (Kind.ERROR, 3)


@pytest.mark.parametrize("redraws", [False, True])
def test_a_sum_opens_only_if_partners_drew_their_noise_together(redraws, tmp_path, monkeypatch):
    """Or a coordinator would hold one's noise still, and average the other's away."""
    release = PrivateMethod.release
    monkeypatch.setattr(PrivateMethod, "release", lambda m, told: release(m, told, (2**-10, 2**-8)))
    bench = PrivateBench(study.job(), study.files(tmp_path), partners=[TRIO])
    bench.connect()
    bench.play(until=lambda: bench.record["repeats"])
    if redraws:
        begin = next(own for own in bench.heard["s01"] if own.kind == Kind.BEGIN)
        bench.sites["s01"].handle(begin)
        first = next(own for own in bench.heard["s01"] if own.kind == Kind.ROUND)
        bench.links["s01"][0][-1] = replace(bench.links["s01"][0][-1], scalars=first.scalars)
    bench.play_to_round(2)
    assert (bench.record["repeats"] > 1) == redraws
    bench.play()
    assert bench.record["status"] == "finished"
    assert np.isfinite(bench.run.outcome.model.arrays["weights"]).all()
