"""The data owner's floor. It imports no library, as the commands' help shows its defaults."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Floor:
    """The owner's limits on how few rows may stand behind anything that leaves the site."""

    min_rows: int = 10
    min_count: int = 5
