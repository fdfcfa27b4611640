"""The reductions of a reply's fields, and the queries in which a task asks for such fields.

With p_m the share of site m, and v_m its value:

    reduction        in a method's round           in a task's query
    Sum              Σ p_m v_m                     Σ v_m
    Coded            Σ p_m v_m, of coded vectors
    Rounded          Σ p_m v_m, on a shared grid
    Norm             Σ p_m v_m and √Σ (p_m v_m)²
    Extreme          the largest or the least v_m
    PerSiteNumber    each site's v_m
    PerSite                                        each site's document

All but the last two can be masked (terms.py). For a run with no masks, each has `zero`, the total
of no replies, `add` and `close`. A single number also has `weigh`, which runs at the site.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from math import hypot, inf
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.arrays import Array, Vector
from tersefed_core.codecs.codec import Space
from tersefed_core.documents import Document
from tersefed_core.protocol.packets import Packet


class _Field:
    def close(self, total: Any) -> Any:
        """The total as it is handed on, once every reply is in."""
        return total


@dataclass(frozen=True)
class Sum(_Field):
    """A float64 number or array that is added over the sites, in the order of their names.

    In a method's round the site multiplies it by its share first. Its shape and finiteness are
    checked on arrival, and it costs eight bytes a value. Under masks a single number keeps at least
    ten digits, whatever its size. An array is exact to 1e-26, at 20 bytes a value.

    Args:
        shape: That of the array. The default is a single number.
        within: For fewer bytes under masks: the precision needed, and a size that the sum is
            unlikely to pass. A sum that does pass it costs another trip.

    Example:
        fields = {"loss": Sum(), "counts": Sum((10,))}
    """

    shape: tuple[int, ...] = ()
    within: tuple[float, float] | None = None

    def zero(self) -> Any:
        return np.zeros(self.shape) if self.shape else 0.0

    def weigh(self, value: float, share: float) -> float:
        return share * value

    def add(self, total: Any, value: Any, site: str, share: float) -> Any:
        total += value
        return total


def count(shape: tuple[int, ...] = (), most: float = 2**31 - 1) -> Sum:
    """For a query: whole numbers, which come out exact."""
    return Sum(shape, (1, most))


@dataclass(frozen=True)
class Coded(_Field):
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


@dataclass(frozen=True)
class Rounded:
    """A vector that all sites rotate alike and round on one grid, so that a few bits can be summed.

    Only a masked run has these. A site gives the vector itself, and the `Ask` a `Forecast`.
    """

    space: Space


@dataclass(frozen=True, slots=True)
class Forecast:
    """What a method expects of the sum of a `Rounded` field. A wrong one costs a trip, no more."""

    size: float | None = None
    """The likely norm of the sum less `around`. The default is the last, or else it is measured."""
    precision: float = 2.0**-6
    """The likely norm of the rounding error, as a share of `size`."""
    margin: float = 2.0
    """The sum should fit if it is up to this many times `size`."""
    around: Vector | None = None
    bits: int | None = None
    """If given, a value takes this many bits, and the precision follows."""


@dataclass(slots=True)
class Norms:
    """What the norms of the sites' vectors v_m say about the norm of Σ p_m v_m."""

    bound: float = 0.0
    """Σ p_m‖v_m‖, which it cannot exceed."""
    likely: float = 0.0
    """√Σ p_m²‖v_m‖², its likely size if the vectors are independent."""


@dataclass(frozen=True)
class Norm(_Field):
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


@dataclass(frozen=True)
class Extreme(_Field):
    """The largest of the sites' numbers or the least, with no weight. None is below zero.

    Under masks it is a bound that errs by at most a quarter, from a count of sites by size.
    """

    least: bool = False

    def zero(self) -> float:
        return inf if self.least else 0.0

    def weigh(self, value: float, share: float) -> float:
        return max(value, 0.0)

    def add(self, total: float, value: float, site: str, share: float) -> float:
        return min(total, value) if self.least else max(total, value)


class _BySite(_Field):
    """The exception to summing: the coordinator sees whose value is whose."""

    def zero(self) -> dict[str, Any]:
        return {}

    def add(self, total: dict[str, Any], value: Any, site: str, share: float) -> dict[str, Any]:
        total[site] = value
        return total


@dataclass(frozen=True)
class PerSiteNumber(_BySite):
    """One number for each site, with no weight, where no sum will do. Its total is a dict by site.

    Masks cannot hide it, so a site sends it only with its owner's consent.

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


@dataclass(frozen=True)
class OwnFigures(Document):
    """The value of a `PerSite` field that holds figures on the site's own rows, such as its loss.

    Asked for at many points they would show its gradient, so a site with partners sends `bare`.
    """

    bare: Document = field(default_factory=Document)


Number = Sum | Norm | Extreme | PerSiteNumber
Reduction = Number | Coded | Rounded | PerSite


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
    whole: bool = False
    """A report of the training sites that is of no use unless all answer, so no part is opened."""
    keyed: bool = False
    """In the set-up: the sites share a secret for it, which the coordinator does not learn."""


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
