"""MASHA and CEG as users meet them: with no settings, on awkward problems, and through faults."""

import numpy as np
import pytest
from numpy.linalg import norm

import tersefed
from masha_tracing import MASHA, Game, iterations, trace
from tersefed_core.site.participant import Participant


def assert_solved(game, result, tolerance=1e-6):
    assert result.status == "converged", result.message
    assert norm(game.pooled(result.tensors["z"])) <= tolerance * norm(game.pooled(game.start))


@pytest.mark.parametrize("name", MASHA)
def test_reaches_the_closed_form_of_a_bilinear_game(name, tmp_path):
    rng, l2 = np.random.default_rng(0), 1.0
    matrices, (a, b) = rng.standard_normal((3, 6, 6)) / 3, rng.standard_normal((2, 3, 6))
    for m in range(3):
        np.savez(tmp_path / f"{m}.npz", A=matrices[m], a=a[m], b=b[m])
    job = {"task": {"kind": "bilinear", "l2": l2}, "method": {"name": name}}
    job["sites"] = {"fraction": 2 / 3 if name.startswith("pp") else 1}
    result = tersefed.simulate(job, sorted(tmp_path.iterdir()))
    mean, eye = matrices.mean(0), l2 * np.eye(6)
    solution = np.linalg.solve(
        np.block([[eye, mean], [-mean.T, eye]]), np.r_[-a.mean(0), b.mean(0)]
    )
    assert result.status == "converged"
    np.testing.assert_allclose(np.r_[result.tensors["x"], result.tensors["y"]], solution, atol=3e-6)


@pytest.mark.parametrize("name", ["masha1", "masha2"])
def test_unequal_shares_with_uneven_batches_and_sampling(name):
    game = Game(sites=3, rows=[3, 7, 20], twist=1)
    assert_solved(game, game.solve(name, fraction=2 / 3, batches=3))


@pytest.mark.slow
def test_the_estimate_is_unbiased_for_unequal_shares_and_uneven_batches():
    """With w fixed and F_m(z) = c_m z, the mean of g shows how each site and row is weighted."""
    game = Game(sites=2, size=1, rows=[3, 9])
    game.matrices = [np.array([9.0, 1, 1])[:, None, None], np.r_[[0.0] * 4, [2] * 5][:, None, None]]
    settings = {"codec_up": "none", "codec_down": "none", "refresh_probability": 1e-9}
    _, rounds = trace(
        game, "masha1", fraction=0.5, batches=2, rounds=1000, step_size=0.1, **settings
    )
    slopes = []
    for round, following in iterations(rounds):
        half = round.replica["z"] - 0.1 * round.replica["operator"]
        slopes.append((half - following.replica["z"]) / (0.1 * half))
    pooled = (game.pooled(np.ones(1)) - game.pooled(np.zeros(1)))[0]
    assert abs(np.mean(slopes) - pooled) < 3 * np.std(slopes) / np.sqrt(len(slopes)) < 0.1 * pooled


def test_a_tight_tolerance_is_met_though_the_sites_pull_hard_against_each_other():
    game = Game(sites=2)
    game.offsets += [[1e4], [-1e4]]
    assert_solved(game, game.solve("masha1", tolerance=1e-10), 1e-10)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("part", ["matrices", "offsets"])
def test_the_automatic_step_does_not_care_about_units(part, scale):
    game = Game(sites=2)
    setattr(game, part, scale * np.array(getattr(game, part)))
    result = game.solve("masha2")
    assert_solved(game, result)
    assert result.rounds < 200


@pytest.mark.parametrize(
    "within", [tersefed.Box(-0.1, 0.1), tersefed.Ball(0.2), tersefed.Simplex()]
)
@pytest.mark.parametrize("name", ["masha1", "masha2"])
def test_constraints(name, within):
    game, expected = Game(sites=2, within=within), np.zeros(8)
    for _ in range(100):
        expected = within.project(expected - 0.5 * game.pooled(expected))
    result = game.solve(name)
    assert result.status == "converged"
    assert norm(expected - game.solution) > 0.1
    np.testing.assert_allclose(result.tensors["z"], expected, atol=1e-5)


def test_an_unconverged_run_keeps_the_better_of_the_mean_and_w():
    def halves(game, **settings):
        result, rounds = trace(game, "masha1", rounds=150, step_size=0.05, **settings)
        states = [r.replica for r in rounds[1:-1] if len(r.replica) == 4 and r.action != 1]
        chance = result.record["job"]["method"]["refresh_probability"]
        points = [s["z"] + chance * (s["point"] - s["z"]) - 0.05 * s["operator"] for s in states]
        return result.tensors["z"], np.mean(points, axis=0)

    monotone, strong = Game(sites=2, size=2, mu=0, twist=4, rows=1), Game(sites=2)
    np.testing.assert_allclose(*halves(monotone))
    np.testing.assert_allclose(*halves(strong, average=True))
    best, mean = halves(strong)
    assert norm(strong.pooled(best)) < norm(strong.pooled(mean)) / 3


@pytest.mark.parametrize("name", ["pp-masha1", "vr-masha2", "ceg"])
def test_sites_that_lose_their_memory_do_not_change_the_answer(name, monkeypatch):
    game, handle, messages = Game(sites=3, size=4), Participant.handle, []
    if name == "ceg":
        game.offsets = np.array([-game.matrix(m) @ np.ones(4) for m in range(3)])

    def forgetful(participant, message):
        messages.append(message)
        if len(messages) % 41 == 0:
            participant._epoch = None
        return handle(participant, message)

    monkeypatch.setattr(Participant, "handle", forgetful)
    assert_solved(game, game.solve(name, fraction=2 / 3))
    assert len(messages) > 3 * 41
    assert (max(message.epoch for message in messages) > 1) == (name != "ceg")


def test_a_run_from_an_earlier_result_is_judged_against_the_first_point():
    game = Game(sites=2)
    rough = game.solve("masha1", tolerance=1e-4)
    finer = game.solve("masha1", init=rough)
    assert_solved(game, finer)
    assert finer.rounds < rough.rounds


def test_starting_at_the_solution_takes_one_round():
    game = Game(sites=2)
    game.offsets[1] = -game.offsets[0]
    result = game.solve("masha1")
    assert (result.status, result.rounds) == ("converged", 1)


class Cliff(Game):
    """Nearly flat at the start, then steep, and undefined beyond the solution."""

    def local(self, m, z, batch=None):
        self.fell = getattr(self, "fell", False) or z.max() > 6
        return np.where(z > 6, np.nan, np.exp(z - 5) - 1)


@pytest.mark.parametrize("name", ["masha1", "masha2", "ceg"])
def test_the_automatic_step_retreats_from_a_nan(name):
    game = Cliff(sites=2, size=2)
    assert_solved(game, game.solve(name, rounds=500))
    assert game.fell


@pytest.mark.parametrize(("mu", "step"), [(1, 50.0), (-1, "auto")])
@pytest.mark.parametrize("name", ["masha1", "ceg"])
def test_divergence_is_reported_and_the_best_point_kept(name, mu, step):
    result = Game(sites=1, size=2, mu=mu).solve(name, step_size=step, codec_up="none")
    assert result.status == "diverged"
    assert result.residual <= 1
    assert np.isfinite(result.tensors["z"]).all()


@pytest.mark.slow
def test_ceg_shrinks_its_neighbourhood_and_admits_that_it_has_not_converged():
    game = Game(sites=2)
    result = game.solve("ceg", rounds=600, codec_up="randk:0.5")
    fixed = game.solve("ceg", rounds=600, codec_up="randk:0.5", step_size=0.5)
    assert result.status == "unconverged"
    assert result.residual == pytest.approx(
        norm(game.pooled(result.tensors["z"])) / norm(game.pooled(game.start))
    )
    assert result.residual < fixed.residual / 1.5


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("masha1", {}, 1 / 10),
        ("vr-masha1", {"batches": 20}, 1 / 20),
        ("pp-masha1", {"fraction": 0.5}, 1 / 20),
        ("masha1", {"codec_up": {"default": "randk:0.1", "site-1": "randk:0.5"}}, 1 / 5),
        ("masha2", {"codec_up": "none"}, 1 / 4),
    ],
)
def test_the_refresh_probability_is_the_papers(name, settings, expected):
    result = Game(size=80, rows=20).solve(name, rounds=1, **{"codec_up": "randk:0.1"} | settings)
    chance = result.record["job"]["method"]["refresh_probability"]
    assert chance == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(
    ("name", "fraction"), [("masha2", 1), ("vr-masha1", 1), ("pp-masha1", 0.5), ("ceg", 1)]
)
def test_operator_calls_are_those_really_made(name, fraction):
    game = Game()
    result = game.solve(name, fraction=fraction, rounds=30)
    rows = sum(4 if batch is None else len(batch) for _, batch in game.calls)
    assert result.record["operator_calls"] == pytest.approx(rows / 16)


def test_theory_takes_constants_from_the_job_where_the_task_has_none():
    game = Game(sites=2)
    game.lipschitz = lambda m, batch=None: None
    with pytest.raises(tersefed.InputError, match=r"some site knows none.*method.lipschitz"):
        game.solve("masha1", step_size="theory")
    assert_solved(game, game.solve("masha1", step_size="theory", lipschitz=1.2, codec_up="none"))


@pytest.mark.parametrize(
    ("game", "name", "settings", "message"),
    [
        (Game(rows=1), "vr-masha1", {}, "site-1 has only 1. Use masha1"),
        (Game(rows=[9, 9, 3, 9]), "masha2", {"batches": 4}, "site-3 has only 3.*to 3 or less"),
        (Game(), "masha1", {"codec_up": "topk:0.3"}, "not unbiased"),
        (Game(), "masha1", {"refresh_probability": 0}, "refresh_probability"),
        (Game(mu=0), "ceg", {"step_size": "theory"}, "strongly monotone"),
    ],
)
def test_what_cannot_work_is_refused(game, name, settings, message):
    with pytest.raises(tersefed.InputError, match=message):
        game.solve(name, **settings)
