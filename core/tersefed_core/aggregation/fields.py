"""The reductions of a reply's fields, and the queries in which a task asks for such fields.

With p_m the share of site m, and v_m its value:

    reduction        in a method's round           in a task's query
    Sum              Σ p_m v_m                     Σ v_m
    Coded            Σ p_m v_m, of coded vectors
    Norm             Σ p_m v_m and √Σ (p_m v_m)²
    PerSiteNumber    each site's v_m
    PerSite                                        each site's document

Each has `zero`, the total of no replies, and `add`. A single number also has `weigh`, which runs
at the site.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from math import hypot
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.arrays import Array, Vector
from tersefed_core.codecs.codec import Space
from tersefed_core.documents import Document
from tersefed_core.protocol.packets import Packet


@dataclass(frozen=True)
class Sum:
    """A float64 number or array that is added over the sites, in the order of their names.

    In a method's round the site multiplies it by its share first. Its shape and finiteness are
    checked on arrival, and it costs eight bytes a value.

    Args:
        shape: That of the array. The default is a single number.

    Example:
        fields = {"loss": Sum(), "counts": Sum((10,))}
    """

    shape: tuple[int, ...] = ()

    def zero(self) -> Any:
        return np.zeros(self.shape) if self.shape else 0.0

    def weigh(self, value: float, share: float) -> float:
        return share * value

    def add(self, total: Any, value: Any, site: str, share: float) -> Any:
        total += value
        return total


@dataclass(frozen=True)
class Coded:
    """A vector that travels as a packet, and is added with the site's share as its weight.

    The share is applied as the packet is decoded. Scaling the vector first would change what a
    codec with a fixed range, such as float16, makes of it.

    Args:
        space: The vector's shapes and dtype. The default is the method's `space`.

    Example:
        fields = {"change": Coded()}
    """

    space: Space | None = None

    def zero(self) -> Vector:
        assert self.space
        return np.zeros(self.space.size, self.space.dtype)

    def add(self, total: Vector, value: Packet, site: str, share: float) -> Vector:
        value.add_to(total, share)
        return total


@dataclass(slots=True)
class Norms:
    """What the norms of the sites' vectors v_m say about the norm of Σ p_m v_m."""

    bound: float = 0.0
    """Σ p_m‖v_m‖, which it cannot exceed."""
    likely: float = 0.0
    """√Σ p_m²‖v_m‖², its likely size if the vectors are independent."""


@dataclass(frozen=True)
class Norm:
    """The norm of a vector that stays at the site, such as a coding error. Its total is `Norms`.

    Example:
        fields = {"error": Norm()}  # total["error"].bound bounds the error of the sum
    """

    def zero(self) -> Norms:
        return Norms()

    def weigh(self, value: float, share: float) -> float:
        return share * value

    def add(self, total: Norms, value: float, site: str, share: float) -> Norms:
        total.bound += abs(value)
        total.likely = hypot(total.likely, value)
        return total


class _BySite:
    """The exception to summing: the coordinator sees whose value is whose."""

    def zero(self) -> dict[str, Any]:
        return {}

    def add(self, total: dict[str, Any], value: Any, site: str, share: float) -> dict[str, Any]:
        total[site] = value
        return total


@dataclass(frozen=True)
class PerSiteNumber(_BySite):
    """One number for each site, with no weight, where no sum will do. Its total is a dict by site.

    Example:
        fields = {"slope": PerSiteNumber()}  # max(total["slope"].values())
    """

    def weigh(self, value: float, share: float) -> float:
        return value


@dataclass(frozen=True)
class PerSite(_BySite):
    """One document for each site, where no sum will do."""

    parse: Callable[[Document], Any]
    """Runs as the reply arrives. A ValueError from it refuses that site's reply by name."""


Number = Sum | Norm | PerSiteNumber
Reduction = Number | Coded | PerSite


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
