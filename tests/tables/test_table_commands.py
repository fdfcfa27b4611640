"""`predict`, `check` and coefficients.csv."""

import csv
import io
import json

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

import tersefed
from table_helpers import clinic, fit, task, write, write_sites
from tersefed.cli import build
from tersefed_core.csv_text import write_columns
from tersefed_core.job import parse_task
from tersefed_core.tasks.task import Site


@pytest.fixture
def command(capsys):
    def run(*arguments):
        code = build()(list(map(str, arguments)), standalone_mode=False)
        return code or 0, *capsys.readouterr()

    return run


def test_predict_gives_one_row_for_each_row(tmp_path, command):
    result = fit(write_sites(tmp_path, [clinic(0, labels=("-1", "=1+1"))]))
    result.save(tmp_path / "result")
    rows = [{"Ward": ward, "dose": "", "age": "50"} for ward in ("north", "moon", "", "NORTH")]
    file = write(tmp_path / "new.csv", rows)
    _, printed, errors = command("predict", tmp_path / "result", file)
    head, *lines = csv.reader(io.StringIO(printed))
    assert head == ["prediction", "p_-1", "p_=1+1"]
    assert [float(line[1]) for line in lines] == result.predict(file)["p_-1"].tolist()
    assert lines[0] == lines[3] != lines[1]
    assert all(line[0] == ("-1" if float(line[1]) > 0.5 else "'=1+1") for line in lines)
    assert "'ward' is a category that the model does not know: 1." in errors
    assert "lack 'dose', and are predicted with the mean: 4." in errors


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_predict_copies_the_columns_to_keep_as_they_are_written(tmp_path, command, suffix):
    fit(write_sites(tmp_path, [clinic(0)])).save(tmp_path / "result")
    codes = ["007", 'a,"b"', "=A1"]
    rows = [row | {"Code": codes[n], "no": f"{100 + n}"} for n, row in enumerate(clinic(1)[:3])]
    file = write(tmp_path / "new.csv", rows)
    if suffix == ".parquet":
        duckdb.read_csv(str(file)).write_parquet(str(file.with_suffix(suffix)))
    if suffix == ".xlsx":
        book = Workbook()
        for row in [list(rows[0]), *([*(r | {"no": int(r["no"])}).values()] for r in rows)]:
            book.active.append(row)
        book.active.cell(4, len(rows[0]) - 1).data_type = "s"
        book.save(file.with_suffix(suffix))
    options = [file.with_suffix(suffix), "--keep", "no", "--keep", "code"]
    head, *lines = csv.reader(io.StringIO(command("predict", tmp_path / "result", *options)[1]))
    assert head == ["no", "Code", "prediction", "p_no", "p_yes"]
    assert [line[:2] for line in lines] == [["100", "007"], ["101", 'a,"b"'], ["102", "'=A1"]]


def test_predict_names_what_is_wrong(tmp_path):
    result = fit(write_sites(tmp_path, [clinic(0)]))
    for rows, message in [
        ([{"age": "1", "ward": "east"}], "no column 'dose'"),
        ([{"age": "old", "ward": "east", "dose": "1"}], "Column 'age' should hold numbers"),
    ]:
        with pytest.raises(tersefed.InputError, match=message):
            result.predict(write(tmp_path / "new.csv", rows))
    with pytest.raises(tersefed.InputError, match="no file"):
        result.predict(tmp_path / "absent.csv")


def test_predict_takes_a_file_with_neither_header_nor_target(tmp_path):
    rows = [{name: row[name] for name in ("outcome", "age", "ward")} for row in clinic(0)]
    file = write(tmp_path / "a.csv", rows)
    result = fit([file], header=list(rows[0]), ignore=[])
    (tmp_path / "new").write_text("".join(f"{row['age']},{row['ward']}\n" for row in rows))
    assert (result.predict(tmp_path / "new")["p_yes"] == result.predict(file)["p_yes"]).all()


@given(st.lists(st.tuples(st.text("a ,\"\r\n'é"), st.floats()), min_size=1))
@pytest.mark.slow
def test_written_columns_are_read_back_by_the_csv_module(rows):
    texts, numbers = zip(*rows, strict=True)
    file = io.StringIO(newline="")
    write_columns(file, {"a,b": np.array([f"x{t}" for t in texts], object), "n": np.array(numbers)})
    head, *lines = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert head == ["a,b", "n"]
    assert [line[0][1:] for line in lines] == list(texts)
    assert [float(n) if n else None for _, n in lines] == [n if n == n else None for n in numbers]


def test_the_result_folder_lists_the_coefficients(tmp_path):
    rows = [{("@age" if k == "age" else k): cell for k, cell in row.items()} for row in clinic(0)]
    result = fit(write_sites(tmp_path, [rows]), l2=0)
    result.save(tmp_path / "result")
    with (tmp_path / "result" / "coefficients.csv").open() as file:
        listed = {row["term"]: row for row in csv.DictReader(file)}
    assert float(listed["'@age"]["coefficient"]) == result.coefficients()["@age"]
    assert float(listed["dose"]["odds_ratio_low"]) < float(listed["dose"]["odds_ratio"]) < 1
    assert tersefed.Result.load(tmp_path / "result").coefficients() == result.coefficients()


def test_check_shows_what_would_leave(tmp_path, command):
    rows = [row | {"key": f"SECRET{n}"} for n, row in enumerate(clinic(0))]
    file = write(tmp_path / "a.csv", rows, delimiter=";")
    code, out, _ = command("check", file, "--exclude", "outcome")
    assert code == 0
    assert "text with semicolons: 120 rows" in out
    assert "east, north, south" in out
    assert "SECRET" not in out
    assert "no, yes" not in out


def test_check_with_a_job_prints_the_summary_that_is_sent(tmp_path, command):
    file = write(tmp_path / "a.csv", clinic(0))
    (tmp_path / "job.toml").write_text('[task]\nkind="logistic"\ntarget="outcome"\nignore="stay"')
    printed = json.loads(command("check", file, "--job", tmp_path / "job.toml", "--json")[1])
    summary = parse_task(task()).open(Site("a", file), None).summary
    assert printed == {"rows": 120, "digest": summary.digest, "task": summary.document.fields}


def test_check_shows_the_owner_a_stray_cell(tmp_path, command):
    rows = clinic(0)
    rows[3]["age"] = "fifty"
    code, _, errors = command("check", write(tmp_path / "a.csv", rows))
    assert code == 2
    assert "data row 4, holds 'fifty'" in errors
