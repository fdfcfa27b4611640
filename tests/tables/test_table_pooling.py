"""The floor holds for all sites together, and a site's figures leave only in sums."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import recall_score, roc_auc_score

import tersefed
from table_helpers import (
    agree,
    analyse,
    assert_fit,
    least_squares,
    predicted,
    readable,
    table,
    write_sites,
)
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.floor import Floor
from tersefed_core.job import parse_task
from tersefed_core.tables.check import inspect
from tersefed_core.tables.schema import lookup
from tersefed_core.tasks.task import Site

RANDOM = np.random.default_rng(7)
X, NOISE = RANDOM.normal(size=(2, 72)).round(3)
LONG = "a level with a name that is far too long for the first query"


def spread(**counts):
    """72 values. Dealt in turn to four sites, each value is shared evenly."""
    values = np.repeat(list(counts), list(counts.values()))
    assert len(values) == len(X)
    return values


def dealt(folder, **columns):
    return write_sites(folder, [table(**columns)[site::4] for site in range(4)])


def set_up(files, floors=None, kind="linear", **keys):
    """The agreement, and each query with its totals."""
    spec, heard = parse_task({"kind": kind, "target": "y"} | keys), []
    sites = [Site(file.stem, file) for file in files]
    sites = [replace(own, floor=Floor(10, (floors or {}).get(own.name, 5))) for own in sites]
    return agree(spec, {own.name: spec.open(own, None) for own in sites}, heard=heard), heard


def logit(events, *columns):
    return sm.Logit(events * 1.0, sm.add_constant(np.column_stack(columns))).fit(disp=0)


def test_a_thinly_spread_level_stays_the_reference(tmp_path):
    grade = spread(g1=8, g2=32, g3=32)
    y = NOISE + (grade == "g2") + 2 * (grade == "g3")
    theirs = least_squares(y, grade == "g2", grade == "g3")
    assert_fit(analyse(dealt(tmp_path, grade=grade, y=y)), theirs, ["grade=g2", "grade=g3"])


def test_an_event_that_is_rare_at_every_site_is_fitted_and_judged(tmp_path):
    y = spread(yes=12, no=60)
    x = (X + (y == "yes")).round(3)
    result = analyse(files := dealt(tmp_path, x=x, y=y), "logistic")
    assert_fit(result, logit(y == "yes", x), ["x"])
    chances = predicted(result, files, "p_yes").ravel()
    truth = np.concatenate([y[site::4] for site in range(4)]) == "yes"
    assert result.metrics["train_auc"] == pytest.approx(roc_auc_score(truth, chances), abs=5e-3)
    assert result.metrics["train_recall"] == recall_score(truth, chances > 0.5)
    assert not any(site.get("metrics") for site in result.sites.values())
    assert any("fewer than --min-count rows at a, b, c, d" in note for note in result.notes)


def test_a_label_that_is_rare_at_every_site_is_a_class(tmp_path):
    y = spread(home=32, moved=8, ward=32)
    result = analyse(dealt(tmp_path, x=X, y=y), "logistic")
    theirs = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    assert result.coefficient_table()["coefficient"] == pytest.approx(theirs.params.T.ravel())
    own = result.sites["a"]["metrics"]
    assert sorted(own) == ["train_accuracy", "train_log_loss"]


@pytest.mark.parametrize("strokes", [8, 2])
def test_a_part_of_the_positive_class_may_be_rare(tmp_path, strokes):
    y = spread(stroke=strokes, infarct=28 - strokes, well=44)
    files = dealt(tmp_path, x=X, y=y)
    assert_fit(
        analyse(files, "logistic", positive=["stroke", "infarct"]), logit(y != "well", X), "x"
    )
    with pytest.raises(tersefed.InputError, match="No site reports 'strike'"):
        set_up(files, kind="logistic", positive=["strike", "infarct"])


def test_a_class_under_the_floor_at_all_sites_together_stops_the_job(tmp_path):
    files = dealt(tmp_path, x=X, y=spread(yes=4, no=68))
    for keys in ({}, {"positive": "yes"}):
        with pytest.raises(tersefed.InputError, match="all sites together hold often enough"):
            set_up(files, kind="logistic", **keys)


@pytest.mark.parametrize(("usual", "other"), [(0, 1), (1, 0), (1, 2), (1, -1)])
def test_the_floor_holds_for_a_column_of_two_numbers(tmp_path, usual, other):
    few, enough = (np.where(np.arange(72) < count, other, usual) for count in (4, 5))
    files = dealt(tmp_path, few=few, enough=enough, y=NOISE)
    agreement, heard = set_up(files)
    assert [(own.name, own.mean) for own in agreement.schema.columns] == [
        ("enough", pytest.approx(enough.mean()))
    ]
    assert any("'few', as all sites together have too few rows" in n for n in agreement.notes)
    later = [query for query, _ in heard if query.topic in ("counts", "means", "spread")]
    assert len(later) == 3
    assert not any("few" in str(query.given.fields) for query in later)
    shown = inspect(Site("a", files[0]), None).table.rows
    assert "only if all sites together have 5 rows of each" in shown[0][2]


def test_the_floor_on_two_numbers_is_that_of_the_training_rows(tmp_path):
    flag = (np.arange(72) % 4 == 3) & (np.arange(72) < 30) | (np.arange(72) == 0)
    agreement, _ = set_up(dealt(tmp_path, flag=flag * 1, x=X, y=NOISE), holdout_sites="d")
    assert [own.name for own in agreement.schema.columns] == ["x"]


def test_a_name_leaves_only_once_its_pooled_count_reaches_the_sites_floor(tmp_path):
    ward = spread(SECRET=4, five=5, **{LONG: 7}, north=28, south=28)
    files = dealt(tmp_path, ward=ward, lab=[777.25] * 4 + [""] * 68, y=NOISE)
    agreement, heard = set_up(files)
    [column] = agreement.schema.columns
    assert (column.known, column.other) == ([LONG, "five", "north", "south"], True)
    assert "five" in readable(heard)
    assert "SECRET" not in readable(heard)
    assert not any("lab" in str(query.given.fields) for query, _ in heard[3:][-3:])
    # The one site whose floor it reaches has none of its rows.
    ward = np.where((ward == "five") & (np.arange(72) % 4 == 0), "north", ward)
    ward[[17, 18]] = "five"
    files = dealt(tmp_path, ward=ward, y=NOISE)
    assert "five" not in readable(set_up(files, dict.fromkeys("bcd", 6))[1])
    assert "five" in readable(set_up(files, dict.fromkeys("bc", 6))[1])


def test_a_rare_spelling_does_not_borrow_the_rows_of_another_level(tmp_path):
    gene = spread(Aa=1, AA=35, BB=36)
    gene[::4][1:] = "BB"
    assert "Aa" not in readable(set_up(dealt(tmp_path, gene=gene, y=NOISE))[1])
    ward = spread(West=3, west=3, north=33, south=33)
    [column] = set_up(dealt(tmp_path, ward=ward, y=NOISE))[0].schema.columns
    assert ([level.lower() for level in column.known], column.other) == (
        ["north", "south", "west"],
        False,
    )


def test_rare_levels_are_hashed_only_under_the_sites_secret(tmp_path):
    files = dealt(tmp_path, ward=spread(attic=4, north=34, south=34), y=NOISE)
    query = next(query for query, _ in set_up(files)[1] if query.topic == "hashes")
    local = parse_task({"kind": "linear", "target": "y"}).open(Site("a", files[0]), None)
    with pytest.raises(PacketError, match="no key among the sites"):
        local.answer("hashes", query.given, b"")
    one, other = (
        lookup.peel(**local.answer("hashes", query.given, key * 16)) for key in (b"a", b"b")
    )
    assert query.keyed
    assert sorted(one.values()) == sorted(other.values()) == [1, 1, 5, 5]
    assert one.keys().isdisjoint(other)


def test_a_site_refuses_a_mean_under_its_floor(tmp_path):
    files = dealt(tmp_path, x=X, y=NOISE)
    given = next(query.given for query, _ in set_up(files)[1] if query.topic == "means")
    local = parse_task({"kind": "linear", "target": "y"}).open(Site("a", files[0]), None)
    with pytest.raises(PacketError, match="fewer values than the floor"):
        local.answer("means", Document(given.fields | {"least": 4}, given.arrays), b"")


def test_the_set_up_takes_few_trips_and_no_key_where_nothing_is_rare(tmp_path):
    _, heard = set_up(dealt(tmp_path, x=X, y=NOISE))
    assert [query.topic for query, _ in heard] == ["survey", "counts", "means", "spread"]
    _, heard = set_up(dealt(tmp_path, x=X, ward=spread(north=36, south=36), y=NOISE))
    assert [query.keyed for query, _ in heard] == [False] * 6


def test_what_leaves_by_name_does_not_follow_a_sites_values(tmp_path):
    """Two federations with other values, gaps and rare levels, in as many rows."""

    def by_name(seed):
        random = np.random.default_rng(seed)
        x = np.where(random.random(240) < 0.1, "", random.normal(9, 3, 240).round(2).astype(str))
        wards = ["north", "south", f"wing {seed}"]
        ward, y = random.choice(wards, 240, p=[0.48, 0.48, 0.04]), random.integers(2, size=240)
        files = dealt(tmp_path / str(seed), x=x, ward=ward, y=y)
        spec = parse_task({"kind": "logistic", "target": "y"})
        summaries = [spec.open(Site("a", file), None).summary.document.fields for file in files]
        heard = set_up(files, kind="logistic")[1]
        return summaries, [totals.per_site for _, totals in heard if totals.per_site]

    assert by_name(0) == by_name(1)


@pytest.mark.parametrize("seed", range(4))
def test_any_split_gives_the_same_schema_and_model(tmp_path, seed):
    random, count = np.random.default_rng(seed), 200
    columns = {
        "x": np.where(random.random(count) < 0.05, "", random.normal(size=count).round(2)),
        "flag": (random.random(count) < 0.04) * 1,
        "ward": np.array([f"ward {min(n, 14)}" for n in random.geometric(0.3, count)]),
        "y": random.choice(["home", "ward", "dead", "lost"], count, p=[0.5, 0.42, 0.07, 0.01]),
    }
    if seed % 2:
        columns["lab"] = np.where(np.arange(count) < 7, random.normal(size=count).round(2), "")
    rows, results = table(**columns), []
    for sites in (1, 3, 8):
        homes = random.choice(sites, count, p=random.dirichlet([30] * sites))
        parts = [[rows[n] for n in np.flatnonzero(homes == site)] for site in range(sites)]
        files = write_sites(tmp_path / str(sites), parts)
        task = {"kind": "logistic", "target": "y", "on_missing": "mean" if seed % 2 else "drop"}
        results.append(tersefed.simulate({"task": task}, files))
    for result in results[1:]:
        ours, theirs = result.coefficient_table(), results[0].coefficient_table()
        assert (list(ours["label"]), list(ours["term"])) == (
            list(theirs["label"]),
            list(theirs["term"]),
        )
        assert ours["coefficient"] == pytest.approx(theirs["coefficient"], abs=1e-5)
        assert result.metrics == pytest.approx(results[0].metrics, abs=1e-6)
        assert result.notes[0] == results[0].notes[0]
    used = [row for row in rows if seed % 2 or row["x"]]
    common = {label for label, n in Counter(row["y"] for row in used).items() if n >= 5}
    assert set(theirs["label"]) == common


def test_a_lookup_table_that_is_too_small_grows(tmp_path):
    sites = [
        table(doctor=[f"dr {name} {n % 14}" for n in range(70)], y=NOISE[:70])
        for name in "pqrstuvw"
    ]
    agreement, heard = set_up(write_sites(tmp_path, sites), categorical="doctor")
    assert len(agreement.schema.columns[0].known) == 8 * 14
    assert [query.topic for query, _ in heard].count("hashes") == 2


def test_lookup_tables_add_up_and_never_list_a_wrong_item():
    random, listed = np.random.default_rng(0), 0
    for size in (*range(1, 60), 500):
        items = [random.bytes(lookup.ITEM_BYTES) for _ in range(size)]
        sites = [Counter(items[n] for n in random.integers(size, size=size)) for _ in range(3)]
        for cells in (lookup.cells_for(size), lookup.cells_for(size / 2)):
            tables = [lookup.fill(own, cells) for own in sites]
            found = lookup.peel(*map(sum, zip(*tables, strict=True)))
            assert found in (None, sum(sites, Counter()))
            listed += found is not None and cells == lookup.cells_for(size)
    assert listed >= 57


@pytest.mark.parametrize(("size", "offset"), [(1e-30, 0), (1e95, 0), (1e-300, 5), (1e-20, 1e9)])
def test_moments_keep_their_digits_at_any_size(tmp_path, size, offset):
    x = (X + offset) * size
    files = dealt(tmp_path, x=x, y=(NOISE + X) * size)
    result = tersefed.simulate({"task": {"kind": "linear", "target": "y"}}, files)
    [column] = result.model.fields["schema"]["columns"]
    assert column["mean"] / size == pytest.approx(X.mean() + offset, rel=1e-13)
    assert column["scale"] / size == pytest.approx(X.std(), rel=1e-6 if offset > 9 else 1e-13)
    assert result.coefficients()["x"] == pytest.approx(np.polyfit(X, NOISE + X, 1)[0] * 72 / 73)


@pytest.mark.parametrize(("rows", "share", "gap"), [(300, 0.4, 1e-3), (3000, 0.03, 5e-4)])
def test_the_pooled_auc_is_near_the_exact_one(tmp_path, rows, share, gap):
    random = np.random.default_rng(rows)
    y = random.random(rows) < share
    x = (random.standard_t(3, rows) + 1.5 * y).round(2)
    result = analyse(dealt(tmp_path, x=x, y=y * 1), "logistic")
    assert result.metrics["train_auc"] == pytest.approx(roc_auc_score(y, x), abs=gap)
    own = result.sites["a"]["metrics"]["train_auc"]
    assert own == pytest.approx(roc_auc_score(y[::4], x[::4]))


def test_a_penalised_fit_does_not_pay_for_the_relations_of_many_columns(tmp_path):
    codes = np.arange(400) % 20
    random = np.random.default_rng(0)
    files = dealt(tmp_path, **{f"d{n}": (codes == n) * 1 for n in range(20)}, y=random.random(400))
    result = tersefed.simulate({"task": {"kind": "linear", "target": "y"}}, files)
    assert any(note.startswith("Perhaps collinear: d0, d1") for note in result.notes)
    assert any(note.startswith("Collinear columns") for note in analyse(files).notes)
