"""Lines, bands and points between two axes, in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.arrays import Array
from tersefed_core.tables.page.axes import Axis, tick_text
from tersefed_core.tables.page.markup import Child, Html, cut, h

MOST_SERIES = 8
"""As many as report.css has colours for."""
_GRID = 600
"""Lines are rounded to so many steps each way, which bounds their size."""


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis

    def line(self, xs: ArrayLike, ys: ArrayLike, style: str) -> Html:
        return self._stretched(h(f"path.line.{style}", d=self._path(xs, ys)))

    def band(self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, style: str) -> Html:
        around = np.append(xs, np.flip(xs)), np.append(lows, np.flip(highs))
        return self._stretched(h(f"path.band.{style}", d=self._path(*around)))

    def dots(self, xs: ArrayLike, ys: ArrayLike, style: str) -> Html:
        return self._stretched(h(f"path.dots.{style}", d=self._marks(xs, ys, "h0")))

    def notches(self, xs: ArrayLike, ys: ArrayLike, style: str) -> Html:
        return self._stretched(h(f"path.notches.{style}", d=self._marks(xs, ys, "m0-6v12")))

    def draw(self, marks: Child, x_title: str, y_title: str, description: str) -> Html:
        rules: list[Html] = []
        for tick in self.y.ticks:
            y = self.y.at(tick, downwards=True)
            rules += h("line.grid", x2="100%", y1=y, y2=y), h("text.y", tick_text(tick), x=-7, y=y)
        for tick in self.x.ticks:
            x = self.x.at(tick)
            rules.append(h("line.grid", x1=x, x2=x, y2="100%"))
            rules.append(h("text", tick_text(tick), x=x, y="100%", dy=18))
        rules += h("line.axis", y2="100%"), h("line.axis", x2="100%", y1="100%", y2="100%")
        drawing = h("svg.plot", rules, marks, role="img", aria_label=description)
        return h("div.chart", h("p.y-title", y_title), drawing, h("p.x-title", x_title))

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> Array:
        shares = np.column_stack([self.x.share(xs), 1 - self.y.share(ys)])
        points = np.rint(_GRID * shares[np.isfinite(shares).all(axis=1)]).astype(int)
        moved = np.append(True, np.diff(points, axis=0).any(axis=1))
        return np.asarray(points[moved[: len(points)]])

    def _path(self, xs: ArrayLike, ys: ArrayLike) -> str:
        points = self._points(xs, ys)
        # A point in the middle of a level or an upright stretch adds nothing.
        straight = ((points[:-2] == points[1:-1]) & (points[1:-1] == points[2:])).any(axis=1)
        moves = np.diff(np.delete(points, np.flatnonzero(straight) + 1, axis=0), axis=0).tolist()
        rest = (f"h{x}" if not y else f"v{y}" if not x else f"l{x} {y}" for x, y in moves)
        return "M{} {}".format(*points[0]) + "".join(rest) if len(points) else ""

    def _marks(self, xs: ArrayLike, ys: ArrayLike, shape: str) -> str:
        return "".join(f"M{x} {y}{shape}" for x, y in self._points(xs, ys).tolist())

    def _stretched(self, path: Html) -> Html:
        return h("svg", path, viewBox=f"0 0 {_GRID} {_GRID}", preserveAspectRatio="none")


def swatch(style: str) -> Html:
    return h("svg.swatch", h(f"path.line.{style}", d="M0 5h26"), aria_hidden="true")


def legend(names: Sequence[str]) -> Html:
    keys = (h("li", swatch(f"s{n}"), h("bdi", cut(name, 80))) for n, name in enumerate(names))
    return h("ul.legend", keys)


def figure(title: str, *parts: Child, caption: Child = None, style: str = "") -> Html:
    return h(f"figure.{style}", h("h3", title), parts, caption and h("figcaption", caption))
