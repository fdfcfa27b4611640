"""The tasks and data sets that a worker's owner offers. A job picks among them by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tersefed_core.errors import InputError, listing
from tersefed_core.tasks.agreement import TaskFactory, TaskSpec

UNNAMED = ""
"""The key of the one that a job gets if it names none."""

T = TypeVar("T")


@dataclass(frozen=True)
class Offer:
    """Each by its name, in lower case."""

    tasks: Mapping[str, TaskFactory]
    data: Mapping[str, Path]

    def pick(self, spec: TaskSpec) -> tuple[TaskFactory | None, Path | None]:
        name = getattr(spec, "name", None)
        task = picked(self.tasks, name, "task.name", "--task") if spec.kind == "custom" else None
        return task, picked(self.data, spec.data, "task.data", "--data")


def picked(offered: Mapping[str, T], name: str | None, key: str, option: str) -> T | None:
    """None if nothing is offered or named."""
    if (own := (name or UNNAMED).lower()) in offered or not (offered or name):
        return offered.get(own)
    names = listing(sorted(filter(None, offered)), most=30)
    if not name:
        raise InputError(f"The site offers a choice: {names}. Set {key} to one of them.")
    raise InputError(
        f"{key} is '{name}', and the site offers {names or 'nothing by name'}. Change that, or "
        f"ask its owner to start the worker with {option} {name}=..."
    )
