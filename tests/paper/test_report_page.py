"""report.html says what the run found and how it went, and nothing else."""

import re
import tomllib
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
import statsmodels.api as sm

import released_tables as released
import tersefed
from pooled_reference import design
from table_helpers import analyse, clinic, column, fit, table, task, write, write_sites
from tersefed_core.tables.exhibits import Exhibit, joined, shown
from tersefed_core.tables.page.axes import Axis
from tersefed_core.tables.page.page import FAULT
from tersefed_core.tables.page.wording import interval, p_value

HOSTILE = '</title><img src=x onerror="alert(1)">&amp;'
SITES = [clinic(seed) for seed in range(3)]


class Page(HTMLParser):
    """A saved result's report, as a tree. Its tags must match."""

    def __init__(self, result, folder, whole=True):
        super().__init__()
        result.save(folder / "out", overwrite=True)
        self.source, self._tree = (folder / "out" / "report.html").read_text(), TreeBuilder()
        self.feed(self.source)
        self.root = self._tree.close()
        assert (FAULT not in self.source) == whole

    def handle_starttag(self, tag, attributes):
        self._tree.start(tag, dict(attributes))
        if tag == "meta":
            self._tree.end(tag)

    def handle_endtag(self, tag):
        assert self._tree.end(tag).tag == tag

    def handle_data(self, data):
        self._tree.data(data)

    def having(self, name):
        return [own for own in self.root.iter() if name in own.get("class", "").split()]

    def text(self, name):
        return " ".join("".join(own.itertext()) for own in self.having(name))

    def rows(self, name="forest"):
        """By its head, each row's other cells that hold text."""
        rows = self.having(name)[0].find("tbody")
        cells = ([*filter(None, ("".join(cell.itertext()) for cell in row))] for row in rows)
        return {head: rest for head, *rest in cells}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("sites"), SITES)


@pytest.fixture(scope="module")
def fitted(files):
    return fit(files, l2=0)


def having(result, *exhibits):
    model = joined(result.model, shown(*exhibits))
    return tersefed.Result(result.record, model, result.curve)


def test_the_table_and_the_forest_plot_hold_the_pooled_odds_ratios(fitted, tmp_path):
    complete = [[row for row in rows if row["dose"]] for rows in SITES]
    matrix, names = design(complete, ["age", "dose"], ["ward"], standard=False, references=True)
    theirs = sm.Logit(column(complete, "outcome") == "yes", sm.add_constant(matrix)).fit(disp=0)
    ratios = np.exp(np.column_stack([theirs.params, theirs.conf_int()]))[1:]
    page = Page(fitted, tmp_path)
    rows = page.rows()
    assert list(rows) == ["age", "dose", "ward", "east", "north", "south", "(intercept)"]
    assert rows["east"] == ["reference"]
    for name, expected, p in zip(names, ratios, theirs.pvalues[1:], strict=True):
        text, printed = rows[name.removeprefix("ward=")]
        assert [*map(float, re.findall(r"[\d.]+", text))] == pytest.approx(expected, abs=0.005)
        assert printed == p_value(p)
    assert rows["ward"] == [p_value(theirs.wald_test(np.eye(5)[3:], scalar=True).pvalue)]

    [forest], ticks = page.having("forest"), [*page.having("scale")[0].iter("text")]
    scale = [np.log(float(own.text)) for own in ticks], [float(own.get("x")[:-1]) for own in ticks]
    bars = [own for own in forest.iter("line") if not own.get("class")]
    drawn = [[float(bar.get(end)[:-1]) for end in ("x1", "x2")] for bar in bars]
    assert drawn == pytest.approx(np.polyval(np.polyfit(*scale, 1), np.log(ratios[:, 1:])), abs=0.2)
    assert f"fitted to {len(matrix)} records" in page.text("methods")
    assert all(note in page.text("notes") for note in fitted.notes)
    job = tomllib.loads(next(page.root.iter("pre")).text)
    assert job["task"].items() >= task(l2=0).items()


CLAIMS = {
    "masked": "only their sums over all 3 sites",
    "unmasked": "Secure aggregation was not used",
    "complete": "complete cases",
    "filled": "replaced by the mean",
    "ridge": "ridge penalty",
    "intervals": "95% confidence intervals",
    "pooled": "solution that pooling the records would give",
    "provisional": "did not converge",
    "private": "differentially private for each record (ε = 2, δ = 10⁻⁹)",
    "tested": "20% of each site's records",
}
CODEBOOK = {"age": {"range": [18, 90]}, "outcome": {"levels": ["no", "yes"]}}


@pytest.mark.parametrize(
    ("job", "claims"),
    [
        ({"task": task(l2=0)}, "masked complete intervals pooled"),
        ({"task": task(holdout=0.2)}, "masked filled ridge pooled tested"),
        ({"task": task(features=["age"])}, "masked ridge pooled"),
        ({"task": task(formula="outcome ~ age + dose", l2=0.1)}, "masked complete ridge pooled"),
        ({"task": task(), "stop": {"rounds": 2}}, "masked filled ridge provisional"),
        (
            {"task": task(), "privacy": {"secure_aggregation": False}},
            "unmasked filled ridge pooled",
        ),
        (
            {"task": task(columns=CODEBOOK), "privacy": {"epsilon": 2, "min_rows": 0}},
            "masked private",
        ),
    ],
)
def test_the_methods_claim_what_the_run_did_and_no_more(files, tmp_path, job, claims):
    page = Page(tersefed.simulate(job, files), tmp_path)
    made = {name for name, words in CLAIMS.items() if words in page.text("methods")}
    assert made == {*claims.split()}
    assert ("do not publish" in page.text("caution")) == ("provisional" in made)
    assert ("random noise" in page.text("caution")) == ("private" in made)
    assert ("Not masked" in page.text("glance")) == ("unmasked" in made)
    assert ("95% CI" in page.text("forest")) == ("intervals" in made)


def test_users_text_stays_text_and_terms_with_no_estimate_are_marked(tmp_path):
    random = np.random.default_rng(0)

    def site(name):
        x, group = random.normal(size=60), random.choice(["a", HOSTILE], 60)
        rows = table(**{HOSTILE: x, "twice": 2 * x, "group\u202e": group}, y=random.normal(size=60))
        return write(tmp_path / f"{name}.csv", rows)

    job = {"name": HOSTILE, "task": {"kind": "linear", "target": "y", "l2": 0}}
    page = Page(tersefed.simulate(job, {"<b>": site("a"), "b": site("b")}), tmp_path)
    assert page.root.find("head/title").text == HOSTILE and "\u202e" not in page.source
    assert page.rows()["twice"] == ["not estimable (collinear)"]
    assert "Collinear columns" in page.text("caution")
    assert not {"img", "b", "script", "link"} & {own.tag for own in page.root.iter()}
    links = [v for own in page.root.iter() for k, v in own.items() if k in ("href", "src", "style")]
    assert {*links} == {f"#{own.get('id')}" for own in page.root.iter("section")}
    assert "url(" not in page.source and "@import" not in page.source


@pytest.mark.slow
def test_thousands_of_terms_and_of_points_make_a_small_page(tmp_path):
    random = np.random.default_rng(0)
    rows = table(code=[f"c{n // 5}" for n in range(10_000)], y=random.normal(size=10_000))
    files = write_sites(tmp_path / "sites", [rows[::2], rows[1::2]])
    codes = {"code": {"levels": [f"c{n}" for n in range(2000)]}}
    result, times = analyse(files, l2=0.1, columns=codes), np.arange(1, 20_001)
    alive = np.exp(-times / 20_000)
    steps = {"group": ["all"] * len(times), "time": times, "censored": times % 2}
    steps |= {"survival": alive, "ci_low": alive**1.1, "ci_high": alive**0.9}
    page = Page(having(result, Exhibit.of("survival", "Survival", steps)), tmp_path)
    assert "The 30 largest of 2,000 coefficients" in page.source
    assert len(page.source.partition("<pre>")[0]) < 35_000  # the job itself lists every level
    sizes = {term: abs(value) for term, value in result.coefficients().items() if "=" in term}
    assert max(sizes, key=sizes.get).removeprefix("code=") in page.rows()


def test_a_part_that_cannot_be_drawn_costs_nothing_else(fitted, tmp_path):
    page = Page(having(fitted, Exhibit.of("roc", "ROC", {"odd": [1]})), tmp_path, whole=False)
    assert page.source.count(FAULT) == 1 and "dose" in page.rows()
    assert tersefed.Result.load(tmp_path / "out").table("roc")["odd"] == [1]


def test_a_users_own_report_is_kept(fitted, tmp_path):
    (tmp_path / "report.html").write_text("<!doctype html>\nmine")
    for overwrite in (False, True):
        with pytest.warns(tersefed.DataWarning, match=r"report\.tersefed\.html"):
            fitted.save(tmp_path, overwrite)
    assert (tmp_path / "report.html").read_text().endswith("mine")
    assert len([*tmp_path.glob("*.html")]) == 2


@pytest.mark.slow
def test_a_result_of_the_release_gets_a_report_when_it_is_saved_again(release, tmp_path):
    extra = [{"gene": "ABC"[n % 3] * 2, "code": str(n % 4)} for n in range(120)]
    sites = [[row | own for row, own in zip(rows, extra, strict=True)] for rows in SITES]
    write(write_sites(tmp_path, sites[:2])[0].with_name("new.csv"), sites[2])
    done = release(released.__file__)
    assert done.returncode == 0, done.stderr
    for name in released.JOBS:
        page = Page(tersefed.Result.load(name), tmp_path)
        assert CLAIMS["unmasked"] in page.text("methods") and "240 records" in page.text("methods")
        assert "age" in page.rows()


@pytest.mark.parametrize(
    ("p", "text"),
    [
        *[(0.0, "<0.001"), (0.00099, "<0.001"), (0.001, "0.001"), (0.0234, "0.023")],
        *[(0.0499, "<0.05"), (0.0512, "0.051"), (0.456, "0.46"), (0.999, ">0.99"), (np.nan, "")],
    ],
)
def test_p_values_are_as_journals_print_them(p, text):
    assert p_value(p) == text


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((1.5, 0.987, 2.345678), "1.50 (0.99 to 2.35)"),
        ((1.00042, 1.00011, 1.00073), "1.00042 (1.00011 to 1.00073)"),
        ((-1234.56, -2000.2, -468.9), "−1,235 (−2,000 to −469)"),
        ((0.03, 0.0001, 9.0), "0.0300 (0.000100 to 9)"),
        ((2.5, 0.0, np.inf), "2.50 (0 to ∞)"),
        ((310.0, 285.0, np.nan), "310 (285 to n/a)"),
        ((3e-12, 1e-12, 5e-12), "3.00e−12 (1.00e−12 to 5.00e−12)"),
    ],
)
def test_an_interval_shows_its_width(figures, text):
    assert interval(*figures) == text


def test_an_axis_holds_its_values_and_has_a_few_ticks():
    random = np.random.default_rng(0)
    for low, width in 10.0 ** random.uniform((-3, -6), (3, 6), (300, 2)):
        for axis in (Axis.linear(low, low + width), Axis.log(low, low + width)):
            assert axis.low <= low * (1 + 1e-9) and (low + width) * (1 - 1e-9) <= axis.high
            assert 2 <= len({*axis.ticks}) <= 7, (low, width, axis)
