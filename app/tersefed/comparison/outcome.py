"""A comparison's result, in memory and as a folder."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from tersefed.comparison.report import render
from tersefed.comparison.standings import Entry, Row
from tersefed_core.csv_text import as_text
from tersefed_core.results import check_vacant, staged

FILES = ("comparison.csv", "runs.csv", "report.html")


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found.

    Example:
        best = comparison.rows[0]
        comparison.save("report")
    """

    entries: list[Entry]
    """One for each variant, with the best first."""
    missing: int = 0
    """How many runs an interruption cut off."""

    @property
    def rows(self) -> list[Row]:
        """One for each method, codec and step, with medians over the seeds: comparison.csv."""
        return [entry.row for entry in self.entries]

    @property
    def runs(self) -> list[Row]:
        """One for each run: runs.csv."""
        return [entry.row_of(trial) for entry in self.entries for trial in entry.trials]

    @property
    def notes(self) -> list[str]:
        cut = [f"Interrupted: {self.missing} of the runs did not end."] if self.missing else []
        problems = [entry.problem for entry in self.entries if entry.problem]
        return [*cut, *problems, *self._notes_on_masks()]

    def _notes_on_masks(self) -> list[str]:
        ran = [entry for entry in self.entries if not entry.problem]
        masked = [entry.label for entry in ran if entry.masked]
        if len(masked) in (0, len(ran)):
            return []
        return [
            f"Only these ran with masks, which change the bytes: {'; '.join(masked)}. "
            "To compare all without masks, add --set privacy.secure_aggregation=false."
        ]

    @staticmethod
    def check_vacant(folder: str | Path, overwrite: bool = False) -> None:
        check_vacant(Path(folder), overwrite, FILES)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        texts = (_csv(self.rows), _csv(self.runs), render(self.entries, self.notes))
        with staged(Path(folder), overwrite, FILES) as scratch:
            for name, text in zip(FILES, texts, strict=True):
                (scratch / name).write_text(text, "utf-8")

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.entries)}: the best is {self.entries[0].label}>"


def _csv(rows: list[Row]) -> str:
    columns, text = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    for row in rows:
        writer.writerow(as_text(c) if isinstance(c, str) else c for c in map(row.get, columns))
    return text.getvalue()
