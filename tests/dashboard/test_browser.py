"""The page in headless Chromium, against real federations."""

import re
from contextlib import closing
from urllib.parse import quote

import pytest

import tersefed
from browsing import browser as browser
from browsing import drag
from browsing import page as page
from fleet import Fleet, PacedBowl, paced_job
from hub import eventually
from survival_cases import job, made_up, write_sites
from watching import FORMULA, MARKUP, TOKEN, Watcher

expect = pytest.importorskip("playwright.sync_api", reason="install the browser group").expect
pytestmark = pytest.mark.slow

VIEWS = [
    "",
    f"site?name={quote(MARKUP)}",
    "runs/1",
    "runs/1/sites",
    "runs/1/events",
    "runs/1/settings",
    "compare",
]


def forgive(page, words):
    page.complaints[:] = [line for line in page.complaints if words not in line]


def drawn(page):
    """The x and y of each line on the first chart."""
    lines = "chart => chart.spec.series.map(({x, y}) => ({x, y}))"
    return page.locator("line-chart:has(.series)").first.evaluate(lines)


def last_round(page):
    return eventually(lambda: drawn(page))[0]["x"][-1]


def visit(page, view):
    page.evaluate("view => { location.hash = `#/${view}` }", view)
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.get_by_text("Loading…")).to_have_count(0)
    for chart in page.locator("line-chart").all():
        expect(chart.locator(".series").first).to_be_attached()


def test_curves_grow_and_a_killed_worker_shows_up(page, tmp_path):
    with closing(Fleet(tmp_path)) as fleet:
        fleet.serve()
        with closing(Watcher(fleet.state)) as watcher:
            page.goto(watcher.url)
            expect(page.get_by_text("No runs yet")).to_be_visible()
            assert TOKEN not in page.url
            _, doomed = fleet.bowl(0), fleet.bowl(1)
            fleet.client.submit(paced_job(0.001, pause=0.05) | {"name": "paced"})
            page.get_by_role("table").get_by_role("link", name="paced").click()
            seen = last_round(page)
            eventually(lambda: last_round(page) > seen + 5)

            doomed.kill()
            expect(page.locator(".notice")).to_have_text("Waiting for s1 (offline).")
            page.get_by_role("link", name="Events").click()
            expect(page.get_by_text("s1 went offline.")).to_be_visible()
            page.get_by_role("link", name="Overview").click()
            expect(page.get_by_role("listitem").filter(has_text="s1")).to_contain_text("offline")
            fleet.bowl(1)
            expect(page.locator(".badge")).to_have_text("running")


def test_the_page_recovers_when_the_coordinator_or_the_dashboard_restarts(page, hub, watcher):
    hub.worker(0, PacedBowl)
    hub.client.submit(paced_job(0.001, pause=0.05))
    page.goto(f"{watcher.url}#/runs/1")
    for stop, start, words in [
        (hub.coordinator.close, hub.restart, "The coordinator cannot be read"),
        (watcher.close, watcher.start, "The dashboard does not answer"),
    ]:
        last_round(page)
        stop()
        expect(page.get_by_role("alert")).to_contain_text(words)
        seen = last_round(page)
        start()
        expect(page.get_by_role("alert")).to_have_count(0)
        eventually(lambda seen=seen: last_round(page) > seen)
    watcher.close()
    watcher.start("another-token-altogether")
    expect(page.get_by_role("alert")).to_contain_text("token has changed")
    page.close()
    forgive(page, "Failed to load resource")


def test_the_straggler_the_absent_and_the_worst_served_site_stand_out(page, hub, watcher):
    class Slow(PacedBowl):
        def __init__(self, site):
            super().__init__(site)
            self.pause = 0.6

    hub.worker(0), hub.worker(1, Slow), hub.worker(9)
    hub.client.invite("never")
    sites = {"quorum": 3, "deadline": 0}
    job = paced_job(0.5) | {"sites": sites, "stop": {"rounds": 4}}
    result = hub.client.wait(hub.client.submit(job))
    worst = max(result.sites, key=lambda site: result.sites[site]["metrics"]["distance"])
    page.goto(f"{watcher.url}#/runs/1/sites")

    def named_with(part):
        return page.get_by_role("row").filter(has=part).locator(".name")

    expect(named_with(page.get_by_text("straggler"))).to_have_text(["s1"])
    expect(named_with(page.get_by_text("worst served"))).to_have_text([worst])
    expect(named_with(page.locator("path.absent"))).to_have_text(["never"])


def test_runs_are_overlaid_from_the_keyboard(page, history):
    page.goto(history.url)
    for run in (1, 2):
        page.get_by_role("checkbox", name=f"Compare run {run}").press("Space")
        expect(page.get_by_role("link", name=f"Compare {run}")).to_be_visible()
    page.get_by_role("link", name="Compare 2").press("Enter")
    page.get_by_role("button", name="Bytes").press("Enter")
    curves = [history.json(f"/api/runs/{run}/curve") for run in (1, 2)]
    totals = [curve["bytes_up"][-1] + curve["bytes_down"][-1] for curve in curves]
    eventually(lambda: [line["x"][-1] for line in drawn(page)] == totals)
    assert [line["y"][-1] for line in drawn(page)] == [curve["residual"][-1] for curve in curves]
    expect(page.get_by_role("button", name="Bytes")).to_be_focused()
    expect(page.get_by_role("cell", name="method.step_size")).to_be_visible()


def test_dragging_across_a_thinned_chart_shows_every_round_there(page, history):
    page.goto(f"{history.url}#/runs/2")
    assert last_round(page) == 900
    assert len(drawn(page)[0]["x"]) < 900
    area = page.locator("line-chart").first.bounding_box()
    drag(page, (area["x"] + 100, area["y"] + 50), (area["x"] + 200, area["y"] + 50))
    expect(page).to_have_url(re.compile(r"first=\d+&last=\d+"))
    first, last = map(int, re.findall(r"=(\d+)", page.url))
    eventually(lambda: drawn(page)[0]["x"] == list(range(first, last + 1)))
    page.get_by_role("button", name="Show all").click()
    eventually(lambda: last_round(page) == 900)
    with page.expect_download() as download:
        page.get_by_role("link", name="Curve").click()
    assert len(download.value.path().read_text().splitlines()) == 901


def test_names_stay_text_in_every_view_and_fit_a_phone(page, history):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(history.url)
    for view in VIEWS:
        visit(page, view)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
    page.locator("line-chart").hover(position={"x": 2, "y": 50})
    expect(page.locator(".tip .name")).to_have_text([f"#1 {MARKUP}", f"#2 {FORMULA}"])


def test_the_theme_follows_the_system_until_one_is_chosen(page, history):
    def is_dark():
        return (
            int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
            < 128
        )

    page.emulate_media(color_scheme="dark")
    page.goto(history.url)
    assert is_dark()
    page.get_by_role("button", name="Use the light theme").click()
    page.reload()
    assert not is_dark()


def test_a_missing_token_or_run_is_explained(page, history):
    page.goto(history.root)
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_label("Token").press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    forgive(page, "401")
    for view in ("runs/99", "runs/nonsense"):
        visit(page, view)
        expect(page.get_by_text("There is no such run")).to_be_visible()


def test_the_overview_stays_short_and_says_who_why_and_how_long(page, hub, watcher):
    hub.client.invite("a/b & c's")
    for _ in range(40):
        hub.client.stop(hub.client.submit(paced_job()))
    failed = hub.client.submit(paced_job() | {"name": "doomed"})
    hub.client.revoke("a/b & c's")
    hub.client.invite("a/b & c's")
    for _ in range(10):
        hub.client.submit(paced_job())
    page.goto(watcher.url)
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(1 + 5 + 15)
    expect(rows.first).to_contain_text("waitingfor < 1 min")
    doomed = rows.filter(has_text=f"#{failed} ")
    expect(doomed).to_contain_text("but it was revoked")
    expect(doomed).to_contain_text("by (coordinator)")
    page.get_by_label("Filter runs").fill("#1 stopped")
    expect(rows).to_have_count(11)
    page.get_by_role("link", name="a/b & c's").click()
    expect(page.get_by_role("heading", name="a/b & c's")).to_be_visible()
    expect(page.get_by_text("It has not joined yet")).to_be_visible()
    expect(rows.filter(has_text="doomed")).to_contain_text("failed")


def test_masks_owners_and_budgets_show(page, hub, watcher):
    hub.worker(0), hub.worker(1)
    hub.client.wait(hub.client.submit(paced_job()))
    hub.worker(2, approve=True, max_epsilon=2.5)
    hub.client.submit(paced_job())
    page.goto(watcher.url)
    expect(page.get_by_role("table")).to_contain_text("masked among 2 sites")
    expect(page.locator(".notice")).to_contain_text("s2 (its owner has yet to approve)")
    expect(page.get_by_role("listitem").filter(has_text="s2")).to_contain_text("2.5 of 2.5 left")
    visit(page, "site?name=s2")
    expect(page.locator(".tile").filter(has_text="Privacy budget")).to_contain_text("ε = 2.5")
    visit(page, "runs/1/events")
    expect(page.locator(".tile").filter(has_text="Masked among")).to_contain_text("2 sites")


@pytest.mark.parametrize("width", [360, 1280])
def test_an_ended_table_opens_on_its_report(page, study, width):
    page.set_viewport_size({"width": width, "height": 740})
    page.emulate_media(color_scheme="null")  # or the frame would not follow the page
    page.goto(f"{study.url}#/runs/1")
    frame = page.frame_locator("iframe")
    expect(frame.get_by_role("rowheader", name=MARKUP)).to_be_visible()
    expect(frame.locator("img, script")).to_have_count(0)
    expect(frame.locator(".subject")).to_have_css("color", "rgb(88, 98, 116)")
    fits = "e => e.scrollWidth <= innerWidth && e.scrollHeight <= innerHeight"
    eventually(lambda: frame.locator("html").evaluate(fits))
    with page.expect_download() as download:
        page.get_by_role("link", name="coefficients.csv").click()
    assert download.value.path().read_text().startswith("term,coefficient,")
    page.get_by_role("button", name="Use the dark theme").click()
    expect(frame.locator("html")).to_have_css("background-color", "rgb(22, 26, 34)")
    page.get_by_role("link", name="Charts").click()
    assert last_round(page) > 0


@pytest.mark.parametrize("width", [390, 1000])
def test_the_numbers_at_risk_stand_under_their_times(page, tmp_path, width):
    files = write_sites(made_up(300), tmp_path).files
    tersefed.simulate(job("kaplan-meier", by="arm"), files).save(tmp_path / "result")
    page.set_viewport_size({"width": width, "height": 740})
    page.goto((tmp_path / "result" / "report.html").as_uri())
    cells = page.locator(".at-risk tbody tr:first-child td").all()
    places, plot = (
        [cell.bounding_box()["x"] for cell in cells],
        page.locator(".plot").bounding_box(),
    )
    evenly = [plot["x"] + plot["width"] * n / (len(cells) - 1) for n in range(len(cells))]
    assert len(cells) > 2 and places == pytest.approx(evenly, abs=2)
