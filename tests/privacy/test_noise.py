import secrets

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from scipy import stats

import private_tables as study
from tersefed import simulate
from tersefed_core.privacy import noise
from tersefed_core.privacy.accountant import Mechanism
from tersefed_core.privacy.clipped import LEAST_STEPS, SENSITIVITY, ClippedSum


@pytest.mark.parametrize("variance", [1.0, 2.5, 33.3])
def test_small_draws_have_the_discrete_gaussians_chances(variance):
    reach = int(4 * variance**0.5)
    drawn = np.clip(noise.discrete_gaussian(variance, 400_000), -reach, reach)
    values = np.arange(-100, 101)
    chances = np.bincount(
        np.clip(values, -reach, reach) + reach, np.exp(-(values**2) / 2 / variance)
    )
    expected = chances / chances.sum() * len(drawn)
    assert (
        stats.chisquare(np.bincount(drawn + reach, minlength=len(expected)), expected).pvalue
        > 0.001
    )


def test_wide_draws_are_normal_down_to_their_last_bits():
    drawn = noise.discrete_gaussian(3e20, 200_000)
    assert stats.kstest(drawn / 3e20**0.5, "norm").pvalue > 0.001
    assert stats.chisquare(np.bincount(drawn % 64)).pvalue > 0.001


def test_a_close_call_is_decided_by_more_bits():
    """The chance is exp(−9/8), and the first 32 bits of the uniform number tie with it."""
    whole, fraction = divmod(np.exp(-9 / 8) * 2**32, 1)
    bits = noise._Bits()
    accepted = sum(noise._accepts(3, 0, int(whole), 4.0, 0.0, bits) for _ in range(1000))
    assert stats.binomtest(accepted, 1000, fraction).pvalue > 0.001


def test_each_row_is_sampled_by_itself():
    sizes = [len(noise.poisson_sample(200, 0.1)) for _ in range(2000)]
    assert np.mean(sizes) == pytest.approx(20, abs=0.4)
    assert np.var(sizes) == pytest.approx(18, rel=0.12)


def test_the_jobs_seed_does_not_repeat_a_simulations_noise(tmp_path, monkeypatch):
    monkeypatch.setattr(noise, "secrets", secrets)
    data = study.files(tmp_path, 2)
    one, other = (simulate(study.job(), data).tensors["weights"] for _ in range(2))
    assert (one != other).all()


@pytest.mark.parametrize("size", [1, 10**7])
@pytest.mark.parametrize("epsilon", [0.001, 100])
def test_the_grid_is_fine_against_the_noise_and_the_sensitivity(size, epsilon):
    own = ClippedSum(size, Mechanism(epsilon, 1e-9))
    assert own.deviation / own.step / 1000**0.5 > LEAST_STEPS
    assert 1 + own.step * size**0.5 < SENSITIVITY


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-9), (1, 1e-9), (8, 1e-5)])
def test_sums_over_all_rows_cost_what_opacus_and_the_closed_form_say(epsilon, delta):
    multipliers = [Mechanism(epsilon, delta, share).multiplier for share in (0.1, 0.2, 0.7)]
    orders = list(np.geomspace(1.1, 2000, 1000))
    rdp = sum(compute_rdp(q=1, noise_multiplier=own, steps=1, orders=orders) for own in multipliers)
    assert get_privacy_spent(orders=orders, rdp=rdp, delta=delta)[0] == pytest.approx(epsilon, 1e-4)
    mu = np.linalg.norm(np.reciprocal(multipliers))

    def exact(mu):  # Balle and Wang (2018)
        tails = stats.norm.cdf(np.array([mu, -mu]) / 2 - epsilon / mu)
        return tails[0] - np.exp(epsilon) * tails[1]

    assert exact(mu) < delta < exact(1.12 * mu)


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_sampled_steps_cost_what_opacus_says():
    step, accountant = Mechanism.sampled(2, 1e-6, 0.1, 50), PRVAccountant()
    accountant.history = [(step.multiplier, 0.1, 50)]
    assert 1.98 < accountant.get_epsilon(1e-6, eps_error=0.005) <= 2
    orders = list(range(2, 40))
    rdp = compute_rdp(q=0.1, noise_multiplier=step.multiplier, steps=50, orders=orders)
    assert 2 < get_privacy_spent(orders=orders, rdp=rdp, delta=1e-6)[0] < 2.3
