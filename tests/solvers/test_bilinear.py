import itertools

import numpy as np
import pytest

import tersefed
from games import bilinear_files, joined, rotation
from tersefed_core.tasks.bilinear import Bilinear

RNG = np.random.default_rng(0)
A, a, b = RNG.standard_normal((4, 3)), RNG.standard_normal(4), RNG.standard_normal(3)


@pytest.mark.parametrize("shape", [(4, 3), (1, 1), (70, 2000)])
def test_the_operator_is_the_games(shape):
    matrix, point = RNG.standard_normal(shape), RNG.standard_normal(sum(shape))
    x, y = np.split(point, [shape[0]])
    task = Bilinear(matrix, np.ones(shape[0]), np.full(shape[1], 2.0), 0.5)
    expected = np.r_[matrix @ y + 1, -x @ matrix - 2] + 0.5 * point
    np.testing.assert_allclose(task.loss_and_operator(point)[1], expected, atol=1e-11)


@pytest.mark.parametrize(
    "batches", [itertools.combinations(range(4), 2), itertools.product(range(4), repeat=2)]
)
def test_a_random_batch_is_unbiased(batches):
    task, point = Bilinear(A, a, b, 0.5), RNG.standard_normal(7)
    mean = np.mean([task.loss_and_operator(point, np.array(rows))[1] for rows in batches], axis=0)
    np.testing.assert_allclose(mean, task.loss_and_operator(point)[1])


@pytest.mark.parametrize("batch", [None, np.array([0, 2]), np.array([1, 1, 3])])
def test_the_constants_are_those_of_the_jacobian(batch):
    task = Bilinear(A, 0 * a, 0 * b, 0.5)
    jacobian = np.array([task.loss_and_operator(unit, batch)[1] for unit in np.eye(7)])
    assert task.lipschitz(batch) == pytest.approx(np.linalg.norm(jacobian, 2))
    assert task.monotonicity() == pytest.approx(np.linalg.eigvalsh(jacobian + jacobian.T)[0] / 2)


def test_files_become_the_saddle_point_with_no_settings(tmp_path):
    job, files, solution = bilinear_files(tmp_path)
    result = tersefed.simulate(job, files)
    assert (result.status, result.record["method"]) == ("converged", "mixed-extragradient")
    np.testing.assert_allclose(joined(result), solution, atol=1e-5)


def test_integers_columns_and_compressed_files_are_read(tmp_path):
    matrix = np.asfortranarray([[2, 1], [0, 3]])
    np.savez_compressed(tmp_path / "g.npz", A=matrix, a=[[1], [2]], b=np.float32([[3, 4]]), c=0)
    result = tersefed.simulate({"task": {"kind": "bilinear"}}, [tmp_path / "g.npz"])
    expected = np.linalg.solve(rotation(matrix), [-1, -2, 3, 4])
    np.testing.assert_allclose(joined(result), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"A": A, "a": a}, "no array 'b'"),
        ({"A": a, "a": a, "b": b}, "must be a matrix"),
        ({"A": A, "a": b, "b": b}, "vector of 4 values"),
        ({"A": A * np.nan, "a": a, "b": b}, "NaN"),
        ({"A": A * 1j, "a": a, "b": b}, "real numbers"),
        ({"A": A.astype(object), "a": a, "b": b}, "real numbers"),
        ({"A": A.T, "a": b, "b": a}, r"\(3, 4\) at odd"),
        (None, "not an .npz file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, arrays, message):
    files = [tmp_path / f"{name}.npz" for name in ("first", "second", "odd")]
    for file in files:
        np.savez(file, **(arrays if arrays and file.stem == "odd" else {"A": A, "a": a, "b": b}))
    if arrays is None:
        files[2].write_bytes(files[2].read_bytes()[:100])
    with pytest.raises(tersefed.InputError, match=message):
        tersefed.simulate({"task": {"kind": "bilinear"}}, files)
