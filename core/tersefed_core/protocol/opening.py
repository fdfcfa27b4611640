"""The document of an OPEN: the whole job, who asks for it, and of which sites."""

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

UID_LENGTH = 16
MOST_NAMED, _SAMPLE = 200, 20
"""Each site gets the list, so its cost grows as its square. A longer one goes as a digest."""


def opening(
    job: Mapping[str, Any],
    sites: Sequence[str],
    uid: str = "",
    submitter: str = "",
    alone: bool = False,
    init: bool = False,
) -> dict[str, Any]:
    """`job` has its `task` and `seed`, and any other key that is not at its default.

    `submitter` is empty for whoever holds the coordinator's own folder, as in a simulation.
    """
    members: dict[str, Any] = {"names": list(sites)}
    if len(sites) > MOST_NAMED:
        digest = sha256(json.dumps(members["names"]).encode()).hexdigest()
        members = {"names": list(sites[:_SAMPLE]), "count": len(sites), "sha256": digest}
    rules = {key: value for key, value in job.get("sites", {}).items() if key != "names"}
    told = {**job, "sites": rules, "members": members, "by": submitter}
    told |= {"alone": alone, "init": init}
    # It is as long without a uid, so that a simulation counts the same bytes.
    told["uid"] = uid.rjust(UID_LENGTH, "0")
    return {key: value for key, value in told.items() if value or key == "seed"}


def job_of(told: Mapping[str, Any]) -> dict[str, Any]:
    """What the analyst wrote, out of an OPEN's fields."""
    about = "members", "by", "alone", "init", "uid"
    return {key: value for key, value in told.items() if key not in about}
