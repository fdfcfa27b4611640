"""No choice of holdout moves fewer of a site's rows than its floor."""

from itertools import combinations, product

import numpy as np
import pytest

from table_helpers import table, write
from tersefed_core.floor import Floor
from tersefed_core.job import parse_task
from tersefed_core.tables.local_data import read
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tasks.task import Site


def split(file, selection=Selection(), seed=0, floor=10, **keys):  # noqa: B008
    spec = parse_task({"kind": "linear", "target": "y"} | keys)
    site = Site("a", file, seed=seed, floor=Floor(floor, 5))
    sample = LocalTable(read(spec, site), spec, site).select(selection)
    return frozenset(sample.train.tolist()), frozenset(sample.test.tolist())


def gappy(path, count, share):
    random = np.random.default_rng(count)
    x, y = np.where(random.random((2, count)) < share, "", random.normal(size=(2, count)).round(2))
    return write(path, table(x=x, z=np.arange(count) % 7, y=y))


@pytest.mark.parametrize(("count", "share", "floor"), [(203, 0, 10), (200, 0.1, 10), (157, 0.3, 7)])
def test_any_two_holdouts_differ_by_no_row_or_by_the_floor(tmp_path, count, share, floor):
    file, complete = gappy(tmp_path / "a.csv", count, share), Selection(complete=["x"])
    jobs = product((0.1, 0.2, 0.205, 0.23, 0.5, 0.8), (("last", 0), ("random", 0), ("random", 1)))
    splits = [split(file, complete, floor=floor)] + [
        split(file, complete, seed, floor, holdout=holdout, holdout_rows=rows)
        for holdout, (rows, seed) in jobs
    ]
    assert len({train | test for train, test in splits}) == 1
    trains = {train for train, _ in splits}
    assert len(trains) > 8
    for one, other in combinations(trains, 2):
        assert not any(0 < len(part) < floor for part in (one - other, other - one))
    # Nor does any sum or difference of many: rows that always go together come in such groups.
    patterns = [tuple(row in train for train in trains) for row in splits[0][0]]
    assert min(map(patterns.count, patterns)) >= floor


def test_the_cuts_do_not_move_with_the_rows_that_a_job_uses(tmp_path):
    file = gappy(tmp_path / "a.csv", 200, 0.1)
    for selection, seed in product((Selection(), Selection(complete=["x"])), range(3)):
        train, test = split(file, selection, seed, holdout=0.3)
        assert test
        assert {row // 10 for row in train}.isdisjoint(row // 10 for row in test)


def test_a_random_holdout_samples_a_sorted_file_evenly(tmp_path):
    file = gappy(tmp_path / "a.csv", 400, 0)
    tests = [split(file, seed=seed, holdout=0.2)[1] for seed in range(40)]
    assert {len(test) for test in tests} == {80}
    assert all(30 <= sum(row < 200 for row in test) <= 50 for test in tests)
    assert len(frozenset().union(*tests)) == 400
