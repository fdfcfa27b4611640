"""The Hessian that a site sends during a run: near the true one, and blind to single rows."""

import numpy as np
import pytest
from scipy.linalg import eigvalsh
from scipy.sparse import csr_array

from table_helpers import agree, clinic, task, write
from tersefed_core.job import parse_task
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.gaussian import Gaussian
from tersefed_core.tables.objectives.sketch import sketched_hessian
from tersefed_core.tasks.task import Floor, Site


def ratios_to_the_true_hessian(folder, rows, min_count, **keys):
    """The true one is taken from differences of the gradient."""
    spec, file = parse_task(task(**keys)), write(folder / "a.csv", rows)
    holding = spec.open(Site("a", file, floor=Floor(10, min_count)), None)
    built = holding.build(agree(spec, {"a": holding}).terms)
    point = np.random.default_rng(0).normal(0, 0.5, built.layout.size)
    nudges, ridge = 1e-5 * np.eye(len(point)), 1e-6 * np.eye(len(point))
    true = [
        (built.loss_and_operator(point + h)[1] - built.loss_and_operator(point - h)[1]) / 2e-5
        for h in nudges
    ]
    return eigvalsh(built.hessian(point) + ridge, true + ridge)


@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_with_no_floor_it_is_exact(tmp_path, kind):
    np.testing.assert_allclose(
        ratios_to_the_true_hessian(tmp_path, clinic(0), 1, kind=kind), 1, 1e-5
    )


@pytest.mark.parametrize("labels", [("no", "yes"), ("a", "b", "c")])
def test_with_groups_it_is_within_marchenko_and_pasturs_bounds(tmp_path, labels):
    ratios = ratios_to_the_true_hessian(tmp_path, clinic(0, 5000, labels), 5)
    spread = 1.5 * (len(ratios) / 1000) ** 0.5
    assert (1 - spread) ** 2 < ratios.min() < ratios.max() < (1 + spread) ** 2


def sketch(features):
    rows = Rows(features, np.zeros(features.shape[0]))
    return sketched_hessian(rows, np.ones(1), Gaussian(None), np.zeros((1, len(rows))), 5)


def test_sparse_rows_give_the_same():
    features = 1.0 * (np.random.default_rng(0).random((103, 9)) < np.geomspace(0.01, 0.5, 9))
    np.testing.assert_allclose(sketch(csr_array(features)), sketch(features))


def test_it_does_not_tell_whether_one_row_has_two_rare_features():
    def table(row):
        features = np.zeros((100, 2))
        features[:5, 0] = features[[row, 10, 11, 12, 13], 1] = 1
        return features

    apart = [sketch(table(row)) for row in (20, 40, 60, 80)]
    assert any(np.array_equal(sketch(table(0)), other) for other in apart)


@pytest.mark.parametrize("count", [1, 4, 5])
def test_it_shows_nothing_of_a_feature_under_the_floor(count):
    without = np.c_[np.random.default_rng(0).normal(size=(100, 2)), np.zeros(100)]
    features = without.copy()
    features[:count, 2] = 777
    assert np.array_equal(sketch(features), sketch(without)) == (count < 5)
