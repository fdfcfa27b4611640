"""Whole private runs of a network: what leaves a site, what it costs, and what is learned."""

from math import nan

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from torch import nn
from torch.utils.data import DataLoader

import bowls
import tersefed
from bench import Bench
from tersefed_core.errors import InputError
from tersefed_core.privacy import noise
from tersefed_core.privacy.clipped import SENSITIVITY, ClippedSum
from tersefed_proto.frames import pack
from torch_tasks import accuracy, blobs

STEPS, RATE, EPSILON, DELTA = 20, 0.25, 3.0, 1e-5
JOB = {
    "task": {"kind": "custom"},
    "method": {"total_steps": STEPS, "sample_rate": RATE},
    "privacy": {"epsilon": EPSILON, "delta": DELTA},
}


def network():
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
    model.register_buffer("constant", torch.tensor([0.1, 7.0]))
    return model


def classify(site, model=None, extra=(), **options):
    rows = [*(extra if site.index == 0 else ()), *blobs(site.index, 200)]
    loader, test = DataLoader(rows, len(rows) // 4), DataLoader(rows, 32)
    return tersefed.TorchTask(
        model or network(), nn.CrossEntropyLoss(), loader, test=test, **options
    )


class Watched(Bench):
    def __init__(self, *arguments, **options):
        self.left = []
        super().__init__(*arguments, **options)

    def on_release(self, name, release):
        self.left.append((name, release))

    @classmethod
    def played(cls, task=classify, count=3, **options):
        bench = cls(JOB, count, task, **options)
        bench.connect()
        bench.play()
        return bench


@pytest.mark.parametrize("sites", [1, 3])
@pytest.mark.slow
def test_a_learned_model_loads_back_into_the_module(tmp_path, sites):
    tersefed.simulate(JOB, task=classify, sites=sites, out=tmp_path / "result")
    result, model = tersefed.Result.load(tmp_path / "result"), network()
    result.load_into(model)
    assert (result.status, result.rounds, result.metrics) == ("finished", STEPS, {})
    assert result.record["privacy"]["epsilon"] == EPSILON
    assert accuracy(model) > 0.8
    assert torch.equal(model.constant, network().constant)


@pytest.mark.slow
def test_eight_sites_send_under_twelve_bits_a_value_and_count_their_rows():
    def wide(site):
        layers = nn.Linear(8, 400), nn.Tanh(), nn.Linear(400, 3)
        return classify(site, nn.Sequential(*layers))

    result = tersefed.simulate(JOB, task=wide, sites=8)
    assert 8 * result.record["bytes_up"] / (8 * STEPS * 4803) < 12
    [note] = [note for note in result.notes if "noisy count" in note]
    rows, error = (int(w.strip(".").replace(",", "")) for w in note.split() if w[0].isdigit())
    assert abs(rows - 1600) < 3 * error < 400


def test_the_noise_and_the_samples_that_are_drawn_cost_what_opacus_says(monkeypatch):
    deviations = set()
    drawn, rates, plain, sample = [], [], ClippedSum.noisy, noise.poisson_sample

    def noisy(self, total, part):
        deviations.add(self.deviation)
        drawn.append((found := plain(self, total, part)) - total)
        return found

    monkeypatch.setattr(ClippedSum, "noisy", noisy)
    monkeypatch.setattr(noise, "poisson_sample", lambda n, q: rates.append(q) or sample(n, q))
    Watched.played()
    assert rates == [RATE] * 3 * STEPS
    [multiplier] = [deviation / SENSITIVITY for deviation in deviations]
    # Any two of the three sites add all of the noise.
    assert np.sqrt(2) * np.std(drawn) == pytest.approx(multiplier, rel=0.04)
    accountant = PRVAccountant()
    accountant.history = [(multiplier, RATE, STEPS)]
    assert accountant.get_epsilon(DELTA) == pytest.approx(EPSILON, rel=0.01)


@pytest.mark.parametrize(
    ("row", "least"),
    [(torch.full((8,), -1e4), 0.5), (torch.full((8,), nan), 0.0), (torch.ones(3), 0.0)],
    ids=["extreme", "NaN", "malformed"],
)
def test_one_more_row_moves_each_sum_by_the_sensitivity_and_no_other_byte(monkeypatch, row, least):
    """Both runs go on from the first one's sums, so the second's sites get the same requests."""
    sums, plain = ([], []), ClippedSum.noisy
    monkeypatch.setattr(noise, "discrete_gaussian", lambda variance, count: np.zeros(count))
    monkeypatch.setattr(noise, "poisson_sample", lambda rows, rate: np.arange(rows))

    def run(own, extra):
        def noisy(self, total, part):
            own.append(plain(self, total, part))
            return sums[0][len(own) - 1]

        monkeypatch.setattr(ClippedSum, "noisy", noisy)
        left = Watched.played(lambda site: classify(site, extra=extra), count=2).left
        return [(name, pack(release.message)) for name, release in left]

    assert run(sums[0], []) == run(sums[1], [(row, torch.tensor(0))])
    moved = np.linalg.norm(np.subtract(*sums), axis=1)
    assert len(moved) == 2 * STEPS
    assert least <= moved.max() <= (SENSITIVITY if least else 1e-3)


def from_rows(change):
    def task(site):
        model = network()
        with torch.no_grad():
            change(model, blobs(site.index, 200).tensors[0].mean(0))
        return classify(site, model)

    return task


def frozen_bias(model, mean):
    model[2].bias.requires_grad_(False).copy_(mean[:3])


REFUSED = {
    "a first weight": (from_rows(lambda model, mean: model[2].bias.copy_(mean[:3])), "differs"),
    "a buffer": (from_rows(lambda model, mean: model.constant.copy_(mean[:2])), "differs"),
    "a frozen weight": (from_rows(frozen_bias), "differs"),
    "BatchNorm": (lambda site: classify(site, network().append(nn.BatchNorm1d(3))), "BatchNorm"),
    "no TorchTask": (bowls.Bowl, "only a tersefed.TorchTask"),
    "an error": (lambda site: float("secret"), "only the site's log"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_spends_nothing_and_shows_no_model(name):
    task, reason = REFUSED[name]
    bench = Watched.played(task)
    assert reason in bench.record["message"]
    assert not any(release.spent for _, release in bench.left)
    sent = b"".join(bytes(part) for _, each in bench.left for _, part in each.message.payloads)
    assert b"secret" not in sent
    assert b"bias" not in sent


def test_declared_rows_that_are_too_few_stop_the_job_before_it_starts():
    def with_privacy(**keys):
        return Watched(JOB | {"privacy": JOB["privacy"] | keys}, 2, classify)

    with pytest.raises(InputError, match=r"200 rows are too few.* needs about 333"):
        with_privacy(rows=200)
    assert with_privacy(rows=200, min_rows=0) and with_privacy(rows=400)


def test_a_run_outlasts_restarts_within_its_steps(monkeypatch):
    samples, sample = [], noise.poisson_sample
    monkeypatch.setattr(noise, "poisson_sample", lambda n, q: samples.append(n) or sample(n, q))
    bench = Watched(JOB, 3, lambda site: classify(site, extra=blobs(9, 1)))
    bench.connect()
    bench.play_to_round(5)
    bench.restart_site("s01")
    bench.connect()
    bench.play_to_round(10)
    bench.restart_coordinator()
    bench.connect()
    bench.play()
    assert bench.record["status"] == "finished"
    assert samples.count(201) == STEPS  # the first site's, which alone has one more row


def test_a_set_holds_the_result():
    def task(site):
        return classify(site, within={"2": tersefed.Box(-0.05, 0.05)})

    weights = tersefed.simulate(JOB, task=task, sites=2).tensors["2.weight"]
    assert 0.04 < abs(weights).max() <= 0.0500001
