"""The levels that the sites hold, from sums alone. Both halves of the queries are here.

First the sites count their records under hashes, in a lookup table that adds up. Where any level is
rare at any site, the hashes have a key that the coordinator lacks. Then they spell out the records
whose pooled count reaches their own floor. Each has its own place in one sum, which divided by the
number of sites that gave it is its text. So no step says which site holds what.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hmac import digest

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError, TersefedError
from tersefed_core.tables.schema import lookup
from tersefed_core.tables.schema.records import Holding, Record, Scope, decode, encode, holdings
from tersefed_core.tables.schema.sample import LocalTable
from tersefed_core.tables.schema.schema import Fields

HASHES, NAMES, HOLDERS = "hashes", "names", "holders"
_GROUP, _ID = slice(0, 6), slice(2, 10)
"""An item is 6 bytes of its group's hash, 4 of its own, and 2 of its length in words."""
_USUAL_WORDS = 6
"""Asked for first where the length is kept back, as a rare name's would be a clue to it."""
_SPREAD, _GROWTH, _MOST_TRIES = 1.5, 8, 12
"""All sites together hold about this many times one site's records, or else the table grows."""
_UNFIT = "The sites' levels do not add up. Run one version of tersefed everywhere."

Published = dict[Record, int]
"""Each record that has left, with the number of sites that gave it."""


@dataclass(frozen=True)
class Extent:
    """What the survey says about a census."""

    records: int
    """Summed over the sites."""
    rare: bool
    floors: Sequence[int]
    """Each site's --min-count."""


class Request(Scope):
    cells: int = 0
    most: int = 0
    """The highest floor. No site counts a level's rows beyond it."""


class Holders(Fields):
    places: list[int]


def take_census(scope: Scope, extent: Extent) -> Dialogue[Published]:
    """The coordinator's half."""
    if not extent.records:
        return {}
    items, pooled = (yield from _count(scope, extent)), Counter[bytes]()
    for item, weight in items.items():
        pooled[item[_GROUP]] += weight
    least = min(extent.floors)
    wanted = {
        item: _length(item) or _USUAL_WORDS
        for item in sorted(items)
        if _length(item) or pooled[item[_GROUP]] >= least
    }
    published: Published = {}
    for _ in range(2):
        if wanted:
            found, wanted = yield from _spell(scope, extent, wanted, pooled)
            published |= found
    if wanted or any(not 0 <= record.column < len(scope.columns) for record in published):
        raise TersefedError(_UNFIT)
    return dict(sorted(published.items(), key=lambda pair: encode(pair[0])))


def find_holders(scope: Scope, records: Iterable[Record]) -> Dialogue[dict[Record, list[str]]]:
    """The sites that own up to each record. Only a stop or a note that names sites asks this."""
    if not (asked := list(dict.fromkeys(records))):
        return {}
    given = Document(scope.dump() | {"records": [encode(record).decode() for record in asked]})
    field = PerSite(lambda own: Holders.model_validate(own.fields).places)
    told = (yield Query(HOLDERS, {HOLDERS: field}, given)).per_site[HOLDERS]
    return {record: [site for site in told if n in told[site]] for n, record in enumerate(asked)}


def tell_hashes(table: LocalTable, given: Document, secret: bytes) -> Reply:
    request = Request.model_validate(given.fields)
    if request.cells < lookup.cells_for(0):
        raise PacketError("its lookup table has too few cells")
    table.site.require_memory(400 * request.cells, "The count of the sites' levels")
    items = _items(table, request, secret).items()
    weights, words = lookup.fill(
        {item: max(min(own.rows, request.most), 1) for item, own in items}, request.cells
    )
    return {"weights": weights, "words": words}


def tell_names(table: LocalTable, given: Document, secret: bytes) -> Reply:
    items = _items(table, Scope.model_validate(given.fields), secret)
    held = {item[_ID]: own for item, own in items.items()}
    ids, (pooled, widths) = given.arrays["ids"], given.arrays["sizes"].astype(int)
    table.site.require_memory(100 * widths.sum(), "The list of the sites' levels")
    sites, lengths, texts = np.zeros(len(ids)), np.zeros(len(ids)), []
    for place, width in enumerate(widths.tolist()):
        own, text = held.get(ids[place].tobytes()), b""
        if own and (not own.rows or max(own.rows, pooled[place]) >= table.floor.min_count):
            text = encode(own.record)
            sites[place], lengths[place] = 1, _words(text)
        texts.append(text.ljust(4 * width)[: 4 * width] if text else bytes(4 * width))
    return {"sites": sites, "lengths": lengths, "texts": np.frombuffer(b"".join(texts), "<u4")}


def tell_holders(table: LocalTable, given: Document) -> Reply:
    own = holdings(table, Scope.model_validate(given.fields))
    texts = {encode(one.record).decode() for one in own if not one.is_rare(table.floor.min_count)}
    places = [place for place, text in enumerate(given.fields["records"]) if text in texts]
    return {HOLDERS: Document(Holders(places=places).dump())}


def _count(scope: Scope, extent: Extent) -> Dialogue[dict[bytes, int]]:
    sites, most = len(extent.floors), max(*extent.floors, 1)
    if sites * most * 2 > lookup.MOST_WEIGHT:
        raise InputError(f"A --min-count of {most:,} is too high for {sites:,} sites. Lower it.")
    guess, heaviest = extent.records * min(_SPREAD / sites, 1), 16 * sites * most
    for _ in range(_MOST_TRIES):
        cells = lookup.cells_for(guess)
        fields = {
            "weights": count((cells,), heaviest),
            "words": count((cells, lookup.WORDS), heaviest << 32),
        }
        given = Document(scope.dump() | {"cells": cells, "most": most})
        sums = (yield Query(HASHES, fields, given, keyed=extent.rare)).sums
        if (items := lookup.peel(sums["weights"], sums["words"])) is not None:
            return items
        guess = max(min(_GROWTH * guess, extent.records), 1.1 * guess + 4)
    raise TersefedError(_UNFIT)


def _spell(
    scope: Scope, extent: Extent, widths: Mapping[bytes, int], pooled: Mapping[bytes, int]
) -> Dialogue[tuple[Published, dict[bytes, int]]]:
    """The records that fit their `widths`, and the true widths of the others."""
    sites, ends = len(extent.floors), np.cumsum([*widths.values()])
    sizes = np.array([[pooled[item[_GROUP]] for item in widths], [*widths.values()]])
    arrays: dict[str, Array] = {
        "ids": np.frombuffer(b"".join(item[_ID] for item in widths), "<u8"),
        "sizes": sizes.astype(np.min_scalar_type(sizes.max())),
    }
    fields = {
        "sites": count((len(widths),), sites),
        "lengths": count((len(widths),), sites << 8),
        "texts": count((int(ends[-1]),), sites << 32),
    }
    sums = (yield Query(NAMES, fields, Document(scope.dump(), arrays), keyed=extent.rare)).sums
    parts = widths, sums["sites"], sums["lengths"], np.split(sums["texts"], ends[:-1])
    published, longer = Counter[Record](), {}
    for item, holders, length, words in zip(*parts, strict=True):
        if holders and length / holders > len(words):
            longer[item] = int(length / holders)
        elif holders:
            try:
                published[decode((words // holders).astype("<u4").tobytes())] += int(holders)
            except ValueError:
                raise TersefedError(_UNFIT) from None
    return published, longer


def _items(table: LocalTable, scope: Scope, secret: bytes) -> dict[bytes, Holding]:
    items = {}
    for own in holdings(table, scope):
        if own.is_rare(table.floor.min_count) and not secret:
            raise PacketError("it asks for the hashes of rare levels, with no key among the sites")
        text = encode(own.record)
        group = f"{own.record.column} {own.group}".encode() if own.rows else text
        # A length marks what may leave whatever its count. A longer text comes in a second query.
        length = 0 if secret and own.rows else min(_words(text), 0xFFFF)
        hashes = digest(secret, group, "sha256")[_GROUP] + digest(secret, text, "sha256")[-4:]
        items[hashes + length.to_bytes(2, "little")] = own
    return items


def _length(item: bytes) -> int:
    return int.from_bytes(item[_ID.stop : lookup.ITEM_BYTES], "little")


def _words(text: bytes) -> int:
    return -(-len(text) // 4)
