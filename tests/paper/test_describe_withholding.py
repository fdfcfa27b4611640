"""What Table 1 withholds: an integer program, given the printed table, finds no withheld count."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import Bounds, LinearConstraint, milp

import tersefed
from tersefed_core.aggregation.fields import Totals
from tersefed_core.floor import Floor
from tersefed_core.tables.describe.figures import pool_figures
from tersefed_core.tables.describe.sums import Outline, Variable
from tersefed_core.tables.describe.table_one import exhibits
from tersefed_core.tables.describe.withholding import withhold_groups
from tersefed_core.tables.exhibits import exhibits_of
from tersefed_core.tables.schema.schema import Column

AWKWARD = [
    [[4, 4], [80, 70], [0, 0], [0, 0]],  # two small cells whose sum tells both
    [[1, 40], [5, 70], [0, 0], [0, 0]],  # a small cell beside one that is just large enough
    [[10, 20, 30, 40], [9, 9, 9, 0], [0] * 4, [1, 1, 1, 1]],  # ones with a small sum
    [[1, 9, 9], [1, 0, 9], [1, 8, 9], [1, 9, 9], [1, 20, 9]],  # a group of ones
    [[30, 0], [0, 30], [1, 0], [0, 2]],  # levels that one group alone has
    [[5], [0], [1]],  # nothing can cover it
]


def publish(counts, floor=5, known_gaps=()):
    """The exhibits of a variable whose rows are its levels, other values and missing values."""
    groups = Column(name="arm", levels=[f"g{n}" for n in range(counts.shape[1])])
    column = Column(name="x", levels=[f"level{n}" for n in range(len(counts) - 2)])
    by = groups if counts.shape[1] > 1 else None
    outline = Outline(groups=by, variables=[Variable(column=column)])
    dialogue = pool_figures(outline, int(counts.sum()), Floor(10, floor), known_gaps)
    next(dialogue)
    with pytest.raises(StopIteration) as done:
        dialogue.send(Totals({"cells": counts * 1.0}, {}, []))
    return exhibits_of(exhibits(done.value.value, by, Floor(10, floor), ""))


def span(text):
    """The least and greatest number that a printed one, or a range, stands for."""
    ends = []
    for end in re.split("–| to ", text.replace(",", "")):
        number = float(end.lstrip("<>"))
        half = 0.5 * 10.0 ** -len(end.partition(".")[2]) + 1e-9
        ends += {"<": [0, number], ">": [number, 1]}.get(end[0], [number - half, number + half])
    return min(ends), max(ends)


def number(text):
    return int(text.replace(",", ""))


class Reader:
    """Knows the printed table, that a named level reaches the floor, and that no line is empty."""

    def __init__(self, table_one, floor):
        heads, (self.first, *lines) = list(table_one.columns), table_one.rows
        sizes = [number(found[1]) for head in heads if (found := re.search(r"N = ([\d,]+)", head))]
        self.labels = [line[0].strip() for line in lines]
        self.texts = np.array([line[1 : 1 + len(sizes)] for line in lines]).reshape(-1, len(sizes))
        levels, width = self.texts.shape  # the overall column comes first
        self.low, self.high = np.zeros((levels, width)), np.full((levels, width), np.inf)
        for cell, text in np.ndenumerate(self.texts):
            if text.startswith("<"):
                self.high[cell] = int(text[1:]) - 1
            elif text != "withheld":
                ends = text.split(" ")[0].split("–")
                self.low[cell], self.high[cell] = number(ends[0]), number(ends[-1])
        self.withheld = self.low < self.high
        least = [floor if label.startswith("level") else 1 for label in self.labels]
        self.low[:, 0] = np.maximum(self.low[:, 0], least)
        self.margins = [LinearConstraint(np.tile(np.eye(width), levels), sizes, sizes)]
        if width > 1:
            across = np.kron(np.eye(levels), [-1, *[1] * (width - 1)])
            self.margins.append(LinearConstraint(across, 0, 0))

    def learn(self, tidy):
        """The file for programs may give narrower ranges."""
        for row in pd.DataFrame(tidy.columns).dropna(subset="at_least").itertuples():
            level = self.labels.index(row.level.replace("(missing)", "missing"))
            cell = level, 0 if row.group == "(overall)" else int(row.group[1:]) + 1
            self.low[cell] = max(self.low[cell], row.at_least)
            self.high[cell] = min(self.high[cell], row.at_most)

    def extreme(self, cell, sign):
        goal = np.zeros(self.low.shape)
        goal[cell] = sign
        bounds = Bounds(self.low.ravel(), self.high.ravel())
        found = milp(goal.ravel(), constraints=self.margins, bounds=bounds, integrality=1)
        return np.rint(found.x).reshape(self.low.shape).astype(int)

    def assert_fits_the_rest(self, table, tests):
        """No percentage or test rules this table out."""
        known = table[: len(table) - (self.labels[-1] == "missing")]
        for (level, column), text in np.ndenumerate(self.texts):
            if "(" in text:
                low, high = span(text.partition("(")[2][:-1])
                assert low <= 100 * known[level, column] / known[:, column].sum() <= high
        if tests is None or self.first[-3] in ("withheld", ""):
            return
        inner = known[:, 1:]
        inner = inner[inner.any(axis=1)][:, inner.any(axis=0)]
        if stats.contingency.expected_freq(inner).min() >= 5:
            p_value = stats.chi2_contingency(inner).pvalue
        elif inner.shape == (2, 2):
            p_value = stats.fisher_exact(inner).pvalue
        else:
            return
        told = [tests.columns[name][0] for name in ("p_value", "p_at_least", "p_at_most")]
        told = [own for own in told if own is not None]
        assert min(told) * (1 - 1e-6) <= p_value <= max(told) * (1 + 1e-6)
        assert span(self.first[-3])[0] <= p_value <= span(self.first[-3])[1]


def assert_nothing_is_pinned(counts, floor):
    """Returns how many cells are withheld."""
    published = publish(counts, floor)
    if not published["table_one"].rows[1:]:
        assert set(published["table_one"].rows[0][1:2]) == {"withheld"}
        return 0
    reader = Reader(published["table_one"], floor)
    reader.learn(published["descriptives"])
    named = counts[:-2].sum(axis=1) >= floor
    truth = np.vstack([counts[:-2][named], counts[:-2][~named].sum(0) + counts[-2], counts[-1]])
    truth = truth[truth.any(axis=1)]
    truth = np.column_stack([truth.sum(axis=1), truth])[:, : reader.low.shape[1]]
    assert ((reader.low <= truth) & (truth <= reader.high)).all()
    assert reader.withheld[(truth > 0) & (truth < floor)].all()
    tables = [truth]
    for cell in map(tuple, np.argwhere(reader.withheld)):
        for sign in (1, -1):
            if all(table[cell] == truth[cell] for table in tables):
                tables.append(reader.extreme(cell, sign))
        assert any(table[cell] != truth[cell] for table in tables), (counts, cell)
    for table in tables:
        reader.assert_fits_the_rest(table, published.get("group_tests"))
    return reader.withheld.sum()


def random_counts(random, floor):
    shape = random.integers(3, 7), random.integers(1, 5)
    sizes = np.outer(random.lognormal(1.5, 1.3, shape[0]), random.lognormal(0, 0.8, shape[1]))
    sizes[-2:] *= random.choice([0, 0.1, 1], (2, 1))
    counts = random.poisson(sizes)
    counts[0] += np.maximum(floor - counts.sum(axis=0), 0)
    return counts


@pytest.mark.parametrize("tables", [90, pytest.param(3000, marks=pytest.mark.slow)])
def test_no_withheld_cell_is_pinned_down(tables):
    random, floors = np.random.default_rng(tables), [5, 5, 5, 3, 4, 11] * (tables // 6)
    withheld = [assert_nothing_is_pinned(random_counts(random, floor), floor) for floor in floors]
    print(f"{np.count_nonzero(withheld)} tables with {sum(withheld)} withheld cells")
    assert np.count_nonzero(withheld) > tables / 2


@pytest.mark.parametrize("counts", AWKWARD)
def test_nor_in_awkward_tables(counts):
    assert assert_nothing_is_pinned(np.array(counts), 5) or len(counts[0]) == 1


def test_the_reader_does_find_a_cell_that_nothing_covers():
    table_one = publish(np.array([[20, 12], [80, 70], [0, 0], [0, 0]]))["table_one"]
    table_one.columns["arm = g0 (N = 100)"][1] = "withheld"
    reader = Reader(table_one, 5)
    assert [reader.extreme((0, 1), sign)[0, 1] for sign in (1, -1)] == [20, 20]


def test_little_else_is_withheld():
    rows = publish(np.array([[3, 12], [80, 70], [40, 50], [0, 0], [0, 0]]))["table_one"].rows
    assert [row[1:4] for row in rows[1:]] == [
        ("15 (5.9)", "<5", "11–14 (8.3–10.6)"),
        ("150 (58.8)", "79–82 (64.2–66.7)", "68–71 (51.5–53.8)"),
        ("90 (35.3)", "40 (32.5)", "50 (37.9)"),
    ]


def test_the_overall_column_is_the_same_whatever_the_groups():
    random = np.random.default_rng(0)
    for _ in range(20):
        counts = random_counts(random, 5)
        grouped, alone = (publish(own)["descriptives"] for own in (counts, counts.sum(1)[:, None]))
        overall = pd.DataFrame(grouped.columns).query("group == '(overall)'")
        assert list(overall["withheld"]) == alone.columns["withheld"]


def test_missing_counts_that_a_number_shows_cover_nothing():
    counts = np.array([[3, 30], [40, 50], [0, 0], [2, 60]])
    rows = publish(counts, known_gaps=["x"])["table_one"].rows
    assert rows[-1][1:4] == ("62", "2", "60") and rows[1][2] == "<5" and "–" in rows[2][2]


def test_a_vast_sparse_table_gives_its_overall_column():
    counts = np.random.default_rng(0).poisson(2, (60, 20))
    rows = publish(counts)["table_one"].rows
    assert rows[1][1].startswith(f"{counts[0].sum()} (") and set(rows[1][2:22]) == {"withheld"}


def test_the_groups_without_a_mean_hold_the_floor_together():
    random = np.random.default_rng(0)
    for values in random.poisson(random.lognormal(1.5, 1, (500, 4))):
        withheld = withhold_groups(values, 5)
        assert withheld[(values > 0) & (values < 5)].all()
        assert not 0 < values[withheld].sum() < min(5, values.sum())
        assert np.count_nonzero(withheld & (values >= 5)) <= 1


def test_results_are_the_same_where_only_withheld_counts_differ(tmp_path):
    """Of a rare level, missing values, a site's constant column and rows in no group."""

    def result(name, rare):
        files = []
        for site in "abc":
            frame = pd.DataFrame({"arm": ["x", "y"] * 40, "ward": ["north"] * 30 + ["south"] * 50})
            frame["smoker"] = [0] * 80 if site == "a" else [0, 0, 1, 1] * 20
            if site == "a":
                frame.loc[[78, 76, 74][:rare], "ward"] = "attic"
                frame.loc[[1, 3, 5][: rare - 1], "smoker"] = 1
                frame = pd.concat([frame, frame[:rare].assign(arm=["z", None, None][:rare])])
            else:
                frame.loc[[3, 7, 11][: (rare - 1) * (site == "b")], "smoker"] = 0
            files.append(tmp_path / f"{site}.csv")
            frame.to_csv(files[-1], index=False)
        task = {"kind": "describe", "by": "arm"}
        tersefed.simulate({"task": task}, files).save(tmp_path / name)
        record = json.loads((tmp_path / name / "result.json").read_text())
        sites = {site: own["rows"] for site, own in record["sites"].items()}
        told = [record[key] for key in ("notes", "agreement", "message", "metrics", "left_out")]
        names = ("table_one.csv", "descriptives.csv", "group_tests.csv", "model.safetensors")
        return sites, told, [(tmp_path / name / own).read_bytes() for own in names]

    one, other = result("one", 1), result("other", 3)
    assert one == other
    assert "fewer than 5 left out" in one[1][0][0] and b"(other),<5,<5,0" in one[2][0]
