"""Spellings become one level only where that is safe, and a missing code meets only itself."""

import numpy as np
import pytest

from one_column import COUNT, Y, assert_levels, pooled, sites
from table_helpers import analyse, assert_fit, least_squares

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


def test_total_may_be_the_last_of_a_sorted_column(tmp_path):
    cells = ["partial"] * (COUNT - 5) + ["total"] * 5
    assert_levels(analyse(sites(tmp_path, cells)), [cells], ["partial", "total"])


def test_a_short_list_of_padded_codes_is_a_category(tmp_path):
    codes = ["01", "02", "10"]
    assert_levels(analyse(sites(tmp_path, codes, codes)), [codes, codes], codes)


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
