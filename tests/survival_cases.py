"""Rows with times to an event at several sites, and what R makes of them pooled."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import tersefed
from tersefed_core.coordinator import queries
from tersefed_core.site.participant import Participant

LUNG = """within(subset(survival::lung, !is.na(inst)), {
    site <- ifelse(table(inst)[as.character(inst)] >= 18, paste0("c", inst), "small")
    count <- 1 + seq_along(age) %% 3
    share <- 0.5 + seq_along(age) %% 7 / 5
    shift <- sin(seq_along(age)) / 4
    band <- ifelse(age > 63, "old", "young")
})"""
"""Centres of under 18 patients are one site."""


@dataclass
class Sites:
    frame: pd.DataFrame
    pooled: Path
    files: list[Path]


def write_sites(frame, folder):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "pooled.txt", index=False)
    for site, own in frame.groupby("site"):
        own.drop(columns="site").to_csv(folder / f"{site}.csv", index=False)
    return Sites(frame, folder / "pooled.txt", sorted(folder.glob("*.csv")))


def made_up(rows, seed=0, digits=None):
    random = np.random.default_rng(seed)
    x, z, arm = random.normal(size=rows), random.normal(size=rows), random.integers(2, size=rows)
    event = random.exponential(300 * np.exp(0.4 * arm - 0.6 * x))
    end = random.uniform(30, 900, rows)
    time = np.minimum(event, end)
    time = time if digits is None else np.round(time, digits) + 10.0**-digits
    columns = {"x": x, "z": z, "arm": np.array(["a", "b"])[arm], "time": time}
    columns |= {"status": (event <= end) * 1, "site": random.choice(["p", "q", "s"], rows)}
    return pd.DataFrame(columns)


def job(kind="cox", **keys):
    return {"task": {"kind": kind, "time": "time", "event": "status"} | keys}


def fit(sites, kind="cox", **keys):
    result = tersefed.simulate(job(kind, **keys), sites.files)
    assert result.status == ("converged" if kind == "cox" else "finished"), result.message
    return result


def in_r(r, sites, code):
    return r(f'library(survival); d <- read.csv("{sites.pooled}"); {code}')


def coxph(r, sites, arguments):
    return in_r(
        r,
        sites,
        f"""m <- suppressWarnings(coxph({arguments}, data = d, model = TRUE,
            control = coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)))
        s <- summary(m)
        list(coefficient = I(coef(m)), standard_error = I(sqrt(diag(vcov(m)))), vcov = vcov(m),
            p_value = I(s$coefficients[, "Pr(>|z|)"]), hazard_ratio_low = I(s$conf.int[, 3]),
            terms = I(names(coef(m))), loglik = m$loglik, aic = AIC(m), bic = BIC(m),
            test = s$logtest, concordance = m$concordance[["concordance"]], events = m$nevent)""",
    )


def statistics(result):
    return dict(zip(*result.table("fit").values(), strict=True))


def assert_like_r(result, theirs, rel=1e-7):
    ours, found = result.coefficient_table(), statistics(result)
    terms = [term.replace("=", "").replace(" ", "") for term in ours["term"]]
    order = [terms.index(term.replace(" ", "")) for term in theirs["terms"]]
    assert len(order) == len(terms)
    for name in ("coefficient", "standard_error", "hazard_ratio_low"):
        assert ours[name][order] == pytest.approx(theirs[name], rel=rel), name
    assert ours["p_value"][order] == pytest.approx(theirs["p_value"], rel=1e-5)
    matrix = pd.DataFrame(result.table("covariance")).set_index("term").to_numpy()
    assert matrix[np.ix_(order, order)] == pytest.approx(np.array(theirs["vcov"]), rel=10 * rel)
    names = "null_log_likelihood", "log_likelihood", "aic", "bic", "events"
    names += "likelihood_ratio", "parameters", "likelihood_ratio_p_value"
    expected = [*theirs["loglik"], theirs["aic"], theirs["bic"], theirs["events"], *theirs["test"]]
    assert [found[name] for name in names] == pytest.approx(expected, rel=rel)
    if "concordance" in found:
        assert found["concordance"] == pytest.approx(theirs["concordance"], rel=1e-10)


def coarsened(sites, result, folder, by=()):
    """The pooled rows with their times as the result's clock.csv says, read as an analyst would."""
    frame, clock = sites.frame.copy(), pd.DataFrame(result.table("clock"))
    clock = clock.fillna({"from": -np.inf, "to": np.inf, "becomes": 1e9})
    names = [", ".join(f"{own}={row[own]}" for own in by) or "all" for _, row in frame.iterrows()]
    kinds = np.where(frame["status"] == frame["status"].max(), "event", "censored")
    frame[[own for own in ("time", "start") if own in frame]] *= 1.0
    for _, own in clock.iterrows():
        chosen = np.array(names) == own["group"]
        if own["rows"] == "entry":
            chosen &= sites.frame["start"].between(own["from"], own["to"], "left")
            frame.loc[chosen, "start"] = own["becomes"]
        else:
            chosen &= sites.frame["time"].between(own["from"], own["to"], "right")
            frame.loc[chosen & (kinds == own["rows"]), "time"] = own["becomes"]
    return write_sites(frame, folder)


def lung_sites(r, folder):
    return write_sites(r.frame(LUNG), folder)


def cgd_sites(r, folder):
    """Recurrent infections, as (start, time] rows. Centres of under 20 rows are one site."""
    frame = r.frame("survival::cgd").rename(columns={"tstart": "start", "tstop": "time"})
    large = frame.groupby("center")["id"].transform("size") >= 20
    frame["site"] = frame.pop("center").where(large, "small").str.replace(r"\W", "", regex=True)
    return write_sites(frame, folder)


@contextmanager
def overheard():
    """All that the coordinator reads: each query with its totals."""
    heard, read = [], queries._totals

    def listen(query, replies):
        heard.append((query, totals := read(query, replies)))
        return totals

    with patch.object(queries, "_totals", listen):
        yield heard


@contextmanager
def counting_trips():
    """The requests that a site answers, with every repeat."""
    replies, handle = Counter(), Participant.handle

    def count(self, message):
        reply = handle(self, message)
        replies[id(self)] += reply is not None
        return reply

    with patch.object(Participant, "handle", count):
        yield lambda: max(replies.values())


def refusal(job, files):
    """Why a job is refused at once, or why its run fails."""
    try:
        result = tersefed.simulate(job, files)
    except tersefed.TersefedError as error:
        return str(error)
    assert result.status == "failed"
    return result.message


def assert_like_survfit(r, sites, result, formula):
    theirs = in_r(
        r,
        sites,
        f"""m <- survfit({formula}, d)
        table <- rbind(summary(m)$table)
        list(time = m$time, at_risk = m$n.risk, events = m$n.event, censored = m$n.censor,
            survival = m$surv, standard_error = m$surv * m$std.err, ci_low = m$lower,
            ci_high = m$upper, median = I(table[, "median"]), median_low = I(table[, "0.95LCL"]),
            median_high = I(table[, "0.95UCL"]))""",
    )
    ours = result.table("medians") | result.table("survival")
    for name, own in theirs.items():
        assert ours[name] == pytest.approx(np.array(own, float), rel=1e-9, nan_ok=True), name


def assert_like_survdiff(r, sites, result, formula):
    code = f"m <- survdiff({formula}, d); list(m$chisq, m$pvalue, rowSums(cbind(m$exp)))"
    statistic, p_value, expected = in_r(r, sites, code)
    ours = result.table("log_rank")
    assert [*ours["chi_squared"], *ours["p_value"]] == pytest.approx([statistic, p_value], rel=1e-9)
    assert result.table("medians")["expected_events"] == pytest.approx(expected, rel=1e-9)
