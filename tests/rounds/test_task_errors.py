"""What a user sees when their own code slips."""

import json

import numpy as np
import pytest

import bowls
import tersefed


class Singular(bowls.Bowl):
    def operator(self, z):
        return np.linalg.inv(np.zeros((2, 2)))


def test_an_error_inside_a_library_is_placed_in_the_users_code_and_logged_once(caplog):
    result = tersefed.simulate(bowls.job(), task=Singular, sites=5)
    line = Singular.operator.__code__.co_firstlineno + 1
    assert f"LinAlgError in test_task_errors.py, line {line}." in result.message
    assert caplog.text.count("Traceback") == 1


def test_a_users_own_helpers_may_have_the_usual_names():
    class Helpful(bowls.Bowl):
        evaluate = advance = report = None

    result = tersefed.simulate(bowls.job(), task=Helpful, sites=3)
    np.testing.assert_allclose(result.tensors["x"], bowls.solution([0, 1, 2]), atol=1e-4)


@pytest.mark.parametrize("data", [np.zeros((3, 2)), [np.zeros(3)], {"north": np.zeros(3)}])
def test_arrays_in_place_of_files_are_refused(data):
    with pytest.raises(tersefed.InputError, match="takes the paths of files, but got ndarray"):
        tersefed.simulate(bowls.job(), data, task=bowls.Bowl)


def test_an_error_inside_the_standard_library_is_placed_in_the_users_code_too():
    def task(site):
        return json.loads("{")

    line = task.__code__.co_firstlineno + 1
    result = tersefed.simulate(bowls.job(), task=task, sites=2)
    assert f"JSONDecodeError in test_task_errors.py, line {line}." in result.message


def test_a_dicts_values_are_a_list_of_files(tmp_path):
    files = {name: tmp_path / f"{name}.csv" for name in ("north", "south")}
    for file in files.values():
        file.touch()
    assert tersefed.simulate(bowls.job(), files.values(), task=bowls.Bowl).sites.keys() == {*files}
