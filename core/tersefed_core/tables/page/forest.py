"""A table of estimates with a forest plot in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, isnan, nan

from tersefed_core.tables.page.axes import Axis, tick_text
from tersefed_core.tables.page.markup import Child, Html, cut, h
from tersefed_core.tables.page.wording import interval, p_value

_WIDEST_RATIO = 1000.0
"""An interval that reaches further either way is cut off, with an arrow."""


@dataclass(frozen=True)
class Line:
    name: str
    style: str = ""
    """heading, level, reference, intercept or pooled, with dots between them."""
    value: float = nan
    low: float = nan
    high: float = nan
    p: float = nan
    remark: str = ""

    @property
    def is_drawn(self) -> bool:
        return not isnan(self.value) and "intercept" not in self.style


def forest(lines: Sequence[Line], subject: str, measure: str, ratios: bool) -> Html:
    """Ratios lie on a logarithmic axis around 1, and differences on an even one around 0."""
    null, axis = float(ratios), _axis(lines, ratios)
    tested = any(not isnan(line.p) for line in lines)
    bounded = any(not isnan(line.low) for line in lines)

    def row(line: Line) -> Html:
        text = interval(line.value, line.low, line.high)
        remark = line.remark and h("span.remark", line.remark)
        return h(
            f"tr.{line.style}",
            h("th", h("bdi", cut(line.name, 120)), scope="row"),
            h("td.estimate", text, remark),
            h("td.drawn", _drawing(line, axis, null), aria_hidden="true") if axis else None,
            tested and h("td.p", p_value(line.p)),
        )

    head = h(
        "tr",
        h("th", subject, scope="col"),
        h("th.estimate", measure + " (95% CI)" * bounded, scope="col"),
        bool(axis) and h("td.drawn", aria_hidden="true"),
        tested and h("th.p", "P value", scope="col"),
    )
    parts = [h("thead", head), h("tbody", map(row, lines))]
    if axis:
        foot = h("tr", h("td", colspan=2), h("td.drawn", _scale(axis)), tested and h("td.p"))
        parts.append(h("tbody.scale", foot, aria_hidden="true"))
    return h("table.forest", parts)


def _axis(lines: Sequence[Line], ratios: bool) -> Axis | None:
    ends = (end for own in lines if own.is_drawn for end in (own.value, own.low, own.high))
    values = [float(ratios), *filter(isfinite, ends)]
    low, high = min(values), max(values)
    if not 1e-100 < high - low < 1e100:
        return None
    if ratios:
        return Axis.log(max(low, 1 / _WIDEST_RATIO), min(high, _WIDEST_RATIO))
    return Axis.linear(low, high, 4)


def _drawing(line: Line, axis: Axis, null: float) -> Html:
    zero, middle = axis.at(null), "50%"
    marks: list[Child] = [h("line.null", x1=zero, x2=zero, y2="100%")]
    if "reference" in line.style:
        marks.append(h("circle.hollow", cx=zero, cy=middle, r=3.5))
    elif line.is_drawn:
        if not isnan(line.low):
            marks.append(
                h("line", x1=axis.at(line.low), x2=axis.at(line.high), y1=middle, y2=middle)
            )
        beyond = [("0", "M6-4 0 0 6 4")] * (line.low < axis.low)
        beyond += [("100%", "M-6-4 0 0-6 4")] * (line.high > axis.high)
        shape = "M-7 0 0-6 7 0 0 6z" if "pooled" in line.style else "M-4-4h8v8h-8z"
        beyond += [(axis.at(line.value), shape)] * (axis.low <= line.value <= axis.high)
        marks += [h("svg", h("path", d=path), x=x, y=middle) for x, path in beyond]
    return h("svg", marks)


def _scale(axis: Axis) -> Html:
    places = [(axis.at(tick), tick_text(tick)) for tick in axis.ticks]
    ticks = ((h("line.axis", x1=x, x2=x, y2=4), h("text", text, x=x, y=17)) for x, text in places)
    return h("svg", ticks)
