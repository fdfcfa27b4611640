"""An ended table's report and CSV files, made by the code that writes a result folder."""

import io
import threading
from collections import OrderedDict
from contextlib import closing

from tersefed_core.coordinator.record import Outcome, Record
from tersefed_core.results import (
    COEFFICIENTS,
    further_files,
    lists_coefficients,
    write_coefficients,
)
from tersefed_dashboard.source import Source

MAX_PARAMETERS = 10_000_000
"""A larger model is not loaded here. `tersefed export` writes its report."""
_KEPT = 8
_NOT_TABLES = ("custom", "bilinear")


class Reports:
    """The latest few are kept, as each costs a download of the model."""

    def __init__(self, source: Source) -> None:
        self._source, self._lock = source, threading.Lock()
        self._kept: OrderedDict[str, dict[str, bytes]] = OrderedDict()

    def files(self, run: Record) -> dict[str, bytes]:
        """`run` is as the coordinator has just described it, so this viewer may still see it."""
        record = run["record"]
        is_table = record["job"].get("task", {}).get("kind") not in _NOT_TABLES
        size = record["parameters"]
        if not (run["ended"] and is_table and size is not None and size <= MAX_PARAMETERS):
            return {}
        key = f"{run['id']} {run['uid']} {run['ended']}"
        with self._lock:
            if key not in self._kept:
                self._kept[key] = self._made(run)
            self._kept.move_to_end(key)
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
            return self._kept[key]

    def _made(self, run: Record) -> dict[str, bytes]:
        with closing(self._source.connect()) as remote:
            outcome = Outcome(remote.describe(run["id"])["record"], remote.model(run["id"]))
        texts = further_files(outcome)
        if outcome.model and lists_coefficients(outcome):
            write_coefficients(outcome.model, listed := io.StringIO())
            texts = {COEFFICIENTS: listed.getvalue()} | texts
        return {name: text.encode(errors="replace") for name, text in texts.items()}
