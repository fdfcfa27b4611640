"""A run that the site is asked to take part in, and the list of those that it holds back."""

import json
from hashlib import sha256
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from tersefed_client.owner.stored import Stored
from tersefed_core.errors import printable

ID_DIGITS = 12


class Request(BaseModel):
    """All that the owner is shown, and that the log keeps."""

    run: int
    time: float
    opening: dict[str, Any]
    """The fields of its OPEN."""
    worker: dict[str, Any]
    """The worker's options, on which it depends what the job could read and send."""

    @property
    def uid(self) -> str:
        return printable(str(self.opening.get("uid"))[:100])

    @property
    def is_private(self) -> bool:
        return self.section("privacy").get("epsilon") is not None

    def section(self, key: str) -> dict[str, Any]:
        """The coordinator wrote it, so it may be anything."""
        section = self.opening.get(key)
        return section if isinstance(section, dict) else {}

    @property
    def job(self) -> str:
        """The same for two runs only if the job, who asks for it and its members all are."""
        return digest({key: own for key, own in self.opening.items() if key != "uid"})

    @property
    def id(self) -> str:
        return self.job[:ID_DIGITS]


class Pending(Stored):
    """The unfinished runs that wait for the owner or were refused, by uid."""

    file: ClassVar[str] = "pending.json"
    if_deleted: ClassVar[str] = "the coordinator then asks again"

    requests: dict[str, Request] = Field(default_factory=dict)


def digest(fields: dict[str, Any]) -> str:
    return sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
