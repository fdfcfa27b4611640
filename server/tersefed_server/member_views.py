"""What a site may ask about: the runs that it took part in, and no others."""

import json
from dataclasses import dataclass

from tersefed_core.coordinator.record import Record, headline
from tersefed_core.errors import InputError
from tersefed_server.redaction import record_for, took_part
from tersefed_server.views import Views

_FACTS = ("id", "uid", "submitter", "submitted", "started", "ended", "waiting_since")
_BY_SITE = {"by": "site", "folds": "site", "site_estimates": True, "objective": "worst-site"}
"""The settings of [task] that put each site's own figures into the model."""


@dataclass
class MemberViews:
    """`Views` for one site."""

    views: Views
    site: str
    since: float
    """When its name was last revoked. Whoever holds it now may be somebody else."""

    def status(self, ended_runs: int) -> Record:
        latest = self.views.store.latest_at(self.site, ended_runs or -1)
        runs = [self._copy(self.views.live(run)) for run in reversed(latest) if self._is_own(run)]
        return {
            "runs": [{key: run[key] for key in _FACTS} | headline(run["record"]) for run in runs],
            "run_count": len(runs),
            "sites": [own for own in self.views.everyone() if own["name"] == self.site],
            "users": [],
        }

    def run(self, number: int, after_event: int, measured_since: int) -> Record:
        self.admit(number)
        run = self.views.run(number, after_event, measured_since)
        measurements = run["measurements"] if took_part(self.site, run["record"]) else []
        return self._copy(run) | {"events": [], "measurements": measurements}

    def admit(self, number: int) -> Record:
        """Says the same of a run that is another's, and of one that does not exist."""
        store = self.views.store
        if number in store.numbers() and self._is_own(run := store.describe(number)):
            return run
        raise InputError(
            f"{self.site} took part in no run {number}. `tersefed status` lists those that it did."
        )

    def admit_to_result(self, number: int) -> list[str]:
        """Returns the run's sites."""
        run = self.admit(number)
        if not run["ended"]:
            raise InputError(f"Run {number} has not ended. Add --wait.")
        task = run["record"]["job"].get("task", {})
        for key, value in _BY_SITE.items():
            if task.get(key) == value:
                raise InputError(
                    f"Run {number} has task.{key} = {json.dumps(value)}, so its result holds "
                    "figures of single sites. Ask the operator for it."
                )
        return list(run["site_names"])

    def _is_own(self, run: Record) -> bool:
        asked = self.site in run["site_names"] and run["submitted"] > self.since
        return asked and (not run["ended"] or took_part(self.site, run["record"]))

    def _copy(self, run: Record) -> Record:
        record = record_for(self.site, run["record"], run["site_names"])
        return {key: run[key] for key in (*_FACTS, "starts", "site_names")} | {"record": record}
