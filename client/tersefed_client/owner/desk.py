"""Where a daemon logs each run that it is asked for, and holds it to the owner's decisions."""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tersefed_client.owner.chain import SiteLog
from tersefed_client.owner.decisions import Decisions, Verdict
from tersefed_client.owner.requests import Pending, Request
from tersefed_core.errors import InputError
from tersefed_core.privacy import budget
from tersefed_core.privacy.budget import Budget
from tersefed_core.protocol.standing import MOST_HELD, Standing

log = logging.getLogger("tersefed.worker")

_CLAUSES = {"refused": "its owner refused the job", "left": "its owner left the run"}


class Desk:
    """Not safe for threads by itself. `worker` holds the daemon's options, `approve` among them."""

    def __init__(self, state: Path, worker: dict[str, Any]) -> None:
        self.log, self._state, self._worker = SiteLog(state), state, worker
        self._decided, self._spent = _Watch(state / Decisions.file), _Watch(state / budget.FILE)
        self._decisions, self._budget = Decisions.load(state), Budget(state, worker["max_epsilon"])
        self._left = self._budget.left()
        self._pending = Pending.load(state)
        # One that waited under other options is put to the owner again.
        self._keep(own for own in self._pending.requests.values() if own.worker == worker)
        self._logged = {own.run: (own.job, own.uid) for own in self._pending.requests.values()}
        if self._decisions.approved and not worker["approve"]:
            log.warning(
                "This site has approved jobs one by one before. Without --approve, every job "
                "runs at once."
            )
        if self._decisions.paused is not None:
            log.warning("The site is paused. Run `tersefed site resume` to take part again.")

    def hear(self, run: int, opening: dict[str, Any]) -> Request:
        """Raises an OSError if it cannot be logged, and an InputError if too many wait."""
        request = Request(run=run, time=time.time(), opening=opening, worker=self._worker)
        verdict, held = self._verdict(request)[0], self._pending.requests
        if verdict == "undecided" and request.uid not in held and len(held) >= MOST_HELD:
            raise InputError(
                f"{MOST_HELD} runs are already waiting for its owner's approval. Stop some of "
                "them, or ask the owner to decide."
            )
        if self._logged.get(run) != (request.job, request.uid):
            self.log.append("asked", **request.model_dump(exclude={"time"}), verdict=verdict)
            self._logged[run] = request.job, request.uid
        return request

    def admits(self, request: Request) -> bool:
        """If it does not, `standing` says why from now on."""
        verdict, held = self._verdict(request)[0], self._pending.requests
        if verdict != "approved" and (
            request.uid not in held or held[request.uid].job != request.job
        ):
            self._keep([*held.values(), request][-2 * MOST_HELD :])
            waits = "waits for approval. `tersefed site pending` shows it"
            text = waits if verdict == "undecided" else "is turned down, as the owner has decided"
            log.info("Run %d %s.", request.run, text, extra={"run": request.run})
        return verdict == "approved" and self._decisions.paused is None

    def forget(self, uids: list[str]) -> None:
        self._keep(own for own in self._pending.requests.values() if own.uid not in uids)

    def refresh(self) -> bool:
        """Whether the owner has decided anything since the last call. It costs one `stat`."""
        if not self._decided.has_changed():
            return False
        try:
            self._decisions = Decisions.load(self._state)
        except InputError as error:
            log.error(("%s The site stays paused until that is done."), error)
            self._decisions.paused = "its decisions cannot be read"
        self._keep(self._pending.requests.values())
        return True

    def recount(self) -> bool:
        """Whether the budget's file has changed since the last call."""
        if not self._spent.has_changed():
            return False
        try:
            self._left = self._budget.left()
        except InputError:  # no private job runs then, and its refusal says why
            self._left = None
        return True

    def standing(self) -> Standing:
        verdicts = {uid: self._verdict(own) for uid, own in self._pending.requests.items()}
        paused = self._decisions.paused
        return Standing(
            paused="" if paused is None else _with_reason("paused by its owner", paused),
            undecided=[uid for uid, (verdict, _) in verdicts.items() if verdict == "undecided"],
            refused={
                uid: _with_reason(_CLAUSES[verdict], reason)
                for uid, (verdict, reason) in verdicts.items()
                if verdict in _CLAUSES
            },
            max_epsilon=self._budget.max_epsilon,
            epsilon_left=self._left,
        )

    def _verdict(self, request: Request) -> tuple[Verdict, str]:
        verdict, reason = self._decisions.verdict(request)
        needs_none = verdict == "undecided" and not self._worker["approve"]
        return "approved" if needs_none else verdict, reason

    def _keep(self, requests: Iterable[Request]) -> None:
        """Those of them that are still held back."""
        held = {own.uid: own for own in requests if self._verdict(own)[0] != "approved"}
        if held != self._pending.requests:
            self._pending = Pending(requests=held)
            try:
                self._pending.save(self._state)
            except OSError as error:
                log.error("`tersefed site pending` is out of date: %s", error)


class _Watch:
    """Tells when a file has been replaced."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._last = self._stamp()

    def has_changed(self) -> bool:
        last, self._last = self._last, self._stamp()
        return last != self._last

    def _stamp(self) -> object:
        with suppress(OSError):
            status = os.stat(self._path)  # noqa: PTH116 (it runs in every round)
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None


def _with_reason(clause: str, reason: str) -> str:
    return f"{clause}: {reason.rstrip('.')}"[:1000] if reason else clause
