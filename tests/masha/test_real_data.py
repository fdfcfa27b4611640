"""MASHA on real tables, and over real processes."""

import numpy as np
import pytest

import bowls
import tersefed
from pooled_reference import design, pooled_chances
from table_helpers import HEART, column, predicted, read


@pytest.mark.parametrize(("name", "fraction"), [("pp-masha1", 0.5), ("vr-masha2", 1)])
def test_reaches_scikit_learns_model_of_the_four_hospitals(public_data, name, fraction):
    files = sorted((public_data / "heart_disease").iterdir())
    task = {"kind": "logistic", "target": "num", "positive_above": 0, "header": HEART}
    job = {"task": task, "method": {"name": name}, "sites": {"fraction": fraction}}
    result = tersefed.simulate(job, files)
    sites = [read(file, HEART) for file in files]
    expected = pooled_chances(design(sites, HEART[:-1])[0], column(sites, "num").astype(float) > 0)
    assert result.status == "converged"
    assert np.abs(predicted(result, files) - expected).max() < 1e-6
    for site in result.sites.values():
        assert site["rounds"] == pytest.approx(fraction * result.rounds, rel=0.2)


def test_batches_keep_to_the_owners_floor(public_data):
    files = sorted((public_data / "heart_disease").iterdir())
    task = {"kind": "logistic", "target": "num", "positive_above": 0, "header": HEART}
    job = {"task": task, "method": {"name": "vr-masha1"}, "stop": {"rounds": 20}}
    result = tersefed.simulate(job, files, min_rows=40)
    assert (result.status, result.record["job"]["method"]["batches"]) == ("unconverged", 123 // 40)
    job["method"]["batches"] = 4
    with pytest.raises(tersefed.InputError, match=r"at least 40, but .*switzerland has only 123"):
        tersefed.simulate(job, files, min_rows=40)


@pytest.mark.slow
def test_every_choice_at_once_gives_the_same_bits_over_grpc():
    method = {"name": "vr-masha2", "codec_up": {"site-2": "topk:0.5"}}
    job = bowls.job(method=method, sites={"fraction": 2 / 3})
    real, simulated = (
        go(job, task=bowls.Bowl, sites=3) for go in (tersefed.run, tersefed.simulate)
    )
    assert (real.status, real.rounds, real.bytes) == (
        "converged",
        simulated.rounds,
        simulated.bytes,
    )
    np.testing.assert_array_equal(real.tensors["x"], simulated.tensors["x"])
    np.testing.assert_allclose(real.tensors["x"], bowls.solution(range(3)), atol=1e-5)
