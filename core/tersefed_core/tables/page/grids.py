"""Plain tables: the exhibits that are not drawn, and the model's metrics."""

import re
from collections.abc import Sequence

from tersefed_core.tables.exhibits import Exhibit
from tersefed_core.tables.page.analysis import Analysis
from tersefed_core.tables.page.charts import figure
from tersefed_core.tables.page.markup import Html, cut, h
from tersefed_core.tables.page.wording import MINUS, PARTS, capital, label, number, plural, readable

MOST_ROWS, MOST_COLUMNS = 1000, 24
_INDENT = "  "
"""It begins a line that belongs to the one above."""
_FOOTNOTES = "ᵃᵇᶜᵈᵉᶠᵍʰ"
_FIGURE = re.compile(r"[<>≤≥−–—-]?\s?[\d∞].*|[–—]?", re.DOTALL)


def grid(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> Html:
    """`total` is the count of rows, where `rows` are only the first."""
    shown = [row[:MOST_COLUMNS] for row in rows[:MOST_ROWS]]
    columns = [*zip(*shown, strict=True)]
    styles = ["", *("figure" * _are_figures(own) for own in columns[1:])]

    nested = any(row[0].startswith(_INDENT) for row in shown)

    def row(cells: Sequence[str]) -> Html:
        first, *rest = (cut(cell, 300) for cell in cells)
        others = (h(f"td.{style}", cell) for style, cell in zip(styles[1:], rest, strict=True))
        style = "level" if first.startswith(_INDENT) else "heading" * nested
        return h(f"tr.{style}", h("th", h("bdi", first.strip()), scope="row"), others)

    head = (h(f"th.{s}", cut(own, 80), scope="col") for s, own in zip(styles, heads, strict=False))
    table = h(
        f"table.{'wide' * (len(heads) > 5)}", h("thead", h("tr", head)), h("tbody", map(row, shown))
    )
    hidden = {"row": max(total, len(rows)) - len(shown), "column": len(heads) - MOST_COLUMNS}
    more = " and ".join(
        plural(count, f"more {noun}") for noun, count in hidden.items() if count > 0
    )
    # It takes the focus so that a keyboard can scroll it.
    scroller = h("div.scroll", table, tabindex=0, role="group", aria_label=title)
    return Html(scroller + h("p.more", f"Not shown: {more}.") * bool(more))


def _are_figures(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells if cell) >= sum(map(bool, cells))


def listed(exhibit: Exhibit, analysis: Analysis) -> Html:
    heads, rows = readable(exhibit, MOST_ROWS)
    table = grid(exhibit.title, heads, rows, len(exhibit.rows))
    return figure(exhibit.title, table, caption=exhibit.caption, style="long" * (len(rows) > 20))


def table_one(exhibit: Exhibit, analysis: Analysis) -> Html:
    """The tests' names become footnotes to the P values, and each group's size gets a line."""
    columns = {
        head.replace(" (N = ", "\n(N\xa0=\xa0"): own for head, own in exhibit.columns.items()
    }
    tests, caption = columns.get("Test", []), exhibit.caption
    marks = dict(zip(filter(None, dict.fromkeys(tests)), _FOOTNOTES, strict=False))
    if "P value" in columns and marks.keys() >= {*filter(None, tests)}:
        marked = zip(columns["P value"], columns.pop("Test", tests), strict=False)
        columns["P value"] = [f"{p}{marks[test] if test else ''}" for p, test in marked]
        caption += "".join(f" {mark}\xa0{test}." for test, mark in marks.items())
    return listed(exhibit.model_copy(update={"columns": columns, "caption": caption}), analysis)


def fit(exhibit: Exhibit, analysis: Analysis) -> Html:
    pairs = (h("div", h("dt", row[0]), h("dd", row[1])) for row in readable(exhibit, MOST_ROWS)[1])
    return figure(exhibit.title, h("dl.statistics", pairs), caption=exhibit.caption)


def agreed(analysis: Analysis, title: str, heading: str = "") -> Html | None:
    if not (table := analysis.agreed(title)) or not table["rows"]:
        return None
    heads = table["columns"]
    if title == "Sites" and "test rows" not in heads:
        heads = [head.replace("training rows", "rows used") for head in heads]
    ours = 2 if title == "Rows" else len(heads)  # the others are the sites' names
    rows = grid(title, [*map(capital, heads[:ours]), *heads[ours:]], table["rows"])
    return figure(heading or title, rows, style="long" * (len(table["rows"]) > 20))


def quality(analysis: Analysis) -> Html | None:
    """The baseline and the sites go under the last of the parts."""
    pooled = analysis.record["metrics"]
    parts = [part for part in PARTS if any(name.startswith(f"{part}_") for name in pooled)]
    if not parts:
        return None
    split, last = (name.partition("_") for name in pooled), parts[-1]
    names = list(dict.fromkeys(name for part, _, name in split if part in parts))
    sources = [(capital(PARTS[part]), pooled, part) for part in parts]
    sources.append(("  baseline", pooled, f"baseline_{last}"))
    sites = analysis.record["sites"].items()
    sources += [(f"  at {site}", own["metrics"], last) for site, own in sites]
    rows = [
        [title, *(_metric(metrics.get(f"{part}_{name}")) for name in names)]
        for title, metrics, part in sources
    ]
    caption = "The baseline uses no predictor." * any(rows[len(parts)][1:])
    if last == "train":
        caption += " The model was fitted to these same rows, so it may do worse on new ones."
    table = grid("Performance", ["Rows", *map(label, names)], [r for r in rows if any(r[1:])])
    return figure("How well the model predicts", table, caption=caption)


def _metric(value: float | None) -> str:
    return (
        number(value)
        if value is None or 0 < abs(value) < 0.01 or abs(value) > 1
        else f"{value:.3f}".replace("-", MINUS)
    )
