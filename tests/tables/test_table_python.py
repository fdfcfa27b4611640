"""Python tells what the command tells, and takes data frames."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tersefed
from table_helpers import analyse, assert_fit, clinic, fit, least_squares, task, write_sites

ROWS = [clinic(0), clinic(1, 80)]


@pytest.fixture
def files(tmp_path):
    return write_sites(tmp_path, ROWS)


@pytest.mark.parametrize("drive", [tersefed.simulate, tersefed.run])
def test_each_note_on_the_schema_is_a_note_and_one_warning_at_the_callers_line(tmp_path, drive):
    rows = [[row | {"ward": row["ward"].upper(), "twice": 2 * int(row["age"])} for row in ROWS[0]]]
    rows.append([row | {"twice": 2 * int(row["age"]), "age": row["age"]} for row in ROWS[1]])
    with pytest.warns(tersefed.DataWarning) as caught:
        result = drive({"task": task(l2=0)}, write_sites(tmp_path, rows))
    told, on_schema = [str(own.message) for own in caught], result.record["agreement"]["notes"]
    assert [note[:5] for note in told] == ["Rows:", "Read ", "Colli"]
    assert told[:2] == on_schema
    assert set(told) <= set(result.record["notes"]) == set(result.notes)
    assert {own.filename for own in caught} == {__file__}


def test_clean_data_gives_no_warning(tmp_path):
    files = write_sites(tmp_path, [[row for row in site if row["dose"]] for site in ROWS])
    with warnings.catch_warnings(action="error"):
        result = fit(files)
        result.predict(files[0])
    assert result.notes[0].endswith("used, 0 left out, 0 filled in.")


READERS = {
    "pandas": pd.read_csv,
    "pandas, nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "pandas, as text": lambda file: pd.read_csv(file, dtype=object),
    "Polars": pl.read_csv,
    "Polars, lazy": pl.scan_csv,
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_frames_give_their_files_model_and_predictions(files, reader):
    theirs, ours = fit(files), fit([reader(file) for file in files])
    assert ours.coefficients() == pytest.approx(theirs.coefficients())
    assert list(ours.sites) == ["site-1", "site-2"]
    found, expected = (theirs.predict(own, keep="age") for own in (reader(files[0]), files[0]))
    assert {name: list(own) for name, own in found.items()} == {
        n: list(o) for n, o in expected.items()
    }


@pytest.mark.slow
def test_frames_reach_real_workers_and_can_be_split(files):
    frames = {"east": pd.read_csv(files[0]), "west": pl.read_csv(files[1])}
    job, expected = {"task": task()}, pytest.approx(fit(files).coefficients(), abs=1e-6)
    assert tersefed.run(job, frames).coefficients() == expected
    whole = pd.concat([pd.read_csv(file).assign(home=file.stem) for file in files])
    assert tersefed.simulate(job, whole, split_by="home").coefficients() == expected
    assert tersefed.simulate(job, whole.drop(columns="home"), sites=3).coefficients() == expected


def test_a_frames_categories_keep_their_order_and_are_no_quantities():
    dose, y = np.resize([10, 20, 5], 60), np.random.default_rng(0).normal(size=60)
    theirs, terms = least_squares(y, dose == 10, dose == 5), ["dose=10", "dose=5"]
    assert_fit(
        analyse([pd.DataFrame({"dose": pd.Categorical(dose, [20, 10, 5]), "y": y})]), theirs, terms
    )
    levels = pl.Series(dose.astype(str), dtype=pl.Enum(["20", "10", "5"]))
    assert_fit(analyse([pl.DataFrame({"dose": levels, "y": y})]), theirs, terms)


def test_sparse_columns_infinities_and_levels_of_floats_are_read():
    x, y = np.resize([0.5, 1.0, 2.0, np.inf], 60), np.random.default_rng(0).normal(size=60)
    frame, kept = pd.DataFrame({"x": pd.arrays.SparseArray(x), "y": y}), np.isfinite(x)
    assert_fit(analyse([frame], missing=["inf"]), least_squares(y[kept], x[kept]), ["x"])
    result = analyse([frame[kept]], columns={"x": {"levels": [0.5, 1.0, 2.0]}})
    assert_fit(result, least_squares(y[kept], x[kept] == 1, x[kept] == 2), ["x=1.0", "x=2.0"])


def test_a_site_that_stands_aside_is_a_note_and_a_warning(tmp_path):
    with pytest.warns(tersefed.DataWarning) as caught:
        result = fit(write_sites(tmp_path, [ROWS[0], ROWS[1][:5]]), skip_small_sites=True)
    assert result.notes[-1].startswith("Left out: the site b, as it has fewer usable rows")
    assert str(caught[-1].message) == result.notes[-1]


def test_predict_keeps_every_digit_of_a_frames_keys(files):
    keys = 2**60 + np.arange(len(ROWS[0]))
    for frame in (
        pd.read_csv(files[0]).assign(key=keys),
        pl.read_csv(files[0]).with_columns(key=keys),
    ):
        assert list(fit(files).predict(frame, keep="key")["key"]) == list(map(str, keys))


def test_what_is_neither_a_file_nor_a_frame_is_named(files):
    with pytest.raises(tersefed.InputError, match="got ndarray"):
        fit([np.zeros((20, 3))])
    with pytest.raises(tersefed.InputError, match="a path or a data frame, not list"):
        fit(files).predict(ROWS[0])


def test_files_need_neither_library(files):
    code = (
        "import sys, tersefed; sys.modules.update(pandas=None, polars=None); "
        f"tersefed.simulate({{'task': {task()}}}, [r'{files[0]}']).predict(r'{files[0]}')"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


def test_a_notebook_shows_the_result_with_users_text_as_text(tmp_path):
    rows = [
        {("<b>age" if key == "age" else key): cell for key, cell in row.items()} for row in ROWS[0]
    ]
    result = fit(write_sites(tmp_path, [rows]), l2=0)
    page = result._repr_html_()
    assert "<b>age" not in page
    assert f"<td>&lt;b&gt;age</td><td>{result.coefficients()['<b>age']:.4g}</td>" in page
    assert all(part in page for part in ("converged", "odds_ratio", "train_auc", "Rows: "))


def test_sites_that_stand_aside_for_one_reason_share_a_note(tmp_path):
    files = write_sites(tmp_path, [ROWS[0], ROWS[1][:5], ROWS[1][5:10]])
    assert fit(files, skip_small_sites=True).notes[-1].startswith("Left out: 2 sites (b")
