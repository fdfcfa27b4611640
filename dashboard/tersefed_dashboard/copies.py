"""Copies of what the coordinator holds about one run. Each asks only for what it lacks."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tersefed_client.remote import Remote
from tersefed_core.coordinator.record import Record
from tersefed_core.results import COLUMNS, COUNTS
from tersefed_dashboard.attendance import Attendance
from tersefed_dashboard.source import encodable
from tersefed_dashboard.thinning import Thinned
from tersefed_proto.curves import Curve

MAX_EVENTS = 2000
LAST_ROUND = 2**53
_CURVE_COLUMNS = (*COLUMNS, "round_seconds")
_SPIKY = [_CURVE_COLUMNS.index(name) for name in ("residual", "loss", "round_seconds")]
_UNHEARD: Record = dict.fromkeys(["rows", "rounds", "bytes_up", "bytes_down"]) | {"metrics": {}}


class Window(NamedTuple):
    """The range of rounds that a viewer looks at."""

    first: int = 1
    last: int = LAST_ROUND


def life(run: Record) -> tuple[str, int]:
    """Changes when the coordinator has restarted, which may rewind the run, or is another one."""
    return run["uid"], run["starts"]


class RunCopy:
    """A run's record, events and metrics."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._life: tuple[str, int] | None = None
        self._clear()

    def update(self, remote: Remote) -> Record:
        """The run's description, with all of its events and its thinned metrics."""
        run = self._news(remote)
        if self._life not in (None, life(run)):
            self._clear()
            run = self._news(remote)
        self._life = life(run)
        self._events.extend(run["events"])
        series = defaultdict(list)
        for measurement in run.pop("measurements"):
            self._measured = measurement["round"]
            for name, value in measurement["metrics"].items():
                series[name].append((self._measured, value))
        for name, points in series.items():
            self._metrics.setdefault(name, Thinned(2, [1])).extend(np.array(points, float))
        metrics = {
            name: {"round": each.rows[:, 0].astype(int).tolist(), "value": each.rows[:, 1].tolist()}
            for name, each in self._metrics.items()
        }
        return run | {"events": list(self._events), "metrics": metrics}

    def _news(self, remote: Remote) -> Record:
        after = self._events[-1]["id"] if self._events else 0
        news = remote.describe(self._number, after_event=after, measured_since=self._measured)
        return encodable(news)

    def _clear(self) -> None:
        self._life, self._measured = None, 0
        self._events: deque[Record] = deque(maxlen=MAX_EVENTS)
        self._metrics: dict[str, Thinned] = {}


class RoundsCopy:
    """A window of the rounds, in one life of a run."""

    def __init__(self, run: Record, window: Window) -> None:
        self.life = life(run)
        self._window, self._seen = window, window.first - 1

    def update(self, remote: Remote, run: Record) -> Record:
        raise NotImplementedError

    def _news(self, remote: Remote, run: Record, with_sites: bool) -> Iterator[Curve]:
        if self._seen >= self._window.last:
            return
        for part in remote.curve(run["id"], self._seen, with_sites):
            if count := int((part.values[:, 0] <= self._window.last).sum()):
                yield Curve(part.values[:count], part.sites[:count])
            self._seen = int(part.values[-1, 0])
            if self._seen >= self._window.last:
                return


class CurveCopy(RoundsCopy):
    """A run's curve within a window, thinned."""

    def __init__(self, run: Record, window: Window) -> None:
        super().__init__(run, window)
        self._curve = Thinned(len(_CURVE_COLUMNS), _SPIKY, window.first)
        self._clock = 0.0 if window.first == 1 else np.nan

    def update(self, remote: Remote, run: Record) -> Record:
        for part in self._news(remote, run, with_sites=False):
            seconds = part.values[:, COLUMNS.index("seconds")]
            taken, self._clock = np.diff(seconds, prepend=self._clock), seconds[-1]
            self._curve.extend(np.column_stack([part.values, taken]))
        columns = dict(zip(_CURVE_COLUMNS, self._curve.rows.T, strict=True))
        for name in COUNTS:
            columns[name] = columns[name].astype(np.int64)
        for name in ("seconds", "round_seconds"):
            columns[name] = columns[name].round(6)
        listed = {name: column.tolist() for name, column in columns.items()}
        return {"rounds_per_bucket": self._curve.width} | listed


class SitesCopy(RoundsCopy):
    """The sites' attendance within a window of a run."""

    def __init__(self, run: Record, window: Window) -> None:
        super().__init__(run, window)
        self._attendance = Attendance(len(run["site_names"]), window.first)

    def update(self, remote: Remote, run: Record) -> Record:
        attendance, record = self._attendance, run["record"]
        for part in self._news(remote, run, with_sites=True):
            attendance.extend(part.values[:, 0], part.sites)
        return {
            "rounds_per_bucket": attendance.width,
            "round": attendance.rounds.astype(int).tolist(),
            "sites": [
                {"name": name, "left_out": record["left_out"].get(name)}
                | record["sites"].get(name, _UNHEARD)
                | summary
                for name, summary in zip(run["site_names"], attendance.summaries(), strict=True)
            ],
        }
