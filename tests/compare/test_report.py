"""The HTML report: self-contained, small, drawn, and safe with any name."""

import json
import re
import shutil
import subprocess

import pytest

import bowls
import tersefed
from tersefed.comparison.trials import CURVE_POINTS

AWKWARD = "</script><b id=bold>$name</b>"


class Named(bowls.Bowl):
    def metrics(self, z):
        return {f"={AWKWARD}": float(z["x"][0])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    job = bowls.job(name=AWKWARD, stop={"rounds": 400}, report={"every": 100})
    methods = [f"extragradient 'task.params.note={AWKWARD}'", "masha1 step_size=auto"]
    tersefed.compare(
        job, task=Named, sites=1, methods=methods, steps=[0.3, 1e-3], seeds=1, out=folder
    )
    return folder


def test_curves_are_thinned_and_keep_their_ends(folder):
    page = (folder / "report.html").read_text("utf-8")
    series = json.loads(re.search(r'id="series">(.*?)</script>', page)[1])
    [slow] = [entry for entry in series if not entry["shown"]]
    curve = slow["runs"][0]["residual"]
    assert slow["name"].endswith("step 0.001")
    assert len(curve["round"]) <= CURVE_POINTS
    assert (curve["round"][0], curve["round"][-1]) == (1, 400)
    assert curve["value"][0] == pytest.approx(1)
    assert f"={AWKWARD}" in slow["runs"][0]


def test_names_stay_text_and_nothing_is_fetched(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert "<b id=bold>" not in page
    assert "<h1>&lt;/script&gt;&lt;b id=bold&gt;$name&lt;/b&gt;</h1>" in page
    assert "default-src 'none'" in page
    assert not re.search(r"\b(src|href)=|url\(|@import", page.partition("<script")[0])
    assert f",'={AWKWARD}" in (folder / "comparison.csv").read_text("utf-8")


def test_a_browser_draws_every_plot(folder, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    offline = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    offline += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", *offline]
    command += ["--enable-logging=stderr", "--dump-dom", (folder / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    body = shown.stdout.partition("<main>")[2].partition("</main>")[0]
    plots = body.split("<figure")[1:]
    curves = [plot.partition('class="legend"')[0].count('class="js-line"') for plot in plots]
    assert curves == [2] * 6
    assert "CONSOLE" not in shown.stderr
    legend = re.findall(r'class="legendtext".*?>([^<>]*)</text>', plots[0])
    assert sum("&lt;b id=bold&gt;" in name for name in legend) == 2
