"""What the owner has decided. Each decision is in the log before it takes effect."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Literal

from filelock import FileLock
from pydantic import Field, PositiveFloat

from tersefed_client.owner.chain import SiteLog
from tersefed_client.owner.requests import Request, digest
from tersefed_client.owner.stored import Stored
from tersefed_core.files import writing_to

Verdict = Literal["approved", "undecided", "refused", "left"]


class Decisions(Stored):
    """Jobs go by `Request.job`, and runs by uid. A text is the owner's reason, or empty."""

    file: ClassVar[str] = "decisions.json"
    if_deleted: ClassVar[str] = "every approval, refusal and pause is then forgotten"

    approved: dict[str, str] = Field(default_factory=dict)
    """Each with the digest of the worker's options. Under others, it would read or send more."""
    refused: dict[str, str] = Field(default_factory=dict)
    left: dict[str, str] = Field(default_factory=dict)
    paused: str | None = None
    max_epsilon: PositiveFloat | None = None

    def verdict(self, request: Request) -> tuple[Verdict, str]:
        job = request.job
        if request.uid in self.left:
            return "left", self.left[request.uid]
        if job in self.refused:
            return "refused", self.refused[job]
        return "approved" if self.approved.get(job) == digest(request.worker) else "undecided", ""

    def approve(self, request: Request) -> None:
        self.refused.pop(request.job, None)
        self.approved[request.job] = digest(request.worker)

    def refuse(self, request: Request, reason: str) -> None:
        self.approved.pop(request.job, None)
        self.refused[request.job] = reason


@contextmanager
def deciding(state: Path, event: str, **facts: object) -> Iterator[Decisions]:
    """Logs and saves what the block changes."""
    with writing_to(state), FileLock(state / f".{Decisions.file}.lock", mode=0o600):
        decisions = Decisions.load(state)
        yield decisions
        SiteLog(state).append(event, by=_account(), **facts)
        decisions.save(state)


def _account() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "the owner"
