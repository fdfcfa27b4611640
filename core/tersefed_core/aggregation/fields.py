"""What a task may ask of the sites: a query, whose reply has named fields with reductions."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document


@dataclass(frozen=True)
class Sum:
    """A float64 array that is added over the sites, in the order of their names.

    A reply in which it has another shape, or is not finite, is refused. In a query no weight is
    applied. It costs eight bytes a value.
    """

    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class PerSite:
    """One value for each site. It is the exception, as the coordinator sees whose it is."""

    parse: Callable[[Document], Any]
    """Runs as the reply arrives. A ValueError from it refuses that site's reply by name."""


@dataclass(frozen=True)
class Query:
    """One exchange between a task's side at the coordinator and its sites."""

    topic: str
    fields: Mapping[str, Sum | PerSite]
    """A reply holds exactly these."""
    given: Document = field(default_factory=Document)
    """All that the sites are told, so that they answer without state."""
    point: Vector | None = None
    """What a report is about. It travels only if the replica does not hold it."""
    is_round: bool = False
    """It counts as a round, and goes to the training sites, all of which have to answer."""


Reply = Mapping[str, ArrayLike | Document]
"""A site's answer by field: an array for a `Sum`, and a document for a `PerSite`."""


@dataclass(frozen=True)
class Totals:
    """The replies to one query, reduced."""

    sums: dict[str, Array]
    per_site: dict[str, dict[str, Any]]
    """What `parse` gave, by field and then by site in name order."""
    sites: list[str]
    """Those that answered, in name order."""


T = TypeVar("T")
Dialogue = Generator[Query, Totals, T]
"""Yields each query, gets its totals, and in the end returns T."""
