"""Public data sets exactly as they are published, with default settings."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.sparse import vstack
from sklearn.datasets import load_digits, load_svmlight_files
from sklearn.linear_model import Ridge

import tersefed
from pooled_reference import design, pooled_chances, worst_site_chances
from table_helpers import ADULT, HEART, column, predicted, read, write
from tersefed_core.job import parse_task
from tersefed_core.tables.split import split_file
from tersefed_core.tasks.task import Site

HEART_TASK = {"kind": "logistic", "target": "num", "positive_above": 0, "header": HEART}
ADULT_TASK = {"kind": "logistic", "target": "income", "header": ADULT}
ADULT_NUMBERS = [ADULT[n] for n in (0, 2, 4, 10, 11, 12)]


def solve(task, files, **job):
    result = tersefed.simulate({"task": task} | job, files)
    assert result.status == "converged", result.message
    return result


def skewed(file, task, folder, sites):
    options = {"sites": sites, "skew": 0.5, "column": None, "seed": 0, "owner": Site("")}
    return list(split_file(file, parse_task(task), folder, **options).values())


def assert_within(ours, theirs, bound):
    gap = np.abs(ours - theirs).max()
    print(f"largest gap {gap:.1e}")
    assert gap < bound


def homes(sites):
    return np.repeat(range(len(sites)), list(map(len, sites)))


@pytest.fixture
def heart(public_data):
    files = sorted((public_data / "heart_disease").iterdir())
    sites = [read(file, HEART) for file in files]
    return files, sites, design(sites, HEART[:-1])[0], column(sites, "num").astype(float) > 0


@pytest.fixture
def adult(public_data):
    files = sorted((public_data / "adult").iterdir())
    sites = [read(file, ADULT) for file in files]
    matrix = design(sites, ADULT_NUMBERS, [n for n in ADULT[:-1] if n not in ADULT_NUMBERS])[0]
    return files, sites, matrix, np.char.rstrip(column(sites, "income"), ".")


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"sites": {"fraction": 0.5}},
        {"sites": {"fraction": 0.5}, "method": {"name": "pp-masha1"}},
    ],
    ids=["default", "in turns", "pp-masha1"],
)
def test_heart(heart, job):
    files, _, matrix, labels = heart
    ours = predicted(solve(HEART_TASK, files, **job), files)
    assert_within(ours, pooled_chances(matrix, labels), 1e-4)


def test_wine(public_data):
    files = sorted((public_data / "wine_quality").iterdir())
    sites = [read(file, delimiter=";") for file in files]
    matrix, truth = design(sites, list(sites[0][0])[:-1])[0], column(sites, "quality").astype(float)
    ours = predicted(solve({"kind": "linear", "target": "quality"}, files), files, "prediction")
    theirs = Ridge(alpha=1).fit(matrix, truth).predict(matrix)
    assert_within(ours[:, 0] / truth.std(), theirs / truth.std(), 1e-4)


@pytest.mark.slow
def test_adult(adult):
    files, _, matrix, labels = adult
    result = solve(ADULT_TASK, files)
    assert [site["rows"] for site in result.sites.values()] == [32_561, 16_281]
    assert_within(predicted(result, files), pooled_chances(matrix, labels), 1e-4)


@pytest.mark.parametrize("name", ["a9a", "w8a"])
@pytest.mark.slow
def test_libsvm_over_eight_skewed_sites(public_data, tmp_path, name):
    files = skewed(public_data / "libsvm" / name, {"kind": "logistic"}, tmp_path, 8)
    parts = load_svmlight_files(files, zero_based=False)
    theirs = pooled_chances(vstack(parts[::2]), np.concatenate(parts[1::2]))
    assert_within(predicted(solve({"kind": "logistic"}, files), files), theirs, 1e-4)


def test_worst_site_on_heart(heart):
    files, sites, matrix, labels = heart
    ours = predicted(solve(HEART_TASK | {"objective": "worst-site"}, files), files)
    assert_within(ours, worst_site_chances(matrix, labels, homes(sites)), 1e-3)


@pytest.mark.slow
def test_worst_site_on_adult(adult):
    files, sites, matrix, labels = adult
    ours = predicted(solve(ADULT_TASK | {"objective": "worst-site"}, files), files)
    assert_within(ours, worst_site_chances(matrix, labels, homes(sites)), 1e-3)


@pytest.mark.slow
def test_worst_site_on_skewed_digits(tmp_path):
    pixels, labels = load_digits(return_X_y=True)
    names = [f"x{n}" for n in np.flatnonzero(pixels.std(axis=0))]
    rows = [
        {name: own[int(name[1:])] for name in names} | {"digit": label}
        for own, label in zip(pixels, labels, strict=True)
    ]
    task = {"kind": "logistic", "target": "digit", "objective": "worst-site"}
    files = skewed(write(tmp_path / "digits.csv", rows), task, tmp_path, 4)
    sites = [read(file) for file in files]
    dealt = column(sites, "digit").astype(float)
    thin = {f"x{n}" for n in np.flatnonzero((pixels.max(axis=0) == 1) & (pixels.sum(axis=0) < 5))}
    used = [name for name in names if name not in thin]
    theirs = worst_site_chances(design(sites, used)[0], dealt, homes(sites))
    assert_within(predicted(solve(task, files), files), theirs, 1e-3)


def test_a_cholesterol_of_zero_is_flagged_and_can_be_declared_missing(heart):
    files, sites, _, labels = heart
    task = HEART_TASK | {"features": HEART[:10], "l2": 0, "on_missing": "mean"}
    naive = solve(task, files)
    assert "only: 'chol' (processed.switzerland)" in " ".join(naive.record["agreement"]["notes"])
    result = solve(task | {"missing": {"chol": 0}, "site_intercepts": True}, files)
    assert naive.coefficients()["chol"] < 0 < result.coefficients()["chol"]
    for row in (row for site in sites for row in site if row["chol"] == "0"):
        row["chol"] = ""
    matrix = np.column_stack(
        [np.eye(4)[homes(sites)], design(sites, HEART[:10], standard=False)[0]]
    )
    theirs, table = sm.Logit(labels, matrix).fit(disp=0), result.coefficient_table()
    assert_within(table["coefficient"], theirs.params, 1e-4)
    assert_within(table["standard_error"], theirs.bse, 1e-4)
    assert_within(table["p_value"], theirs.pvalues, 1e-4)


@pytest.mark.slow
def test_inference_on_adult(adult):
    files, sites, _, labels = adult
    categories = ["marital-status", "race", "sex"]
    result = solve(ADULT_TASK | {"features": ADULT_NUMBERS + categories, "l2": 0}, files)
    matrix, names = design(sites, ADULT_NUMBERS, categories, standard=False, references=True)
    theirs = sm.Logit(labels == ">50K", sm.add_constant(matrix)).fit(disp=0)
    table = result.coefficient_table()
    places = [list(table["term"]).index(name) for name in ["(intercept)", *names]]
    assert_within(table["coefficient"][places] / theirs.params, 1, 1e-4)
    assert_within(table["standard_error"][places] / theirs.bse, 1, 1e-4)
