"""Exact pooled quantiles (R's type 7), from sums of whole numbers. Both halves are here.

A float's bits, read as an integer, are a key that sorts as the float does and grows about as its
logarithm. Each wanted order statistic lies in a bracket of keys. In each query the sites count a
bracket's rows between some cuts, and sum their keys and squared keys. The cell that holds the rank
is the next bracket. The sums give the value once a bracket holds one value or only two rows.

Beyond the answer, the coordinator learns:

- how many values are negative, zero and positive, and the mean and variance of their keys;
- a histogram of the middle, with 5 cuts and one more for every 20 rows, up to 32 for each sign. For
  the quartiles of positive values it ends 1.8 deviations of the keys from their mean. Of the tails
  beyond, it learns only the counts within factors of 2^120;
- finer counts, and the same sums, within each cell that holds an answer. Take the values in the
  last brackets as shown: the order statistics themselves, and a few neighbours of each;
- for 0 and 1, nothing of the tails, as a site offers its own least or largest value alone. Take
  each of those as shown, without the site's name.

No value is linked to a site, a row or another sample. But a site cannot tell which brackets are
needed, so a coordinator that departs from the protocol can find any value of a sample. The caller
keeps to the floor: it asks only about samples that it knows to be large enough.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from math import ceil, floor, isqrt, nan, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError

QUANTILES = "quantiles"
_PLAIN = Query(QUANTILES, {})
_TOP = 0x7FF << 52
"""The key of infinity."""
_EVEN, _FIRST, _AIMED = 16, 32, 48
"""Cuts over a whole bracket, which bound the trips at 18; over the middle; and near an answer."""
_ROWS_TO_A_CELL, _FARTHEST = 20, 3.0
_BLOCK = 1 << 13
_DIGITS = ((0, 3), (3, 8))
"""Where the sums of the keys and of their squares lie, among digits of 32 bits."""


class _Part(IntEnum):
    """What a site offers of a sample."""

    ALL = 0
    LEAST = 1
    LARGEST = 2


class _Probe(NamedTuple):
    """A question about the keys in (low, high], with `aimed` cuts from `first` to `last`."""

    sample: int
    part: int
    low: int = -_TOP - 1
    high: int = _TOP
    even: int = 0
    first: int = -1
    last: int = 0
    aimed: int = 2

    def edges(self) -> list[int]:
        cuts = _grid(self.low, self.high, self.even + 1) + _grid(self.first, self.last, self.aimed)
        return [self.low, *sorted({cut for cut in cuts if self.low < cut < self.high}), self.high]


@dataclass(frozen=True)
class _Search:
    probe: _Probe
    ranks: list[int]
    """Those wanted, from 0."""
    below: int = 0
    rows: int | None = None


def pooled_quantiles(
    wanted: Sequence[Sequence[float]], like: Query = _PLAIN
) -> Dialogue[list[Array]]:
    """The coordinator's half. `wanted` has each sample's probabilities. An empty sample gives NaN.

    Each query is `like` with its own fields, and one more array in what it gives. So the caller
    sets the topic, and tells the sites which samples it means.
    """
    chances: dict[tuple[int, int], list[float]] = defaultdict(list)
    for sample, own in enumerate(wanted):
        for chance in own:
            chances[sample, _part(chance)].append(chance)
    searches = [_Search(_Probe(*source), []) for source in chances]
    sizes: dict[tuple[int, int], int] = {}
    found: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    while searches:
        cells, digits = yield from _ask(searches, like)
        asked, searches = searches, []
        for search, counts, sums in zip(asked, cells, digits, strict=True):
            source = search.probe[:2]
            if search.rows is None:
                sizes[source] = size = sum(counts)
                ranks = {rank for chance in chances[source] for rank in _ranks(size, chance)[:2]}
                search = replace(search, ranks=sorted(ranks) if size else [])
            elif search.rows != sum(counts):
                raise InputError("The sites' rows changed during the job. Run it again.")
            searches += _narrow(search, counts, sums, found[source])

    def quantile(sample: int, chance: float) -> float:
        source = sample, _part(chance)
        if not sizes[source]:
            return nan
        *ranks, weight = _ranks(sizes[source], chance)
        lower, upper = (_value(found[source][int(rank)]) for rank in ranks)
        return lower if lower == upper else (1 - weight) * lower + weight * upper

    return [np.array([quantile(n, chance) for chance in own]) for n, own in enumerate(wanted)]


def tell_quantiles(keys_of: Callable[[int], Array], given: Document) -> Reply:
    """A site's half. `keys_of` gives the `sorted_keys` of its values of a sample."""
    keys_of = lru_cache(1)(keys_of)
    cells, digits = [], []
    for probe in (_Probe(*row) for row in given.arrays[QUANTILES].tolist()):
        if not (0 <= probe.even <= _EVEN and 0 <= probe.aimed <= _AIMED and probe.sample >= 0):
            raise PacketError("it asks for a quantile with too many cuts")
        keys = keys_of(probe.sample)
        keys = (keys, keys[:1], keys[-1:])[_Part(probe.part)]
        places = np.searchsorted(keys, np.array(probe.edges(), np.int64), "right")
        cells.append(np.diff(places))
        digits.append(_sum_keys(keys[places[0] : places[-1]]))
    return {"cells": np.concatenate(cells), "digits": np.array(digits)}


def _ask(searches: list[_Search], like: Query) -> Dialogue[tuple[list[list[int]], list[list[int]]]]:
    """For each bracket, the rows in its cells, and the sums of its keys and of their squares."""
    ends = np.cumsum([len(own.probe.edges()) - 1 for own in searches])
    most = max(own.rows or 2**31 - 1 for own in searches)
    fields = {"cells": count((int(ends[-1]),), most), "digits": count((len(searches), 8), 2.0**40)}
    probes = {QUANTILES: np.array([own.probe for own in searches], np.int64)}
    given = Document(like.given.fields, like.given.arrays | probes)
    sums = (yield replace(like, fields=fields, given=given)).sums
    cells, digits = (np.rint(sums[name]).astype(np.int64) for name in fields)
    return [own.tolist() for own in np.split(cells, ends[:-1])], [
        [sum(digit << 32 * n for n, digit in enumerate(row[start:end])) for start, end in _DIGITS]
        for row in digits.tolist()
    ]


def _narrow(
    search: _Search, counts: list[int], sums: list[int], found: dict[int, int]
) -> list[_Search]:
    """Puts the keys that are now known in `found`, and returns the searches for the others."""
    edges, is_first = search.probe.edges(), search.rows is None
    summed = sum(counts) - (counts[1] if is_first else 0)  # zeros add nothing to the sums
    total, scatter = sums[0], summed * sums[1] - sums[0] ** 2
    searches, end = [], search.below
    for low, high, rows in zip(edges, edges[1:], counts, strict=False):
        below, end = end, end + rows
        if not (ranks := [rank for rank in search.ranks if below <= rank < end]):
            continue
        sign = 1 if low >= 0 else -1
        if high - low == 1:
            found |= dict.fromkeys(ranks, high)
        elif not scatter:
            found |= dict.fromkeys(ranks, sign * total // summed)
        elif rows == summed == 2:
            found[below], found[below + 1] = (
                (sign * total + side * isqrt(scatter)) // 2 for side in (-1, 1)
            )
        else:
            # At least so many rows lie at or below the first rank, and at or above the last.
            under, over = ranks[0] - below + 1, end - ranks[-1]
            if is_first or 2 * rows > summed:
                mean, deviation = sign * total // summed, isqrt(scatter) // summed + 1
                first = mean - ceil(deviation * _cantelli(under / summed)) - 1
                last = mean + ceil(deviation * _cantelli(over / summed))
            else:
                first, last = _interpolate(low, high, under, over, rows)
            aimed = min(rows // _ROWS_TO_A_CELL + 5, _FIRST) if is_first else _AIMED
            cuts = (_EVEN, max(first, low), min(last, high), aimed) if rows > 2 else (0, 0, 0, 0)
            probe = _Probe(*search.probe[:2], low, high, *cuts)
            searches.append(_Search(probe, ranks, below, rows))
    return searches


def _cantelli(share: float) -> float:
    """No such share of any rows lies further to one side of their mean, in deviations."""
    return min(sqrt((1 - share) / share), _FARTHEST)


def _interpolate(low: int, high: int, under: int, over: int, rows: int) -> tuple[int, int]:
    """Where the ranks are likely to lie, if the bracket's rows are about evenly spread."""
    start, stop = (_value(min(max(key, 1 - _TOP), _TOP - 1)) for key in (low, high))
    margin = 1.5 / sqrt(rows) + 0.01 * (rows > 2000)  # chance, and the slope of a wide cell
    shares = max(under / (rows + 1) - margin, 1e-4), min(1 - over / (rows + 1) + margin, 1 - 1e-4)
    first, last = sorted_keys([start + share * (stop - start) for share in shares]).tolist()
    return first, last


def _part(chance: float) -> int:
    if not 0 <= chance <= 1:
        raise ValueError(f"{chance} is no probability")
    return _Part.LEAST if chance == 0 else _Part.LARGEST if chance == 1 else _Part.ALL


def _ranks(size: int, chance: float) -> tuple[int, int, float]:
    """The two order statistics, and the weight of the upper one, rounded as in R."""
    index = 1 + (size - 1) * chance
    return floor(index) - 1, ceil(index) - 1, index - floor(index)


def _grid(first: int, last: int, points: int) -> list[int]:
    span, steps = last - first, max(points - 1, 1)
    return [first + span * step // steps for step in range(points)]


def sorted_keys(values: ArrayLike) -> Array:
    """NaN is left out."""
    numbers = np.sort(np.asarray(values, float))  # NaN comes last
    bits = numbers[: np.searchsorted(numbers, nan)].view(np.int64)
    # A negative number's bits are its size's, less 2⁶³. Both zeros get the key 0.
    return np.subtract(np.iinfo(np.int64).min, bits, out=bits, where=bits < 0)


def _value(key: int) -> float:
    size = float(np.int64(abs(key)).view(np.float64))
    return -size if key < 0 else size


def _sum_keys(keys: Array) -> list[int]:
    """Σ|key| and Σ key², exactly, in digits that a sum of floats keeps."""
    # In pieces of 16 bits, a block's sums are exact as floats, and all blocks' fit in 63 bits.
    sums, products = np.zeros(4, np.int64), np.zeros((4, 4), np.int64)
    for start in range(0, len(keys), _BLOCK):
        sizes = abs(keys[start : start + _BLOCK]).astype("<i8", copy=False)
        pieces = sizes.view("<u2").reshape(-1, 4).astype(float)
        sums += (np.ones(len(pieces)) @ pieces).astype(np.int64)
        products += (pieces.T @ pieces).astype(np.int64)
    total = sum(int(own) << 16 * i for i, own in enumerate(sums))
    squares = sum(int(own) << 16 * (i + j) for (i, j), own in np.ndenumerate(products))
    return [
        own >> 32 * n & 0xFFFFFFFF
        for own, (start, end) in zip((total, squares), _DIGITS, strict=True)
        for n in range(end - start)
    ]
