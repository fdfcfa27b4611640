"""[task.columns], and the rows that a job really uses."""

import numpy as np
import pytest

import tersefed
from table_helpers import agree, analyse, assert_fit, least_squares, table, write, write_sites
from tersefed_core.job import parse_task
from tersefed_core.tasks.task import Site

COUNT = 90
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, COUNT)).round(3)
SEX = RANDOM.integers(2, size=COUNT)
REGION = RANDOM.choice(["EU", "NA", "SA"], COUNT)


def thirds(**columns):
    rows = table(**columns)
    return [rows[:30], rows[30:60], rows[60:]]


def test_levels_are_literal_and_in_order(tmp_path):
    files = write_sites(tmp_path, thirds(region=REGION, y=Y))
    assert "NA is read as missing, though it looks like one of" in " ".join(analyse(files).notes)
    result = analyse(files, columns={"Region": {"levels": ["SA", "NA", "EU"]}})
    theirs = least_squares(Y, REGION == "NA", REGION == "EU")
    assert_fit(result, theirs, ["region=NA", "region=EU"])
    assert result.predict(files[0])["prediction"] == pytest.approx(theirs.predict()[:30])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"region": {"levels": ["EU", "NA"]}}, "'region' has a value that is none of its levels"),
        ({"x": {"range": [-1, 1]}}, "'x' is outside its range of -1 to 1 in data row"),
        ({"regoin": {"levels": ["EU"]}}, "task.columns names 'regoin'.* Did you mean 'region'"),
        ({"x": {"level": ["a"]}}, "task.columns.x.* Did you mean 'levels'"),
        ({"x": ["a", "b"]}, "should be like ward = "),
        ({"x": {"levels": ["a", "a"]}}, "listed twice"),
        ({"x": {"range": [1, 0]}}, "Swap the two"),
        ({"x": {"levels": ["a"], "range": [0, 1]}}, "Keep one"),
        ({"x": {"sites": ["a"]}}, "sites applies only"),
        ({"x": {"recode": {"1": "2"}, "sites": ["z"]}}, "columns.x.sites names no site 'z'"),
    ],
)
def test_a_codebook_that_does_not_fit_is_named(tmp_path, entry, message):
    with pytest.raises(tersefed.InputError, match=message):
        analyse(write_sites(tmp_path, thirds(region=REGION, x=X, y=Y)), columns=entry)


@pytest.fixture
def three_ways(tmp_path):
    a, b, c = thirds(sex=SEX, y=Y)
    b = [row | {"sex": row["sex"] + 1} for row in b]
    c = [{"Geschlecht": "wm"[row["sex"]], "Ergebnis": row["y"], "sex": "?"} for row in c]
    codebook = {
        "sex": [
            {"recode": {"1": 0, "2": 1}, "sites": ["b"]},
            {"name": "geschlecht", "recode": {"w": 0, "m": 1}, "sites": ["c"]},
        ],
        "y": {"name": "Ergebnis"},
    }
    files = write_sites(tmp_path, [a, b, c])
    return files, analyse(files, columns=codebook)


def test_each_site_may_have_its_own_names_and_codes(three_ways):
    assert_fit(three_ways[1], least_squares(Y, SEX), ["sex"])


def test_predict_reads_a_file_as_its_site_did(three_ways, tmp_path):
    files, result = three_ways
    result.save(tmp_path / "result")
    result, expected = tersefed.Result.load(tmp_path / "result"), least_squares(Y, SEX).predict()
    ours = [result.predict(file, site=file.stem)["prediction"] for file in files]
    assert np.concatenate(ours) == pytest.approx(expected)
    assert result.predict(files[0])["prediction"] == pytest.approx(expected[:30])
    with pytest.raises(tersefed.InputError, match="Say whose codes these are with --site"):
        result.predict(files[1])


def test_a_recode_swaps_at_once_and_can_make_a_value_missing(tmp_path):
    files = write_sites(tmp_path, thirds(sex=np.where(np.arange(COUNT) < 3, 9, SEX), y=Y))
    result = analyse(files, columns={"sex": {"recode": {"0": "1", "1": "0", "9": ""}}})
    assert_fit(result, least_squares(Y[3:], 1 - SEX[3:]), ["sex"])


@pytest.mark.slow
def test_a_codebook_in_toml_reaches_real_workers(tmp_path):
    rows = thirds(sex=SEX + (np.arange(COUNT) >= 60), y=Y)
    job = tmp_path / "job.toml"
    job.write_text(
        '[task]\nkind = "linear"\ntarget = "y"\nl2 = 0\n[task.columns]\n'
        'sex = { recode = { "1" = "0", "2" = "1" }, sites = ["b"] }\n'
    )
    files = write_sites(tmp_path, [rows[0] + rows[1], rows[2]])
    assert_fit(tersefed.run(job, files), least_squares(Y, SEX), ["sex"])


def test_an_unpenalised_fit_takes_complete_cases_and_counts_them(tmp_path):
    x, region, y = X.astype(object), np.where(REGION == "NA", "Asia", REGION), Y.astype(object)
    x[:40:4], region[41:45], y[[2, 70]] = "", "", ""
    files = write_sites(tmp_path, thirds(x=x, region=region, y=y, notes=[""] * COUNT))
    kept = (x != "") & (region != "") & (y != "")
    result = analyse(files)
    theirs = least_squares(Y[kept], X[kept], region[kept] == "EU", region[kept] == "SA")
    assert_fit(result, theirs, ["x", "region=EU", "region=SA"])
    assert [own["rows"] for own in result.sites.values()] == list(kept.reshape(3, -1).sum(axis=1))
    assert result.notes[0] == (
        "Rows: 74 used, 16 left out (2 with no target; 14 that lack 'x', 'region'), 0 filled in."
    )
    filled = analyse(files, l2=0.1).notes[0]
    assert filled.startswith("Rows: 88 used, 2 left out (2 with no target), 14 filled in")


def test_a_column_that_is_left_out_costs_no_rows(tmp_path):
    gappy = np.where(np.arange(COUNT) % 2, "", X.astype(str))
    files = write_sites(tmp_path, thirds(sex=SEX, x=gappy, y=Y))
    spec = parse_task({"kind": "linear", "target": "y", "l2": 0})
    owners = [Site(file.stem, file, exclude=("x",) * (file.stem == "a")) for file in files]
    agreement = agree(spec, {owner.name: spec.open(owner, None) for owner in owners})
    assert agreement.rows == {"a": 30, "b": 30, "c": 30}


def test_a_level_that_only_incomplete_rows_have_is_not_the_reference(tmp_path):
    ward = np.resize(["attic", "north", "south"], COUNT)
    file = write(tmp_path / "a.csv", table(ward=ward, x=np.where(ward == "attic", "", X), y=Y))
    kept = ward != "attic"
    theirs = least_squares(Y[kept], ward[kept] == "south", X[kept])
    assert_fit(analyse([file]), theirs, ["ward=south", "x"])


def test_incomplete_test_rows_are_left_out_too(tmp_path):
    file = write(tmp_path / "a.csv", table(x=[*X[:-5], *[""] * 5], y=Y))
    result = analyse([file], holdout=0.2, holdout_rows="last")
    assert result.notes[0].startswith("Rows: 85 used (70 to train and 15 to test), 5 left out")


def test_a_site_with_too_few_complete_rows_can_stand_aside(tmp_path):
    files = write_sites(tmp_path, thirds(x=[*X[:65], *[""] * 25], y=Y))
    with pytest.raises(tersefed.InputError, match=r"Site c: .*'x' is missing most often"):
        analyse(files)
    result = analyse(files, skip_small_sites=True)
    assert_fit(result, least_squares(Y[:60], X[:60]), ["x"])
    assert list(result.record["left_out"]) == ["c"]
