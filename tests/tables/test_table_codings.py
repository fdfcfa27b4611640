"""Sites that write one thing in two ways stop the job, and sites that merely differ do not."""

import numpy as np
import pandas as pd
import pytest

import tersefed
from one_column import COUNT, Y, assert_levels, pooled, sites
from table_helpers import analyse, assert_fit, least_squares, table, write_sites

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


def test_the_error_names_every_site_and_offers_to_recode_the_fewer(tmp_path):
    ways = [["F", "M"], ["F", "M"], ["Female", "Male"], ["Female", "Male"], ["Female", "Male"]]
    files = write_sites(
        tmp_path, [[{"x": way[n % 2], "y": n / 7} for n in range(30)] for way in ways]
    )
    with pytest.raises(tersefed.InputError) as stop:
        analyse(files)
    a, b, c, d, e = (file.stem for file in files)
    assert f"F, M at {a}, {b}; Female, Male at {c}, {d}, {e}." in str(stop.value)
    assert f'sites = ["{a}", "{b}"]' in str(stop.value)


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


def test_a_third_site_with_both_codings_values_hides_no_clash():
    frames = [pd.DataFrame({"x": pooled(own), "y": Y[0]}) for own in ([0, 1], [1, 2], [0, 1, 2])]
    with pytest.raises(tersefed.InputError, match="written in different ways: 0, 1 at"):
        analyse(frames)


def test_a_zero_that_only_some_sites_have_is_flagged(tmp_path):
    notes = analyse(sites(tmp_path, range(11), range(1, 12))).notes
    assert any("start at 0 at some sites, but at 1 at others: 'x' (b)" in note for note in notes)
