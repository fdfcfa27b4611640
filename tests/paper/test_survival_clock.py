"""Consent, and the coarse clock in its place: its results, what it shows, and who holds to it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

import tersefed
from survival_cases import (
    assert_like_r,
    assert_like_survdiff,
    assert_like_survfit,
    cgd_sites,
    coarsened,
    counting_trips,
    coxph,
    fit,
    job,
    lung_sites,
    made_up,
    overheard,
    refusal,
    write_sites,
)
from table_helpers import agree
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.floor import Floor
from tersefed_core.job import parse_task
from tersefed_core.tables.survival import crowds
from tersefed_core.tables.survival.clock import Slots, wind
from tersefed_core.tables.survival.follow_up import FollowUp
from tersefed_core.tasks.task import Site

CURVES = "kaplan-meier"


@pytest.fixture(scope="module")
def lung(r, tmp_path_factory):
    return lung_sites(r, tmp_path_factory.mktemp("lung"))


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_sites(made_up(300, digits=0), tmp_path_factory.mktemp("sites"))


@pytest.mark.slow
def test_daemons_give_exact_times_only_with_consent(hub, sites):
    def run(kind, names=("s0", "s1"), **keys):
        return hub.client.wait(hub.client.submit(job(kind, **keys) | {"sites": {"names": names}}))

    for index in range(4):
        hub.worker(index, None, data=sites.files[index % 2], allow_unmasked=index > 1)
    cox, curves = run("cox"), run(CURVES, names=["s0", "s2"], by="arm", strata="site")
    assert (cox.status, curves.status) == ("failed", "failed")
    for remedy in ('clock = "auto"', 'strata = "site"', "--allow-unmasked"):
        assert remedy in cox.message
    assert 'clock = "auto"' in curves.message and "--allow-unmasked" in curves.message
    for kind, keys, names in [
        ("cox", {"strata": "site"}, ["s0", "s1"]),
        ("cox", {"clock": "auto"}, ["s0", "s1"]),
        ("cox", {}, ["s2", "s3"]),
        (CURVES, {"by": "arm", "clock": 30}, ["s0", "s1"]),
    ]:
        result, alone = (
            run(kind, names, **keys),
            tersefed.simulate(job(kind, **keys), sites.files[:2]),
        )
        assert (result.status, result.record["privacy"]["secure_aggregation"]) == (
            alone.status,
            True,
        )
        table, column = ("coefficients", "coefficient") if kind == "cox" else ("survival",) * 2
        assert result.table(table)[column] == pytest.approx(alone.table(table)[column], rel=1e-9)


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({"clock": "auto"}, ""),
        ({"clock": 30, "strata": "band", "weights": "share"}, "+ strata(band), weights = share"),
    ],
)
def test_cox_is_r_on_the_coarsened_times(r, lung, tmp_path, keys, more):
    with counting_trips() as trips:
        result = fit(lung, features=["age", "sex"], **keys)
    rows = coarsened(lung, result, tmp_path, by=["band"] * ("strata" in keys))
    assert_like_r(result, coxph(r, rows, f"Surv(time, status) ~ age + sex {more}"))
    assert trips() <= 30 and any("of the coarsened times" in note for note in result.notes)
    leaving = rows.frame.groupby([*["band"] * ("strata" in keys), "time", "status"]).size()
    assert leaving.min() >= 5 and len(leaving) > 15
    exact = coxph(r, lung, f"Surv(time, status) ~ age + sex {more}")
    gaps = result.coefficient_table()["coefficient"] - exact["coefficient"]
    assert (abs(gaps) < exact["standard_error"]).all()


def test_delayed_entry_is_coarsened_too(r, tmp_path):
    cgd = cgd_sites(r, tmp_path / "exact")
    result = fit(cgd, entry="start", cluster="id", features=["treat", "age"], clock="auto")
    rows = coarsened(cgd, result, tmp_path / "coarse")
    assert_like_r(result, coxph(r, rows, "Surv(start, time, status) ~ treat + age, cluster = id"))
    assert min(rows.frame.groupby(own).size().min() for own in ("start", ["time", "status"])) >= 5


def test_with_rows_enough_a_width_rounds_times_up(tmp_path):
    sites = write_sites(made_up(3000).query("time < 300"), tmp_path / "exact")
    rows = coarsened(sites, fit(sites, clock=30), tmp_path / "coarse")
    assert (rows.frame["time"].clip(upper=300) == np.ceil(sites.frame["time"] / 30) * 30).all()


@pytest.mark.parametrize("by", ["sex", "site"])
def test_curves_are_r_on_the_coarsened_times(r, lung, tmp_path, by):
    result = fit(lung, CURVES, by=by, clock="auto")
    steps = pd.DataFrame(result.table("survival"))
    assert steps["events"].min() >= 5 and len(steps) >= 12
    assert not steps["censored"][steps.duplicated("group", keep="last")].between(1, 4).any()
    frame = coarsened(lung, result, tmp_path / "all", by=[by]).frame
    ends = frame[by].astype(str).map(steps.groupby("group")["time"].max())
    cut = frame.assign(status=frame["status"].where(frame["time"] <= ends, 1))
    late = (cut["status"] != frame["status"]).sum()
    assert any(note.endswith(f"as censored: {late}.") for note in result.notes)
    cut = write_sites(cut.assign(time=frame["time"].clip(upper=ends)), tmp_path / "cut")
    assert_like_survfit(r, cut, result, f"Surv(time, status) ~ {by}")
    ticks = np.append(result.table("log_rank_clock")["tick"], 1e9)
    frame["time"] = ticks[np.searchsorted(ticks, frame["time"])]
    tested = write_sites(frame, tmp_path / "tested")
    assert_like_survdiff(r, tested, result, f"Surv(time, status) ~ {by}")


def test_stratified_by_site_the_test_keeps_the_exact_times(r, lung):
    result = fit(lung, CURVES, by="sex", strata="site", clock="auto")
    assert_like_survdiff(r, lung, result, "Surv(time, status) ~ sex + strata(site)")


def test_too_few_events_for_a_clock(tmp_path):
    frame = made_up(200)
    frame.loc[frame.index[frame["arm"] == "b"][3:], "status"] = 0
    sites = write_sites(frame, tmp_path)
    result = fit(sites, CURVES, by="arm", clock="auto")
    assert set(result.table("survival")["group"]) == {"a"}
    assert any(note.startswith("No curve for b") for note in result.notes)
    message = refusal(job(strata="arm", clock="auto"), sites.files)
    assert "the events with arm=b" in message and 'strata = "site"' in message


def test_the_coordinator_reads_no_count_under_the_floor(sites):
    with overheard() as heard:
        fit(sites, clock=1)
    sums = {query.topic: totals.sums for query, totals in heard}
    assert "times" not in sums and sums["intervals"]["rows"].min() >= 5
    assert len(sums["risk sets"]["at_risk"]) <= sites.frame["status"].sum() / 5


def test_a_count_under_the_floor_looks_like_any_other():
    names, prime = ["a", "b", "c"], 2**31 - 1
    counts = np.repeat([[0, 0, 0], [1, 0, 0], [1, 1, 2], [2, 2, 1], [0, 0, 900]], 4000, axis=0)
    parts = (
        crowds.blind(own, 5, names, name, b"secret")
        for own, name in zip(counts.T, names, strict=True)
    )
    sums = sum(parts)
    assert (crowds.reach_the_floor(sums) == (counts.sum(axis=1) >= 5)).all()
    for own in np.split(sums, 5):
        (carries, values), zeros = np.divmod(own, prime), np.nonzero(own % prime == 0)[1]
        assert kstest(values[values > 0] / prime, "uniform").pvalue > 1e-3
        assert np.bincount(carries[values > 0]) / (values > 0).sum() == pytest.approx(
            [1 / 6, 2 / 3, 1 / 6], abs=0.02
        )
        assert not len(zeros) or np.bincount(zeros) == pytest.approx([800] * 5, abs=100)


@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("delayed", [False, True])
def test_any_clock_keeps_to_the_floor(groups, delayed):
    for seed in range(150):
        random = np.random.default_rng(seed)
        size, slots = random.integers(60, 400), Slots(width=random.choice([0.1, 1, 7]), depth=6)
        times = np.round(random.gamma(random.uniform(0.3, 4), 15, size), random.integers(2))
        events = random.random(size) < random.uniform(0.4, 0.6)
        times = np.where(events, times, times * random.uniform(0.1, 3)) + delayed
        entries = times * random.random(size) ** 3 if delayed else None
        rows = FollowUp(np.arange(size) % 2, times, events, entries)
        clock, _ = wind(slots, slots.span_counts(rows, 2) >= 5, groups)
        counts, coarse = (
            np.bincount(clock.intervals(rows), minlength=len(clock.lasts)),
            clock.coarsen(rows),
        )
        assert not clock.thin(counts, 5, groups is None).any()
        assert (coarse.times >= times)[events].all()
        assert not delayed or ((coarse.entries <= entries) & (coarse.times >= times)).all()


class TestASiteHoldsToItsJob:
    @staticmethod
    def set_up(sites, kind="cox", **keys):
        spec, heard = parse_task(job(kind, **keys)["task"]), []
        opened = {file.stem: spec.open(Site(file.stem, file), None) for file in sites.files}
        terms = agree(spec, opened, heard=heard).terms
        return opened["p"], terms, {query.topic: query.given for query, _ in heard}

    @staticmethod
    def told(document, arrays=(), **fields):
        own = document.part("timing")
        timing = Document(own.fields | fields, own.arrays | dict(arrays))
        return Document.nest({"table": document.part("table"), "timing": timing})

    @pytest.mark.parametrize("keys", [{"clock": 30}, {"strata": "site"}])
    def test_it_lists_no_times(self, sites, keys):
        site, terms, _ = self.set_up(sites, **keys)
        with pytest.raises(PacketError, match="does not name"):
            site.answer("times", self.told(terms, cells=400), b"")

    def test_stratified_it_sums_no_risk_sets(self, sites):
        site, terms, _ = self.set_up(sites, strata="site")
        with pytest.raises(PacketError, match="no query"):
            site.build(terms).report(np.zeros(4), "risk sets", Document())
        with pytest.raises(PacketError, match="does not name"):
            site.answer("intervals", terms, b"")

    def test_it_checks_the_clock(self, sites):
        site, terms, given = self.set_up(sites, clock=30)
        timing, secret = terms.part("timing"), b"sixteen bytes..."
        rows = timing.arrays["rows"]
        for change, words in [
            (self.told(terms, slots=timing.fields["slots"] | {"width": 1}), "another width"),
            (self.told(terms, {"rows": 0 * rows}), "fewer rows than this site alone"),
        ]:
            with pytest.raises(PacketError, match=words):
                site.build(change)
        for question, key in [
            (self.told(given["crowds"], floor=1), secret),
            (given["crowds"], b""),
        ]:
            with pytest.raises(PacketError, match="would show more"):
                site.answer("crowds", question, key)
        strict = replace(Site("p", sites.files[0]), floor=Floor(10, int(rows.min()) + 1))
        with pytest.raises(PacketError, match="floor"):
            parse_task(job(clock=30)["task"]).open(strict, None).build(terms)

    def test_by_site_it_counts_for_itself(self, sites):
        site, _, given = self.set_up(sites, CURVES, by="site", clock=30)
        slots = 2 ** given["intervals"].part("timing").fields["slots"]["depth"] + 1
        every = {"lasts": np.arange(9 * slots), "becomes": np.arange(9 * slots) % slots}
        with pytest.raises(PacketError, match="floor"):
            site.answer("intervals", self.told(given["intervals"], every), b"")
