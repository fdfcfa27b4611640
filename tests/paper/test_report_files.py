"""A result's further tables: as files, in Python, on the terminal and in a notebook."""

import subprocess

import numpy as np
import pandas as pd
import pytest

import tersefed
from table_helpers import clinic, fit, write_sites
from tersefed.display import make_console, show_summary
from tersefed.result import exhibits
from tersefed_core.documents import Document
from tersefed_core.tables.exhibits import Exhibit, shown

TESTS = Exhibit.of(
    "joint_tests",
    "Joint tests",
    {"term": ["=cmd()", 'a,"b"\n<i>'], "df": [2, 3], "p_value": [0.1 + 0.2, np.nan]},
)
CURVE = Exhibit.of("survival", "Survival", {"time": [1.5, -2.0], "censored": [True, False]})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit(write_sites(tmp_path_factory.mktemp("sites"), map(clinic, range(3))), l2=0)


def having(result, *own):
    fields = result.model.fields | shown(*own).fields
    return tersefed.Result(result.record, Document(fields, result.model.arrays), result.curve)


def tables_in(folder):
    return {path.name for path in folder.glob("*.csv")} - {"coefficients.csv", "metrics.csv"}


def test_each_exhibit_is_a_file_with_a_checksum_and_a_table_in_python(fitted, tmp_path):
    having(fitted, TESTS, CURVE).save(tmp_path)
    checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=tmp_path, text=True)
    assert "joint_tests.csv: OK" in checked and "survival.csv: OK" in checked
    read = pd.read_csv(tmp_path / "joint_tests.csv")
    assert list(read["term"]) == ["'=cmd()", 'a,"b"\n<i>']
    assert read["p_value"][0] == pytest.approx(0.1 + 0.2, abs=1e-16) and np.isnan(
        read["p_value"][1]
    )
    curve = pd.read_csv(tmp_path / "survival.csv").to_dict("list")
    assert curve == {"time": [1.5, -2.0], "censored": [True, False]}

    result = tersefed.Result.load(tmp_path)
    assert result.tables == ["coefficients", "joint_tests", "survival"]
    frame = pd.DataFrame(result.table("joint_tests"))
    assert (frame["term"][0], frame["df"].dtype, frame["p_value"].dtype) == ("=cmd()", int, float)
    with pytest.raises(tersefed.InputError, match=r"no table 'joint_test'.*joint_tests"):
        result.table("joint_test")


@pytest.mark.parametrize("checksums", [True, False])
def test_an_overwrite_removes_our_stale_files_and_never_the_users(fitted, tmp_path, checksums):
    data = "days,died\n3,1\n"
    for name in ("survival.csv", "mine.csv"):
        (tmp_path / name).write_text(data)
    with pytest.warns(tersefed.DataWarning, match=r"file is called survival\.tersefed\.csv"):
        having(fitted, TESTS, CURVE).save(tmp_path)
    users = {"survival.csv", "mine.csv"}
    assert tables_in(tmp_path) == users | {"joint_tests.csv", "survival.tersefed.csv"}
    for own, files in [((TESTS,), {"joint_tests.csv"}), ((), set())]:
        if not checksums:
            (tmp_path / "SHA256SUMS").unlink()
        having(fitted, *own).save(tmp_path, overwrite=True)
        assert tables_in(tmp_path) == users | files
    assert {(tmp_path / name).read_text() for name in users} == {data}


def test_summaries_show_the_tests_and_not_the_curves(fitted, capsys):
    result = having(fitted, TESTS, CURVE)
    show_summary(make_console(), result.record, exhibits=exhibits(result))
    for text in (capsys.readouterr().err, result._repr_html_()):
        assert "Joint tests" in text and "0.30" in text and "Survival" not in text
    assert "<i>" not in result._repr_html_()
