"""A file as people save it gives the clean file's model, or a message that names the cause."""

import bz2
import gzip
import re

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

import tersefed
from table_helpers import agree, clinic, fit, predicted, task, write, write_sites
from tersefed_core.job import parse_task
from tersefed_core.tables.read.collector import Collector
from tersefed_core.tables.read.numerals import parse_number, read_numeral
from tersefed_core.tables.read.quantities import Notation, read_numbers
from tersefed_core.tasks.task import Site

ROWS = [clinic(0, labels="01"), clinic(1, 80, labels="01")]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    files = write_sites(tmp_path_factory.mktemp("clean"), ROWS)
    result = fit(files)
    return files, result, predicted(result, files)


def saved(change=lambda row: row, **dialect):
    return lambda path, rows: write(path, [change(dict(row)) for row in rows], **dialect)


def edited(change, **dialect):
    def save(path, rows):
        text = write(path, rows, lineterminator="\n", **dialect).read_text()
        path.write_bytes(change(text).encode())
        return path

    return save


def packed(module, suffix):
    def save(path, rows):
        data = module.compress(write(path, rows).read_bytes())
        path.with_suffix(suffix).write_bytes(data)
        return path.with_suffix(suffix)

    return save


def workbook(path, rows, sheets=("data",)):
    book = Workbook()
    book.active.append(["Read me first"])
    for name in sheets:
        sheet = book.create_sheet(name)
        for cells in (["Ward report"], [], list(rows[0])):
            sheet.append(cells)
        for row in rows:
            sheet.append([float(c) if re.fullmatch(r"[-\d.]+", c) else c for c in row.values()])
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def parquet(path, rows):
    duckdb.read_csv(str(write(path, rows))).write_parquet(str(path.with_suffix(".parquet")))
    return path.with_suffix(".parquet")


def numbered(text, head):
    lines = text.splitlines()
    return "\n".join([head + lines[0], *(f"{n},{line}" for n, line in enumerate(lines[1:]))])


VARIANTS = {
    "decimal commas": edited(lambda text: text.replace(".", ","), delimiter=";"),
    "quoted decimal commas": saved(lambda row: row | {"dose": row["dose"].replace(".", ",")}),
    "tabs": saved(delimiter="\t"),
    "byte-order mark": saved(encoding="utf-8-sig"),
    "carriage returns": saved(lineterminator="\r"),
    "line break in a cell": saved(lambda row: row | {"stay": 'one,\n"two"'}),
    "spaces": edited(lambda text: text.replace(",", " , ")),
    "invisible marks": edited(lambda text: text.replace("dose", "do\u00adse\u200e")),
    "capitals": edited(str.upper),
    "reordered columns": saved(lambda row: dict(reversed(row.items()))),
    "pandas index": edited(lambda text: numbered(text, ",")),
    "pandas index, saved twice": edited(lambda text: numbered(text, "Unnamed: 0,")),
    "R row names": edited(lambda text: numbered(text, "")),
    "trailing separator": edited(lambda text: text.replace("\n", ",\n")),
    "empty rows": edited(lambda text: "\n" + text.replace("\n", "\n\n,,,,\n  \n", 9)),
    "empty rows at the end": edited(lambda text: text + ",,,,\n" * 300),
    "title": edited(lambda text: "Ward report\nMade on:,Monday\n\n" + text),
    "padded title": edited(lambda text: "Ward report,,,,\n,,,,\n" + text),
    "repeated header": edited(lambda text: text + text.partition("\n")[0]),
    "labels as 1.0": saved(lambda row: row | {"outcome": row["outcome"] + ".0"}),
    **{
        f"missing as {mark}": saved(lambda row, mark=mark: row | {"dose": row["dose"] or mark})
        for mark in ("?", "NA", "n/a", "#DIV/0!", ".")
    },
    "gzip": packed(gzip, ".csv.gz"),
    "bzip2": packed(bz2, ".csv.bz2"),
    "Excel": workbook,
    "Parquet": parquet,
}


@pytest.mark.parametrize("save", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("everywhere", [False, True], ids=["at one site", "at all"])
def test_a_variant_gives_the_clean_model(tmp_path, clean, save, everywhere):
    files, _, expected = clean
    second = save(tmp_path / "b.csv", ROWS[1]) if everywhere else files[1]
    files = [save(tmp_path / "a.csv", ROWS[0]), second]
    assert predicted(fit(files), files) == pytest.approx(expected, abs=1e-7)


def test_the_order_of_the_rows_and_so_of_the_categories_does_not_matter(tmp_path, clean):
    files = write_sites(tmp_path, [sorted(ROWS[0], key=lambda row: row["ward"])[::-1], ROWS[1]])
    assert fit(files).coefficients() == pytest.approx(clean[1].coefficients(), abs=1e-6)


def test_a_worker_can_name_an_encoding(tmp_path):
    file = write(
        tmp_path / "a.csv", [row | {"ward": row["ward"] + "é"} for row in ROWS[0]], "cp1252"
    )
    with pytest.raises(tersefed.InputError, match="--encoding"):
        fit([file])
    result = tersefed.simulate({"task": task()}, [file], encoding="cp1252")
    assert "ward=northé" in result.coefficients()


def test_a_job_names_the_columns_only_where_a_file_does_not(tmp_path, clean):
    bare = edited(lambda text: "|junk\n" + text.partition("\n")[2])(tmp_path / "a.csv", ROWS[0])
    files = [bare, VARIANTS["reordered columns"](tmp_path / "b.csv", ROWS[1])]
    assert predicted(fit(files, header=list(ROWS[0][0])), files) == pytest.approx(clean[2])
    with pytest.raises(tersefed.InputError, match=r"task\.header"):
        fit(files)
    with pytest.raises(tersefed.InputError, match="4 names, but the file has 5 columns"):
        fit(files, header=["age", "dose", "ward", "outcome"])


def changed(place, **cells):
    return lambda path, rows: write(
        path, [r | cells if n == place else r for n, r in enumerate(rows)]
    )


FAULTS = {
    "stray word": (changed(6, dose="SECRET"), "Site b: Column 'dose' .* text in data row 7"),
    "infinity": (changed(0, age="inf"), "Site b: Column 'age' .* data row 1"),
    "thousands or decimals": (
        saved(lambda row: row | {"age": row["age"] + ",000", "dose": "1", "stay": "1"}),
        "Site b: Column 'age'.* decimals or thousands",
    ),
    "words at one site": (
        saved(lambda row: row | {"age": "old"}),
        "'age' holds numbers at a but text at b",
    ),
    "missing column": (
        saved(lambda row: {("doses" if k == "dose" else k): v for k, v in row.items()}),
        "Column 'dose' is missing at b. Did you mean 'doses'",
    ),
    "missing target": (
        edited(lambda text: text.replace("outcome", "outcomes")),
        "Site b: .* no column 'outcome'. Did you mean 'outcomes'",
    ),
    "labels written two ways": (
        saved(lambda row: row | {"outcome": "ny"[int(row["outcome"])]}),
        "written in different ways: 0, 1 at a; n, y at b",
    ),
    "twin columns": (
        edited(lambda text: text.replace("dose", "age")),
        "Site b: .* two columns named",
    ),
    "short row": (edited(lambda text: text + "SECRET,2\n"), "Site b: Data row 81 has 2 cells"),
    "totals row": (edited(lambda text: text + "Total,400,,38,800\n"), "Site b: .*row of totals"),
    "totals row above a note": (
        edited(lambda text: text + "Average,4,,0.5,8\n\nSource: the ward,,,,\n"),
        "Site b: Data row 81 looks like a row of totals",
    ),
    "open quote": (edited(lambda text: text + '1,2,east,0,"3\n1,2,east,0,3\n'), "never closed"),
    "empty": (edited(lambda text: "\n"), "Site b: The file is empty"),
    "two sheets": (lambda path, rows: workbook(path, rows, "xy"), "Site b: 2 sheets .* task.sheet"),
    "no gzip": (lambda path, rows: write(path.with_suffix(".gz"), rows), "Site b: .* damaged"),
    "no Excel": (lambda path, rows: write(path.with_suffix(".xlsx"), rows), "cannot be read"),
    "no Parquet": (lambda path, rows: write(path.with_suffix(".pq"), rows), "read as Parquet"),
}


@pytest.mark.parametrize(("save", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_no_cell_is_quoted(tmp_path, clean, save, message):
    with pytest.raises(tersefed.InputError, match=message) as caught:
        fit([clean[0][0], save(tmp_path / "b.csv", ROWS[1])])
    assert "SECRET" not in str(caught.value)


def test_the_job_settles_what_a_file_leaves_open(tmp_path, clean):
    assert fit([clean[0][0], workbook(tmp_path / "b", ROWS[1], "xy")], sheet="Y").rounds
    file = FAULTS["thousands or decimals"][0](tmp_path / "c.csv", ROWS[1])
    small, large = (fit([file], decimal=mark).coefficients()["age"] for mark in ",.")
    assert small == pytest.approx(1000 * large)


def test_total_may_be_a_category(tmp_path):
    rows = [{"hip": ("partial", "total")[n % 2]} | row for n, row in enumerate(ROWS[0])]
    assert "hip=total" in fit([write(tmp_path / "a.csv", rows)]).coefficients()


def test_average_may_be_a_grade_that_only_the_last_row_has(tmp_path):
    rows = [{"grade": ("good", "poor")[n % 2]} | row for n, row in enumerate(ROWS[0])]
    rows[-1]["grade"] = "average"
    result = fit([write(tmp_path / "a.csv", rows)])
    found = result.predict(write(tmp_path / "new.csv", rows[-2:]), keep="grade")
    assert found["grade"][-1] == "average"


def test_a_yes_or_no_column_must_be_written_one_way(tmp_path):
    sites = [
        [row | {"smoker": words[n % 2]} for n, row in enumerate(rows)]
        for rows, words in zip(ROWS, [("no", "yes"), ("FALSE", "TRUE")], strict=True)
    ]
    with pytest.raises(tersefed.InputError, match=r"'smoker' .* no, yes at a; FALSE, TRUE at b"):
        fit(write_sites(tmp_path, sites))


def test_a_broken_libsvm_row_is_named(tmp_path):
    (tmp_path / "a").write_text("1 1:2 3:1\n" * 20 + "-1 2:x\n")
    with pytest.raises(tersefed.InputError, match="Row 21 is not in LIBSVM's form"):
        tersefed.simulate({"task": {"kind": "logistic"}}, [tmp_path / "a"])


@pytest.mark.slow
def test_a_stray_libsvm_index_is_refused_and_a_wide_file_is_not(tmp_path):
    def job(*texts):
        files = {site: tmp_path / site for site in "ab"}
        for file, text in zip(files.values(), texts, strict=True):
            file.write_text(text)
        return tersefed.simulate({"task": {"kind": "logistic"}}, files)

    narrow, wide = ("1 1:2 3:1\n-1 2:1\n1\n".replace("3", top) * 10 for top in ("3", "200000"))
    with pytest.raises(tersefed.InputError, match=r"Site b: Row 31 .* --exclude") as caught:
        job(narrow, narrow + "1 2:1 60000000:1\n")
    assert "60" not in str(caught.value)
    owner = Site("b", tmp_path / "b", exclude=("60000000",))
    summary = parse_task({"kind": "logistic"}).open(owner, None).summary
    assert summary.document.fields["indices"] == {"first": 1, "stop": 4}
    with pytest.raises(tersefed.InputError, match=r"at b reach 200,000, .* elsewhere only 3"):
        job(narrow, wide)
    assert job(wide, wide).record["parameters"] == 200_001


def test_numbers_that_are_no_quantities_are_not_taken_as_such(tmp_path):
    rows = [
        row
        | {"Hospital No": str(7000 + n), "Zip": f"0213{n % 2}", "updates": str(n % 9)}
        | dict.fromkeys(["AdmissionDate", "seen_on", "salary"], str(45_000 + n * n % 97))
        | {"rent_by_zip": str(900 + n * n % 89)}
        for n, row in enumerate(ROWS[0])
    ]
    result = fit([write(tmp_path / "a.csv", rows)])
    added = [term for term in result.coefficients() if term.split("=")[0] not in ROWS[0][0]]
    assert added == ["(intercept)", "Zip=02131", "updates", "salary", "rent_by_zip"]
    assert "could be a spreadsheet's dates: 'salary' (a)" in str(result.record["agreement"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": None}, "needs task.target"),
        ({"taget": "x"}, "Did you mean 'target'"),
        ({"ignore": ["stay", "wards"]}, "task.ignore names 'wards'.* Did you mean 'ward'"),
        ({"features": ["age", "doze"]}, "no column 'doze'. Did you mean 'dose'"),
        ({"features": ["age", "Outcome"]}, "is the target"),
        ({"missing": "drop"}, 'on_missing = "drop"'),
        ({"positive": "2"}, "No site reports '2'"),
        ({"positive_above": 5}, "only one class"),
        ({"target": "stay", "ignore": []}, 'too many different values.* kind = "linear"'),
        ({"kind": "linear", "target": "ward"}, 'should hold numbers.* kind = "logistic"'),
        ({"target": "ward", "objective": "auc"}, "needs two classes"),
        ({"holdout_sites": ["c"]}, "no site 'c'"),
    ],
)
def test_a_job_that_does_not_fit_is_named(clean, keys, message):
    with pytest.raises(tersefed.InputError, match=message):
        fit(clean[0], **keys)


def test_the_job_may_be_typed_loosely(clean):
    keys = {"Kind": "Logistic", "target": " OUTCOME", "features": "Ward, age, dose", "positive": 1}
    result = tersefed.simulate({"task": keys}, clean[0])
    assert predicted(result, clean[0]) == pytest.approx(clean[2])


@given(st.floats(-1e9, 1e9), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]))
def test_grouped_numbers_keep_their_value(number, marks):
    text = f"{number:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1]) == parse_number(text) == float(f"{number:.2f}")


@pytest.mark.parametrize("text", ["1_000", "1,2,3", "1.2.3", "12 kg", "10-20", "inf", "1 2", ","])
def test_what_only_looks_like_a_number_is_none(text):
    assert [parse_number(text, mark) for mark in (None, ".", ",")] == [None] * 3


@given(st.text("0123456789+-.,eE_ \t\xa0infaINF(%٣", max_size=8) | st.floats().map(repr))
def test_a_cell_among_plain_numbers_is_read_as_it_is_alone(text):
    for mark in ".,":
        collector = Collector("x", point=mark == ".")
        collector.add([f"{n}{mark}5" for n in range(60)])
        collector.add(["1", text])
        number = read_numbers(collector.finish(), Notation(given=mark))[-1]
        numeral = read_numeral(text)
        assert (None if np.isnan(number) else number) in (
            numeral.values.values() if numeral else [None]
        )


@pytest.mark.parametrize(
    "name",
    ["decimal commas", "line break in a cell", "spaces", "carriage returns", "repeated header"],
)
def test_a_long_file_is_read_like_a_short_one(tmp_path, name):
    def read(file):
        opened = parse_task(task()).open(Site("a", file), None)
        missing = [own.get("missing", 0) for own in opened.summary.document.fields["columns"]]
        return agree(parse_task(task()), {"a": opened}).schema.columns, np.array(missing)

    long, gaps = read(VARIANTS[name](tmp_path / "long.csv", ROWS[0] * 70))
    short, fewer = read(write(tmp_path / "a.csv", ROWS[0]))
    assert (gaps == 70 * fewer).all()
    for ours, theirs in zip(long, short, strict=True):
        assert ours.levels == theirs.levels
        assert (ours.mean, ours.scale) == pytest.approx((theirs.mean, theirs.scale))


def test_a_late_word_or_decimal_comma_is_seen(tmp_path):
    rows = [{"x": str(n % 7), "outcome": "ab"[n % 3 > 0]} for n in range(20_000)]
    files = [
        changed(19_999, x=x)(tmp_path / f"{n}.csv", rows) for n, x in enumerate(["8,7", "8.7", "x"])
    ]
    one, other = (fit([file], ignore=[]).tensors["weights"] for file in files[:2])
    assert np.array_equal(one, other)
    with pytest.raises(tersefed.InputError, match="data row 20,000"):
        fit(files[2:], ignore=[])
