"""Sites with a target `y` and one column `x`, for tests of how its values are read."""

import numpy as np

from table_helpers import assert_fit, least_squares, table, write

COUNT = 120
Y = np.random.default_rng(0).normal(size=(2, COUNT)).round(2)


def sites(folder, *columns, **dialect):
    """One site for each list of values, which the column `x` goes through again and again."""
    rows = [table(x=np.resize(own, COUNT), y=y) for own, y in zip(columns, Y, strict=False)]
    return [
        write(folder / f"{name}.csv", own, **dialect) for name, own in zip("ab", rows, strict=False)
    ]


def pooled(*columns):
    return np.concatenate([np.resize(own, COUNT) for own in columns])


def assert_levels(result, columns, levels):
    x = pooled(*columns)
    theirs = least_squares(Y.ravel()[: len(x)], *(x == level for level in levels[1:]))
    assert_fit(result, theirs, [f"x={level}" for level in levels[1:]])
