"""A column is read as numbers in one way only. Where it has two readings, the job must choose."""

import numpy as np
import pytest

import tersefed
from one_column import COUNT, Y, pooled, sites
from table_helpers import analyse, assert_fit, least_squares, table, write, write_sites


def test_predict_refuses_another_unit_than_the_models(tmp_path):
    [percent], [plain] = (
        sites(tmp_path, ["45%", "61%"]),
        write_sites(tmp_path / "p", [table(x=np.resize([45, 61], COUNT), y=Y[0])]),
    )
    for own, other in ((percent, plain), (plain, percent)):
        with pytest.raises(tersefed.InputError, match="this file has it otherwise"):
            analyse([own]).predict(other)


UNCLEAR = {
    "percent and plain": (
        ["45%", "50", "61"],
        "mixes plain numbers with percentages",
        {"unit": "%"},
        [45, 50, 61],
    ),
    "currencies": (["$4", "€5", "$6"], r"mixes \$ and €", {"recode": {"€5": 5.5}}, [4, 5.5, 6]),
    "a unit": (["4 kg", "5", "6"], "has text in data row 1", {"unit": "kg"}, [4, 5, 6]),
    "None": (["None", "1", "3"], "may mean zero or missing", {"recode": {"none": 0}}, [0, 1, 3]),
    "a dash": (["-", "1", "3"], "may mean zero or missing", {"recode": {"-": 0}}, [0, 1, 3]),
    "ticked boxes": (["1,3", "2", "2,4"], "ticked boxes", {"range": [0, 9]}, [1.3, 2, 2.4]),
    "boxes in any order": (
        ["3,1", "1", "2", "1,2"],
        "ticked boxes",
        {"range": [0, 9]},
        [3.1, 1, 2, 1.2],
    ),
    "points and commas": (
        ["1.5", "2,1", "3"],
        "points and commas",
        {"range": [0, 9]},
        [1.5, 2.1, 3],
    ),
    "commas beside points": (
        ["4,1", "2", "3,3"],
        "other columns have decimal points",
        {"range": [0, 9]},
        [4.1, 2, 3.3],
    ),
    "twin zeros": (
        ["25.1", "25.10", "40"],
        "more and with fewer zeros",
        {"range": [0, 99]},
        [25.1, 25.1, 40],
    ),
    "many padded": ([f"{n:02}" for n in range(40)], "zero in front", {"range": [0, 99]}, range(40)),
}


@pytest.mark.parametrize(("cells", "message", "entry", "meant"), UNCLEAR.values(), ids=UNCLEAR)
def test_a_number_with_two_readings_stops_the_job_until_the_codebook_says(
    tmp_path, cells, message, entry, meant
):
    files = sites(tmp_path, cells)
    with pytest.raises(tersefed.InputError, match=f"Site a: Column 'x' .*{message}"):
        analyse(files)
    assert_fit(analyse(files, columns={"x": entry}), least_squares(Y[0], pooled(meant)), ["x"])


def test_ticked_boxes_are_no_decimals_even_where_the_file_has_decimal_commas(tmp_path):
    rows = table(
        x=np.resize(["1", "1,2", "2,3"], COUNT), y=[f"{y}".replace(".", ",") for y in Y[0]]
    )
    file = write(tmp_path / "a.csv", rows, delimiter=";")
    with pytest.raises(tersefed.InputError, match="ticked boxes"):
        analyse([file], decimal=",")
    assert list(analyse([file], categorical="x").coefficients()) == [
        "(intercept)",
        "x=1,2",
        "x=2,3",
    ]


def test_percentages_at_one_site_must_meet_shares_at_another(tmp_path):
    percentages = ["45%", "50%", "61%"]
    with pytest.raises(tersefed.InputError, match="different units: % at a; plain numbers at b"):
        analyse(sites(tmp_path, percentages, [45, 50, 61]))
    shares = [0.45, 0.5, 0.61]
    assert_fit(
        analyse(sites(tmp_path, percentages, shares)),
        least_squares(Y.ravel(), pooled(shares, shares)),
        ["x"],
    )


def test_a_point_before_three_digits_is_not_guessed_among_semicolons(tmp_path):
    rows = table(x=[f"{n + 1}.{n * 37 % 1000:03}" for n in range(COUNT)], y=np.arange(COUNT) % 7)
    file = write(tmp_path / "a.csv", rows, delimiter=";")
    with pytest.raises(tersefed.InputError, match="decimals or thousands"):
        analyse([file])
    small, large = (analyse([file], decimal=mark).coefficients()["x"] for mark in ",.")
    assert large == pytest.approx(1000 * small)


@pytest.mark.parametrize("late", ["12%", "1,2", "007", "038.9", "None"])
def test_an_odd_cell_is_seen_however_late_it_comes(tmp_path, late):
    numbers = np.random.default_rng(0).integers(10_000, size=9000).astype(str).astype(object)
    numbers[-2] = late
    file = write(tmp_path / "a.csv", table(x=numbers, y=np.resize(Y[0], len(numbers))))
    with pytest.raises(tersefed.InputError, match=r"Column 'x' .*data row 8,999"):
        analyse([file])


def test_columns_that_differ_only_in_case_are_both_read(tmp_path):
    upper, lower = np.random.default_rng(1).normal(size=(2, COUNT))
    files = write_sites(tmp_path, [table(P=upper, p=lower, y=Y[0])])
    result, theirs = analyse(files), least_squares(Y[0], upper, lower)
    assert_fit(result, theirs, ["P", "p"])
    assert result.predict(files[0])["prediction"] == pytest.approx(theirs.predict())
    assert_fit(analyse(files, ignore="P"), least_squares(Y[0], lower), ["p"])
    with pytest.raises(tersefed.InputError, match="differ only in case"):
        result.predict(write(tmp_path / "new.csv", table(p=lower)))


def test_heights_with_decimal_commas_are_no_ticked_boxes(tmp_path):
    heights = np.arange(151, 199, 2) / 100
    cells = [str(height).replace(".", ",") for height in heights]
    rows = table(x=np.resize(cells, COUNT), y=[str(y).replace(".", ",") for y in Y[0]])
    result = analyse([write(tmp_path / "a.csv", rows, delimiter=";")])
    assert_fit(result, least_squares(Y[0], pooled(heights)), ["x"])


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["0", "1", "2", "0,1", "1,2"], "ticked boxes"), (["(1)", "(2)", "(3)"], "in brackets")],
)
def test_options_are_no_quantities_among_decimal_commas_either(tmp_path, cells, message):
    rows = table(x=np.resize(cells, COUNT), y=[str(y).replace(".", ",") for y in Y[0]])
    with pytest.raises(tersefed.InputError, match=message):
        analyse([write(tmp_path / "a.csv", rows, delimiter=";")])


@pytest.mark.parametrize(
    ("plain", "columns"),
    [(["0.2%", "0.4"], {"x": {"unit": "%", "sites": ["b"]}}), ([0.5, 0.9, 3], {})],
)
def test_small_percentages_are_not_taken_for_fractions(tmp_path, plain, columns):
    with pytest.raises(tersefed.InputError, match="different units"):
        analyse(sites(tmp_path, ["2%", "3%"], plain), columns=columns)
