"""One HTML file that holds the table, the curves and the script that draws them."""

import json
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from tersefed.comparison.standings import Entry, for_reading
from tersefed.display import traffic
from tersefed_dashboard.standalone import import_map, styles

COLOURS = 10
"""How many the dashboard's base.css defines."""
_TEXT_COLUMNS = ("method", "codec", "step", "status")


def render(entries: Sequence[Entry], notes: Sequence[str]) -> str:
    def part(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    record, seeds = entries[0].trials[0].record, max(len(entry.trials) for entry in entries)
    facts = [f"{len(record['sites']):,} sites", f"{record['parameters'] or 0:,} parameters"]
    if tolerance := record["job"]["stop"].get("tolerance"):
        facts.append(f"tolerance {tolerance:g}")
    facts.append(f"medians over {seeds} seeds" if seeds > 1 else "one seed")
    return Template(part("report.html")).substitute(
        name=escape(record["name"]),
        facts=" · ".join(facts),
        table=_table(entries),
        notes="".join(f"<footer>{escape(note)}</footer>" for note in notes),
        series=json.dumps(_series(entries), separators=(",", ":")).replace("<", "\\u003c"),
        style=styles(),
        modules=import_map(part("report.js")),
        script=part("report.js"),
    )


def _table(entries: Sequence[Entry]) -> str:
    columns, rows = for_reading(entries)

    def line(tag: str, cells: Sequence[str]) -> str:
        kinds = ("text" if column in _TEXT_COLUMNS else "figure" for column in columns)
        pairs = zip(kinds, cells, strict=True)
        return "".join(f'<{tag} class="{kind}">{cell}</{tag}>' for kind, cell in pairs)

    def row(index: int, cells: Sequence[str]) -> str:
        method, *others = map(escape, cells)
        swatch = f'<span class="swatch" style="--colour: var({_colour(index)})"></span>'
        return line("td", [f'<b class="beside">{swatch}{method}</b>', *others])

    body = "".join(f"<tr>{row(index, cells)}</tr>\n" for index, cells in enumerate(rows))
    return f"<thead><tr>{line('th', [*map(escape, columns)])}</tr></thead>\n<tbody>{body}</tbody>"


def _colour(index: int) -> str:
    return f"--series-{index % COLOURS}"


def _series(entries: Sequence[Entry]) -> list[dict[str, object]]:
    """Of a grid of steps, only the best is drawn at first."""
    series, drawn = [], set()
    for index, entry in enumerate(entries):
        group = entry.row["method"], entry.row["codec"]
        trials = sorted(entry.trials, key=lambda trial: traffic(trial.record))
        series.append(
            {
                "name": entry.label,
                "colour": _colour(index),
                "shown": group not in drawn,
                "runs": [trial.curves for trial in trials],
            }
        )
        drawn.add(group)
    return series
