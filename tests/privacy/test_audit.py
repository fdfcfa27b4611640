"""Plays the coordinator against a canary row, through the real protocol with its masks.

The auditor knows every other row. It scores each run by how far the opened sums lean towards the
canary, and bounds ε from below by how well the scores of runs with and without it part.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, stats

import private_tables as study
from private_tables import PrivateBench
from tersefed_core.job import Job
from tersefed_core.methods.private.descent import Action, DpDescent
from tersefed_core.privacy import noise
from tersefed_core.tables.private import rows
from tersefed_core.tables.private.study import Study
from tersefed_core.tasks.task import Site

EPSILON, DELTA, SITES = 50, 1e-9, 4
EXTREME, MILD = "100,0,unheard of,-10", "75,3,b,3"
"""The first is clipped to the same vector in every step. The second's changes with the model."""
JOB = study.job("linear", epsilon=EPSILON, delta=DELTA)


def audit(folder, monkeypatch, runs, row=EXTREME):
    """A lower bound on ε at 99%, taking the scores to be normal."""
    data, own = study.files(folder, SITES, 50, "linear"), Study.of(Job.load(JOB).task)
    lines = [study.lines(50, seed, "linear") for seed in range(SITES)]
    known = [
        rows.PrivateRows(own, Site("", study.write(folder / "known.csv", part)))
        for part in ([line for part in lines for line in part], [row])
    ]
    seen, release, replica = [], DpDescent.release, {}
    lead = DpDescent.lead

    def leading(method, given):
        replica["of"] = given.replica
        return lead(method, given)

    def watching(method, told):
        noisy = yield from release(method, told)
        turn = {"action": told.action, "scalars": [*told.scalars, 0], "replica": replica["of"]}
        others, canary = (method.clipped_sum(SimpleNamespace(task=t, **turn), None) for t in known)
        unit = method.sums[told.action].deviation
        seen.append((told.action, (noisy.total - others) / unit, canary / unit))
        return noisy

    def scores():
        """The likelihood ratio of the sums, and that of the changes within pairs of steps."""
        seen.clear()
        assert PrivateBench(JOB, data).finish().record["status"] == "finished"
        steps = np.array([pair for action, *pair in seen if action == Action.STEP])
        pairs = np.hstack([pair for _, *pair in seen]), np.hstack(steps[1::2] - steps[::2])
        used = pairs if row == MILD else pairs[:1]
        return [left @ canary / np.linalg.norm(canary) for left, canary in used]

    monkeypatch.setattr(DpDescent, "lead", leading)
    monkeypatch.setattr(DpDescent, "release", watching)
    without = np.array([scores() for _ in range(runs)])
    study.write(data["s00"], [*lines[0], row])
    within = np.array([scores() for _ in range(runs)])
    mu = np.max((within.mean(0) - without.mean(0)) / without.std(0, ddof=1))
    mu -= stats.norm.isf(0.005) * np.sqrt(2 / runs + mu**2 / (2 * runs - 2))

    def delta(epsilon):
        tails = stats.norm.logcdf(np.array([mu, -mu]) / 2 - epsilon / mu)
        return np.exp(tails[0]) - np.exp(epsilon + tails[1]) - DELTA

    return optimize.brentq(delta, 0, 100 + mu**2) if mu > 0.01 else 0.0


@pytest.mark.slow
def test_the_canary_is_found_no_better_than_epsilon_allows(tmp_path, monkeypatch):
    assert EPSILON / 4 < audit(tmp_path, monkeypatch, 50) < EPSILON


@pytest.mark.slow
def test_it_catches_half_the_noise(tmp_path, monkeypatch):
    sample = noise.discrete_gaussian
    monkeypatch.setattr(noise, "discrete_gaussian", lambda variance, n: sample(variance / 4, n))
    assert audit(tmp_path, monkeypatch, 50) > EPSILON


@pytest.mark.slow
def test_it_catches_no_clipping(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "clipping", np.ones_like)
    assert audit(tmp_path, monkeypatch, 6) > EPSILON


@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.slow
def test_it_catches_noise_that_is_used_twice(twice, tmp_path, monkeypatch):
    """Each site sends the noise of one step with the next step too."""
    sample, held = noise.discrete_gaussian, []

    def reused(variance, count):
        if len(held) == 2 * SITES or (held and len(held[0]) != count):
            held.clear()
        held.append(held[-SITES] if len(held) >= SITES else sample(variance, count))
        return held[-1]

    monkeypatch.setattr(noise, "discrete_gaussian", reused if twice else sample)
    assert (audit(tmp_path, monkeypatch, 6, MILD) > EPSILON) == twice
