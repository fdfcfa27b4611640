"""A value is what the file says: levels merge only where that is safe, and numbers read one way."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import tersefed
from table_helpers import analyse, assert_fit, least_squares, table, write, write_sites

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


APART = {
    "genotypes": ["AA", "Aa", "aa"],
    "two loci": ["AABB", "AaBb", "Aabb", "aabb"],
    "ratings": ["AAA", "Aaa", "BB"],
    "haplotypes": ["CDE", "Cde", "cde"],
    "short ratings": ["BAA", "Baa"],
    "letters": ["A", "a", "Y", "y"],
    "elements": ["CO", "Co", "Fe"],
    "stages": ["T1A", "T1a", "T2"],
    "accents": ["cote", "côte", "plaine"],
    "dotless i": ["sira", "sıra", "yol"],
    "trailing zeros": ["401", "401.0", "401.1", "401.10"],
    "leading zeros": ["001", "01", "1"],
}


@pytest.mark.parametrize("levels", APART.values(), ids=APART)
def test_codes_that_one_file_tells_apart_stay_apart(tmp_path, levels):
    result = analyse(sites(tmp_path, levels, levels), categorical=["x"])
    assert_levels(result, [levels, levels], levels)
    assert "Kept apart in 'x'" in " ".join(result.notes)


MERGED = {
    "case within a file": (["no", "No", "NO", "yes"], ["no", "yes"], ["no"] * 3 + ["yes"]),
    "sexes": (["f", "F", "m", "M"], ["f", "m"], ["f", "f", "m", "m"]),
    "spaces": (["a b", "a  b", "c", "c "], ["a b", "c"], ["a b", "a b", "c", "c"]),
    "full width": (["ab", "ｃｄ"], ["ab", "cd"], ["ab", "cd"]),
    "a site in capitals": (["T1A", "T2B"], ["T1a", "T2b"], ["T1a", "T2b"]),
    "Turkish capitals": (["AYDIN", "İZMİR"], ["Aydın", "İzmir"], ["Aydın", "İzmir"]),
    "capitals with no accents": (["GENEVE", "GIESSEN"], ["Genève", "Gießen"], ["Genève", "Gießen"]),
    "a site of floats": (["2.0", "3.0"], ["2", "3"], ["2", "3"]),
}


@pytest.mark.parametrize(("written", "levels", "meant"), MERGED.values(), ids=MERGED)
def test_a_safe_merge_is_made_and_shown(tmp_path, written, levels, meant):
    result = analyse(sites(tmp_path, written, levels), categorical=["x"])
    assert_levels(result, [meant, levels], levels)
    [note] = [note for note in result.notes if note.startswith("Read as one level of 'x'")]
    assert written[1].strip() in note or "stray spaces" in note


def test_a_space_after_each_separator_is_no_second_spelling(tmp_path):
    lines = [f"{y}, {'ab'[n % 2]}" for n, y in enumerate(np.resize(Y, 2000))]
    (tmp_path / "a.csv").write_text("\n".join(["y, x", *lines]))
    assert analyse([tmp_path / "a.csv"]).record["agreement"]["notes"] == []


TWO_WAYS = {
    "alleles": (["AA", "BB"], ["Aa", "Bb"]),
    "lost zeros": (["01", "02"], ["1", "2"]),
    "added zeros": (["250.10", "401"], ["250.1", "401"]),
    "accents": (["Zurich", "Bern"], ["Zürich", "Bern"]),
    "hyphens": (["non smoker", "smoker"], ["non-smoker", "smoker"]),
    "initials": (["F", "M"], ["female", "male"]),
    "synonyms": (["man", "unknown", "woman"], ["female", "male", "unknown"]),
    "one word in common": (["alive", "dead"], ["alive", "died"]),
    "one letter in common": (["F", "M"], ["F", "H"]),
    "one word cut short": (["neg", "unknown"], ["negative", "unknown"]),
    "from 0 and from 1": (["0", "1"], ["1", "2"]),
    "a scale from 0 and from 1": (list("01234"), list("12345")),
}


@pytest.mark.parametrize(("here", "there"), TWO_WAYS.values(), ids=TWO_WAYS)
def test_one_thing_in_two_ways_stops_the_job_until_the_codebook_says(tmp_path, here, there):
    files = sites(tmp_path, here, there)
    with pytest.raises(tersefed.InputError, match=r"'x' is written in different ways: .* at a; "):
        analyse(files, categorical=["x"])
    entry = {"levels": here, "recode": dict(zip(there, here, strict=True)), "sites": ["b"]}
    assert_levels(analyse(files, columns={"x": entry}), [here, here], here)


@pytest.mark.parametrize(
    ("here", "there"), [("01", "12"), ((-1, 1), "01"), ("01234", "12345"), ("019", "129")]
)
def test_numbers_that_are_coded_in_two_ways_stop_the_job(tmp_path, here, there):
    files = sites(tmp_path, list(here), list(there))
    with pytest.raises(tersefed.InputError, match="'x' is written in different ways"):
        analyse(files)
    theirs = least_squares(Y.ravel(), pooled(list(here), list(there)).astype(float))
    assert_fit(analyse(files, columns={"x": {"range": [-1, 9]}}), theirs, ["x"])


@pytest.mark.parametrize(
    ("here", "there"), [("012", "12"), ("01", "0123"), ("0", "1"), ("ab", "bc")]
)
def test_sites_may_simply_hold_different_values(tmp_path, here, there):
    assert analyse(sites(tmp_path, list(here), list(there))).status == "converged"


@pytest.mark.parametrize("stray", [0, 3, -9, 99])
def test_a_few_stray_codes_do_not_hide_two_codings(tmp_path, stray):
    with pytest.raises(tersefed.InputError, match="0, 1 at a; 1, 2 at b"):
        analyse(sites(tmp_path, [0, 1], [stray, *[1, 2] * 30]))


def test_levels_under_the_floor_do_not_look_like_another_coding(tmp_path):
    rare = [f"{letter}{n}" for letter in "pqrs" for n in range(4)]
    here, there = ([*pair * 20, *rare, *other] for pair, other in (("AB", "CD"), ("CD", "AB")))
    assert analyse(sites(tmp_path, here, there)).status == "converged"


def test_a_site_with_no_positive_label_and_one_of_its_own_stops_the_job(tmp_path):
    labels = (["home", "icu"], ["home", "intensive care"])
    files = write_sites(tmp_path, [table(x=Y[0], y=np.resize(own, COUNT)) for own in labels])
    with pytest.raises(tersefed.InputError, match="'y' is written in different ways"):
        analyse(files, "logistic", positive="icu")
    assert "each have a level that the other lacks: 'y'" in " ".join(
        analyse(files, "logistic").notes
    )


@pytest.mark.parametrize(
    ("cells", "keys", "used"),
    [
        (["A", "B", "C"], {"missing": ["a"]}, COUNT),
        (["1", "2", "ND"], {"missing": ["nd"]}, 80),
        (["1.0", "2.5", "99.0"], {"missing": [99], "categorical": "x"}, 80),
        (["70 kg", "80kg", "999 kg"], {"missing": [999], "columns": {"x": {"unit": "kg"}}}, 80),
    ],
)
def test_a_missing_code_meets_only_what_surely_is_it(tmp_path, cells, keys, used):
    assert analyse(sites(tmp_path, cells), **keys).sites["a"]["rows"] == used


def test_predict_refuses_another_unit_than_the_models(tmp_path):
    [percent], [plain] = (
        sites(tmp_path, ["45%", "61%"]),
        write_sites(tmp_path / "p", [table(x=np.resize([45, 61], COUNT), y=Y[0])]),
    )
    for own, other in ((percent, plain), (plain, percent)):
        with pytest.raises(tersefed.InputError, match="this file has it otherwise"):
            analyse([own]).predict(other)


def test_total_may_be_the_last_of_a_sorted_column(tmp_path):
    cells = ["partial"] * (COUNT - 5) + ["total"] * 5
    assert_levels(analyse(sites(tmp_path, cells)), [cells], ["partial", "total"])


@pytest.mark.parametrize("keys", [{}, {"positive": 1}, {"positive_above": 0.5}])
def test_a_target_that_is_coded_in_two_ways_stops_the_job(tmp_path, keys):
    events = (Y > 0.2) * 1
    files = write_sites(tmp_path, [table(x=Y[1 - n], y=events[n] + n) for n in range(2)])
    with pytest.raises(
        tersefed.InputError, match="'y' is written in different ways: 0, 1 at a; 1, 2"
    ):
        analyse(files, "logistic", **keys)
    recoded = analyse(
        files, "logistic", columns={"y": {"recode": {1: 0, 2: 1}, "sites": "b"}}, **keys
    )
    alike = write_sites(tmp_path / "alike", [table(x=Y[1 - n], y=events[n]) for n in range(2)])
    assert recoded.coefficients() == pytest.approx(analyse(alike, "logistic").coefficients())


@pytest.mark.parametrize(
    ("event", "other"),
    [
        ("case", "control"),
        ("Died", "Survived"),
        ("event", "no event"),
        ("ja", "nein"),
        ("yes", "no"),
    ],
)
def test_the_positive_class_is_the_event(tmp_path, event, other):
    rows = table(x=[1, 1, 1, 0, 0, 0] * 8, y=[event, event, other, event, other, other] * 8)
    result = analyse(write_sites(tmp_path, [rows]), "logistic")
    assert result.coefficients()["x"] == pytest.approx(np.log(4))
    assert f"The positive class is '{event}'." in result.notes


def test_labels_that_differ_only_in_case_must_be_declared(tmp_path):
    files = write_sites(tmp_path, [table(x=Y[0], y=np.resize(["AA", "Aa", "aa"], COUNT))])
    with pytest.raises(tersefed.InputError, match="differ only in letter case"):
        analyse(files, "logistic")
    result = analyse(files, "logistic", columns={"y": {"levels": ["aa", "Aa", "AA"]}})
    assert list(result.coefficients()["x"]) == ["Aa", "AA"]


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


def test_a_short_list_of_padded_codes_is_a_category(tmp_path):
    codes = ["01", "02", "10"]
    assert_levels(analyse(sites(tmp_path, codes, codes)), [codes, codes], codes)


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


def test_a_numbered_word_is_one_level_in_any_case(tmp_path):
    stages = ["Stage 1", "Stage 2"]
    result = analyse(sites(tmp_path, stages, ["stage 1", "stage 2"]))
    assert_levels(result, [stages, stages], stages)


@pytest.mark.parametrize(
    ("columns", "keys", "values"),
    [
        (
            ([0, 1, 9], [1, 2, 99]),
            {
                "missing": [9],
                "columns": {"x": {"recode": {"1": 0, "2": 1, "99": 9}, "sites": ["b"]}},
            },
            [0, 1, np.nan],
        ),
        ([["10%", "30%", "999%"]] * 2, {"missing": [999]}, [0.1, 0.3, np.nan]),
    ],
)
def test_a_missing_code_meets_a_recodes_result_and_a_percentage(tmp_path, columns, keys, values):
    x = pooled(values, values)
    theirs = least_squares(Y.ravel()[~np.isnan(x)], x[~np.isnan(x)])
    assert_fit(analyse(sites(tmp_path, *columns), **keys), theirs, ["x"])


@pytest.mark.parametrize(
    ("plain", "columns"),
    [(["0.2%", "0.4"], {"x": {"unit": "%", "sites": ["b"]}}), ([0.5, 0.9, 3], {})],
)
def test_small_percentages_are_not_taken_for_fractions(tmp_path, plain, columns):
    with pytest.raises(tersefed.InputError, match="different units"):
        analyse(sites(tmp_path, ["2%", "3%"], plain), columns=columns)


def test_a_third_site_with_both_codings_values_hides_no_clash():
    frames = [pd.DataFrame({"x": pooled(own), "y": Y[0]}) for own in ([0, 1], [1, 2], [0, 1, 2])]
    with pytest.raises(tersefed.InputError, match="written in different ways: 0, 1 at"):
        analyse(frames)


def test_a_zero_that_only_some_sites_have_is_flagged(tmp_path):
    notes = analyse(sites(tmp_path, range(11), range(1, 12))).notes
    assert any("start at 0 at some sites, but at 1 at others: 'x' (b)" in note for note in notes)


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (["нет", "да"], {}),
        (["hayır", "evet"], {}),
        (["-", "+"], {}),
        (["unexposed", "exposed"], {}),
        (["vivo", "muerto"], {}),
        (["b", "a"], {"reference": {"y": "b"}}),
    ],
)
def test_the_event_is_modelled(labels, keys):
    events = Y[0] + Y[1] > 0
    result = analyse([pd.DataFrame({"x": Y[0], "y": np.take(labels, events)})], "logistic", **keys)
    theirs = sm.Logit(events * 1, sm.add_constant(Y[0])).fit(disp=0)
    assert_fit(result, theirs, ["x"], rel=1e-6)
