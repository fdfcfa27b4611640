"""What each format can hide: narrow floats, sheets, merged cells, labels, quotes and indices."""

import json
import sys

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from openpyxl import Workbook
from python_calamine import CalamineWorkbook
from sklearn.datasets import dump_svmlight_file

import tersefed
from pooled_reference import pooled_chances
from table_helpers import analyse, assert_fit, least_squares, predicted
from tersefed_core.job import parse_task
from tersefed_core.tables.read import xlsx
from tersefed_core.tasks.task import Site

COUNT = 60
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, COUNT)).round(1)
WARD = np.repeat(["east", "north", "south"], COUNT // 3)
FRAME = pd.DataFrame({"ward": WARD, "x": X, "y": Y})


def assert_whole(result):
    assert_fit(
        result,
        least_squares(Y, WARD == "north", WARD == "south", X),
        ["ward=north", "ward=south", "x"],
    )


def parquet(frame, path):
    duckdb.from_df(frame).write_parquet(str(path := path.with_suffix(".parquet")))
    return path


def stata(frame, path):
    frame.to_stata(path := path.with_suffix(".dta"), write_index=False)
    return path


@pytest.mark.parametrize(
    "save", [parquet, stata, lambda frame, path: frame], ids=["Parquet", "Stata", "frame"]
)
def test_float32_meets_codes_and_thresholds_as_its_text_would(tmp_path, save):
    text = pd.DataFrame(
        {"x": np.where(np.arange(COUNT) % 9, X, -999.9), "y": np.resize([0.1, 0.3, 0.7], COUNT)}
    )
    text.to_csv(tmp_path / "a.csv", index=False)
    keys = {"missing": [-999.9], "positive_above": 0.3}
    ours = analyse([save(text.astype(np.float32), tmp_path / "b")], "logistic", **keys)
    assert ours.coefficients() == analyse([tmp_path / "a.csv"], "logistic", **keys).coefficients()
    assert ours.notes[0].startswith("Rows: 53 used")


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("repeats", [1, 20])
def test_two_stray_quotes_swallow_no_rows(tmp_path, separator, repeats):
    lines = [f"{x}{separator}fine{separator}{y}" for x, y in zip(X, Y, strict=True)] * repeats
    lines[-50], lines[-9] = (
        lines[-50].replace("fine", '"so so'),
        lines[-9].replace("fine", '6" tall'),
    )
    (file := tmp_path / "a.txt").write_text("\n".join([separator.join(["x", "note", "y"]), *lines]))
    theirs = least_squares(np.tile(Y, repeats), np.tile(X, repeats))
    assert_fit(analyse([file], ignore="note"), theirs, ["x"])


def test_stray_quotes_around_uneven_lines_stop_the_job(tmp_path):
    lines = [f"{x},fine,{y}" for x, y in zip(X, Y, strict=True)]
    lines[5], lines[9], lines[20] = '1,"so so,2', "1,a,b,2", '1,6",2'
    (tmp_path / "a.csv").write_text("\n".join(["x,note,y", *lines]))
    with pytest.raises(tersefed.InputError, match="join 16 lines into one row"):
        analyse([tmp_path / "a.csv"], ignore="note")


@pytest.mark.parametrize(
    "captions", [[",mm,days"], ["Which ward?,How far?,How long?", "{q1},{q2},{q3}"]]
)
def test_rows_of_units_or_questions_are_skipped_and_named(tmp_path, captions):
    head, *lines = FRAME.to_csv(index=False).splitlines()
    (file := tmp_path / "a.csv").write_text("\n".join([head, *captions, *lines]))
    result = analyse([file])
    assert_whole(result)
    assert any(note.startswith("Extra header rows") for note in result.notes)
    assert len(result.predict(file)["prediction"]) == COUNT


def book_of(**sheets):
    book = Workbook()
    book.remove(book.active)
    for name, frame in sheets.items():
        sheet = book.create_sheet(name)
        for row in [list(frame), *frame.to_numpy().tolist()]:
            sheet.append(row)
    return book


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_only_the_owner_opens_a_hidden_sheet(tmp_path, state):
    book = book_of(shared=FRAME.rename(columns={"y": "outcome"}), raw=FRAME)
    book["raw"].sheet_state = state
    book.save(file := tmp_path / "a.xlsx")
    with pytest.raises(tersefed.InputError, match="no column 'y'"):
        analyse([file])
    with pytest.raises(tersefed.InputError, match="shows no sheet 'raw'"):
        analyse([file], sheet="raw")
    job = {"task": {"kind": "linear", "target": "y", "l2": 0}}
    assert_whole(tersefed.simulate(job, [file], sheet="raw"))
    book["shared"]["C1"] = "y"
    book.save(file)
    assert_whole(analyse([file]))


def test_a_merged_cell_holds_in_each_of_its_rows(tmp_path):
    book = book_of(data=FRAME)
    book["data"].insert_rows(1, 2)
    book["data"].insert_cols(1)
    for first in (4, 24, 44):
        book["data"].merge_cells(f"B{first}:B{first + 19}")
    book.save(file := tmp_path / "a.xlsx")
    assert_whole(result := analyse([file]))
    assert "Merged cells give their value to each of their rows at a." in result.notes


@pytest.mark.parametrize("address", ["Z1048576", "XFD1048576"])
def test_a_stray_cell_far_out_takes_no_memory(tmp_path, address):
    book = book_of(data=FRAME)
    book["data"].merge_cells("A2:A21")
    book["data"][address] = " "
    book.save(file := tmp_path / "a.xlsx")
    compact = xlsx.rewritten(file)
    sheet = CalamineWorkbook.from_object(compact).get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.end == (COUNT + 1, 3)
    assert_whole(analyse([file]))


def test_an_excluded_name_hides_both_of_two_parquet_columns(tmp_path):
    import polars as pl

    nested = [{"a": 1, "b": [2]}] * COUNT
    columns = {
        "about": nested,
        "hiv": ["SECRET"] * COUNT,
        "HIV": ["SECRET"] * COUNT,
        "x": X,
        "y": Y,
    }
    pl.DataFrame(columns).write_parquet(file := tmp_path / "a.parquet")
    opened = parse_task({"kind": "linear", "target": "y"}).open(
        Site("a", file, exclude=("hiv",)), None
    )
    told = opened.summary.document.fields
    assert "SECRET" not in json.dumps(told)
    assert [own["name"] for own in told["columns"] if own["kind"] == "excluded"] == ["hiv", "HIV"]


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_value_labels_name_the_levels_in_the_order_of_their_codes(tmp_path, suffix):
    codes = np.repeat([3, 1, 2], COUNT // 3)
    labels = {"ward": {1: "north", 2: "south", 3: "east"}, "x": {9: "refused"}}
    x = np.where(np.arange(COUNT) < 2, 9, X).astype(object)
    options = {"missing_ranges": {"x": [9]}}
    if suffix == ".dta":
        x[:2], options = "a", {"missing_user_values": {"x": ["a"]}}
    writer = pyreadstat.write_dta if suffix == ".dta" else pyreadstat.write_sav
    frame = pd.DataFrame({"ward": codes, "x": x if suffix == ".dta" else x * 1.0, "y": Y})
    writer(frame, file := tmp_path / f"a{suffix}", variable_value_labels=labels, **options)
    theirs = least_squares(Y[2:], WARD[2:] == "south", WARD[2:] == "east", X[2:])
    assert_fit(result := analyse([file]), theirs, ["ward=south", "ward=east", "x"])
    assert result.predict(file)["prediction"][2:] == pytest.approx(theirs.predict())
    assert "ward=north" in analyse([file], reference={"ward": 3}).coefficients()
    assert result.predict(frame.assign(x=X))["prediction"][2:] == pytest.approx(theirs.predict())
    for merge in ({"east": "south"}, {3: 2}):
        merged = analyse([file], columns={"ward": {"recode": merge}})
        assert_fit(merged, least_squares(Y[2:], WARD[2:] != "north", X[2:]), ["ward=south", "x"])
    as_codes = analyse([file], columns={"ward": {"range": [1, 3]}})
    assert_fit(as_codes, least_squares(Y[2:], codes[2:], X[2:]), ["ward", "x"])
    split = tersefed.simulate({"task": {"kind": "linear", "target": "y", "l2": 0}}, file, sites=1)
    assert split.coefficients() == pytest.approx(result.coefficients())


def test_a_labelled_code_that_the_file_does_not_declare_missing_stops_the_job(tmp_path):
    frame = pd.DataFrame({"x": np.where(np.arange(COUNT) < 2, 99, X), "y": Y})
    pyreadstat.write_sav(
        frame, file := tmp_path / "a.sav", variable_value_labels={"x": {99: "unknown"}}
    )
    with pytest.raises(tersefed.InputError, match="'x' has a labelled code among"):
        analyse([file])
    for code in (99, "unknown"):
        assert_fit(analyse([file], missing={"x": [code]}), least_squares(Y[2:], X[2:]), ["x"])


def test_a_scale_whose_ends_are_labelled_the_other_way_round_stops_the_job(tmp_path):
    frame = pd.DataFrame({"x": np.resize([1, 2, 3], COUNT), "y": Y})
    for name, ends in (("a", {1: "low", 3: "high"}), ("b", {1: "high", 3: "low"})):
        pyreadstat.write_dta(frame, tmp_path / f"{name}.dta", variable_value_labels={"x": ends})
    with pytest.raises(tersefed.InputError, match="'x' is written in different ways"):
        analyse(sorted(tmp_path.iterdir()))


def test_a_sas_transport_file_is_read(tmp_path):
    pyreadstat.write_xport(FRAME, tmp_path / "a.xpt")
    assert_whole(analyse([tmp_path / "a.xpt"]))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.rds", "R's own format .* does not read"),
        ("a.json.gz", "JSON .* does not read"),
        ("a.dta.gz", "Unpack it"),
        ("a.sas7bdat", "cannot be read as SAS"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x1f\x8b\xff" * 50)
    with pytest.raises(tersefed.InputError, match=message):
        analyse([tmp_path / name])


@pytest.mark.parametrize(
    ("save", "library", "message"),
    [
        (stata, "pyreadstat", r"Stata files need .*tersefed\[stats\]"),
        (parquet, "duckdb", r"Parquet files need .*tersefed\[parquet\]"),
    ],
)
def test_the_missing_extra_is_named(tmp_path, monkeypatch, save, library, message):
    file = save(FRAME, tmp_path / "a")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(tersefed.InputError, match=message):
        analyse([file])


def test_libsvm_files_that_count_from_0_and_from_1_do_not_mix(tmp_path):
    matrix = RANDOM.normal(size=(2 * COUNT, 4))
    labels, files = (
        (matrix[:, 0] + RANDOM.normal(size=2 * COUNT) > 0) * 1,
        [tmp_path / "a", tmp_path / "b"],
    )
    for n, file in enumerate(files):
        dump_svmlight_file(matrix[n::2], labels[n::2], str(file), zero_based=not n)

    def fit(data, **keys):
        return tersefed.simulate({"task": {"kind": "logistic"} | keys}, data)

    with pytest.raises(tersefed.InputError, match=r'start at 0 at a.* task.zero_based = \["a"\]'):
        fit(files)
    expected = pooled_chances(matrix, labels)
    ours = predicted(fit(files, zero_based=["a"]), files)
    assert ours == pytest.approx(np.vstack([expected[::2], expected[1::2]]), abs=1e-6)
    for own, other in (files, files[::-1]):
        with pytest.raises(tersefed.InputError, match="this file's seem to start at"):
            fit([own]).predict(other)


@pytest.mark.parametrize("form", ["0%", "0.0%"])
def test_a_workbooks_percentages_are_read_as_they_show(tmp_path, form):
    book, shares = Workbook(), abs(X) / 4
    for row in [("x", "y"), *zip(shares.tolist(), Y.tolist(), strict=True)]:
        book.active.append(row)
    for cell in book.active["A"][1:]:
        cell.number_format = form
    book.save(file := tmp_path / "a.xlsx")
    assert_fit(analyse([file]), least_squares(Y, shares), ["x"])
    book.active.append((45, 1))
    book.save(file)
    with pytest.raises(tersefed.InputError, match="mixes plain numbers with percentages"):
        analyse([file])


def labelled(path, x, labels):
    pyreadstat.write_sav(pd.DataFrame({"x": x, "y": Y}), path, variable_value_labels={"x": labels})
    return path


@pytest.mark.parametrize("labels", [{-1: "refused", 3: "3 or more"}, {1: "other"}])
def test_a_labelled_code_next_to_the_numbers_stops_the_job_too(tmp_path, labels):
    file = labelled(tmp_path / "a.sav", np.arange(COUNT) % 5 - 1, labels)
    with pytest.raises(tersefed.InputError, match="labelled code among its numbers"):
        analyse([file])


@pytest.mark.parametrize("entry", [{"levels": [1, 2]}, {"range": [1, 2]}, {}])
def test_codes_with_swapped_labels_are_never_pooled(tmp_path, entry):
    x = np.arange(COUNT) % 2 + 1
    files = [
        labelled(tmp_path / "a.sav", x, {1: "m", 2: "f"}),
        labelled(tmp_path / "b.sav", 3 - x, {1: "f", 2: "m"}),
    ]
    if entry:
        with pytest.raises(tersefed.InputError, match="'m' is 1 at a, and 2 at b"):
            analyse(files, columns={"x": entry})
    swap = {"recode": {"1": "2", "2": "1"}, "sites": ["b"]}
    _, effect = analyse(files, columns={"x": [entry, swap]}).coefficients().values()
    assert effect == pytest.approx(least_squares(Y, x).params[1])


def test_stray_quotes_around_a_short_line_stop_the_job(tmp_path):
    lines = [f"{x},{ward},{y}" for x, ward, y in zip(X, WARD, Y, strict=True)]
    lines[5], lines[20], lines[45] = '1,"east,2', "# checked", '3,"east,4'
    (file := tmp_path / "a.csv").write_text("\n".join(["x,ward,y", *lines]))
    with pytest.raises(tersefed.InputError, match="join 41 lines into one row"):
        analyse([file])


def test_a_site_may_be_called_na(tmp_path):
    FRAME.assign(region=np.resize(["EU", "NA"], COUNT)).to_csv(tmp_path / "a.csv", index=False)
    task = {"kind": "linear", "target": "y", "l2": 0, "ignore": ["region"]}
    task["columns"] = {"region": {"levels": ["EU", "NA"]}}
    assert_whole(tersefed.simulate({"task": task}, tmp_path / "a.csv", split_by="region"))


@pytest.mark.parametrize("kind", ["float16", "float32"])
def test_a_frames_narrow_floats_meet_a_missing_code(kind):
    x = np.resize([0.1, 0.3, -9.9], COUNT)
    frame, theirs = pd.DataFrame({"x": x.astype(kind), "y": Y}), least_squares(Y[x > 0], x[x > 0])
    assert_fit(analyse([frame], missing=[-9.9]), theirs, ["x"])


def test_a_frames_float32_categories_are_named_as_their_text():
    frame = pd.DataFrame({"x": pd.Categorical(np.resize(np.float32([0.1, 0.3]), COUNT)), "y": Y})
    assert list(analyse([frame]).coefficients()) == ["(intercept)", "x=0.3"]
