"""The sites' exact times, from one sum that does not say whose each is. It needs their consent.

The sum is a lookup table like that of schema/lookup.py, for millions of items and larger counts.
An item is a series and a time, as words of 24 bits, and its weight is its rows.
"""

from collections.abc import Callable

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Reply, count
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError, TersefedError
from tersefed_core.tables.schema.lookup import cells_for
from tersefed_core.tables.survival.follow_up import Tally
from tersefed_core.tasks.task import Site

TIMES = "times"
MOST_SERIES = 1 << 24
MOST_TIMES = 4_000_000
"""Their table fills a message."""
_BITS, _WORDS, _HOMES = 24, 5, 4
"""A time takes three words, its series one, and their checksum one."""
_WORD = np.uint64((1 << _BITS) - 1)
_FEW, _GROWTH, _MOST_TRIES = 2000, 6, 8
Ask = Callable[..., Dialogue[dict[str, Array]]]


def pool_times(ask: Ask, listed: int, moves: int, sites: int) -> Dialogue[Tally]:
    """`listed` is the sum of the lengths of the sites' tallies, and `moves` that of their rows."""
    # Sites whose own times repeat mostly share them, and the others mostly do not.
    guess = listed if listed < _FEW or 2 * listed > moves else min(2 * listed / sites, listed)
    for _ in range(_MOST_TRIES):
        if guess > MOST_TIMES:
            raise InputError(
                f"The sites have over {MOST_TIMES:,} different times, which is too many to sum "
                'over. Round them, or set task.clock = "auto".'
            )
        cells = cells_for(1.1 * guess + 20 if guess < 10 * _FEW else guess)
        fields = {"rows": count((cells,), moves), "words": count((_WORDS, cells), moves << _BITS)}
        sums = yield from ask(TIMES, fields, Document({"cells": cells}))
        if tally := _peel(sums["rows"].astype(np.int64), sums["words"].astype(np.int64)):
            return tally
        guess = max(min(_GROWTH * guess, listed), 1.1 * guess + 4)
    raise TersefedError("The sites' times do not add up. Run one version of tersefed everywhere.")


def tell_times(tally: Tally, given: Document, site: Site) -> Reply:
    cells = int(given.fields["cells"])
    if cells < cells_for(0):
        raise PacketError("its lookup table has too few cells")
    site.require_memory(200 * cells, "The list of the sites' times")
    bits = tally.times.view(np.uint64)
    parts = [*(bits >> np.uint64(_BITS * n) & _WORD for n in range(3)), tally.series]
    words = np.array([part.astype(np.int64) for part in parts])
    checksums, homes = _place(words, cells)
    table = np.zeros((1 + _WORDS, cells))
    for line, word in zip(table, (1, *words, checksums), strict=True):
        for home in homes:
            np.add.at(line, home, (tally.rows * word).astype(float))
    return {"rows": table[0], "words": table[1:]}


def _peel(rows: Array, words: Array) -> Tally | None:
    """None if the table is too full. An item lies once in a quarter, so a pass finds it once."""
    cells, found = len(rows), list[Array]()
    changed, size = np.ones(cells, bool), cells // _HOMES
    while changed.any():
        for quarter in range(_HOMES):
            places = quarter * size + np.flatnonzero(changed[quarter * size :][:size])
            changed[places] = False
            places = places[rows[places] > 0]
            places = places[words[-1, places] % rows[places] == 0]
            items = words[:, places] // rows[places]
            checksums, homes = _place(items[:-1], cells)
            alone = (checksums == items[-1]) & (homes[quarter] == places)
            items, counts = items[:, alone], rows[places[alone]]
            found.append(np.vstack([items[:-1], counts]))
            for home in homes[:, alone]:
                changed[home] = True
                for line, word in zip((rows, *words), (1, *items), strict=True):
                    np.subtract.at(line, home, counts * word)
    if rows.any() or words.any():
        return None
    *parts, series, counts = np.hstack(found)
    bits = np.sum([part << _BITS * n for n, part in enumerate(parts)], axis=0)
    return Tally.of(series, bits.view(np.float64), counts)


def _place(words: Array, cells: int) -> tuple[Array, Array]:
    """The items' checksums and cells. Both are drawn afresh for a table of another size."""
    state, size = np.full(words.shape[1], cells, np.uint64), cells // _HOMES
    for word in words:
        state = _stir(state ^ word.astype(np.uint64))
    draws = [_stir(state + np.uint64(n + 1)) >> np.uint64(32) for n in range(_HOMES)]
    homes = [n * size + (draw.astype(np.int64) * size >> 32) for n, draw in enumerate(draws)]
    return (state & _WORD).astype(np.int64), np.array(homes)


def _stir(state: Array) -> Array:
    """SplitMix64's output function."""
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ state >> np.uint64(31))
