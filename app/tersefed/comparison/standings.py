"""A comparison's table: one entry for each variant, the best first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from statistics import median
from typing import Any

from rich.filesize import decimal

from tersefed.comparison.trials import Trial
from tersefed.display import figure, traffic
from tersefed_core.coordinator.record import Record

Row = dict[str, Any]
MOST_METRICS = 3


@dataclass(frozen=True)
class Entry:
    """One method, codec and step, over the seeds."""

    extras: str
    trials: list[Trial]

    @cached_property
    def row(self) -> Row:
        """Each figure is the median over the seeds."""
        rows = [self.row_of(trial) for trial in self.trials]
        statuses = Counter(row["status"] for row in rows)
        mixed = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
        summary = {key: rows[0][key] for key in ("method", "codec", "step")}
        summary |= {"status": mixed if len(statuses) > 1 else rows[0]["status"], "seeds": len(rows)}
        for key in dict.fromkeys(key for row in rows for key in row):
            if key not in summary and key not in ("seed", "message"):
                known = [row[key] for row in rows if row.get(key) is not None]
                summary[key] = median(known) if known else None
        return summary

    def row_of(self, trial: Trial) -> Row:
        record, settings = trial.record, trial.record["job"]["method"]
        up, down = settings["codec_up"], settings["codec_down"]
        if not isinstance(up, str):
            up = ", ".join(sorted(set(up.values())))
        step = settings["step_size"]
        row = {
            "method": f"{record['method']} {self.extras}".strip(),
            "codec": up if up == down else f"{up} up, {down} down",
            "step": step if isinstance(step, str) else f"{step:.6g}",
            "seed": record["job"]["seed"],
            "status": "refused" if record["bad_input"] else record["status"],
            "message": record["message"],
            "bytes": traffic(record),
        }
        figures = ("bytes_up", "bytes_down", "rounds", "operator_calls", "seconds", "residual")
        row |= {key: record[key] for key in (*figures, "loss")}
        return row | {name: value for name, value in _metrics(record).items() if name not in row}

    @property
    def label(self) -> str:
        step = "" if self.row["step"] == "auto" else f", step {self.row['step']}"
        return f"{self.row['method']}, {self.row['codec']}{step}"

    @property
    def rank(self) -> tuple[float, ...]:
        """Those that always converged come first, by bytes. The rest go by how near they came."""
        row = self.row
        if row["status"] == "converged":
            return (0, row["bytes"])
        broken = row["status"] in ("refused", "failed", "diverged")
        nearness = (inf if row[key] is None else row[key] for key in ("residual", "loss"))
        return (1 + broken, *nearness)

    @property
    def masked(self) -> bool:
        privacy = self.trials[0].record.get("privacy")
        return bool(privacy and privacy["secure_aggregation"])

    @property
    def problem(self) -> str:
        """Why a run of it was refused or failed."""
        messages = (t.record["message"] for t in self.trials if t.record["status"] == "failed")
        return next((f"{self.label}: {message}" for message in messages), "")


def for_reading(entries: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    """The columns and the cells, rounded. Columns that say nothing are left out."""
    rows = [entry.row for entry in entries]
    names = list(dict.fromkeys(name for e in entries for name in _metrics(e.trials[0].record)))
    if any(name.startswith("test_") for name in names):
        names = [name for name in names if not name.startswith("train_")]
    least = rows[0]["bytes"] if rows[0]["status"] == "converged" else None

    def cells(row: Row) -> dict[str, str]:
        text = {key: row[key] for key in ("method", "codec", "step", "status")}
        if row["status"] == "refused":
            return text
        compared = least and row["status"] == "converged"
        return text | {
            "rounds": f"{row['rounds']:,.0f}",
            "up": decimal(round(row["bytes_up"])),
            "down": decimal(round(row["bytes_down"])),
            "both": decimal(round(row["bytes"])),
            "× best": f"{row['bytes'] / least:.1f}" if compared else "",
            "calls": f"{row['operator_calls']:,.0f}",
            "seconds": f"{row['seconds']:,.2f}",
            "residual": "" if row["residual"] is None else f"{row['residual']:.1e}",
            **{name.replace("_", " "): figure(row.get(name)) for name in names[:MOST_METRICS]},
        }

    table = [cells(row) for row in rows]
    columns = [c for c in max(table, key=len) if any(row.get(c) for row in table)]
    if all(row["step"] == "auto" for row in rows):
        columns.remove("step")
    return columns, [[row.get(column, "") for column in columns] for row in table]


def _metrics(record: Record) -> Row:
    return {k: value for k, value in record["metrics"].items() if not k.startswith("baseline_")}
