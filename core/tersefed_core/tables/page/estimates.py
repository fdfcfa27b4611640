"""The model's estimates as a paper lays them out: levels under their column, with the reference."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from math import isnan, nan
from typing import Any

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.design.terms import Number
from tersefed_core.tables.exhibits import Exhibit
from tersefed_core.tables.page.analysis import Analysis
from tersefed_core.tables.page.charts import figure
from tersefed_core.tables.page.forest import Line, forest
from tersefed_core.tables.page.markup import Html, cut, h
from tersefed_core.tables.page.wording import label, plural

MOST_TESTED, MOST_UNTESTED = 200, 30
MOST_BY_SITE = 300
_INTERCEPT = "(intercept"


def estimates(analysis: Analysis) -> Html:
    table = analysis.estimates
    if not table:
        size = plural(analysis.record["parameters"], "parameter")
        return h("p", f"The model has {size}, too many to list. They are in model.safetensors.")
    ratio = _ratio(analysis)
    keys = (
        (ratio, f"{ratio}_low", f"{ratio}_high") if ratio else ("coefficient", "ci_low", "ci_high")
    )
    places, selection = _selected(analysis)
    figures = zip(*(_cells(table, key, places, nan) for key in (*keys, "p_value")), strict=True)
    texts = zip(*(_cells(table, key, places, "") for key in ("label", "term", "note")), strict=True)
    by_label: dict[str, list[Line]] = {}
    for (outcome, term, note), (value, low, high, p) in zip(texts, figures, strict=True):
        style = "intercept" if term.startswith(_INTERCEPT) else ""
        line = _marked(Line(term, style, value, low, high, p, note), analysis)
        by_label.setdefault(outcome, []).append(line)
    lines = []
    for outcome, own in by_label.items():
        lines += [Line(f"{outcome} against {analysis.labels[0]}", "outcome")] if outcome else []
        lines += _laid_out(own, analysis)
    measure = label(ratio or "coefficient")
    return figure(
        f"{measure}s",
        forest(lines, "Term", measure, bool(ratio)),
        caption=" ".join([*selection, *_reading(analysis, lines, ratio)]),
        style="long",
    )


def site_estimates(exhibit: Exhibit, analysis: Analysis) -> Html:
    """A plot for each term, as each has its own units."""
    ratio, own = _ratio(analysis), exhibit.arrays()
    keys = "coefficient", "ci_low", "ci_high"

    def line(name: str, style: str, table: Mapping[str, Array], place: int) -> Line:
        values = np.array([table[key][place] if key in table else nan for key in keys], float)
        with np.errstate(over="ignore"):
            value, low, high = (np.exp(values) if ratio else values).tolist()
        return Line(name, style, value, low, high, remark="no estimate" * isnan(value))

    names, pooled = _names(own), _names(analysis.estimates)
    terms, plots, room = list(dict.fromkeys(names)), [], MOST_BY_SITE
    for term in terms:
        places = np.flatnonzero(names == term).tolist()
        lines = [line(own["site"][place], "", own, place) for place in places[:room]]
        for place in np.flatnonzero(pooled == term).tolist():
            lines.append(line("All sites", "pooled", analysis.estimates, place))
        plots.append(forest(lines, cut(term, 120), label(ratio or "coefficient"), bool(ratio)))
        if (room := room - len(places)) < len(places):
            break
    more = " site_estimates.csv has the rest." * (len(plots) < len(terms) or room < 0)
    caption = f"{exhibit.caption} A diamond is the estimate from all sites' rows together.{more}"
    return figure(exhibit.title, plots, caption=caption, style="long.several")


def _names(table: Mapping[str, Array]) -> Array:
    return table["label"] + ": " + table["term"] if "label" in table else table["term"]


def _ratio(analysis: Analysis) -> str:
    return next((name for name in analysis.estimates if name.endswith("_ratio")), "")


def _cells(table: Mapping[str, Array], key: str, places: Array, default: object) -> list[Any]:
    return list(table[key][places].tolist()) if key in table else [default] * len(places)


def _selected(analysis: Analysis) -> tuple[Array, list[str]]:
    """The places of the rows to show, and a sentence if those are not all."""
    table = analysis.estimates
    places = np.arange(len(table["term"]))
    if "label" in table:  # under a penalty, the first label has rows of zeros
        places = places[table["label"] != analysis.labels[0]]
    tested = "standard_error" in table
    if len(places) <= (MOST_TESTED if tested else 2 * MOST_UNTESTED):
        return places, []
    whole = f"of {len(places):,} coefficients"
    if tested:
        return places[:MOST_TESTED], [f"The first {MOST_TESTED} {whole}; coefficients.csv has all."]
    places = places[[not term.startswith(_INTERCEPT) for term in table["term"][places]]]
    largest = np.argsort(-np.abs(table["coefficient"][places]), kind="stable")[:MOST_UNTESTED]
    which = f"The {MOST_UNTESTED} largest {whole}, in the data's own units"
    return np.sort(places[largest]), [f"{which}; coefficients.csv has all."]


def _marked(line: Line, analysis: Analysis) -> Line:
    if isnan(line.value):
        return replace(line, remark="not estimable" + f" ({line.remark})" * bool(line.remark))
    if analysis.task.get("l1") and not line.value and not line.remark:
        return replace(line, value=nan, remark="not selected")
    return line


def _laid_out(lines: list[Line], analysis: Analysis) -> Iterator[Line]:
    """A category, a spline or an interaction of several rows gets a heading. Intercepts go last."""
    homes = {
        name: term
        for term in analysis.terms
        if term.column.levels is not None or term.column.name not in term.names[:1]
        for name in term.names
    }
    joint: dict[object, float] = {}
    if (tests := analysis.exhibits.get("joint_tests")) and len(analysis.labels) <= 2:
        joint = dict(zip(tests.columns["term"], tests.arrays()["p_value"], strict=True))
    lines = sorted(lines, key=lambda line: line.style == "intercept")
    for term, own in groupby(lines, lambda line: homes.get(line.name)):
        if term is None or (term.column.levels is None and len(term.names) == 1):
            yield from own
            continue
        name, reference = term.column.name, term.column.reference
        yield Line(name, "heading", p=joint.get(name, nan))
        if reference is not None:
            yield Line(reference, "level.reference", remark="reference")
        for line in own:
            yield replace(line, name=line.name.removeprefix(f"{name}="), style="level")


def _reading(analysis: Analysis, lines: list[Line], ratio: str) -> Iterator[str]:
    """How to read the table, as far as it applies."""
    styles, labels = {line.style for line in lines}, analysis.labels
    if len(labels) == 2 and analysis.task.get("objective") != "auc":
        scale = "hazard" if analysis.kind == "cox" else "odds"
        yield f"They compare the {'log ' * (not ratio)}{scale} of {analysis.outcome}."
    elif not ratio and analysis.kind in ("poisson", "cox"):
        yield f"They are logarithms of {'rate' if analysis.kind == 'poisson' else 'hazard'} ratios."
    if sum(line.style in ("", "heading") for line in lines) > 1:
        yield "Each is adjusted for all the other terms."
    if any(isinstance(term, Number) for term in analysis.terms):
        yield "For a number, it is the change with one more unit."
    if formula := analysis.task.get("formula"):
        yield from _on_the_formula(formula)
    if any(line.style == "heading" and not isnan(line.p) for line in lines):
        yield "The P value beside a heading tests all of the rows under it together."
    if "intercept" in styles:
        base = ratio.removesuffix("_ratio") or "value"
        yield (
            f"An intercept is the {base} where every number is 0 and every category is at its "
            "reference, and is not drawn."
        )
    if "standard_error" in analysis.estimates:
        yield "CI, confidence interval."
    elif analysis.is_private:
        yield "They hold random noise, and so have no confidence intervals or P values."
    else:
        yield "There are no confidence intervals or P values; the notes say why."


def _on_the_formula(formula: str) -> Iterator[str]:
    if re.search("[:*^]", re.sub(r"`[^`]*`|\w\([^()]*\)", "", formula)):
        yield (
            "A colon marks an interaction. The row of a term that has one holds only where the "
            "other is 0 or at its reference."
        )
    if re.search(r"\b(ns|poly)\(", formula):
        yield ("The rows of a spline or a polynomial make up one curve, so read them together.")
