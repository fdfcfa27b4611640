"""Whose fault an unexpected exception is: tersefed's, or that of code which a user gave it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from tersefed_core.errors import TersefedError

_OURS = {"tersefed_core", "numpy", "scipy", "pydantic", *sys.stdlib_module_names}
"""The core, and the libraries that it calls with no code of a user's in between."""


class OwnFaultError(TersefedError):
    """A bug in tersefed, which no change to the job, the data or a site should have to mend."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"This is a fault in tersefed, and not in the job or at any site. Please report it: "
            f"{cause}"
        )

    @classmethod
    def at_coordinator(cls, error: Exception) -> "OwnFaultError":
        return cls(f"{type(error).__name__} at the coordinator: {error}")


def is_own_fault(error: BaseException) -> bool:
    """Whether only tersefed's code was running, and the machine itself did not fail it."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames}
    return packages <= _OURS and not isinstance(error, MemoryError | OSError)


@contextmanager
def own_code() -> Iterator[None]:
    """Around the coordinator's side of a task, whose input was checked as it arrived."""
    try:
        yield
    except (TersefedError, MemoryError):
        raise
    except Exception as error:
        raise OwnFaultError.at_coordinator(error) from error
