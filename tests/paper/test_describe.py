"""Table 1 against R on the pooled rows, with masks on, and as a user meets it."""

import numpy as np
import pandas as pd
import pytest

import tersefed
from table_helpers import HEART, agree
from tersefed_core.aggregation.fields import Totals
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.tables.describe import fisher
from tersefed_core.tables.describe.comparisons import compare_counts, compare_means
from tersefed_core.tables.describe.spec import DescribeSpec
from tersefed_core.tasks.task import Site

NO_FLOOR = {"min_rows": 1, "min_count": 1}
IN_R = """
d <- read.csv("{path}", na.strings = "", check.names = FALSE)
g <- as.character(d[["{by}"]])
parts <- function(x) c(split(x, g), list("(overall)" = x))
number <- function(x) {{
    held <- g %in% g[!is.na(x)]
    test <- if (length(unique(g[held])) == 2) t.test(x[held] ~ g[held])
        else oneway.test(x[held] ~ g[held])
    figures <- function(v) c(sum(!is.na(v)), sum(is.na(v)), mean(v, na.rm = TRUE),
        sd(v, na.rm = TRUE), quantile(v, 1:3 / 4, na.rm = TRUE, names = FALSE))
    list(figures = lapply(parts(x), figures), p = test$p.value, statistic = unname(test$statistic))
}}
category <- function(x) {{
    cells <- table(x, g)[, unique(g[!is.na(x)])]
    test <- suppressWarnings(chisq.test(cells))
    if (min(test$expected) < 5) test <- fisher.test(cells, workspace = 2e7)
    counts <- function(v) as.list(table(factor(v, sort(unique(x))), useNA = "always"))
    list(counts = lapply(parts(x), function(v) unname(counts(v))), levels = I(sort(unique(x))),
        p = test$p.value, statistic = unname(c(test$statistic, NA)[1]))
}}
c(lapply(d[c({numbers})], number), lapply(d[c({categories})], category))
"""


def write(folder, frame, centre):
    folder.mkdir(exist_ok=True)
    for name, rows in frame.groupby(centre):
        rows.drop(columns=centre).to_csv(folder / f"{name}.csv", index=False)
    return sorted(folder.glob("*.csv"))


def describe(files, job=None, floor=None, **keys):
    task = {"kind": "describe"} | keys
    result = tersefed.simulate({"task": task} | (job or {}), files, **(floor or {}))
    assert result.status == "finished", result.message
    assert result.record["privacy"]["secure_aggregation"]
    return result


def tidy(result, name="descriptives"):
    return pd.DataFrame(result.table(name))


def lines(result):
    return {row[0]: list(row[1:]) for row in zip(*result.table("table_one").values(), strict=True)}


def assert_as_in_r(r, result, frame, by, path):
    """Every figure that is shown, and every range. Returns the share that is withheld."""
    ours, tests = tidy(result), tidy(result, "group_tests").set_index("variable")
    is_number = ours.groupby("variable")["level"].count() == 0
    names = [", ".join(map(repr, is_number.index[is_number == own])) for own in (True, False)]
    frame.to_csv(path, index=False)
    theirs = r(IN_R.format(path=path, by=by, numbers=names[0], categories=names[1]))
    for row in ours.itertuples():
        own = theirs[row.variable]
        if is_number[row.variable]:
            found = np.array([row.count, row.missing, row.mean, row.sd, row.q1, row.median, row.q3])
            shown = ~np.isnan(found) if row.withheld else slice(None)
            expected = np.array(own["figures"][row.group], float)
            np.testing.assert_allclose(found[shown], expected[shown], rtol=1e-10)
            continue
        counts, levels = own["counts"][row.group], [*map(str, own["levels"]), "(missing)"]
        named = set(ours["level"][ours["variable"] == row.variable])
        wanted = set(levels[:-1]) - named if row.level == "(other)" else {row.level}
        count = sum(counts[levels.index(level)] for level in wanted)
        assert row.at_least <= count <= row.at_most if row.withheld else row.count == count
        if not np.isnan(row.percent):
            assert row.percent == pytest.approx(100 * count / sum(counts[:-1]), rel=1e-12)
    for name, row in tests.iterrows():
        own = theirs[name]
        if not row.withheld:
            found, expected = [row.p_value, row.statistic], [own["p"], own["statistic"] or np.nan]
            np.testing.assert_allclose(np.nan_to_num(found), np.nan_to_num(expected), rtol=1e-7)
        elif not np.isnan(row.p_at_least) and "(other)" not in set(ours["level"]):
            assert row.p_at_least * (1 - 1e-7) <= own["p"] <= row.p_at_most * (1 + 1e-7)
    return ours["withheld"].mean()


def centres(frame, column):
    """The real ones, with those of under ten rows as one."""
    names = frame[column].astype(str).str.replace(r"\W", "", regex=True)
    small = names.map(names.value_counts(dropna=False)).lt(10) | frame[column].isna()
    return frame.drop(columns=column).assign(centre="c" + names.mask(small, "small"))


@pytest.mark.parametrize("floor", [None, NO_FLOOR])
def test_lung(r, tmp_path, floor):
    lung = centres(r.frame("survival::lung"), "inst").convert_dtypes()
    files = write(tmp_path / "sites", lung, "centre")
    result = describe(files, floor=floor, by="sex", categorical=["ph.ecog"])
    withheld = assert_as_in_r(r, result, lung, "sex", tmp_path / "all.csv")
    assert (withheld == 0) if floor else (0 < withheld < 0.25)
    assert list(tidy(result)["variable"].unique()) == [
        n for n in lung if n not in ("sex", "centre")
    ]
    assert lines(result)["age, mean (SD)"] == (
        ["62.4 (9.1)", "63.3 (9.1)", "61.1 (8.8)", "0.06", "0.25", "Welch's t"]
    )


@pytest.mark.parametrize("by", ["treat", "hos.cat"])
def test_cgd(r, tmp_path, by):
    names = [
        "treat",
        "sex",
        "age",
        "height",
        "weight",
        "inherit",
        "steroids",
        "propylac",
        "hos.cat",
    ]
    cgd = centres(r.frame("subset(survival::cgd, enum == 1)"), "center")[[*names, "centre"]]
    result = describe(write(tmp_path / "sites", cgd, "centre"), floor=NO_FLOOR, by=by)
    assert assert_as_in_r(r, result, cgd, by, tmp_path / "all.csv") == 0
    assert tidy(result, "group_tests")["test"].nunique() >= 3


@pytest.mark.slow
def test_heart_by_its_hospitals(r, tmp_path, public_data):
    files = sorted((public_data / "heart_disease").glob("*.data"))
    frames = [pd.read_csv(own, names=HEART, na_values="?").assign(site=own.stem) for own in files]
    heart = pd.concat(frames).replace({"chol": {0: np.nan}})
    keys = {"header": HEART, "missing": {"chol": [0]}, "categorical": ["cp", "thal"]}
    result = describe(files, by="site", ignore=["ca"], **keys)
    assert 0 < assert_as_in_r(r, result, heart, "site", tmp_path / "all.csv") < 0.25
    assert lines(result)["chol, mean (SD)"][3] == "–"  # Switzerland has none
    assert lines(result)["sex = 1, n (%)"][:2] == ["726 (78.9)", "206 (68.0)"]


@pytest.mark.slow
def test_fishers_test_of_any_shape(r):
    random = np.random.default_rng(0)
    shapes = [(2, 2), (2, 2), (2, 5), (3, 3), (4, 2), (3, 4), (5, 3)] * 3
    tables = [random.poisson(random.lognormal(0.8, 0.9, shape)) + 0 for shape in shapes]
    tables += [np.array(own) for own in ([[5, 5], [5, 10**6]], [[3, 3], [3, 3]], [[0, 9], [7, 0]])]
    calls = [f"matrix(c{tuple(own.T.ravel().tolist())}, {len(own)})" for own in tables]
    theirs = r(f"sapply(list({', '.join(calls)}), function(m) fisher.test(m, 2e6)$p.value)")
    assert [fisher.exact(own) for own in tables] == pytest.approx(theirs, rel=1e-6)
    assert fisher.simulated(tables[5]) == pytest.approx(theirs[5], abs=0.005)


def test_a_table_too_large_for_the_exact_test_says_that_it_is_simulated():
    table = np.array([[500, 480, 5], [510, 530, 0], [490, 500, 6], [520, 470, 5], [5, 0, 0]] * 2)
    assert compare_counts(table).test == "Fisher's, simulated"


def test_standardised_mean_differences():
    sizes, means, deviations = np.array([[9, 9, 9], [0, 3, 9], [3, 3, 3]], float)
    assert compare_means(sizes, means, deviations).smd == pytest.approx((1 + 3 + 2) / 3)
    assert compare_counts(np.array([[20, 50], [80, 50]])).smd == pytest.approx(
        0.3 / np.sqrt((0.2 * 0.8 + 0.5 * 0.5) / 2)
    )
    table = np.array([[20, 50], [30, 25], [50, 25]])
    rows = [np.eye(3)[np.repeat([0, 1, 2], own)][:, :2] for own in table.T]
    gap, pooled = rows[0].mean(0) - rows[1].mean(0), sum(np.cov(x.T, ddof=0) for x in rows) / 2
    assert compare_counts(table).smd == pytest.approx(np.sqrt(gap @ np.linalg.solve(pooled, gap)))
    assert compare_counts(np.array([[9, 0], [0, 9]])).smd is None


@pytest.fixture
def trial():
    random, rows = np.random.default_rng(0), 150
    return pd.DataFrame(
        {
            "centre": np.repeat(["a", "b", "c"], rows // 3),
            "arm": np.tile(["low_dose", "high_dose", "placebo"], rows // 3),
            "age": random.integers(20, 90, rows),
            "crp": random.lognormal(1, 1, rows).round(2),
            "smoker": random.integers(0, 2, rows),
            "ward": random.choice(["north", "south", "east"], rows),
        }
    )


@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1e-3), (0, 1e-40), (-3e60, 1e58)])
def test_any_scale_and_a_far_outlier_in_another_group(tmp_path, trial, origin, unit):
    trial.loc[0, "crp"] = 1e9
    trial["crp"] = origin + unit * trial["crp"]
    found = tidy(describe(write(tmp_path, trial, "centre"), by="arm", features=["crp"]))
    for row in found[:3].itertuples():
        values = trial["crp"][trial["arm"] == row.group]
        expected = [values.mean(), (values - origin).std(), *values.quantile([0.25, 0.5, 0.75])]
        assert [row.mean, row.sd, row.q1, row.median, row.q3] == pytest.approx(expected, 1e-6, 0)


def test_with_no_groups_and_a_codebook(tmp_path, trial):
    trial.loc[:9, "age"], trial["dose"] = -1, 7.5
    keys = {"columns": {"ward": {"levels": ["south", "north", "east"]}}, "missing": {"age": [-1]}}
    features = ["ward", "age", "smoker", "dose"]
    result = describe(write(tmp_path, trial, "centre"), features=features, **keys)
    assert list(result.table("table_one")) == ["Characteristic", "Overall (N = 150)"]
    assert list(result.table("table_one")["Characteristic"]) == [
        *["ward, n (%)", "  south", "  north", "  east"],
        *["age, mean (SD)", "  median [Q1, Q3]", "  missing", "smoker = 1, n (%)"],
        *["dose, mean (SD)", "  median [Q1, Q3]"],
    ]
    assert lines(result)["  missing"] == ["10"] and lines(result)["dose, mean (SD)"] == [
        "7.5 (0.0)"
    ]
    assert tidy(result)["mean"][3] == pytest.approx(trial["age"][10:].mean(), rel=1e-12)
    assert result.notes[0] == "Rows: 150 used, 0 left out, 0 filled in."


def test_rows_in_no_group_are_counted_and_in_no_column(tmp_path, trial):
    trial.loc[:4, "arm"], trial.loc[60:61, "arm"] = None, "pilot"
    result = describe(write(tmp_path, trial, "centre"), by="arm", features=["age"])
    assert result.notes[0].startswith("Rows: 143 used, 7 left out (they lack 'arm' or are in a")
    kept = trial[trial["arm"].notna() & (trial["arm"] != "pilot")]
    assert tidy(result)["mean"].iloc[-1] == pytest.approx(kept["age"].mean(), rel=1e-12)


def opened(spec, files):
    return {own.stem: spec.open(Site(own.stem, own), None) for own in files}


def test_a_small_groups_numbers_are_not_shown_and_not_asked_for(tmp_path, trial):
    trial.loc[trial.index[trial["arm"] == "placebo"][3:], "crp"] = None
    trial.loc[trial.index[trial["arm"] == "low_dose"][20:], "crp"] = None
    trial.loc[trial.index[trial["arm"] == "placebo"][9:], "age"] = None
    files, keys = write(tmp_path, trial, "centre"), {"by": "arm", "features": ["crp", "age"]}
    result = describe(files, **keys)
    assert lines(result)["crp, mean (SD)"][2:6] == ["withheld"] * 4
    figures = tidy(result).set_index(["variable", "group"])[["mean", "sd", "median"]].notna()
    assert list(figures.sum(axis=1)) == [3, 0, 0, 3, 3, 3, 2, 3]

    spec = DescribeSpec(kind="describe", **keys)
    sites = opened(spec, files)
    agreement = agree(spec, sites)
    agreement = spec.restore({}, agreement.saved(), "auto")
    tasks = [own.build(agreement.terms) for own in sites.values()]
    dialogue, totals, asked = agreement.conclude(np.zeros(0), 100), None, set()
    with pytest.raises(StopIteration):
        while True:
            query = dialogue.send(totals)
            for own in query.given.fields.get("samples", ()):
                asked.add((own["variable"], own.get("group")))
            replies = [task.report(np.zeros(0), query.topic, query.given) for task in tasks]
            totals = Totals({n: sum(1.0 * own[n] for own in replies) for n in query.fields}, {}, [])
    assert {group for variable, group in asked if variable == 0} == {0, None}


def test_a_site_keeps_its_own_floor(tmp_path, trial):
    trial.loc[3:49, "crp"] = None
    spec = DescribeSpec(kind="describe", by="site", features=["crp"])
    sites = opened(spec, write(tmp_path, trial, "centre"))
    task, octaves = sites["a"].build(agree(spec, sites).terms), {"octaves": np.zeros(1, np.int16)}
    for sample in ({"group": 0, "size": 50}, {"size": 4}, {"group": 7, "size": 50}):
        given = Document({"samples": [{"variable": 0} | sample]}, octaves)
        with pytest.raises(PacketError, match="it asks about"):
            task.report(np.zeros(0), "totals", given)


def test_a_formula_and_a_subset(tmp_path, trial):
    keys = {"formula": "~ log(crp) + age + cut(age, c(0, 60, 99))", "where": 'ward != "east"'}
    result, rows = describe(write(tmp_path, trial, "centre"), **keys), trial[trial.ward != "east"]
    assert f"{len(rows)} used, {len(trial) - len(rows)} left out (they do not" in result.notes[0]
    found = tidy(result)
    assert list(found["median"][:2]) == pytest.approx(
        [np.log(rows.crp).median(), rows.age.median()]
    )
    assert list(found["count"][2:]) == [(rows.age <= 60).sum(), (rows.age > 60).sum()]


def test_only_a_table_by_site_needs_consent():
    assert DescribeSpec(kind="describe", by="arm").exposure() is None
    assert "each site's own" in DescribeSpec(kind="describe", by="site").exposure()[0]


@pytest.mark.parametrize(
    ("keys", "job", "words"),
    [
        ({"weights": "crp"}, {}, "takes no weights. Its counts and tests are of rows"),
        ({"target": "arm"}, {}, "name that column in `by`"),
        ({"on_missing": "mean"}, {}, "It counts missing values"),
        ({"holdout": 0.2}, {}, "takes no holdout. It fits no model"),
        ({"cluster": "site"}, {}, "takes no cluster"),
        ({"l2": 1}, {}, "takes no l2"),
        ({}, {"privacy": {"epsilon": 1}}, "no private method"),
        ({}, {"method": {"name": "lbfgs"}}, "Remove method.name"),
        ({}, {"stop": {"rounds": 3}}, "Remove stop.rounds"),
        ({"by": "arms"}, {}, "'arm'"),
        ({"formula": "~ I(age > 50) + cut(AGE, c(0, 70, 99))"}, {}, "both categories of 'age'"),
        ({"formula": "~ age * ward"}, {}, "its formula takes no"),
        ({"by": "crp"}, {}, "No value of 'crp' has enough rows"),
        ({"by": "arm", "ignore": "age, crp, smoker, ward"}, {}, "no column to describe"),
    ],
)
def test_refusals(tmp_path, trial, keys, job, words):
    try:
        task = {"kind": "describe"} | keys
        result = tersefed.simulate({"task": task} | job, write(tmp_path, trial, "centre"))
        assert result.record["bad_input"] and words in result.message
    except InputError as error:
        assert words in str(error)
