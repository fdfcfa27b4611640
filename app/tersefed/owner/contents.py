"""What a logged message held, in words for a site's owner."""

from tersefed_client.owner.chain import Entry

_KINDS = {
    "open": "A description of the data",
    "round": "A step of the fit: how the model should change, and figures on its progress",
    "probe": "How the model should change, at a trial point",
    "unmask": "Keys that remove the masks from a sum",
    "lost": "A request to catch up with the run",
    "non_finite": "A notice that an answer was NaN or infinite",
}
_STAGES = {"query": "Before the fit", "report": "For the results"}
_FIT = "A step of the fit: how well the model fits, and how it should change"
_TOPICS = {
    # The set-up.
    "deal": "A shared secret, sealed for each site, which says nothing about the rows",
    "first point": "The model's starting values",
    "tag": "A fingerprint of the model's starting values",
    "model": "The model's layout and starting values",
    "hashes": "Counts of the categories, under code names",
    "names": "The names of the categories that are common enough",
    "holders": "Which way this site writes a column",
    "counts": "Counts of the values in the rows that the job uses",
    "means": "Sums for the columns' means",
    "spread": "Sums for the columns' standard deviations",
    "knots": "Counts and sums in ranges of a column, to place a spline's knots",
    "powers": "Sums of a column's powers, to scale it or fit a curve to it",
    "cells": "Counts of rows by group and category",
    # Table 1.
    "codes": "Which columns hold only codes, such as 0 and 1",
    "totals": "Sums for each group's means",
    "gaps": "Sums for each group's standard deviations",
    "quantiles": "Counts and sums in narrowing ranges of a column, to find its quartiles",
    # Regression.
    "hessian": _FIT,
    "trial": "How well the model would fit after a trial step",
    "ridge": "Sums of products of the columns, to steady the fit",
    "determined": "Which of the model's terms can be estimated",
    "projection": "Which of the model's terms are combinations of others",
    "residuals": "Sums of the model's errors, for the standard errors",
    "site estimates": "The estimates from this site's rows alone",
    "groups": "Counts and sums over the groups of a random intercept",
    "reml": _FIT,
    "laplace": _FIT,
    # The model's quality.
    "metrics": "How well the model predicts",
    "metric sums": "Sums for how well the model predicts",
    "bins": "Counts of each outcome in bands of predicted risk",
    "within bins": "A count of the pairs of rows that the model ranks rightly",
    "spread of scores": "Sums for the mean and spread of the predictions",
    "rows in bins": "Counts of rows in bands of the prediction",
    "sums in groups": "Sums of predictions and outcomes in bands of the prediction",
    "blocks": "How many blocks of rows there are, for cross-validation",
    "moments": "Sums for the columns' means and deviations in each fold",
    "derivatives": _FIT,
    "by fold": "How well the model predicts rows that it was not fitted to",
    "calibration": "Sums that compare the predictions with the outcomes",
    # Survival.
    "follow-up": "Totals of the events and of the rows under follow-up",
    "times": "The exact times of follow-up, with their counts of rows",
    "crowds": "Which intervals of time hold enough rows",
    "intervals": "Counts of rows and events in each interval of time",
    "risk sets": "Sums over the rows at risk at each time",
    "partial likelihood": _FIT,
    "pairs and residuals": "Sums for the concordance and the standard errors",
    "log-rank": "Sums for the log-rank test",
}
_BY_STAGE = {
    ("query", "survey"): "Counts of missing values, and of how many categories there are",
    ("report", "survey"): "Sums over the outcome, for a model with no predictors",
    ("query", "together"): "Several kinds of counts and sums over the columns, in one message",
    ("report", "together"): "Several kinds of sums that validate the model, in one message",
}
_OWN_FIGURES = {
    "flags": "warnings about columns",
    "own": "how well the model does here",
    "own_loss": "how well the model does here",
}


def what(entry: Entry) -> str:
    """A topic that this version does not know keeps its own name."""
    kind, topic = entry["what"], entry.get("topic") or ""
    if kind == "error":
        return f"Error: {entry['told'].get('text')}"
    if kind not in _STAGES:
        return _KINDS.get(kind) or str(kind)
    return _BY_STAGE.get((kind, topic)) or _TOPICS.get(topic) or f"{_STAGES[kind]}: {topic}"


def by_name(entry: Entry) -> str:
    """The part of it that is not in a sum."""
    names = entry.get("by_name", ())
    if entry["what"] in ("open", "error") or (names and not entry.get("sums")):
        return "all of it"
    # `together` puts a query's number before each of its fields.
    names = [name.rpartition(".")[2] for name in names]
    return ", ".join(dict.fromkeys(_OWN_FIGURES.get(name, name) for name in names))


def fields(entry: Entry) -> str:
    """The protocol's own names, for an auditor."""
    title = ", ".join(filter(None, [entry["what"], entry.get("topic")]))
    parts = [f"{key}: {'; '.join(entry[key])}" for key in ("sums", "by_name") if entry.get(key)]
    return " ".join([title, *(f"({part})" for part in parts)])
