"""The log as one HTML file with no script, to be read or printed. Others' text stays text."""

import json
import time
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from tersefed.owner import contents, prospect
from tersefed.owner.history import COLUMNS, History, Run, act, moment
from tersefed_client.owner.chain import Reading
from tersefed_core.errors import printable

_OVERVIEW = ["Asked", "By", "Outcome", "Rows", "Masks", "Privacy spent"]


def render(site: str, reading: Reading, history: History, about: prospect.Facts) -> str:
    """`about` has the facts on the log as a whole."""
    runs = history.runs[::-1]
    if reading.faults:
        verdict = f"<strong>This log has been altered.</strong>{_list(reading.faults)}"
    else:
        count = len(reading.entries)
        verdict = f"<strong>The log is intact.</strong> Its {count:,} entries were checked."
    overview = [
        f'<td><a href="#run-{place}">{_text(run.title)}</a></td>{_cells("td", _glance(run))}'
        for place, run in enumerate(runs)
    ]
    acts = [act(own) + (f" (Run {own['run']})" if "run" in own else "") for own in history.acts]
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        site=_text(site),
        written=moment(time.time()),
        tone="bad" if reading.faults else "good",
        verdict=verdict,
        about=_facts(about),
        overview=_table(["Run", *_OVERVIEW], overview)
        if runs
        else "<p>This site has not been asked to run a job.</p>",
        acts=_list(acts[::-1]) if acts else "<p>None.</p>",
        runs="\n".join(map(_section, range(len(runs)), runs)),
    )


def _glance(run: Run) -> list[str]:
    asked = [moment(run.request.time), prospect.asker(run.request)]
    return [*asked, run.outcome, run.rows, run.masks if run.sendings else "", run.spent]


def _section(place: int, run: Run) -> str:
    parts = [f'<section id="run-{place}"><h2>{_text(run.title)}</h2>', _facts(run.facts())]
    if run.sendings:
        parts.append(_table(COLUMNS, [_cells("td", own.row()) for own in run.sendings], "sent"))
        names = _lines(contents.fields(own.entry) for own in run.sendings)
        parts.append(f"<details><summary>The protocol's names for these</summary>{names}</details>")
    parts += ["<h3>The whole job</h3>", _lines(prospect.whole_job(run.request))]
    for own in run.sendings:
        if (told := own.entry.get("told")) and own.entry["what"] != "error":
            words = _lines(json.dumps(told, indent=1, ensure_ascii=False).split("\n"))
            parts.append(f"<details><summary>{_text(own.row()[0])}, word for word</summary>")
            parts.append(f"{words}</details>")
    return "\n".join([*parts, "</section>"])


def _facts(facts: prospect.Facts) -> str:
    pairs = (f"{_cells('dt', [label])}{_cells('dd', [text])}" for label, text in facts)
    return f"<dl>{''.join(pairs)}</dl>"


def _table(heads: Sequence[str], rows: Iterable[str], kind: str = "") -> str:
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    head = f"<thead><tr>{_cells('th', heads)}</tr></thead>"
    return f'<div class="wide"><table class="{kind}">{head}<tbody>{body}</tbody></table></div>'


def _list(texts: Iterable[str]) -> str:
    return f"<ul>{_cells('li', texts)}</ul>"


def _lines(lines: Iterable[str]) -> str:
    return "<pre>" + "\n".join(map(_text, lines)) + "</pre>"


def _cells(tag: str, texts: Iterable[str]) -> str:
    def marked(text: str) -> str:
        return f'<{tag} class="warn">' if "NOT masked" in text else f"<{tag}>"

    return "".join(f"{marked(text)}{_text(text)}</{tag}>" for text in texts)


def _text(text: str) -> str:
    return escape(printable(text))
