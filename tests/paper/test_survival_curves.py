"""Kaplan-Meier curves and the log-rank test, against R's survfit and survdiff."""

import numpy as np
import pandas as pd
import pytest

from survival_cases import (
    assert_like_survdiff,
    assert_like_survfit,
    cgd_sites,
    counting_trips,
    fit,
    in_r,
    lung_sites,
    made_up,
    write_sites,
)
from tersefed_core.tables.survival import kaplan_meier

KIND = "kaplan-meier"


@pytest.fixture(scope="module")
def lung(r, tmp_path_factory):
    return lung_sites(r, tmp_path_factory.mktemp("lung"))


@pytest.mark.parametrize(
    ("by", "strata"),
    [("sex", []), ("site", []), ("sex", ["site"]), ("sex", ["band"]), ("sex", ["site", "band"])],
)
def test_lung(r, lung, by, strata):
    with counting_trips() as trips:
        result = fit(lung, KIND, by=by, strata=strata)
    assert trips() <= 30 and result.record["privacy"]["secure_aggregation"]
    assert_like_survfit(r, lung, result, f"Surv(time, status) ~ {by}")
    more = f"+ strata({', '.join(strata)})" * bool(strata)
    assert_like_survdiff(r, lung, result, f"Surv(time, status) ~ {by} {more}")


def test_one_curve_and_its_numbers_at_risk(r, lung):
    result = fit(lung, KIND)
    assert_like_survfit(r, lung, result, "Surv(time, status) ~ 1")
    assert "log_rank" not in result.tables
    ours = result.table("at_risk")
    assert list(ours["time"]) == [0, 200, 400, 600, 800, 1000]
    assert list(ours["at_risk"]) == [(lung.frame["time"] >= time).sum() for time in ours["time"]]


@pytest.mark.parametrize(("keys", "more"), [({}, ""), ({"strata": "site"}, "+ strata(site)")])
def test_delayed_entry(r, tmp_path, keys, more):
    """survdiff takes no entry. The log-rank test is the exact partial likelihood's score test."""
    cgd = cgd_sites(r, tmp_path)
    result = fit(cgd, KIND, entry="start", by="treat", **keys)
    assert_like_survfit(r, cgd, result, "Surv(start, time, status) ~ treat")
    code = f"""m <- coxph(Surv(start, time, status) ~ treat {more}, d, ties = "exact", iter.max = 0)
        m$score"""
    assert result.table("log_rank")["chi_squared"] == pytest.approx([in_r(r, cgd, code)], rel=1e-9)


def test_everybody_dies_and_a_curve_rests_on_a_half(r, tmp_path):
    frame = made_up(60).assign(status=1, arm=["a", "b"] * 30)
    frame.loc[0, "time"] = 0
    sites = write_sites(frame, tmp_path)
    result = fit(sites, KIND, by="arm")
    assert_like_survfit(r, sites, result, "Surv(time, status) ~ arm")
    assert result.table("medians")["median"] == pytest.approx(frame.groupby("arm")["time"].median())


def test_a_long_curve_lists_some_of_its_exact_steps(r, tmp_path, monkeypatch):
    monkeypatch.setattr(kaplan_meier, "_MOST_LISTED", 1000)
    sites = write_sites(made_up(3000), tmp_path)
    result = fit(sites, KIND)
    ours = pd.DataFrame(result.table("survival"))
    theirs = in_r(r, sites, 'unclass(survfit(Surv(time, status) ~ 1, d))[c("time", "surv")]')
    places = np.searchsorted(theirs["time"], ours["time"] * (1 - 1e-9))
    assert 500 < len(ours) <= 1000 and any("at most 1,000" in note for note in result.notes)
    assert ours["survival"].to_numpy() == pytest.approx(np.array(theirs["surv"])[places], rel=1e-9)
    assert (ours["events"] + ours["censored"]).sum() == 3000
