"""A result as a notebook shows it. Users' text stays text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from math import isnan

from tersefed_core.arrays import Array
from tersefed_core.coordinator.record import Record
from tersefed_core.tables.exhibits import HEADLINES, Exhibit, is_unfitted
from tersefed_core.tables.page.wording import readable

_MOST_ROWS, _EXHIBIT_ROWS = 60, 200


def result_html(
    record: Record,
    notes: list[str],
    coefficients: Mapping[str, Array] | None,
    exhibits: Mapping[str, Exhibit],
) -> str:
    cost = f"{record['rounds']:,} rounds, {record['bytes_up'] + record['bytes_down']:,} bytes."
    message = f"{escape(record['message'])} {'' if is_unfitted(record) else cost}"
    parts = [f"<p><b>{escape(record['status'])}</b>: {message}</p>"]
    if notes:
        parts.append(f"<ul>{_each('li', notes)}</ul>")
    if coefficients:
        count = len(coefficients["term"])
        rows = zip(*(column[:_MOST_ROWS].tolist() for column in coefficients.values()), strict=True)
        parts.append(_table(list(coefficients), rows))
        if count > _MOST_ROWS:
            parts.append(f"<p>coefficient_table() has {count - _MOST_ROWS:,} more.</p>")
    parts += [_exhibit(exhibits[name]) for name in HEADLINES if name in exhibits]
    if others := [name for name in exhibits if name not in HEADLINES]:
        parts.append(f"<p>table(name) also gives: {', '.join(others)}.</p>")
    if record["metrics"]:
        parts.append(_table(["metric", "all sites"], record["metrics"].items()))
    # Jupyter would read text between two $ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _exhibit(exhibit: Exhibit) -> str:
    heads, rows = readable(exhibit, _EXHIBIT_ROWS)
    hidden = len(exhibit.rows) - len(rows)
    more = f' table("{exhibit.name}") has {hidden:,} more.' * bool(hidden)
    title, caption = escape(exhibit.title), escape(exhibit.caption + more)
    # A notebook sets every cell to the right, which would hide the indents.
    listed = _table(heads, rows).replace(
        "<tr><td>", '<tr><td style="text-align:left;white-space:pre">'
    )
    return f"<p><b>{title}</b></p>{listed}<p>{caption}</p>"


def _table(heads: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    body = "".join(f"<tr>{_each('td', row)}</tr>" for row in rows)
    return f"<table><thead><tr>{_each('th', heads)}</tr></thead><tbody>{body}</tbody></table>"


def _each(tag: str, values: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(_shown(value))}</{tag}>" for value in values)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return "" if isnan(value) else f"{value:.4g}"
    return "" if value is None else str(value)
