"""The coordinator's status as Prometheus metrics. All are gauges: a crash can rewind a run."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from tersefed_core.coordinator.record import Record

ENDED_RUNS = 100
"""The latest that are reported, so that the number of series stays bounded."""

_FIGURES = {
    "rounds": "Rounds done.",
    "seconds": "Time since round 1.",
    "residual": "The best residual so far, relative to that at the first point.",
    "loss": "The latest loss.",
}
_TRAFFIC = {
    "bytes": ("bytes", "Bytes sent."),
    "float32_bytes": ("bytes_float32", "The same messages with their vectors in float32."),
}
_DISK = {
    "free_bytes": "Free space on the disk of the coordinator's state.",
    "total_bytes": "The size of that disk.",
}
_Sample = tuple[dict[str, str], float | None]


def exposition(status: Record | None) -> bytes:
    """`status` is None if the coordinator cannot be read."""
    return generate_latest(_Collector(status))


@dataclass(frozen=True)
class _Collector:
    """Turns one status into gauges. A status of None means that the coordinator is down."""

    status: Record | None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self.status
        yield _gauge("coordinator_up", "Whether the coordinator answers.", [({}, bool(status))])
        if status is None:
            return
        sites = [site for site in status["sites"] if site["state"] not in ("revoked", "expired")]
        online = [({"site": site["name"]}, site["online"]) for site in sites]
        yield _gauge("site_online", "Whether the site's worker is connected.", online)
        heard = [({"site": site["name"]}, site["last_seen"]) for site in sites]
        yield _gauge("site_last_contact_timestamp_seconds", "When it was last heard.", heard)
        left = [({"site": site["name"]}, site["epsilon_left"]) for site in sites]
        yield _gauge("site_epsilon_left", "What is left of its privacy budget.", left)
        for name, meaning in _DISK.items():
            yield _gauge(f"disk_{name}", meaning, [({}, status["disk"][name])])
        began = [run["waiting_since"] for run in status["runs"] if run["waiting_since"]]
        wait = max(time.time() - min(began), 0) if began else 0
        yield _gauge("oldest_wait_seconds", "The longest that a run has now waited.", [({}, wait)])

        runs = [({"run": str(run["id"]), "name": run["name"]}, run) for run in status["runs"]]
        states = [(key | {"status": r["status"], "method": r["method"]}, 1) for key, r in runs]
        yield _gauge("run_status", "1, with the run's status and method as labels.", states)
        for name, meaning in _FIGURES.items():
            yield _gauge(f"run_{name}", meaning, [(key, run[name]) for key, run in runs])
        for name, (field, meaning) in _TRAFFIC.items():
            traffic = [
                (key | {"direction": way}, run[f"{field}_{way}"])
                for key, run in runs
                for way in ("up", "down")
            ]
            yield _gauge(f"run_{name}", meaning, traffic)
        quality = [
            (key | {"metric": name}, value)
            for key, run in runs
            for name, value in run["metrics"].items()
        ]
        yield _gauge("run_metric", "The task's latest pooled metrics.", quality)


def _gauge(name: str, meaning: str, samples: Iterable[_Sample]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"tersefed_{name}", meaning)
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name, labels, float(value))
    return family
