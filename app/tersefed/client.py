"""Operating a coordinator from Python."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf, ulp
from pathlib import Path
from typing import Self, TypeVar

from tersefed.result import Result, with_warnings
from tersefed.rounds import Follower, OnRound
from tersefed.start import Start, starting_model
from tersefed_client.connection import UnreachableError
from tersefed_client.remote import Remote
from tersefed_core.coordinator.record import Record
from tersefed_core.errors import InputError, TersefedError, no_such_run
from tersefed_core.job import Job, JobSource
from tersefed_core.results import CurvePoint
from tersefed_proto.curves import curve_points
from tersefed_proto.identity import IDENTITY_FILE

T = TypeVar("T")
WEEK = 7 * 24 * 3600.0
_PATIENCE_SECONDS = 5.0
"""How long a call waits for a coordinator that is only just starting."""
_BEYOND = 2**53
"""No run and no round has this number."""


class Client:
    """An operator's or a viewer's calls to a coordinator.

    Args:
        state: The coordinator's own folder, or one that an operator or a viewer has joined.
            With a site's folder, it reads only the runs that the site took part in.

    Example:
        with tersefed.Client("hub") as client:
            result = client.wait(client.submit("job.toml"))
    """

    def __init__(self, state: str | Path) -> None:
        self._remote = Remote(Path(state) / IDENTITY_FILE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._remote.close()

    def invite(self, name: str, role: str = "site", expires: float = WEEK) -> str:
        """A join token, which enrols one caller.

        Args:
            name: The caller's name.
            role: "site", "operator" or "viewer".
            expires: The seconds within which the token must be used.
        """
        return self._ask(self._remote.invite, name, role, expires)

    def revoke(self, name: str) -> list[str]:
        """Ends the identity of this name at once. A run that needs that site fails.

        An operator's unused invitations end too. Returns the names that they were for.
        """
        return self._ask(self._remote.revoke, name)

    def submit(self, job: JobSource, init: Start | None = None) -> int:
        """Queues a job, and returns the run's id. Once this returns, no crash loses the job.

        Args:
            job: A TOML file or a dict.
            init: The model to start from: a result or its folder, or a state dict or its file.
        """
        parsed, model = Job.load(job), starting_model(init)
        # A submission is never repeated, so a cheap question shows first that it can land.
        with suppress(InputError):
            self._ask(self._remote.describe, _BEYOND)
        try:
            return self._remote.submit(parsed, model)
        except UnreachableError as error:
            raise UnreachableError(
                f"{error} It may have accepted the job, so check `tersefed status` before you "
                "submit it again."
            ) from None

    def stop(self, run: int) -> None:
        """Ends a queued or running run, which keeps its best model so far."""
        self._ask(self._remote.stop, _checked(run))

    def delete(
        self, *runs: int, older_than: float | None = None, dry_run: bool = False
    ) -> list[int]:
        """Deletes ended runs with all that is stored of them, and returns their ids.

        Args:
            runs: Their ids.
            older_than: In place of ids: all that ended more than so many seconds ago.
            dry_run: Only say which would go.
        """
        if bool(runs) == (older_than is not None) or not (older_than or 0) >= 0:
            raise InputError("Say which runs to delete: either their ids, or --older-than AGE.")
        seconds = 0.0 if older_than is None else max(older_than, ulp(0))  # 0 means "not given"
        return self._ask(self._remote.delete, list(map(_checked, runs)), seconds, dry_run)

    def audit(self, since: float = 0.0) -> list[Record]:
        """Who did what from the Unix time `since` on, oldest first.

        Each entry has an `id`, a `time`, `who`, an `action`, its `subject` and a `detail`.
        """
        return self._ask(self._remote.audit, since)

    def status(self, ended_runs: int = 0) -> Record:
        """`runs`, `sites`, `users` and `disk`. `ended_runs` keeps only so many ended runs."""
        return self._ask(self._remote.status, ended_runs)

    def describe(self, run: int) -> Record:
        """One run's `record` (as in result.json), `events` and `measurements`."""
        return self._ask(self._remote.describe, _checked(run))

    def wait(
        self,
        run: int,
        watch: Callable[[Record], None] | None = None,
        on_round: OnRound | None = None,
    ) -> Result:
        """Waits through any outage for the run to end.

        `watch` gets its `record` and its new `events` a few times a second. `on_round` gets each
        row of its curve once, from the first.
        """
        remote, seconds, last_event = self._remote, 0.0, 0
        uid, follower = None, None if on_round is None else Follower(on_round)
        while True:
            ask = partial(remote.describe, _checked(run), seconds, last_event, _BEYOND)
            news = remote.persist(ask, inf)
            if (uid := uid or news["uid"]) != news["uid"]:
                raise TersefedError(
                    f"Run {run} was lost when the coordinator was restored from a backup, and "
                    "another job has its number. Submit the job again."
                )
            if watch:
                watch(news)
            if news["ended"]:
                result = remote.persist(lambda: self.result(run), inf)
                if follower:
                    follower.see(result.curve, ended=True)
                return result
            if follower:
                latest = remote.persist(partial(self._rounds_after, run, follower.told), inf)
                follower.see(latest, ended=False)
            seconds = 0.25 if watch or follower else 20.0
            last_event = max((event["id"] for event in news["events"]), default=last_event)

    def result(self, run: int, now: bool = False) -> Result:
        """The result of a run that has ended.

        With `now`, a run that goes on gives the model that a stop would keep, with no metrics.
        """
        description = self.describe(run)
        record = description["record"]
        if not description["ended"]:
            if not now:
                raise InputError(
                    f"Run {run} is {record['status']}, so it has no result yet. Add --wait to wait "
                    "for it, or --now to take its current model."
                )
            message = f"This is its model after about {record['rounds']:,} rounds. The run goes on."
            sites = {name: own | {"metrics": {}} for name, own in record["sites"].items()}
            record |= {"status": "running", "message": message, "metrics": {}, "sites": sites}
        curve = list(curve_points(self._remote.curve(run), description["measurements"]))
        return with_warnings(Result(record, self._remote.model(run, now), curve))

    def _rounds_after(self, run: int, after: int) -> list[CurvePoint]:
        """The metrics are fetched last, so that no round that has some comes without them."""
        parts = [*self._remote.curve(run, after)]
        measured = self._remote.describe(run, 0.0, _BEYOND, after)["measurements"]
        return [*curve_points(parts, measured)]

    def _ask(self, call: Callable[..., T], *arguments: object) -> T:
        try:
            return self._remote.persist(partial(call, *arguments), _PATIENCE_SECONDS)
        except UnreachableError as error:
            raise UnreachableError(
                f"{error} Check that `tersefed serve` is running there."
            ) from None


def _checked(run: int) -> int:
    if not 0 < run < _BEYOND:
        raise no_such_run(run)
    return run
