"""Content decides what is an identifier or a date. A name only says where to look."""

import json

import numpy as np
import pandas as pd
import pytest

import tersefed
from table_helpers import analyse, assert_fit, least_squares, table, write_sites
from tersefed_core.job import parse_task
from tersefed_core.tasks.task import Site

COUNT = 160
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, COUNT)).round(3)


def sites(folder, y=Y, **columns):
    rows = table(**columns, x=X, y=y)
    return write_sites(folder, [rows[::2], rows[1::2]])


FEATURES = {
    "arm_id": RANDOM.integers(2, size=COUNT),
    "owns_phone": RANDOM.integers(2, size=COUNT),
    "email": RANDOM.integers(40, size=COUNT),
    "kept_up_to_date": RANDOM.integers(2, size=COUNT),
    "days to due date": RANDOM.integers(400, size=COUNT),
    "index": RANDOM.integers(15, size=COUNT),
    "visit number": RANDOM.integers(1, 20, size=COUNT),
    "lines of code": RANDOM.integers(5000, size=COUNT),
    "platelet_number": RANDOM.normal(250_000, 40_000, size=COUNT).round(),
    "reads": RANDOM.normal(4e7, 6e6, size=COUNT).round(),
    "id": RANDOM.normal(size=COUNT),
    "platelets": RANDOM.normal(250_000, 40_000, size=COUNT).round(),
    "candidate_salary": (SALARIES := np.random.default_rng(1).normal(44_000, 2000, COUNT).round(2)),
    "income_to_date": SALARIES,
    "income at baseline": np.random.default_rng(1).lognormal(13, 0.3, 40).round().repeat(4),
    "minutes_to_code": np.arange(COUNT) % 39,
}


@pytest.mark.parametrize("name", FEATURES)
def test_a_name_alone_drops_no_feature(tmp_path, name):
    result = analyse(sites(tmp_path, **{name: FEATURES[name]}))
    assert_fit(result, least_squares(Y, FEATURES[name], X), [name, "x"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("subject", ["art", "law", "maths"]),
        ("phone", ["fixed", "mobile"]),
        ("ward_id", [3, 7, 12]),
        ("titre", ["1:10", "1:20", "1:40"]),
    ],
)
def test_a_short_list_is_a_category_whatever_its_name(tmp_path, name, values):
    cells = RANDOM.permutation(np.resize(values, COUNT // 2)).repeat(2)
    theirs = least_squares(Y, *(cells == value for value in values[1:]), X)
    terms = [f"{name}={value}" for value in values[1:]]
    assert_fit(analyse(sites(tmp_path, **{name: cells})), theirs, [*terms, "x"])


IDENTIFIERS = {
    "row numbers": ("weight", 777_000 + np.arange(COUNT)),
    "shuffled": ("v1", 777_000 + RANDOM.permutation(2 * COUNT)[:COUNT]),
    "long keys": ("q", 7_770_000_000 + RANDOM.integers(10**6, size=COUNT)),
    "sparse, and named": ("MRN", 777_000 + RANDOM.choice(999, COUNT, replace=False) * 1001),
    "padded": ("ref", [f"0777{n * n:05}" for n in range(COUNT)]),
    "one for several rows": ("patient", 777_000 + np.arange(COUNT) // 10),
    "a donor's, in any order": ("donor_id", 777_000 + np.arange(COUNT) // 2 % 15),
    "addresses": ("contact", [f"u777{n // 12}@example.org" for n in range(COUNT)]),
    "long codes for several rows": ("tax code", 7_770_000_000 + np.arange(COUNT) // 8),
    "visits, with no hint": ("v2", 7_770_000_000 + np.arange(COUNT) // 4 * 7919),
    "visits, with a weak hint": ("person", 777_000 + np.arange(COUNT) // 8),
    "phone numbers": ("contact", [f"777-107-{5800 + n // 8}" for n in range(COUNT)]),
    "words for several rows": (
        "patient name",
        [f"Name777 {'abcdefghijklmnop'[n // 10]}" for n in range(COUNT)],
    ),
}


@pytest.mark.parametrize(("name", "values"), IDENTIFIERS.values(), ids=IDENTIFIERS)
def test_no_name_keeps_an_identifier_and_its_values_stay(tmp_path, name, values):
    files = sites(tmp_path, **{name: values})
    result = analyse(files)
    assert_fit(result, least_squares(Y, X), ["x"])
    assert f"Left out: '{name}', as it is an identifier" in " ".join(result.notes)
    opened = parse_task({"kind": "linear", "target": "y"}).open(Site("a", files[0]), None)
    assert "777" not in json.dumps([opened.summary.document.fields, result.record["agreement"]])


def test_a_longer_list_of_names_is_a_category_if_each_has_many_rows(tmp_path):
    drugs = np.resize([f"drug{letter}" for letter in "abcdefghijk"], COUNT)
    rows = table(drug_name=drugs, y=Y)
    assert len(analyse(write_sites(tmp_path, [rows])).coefficients()) == 11
    with pytest.raises(tersefed.InputError, match="'drug_name' could name people"):
        analyse(write_sites(tmp_path, [rows[:80]]))


def test_a_frames_categories_can_be_identifiers_too():
    keys = pd.Categorical([f"R777{n // 10:02}" for n in range(COUNT)])
    assert list(analyse([pd.DataFrame({"patient": keys, "x": X, "y": Y})]).coefficients()) == [
        "(intercept)",
        "x",
    ]


@pytest.mark.slow
def test_many_small_sites_add_up_to_no_evidence():
    income = np.random.default_rng(1).lognormal(11, 1, 1200).round()
    frame = pd.DataFrame({"income": income, "y": np.resize(Y, len(income))})
    job = {"task": {"kind": "linear", "target": "y"}}
    assert "income" in tersefed.simulate(job, frame, sites=120).coefficients()


def test_a_few_people_with_many_rows_each_stop_the_job_unnamed(tmp_path):
    people = np.repeat(["Ada Secret", "Bo Secret", "Cy Secret", "Di Secret"], COUNT // 4)
    for column in (people, 777_001 + np.arange(COUNT) // 40):
        with pytest.raises(tersefed.InputError, match=r"'patient' .*task\.ignore") as caught:
            analyse(sites(tmp_path, patient=column))
        assert "Secret" not in str(caught.value)
        assert "777" not in str(caught.value)


def test_a_serial_number_that_goes_with_the_target_is_asked_about(tmp_path):
    day = np.arange(COUNT)
    files, y = sites(tmp_path, Y + day / 50, v=day), Y + day / 50
    with pytest.raises(tersefed.InputError, match="'v' has a different whole number in every row"):
        analyse(files)
    for keys in ({"columns": {"v": {"range": [0, 365]}}}, {"features": ["v", "x"]}):
        assert_fit(analyse(files, **keys), least_squares(y, day, X), ["v", "x"])
    with pytest.raises(tersefed.InputError, match="'day' has a different whole number"):
        analyse(sites(tmp_path, day=day))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("when", 20_240_101 + np.arange(COUNT) % 28),
        ("dob", 20_000 + 37 * np.arange(COUNT)),
        ("timestamp", 1_700_000_000 + 999 * np.arange(COUNT)),
    ],
)
def test_numbers_that_are_dates_are_left_out_as_such(tmp_path, name, values):
    notes = analyse(sites(tmp_path, **{name: values})).notes
    assert f"Left out: '{name}', as it holds dates or times at a, b" in notes[1]


@pytest.mark.parametrize("form", ["Anna Secret{}", "Secret-1{:02}", "7Secret{:02}X"])
def test_repeated_measures_keep_their_people_under_any_name(tmp_path, form):
    people = [form.format(n // 8 if ":" in form else chr(97 + n // 8)) for n in range(COUNT)]
    with pytest.raises(tersefed.InputError, match="'paziente' could name people") as caught:
        analyse(sites(tmp_path, paziente=people))
    assert "Secret" not in str(caught.value)


@pytest.mark.parametrize(("name", "form"), [("dob", "{}/8/42"), ("nato", "{} marzo 1952")])
def test_a_few_dates_of_birth_stay_at_their_site(tmp_path, name, form):
    result = analyse(sites(tmp_path, **{name: [form.format(n // 20 + 1) for n in range(COUNT)]}))
    assert_fit(result, least_squares(Y, X), ["x"])


def test_the_order_of_the_rows_does_not_decide_about_a_clinics_code(tmp_path):
    result = analyse(sites(tmp_path, clinic_id=np.arange(COUNT) // 16))
    assert len(result.coefficients()) == 11
