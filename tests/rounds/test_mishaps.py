"""What a user sees when their own task raises."""

import numpy as np

import bowls
import tersefed


class Singular(bowls.Bowl):
    def operator(self, z):
        return np.linalg.inv(np.zeros((2, 2)))


def test_an_error_inside_a_library_is_placed_in_the_users_code_and_logged_once(caplog):
    result = tersefed.simulate(bowls.job(), task=Singular, sites=5)
    line = Singular.operator.__code__.co_firstlineno + 1
    assert f"LinAlgError in test_mishaps.py, line {line}." in result.message
    assert caplog.text.count("Traceback") == 1
