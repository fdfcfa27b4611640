"""The exhibits that are drawn: survival, ROC and calibration curves, and the penalty's path."""

from collections.abc import Mapping

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.exhibits import Exhibit
from tersefed_core.tables.page.analysis import Analysis
from tersefed_core.tables.page.axes import Axis, tick_text
from tersefed_core.tables.page.charts import MOST_SERIES, Chart, figure, legend, swatch
from tersefed_core.tables.page.markup import Html, cut, h
from tersefed_core.tables.page.wording import PARTS, capital, number, series

Columns = Mapping[str, Array]
_UNIT = Axis.linear(0, 1, 5)
_LIMITS = "ci_low", "ci_high"
_MOST_BANDS = 4
_MOST_NOTCHES = 400


def survival(exhibit: Exhibit, analysis: Analysis) -> Html:
    groups, more = _split(exhibit, "group")
    times = exhibit.arrays()["time"]
    counts = analysis.exhibits.get("at_risk")
    ticks = sorted({*counts.arrays()["time"].tolist()}) if counts else []
    chart = Chart(Axis.through(ticks, min(times.min(), 0), times.max()), _UNIT)
    bands, lines, notched = [], [], len(times) <= _MOST_NOTCHES
    for n, own in enumerate(groups.values()):
        xs = np.append(chart.x.low, own["time"].repeat(2))
        if len(groups) <= _MOST_BANDS:
            lows, highs = (np.where(np.isnan(own[k]), own["survival"], own[k]) for k in _LIMITS)
            bands.append(chart.band(xs, _steps(lows), _steps(highs), f"s{n}"))
        lines.append(chart.line(xs, _steps(own["survival"]), f"s{n}"))
        if notched and (lost := own["censored"] > 0).any():
            lines.append(chart.notches(own["time"][lost], own["survival"][lost], f"s{n}"))
    ends = [f"{name} at {number(own['survival'][-1], 2)}" for name, own in groups.items()]
    time = analysis.task.get("time", "time")
    caption = [
        "Shaded bands are 95% confidence intervals." * bool(bands),
        "Upright marks show censoring." * (len(lines) > len(groups)),
        more,
    ]
    return figure(
        exhibit.title,
        len(groups) > 1 and legend(list(groups)),
        chart.draw(
            [bands, lines],
            "Time" if time == "time" else f"Time ({time})",
            "Probability of no event yet",
            f"Survival curves. They end with {series(ends)}.",
        ),
        counts and _at_risk(_split(counts, "group")[0], list(groups), chart.x),
        caption=_sentences(caption),
    )


def _steps(values: Array) -> Array:
    """It is 1 until the first time, and each value holds until the next."""
    return np.append(1.0, values).repeat(2)[:-1]


def _at_risk(counts: Mapping[str, Columns], groups: list[str], axis: Axis) -> Html:
    def row(n: int, name: str) -> Html:
        own = counts.get(name, {"time": np.zeros(0), "at_risk": np.zeros(0)})
        found = (own["at_risk"][np.isclose(own["time"], tick)].tolist() for tick in axis.ticks)
        head = h("th", swatch(f"s{n}"), h("bdi", cut(name, 80)), scope="row")
        return h("tr", head, (h("td", map(number, count[:1])) for count in found))

    heads = (h("th", tick_text(tick), scope="col") for tick in axis.ticks)
    return h(
        "table.at-risk",
        h("caption", "Number at risk"),
        h("thead.unseen", h("tr", h("th", "Group", scope="col"), heads)),
        h("tbody", (row(*group) for group in enumerate(groups))),
    )


def roc(exhibit: Exhibit, analysis: Analysis) -> Html:
    (parts, more), chart = _split(exhibit, "part"), Chart(_UNIT, _UNIT)
    marks, names = [chart.line([0, 1], [0, 1], "guide")], []
    for n, (name, own) in enumerate(parts.items()):
        xs, ys = own["false_positive_rate"], own["true_positive_rate"]
        order = np.lexsort((ys, xs))
        marks.append(chart.line(xs[order], ys[order], f"s{n}"))
        area = analysis.record["metrics"].get(f"{name}_auc")
        names.append(_part(name) + ("" if area is None else f", AUC {area:.3f}"))
    return figure(
        exhibit.title,
        legend(names),
        chart.draw(marks, "1 − specificity", "Sensitivity", f"ROC curves: {series(names)}."),
        caption=_sentences([exhibit.caption, "The diagonal is chance.", more]),
        style="square",
    )


def calibration(exhibit: Exhibit, analysis: Analysis) -> Html:
    parts, more = _split(exhibit, "part")
    values = np.concatenate([own[k] for own in parts.values() for k in ("predicted", "observed")])
    low, high = np.nanmin(values), np.nanmax(values)
    axis = Axis.linear(0 if analysis.labels else low, high, 5)
    chart, ends = Chart(axis, axis), [axis.low, axis.high]
    marks = [chart.line(ends, ends, "guide")]
    for n, own in enumerate(parts.values()):
        points = own["predicted"], own["observed"]
        marks += chart.line(*points, f"thin.s{n}"), chart.dots(*points, f"s{n}")
    predicted, observed = ("probability", "proportion") if analysis.labels else ("mean", "mean")
    gap = max(np.nanmax(abs(own["observed"] - own["predicted"])) for own in parts.values())
    description = f"Observed against predicted. They differ by at most {number(gap, 2)}."
    return figure(
        exhibit.title,
        legend([*map(_part, parts)]),
        chart.draw(marks, f"Predicted {predicted}", f"Observed {observed}", description),
        caption=_sentences([exhibit.caption, "On the diagonal the two agree.", more]),
        style="square",
    )


def penalty_path(exhibit: Exhibit, analysis: Analysis) -> Html:
    own = exhibit.arrays()
    l1, loss, reach = own["l1"], own["loss"], np.nan_to_num(own["standard_error"])
    low, high = loss - reach, loss + reach
    chart = Chart(Axis.log(l1.min(), l1.max()), Axis.linear(np.nanmin(low), np.nanmax(high)))
    marks = [chart.band(l1, low, high, "s0"), chart.line(l1, loss, "s0")]
    lowest = f"The loss is lowest at a penalty of {number(l1[np.nanargmin(loss)])}."
    caption = [exhibit.caption, "The band is one standard error either way.", lowest]
    for place in np.flatnonzero(own.get("chosen", ())):
        marks.append(chart.line([l1[place]] * 2, [chart.y.low, chart.y.high], "guide"))
        marks.append(chart.dots([l1[place]], [loss[place]], "s0"))
        caption.append(f"The dashed line marks the one chosen, {number(l1[place])}.")
    order = np.argsort(l1)
    nearest = order[np.searchsorted(l1[order], chart.x.ticks).clip(max=len(l1) - 1)]
    counts = (
        h("text", number(own["terms"][place].item()), x=chart.x.at(tick), dy=-6)
        for tick, place in zip(chart.x.ticks, nearest, strict=True)
    )
    return figure(
        exhibit.title,
        chart.draw([marks, counts], "Penalty (l1)", "Loss on held-out rows", lowest),
        caption=_sentences([*caption, "The numbers above are the terms that remain."]),
        style="counted",
    )


def _split(exhibit: Exhibit, by: str) -> tuple[dict[str, Columns], str]:
    """The first series' columns by name, and a sentence on any others."""
    columns = exhibit.arrays()
    keys = columns.pop(by)
    names = list(dict.fromkeys(keys.tolist()))
    kept: dict[str, Columns] = {
        str(name): {key: own[keys == name] for key, own in columns.items()}
        for name in names[:MOST_SERIES]
    }
    more = f"These are {MOST_SERIES} of the {len(names):,} curves in {exhibit.name}.csv."
    return kept, more * (len(names) > MOST_SERIES)


def _part(name: str) -> str:
    return capital(PARTS.get(name, name))


def _sentences(sentences: list[str]) -> str:
    return " ".join(filter(None, sentences))
