"""What the commands show on a terminal. Users' text stays text: no markup, no control codes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tersefed_core.coordinator.record import Record
from tersefed_core.errors import listing, printable

if TYPE_CHECKING:
    from tersefed_core.tables.exhibits import Exhibit

MOST_ROWS = 30
_EXHIBIT_ROWS = 200
_LINE_SECONDS = 5.0
_NOTABLE = {"left", "late", "rejected", "error", "members", "restarted", "resumed", "held"}
_COLOURS = {"converged": "green", "finished": "green", "diverged": "red", "failed": "red"}


def make_console(stderr: bool = True) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a log has no edge to wrap at
    return console


def plain(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def say(console: Console, text: object, style: str = "") -> None:
    console.print(plain(text, style), soft_wrap=True)


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def table(
    columns: Sequence[str], rows: Sequence[Iterable[object]], title: str = "", most: int = MOST_ROWS
) -> Table:
    caption = f"and {len(rows) - most:,} more" if len(rows) > most else None
    grid = Table(
        title=plain(title, "bold") if title else None,
        title_justify="left",
        caption=caption,
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for column in columns:
        grid.add_column(plain(column), overflow="fold")
    for row in rows[:most]:
        grid.add_row(*map(plain, row))
    return grid


def traffic(record: Record) -> int:
    return int(record["bytes_up"] + record["bytes_down"])


def saving(record: Record) -> float:
    """Against the same messages with their vectors in float32."""
    in_float32: int = record["bytes_float32_up"] + record["bytes_float32_down"]
    return in_float32 / traffic(record) if traffic(record) else 1.0


def progress_line(record: Record) -> str:
    if record["status"] != "running":
        return str(record["message"])
    parts = [f"round {record['rounds']:,}"]
    if record["residual"] is not None:
        parts.append(f"residual {record['residual']:.1e}")
    if record["loss"] is not None:
        parts.append(f"loss {record['loss']:.6g}")
    return f"{', '.join(parts)}, {decimal(traffic(record))}. {record['message']}".strip()


class Progress:
    """Shows the agreement once, each notable event, and one line that keeps moving."""

    def __init__(self, console: Console, spinner: Spinner, with_agreement: bool) -> None:
        self._console, self._spinner = console, spinner
        self._agreement_due, self._last_event = with_agreement, 0
        self._line_due = time.monotonic() + _LINE_SECONDS

    def __call__(self, description: Record) -> None:
        record, console = description["record"], self._console
        if self._agreement_due and record["parameters"] is not None:
            self._agreement_due = False
            show_agreement(console, record)
        for event in description["events"]:
            if event["id"] > self._last_event and event["kind"] in _NOTABLE:
                say(console, event["text"], "yellow")
            self._last_event = max(self._last_event, event["id"])
        self._spinner.update(text=plain(progress_line(record)))
        if not console.is_terminal and time.monotonic() > self._line_due:
            self._line_due = time.monotonic() + _LINE_SECONDS
            say(console, progress_line(record))


@contextmanager
def progress(console: Console, with_agreement: bool = True) -> Iterator[Progress]:
    spinner = Spinner("dots", "Starting")
    if not console.is_terminal:
        yield Progress(console, spinner, with_agreement)
        return
    with Live(spinner, console=console, transient=True, refresh_per_second=8):
        yield Progress(console, spinner, with_agreement)


def show_agreement(console: Console, record: Record) -> None:
    for each in record["agreement"]["tables"]:
        console.print(table(each["columns"], each["rows"], each["title"]), "")
    for note in record["agreement"]["notes"]:
        say(console, note)
    reason = f", as {record['method_reason']}" if record["method_reason"] else ""
    if not _is_unfitted(record):
        say(console, f"{record['parameters']:,} parameters. Method: {record['method']}{reason}.")
    console.print()


def show_summary(
    console: Console,
    record: Record,
    after_agreement: bool = False,
    exhibits: "Mapping[str, Exhibit] | None" = None,
) -> None:
    """Of the notes that the agreement has shown, it repeats only the first: the count of rows."""
    status, sites, pooled = record["status"], record["sites"], record["metrics"]
    head = plain(f"{status}: ", f"bold {_COLOURS.get(status, 'yellow')}")
    console.print(Text.assemble(head, plain(record["message"])), soft_wrap=True)
    if fit := (exhibits or {}).get("fit"):
        pooled = {name: own for name, own in pooled.items() if name not in fit.columns["statistic"]}
    if pooled:
        is_custom = record["job"].get("task", {}).get("kind") == "custom"
        console.print("", _quality(pooled, sites, with_shares=is_custom), "")
    if exhibits:
        console.line(not pooled)
        _show_exhibits(console, exhibits)
    for reason in dict.fromkeys(record["left_out"].values()):
        names = [site for site, own in record["left_out"].items() if own == reason]
        each = "each " if len(names) > 1 else ""
        say(console, f"Left out: {listing(names)}, {each}as {reason.rstrip('.')}.", "yellow")
    shown = set(record["agreement"]["notes"] if after_agreement else ()) - {*record["notes"][:1]}
    for note in record["notes"]:
        if note not in shown:
            say(console, note)
    if shown:
        say(
            console,
            f"More notes on how the data was read are above, and in result.json ({len(shown)}).",
            "yellow",
        )
    if privacy := record.get("privacy"):
        say(console, privacy["summary"], "" if privacy["secure_aggregation"] else "yellow")
    if record["rounds"] and not _is_unfitted(record):
        up, down = decimal(record["bytes_up"]), decimal(record["bytes_down"])
        ratio = saving(record)
        saved = (
            f", {ratio:.1f} times fewer bytes than uncompressed float32" if ratio >= 1.05 else ""
        )
        rounds = "1 round" if record["rounds"] == 1 else f"{record['rounds']:,} rounds"
        cost = f"{rounds} in {record['seconds']:.1f} s"
        say(console, f"{cost}. The sites sent {up} and received {down}{saved}.")


def _is_unfitted(record: Record) -> bool:
    from tersefed_core.tables.exhibits import is_unfitted

    return is_unfitted(record)


def _show_exhibits(console: Console, exhibits: "Mapping[str, Exhibit]") -> None:
    from tersefed_core.tables.exhibits import HEADLINES
    from tersefed_core.tables.page.wording import readable

    for exhibit in (exhibits[name] for name in ("coefficients", *HEADLINES) if name in exhibits):
        heads, rows = readable(exhibit, _EXHIBIT_ROWS)
        say(console, exhibit.title, "bold")
        console.print(table(heads, rows, most=_EXHIBIT_ROWS))
        if hidden := len(exhibit.rows) - len(rows):
            say(console, f"{exhibit.name}.csv has {hidden:,} more rows.")
        if exhibit.caption:
            say(console, exhibit.caption, "dim")
        console.print()


def _quality(pooled: Record, sites: Record, with_shares: bool) -> Table:
    """Held-out metrics take the place of training metrics, where there are any."""
    names = [name for name in pooled if not name.startswith("baseline_")]
    if any(name.startswith(("test_", "cv_")) for name in names):
        names = [name for name in names if not name.startswith("train_")]
    rows = [["all sites", _count(sum(site["rows"] or 0 for site in sites.values()))]]
    rows[0] += [figure(pooled[name]) for name in names]
    if any(f"baseline_{name}" in pooled for name in names):
        rows.append(["baseline", "", *(figure(pooled.get(f"baseline_{name}")) for name in names)])
    for name, site in sites.items():
        rows.append([name, _count(site["rows"]), *(figure(site["metrics"].get(n)) for n in names)])
    heads = ["site", "rows", *(name.replace("_", " ") for name in names)]
    if with_shares and any(site.get("share") for site in sites.values()):
        shares = [f"{site.get('share') or 0:.1%}" for site in sites.values()]
        for row, cell in zip(
            [heads, *rows], ["share", *[""] * (len(rows) - len(sites)), *shares], strict=True
        ):
            row.insert(2, cell)
    if not rows[0][1]:
        heads, *rows = ([row[0], *row[2:]] for row in (heads, *rows) if any(row[1:]))
    return table(heads, rows)


def _count(rows: int | None) -> str:
    """A private run tells none."""
    return f"{rows:,}" if rows else ""
