"""The HTML report: self-contained, small, drawn, and safe with any name."""

import json
import re
import struct

import pytest

import bowls
import tersefed
from browsing import browser as browser
from browsing import drag
from browsing import page as page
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


@pytest.fixture
def chart(page, folder):
    """The report's first chart."""
    page.context.set_offline(True)
    page.goto((folder / "report.html").as_uri())
    page.locator(".series").first.wait_for(state="attached")
    return page.locator("line-chart").first


def ticks(chart, axis):
    """The number and the centre of each label along an axis."""
    found = []
    for label in chart.locator(f"text.{axis}").all():
        box = label.bounding_box()
        centre = box["x"] + box["width"] / 2 if axis == "x" else box["y"] + box["height"] / 2
        found.append((float(label.text_content().replace("−", "-").replace(",", "")), centre))
    return found


@pytest.mark.slow
def test_every_chart_is_drawn_and_the_legend_adds_a_line(page, chart):
    def lines():
        return [each.locator(".line").count() for each in page.locator("line-chart").all()]

    assert lines() == [2] * 6
    page.get_by_role("button", name=re.compile("step 0.001"), pressed=False).click()
    assert lines() == [3] * 6


@pytest.mark.slow
def test_names_stay_text_in_the_legend_the_menu_and_the_reading(page, chart):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.get_by_role("button", name=AWKWARD).count() == 2
    page.get_by_label("Measure").select_option(f"={AWKWARD}")
    page.get_by_role("img", name=AWKWARD).first.wait_for()
    page.get_by_label("Measure").select_option("residual")
    page.get_by_role("img", name="Residual by round").press("Home")
    assert AWKWARD in page.locator(".tip").text_content()
    assert page.locator("#bold").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_pointing_reads_the_round_and_dragging_zooms_to_the_box(page, chart):
    page.get_by_role("button", name=re.compile("step 0.001")).click()
    page.get_by_role("button", name="Linear cost").click()
    page.get_by_role("button", name="Linear cost", pressed=True).wait_for()
    rounds = page.locator("line-chart").nth(3)
    rounds.scroll_into_view_if_needed()
    along, up = ticks(rounds, "x"), ticks(rounds, "y")
    (first, left), (last, right) = along[0], along[1]
    (low, bottom), (high, top) = up[1], up[-1]

    page.mouse.move(left, top + 5)
    read = re.match(r"Round (\d+)", rounds.locator(".tip .quiet").text_content())
    assert int(read[1]) == pytest.approx(first, rel=0.05)

    drag(page, (left - 2, top - 2), (right + 2, bottom + 2))
    zoomed = [value for value, _ in ticks(rounds, "x")]
    assert (zoomed[0], zoomed[-1]) == (first, last)
    heights = [value for value, _ in ticks(rounds, "y")]
    assert len(heights) > 2 and low <= min(heights) < max(heights) <= high
    assert min(heights) < high / 100  # the slow line, which alone is there, stays near 1
    rounds.get_by_role("button", name="Show all").click()
    assert (ticks(rounds, "x"), ticks(rounds, "y")) == (along, up)


@pytest.mark.slow
def test_a_saved_chart_is_a_picture_with_each_line_in_its_colour(page, chart):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save Bytes, both directions as PNG").click()
    assert download.value.suggested_filename.endswith("Bytes, both directions.png")
    picture = download.value.path().read_bytes()
    width, _ = struct.unpack(">II", picture[16:24])
    assert picture.startswith(b"\x89PNG") and width >= 2000
    pixels = page.evaluate(_PIXELS_BY_COLOUR, list(picture))
    for line in chart.locator(".line").all():
        assert pixels[line.evaluate("line => getComputedStyle(line).stroke")] > 500


_PIXELS_BY_COLOUR = """async (bytes) => {
  const image = await createImageBitmap(new Blob([Uint8Array.from(bytes)]));
  const pen = new OffscreenCanvas(image.width, image.height).getContext("2d");
  pen.drawImage(image, 0, 0);
  const [{ data }, counts] = [pen.getImageData(0, 0, image.width, image.height), {}];
  for (let at = 0; at < data.length; at += 4) {
    const colour = `rgb(${data[at]}, ${data[at + 1]}, ${data[at + 2]})`;
    counts[colour] = (counts[colour] ?? 0) + 1;
  }
  return counts;
}"""
