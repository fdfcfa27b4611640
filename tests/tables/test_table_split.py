"""One file dealt into sites."""

from collections import Counter

import pytest

import tersefed
from table_helpers import clinic, fit, read, task, write
from tersefed_core.job import parse_task
from tersefed_core.tables.split import split_file
from tersefed_core.tasks.task import Site

ROWS = clinic(0, 400)


def split(folder, rows=ROWS, sites=None, skew=None, column=None, **keys):
    file, spec = write(folder / "all.csv", rows, delimiter=";"), parse_task(task(**keys))
    return split_file(
        file, spec, folder / "parts", sites=sites, skew=skew, column=column, seed=0, owner=Site("")
    )


def test_even_parts_hold_every_row_once_and_give_the_whole_files_model(tmp_path):
    parts = split(tmp_path, sites=10)
    assert list(parts) == [f"site-{number:02}" for number in range(1, 11)]
    assert [len(read(file)) for file in parts.values()] == [40] * 10
    dealt = Counter(float(row["stay"]) for file in parts.values() for row in read(file))
    assert dealt == Counter(float(row["stay"]) for row in ROWS)
    whole = fit([tmp_path / "all.csv"]).coefficients()
    assert fit(parts).coefficients() == pytest.approx(whole, abs=1e-6)


def test_skewed_parts_stay_above_the_floor(tmp_path):
    parts = split(tmp_path, sites=12, skew=0.05)
    counts = [Counter(row["outcome"] for row in read(file)) for file in parts.values()]
    assert min(own.total() for own in counts) == 10
    assert sum(own.total() for own in counts) == 400
    assert max(own.total() for own in counts) > 100


@pytest.mark.parametrize("ignore", [["stay"], ["stay", "ward"]])
def test_the_column_that_splits_is_no_feature(tmp_path, ignore):
    result = fit(split(tmp_path, column="Ward", ignore=ignore), ignore=ignore)
    rows = {site: own["rows"] for site, own in result.sites.items()}
    assert rows == Counter(row["ward"] for row in ROWS)
    assert list(result.coefficients()) == ["(intercept)", "age", "dose"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": 41}, "too few for 41 sites"),
        ({"sites": 2, "skew": 0.0}, "above 0"),
        ({"column": "age"}, "fewer rows than the floor"),
        ({"column": "dose"}, "has no 'dose'"),
        ({"column": "outcome"}, "cannot be the target"),
    ],
)
def test_a_split_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(tersefed.InputError, match=message):
        split(tmp_path, **options)
